"""Whether another worker may start, and the reason if not."""

from budgets import Budget, Ledger, Usage
from budgets.account import Hold
from budgets.amounts import NOTHING, Amount
from budgets.policy.admission import Obstacle, Setback, admit, can_finish, first_workers, within_reach
from budgets.policy.sizing import BudgetSizing

WORKER = "worker", Budget()


def ledger_of(tokens=100_000, estimate=25_000):
    return Ledger(Budget(tokens=tokens), estimate=Amount(estimate, 1))


def test_an_intent_starts_only_if_the_running_ones_can_still_finish():
    ledger = ledger_of()
    count, refusal = first_workers(ledger, [WORKER] * 8)
    assert count == 3
    assert refusal.as_data() == {
        "reason": "running_workers",
        "dimension": "tokens",
        "needed": 100_000,
        "available": 80_000,
    }
    running = [ledger.start_intent(), ledger.start_intent()]
    assert admit(ledger, running, *WORKER, headroom=Amount(5_000))
    assert not admit(ledger, running, *WORKER, headroom=Amount(5_001))


def test_a_worker_that_has_passed_the_forecast_raises_it():
    ledger = ledger_of()
    (running := ledger.start_intent()).charge(Amount(41_000, 1))
    assert admit(ledger, [running], *WORKER).needed.tokens == 41_000


def test_with_nothing_running_the_first_hold_decides():
    ledger = ledger_of()
    ledger.record(Usage(79_999))
    assert admit(ledger, [], *WORKER, headroom=Amount(50_000))
    ledger.record(Usage(1))
    assert admit(ledger, [], *WORKER).obstacle is Obstacle.TOO_LITTLE


def test_nothing_starts_in_the_wrap_up_even_with_no_cap():
    ledger = Ledger()
    assert admit(ledger, [ledger.start_intent()], *WORKER)
    ledger.begin_wrapup()
    assert admit(ledger, [], *WORKER).obstacle is Obstacle.WRAP_UP


def test_on_a_crowded_pool_a_task_starts_only_what_its_share_could_finish():
    def obstacle(pool_left, sharers):
        ledger = Ledger(reserve=NOTHING)
        ledger.estimates.count_run("worker", Amount(20_000, 5))
        ledger.take_grant(NOTHING, Budget(tokens=pool_left).ceiling(), sharers)
        return admit(ledger, [], *WORKER).obstacle

    assert [obstacle(100_000, 4), obstacle(60_000, 4), obstacle(10_000, 1)] == [None, Obstacle.POOL_SHARE, None]


def test_work_that_got_nowhere_is_tried_again_only_with_more_money_or_alone():
    ledger = ledger_of(estimate=100)
    other, prepayment = ledger.start_intent(), Hold(is_prepayment=True)
    other.prepay(prepayment, Amount(30_000))
    beside, alone = (Setback(within_reach(ledger), alone) for alone in (False, True))
    assert admit(ledger, [other], *WORKER, setbacks=[beside]).obstacle is Obstacle.GOT_NOWHERE
    assert admit(ledger, [], *WORKER, setbacks=[beside]) and not admit(ledger, [], *WORKER, setbacks=[alone])
    other.prepay(prepayment, Amount(29_999))
    assert admit(ledger, [other], *WORKER, setbacks=[beside, alone])


def test_when_money_is_short_the_worker_that_is_furthest_on_finishes_first():
    ledger = ledger_of()
    ledger.estimates.count_run("worker", Amount(40_000, 8))
    running = ahead, behind = ledger.start_intent(), ledger.start_intent()
    ahead.charge(Amount(20_000, 4))
    assert can_finish(ledger, running, behind)
    ledger.record(Usage(1))
    assert can_finish(ledger, running, ahead) and not can_finish(ledger, running, behind)


def test_a_run_is_refused_in_the_dimension_that_lacks():
    reserve, work = Amount(20_000, 2, 10**7), Amount(5_000, 2, 3 * 10**7)
    sizing = BudgetSizing(reserve, NOTHING, {}, NOTHING, work, NOTHING, 1)
    assert sizing.admit(Budget(tokens=25_000, usd=0.04).ceiling())
    refusal = sizing.admit(Budget(tokens=25_000, usd=0.03).ceiling())
    assert refusal.lacking == Amount(nanousd=10**7)
    assert refusal.as_data() == {"reason": "too_little", "dimension": "usd", "needed": 0.04, "available": 0.03}
