"""The stages that settle what each contribution says: input checks, sources and the trust gate."""

from __future__ import annotations

import hashlib
import inspect
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from budgets.errors import ConfigError
from budgets.prompt.compiled import Diagnostic
from budgets.prompt.contribution import Contribution, Layer, Resolved, Source, Trust


@dataclass(slots=True, eq=False)
class Draft:
    """A contribution on its way through the stages."""

    part: Contribution
    layer: Layer
    text: str
    fallback: str | None
    degraded: bool = False


def check_inputs(parts: Sequence[Contribution]) -> None:
    seen = set()
    for part in parts:
        if not part.id:
            raise ConfigError("A prompt contribution has an empty id. Give it a name.")
        if part.id in seen:
            raise ConfigError(f"Two prompt contributions have the id {part.id!r}. Give each its own.")
        seen.add(part.id)
        if not isinstance(part.text, str) or not isinstance(part.fallback, str | None):
            raise ConfigError(f"Prompt contribution {part.id!r}: text and fallback must be strings.")
        if not isinstance(part.layer, Layer) or not isinstance(part.trust, Trust):
            raise ConfigError(f"Prompt contribution {part.id!r}: layer must be a Layer, and trust a Trust.")
        if part.text and part.source is not None:
            raise ConfigError(f"Prompt contribution {part.id!r} has both text and a source. Make the text a fallback.")


def resolve(part: Contribution, scope: object, resolved: Resolved, notes: list[Diagnostic]) -> Draft | None:
    """The contribution with its text in hand, or None if it is dropped."""
    fallback = part.fallback if part.fallback and not part.fallback.isspace() else None
    value: object = part.text
    if part.source is not None:
        value = resolved[part.id] if part.id in resolved else _call(part.source, scope)

    if not isinstance(value, str):
        failure = f"its source gave {type(value).__name__}, not text"
        if isinstance(value, Exception):
            failure = f"its source failed ({type(value).__name__}: {value})"
        if fallback is not None:
            notes.append(Diagnostic("source", part.id, f"degraded to its fallback: {failure}"))
            return Draft(part, part.layer, fallback, None, degraded=True)
        if part.pinned:
            raise ConfigError(f"Prompt contribution {part.id!r} is pinned, but {failure}. Give it a fallback.")
        notes.append(Diagnostic("source", part.id, f"dropped: {failure}"))
        return None

    if not value or value.isspace():
        notes.append(Diagnostic("input", part.id, "pinned, but empty" if part.pinned else "dropped: it is empty"))
        return Draft(part, part.layer, "", None) if part.pinned else None
    return Draft(part, part.layer, value, fallback)


def _call(source: Source, scope: object) -> object:
    try:
        value = source(scope)
    except Exception as error:
        return error
    if inspect.iscoroutine(value):
        value.close()
        return RuntimeError("it is async, and no value for it was passed in `resolved`")
    return value


def gate(draft: Draft, notes: list[Diagnostic]) -> None:
    """Keep what a model or a tool wrote out of the instruction layers, and fence it."""
    if draft.part.trust not in (Trust.MODEL, Trust.TOOL) or not draft.text:
        return
    detail = f"fenced as data: a {draft.part.trust} wrote it"
    if draft.layer <= Layer.INSTRUCTIONS:
        detail = f"moved from {draft.layer.name} to DATA and {detail}"
        draft.layer = Layer.DATA
    draft.text = _fenced(draft.text)
    draft.fallback = draft.fallback and _fenced(draft.fallback)
    notes.append(Diagnostic("gate", draft.part.id, detail))


def _fenced(text: str) -> str:
    """The text, unaltered, between tags that it does not hold."""
    tag = "data"
    plain = unicodedata.normalize("NFKC", text).lower()  # a model reads full-width brackets and capitals as the same
    if "<" in plain:
        digest = hashlib.sha256(text.encode(errors="surrogatepass"))
        while (mark := digest.hexdigest()[:8]) in plain:  # a text can be crafted to hold so short a hash of itself
            digest.update(b".")
        tag = f"data-{mark}"
    return f"<{tag}>\n{text}\n</{tag}>"
