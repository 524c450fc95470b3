"""What a resume makes of the calls that the last process left in flight."""

from budgets.amounts import Amount
from orchestrator.pools.leases import open_lease
from orchestrator.pools.take_over import take_over
from orchestrator.store.spend import spend
from tests.support.rows import NOON, add, add_task, intent, query, tool_call, usage


def test_calls_in_flight_stay_charged_at_their_holds_and_only_that_tasks_are_touched(db):
    for task in ("t1", "t2"):
        add_task(db, task)
        add(db, "intents", intent(1, task), intent(2, task, status="done"), task_id=task)
        add(db, "llm_usage", usage(10), usage(900, status="pending", output_tokens=90, cost_nanousd=7), task_id=task)
        add(db, "tool_calls", tool_call(status="running", cost_nanousd=5), task_id=task)
        open_lease(db, id=task, task_id=task, pool=None, now=NOON)
    take_over(db, "t1", "next")

    requests = query(db, "SELECT task_id, status FROM llm_usage ORDER BY 1, 2")
    assert requests == [("t1", "ok"), ("t1", "unknown"), ("t2", "ok"), ("t2", "pending")]
    assert query(db, "SELECT status FROM tool_calls ORDER BY task_id") == [("unknown",), ("running",)]
    assert query(db, "SELECT id, attempt FROM intents WHERE attempt > 0") == [("t1-1", 1)]
    assert query(db, "SELECT owner FROM tasks ORDER BY id") == [("next",), ("me",)]
    assert query(db, "SELECT id FROM leases WHERE open") == [("t2",)]
    with db.read() as connection:
        assert spend(connection, lambda table: table.c.task_id == "t1") == Amount(1000, 2, 12)
