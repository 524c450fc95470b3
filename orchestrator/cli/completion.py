"""What Tab offers in a shell, besides commands and flags. With no database in reach it offers nothing."""

from __future__ import annotations

import re
from typing import Any

import typer

from budgets.errors import ConfigError
from orchestrator.cli.find_database import find_database
from orchestrator.text.terminal import one_line

MOST_OFFERED = 50


def task_ids(context: typer.Context, incomplete: str) -> list[tuple[str, str]]:
    """The newest tasks, each with its goal."""
    from sqlalchemy import select

    from orchestrator.store.schema import tasks

    matching = select(tasks.c.id, tasks.c.goal).where(tasks.c.id.startswith(incomplete, autoescape=True))
    newest = matching.order_by(tasks.c.created_at.desc()).limit(MOST_OFFERED)
    # zsh evaluates what it is offered, so a goal keeps only characters that mean nothing to a shell.
    return [(id, re.sub(r"[^\w .,?-]", "", one_line(goal, 60))) for id, goal in _read(context, newest)]


def pool_names(context: typer.Context) -> list[str]:
    from sqlalchemy import select

    from orchestrator.store.schema import pools

    return [name for (name,) in _read(context, select(pools.c.name).order_by(pools.c.name))]


def _read(context: typer.Context, query: Any) -> list[Any]:
    from orchestrator.store.database import open_database

    try:
        url = find_database(context.params.get("database"))
        with open_database(url, create=False) as db, db.read() as connection:
            return list(connection.execute(query))
    except ConfigError:
        return []
