"""The order in which a metered call is stored."""

import pytest

from orchestrator.store.journal import SqlJournal, open_journal
from tests.support.provider import Provider
from tests.support.rows import add_task
from tests.support.survey import Survey
from tests.support.virtual import VirtualRun

COUNTS = (
    "select (select count(*) from llm_usage where status = 'ok'),"
    " (select count(*) from messages where role = 'assistant')"
)


def test_no_commit_has_a_settled_row_without_its_reply(tmp_path, monkeypatch):
    survey = Survey(6, 3)
    run = VirtualRun(tmp_path, Provider(survey.model), survey)
    commit, seen = SqlJournal._commit, []

    def commit_and_look(journal, batch):
        commit(journal, batch)
        seen.extend(run.sql(COUNTS))

    monkeypatch.setattr(SqlJournal, "_commit", commit_and_look)
    assert run.start().status == "completed"
    assert seen[-1][0] == len(run.provider.bill)
    assert all(settled == replies for settled, replies in seen)


def test_a_request_is_sent_only_once_its_row_is_durable(tmp_path):
    survey, rows = Survey(6, 3), []

    def model(request):
        rows.append(run.sql("select count(*) from llm_usage")[0][0] - request.number)
        return survey.model(request)

    run = VirtualRun(tmp_path, Provider(model), survey)
    run.start()
    assert rows and min(rows) >= 0


async def test_a_flush_among_writes_that_must_commit_together_fails(db):
    add_task(db, "t1")
    async with open_journal(db, "t1") as journal:
        with pytest.raises(RuntimeError, match="must commit together"), journal.atomic():
            journal.update("tasks", {}, {"answer": "half"})
            await journal.flush()
