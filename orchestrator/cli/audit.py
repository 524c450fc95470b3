"""`orchestrate audit` and `orchestrate sql`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from budgets.amounts import format_usd
from orchestrator.cli import output
from orchestrator.cli.output import CsvOption, DatabaseOption, JsonOption
from orchestrator.views.terminal import one_line

if TYPE_CHECKING:
    from orchestrator.views.audit.usage import Audit, Figures

_OUTCOME_LABELS = {
    "confirmed": "confirmed by the provider",
    "failed": "failed",
    "unknown": "outcome lost, charged at its hold",
    "pending": "in flight, charged at its hold",
}


def register(app: typer.Typer) -> None:
    app.command()(audit)
    app.command()(sql)


def audit(
    task_id: Annotated[str | None, typer.Argument(help="A task's id, or its start. Default: all tasks.")] = None,
    by: Annotated[
        str | None,
        typer.Option(help="task, intent, model, role, phase, pool or day. Default: task, or intent for one task."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(help="A UTC date or time (2026-03-31), or a span back from now (24h, 7d).")
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Also check the rows against every hold and cap. Exits 1 on a problem.")
    ] = False,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    database: DatabaseOption = None,
) -> None:
    """Show where the tokens and dollars went."""
    from orchestrator.store.database import utc_now
    from orchestrator.store.tasks import find_task
    from orchestrator.views.audit import usage
    from orchestrator.views.audit.verify import verify as find_problems

    output.one_format(as_json, as_csv)
    start = None if since is None else usage.parse_since(since, utc_now())
    with output.opened(database) as db:
        task_id = None if task_id is None else find_task(db, task_id).id
        found = usage.audit(db, by or ("intent" if task_id else "task"), task_id=task_id, since=start)
        problems = find_problems(db, task_id=task_id, since=start) if verify else []

    if as_json:
        whole = {"task_id": task_id, "by": found.by, "since": start, "rows": _records(found)}
        checked = {"problems": [problem._asdict() for problem in problems]} if verify else {}
        output.print_json(whole | {"total": found.total.as_record()} | checked)
    elif as_csv:
        output.print_csv(list(_record(found, None, found.total)), [list(row.values()) for row in _records(found)])
        for problem in problems:
            typer.echo(one_line(": ".join(problem), 500), err=True)
    else:
        _print_audit(found)
        if verify:
            verdict = [": ".join(problem) for problem in problems]
            output.print_lines("", *(verdict or ["Verified: no hold or cap was passed, and no hold was left open."]))
    if problems:
        raise typer.Exit(1)


def _record(found: Audit, key: str | None, figures: Figures) -> dict[str, Any]:
    described = {"description": found.descriptions.get(key)} if found.by in ("task", "intent") else {}
    return {found.by: key} | figures.as_record() | described


def _records(found: Audit) -> list[dict[str, Any]]:
    return [_record(found, key, figures) for key, figures in found.groups.items()]


def _cells(figures: Figures) -> dict[str, str]:
    spent = figures.spent
    counts = {"turns": spent.turns, "tokens": spent.tokens}
    counts |= {name.removesuffix("_tokens"): count for name, count in figures.buckets.items()}
    counts["unconfirmed"] = spent.tokens - figures.outcomes["confirmed"].tokens
    cost = format_usd(spent.nanousd) if figures.priced else "unpriced"
    return {name: f"{count:,}" for name, count in counts.items()} | {"cost": cost}


def _print_audit(found: Audit) -> None:
    if not found.groups:
        output.print_lines("No usage was recorded.")
        return
    total = _cells(found.total)
    shown = [name for name, cell in total.items() if cell != "0" or name in ("turns", "tokens")]
    nameless = "(planner)" if found.by == "intent" else "(none)"
    rows = [
        [key or nameless, *map(_cells(figures).get, shown), one_line(found.descriptions.get(key, ""), 40)]
        for key, figures in found.groups.items()
    ]
    output.print_table([found.by, *shown, ""], [*rows, ["total", *map(total.get, shown), ""]], right=shown)
    _print_outcomes(found.total)


def _print_outcomes(total: Figures) -> None:
    rows = [
        [_OUTCOME_LABELS[name], f"{part.turns:,}", f"{part.tokens:,}", format_usd(part.nanousd) if total.priced else ""]
        for name, part in total.outcomes.items()
        if part.turns
    ]
    if total.tool_nanousd:
        rows.append(["priced tools", "", "", format_usd(total.tool_nanousd)])
    output.print_lines("")
    columns = ["turns", "tokens", "cost" if total.priced else ""]
    output.print_table(["of which", *columns], rows, right=columns)
    notes = []
    if saved := total.cache_saved_nanousd:
        notes.append(
            f"Caching saved {format_usd(saved)}." if saved > 0 else f"Caching cost {format_usd(-saved)} extra."
        )
    if total.unpriced_turns:
        notes.append(f"The cost leaves out {total.unpriced_turns:,} of the turns, whose model has no known price.")
    if notes:
        output.print_lines("", *notes)


def sql(
    query: Annotated[str, typer.Argument(help="One SELECT. Try: SELECT * FROM task_spend")],
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    database: DatabaseOption = None,
) -> None:
    """Run a read-only query on the database."""
    from orchestrator.views.audit.sql import read_only_query

    output.one_format(as_json, as_csv)
    show = output.print_json_rows if as_json else output.print_csv if as_csv else output.print_table
    with output.opened(database) as db, read_only_query(db, query) as (columns, rows):
        show(columns, rows)
