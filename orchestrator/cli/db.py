"""`orchestrate db upgrade`"""

from __future__ import annotations

import typer

from orchestrator.cli.output import DatabaseOption, opened, print_lines


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Look after the database.", no_args_is_help=True, rich_markup_mode=None)
    group.command()(upgrade)
    app.add_typer(group, name="db")


def upgrade(database: DatabaseOption = None) -> None:
    """Create the database's tables, or bring them up to date."""
    from orchestrator.store.upgrade import HEAD

    with opened(database, create=True) as db:
        print_lines(f"{db.label} is up to date (schema {HEAD}).")
