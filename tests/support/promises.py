"""Checks of the four promises against a provider's bill, and the small scripts that their tests share."""

import time
from collections import Counter

from tests.support.script import call, say
from tests.support.survey import assignment, codes_in, codes_paid_for

BUDGET_REACHED = "[Budget reached]"
WRAP_UP = "[Task budget wrap-up]"


def is_write_back(request):
    return not request.is_planner and request.told(BUDGET_REACHED)


def is_wrap_up(request):
    return request.told(WRAP_UP)


def is_last_round(request):
    return request.is_planner and "add_intents" not in request.tools


def worker_requests(job):
    return [request for request in job.provider.requests if not request.is_planner]


def planner_requests(job):
    return [request for request in job.provider.requests if request.is_planner]


def intent_statuses(job):
    return [row.status for row in job.rows("SELECT status FROM intents ORDER BY number")]


def spend_by_worker(job, dimension):
    spent = Counter()
    for entry in job.provider.bill:
        if mine := assignment(entry.request):
            usd = entry.charge.nanousd(job.provider.price) / 1e9
            spent[mine] += {"tokens": entry.charge.tokens, "turns": 1, "usd": usd}[dimension]
    return spent


def billed(job, dimension):
    provider = job.provider
    return {"tokens": provider.tokens, "turns": len(provider.bill), "usd": provider.usd}[dimension]


def assert_one_wrap_up(job):
    delivered = [entry for entry in job.provider.bill if entry.delivered]
    assert [entry.number for entry in delivered if is_wrap_up(entry.request)] == [delivered[-1].number]


def assert_nothing_lost(job, answer):
    paid_for = codes_paid_for(job.provider)
    assert paid_for, "no document was read"
    assert paid_for - codes_in(answer) == set()


def first(times, condition, fault):
    """A provider's `faults`: the first so many requests that meet the condition get the fault."""
    left = [fault] * times
    return lambda request: left.pop() if left and condition(request) else None


def reporting_planner(request):
    """Adds nothing, and in the last round answers with all that it was shown."""
    return call("finish", answer=request.opening[:6000]) if is_last_round(request) else say("Waiting.")


def eventually(condition, patience=20):
    give_up = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < give_up, "the awaited moment never came"
        time.sleep(0.005)
