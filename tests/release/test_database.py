"""A database that a release wrote opens whole, reads as it did, and its tasks go on."""

import json
import os
from datetime import datetime, timedelta
from unittest import mock

import pytest

import orchestrator
from budgets import Budget
from orchestrator.lifecycle.prune import plan_prune, prune
from orchestrator.pools import leases
from orchestrator.store.database import open_database, utc_now
from orchestrator.views.report.page import write_report
from tests.release.database import POOL, RELEASES, SURVEY, dump, read_fixture, restore
from tests.release.surface import command_json
from tests.support.job import Job
from tests.support.provider import Provider
from tests.support.survey import assignment, codes_in


@pytest.fixture(params=RELEASES)
def job(request, tmp_path, database_url, monkeypatch):
    monkeypatch.setattr(leases, "RECONNECT_GRACE", timedelta(0))  # this Postgres has only just started
    with Provider(SURVEY.note_taking_model) as provider:
        job = Job(tmp_path, provider, SURVEY, database=database_url)
        job.released = restore(request.param, database_url, folder=job.folder, provider=provider.url)
        printed = json.loads(read_fixture(request.param, "printed.json"))
        job.tasks, job.printed = dict(printed["tasks"]), printed["commands"]
        yield job


def as_released(now, then):
    """Today's JSON value without the keys that were added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: as_released(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [as_released(*pair) for pair in zip(now, then, strict=True)]
    return now


def test_the_upgrade_keeps_every_value(job):
    open_database(job.database).close()
    upgraded = dump(job.database)
    del job.released["alembic_version"]
    for table, (columns, *rows) in job.released.items():
        names, *now = upgraded[table]
        kept = [[row[names.index(column)] for column in columns] for row in now]
        assert sorted(kept, key=str) == sorted(rows, key=str), table


def test_the_commands_say_what_they_said(job):
    for command, then in job.printed:
        name, *arguments = command.split()
        if name == "resume":
            now = orchestrator.resume(*arguments, database=job.database).to_dict()
            for intent in then["intents"]:
                intent.pop("facts", None)  # c7b3371 left them out of a stored result by mistake
        else:
            now = command_json(job.database, name, *arguments)
        assert as_released(now, then) == then, command


def test_each_task_has_a_report_and_can_be_pruned(job):
    def bill():
        return command_json(job.database, "sql", "SELECT task_id, turns, tokens, usd FROM task_spend ORDER BY 1")

    before = bill()
    with open_database(job.database) as db:
        for task_id in job.tasks.values():
            assert codes_in(write_report(db, task_id, job.folder / "report.html", transcripts=False).read_text())
        assert prune(db, plan_prune(db, datetime.max, unfinished=True), utc_now()) == len(job.tasks)
    assert not codes_in(str(dump(job.database)))
    assert (bill(), command_json(job.database, "audit", "--verify")["problems"]) == (before, [])


def test_each_task_goes_on_to_its_end_and_buys_nothing_twice(job):
    for kind, task_id in job.tasks.items():
        spent = job.value("SELECT tokens FROM task_spend WHERE task_id = :id", id=task_id)
        done = job.rows("SELECT number FROM intents WHERE task_id = :id AND status = 'done'", id=task_id)
        job.provider.bill.clear()
        with mock.patch.dict(os.environ, job.env):
            add = Budget(turns=50) if kind == "wrapped_up" else None
            result = orchestrator.resume(task_id, add=add, database=job.database)
        assert (result.status, codes_in(result.answer)) == ("completed", SURVEY.codes), kind
        assert result.spent.tokens == spent + job.provider.tokens, kind
        worked_on = {mine.start // SURVEY.per_intent + 1 for r in job.provider.requests if (mine := assignment(r))}
        assert done and worked_on.isdisjoint(number for (number,) in done), kind

    assert job.rows("SELECT task_id FROM llm_usage WHERE status <> 'ok'") == [(job.tasks["killed"],)]
    assert command_json(job.database, "audit", "--verify")["problems"] == []
    balance = command_json(job.database, "pool", "show", POOL)
    pooled = job.value("SELECT sum(tokens) FROM task_spend WHERE pool = :pool", pool=POOL)
    assert (balance["spent"]["tokens"], balance["held"]["tokens"]) == (pooled, 0)
