"""How the time before a deadline is divided, on virtual time."""

import pytest

from budgets.errors import ConfigError
from tests.support.provider import Provider, call, count_tokens, say
from tests.support.virtual import VirtualRun
from workers.runtime.latency import CallLatency

ANSWER = "word " * 1500 + "The end."


def model(request):
    return call("finish", answer=ANSWER) if request.is_planner else say("seen " * (10 + request.number % 7 * 5))


def timed(tmp_path, latency, **reserve):
    budget = {"task": {"seconds": 400}, "reserve": reserve}
    intents = [f"Item {n}." for n in range(300)]
    return VirtualRun(tmp_path, Provider(model, latency), intents=intents, budget=budget, workers={"concurrency": 1})


def at_20_tokens_a_second(request):
    return 0.5 + count_tokens(ANSWER if request.is_planner else model(request).text) / 20


def test_time_is_kept_for_an_answer_that_is_far_longer_than_any_reply_so_far(tmp_path):
    result = timed(tmp_path, at_20_tokens_a_second).start()
    assert result.answer.startswith(ANSWER)
    assert 250 < result.spent.seconds <= 400


def test_the_time_reserve_can_be_set(tmp_path):
    result = timed(tmp_path, lambda request: 120 if request.is_planner else 2, seconds="150s").start()
    assert result.answer.startswith(ANSWER)
    assert 360 < result.spent.seconds <= 372


def test_a_time_reserve_that_leaves_no_time_for_work_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="reserve of 400 s leaves no time"):
        timed(tmp_path, 1, seconds=400).start()


def test_noise_in_short_calls_is_not_taken_for_the_speed_of_output():
    latency = CallLatency()
    for tokens, seconds in [(20, 1.0), (22, 1.9), (21, 0.8), (25, 1.5), (23, 1.1), (24, 1.6)]:
        latency.add(seconds, tokens)
    assert latency.extra_for(2000) == 0
