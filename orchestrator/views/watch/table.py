"""What stdout says of a table whose rows went to a file."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import Connection, select

from budgets.amounts import format_usd, to_nanousd
from orchestrator.bulk.result_table import ResultTable
from orchestrator.result import Result
from orchestrator.store.database import Database
from orchestrator.store.schema import intents
from orchestrator.store.tasks import find_task
from orchestrator.task.result_fields import choices_of
from orchestrator.text.terminal import one_line
from orchestrator.text.wording import counted
from planner.ending import Phase
from workers.models.messages import Json

LABEL_CHARS, MOST_LABELS, LISTED_LABELS = 40, 200, 12


def table_answer(db: Database, result: Result, file: str | Path) -> str | None:
    """The answer with counts in place of its rows, or None if the task has no table."""
    task = find_task(db, result.task_id)
    spec = json.loads(task.spec)
    entries: list[Json] = spec["task"]["file"].get("intents", [])
    plain = [n for n, e in enumerate(entries) if not (e.get("for_each") or e.get("split") or e.get("each_result_of"))]
    if len(plain) == len(entries):
        return None
    with db.read() as connection:
        is_board = spec["task"]["file"].get("planner") == "none" or task.phase != Phase.ANSWERED
        said = list(_results(connection, result.task_id, plain)) if is_board else [result.answer]
        table = ResultTable(connection, result.task_id, spec, priced=False)
        counts = list(
            _counts(table, {path[-1] for e in entries for path in choices_of(e.get("output_schema")) if path})
        )
    spent = result.spent
    dollars = f"{format_usd(to_nanousd(spent.usd))}, " if spent.usd else ""
    summary = [*counts, f"Cost: {dollars}{counted(spent.tokens, 'token')}", f"Written to {file}"]
    return "\n\n".join(filter(None, [*said, "\n".join(summary)]))


def _results(connection: Connection, task_id: str, seeds: list[int]) -> Iterator[str]:
    """Of the intents that the file has no row for, such as a summary of the table."""
    is_no_row = intents.c.seed.in_(seeds) | (intents.c.seed.is_(None) & intents.c.continues.is_(None))
    own = select(intents).where(intents.c.task_id == task_id, is_no_row, intents.c.part_of.is_(None))
    for row in connection.execute(own.order_by(intents.c.number)):
        if row.result:
            status = "" if row.status == "done" else f" [{row.status}]"
            yield f"i{row.number}{status} ({one_line(row.description, 80)}): {row.result}"


def _counts(table: ResultTable, choices: set[str]) -> Iterator[str]:
    """A field is a label if its schema lists its values, or if they are short and keep recurring."""
    statuses, free_text = Counter({"done": 0}), set()
    labels: dict[str, Counter[str]] = defaultdict(Counter)
    for line in table.lines():
        statuses[line.status.replace("running", "stopped")] += 1
        for name, cell in line.fields.items() if line.status == "done" else ():
            for value in cell if isinstance(cell, list) else [cell]:
                text = value if isinstance(value, str) else json.dumps(value)
                is_short = isinstance(value, str | bool | None) and len(text) <= LABEL_CHARS
                if name in choices or (is_short and len(labels[name]) < MOST_LABELS):
                    labels[name][text] += 1
                else:
                    free_text.add(name)
    yield f"{counted(statuses.total(), 'row')}: " + ", ".join(f"{n:,} {status}" for status, n in statuses.items())
    for name, values in labels.items():
        if name in choices or (name not in free_text and 2 * len(values) <= values.total()):
            listed = [f"{n:,} {one_line(text, LABEL_CHARS)}" for text, n in values.most_common(LISTED_LABELS)]
            more = f", and {counted(len(values) - len(listed), 'more value')}" if len(values) > len(listed) else ""
            yield f"{one_line(name, LABEL_CHARS)}: {', '.join(listed)}{more}"
