"""The transactions by which an intent passes from one attempt to the next."""

import pytest

from budgets.amounts import NOTHING, Amount, Budget
from orchestrator.fleet import rows
from orchestrator.fleet.messages import Terms, Ticket
from orchestrator.pools.leases import Lease, open_lease
from orchestrator.pools.take_over import release_workers, take_over
from orchestrator.store.database import open_database
from orchestrator.store.faults import Fenced
from orchestrator.store.locks import try_lock
from tests.support.rows import NOON, add, add_task, intent, query, usage

TICKET = Ticket("t1", "t1-1", "c", "me")


@pytest.fixture
def db(postgres_url):
    """A task of 1,000 tokens, with one intent on offer."""
    terms = Terms("worker", "Read.", (), None, None, Budget(), NOTHING)
    with open_database(postgres_url) as db, try_lock(db, "t1"):
        add_task(db, cap_tokens=1000)
        add(db, "intents", intent())
        add(db, "assignments", {"conversation": "c", "intent_id": "t1-1", "terms": terms.to_json()})
        yield db


def claim(db):
    return rows.claim(db, TICKET, None, "worker", NOON)


def draw(lease, tokens):
    return lease.draw(NOTHING, Amount(tokens), NOTHING, True, NOON).amount.tokens


def begin_and_vanish(db):
    """An attempt that drew 700 and had a call of 200 in flight."""
    lease = Lease(db, claim(db).lease_id, "t1", None, shares_task=True)
    draw(lease, 700)
    add(db, "llm_usage", usage(200, status="pending", intent_id="t1-1", lease_id=lease.id))
    return lease


def most_for_a_rival(db):
    return draw(open_lease(db, id="rival", task_id="t1", pool=None, shares_task=True, now=NOON), 1000)


def test_a_successor_inherits_the_prepaid_write_back_and_the_lost_call(db):
    first, second = begin_and_vanish(db), claim(db)
    assert (second.spent.tokens, second.losses) == (200, 1)
    assert query(db, "SELECT status FROM llm_usage") == [("unknown",)]
    assert most_for_a_rival(db) == 300
    assert draw(Lease(db, second.lease_id, "t1", None, shares_task=True), 1000) == 500
    with pytest.raises(Fenced):
        draw(first, 1)


def test_a_resume_keeps_the_write_back_and_voids_old_tickets(db):
    begin_and_vanish(db)
    for _ in range(2):
        take_over(db, "t1", "next")
    assert claim(db) is None
    assert most_for_a_rival(db) == 300
    release_workers(db, "t1", None)
    assert most_for_a_rival(db) == 800


def test_work_that_was_taken_back_is_settled_and_cannot_be_claimed(db):
    begin_and_vanish(db)
    for _ in range(2):
        assert rows.take_back(db, [TICKET], None) == {TICKET: (Amount(200, 1), None)}
    assert claim(db) is None
    assert most_for_a_rival(db) == 800
