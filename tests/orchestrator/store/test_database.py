import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect

from budgets.errors import ConfigError
from orchestrator.resources import resource_folder
from orchestrator.store import upgrade
from orchestrator.store.database import Database, database_url, open_database
from orchestrator.store.locks import try_lock
from orchestrator.store.schema import metadata
from orchestrator.store.tasks import find_task
from orchestrator.store.urls import parse_url
from tests.support.rows import NOON, add_task, query
from tests.support.store_processes import create_and_use


def described(connection):
    schema = inspect(connection)
    tables = {
        name: (repr(schema.get_columns(name)), schema.get_pk_constraint(name), schema.get_indexes(name))
        for name in schema.get_table_names()
    }
    views = {name: schema.get_view_definition(name) for name in schema.get_view_names()}
    return tables, views, connection.exec_driver_sql("SELECT * FROM alembic_version").all()


def test_the_migrations_add_up_to_the_declared_schema_and_to_a_new_database(database_url):
    with Database(parse_url(database_url)) as empty, empty.write() as connection:
        upgrade.run_migrations(connection)
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        migrated = described(connection)
        connection.rollback()
    with open_database(database_url) as db, db.read() as connection:
        assert described(connection) == migrated


def test_the_listed_revisions_are_those_in_the_folder():
    scripts = ScriptDirectory(resource_folder("migrations")).walk_revisions()
    assert tuple(script.revision for script in scripts)[::-1] == upgrade.REVISIONS


def test_an_older_database_is_upgraded_with_its_rows(db, database_url, tmp_path, monkeypatch):
    add_task(db)
    folder = shutil.copytree(resource_folder("migrations"), tmp_path / "migrations")
    (folder / "versions" / "later.py").write_text(
        f"from alembic import op\nrevision, down_revision = 'later', {upgrade.HEAD!r}\n"
        "def upgrade(): op.execute('ALTER TABLE tasks ADD COLUMN added INTEGER DEFAULT 7')"
    )
    monkeypatch.setattr(upgrade, "resource_folder", lambda _: folder)
    monkeypatch.setattr(upgrade, "REVISIONS", (*upgrade.REVISIONS, "later"))
    monkeypatch.setattr(upgrade, "HEAD", "later")
    with open_database(database_url) as upgraded:
        assert query(upgraded, "SELECT id, added, version_num FROM tasks, alembic_version") == [("t1", 7, "later")]


def test_a_start_does_not_import_alembic(sqlite_url):
    code = (
        f"import sys, orchestrator.store.database as d; d.open_database({sqlite_url!r}); exit('alembic' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_eight_processes_can_create_one_database_together(database_url, spawn):
    processes = [spawn(create_and_use, database_url, f"t{number}") for number in range(8)]
    assert [process.pipe.recv() for process in processes] == ["ready"] * 8
    for process in processes:
        process.pipe.send("go")
    assert [process.pipe.recv() for process in processes] == ["done"] * 8
    with open_database(database_url) as db:
        assert query(db, "SELECT count(*) FROM tasks") == [(8,)]


def test_a_newer_database_is_refused(db, database_url):
    with db.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(ConfigError, match="newer version"):
        open_database(database_url)
    assert query(db, "SELECT * FROM alembic_version") == [("9999",)]


def test_another_programs_database_is_refused(database_url):
    with Database(parse_url(database_url)) as theirs:
        with theirs.write() as connection:
            connection.exec_driver_sql("CREATE TABLE customers (id INTEGER)")
        with pytest.raises(ConfigError, match=r"another program's tables \(customers\)"):
            open_database(database_url)
        assert inspect(theirs.engine).get_table_names() == ["customers"]


def test_a_refused_file_keeps_every_byte(tmp_path):
    with closing(sqlite3.connect(tmp_path / "theirs.db")) as connection:
        connection.execute("CREATE TABLE tasks (id)")
    (tmp_path / "notes.db").write_text("not a database\n" * 100)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in before:
        with pytest.raises(ConfigError, match=path.name):
            open_database(f"sqlite:///{path}")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_reading_commands_make_no_database(database_url, tmp_path):
    for _ in range(2):
        with pytest.raises(ConfigError, match=r"no database|is empty"):
            open_database(database_url, create=False)
    assert list(tmp_path.iterdir()) == []


def test_the_default_file_is_ignored_by_git_and_names_all_its_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_database(None) as db, try_lock(db, "t1"):
        add_task(db)
        folder = tmp_path / ".orchestrate"
        assert (folder / ".gitignore").read_text() == "*\n"
        assert set(folder.iterdir()) - set(db.files) == {folder / ".gitignore"}
        assert query(db, "SELECT * FROM pragma_journal_mode, pragma_synchronous") == [("wal", 2)]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:a@hunter2@host/x",
        "postgresql://me:a@hunter2?x@host/x",
        "postgresql://me:hunter2/x",
        "postgresql:/me:hunter2@host/x",
        "mysql://me:hunter2@host/x",
        "host=host password=hunter2",
        "sqlite://",
        "sqlite://relative.db",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(ConfigError) as refusal:
        parse_url(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["postgres://me:hunter2@127.0.0.1:{}/x", "postgresql://127.0.0.1:{}/x?password=hunter2"]
)
def test_an_absent_server_is_refused_without_the_password(url):
    with socket.socket() as closed, pytest.raises(ConfigError, match="Cannot open") as refusal:
        closed.bind(("127.0.0.1", 0))
        open_database(url.format(closed.getsockname()[1]))
    assert "hunter2" not in str(refusal.value)


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ConfigError, match="`postgres` extra"):
        open_database("postgres:///x")


def test_the_flag_beats_the_environment_and_an_empty_value_says_nothing():
    assert database_url("a", {"ORCHESTRATE_DATABASE_URL": "b"}) == "a"
    assert database_url(None, {"ORCHESTRATE_DATABASE_URL": "b"}) == "b"
    assert database_url(None, {"ORCHESTRATE_DATABASE_URL": " "}) is None


def test_a_task_is_found_by_a_unique_start_of_its_id(db):
    with pytest.raises(ConfigError, match="no task yet"):
        find_task(db, None)
    for hour, id in enumerate(["ab", "abc1", "abd2"]):
        add_task(db, id, created_at=NOON.replace(hour=hour), goal="a\x00b")
    assert [find_task(db, prefix).id for prefix in (None, "ab", "abc")] == ["abd2", "ab", "abc1"]
    with pytest.raises(ConfigError, match="Several"):
        find_task(db, "a")
    for absent in ("", "%", "ab_1", "\udcff"):
        with pytest.raises(ConfigError, match="There is no task"):
            find_task(db, absent)


def test_a_postgres_schema_of_its_own_can_sit_beside_another_programs_tables(postgres_url):
    with Database(parse_url(postgres_url)) as theirs, theirs.write() as connection:
        connection.exec_driver_sql("CREATE TABLE tasks (theirs INTEGER); CREATE SCHEMA ours")
    with open_database(f"{postgres_url}?options=-csearch_path%3Dours") as db:
        add_task(db)
        assert query(db, "SELECT id FROM ours.tasks") == [("t1",)]
