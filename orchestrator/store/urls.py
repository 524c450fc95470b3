"""Which database is meant, and how to name it without its password."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from budgets.errors import ConfigError

VARIABLE = "ORCHESTRATE_DATABASE_URL"
DEFAULT_FILE = Path(".orchestrate/orchestrate.db")
_FORMS = f"Give --database or {VARIABLE} as sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME."


def default_file_above() -> Path | None:
    """The default database of the nearest folder above this one that has one."""
    return next((file for folder in Path.cwd().parents if os.path.isfile(file := folder / DEFAULT_FILE)), None)


def database_url(flag: str | None, env: Mapping[str, str]) -> str | None:
    """The flag, else the environment, else None for the default file."""
    return (flag or "").strip() or env.get(VARIABLE, "").strip() or None


def parse_url(text: str | None) -> URL:
    """A URL with the driver that we use and, for SQLite, an absolute path. No error repeats the text."""
    if text is None:
        return _sqlite(str(DEFAULT_FILE))
    if ":" not in text and text.endswith((".db", ".sqlite", ".sqlite3")):
        return _sqlite(text)
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise ConfigError(f"The database URL cannot be read. {_FORMS}") from None
    kind = url.get_backend_name().lower()
    if kind == "sqlite":
        if url.host or url.username:
            raise ConfigError("A SQLite URL has three slashes before a relative path, and four with an absolute one.")
        if not url.database or url.database == ":memory:" or url.query:
            raise ConfigError(f"A SQLite database must be a file, with no options, to outlive a crash. {_FORMS}")
        return _sqlite(url.database)
    if kind not in ("postgres", "postgresql"):
        raise ConfigError(f"The database must be SQLite or Postgres, not {kind}. {_FORMS}")
    if text.count("@") > 1:  # part of the password would be taken for the host, and printed
        raise ConfigError("The database URL has more than one @. Write an @ in the user or password as %40.")
    return url.set(drivername="postgresql+psycopg")


def _sqlite(path: str) -> URL:
    return URL.create("sqlite", database=str(Path(path).expanduser().resolve()))


def label_of(url: URL) -> str:
    if url.drivername == "sqlite":
        return f"sqlite:///{url.database}"
    query = {name: value for name, value in url.query.items() if "password" not in name.lower()}
    return URL.create("postgresql", url.username, None, url.host, url.port, url.database, query).render_as_string()
