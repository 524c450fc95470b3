"""Scores the models of `orchestrate compare`, each of which has one entry of the task for the same sample."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from statistics import fmean
from typing import Any

from budgets.amounts import NANO, format_usd, to_nanousd
from orchestrator.bulk.agreement import INTERVAL, interval, same_result
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.task.load import Comparison
from orchestrator.text.wording import counted
from planner.board import Intent
from workers.models.base import Model
from workers.models.batches import in_batches
from workers.models.messages import Json
from workers.models.pricing import per_million

Agrees = Callable[[Intent, Intent], bool]  # given a model's row that is done, and the first model's

_BOOLEANS = {"true": True, "yes": True, "y": True, "1": True, "false": False, "no": False, "n": False, "0": False}


def score_models(compiled: CompiledTask, intents: Sequence[Intent]) -> list[Json]:
    """Only rows that every model has ended count, so that a sample which the budget cut short is still one sample."""
    comparison, entries = compiled.task.comparison, compiled.task.file.intents
    assert comparison is not None
    tables = [[row for row in intents if row.seed == seed] for seed in range(len(entries))]
    common = [
        rows
        for rows in zip(*tables, strict=True)
        if all(row.has_result or row.status == "failed" for row in rows) and _has_a_measure(rows[0], comparison)
    ]
    schema = entries[0].output_schema
    whole = partial(_is_true, comparison) if comparison.column else partial(_is_same, ())
    fields = [] if comparison.column else list((schema or {}).get("properties", ()))
    scores = []
    for seed, entry in enumerate(entries):
        model, pairs = compiled.plans[entry.role or ""].model, [(rows[seed], rows[0]) for rows in common]
        each, in_batch = _mean_cost(tables[seed]) if model.price else None, entry.role in comparison.in_batches
        scores.append(
            {"model": f"{model.provider}:{model.name}", "pack": entry.pack, "rows": len(pairs)}
            | _share(pairs, whole, is_the_measure=seed == 0 and not comparison.column)
            | {
                "usd_for_all": each and each * comparison.to_buy * (_batch_share(model) if in_batch else 1),
                "batch": in_batch,
                "failed": sum(row.status != "done" for row, _ in pairs),
                "fields": {name: _share(pairs, partial(_is_same, [name]), seed == 0) for name in fields},
            }
        )
    return scores


def _batch_share(model: Model) -> float:
    """What a row costs in a batch, as a share of its usual price."""
    usual, batched = (sum(per_million(price)) if price else 0 for price in (model.price, in_batches(model).price))
    return batched / usual if usual else 1


def _has_a_measure(row: Intent, comparison: Comparison) -> bool:
    if comparison.column is None:
        return row.status == "done"
    cell = row.item.get(comparison.column)
    return cell is not None and bool(str(cell).strip())


def _share(pairs: Sequence[tuple[Intent, Intent]], agrees: Agrees, is_the_measure: bool) -> Json:
    if not pairs:
        return dict.fromkeys(("agreement", "low", "high"))
    agreed = sum(row.status == "done" and agrees(row, first) for row, first in pairs)
    low, high = (1.0, 1.0) if is_the_measure else interval(agreed, len(pairs))
    return {"agreement": agreed / len(pairs), "low": low, "high": high}


def _is_same(fields: Sequence[str], row: Intent, first: Intent) -> bool:
    return same_result(row.result, first.result, row.output_schema is not None, fields)


def _is_true(comparison: Comparison, row: Intent, _: Intent) -> bool:
    value = json.loads(row.result) if row.output_schema else row.result
    if comparison.field is not None:
        value = value.get(comparison.field) if isinstance(value, dict) else None
    return matches_cell(value, row.item[comparison.column])


def matches_cell(value: Any, cell: Any) -> bool:
    """Whether a result's value is what a cell says, as people type cells: in any case, and 4.0 for 4."""
    text = (cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)).strip()
    if isinstance(value, str):
        return value.casefold().split() == text.casefold().split()
    if isinstance(value, bool):
        return _BOOLEANS.get(text.casefold()) is value
    with suppress(ValueError, RecursionError):
        return bool(value == (float(text) if isinstance(value, int | float) else json.loads(text)))
    return isinstance(value, list) and sorted(str(part).casefold() for part in value) == _parts(text)


def _parts(text: str) -> list[str]:
    return sorted(part.strip() for part in text.casefold().replace(";", ",").split(","))


def _mean_cost(rows: Sequence[Intent]) -> float | None:
    """In dollars, of a row that was bought, here or by the task that it is reused from."""
    ended = (row for row in rows if row.has_result or row.status == "failed")
    costs = {row.reused_from or row.id: cost for row in ended if (cost := row.spent if row.spent.tokens else row.saved)}
    bought = [cost.nanousd for cost in costs.values() if cost.tokens]
    return fmean(bought) / NANO if bought else None


def comparison_text(scores: Sequence[Mapping[str, Any]], comparison: Comparison, sample: int) -> str:
    rows, own = scores[0]["rows"], _label(scores[0], scores)
    measure = f"the column {comparison.column}" if comparison.column else own
    lines = [["model", "agreement", f"{INTERVAL:.0%} interval", "failed", f"all {counted(comparison.rows, 'row')}"]]
    for score in scores:
        usd = score["usd_for_all"]
        price = "unknown" if usd is None else format_usd(to_nanousd(usd)) + (" in a batch" if score["batch"] else "")
        is_measure = score is scores[0] and not comparison.column
        lines.append([_label(score, scores), *_figures(score, is_measure), str(score["failed"]), price])
        if len(score["fields"]) > 1 and not is_measure:
            lines += [[f"  {name}", *_figures(share, False), "", ""] for name, share in score["fields"].items()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    short = f", of a sample of {sample:,}" if rows < sample else ""
    return "\n".join([f"Agreement with {measure} on {counted(rows, 'row')}{short}:", "", *table])


def _label(score: Mapping[str, Any], scores: Sequence[Mapping[str, Any]]) -> str:
    if all(other["pack"] == 1 for other in scores):
        return str(score["model"])
    return f"{score['model']} ({'no pack' if score['pack'] == 1 else 'pack ' + str(score['pack'])})"


def _figures(share: Mapping[str, Any], is_measure: bool) -> list[str]:
    if is_measure or share["agreement"] is None:
        return ["the measure" if is_measure else "unknown", ""]
    return [f"{share['agreement']:.1%}", f"{share['low']:.1%} to {share['high']:.1%}"]
