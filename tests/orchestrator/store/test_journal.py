from datetime import timedelta

import pytest
import trio
from sqlalchemy import select

from orchestrator.pools.leases import open_lease
from orchestrator.pools.take_over import take_over
from orchestrator.store import schema
from orchestrator.store.journal import GATHER_SECONDS, Fence, Fenced, open_journal
from tests.support.rows import NOON, add, add_task, intent, query, tool_call, usage
from workers.runtime.records import StorageError


def fact(id, text="x"):
    return {"id": id, "text": text, "at": NOON}


async def test_rows_of_any_shape_are_stored_with_their_task_and_updated_in_the_same_batch(db):
    add_task(db)
    async with open_journal(db, "t1", fence=Fence.owner("t1", "me"), pool="team") as journal:
        journal.insert("llm_usage", usage(id="a", status="pending"))
        journal.insert("llm_usage", usage(id="b", request_id="r", cost_nanousd=2**40))
        journal.update("llm_usage", {"id": "a"}, {"status": "ok", "input_tokens": 7, "ended_at": NOON})
        journal.insert("intents", intent())
        journal.update("intents", {"id": "t1-1"}, {"status": "done", "result": "first"})
        journal.update("intents", {"id": "t1-1"}, {"result": None})
        journal.update("tasks", {}, {"seconds_used": 1.5})
        await journal.flush()
        rows = query(db, "SELECT task_id, pool, id, status, input_tokens, cost_nanousd FROM llm_usage ORDER BY id")
    assert rows == [("t1", "team", "a", "ok", 7, None), ("t1", "team", "b", "ok", 100, 2**40)]
    assert query(db, "SELECT status, result, attempt FROM intents") == [("done", None, 0)]
    assert query(db, "SELECT seconds_used FROM tasks") == [(1.5,)]
    with db.read() as connection:
        assert connection.scalar(select(schema.llm_usage.c.id).where(schema.llm_usage.c.ended_at == NOON)) == "a"


async def test_a_repeated_insert_changes_nothing_but_the_update_after_it_does(db):
    async with open_journal(db, "t1") as journal:
        journal.insert("tool_calls", tool_call(id="c", status="unknown"))
        await journal.flush()
        journal.insert("tool_calls", tool_call(id="c", name="other", status="running"))
        journal.update("tool_calls", {"id": "c"}, {"status": "ok"})
    assert query(db, "SELECT name, status FROM tool_calls") == [("search", "ok")]


async def test_an_update_leaves_other_tasks_rows_alone(db):
    add(db, "facts", fact("f", "theirs"), task_id="t2")
    async with open_journal(db, "t1") as journal:
        journal.insert("facts", fact("f"))
        journal.update("facts", {"id": "f"}, {"text": "ours"})
    assert query(db, "SELECT text FROM facts ORDER BY task_id") == [("ours",), ("theirs",)]


async def test_a_usage_row_settles_once(db):
    histories = {"ok unknown": "ok", "unknown ok": "ok", "error ok": "error", "unknown pending": "unknown"}
    async with open_journal(db, "t1") as journal:
        for history in histories:
            for batches in ("one", "many"):
                id = f"{history}/{batches}"
                journal.insert("llm_usage", usage(id=id, status="pending"))
                for status in history.split():
                    journal.update("llm_usage", {"id": id}, {"status": status, "error": status})
                    if batches == "many":
                        await journal.flush()
    rows = query(db, "SELECT id, status, error FROM llm_usage")
    assert len(rows) == 8
    assert all(status == error == histories[id.split("/")[0]] for id, status, error in rows)


async def test_any_text_and_any_number_can_be_stored(db):
    texts = [
        "a\x00b",
        "é\ud83d!",
        "😀 '; DROP TABLE facts; -- \\' %s :x {rows} $1",
        '{"a": "\\u0000"}',
        "007",
        "\x1b\n",
    ]
    async with open_journal(db, "t1") as journal:
        for number, text in enumerate(texts):
            journal.insert("facts", fact(str(number), text))
        journal.insert("intents", intent(priority=-(10**30)))
    assert [text for (text,) in query(db, "SELECT text FROM facts ORDER BY id")] == ["a\ufffdb", "é\ufffd!", *texts[2:]]
    assert query(db, "SELECT priority FROM intents") == [(1 - 2**31,)]


async def test_writes_commit_without_a_flush(db):
    async with open_journal(db, "t1") as journal:
        journal.insert("facts", fact("f"))
        with trio.fail_after(30):
            while not query(db, "SELECT 1 FROM facts"):
                await trio.sleep(0.01)


async def test_each_of_many_callers_finds_its_row_stored_after_its_flush(db):
    async def call(journal):
        for _ in range(3):
            id = journal.new_id()
            journal.insert("llm_usage", usage(id=id))
            await journal.flush()
            assert query(db, f"SELECT 1 FROM llm_usage WHERE id = '{id}'")

    async with open_journal(db, "t1") as journal, trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(call, journal)
    assert query(db, "SELECT count(*) FROM llm_usage") == [(60,)]


async def test_a_batch_is_stored_whole_or_not_at_all(db):
    with pytest.raises(StorageError, match="Cannot write"):
        async with open_journal(db, "t1") as journal:
            journal.insert("llm_usage", usage())
            journal.insert("facts", fact("f", None))
    assert query(db, "SELECT 1 FROM llm_usage") == []


async def test_leaving_saves_under_cancellation_and_lets_exceptions_out_unwrapped(db):
    with trio.CancelScope() as scope:
        async with open_journal(db, "t1") as journal:
            journal.insert("facts", fact("cancelled"))
            scope.cancel()
            await trio.sleep_forever()
    with pytest.raises(KeyError):
        async with open_journal(db, "t1") as journal:
            journal.insert("facts", fact("raised"))
            raise KeyError
    assert query(db, "SELECT id FROM facts ORDER BY id") == [("cancelled",), ("raised",)]


@pytest.mark.parametrize("guard", ["owner", "attempt", "lease"])
async def test_a_process_that_was_taken_over_writes_nothing_more(db, guard):
    add_task(db)
    add(db, "intents", intent())
    open_lease(db, id="l", task_id="t1", pool=None, now=NOON)
    fence = {"owner": Fence.owner("t1", "me"), "attempt": Fence.attempt("t1-1", 0)}.get(guard)
    async with open_journal(db, "t1", fence=fence, lease_id="l" if guard == "lease" else None) as journal:
        journal.insert("llm_usage", usage(id="u", status="pending"))
        journal.insert("tool_calls", tool_call(status="running"))
        await journal.flush()
        take_over(db, "t1", "rival")
        journal.update("llm_usage", {"id": "u"}, {"status": "ok"})
        for _ in range(2):
            with pytest.raises(Fenced):
                await journal.flush()
    assert isinstance(journal.failure, Fenced)
    assert query(db, "SELECT status FROM llm_usage UNION ALL SELECT status FROM tool_calls") == [("unknown",)] * 2


async def test_inline_it_runs_on_virtual_time_with_ids_in_order(db, autojump_clock):
    def now():
        return NOON + timedelta(seconds=trio.current_time())

    async with open_journal(db, "t1", inline=True, now=now) as journal:
        ids = [journal.new_id() for _ in range(20)]
        await trio.sleep(3600)
        ids.append(journal.new_id())
        journal.insert("facts", fact("f"))
        await journal.flush()
        assert await journal.run(query, db, "SELECT id FROM facts") == [("f",)]
        assert journal.now() == NOON + timedelta(hours=1)
    assert ids == sorted(set(ids))


async def test_a_write_that_nobody_waits_for_shares_the_next_commit_and_a_flush_does_not_wait(db, autojump_clock):
    async with open_journal(db, "t1", inline=True) as journal:
        journal.insert("facts", fact("a"))
        await trio.sleep(GATHER_SECONDS / 2)
        assert query(db, "SELECT id FROM facts") == []
        journal.insert("facts", fact("b"))
        await journal.flush()
        assert query(db, "SELECT id FROM facts ORDER BY id") == [("a",), ("b",)]
        assert trio.current_time() == GATHER_SECONDS / 2
