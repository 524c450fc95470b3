"""What `cheaper` measured, in words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.bulk.agreement import CONFIDENCE, same_result
from orchestrator.task.schema import DEFAULT_AGREEMENT
from planner.drafts import RowDraft


def _promise(agreement: float, fields: Sequence[str] | None) -> str:
    within = f" in {', '.join(fields)}" if fields else ""
    share = f"{agreement * 100:g}%"
    return f"with {CONFIDENCE:.0%} confidence, at least {share} of the results agree{within} with the task's own model"


def cheaper_line(measured: Mapping[str, Any]) -> str:
    """`measured` is an entry of the result's `cheaper`."""
    model, own, rows = measured["model"], measured["own_model"], measured["rows"]
    sample = f"{measured['sample_agreed']:,} of {measured['sampled']:,}"
    if not measured["proved"]:
        unproved = f" {measured['unproved']:,} of {rows:,} rows have an unproved result from {model}."
        return f"The task ended before any agreement with {own} was proved.{unproved if measured['unproved'] else ''}"
    if not measured["kept"]:
        return f"No result of {model} was kept, and {own} did the rows."
    claim = _promise(measured["agreement"], measured["fields"])
    gave = f"{model} gave {measured['kept']:,} of {rows:,} results, the surest by its {measured['ranked_by']}."
    checked = f" Of a sample of its surest, {sample} agreed with {own}." if measured["sampled"] else ""
    return f"{gave}{checked} So, {claim}."


def measured_of(row: Any, entry: Mapping[str, Any]) -> str | None:
    """What is known of one row's result. `row` is of the table `intents`, and `entry` of the stored task file."""
    if not (row.model and entry.get("cheaper")):
        return None
    draft, fields = RowDraft.from_json(row.draft), entry["cheaper"].get("fields", ())
    if draft is None or draft.text is None:
        return "the cheaper model gave no result" if draft else None
    if row.status != "done":
        return "not proved"
    if draft.replaced:
        agrees = same_result(draft.text, row.result, entry.get("output_schema") is not None, fields)
        return f"the cheaper model {'agreed' if agrees else 'differed'}"
    return f"kept: {_promise(entry['cheaper'].get('agreement', DEFAULT_AGREEMENT), fields)}"
