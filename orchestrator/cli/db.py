"""`orchestrate db upgrade|prune`"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from budgets.errors import ConfigError
from orchestrator.cli.output import MOMENTS, DatabaseOption, opened, print_lines
from orchestrator.text.wording import counted

if TYPE_CHECKING:
    from orchestrator.lifecycle.prune import PrunePlan


db_command = typer.Typer(help="Look after the database.", no_args_is_help=True, rich_markup_mode=None)


@db_command.command()
def upgrade(database: DatabaseOption = None) -> None:
    """Create the database's tables, or bring them up to date."""
    from orchestrator.store.upgrade import HEAD

    with opened(database, create=True) as db:
        print_lines(f"{db.label} is up to date (schema {HEAD}).")


@db_command.command()
def prune(
    before: Annotated[str, typer.Option(metavar="WHEN", help=f"Tasks that ended before this moment. {MOMENTS}")],
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Also tasks that were interrupted or killed, and could be resumed.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    database: DatabaseOption = None,
) -> None:
    """Erase the text of ended tasks, and keep their bill."""
    from orchestrator.lifecycle import prune as pruning
    from orchestrator.store.database import utc_now
    from orchestrator.views.audit.scope import parse_moment

    moment = parse_moment("--before", before, utc_now())
    with opened(database, search_parents=False) as db:
        plan = pruning.plan_prune(db, moment, unfinished=unfinished)
        print_lines(*_describe(plan, db.label))
        if plan.task_ids:
            if not yes:
                _confirm()
            print_lines(f"Erased the text of {counted(pruning.prune(db, plan, utc_now()), 'task')}.")
        # Even with nothing to erase, so that running it again completes a prune that was cut short.
        if db.path and not pruning.scrub_files(db):
            typer.echo(
                "error: Another process is reading the database, so erased text may remain in its files. "
                "Run this again when that has ended.",
                err=True,
            )
            raise typer.Exit(1)


def _describe(plan: PrunePlan, label: str) -> list[str]:
    when = f"before {plan.before:%Y-%m-%d %H:%M} UTC"
    lines = [f"No task that ended {when} has text to erase in {label}."]
    if plan.task_ids:
        rows = [counted(count, table.removesuffix("s")) for table, count in plan.rows.items() if count]
        lines = [
            f"In {label}, this erases the text of {counted(len(plan.task_ids), 'task')} that ended {when}:",
            f"  {', '.join(['goals', 'answers', 'task files', *rows])}",
            "They can then no longer be resumed, asked about or reused. Their bills and labels stay.",
        ]
    if plan.left_unfinished:
        left = counted(plan.left_unfinished, "unfinished task")
        lines.append(f"It leaves {left}, which can still be resumed. --unfinished erases those too.")
    return lines


def _confirm() -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise ConfigError("Nothing was erased, since there is no terminal at which to ask. Add --yes to go ahead.")
    if not typer.confirm("This cannot be undone. Erase it?", err=True):
        print_lines("Nothing was erased.")
        raise typer.Exit(1)
