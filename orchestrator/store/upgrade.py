"""Checks whose database this is and of which version, and runs the migrations that it lacks."""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from sqlalchemy import Connection, Engine

from budgets.errors import ConfigError
from orchestrator.resources import resource_folder
from orchestrator.store.faults import retry_db
from orchestrator.store.schema import metadata

# Every revision in migrations/, oldest first. Listed here because importing Alembic to ask would slow every start.
REVISIONS = ("0001_first_schema", "0002_labels_and_reuse", "0003_checks_and_changes")
HEAD = REVISIONS[-1]
_VIEWS_FROM = "0001_first_schema"  # the last revision that replaced the views

_UPGRADE_LOCK = 0x6F72_6368_6573_7472
_alembic_in_use = threading.Lock()  # it keeps its context in module globals

_VERSION_TABLE = """
    CREATE TABLE alembic_version (
        version_num VARCHAR(32) NOT NULL, CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num))"""
_SQLITE_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND substr(name, 1, 7) <> 'sqlite_'"
_POSTGRES_TABLES = """
    SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE nspname = current_schema() AND relkind IN ('r', 'p')
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')"""


class Upgradable(Protocol):
    """What an upgrade needs of the `Database` that is being opened."""

    label: str
    path: Path | None
    engine: Engine

    def read(self) -> AbstractContextManager[Connection]: ...

    def write(self) -> AbstractContextManager[Connection]: ...


def bring_up_to_date(db: Upgradable, *, create: bool) -> None:
    db.engine.connect().close()  # a server that is not there at the start is an error at once
    version = retry_db(_read_version, db)
    if version is None and not create:
        raise ConfigError(f"The database {db.label} is empty. Run a task on it first, or `orchestrate db upgrade`.")
    if db.path and create:
        retry_db(_use_write_ahead_log, db)
    if version != HEAD:
        retry_db(_upgrade, db)


def _read_version(db: Upgradable) -> str | None:
    with db.read() as connection:
        return _version(db, connection)


def _version(db: Upgradable, connection: Connection) -> str | None:
    """Return the schema's revision, or None if it is empty. A foreign or newer database is refused."""
    tables = set(connection.exec_driver_sql(_SQLITE_TABLES if db.path else _POSTGRES_TABLES).scalars())
    if not tables:
        if not db.path and connection.exec_driver_sql("SHOW server_encoding").scalar() not in ("UTF8", "SQL_ASCII"):
            raise ConfigError(f"The database {db.label} cannot store all text. Create it with ENCODING 'UTF8'.")
        return None
    version = None
    if {"alembic_version", "llm_usage"} <= tables:
        version = connection.exec_driver_sql("SELECT max(version_num) FROM alembic_version").scalar()
    if version is None:
        raise ConfigError(
            f"The database {db.label} has another program's tables ({', '.join(sorted(tables)[:3])}), "
            "so it was left untouched. Give orchestrate an empty database or schema of its own."
        )
    if version not in REVISIONS:
        raise ConfigError(
            f"The database {db.label} is from a newer version of orchestrate (its schema is {version}, "
            f"and this version knows {HEAD}), so it was left untouched. Upgrade orchestrate."
        )
    return str(version)


def _use_write_ahead_log(db: Upgradable) -> None:
    with db.engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()


def view_statements(revision: str) -> list[str]:
    """The CREATE VIEW statements that a revision brought."""
    script = resource_folder("migrations") / "views" / f"{revision}.sql"
    return [statement for statement in script.read_text(encoding="utf-8").split(";") if statement.strip()]


def run_migrations(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(resource_folder("migrations")).replace("%", "%%"))
    with _alembic_in_use:
        command.upgrade(config, HEAD)


def _create_at_head(connection: Connection) -> None:
    """Create what the migrations add up to, as a test proves, and spare a first run Alembic's 0.2 s."""
    metadata.create_all(connection, checkfirst=False)
    for statement in [*view_statements(_VIEWS_FROM), _VERSION_TABLE, f"INSERT INTO alembic_version VALUES ('{HEAD}')"]:
        connection.exec_driver_sql(statement)


def _upgrade(db: Upgradable) -> None:
    with db.write() as connection:
        if not db.path:
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_UPGRADE_LOCK})")
        version = _version(db, connection)  # another process may have been first
        if version is None:
            _create_at_head(connection)
        elif version != HEAD:
            run_migrations(connection)
