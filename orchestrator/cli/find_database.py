"""Which database a command with no task file means."""

from __future__ import annotations

import os
from contextlib import chdir, suppress
from pathlib import Path

from budgets.errors import ConfigError


def find_database(flag: str | None, *, search_parents: bool = True) -> str | None:
    """The flag's database, else the environment's, else that of the nearest folder whose .env or default file has one.

    None is the default file in this folder.
    """
    from orchestrator.store.urls import DEFAULT_FILE, database_url
    from orchestrator.task.variables import read_env

    url = database_url(flag, {} if flag else read_env(Path()))
    if url or not search_parents or DEFAULT_FILE.exists():
        return url
    for folder in Path.cwd().parents:
        # A .env that another user wrote, as in /tmp, must not choose the server that we connect to.
        with suppress(OSError, ConfigError):
            if (folder / ".env").stat().st_uid == os.getuid() and (url := database_url(None, read_env(folder))):
                return _as_seen_from(folder, url)
        if os.path.isfile(folder / DEFAULT_FILE):
            return f"sqlite:///{folder / DEFAULT_FILE}"
    return None


def _as_seen_from(folder: Path, url: str) -> str:
    """The URL, with a SQLite file's relative path taken from that folder."""
    from orchestrator.store.urls import label_of, parse_url

    with chdir(folder):
        parsed = parse_url(url)
    return label_of(parsed) if parsed.drivername == "sqlite" else url
