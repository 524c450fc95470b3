import sqlite3
import sys
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy import Boolean, DateTime, Text, insert

from orchestrator.lifecycle.prune import KEPT_TEXT
from orchestrator.store import database
from orchestrator.store.locks import try_lock
from orchestrator.store.schema import metadata
from orchestrator.trees.tracker import snapshot_folder
from tests.support.job import Job
from tests.support.provider import Provider, call, say, steps, team
from tests.support.rows import NOON, SPEC, add, add_task, query, tool_call, usage

PRUNE = "db", "prune", "--before", "2999-01"


def pruned(db):
    return [id for (id,) in query(db, "SELECT id FROM tasks WHERE pruned_at IS NOT NULL ORDER BY id")]


def stored_bytes(db):
    return b"".join(path.read_bytes() for path in db.files if path.is_file())


def test_every_text_column_of_every_table_is_erased_unless_it_is_listed_as_kept(db, cli):
    def value(table, column, task_id):
        if column.name == "task_id" or (table.name, column.name) == ("tasks", "id"):
            return task_id
        if isinstance(column.type, Text):
            return f"{task_id} kept" if column.name in KEPT_TEXT.get(table.name, ()) else f"{task_id} SECRET"
        return NOON if isinstance(column.type, DateTime) else False if isinstance(column.type, Boolean) else 1

    tables = [table for table in metadata.tables.values() if table.name == "tasks" or "task_id" in table.c]
    assert {table.name for table in metadata.tables.values() if table not in tables} == {"pools", "pool_spend"}
    with db.write() as connection:
        for table, (task_id, status) in ((t, task) for t in tables for task in (("t1", "failed"), ("t2", "running"))):
            row = {column.name: value(table, column, task_id) for column in table.c}
            if table.name == "tasks":
                row |= {
                    "status": status,
                    "pruned_at": None,
                    "spec": SPEC.replace("{", f'{{"a": "{task_id} SECRET", ', 1),
                }
            connection.execute(insert(table), row)
    add(db, "tool_calls", tool_call(name="t1 SECRET that a model took for a tool", status="error"))
    assert cli(*PRUNE, "--yes").code == 0
    left = str([query(db, f"SELECT * FROM {table.name}") for table in tables])
    assert "t1 SECRET" not in left and "t1 kept" in left and "t2 SECRET" in left
    assert b"t1 SECRET" not in stored_bytes(db)


def test_the_bill_stays_as_it_was(books, cli):
    add(books, "labels", {"name": "customer", "value": "acme"})
    commands = [
        ("audit", "--by", "label:customer,month,pool,model,role,phase", "--json", "--verify"),
        ("sql", "SELECT * FROM charges ORDER BY cost_nanousd, tokens", "--csv"),
        ("pool", "show", "team"),
    ]
    before = [cli(*command).out for command in commands]
    assert "Erased the text of 1 task." in cli(*PRUNE, "--yes").out
    assert [cli(*command).out for command in commands] == before
    assert "(pruned)" in cli("list").out


def test_it_leaves_tasks_that_are_newer_or_may_go_on(db, cli):
    for status in ("completed", "wrapped_up", "failed", "interrupted"):
        add_task(db, status, status=status, ended_at=NOON)
    add_task(db, "newer", status="completed", ended_at=NOON + timedelta(days=1))
    add_task(db, "killed")
    add_task(db, "live")
    add(db, "llm_usage", usage(status="pending"), task_id="killed")
    with try_lock(db, "live"):
        assert "leaves 2 unfinished tasks" in cli("db", "prune", "--before", "2026-04", "--yes").out
        assert pruned(db) == ["completed", "failed", "wrapped_up"]
        cli("db", "prune", "--before", "2026-04", "--yes", "--unfinished")
    assert pruned(db) == ["completed", "failed", "interrupted", "killed", "wrapped_up"]
    assert cli("audit", "killed", "--verify", "--json").json()["total"]["unknown_tokens"] == 100


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_it_says_what_it_will_erase_and_asks_first(books, cli, monkeypatch):
    refused = cli(*PRUNE)
    assert refused.code == 2 and "--yes" in refused.err and "1 task" in refused.out and "2 intents" in refused.out
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True, raising=False)
    for answer, code, erased in ((False, 1, []), (True, 0, ["t1"])):
        monkeypatch.setattr("typer.confirm", lambda *_, answer=answer, **__: answer)
        assert (cli(*PRUNE).code, pruned(books)) == (code, erased)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_reader_that_keeps_old_text_in_the_log_is_reported_and_a_second_prune_completes(db, cli, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.05)
    add_task(db, status="completed", goal="SECRET")
    with closing(sqlite3.connect(db.path)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM tasks")
        blocked = cli(*PRUNE, "--yes")
    assert blocked.code == 1 and "may remain" in blocked.err
    assert cli(*PRUNE, "--yes").code == 0 and b"SECRET" not in stored_bytes(db)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_pruned_task_says_so_wherever_it_is_used(cli, tmp_path, monkeypatch):
    worker = steps(call("record_fact", text="SECRET fact"), say("SECRET result"))
    with Provider(team(steps(call("finish", answer="SECRET answer")), worker)) as provider:
        job = Job(tmp_path, provider, goal="SECRET goal", intents=["SECRET intent"], goals=["SECRET criterion"])
        task_id = job.run_here().task_id
        monkeypatch.setenv("ORCHESTRATE_DATABASE_URL", job.database)
        (copies := snapshot_folder(job.folder, task_id)).mkdir(parents=True)
        assert cli(*PRUNE, "--yes").code == 0 and not copies.exists()
        for command in (["show", task_id], ["show", task_id, "i1"], ["show", task_id, "planner"]):
            assert "was pruned" in cli(*command).out
        assert cli("show", task_id, "--json").json()["pruned_at"]
        cli("report", task_id, "-o", "report.html")
        assert "was pruned" in (tmp_path / "report.html").read_text()
        for command in (["resume", task_id], ["ask", task_id, "Why?"], ["run", "task.yaml", "--reuse", task_id]):
            refused = job.run(*command)
            assert refused.code == 2 and "was pruned" in refused.stderr
    assert not any(b"SECRET" in path.read_bytes() for path in tmp_path.rglob("*.db*") if path.is_file())
