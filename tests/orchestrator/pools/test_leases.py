import random
from contextlib import ExitStack
from dataclasses import asdict
from datetime import datetime, timedelta
from socket import gethostname

import pytest

from budgets.amounts import NOTHING, UNLIMITED, Amount
from budgets.errors import ConfigError
from orchestrator.pools.balances import balances
from orchestrator.pools.definitions import Pool, pool_chain, refills_at, set_pool
from orchestrator.pools.leases import Grant, open_lease
from orchestrator.pools.take_over import take_over
from orchestrator.store.database import open_database
from orchestrator.store.journal import Fenced
from orchestrator.store.locks import try_lock
from orchestrator.store.processes import process_name
from orchestrator.store.schema import leases
from orchestrator.views.audit.verify import verify
from tests.support.rows import NOON, add, add_task, intent, query, tool_call, usage
from tests.support.store_processes import draw_and_spend

TOMORROW = NOON + timedelta(days=1)  # the first of a month too


@pytest.fixture
def start(db, monkeypatch):
    """Starts a living task with a lease of the same name. Releasing `lease.lock` is its death."""
    monkeypatch.setattr("orchestrator.pools.leases.RECONNECT_GRACE", timedelta())
    with ExitStack() as locks:

        def start(id, pool="team", **options):
            lock = locks.enter_context(try_lock(db, id))
            add_task(db, id, pool=pool)
            lease = open_lease(db, id=id, task_id=id, pool=pool, now=NOON, **options)
            lease.lock = lock
            return lease

        yield start


def draw(lease, want, keep=0, firm=0, busy=True, now=NOON):
    return lease.draw(Amount(keep), Amount(want), Amount(firm), busy, now)


def pay(lease, tokens, **values):
    add(lease.db, "llm_usage", usage(tokens, **values), task_id=lease.task_id, pool=lease.pool, lease_id=lease.id)


def tokens_of(db, name="team", now=NOON):
    balance = balances(db, now)[name]
    return balance.spent.tokens, balance.held.tokens, balance.free.tokens


def test_a_draw_gets_what_others_leave_and_can_be_repeated_or_given_back(db, start):
    set_pool(db, "team", tokens=1000)
    a, b = start("a"), start("b")
    draw(a, 700, firm=100)
    for _ in range(2):
        assert draw(b, 500) == Grant(Amount(300), Amount(900, UNLIMITED, UNLIMITED), others=1, others_busy=1)
    assert draw(b, 0, keep=350).amount == Amount(350)  # a bill above its hold is kept in full
    draw(a, 200, busy=False)
    assert draw(b, 900) == Grant(Amount(800), Amount(1000, UNLIMITED, UNLIMITED), others=1, others_busy=0)


def test_the_tightest_level_decides_in_each_dimension(db, start):
    set_pool(db, "company", nanousd=100)
    set_pool(db, "team", tokens=1000, parent="company")
    set_pool(db, "other", parent="company")
    start("a", "other").draw(NOTHING, Amount(5000, 5, 70), NOTHING, True, NOON)
    assert start("b").draw(NOTHING, Amount(5000, 5, 70), NOTHING, True, NOON).amount == Amount(1000, 5, 30)
    assert balances(db, NOON)["company"].held[::2] == (6000, 100)


def test_closing_cuts_a_lease_to_its_rows_once_and_fences_it(db, start):
    set_pool(db, "team", tokens=1000)
    lease = start("a")
    draw(lease, 900)
    pay(lease, 100, cost_nanousd=5)
    pay(lease, 40, status="pending", started_at=TOMORROW)
    add(db, "tool_calls", tool_call(cost_nanousd=7), task_id="a", pool="team", lease_id="a")
    assert tokens_of(db) == (100, 800, 100)
    lease.close()
    lease.close()
    assert query(db, "SELECT day, tokens, nanousd FROM pool_spend ORDER BY day") == [
        ("2026-03-31", 100, 12),
        ("2026-04-01", 40, 0),
    ]
    assert query(db, "SELECT status FROM llm_usage ORDER BY status") == [("ok",), ("unknown",)]
    assert tokens_of(db) == (140, 0, 860)
    with pytest.raises(Fenced):
        draw(lease, 1)
    assert verify(db) == []


def test_closed_leases_add_up_in_their_own_pool_alone(db, start):
    for name in ("team", "apart"):
        set_pool(db, name, tokens=1000)
    for lease in (start("a"), start("b", "apart"), start("c")):
        pay(lease, 100, output_tokens=10, cost_nanousd=5)
        lease.close()
    assert query(db, "SELECT pool, tokens, nanousd FROM pool_spend ORDER BY 1") == [
        ("apart", 110, 5),
        ("team", 220, 10),
    ]


def test_a_dead_tasks_slice_comes_back_but_not_its_possibly_billed_calls(db, start):
    set_pool(db, "team", tokens=1000)
    add(db, "intents", intent(task_id="a"), task_id="a")
    dying, living = start("a", intent_id="a-1"), start("b")
    draw(dying, 900)
    pay(dying, 250, status="pending")
    assert draw(living, 1000).amount.tokens == 100
    dying.lock.release()
    assert tokens_of(db) == (250, 100, 650)
    assert draw(living, 1000).amount.tokens == 750
    assert query(db, "SELECT u.status, attempt FROM llm_usage u, intents") == [("unknown", 1)]


@pytest.mark.parametrize(
    ("holder", "silent_minutes", "kept"),
    [
        (process_name(), 0, True),
        ("1@elsewhere", 1, True),
        ("1@elsewhere", 3, False),
        (f"{2**30}@{gethostname()}", 0, False),
    ],
    ids=["alive", "elsewhere", "elsewhere and silent", "dead"],
)
def test_on_postgres_a_lease_outlasts_its_lock_while_its_holder_may_be_back(postgres_url, holder, silent_minutes, kept):
    with open_database(postgres_url) as db:
        set_pool(db, "team", tokens=1000)
        for id in "ab":
            add_task(db, id, pool="team")
        cut_off, rival = (open_lease(db, id=id, task_id=id, pool="team", now=NOON) for id in "ab")
        with try_lock(db, "a"), try_lock(db, "b"):
            draw(cut_off, 700)
        with db.write() as connection:
            last = leases.c.drawn_at - timedelta(minutes=silent_minutes)
            connection.execute(leases.update().where(leases.c.id == "a").values(holder=holder, drawn_at=last))
        assert draw(rival, 1000).amount == Amount(300 if kept else 1000)


def test_taking_over_returns_the_old_slice(db, start):
    set_pool(db, "team", tokens=1000)
    lease = start("a")
    draw(lease, 900)
    pay(lease, 250, status="pending")
    take_over(db, "a", "next")
    assert tokens_of(db) == (250, 0, 750)


@pytest.mark.parametrize("per", ["day", "month"])
def test_a_long_task_gets_the_refill(db, start, per):
    set_pool(db, "team", tokens=1000, per=per)
    done, long, late = start("done"), start("long"), start("late")
    pay(done, 300)
    done.close()
    assert draw(long, 5000).amount.tokens == 700
    pay(long, 600)
    pay(long, 50, status="pending")  # what it frees can be spent tomorrow, so it still counts
    assert tokens_of(db, now=TOMORROW) == (0, 100, 900)
    assert draw(late, 200, now=TOMORROW).amount.tokens == 200
    assert draw(long, 5000, now=TOMORROW).amount.tokens == 600 + 800


def test_a_fleet_shares_its_tasks_caps(db):
    add_task(db, cap_tokens=1000, cap_turns=10)
    add(db, "llm_usage", usage(100))
    a, b, c = (open_lease(db, id=id, task_id="t1", pool=None, shares_task=True, now=NOON) for id in "abc")
    pay(a, 200)
    a.close()
    b.draw(NOTHING, Amount(300, 3), Amount(50, 1), True, NOON)
    pay(b, 50)
    grant = c.draw(NOTHING, Amount(5000, 50, 9), NOTHING, True, NOON)
    assert grant == Grant(Amount(400, 5, 9), Amount(650, 7, UNLIMITED), others=1, others_busy=1)


def test_a_coordinator_is_told_what_its_pool_could_let_the_whole_task_reach(db, start):
    set_pool(db, "team", tokens=1000)
    rival, coordinator = start("rival"), start("a", shares_task=True)
    done, working = (open_lease(db, id=id, task_id="a", pool="team", shares_task=True, now=NOON) for id in "xy")
    draw(rival, 500, firm=200)
    pay(done, 100)
    done.close()
    draw(working, 300, firm=50)
    assert draw(coordinator, 0).task_limit is None
    coordinator.leads = True
    assert draw(coordinator, 0).task_limit.tokens == 1000 - 200


def test_a_lease_counts_the_tasks_on_its_widest_level(db, start):
    set_pool(db, "company", tokens=1000)
    for name in ("team", "other"):
        set_pool(db, name, tokens=500, parent="company")
    ours, _, _ = start("a"), start("b"), start("c", "other")
    assert (draw(ours, 1).others, draw(ours, 1).others_busy, ours.sharers) == (2, 2, 3)


def test_a_draw_closes_the_dead_leases_of_its_own_pools_only(db, start):
    for name in ("team", "apart"):
        set_pool(db, name, tokens=1000)
    ours = start("a")
    for dead in (start("b"), start("c", "apart")):
        dead.lock.release()
    draw(ours, 1)
    assert query(db, "SELECT id FROM leases WHERE open ORDER BY id") == [("a",), ("c",)]


def test_taking_over_keeps_for_a_fleets_worker_exactly_what_its_lease_had_left(db, start):
    set_pool(db, "team", tokens=1000)
    worker, rival = start("a", intent_id="a-1"), start("b")
    draw(worker, 600)
    pay(worker, 250, status="pending")
    for _ in range(2):
        take_over(db, "a", "next")
        assert tokens_of(db) == (250, 350, 400)
    assert draw(rival, 1000) == Grant(Amount(400), Amount(400, UNLIMITED, UNLIMITED), others=1, others_busy=0)


def test_a_call_on_the_stroke_of_the_refill_counts_in_the_new_period(db, start):
    set_pool(db, "team", tokens=1000, per="day")
    lease = start("a")
    pay(lease, 300, started_at=TOMORROW.replace(hour=0))
    assert draw(lease, 5000, now=TOMORROW).amount.tokens == 1000
    assert tokens_of(db, now=TOMORROW) == (300, 700, 0)


def test_a_balance_takes_in_the_pools_inside_it_and_is_no_freer_than_those_above(db, start):
    set_pool(db, "company", tokens=1000, nanousd=50)
    for name in ("team", "other"):
        set_pool(db, name, tokens=800, parent="company")
    ours, theirs = start("a"), start("b", "other")
    draw(theirs, 500)
    pay(theirs, 100, cost_nanousd=10)
    draw(ours, 50)
    for _ in range(2):
        pay(ours, 40, status="pending")
    assert [tokens_of(db, name) for name in ("company", "team")] == [(100, 480, 420), (0, 80, 420)]
    assert balances(db, NOON)["company"].percents_used == {"tokens": 10, "usd": 20}


def test_setting_a_pool_keeps_what_is_left_out_and_refuses_cycles(db):
    set_pool(db, "company", tokens=5)
    set_pool(db, "team", tokens=1, nanousd=2, per="day", parent="company")
    assert set_pool(db, "team", tokens=0) == Pool("team", "company", None, 2, "day")
    assert [pool.name for pool in pool_chain(db, "team")] == ["team", "company"]
    for parent in ("team", "company"):
        with pytest.raises(ConfigError, match="inside itself"):
            set_pool(db, "company", parent=parent)
    with pytest.raises(ConfigError, match="Did you mean 'team'"):
        pool_chain(db, "teams")
    assert set_pool(db, "team", per="total", parent="") == Pool("team", nanousd=2)


@pytest.mark.parametrize(
    ("per", "now", "refill"),
    [
        ("day", datetime(2026, 12, 31, 23, 59), datetime(2027, 1, 1)),
        ("month", datetime(2027, 1, 31), datetime(2027, 2, 1)),
        ("month", datetime(2027, 2, 1), datetime(2027, 3, 1)),
        (None, NOON, None),
    ],
)
def test_a_pool_refills_at_the_next_utc_boundary(per, now, refill):
    assert refills_at(Pool("team", per=per), now) == refill


def test_concurrent_processes_stay_under_every_level(db, database_url, spawn):
    drawers = [spawn(draw_and_spend, database_url) for _ in range(5)]
    fullest = []
    for seed in range(8):
        chance = random.Random(seed)
        root, left, right, fleet = (f"{name}{seed}" for name in ("root", "left", "right", "fleet"))
        caps = {name: Amount(*(chance.randint(300, 1500) for _ in range(3))) for name in (root, left, right)}
        caps[fleet] = Amount(chance.randint(200, 800), chance.randint(2, 8), chance.randint(200, 800))
        for name in (root, left, right):
            set_pool(
                db, name, tokens=caps[name].tokens, nanousd=caps[name].nanousd, parent="" if name == root else root
            )
        add_task(db, fleet, **{f"cap_{name}": cap for name, cap in asdict(caps[fleet]).items()})

        orders = [(fleet, left, True)] * 2 + [
            (f"t{seed}.{n}", chance.choice([root, left, right]), False) for n in "abc"
        ]
        with try_lock(db, fleet):
            for number, (drawer, order) in enumerate(zip(drawers, orders, strict=True)):
                drawer.pipe.send((f"{seed}.{number}", *order, chance.random()))
            bills = [drawer.pipe.recv() for drawer in drawers]

        spent = {
            name: sum((bill for bill, order in zip(bills, orders, strict=True) if name in (root, *order)), NOTHING)
            for name in caps
        }
        assert all(caps[name].covers(spent[name]) for name in caps), seed
        assert balances(db, NOON)[root].spent[::2] == spent[root][::2]
        fullest.append(max(spent[root].tokens / caps[root].tokens, spent[root].nanousd / caps[root].nanousd))
    assert max(fullest) > 0.8  # the caps were what stopped them
    assert {problem.kind for problem in verify(db)} <= {"open_hold"}
