"""Runs the stages in order, and lays out the regions and their cache breakpoints."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from typing import TypedDict

from budgets.counting import CHARS_PER_TOKEN, Estimator, TokenCounter, by_characters
from budgets.errors import ConfigError
from budgets.prompt.compiled import (
    SEPARATOR,
    Admitted,
    BudgetReport,
    CacheAnnotation,
    CompiledPrompt,
    Diagnostic,
    Region,
    Strategy,
)
from budgets.prompt.contribution import Contribution, Layer, Resolved
from budgets.prompt.drafts import Draft, check_inputs, gate, resolve
from budgets.prompt.fitting import fit

_STRATEGIES = {"layered": "one region for each layer", "flat": "one region for the whole prompt"}


class CompileOptions(TypedDict):
    estimator: Estimator
    limit: int | None


def compile_options(
    context_window: int | None = None,
    prompt_share: float | None = None,
    chars_per_token: float | None = None,
    estimator: Estimator | None = None,
) -> CompileOptions:
    """Keyword arguments for `compile_prompt`. Only a window and a share together set a limit."""
    if estimator is None:
        estimator = by_characters(CHARS_PER_TOKEN if chars_per_token is None else chars_per_token)
    elif chars_per_token is not None:
        raise ConfigError("Give either chars_per_token or an estimator, not both.")
    counter = TokenCounter(estimator, context_window, prompt_share)
    return {"estimator": counter.count, "limit": counter.ceiling}


def compile_prompt(
    parts: Iterable[Contribution],
    *,
    estimator: Estimator,
    limit: int | None = None,
    strategy: Strategy = "layered",
    scope: object = None,
    resolved: Resolved | None = None,
) -> CompiledPrompt:
    """Compile a prompt of at most `limit` tokens, or raise `PromptTooLarge` if its pinned parts are more.

    A source is called with `scope`, unless `resolved` has its outcome, as it must for an async one.
    """
    parts = tuple(parts)
    check_inputs(parts)
    if limit is not None and limit < 0:
        raise ConfigError(f"A prompt's limit cannot be negative ({limit}). None means no limit.")
    if strategy not in _STRATEGIES:
        raise ConfigError(f"Unknown prompt strategy {strategy!r}. Use {' or '.join(_STRATEGIES)}.")
    notes = [Diagnostic("strategy", strategy, _STRATEGIES[strategy])]
    count = cache(estimator)

    drafts = [draft for part in parts if (draft := resolve(part, scope, resolved or {}, notes))]
    for draft in drafts:
        gate(draft, notes)
    drafts.sort(key=lambda draft: draft.layer)
    if limit is not None:
        drafts = fit(drafts, limit, count, notes)

    admitted = tuple(_admit(draft, count) for draft in drafts)
    shown = (item for item in admitted if item.text)
    groups = [list(group) for _, group in groupby(shown, lambda item: item.layer if strategy == "layered" else None)]
    regions = tuple(_region(group, count) for group in groups)
    breakpoints = _plan_cache(groups, notes)

    kept = dict.fromkeys(item.id for item in admitted)
    total = count(SEPARATOR.join(region.text for region in regions)) if regions else 0
    budget = BudgetReport(limit, total, tuple(kept), tuple(part.id for part in parts if part.id not in kept))
    return CompiledPrompt(strategy, regions, admitted, budget, tuple(notes), breakpoints)


def _admit(draft: Draft, count: Estimator) -> Admitted:
    part = draft.part
    return Admitted(
        id=part.id,
        text=draft.text,
        tokens=count(draft.text),
        layer=draft.layer,
        trust=part.trust,
        revision=part.revision,
        priority=part.priority,
        cache=part.cache,
        pinned=part.pinned,
        degraded=draft.degraded,
    )


def _region(group: Sequence[Admitted], count: Estimator) -> Region:
    text = SEPARATOR.join(item.text for item in group)
    # A flat region takes its most volatile layer, so that one which holds data never passes for instructions.
    return Region(group[-1].layer, text, count(text), tuple(item.id for item in group))


def _plan_cache(groups: Sequence[Sequence[Admitted]], notes: list[Diagnostic]) -> tuple[CacheAnnotation, ...]:
    """Providers cache prefixes, so a region is cached only if all before it are, and for no longer than they are."""
    marks: list[CacheAnnotation] = []
    for index, group in enumerate(groups):
        name = group[-1].layer.name
        if blocker := next((item for item in group if item.layer is Layer.VOLATILE or not item.cache.cacheable), None):
            notes.append(Diagnostic("cache", name, f"not cached from here on: {blocker.id!r} is not cacheable"))
            break
        ttl = min(item.cache.ttl for item in group)
        marks.append(CacheAnnotation(index, min(ttl, marks[-1].ttl) if marks else ttl))
        notes.append(Diagnostic("cache", name, f"cached up to here for {marks[-1].ttl} s"))
    return tuple(marks)
