"""`orchestrate audit` and `orchestrate sql`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from budgets.amounts import Amount, format_usd
from budgets.errors import ConfigError
from orchestrator.cli import output
from orchestrator.cli.completion import task_ids
from orchestrator.cli.output import CsvOption, DatabaseOption, JsonOption, LabelFilter, PoolFilter
from orchestrator.text.terminal import one_line
from orchestrator.text.wording import WASTE, reuse_saving

if TYPE_CHECKING:
    from orchestrator.views.audit.scope import AuditScope
    from orchestrator.views.audit.usage import Audit, Figures, Key

_OUTCOME_LABELS = {
    "confirmed": "confirmed by the provider",
    "failed": "failed",
    "unknown": "outcome lost, charged at its hold",
    "pending": "in flight, charged at its hold",
}


def audit_command(
    task_id: Annotated[
        str | None, typer.Argument(help="A task's id, or its start. Default: all tasks.", autocompletion=task_ids)
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY",
            help="task, intent, model, role, phase, pool, day, month or label:NAME. May be repeated. "
            "Default: task, or intent for one task.",
        ),
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=f"From this moment on. {output.MOMENTS}")] = None,
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Before this moment: March is --since 2026-03 --until 2026-04.")
    ] = None,
    pool: PoolFilter = None,
    label: LabelFilter = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Also check the rows against every hold and cap. Exits 1 on a problem.")
    ] = False,
    against: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Set the rows beside OpenAI's or Anthropic's usage or cost export, by day and model. "
            "Exits 1 if it lies outside what the rows allow.",
        ),
    ] = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    database: DatabaseOption = None,
) -> None:
    """Show where the tokens and dollars went."""
    from orchestrator.pools.definitions import pool_family
    from orchestrator.store.database import utc_now
    from orchestrator.store.tasks import find_task
    from orchestrator.views.audit import usage
    from orchestrator.views.audit.scope import AuditScope, parse_label_filters, parse_moment, unused_labels
    from orchestrator.views.audit.verify import verify as find_problems

    output.one_format(as_json, as_csv)
    if against and (by or verify):
        raise ConfigError("--against compares by day and model, so it takes neither --by nor --verify.")
    groupings, now = usage.parse_groupings(by or ["intent" if task_id else "task"]), utc_now()
    with output.opened(database) as db:
        scope = AuditScope(
            task_id=None if task_id is None else find_task(db, task_id).id,
            since=None if since is None else parse_moment("--since", since, now),
            until=None if until is None else parse_moment("--until", until, now),
            pools=None if pool is None else pool_family(db, pool),
            labels=parse_label_filters(label or ()),
        )
        grouped_by = [key.removeprefix(usage.LABEL) for key in groupings if key.startswith(usage.LABEL)]
        output.print_warnings(unused_labels(db, dict.fromkeys(grouped_by, ()) | dict(scope.labels)))
        if against:
            from orchestrator.cli.against import compare_with_export

            raise typer.Exit(0 if compare_with_export(db, against, scope, as_json, as_csv) else 1)
        found = usage.audit(db, groupings, scope)
        problems = find_problems(db, scope) if verify else []

    if as_json:
        about = {"task_id": scope.task_id, "by": ",".join(found.by), "since": scope.since, "until": scope.until}
        checked = {"problems": [problem._asdict() for problem in problems]} if verify else {}
        total = found.total.as_record() | found.total.waste_and_savings()
        output.print_json(about | {"rows": _records(found), "total": total} | checked)
    elif as_csv:
        columns = list(_record(found, (None,) * len(found.by), found.total))
        output.print_csv(columns, [list(row.values()) for row in _records(found)])
        for problem in problems:
            typer.echo(one_line(": ".join(problem), 500), err=True)
    else:
        _print_period(scope)
        _print_audit(found)
        if verify:
            verdict = [": ".join(problem) for problem in problems]
            output.print_lines("", *(verdict or ["Verified: no hold or cap was passed, and no hold was left open."]))
    if problems:
        raise typer.Exit(1)


def _record(found: Audit, key: Key, figures: Figures) -> dict[str, Any]:
    record = dict(zip(found.by, key, strict=True)) | figures.as_record()
    if found.descriptions is not None:
        record["description"] = found.descriptions.get(key)
    # These come last, for scripts that take the other columns by position.
    return record | figures.waste_and_savings()


def _records(found: Audit) -> list[dict[str, Any]]:
    return [_record(found, key, figures) for key, figures in found.groups.items()]


def _cells(figures: Figures) -> dict[str, str]:
    spent = figures.spent
    counts = {"turns": spent.turns, "tokens": spent.tokens}
    counts |= {name.removesuffix("_tokens"): count for name, count in figures.buckets.items()}
    counts["unconfirmed"] = spent.tokens - figures.outcomes["confirmed"].tokens
    counts["waste"] = figures.wasted.tokens
    cost = format_usd(spent.nanousd) if figures.priced else "unpriced"
    return {name: f"{count:,}" for name, count in counts.items()} | {"cost": cost}


def _print_period(scope: AuditScope) -> None:
    if scope.until:  # people differ on whether its day counts, so it is spelled out
        start = f"on or after {scope.since:%Y-%m-%d %H:%M} and " if scope.since else ""
        output.print_lines(f"Requests that started {start}before {scope.until:%Y-%m-%d %H:%M} UTC.", "")


def _print_audit(found: Audit) -> None:
    if not found.groups:
        output.print_lines("No usage was recorded.")
        return
    total = _cells(found.total)
    shown = [name for name, cell in total.items() if cell != "0" or name in ("turns", "tokens")]
    rows = []
    for key, figures in found.groups.items():
        names = [
            value or ("(planner)" if by == "intent" else "(none)") for by, value in zip(found.by, key, strict=True)
        ]
        description = (found.descriptions or {}).get(key, "")
        if "(planner)" in names and figures.outcomes["failed"].turns:
            description = "with any probes and refused requests"
        rows.append([*names, *map(_cells(figures).get, shown), one_line(description, 40)])
    rows.append(["total", *("" for _ in found.by[1:]), *map(total.get, shown), ""])
    output.print_table([*found.by, *shown, ""], rows, right=shown)
    _print_breakdown(found.total)


def _print_breakdown(total: Figures) -> None:
    outcomes = {_OUTCOME_LABELS[name]: part for name, part in total.outcomes.items()}
    _print_parts("of which", outcomes | {"priced tools": Amount(nanousd=total.tool_nanousd)}, total.priced)
    _print_parts("waste", {WASTE[name]: part for name, part in total.waste.items()}, total.priced)
    notes = []
    spent, wasted = total.spent, total.wasted
    if wasted.nanousd or wasted.tokens:
        share = wasted.nanousd / spent.nanousd if wasted.nanousd else wasted.tokens / spent.tokens
        notes.append(f"Waste is {share:.1%} of the {'cost' if wasted.nanousd else 'tokens'}.")
    if saved := total.cache_saved_nanousd:
        notes.append(
            f"Caching saved {format_usd(saved)}." if saved > 0 else f"Caching cost {format_usd(-saved)} extra."
        )
    if total.reused_intents:
        notes.append(reuse_saving(total.reused_intents, total.reuse_saved))
    if total.unpriced_turns:
        notes.append(f"The cost leaves out {total.unpriced_turns:,} of the turns, whose model has no known price.")
    if notes:
        output.print_lines("", *notes)


def _print_parts(title: str, parts: dict[str, Amount], priced: bool) -> None:
    rows = []
    for name, part in parts.items():
        if any(part):
            counts = [f"{part.turns:,}", f"{part.tokens:,}"] if part.turns else ["", ""]
            rows.append([name, *counts, format_usd(part.nanousd) if priced else ""])
    if rows:
        columns = ["turns", "tokens", "cost" if priced else ""]
        output.print_lines("")
        output.print_table([title, *columns], rows, right=columns)


def sql_command(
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
