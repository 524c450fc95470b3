import pytest

from budgets import Budget
from tests.support.batches import clerk, ticket

REPEATED = [f"ticket {n}" for n in [0, 0, 1, 2, 1, 0, 3, 2]]


@pytest.mark.parametrize("keys", [{}, {"pack": 3}, {"batch": True}, {"pack": 2, "batch": True}], ids=str)
def test_a_repeat_is_bought_once_and_says_whose_result_it_has(table, keys):
    run = table(REPEATED, **keys)
    first = run.start().intents[0]["id"]
    assert run.undone() == [] and run.asked == dict.fromkeys("0123", 1)
    assert [bool(cost.nanousd) for cost in run.costs] == [True, False, True, True, False, False, True, False]
    saved = run.sql("SELECT reused_from, saved_nanousd FROM intents WHERE number IN (2, 6)")
    assert saved == [(first, run.costs[0].nanousd)] * 2


def test_it_can_be_turned_off_and_is_off_for_workers_with_tools(table):
    run = table(REPEATED, dedupe=False)
    run.start()
    assert run.asked.total() == 8
    del run.entry["dedupe"]
    run.task["workers"]["tools"] = []
    run.start()
    assert run.asked.total() == 16


def test_repeats_far_behind_the_last_row_that_the_money_reached_are_done(table):
    run = table([f"ticket {n}" for n in [*range(10), 0, 9]])
    run.task["budget"] = {"task": {"turns": 3}}
    assert run.start().status == "wrapped_up"
    assert run.undone() == [*range(3, 10), 11]
    run.resume(Budget(turns=7))
    assert run.undone() == [] and set(run.asked.values()) == {1}


def test_a_new_repeat_of_a_reused_row_is_free(table):
    run = table(3, pack=2)
    earlier = run.start().task_id
    run.write(["ticket 2", "ticket 7", "ticket 1", "ticket 2", "ticket 7"])
    run.start(reuse=earlier)
    assert run.undone() == [] and run.asked == dict.fromkeys("0127", 1)


def test_repeats_share_a_failure_of_the_request_but_not_of_the_provider(table):
    run = table(REPEATED, clerk(lambda text: "No idea." if ticket(text) == "1" else {"label": ticket(text)}))
    run.provider.faults = lambda request: 400 if run.asked["2"] < 2 and "ticket 2" in request.opening else None
    run.start()
    assert run.undone() == [2, 3, 4]
    assert run.asked["1"] == 3  # one row's tries
