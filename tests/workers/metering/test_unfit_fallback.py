"""A short outage costs no intent that would have been done with no fallback, and an outage that is over ends."""

import math

import pytest

from tests.simulation.endpoint import is_probe
from tests.support.billing import PRICE
from tests.support.script import say
from tests.workers.metering.troubled import TroubledRun

UNFIT = {"a small window": {"window": 6000}, "a rejection": {"faults": lambda request: 400}}


def long_intents(folder, outage, unfit):
    run = TroubledRun(folder, {"outages": [outage]}, {"provider": UNFIT[unfit]}, documents=8, each=1, workers=2)
    run.task["intents"] = [f"{text} {'1 2 3 4 ' * 4000}" for text in run.task["intents"]]
    run.start()
    return run


@pytest.mark.parametrize("unfit", UNFIT)
def test_a_request_that_the_fallback_cannot_take_waits_for_the_first_model(tmp_path, unfit):
    run = long_intents(tmp_path, (3, 20, 503), unfit)
    assert run.all_done and run.statuses == {"done"}


@pytest.mark.parametrize("fault", [503, "quota"])
@pytest.mark.parametrize("unfit", UNFIT)
def test_it_fails_alone_if_the_first_model_stays_away(tmp_path, unfit, fault):
    run = long_intents(tmp_path, (3, math.inf, fault), unfit)
    assert run.result.stop_reason == "all_done" and {"done", "failed"} <= run.statuses <= {"done", "failed", "partial"}


def test_a_reply_ends_the_outage_that_one_bad_item_began_on_a_server_that_rejects_probes(tmp_path):
    def faults(request):
        return 400 if is_probe(request) else 502 if request.opening.startswith(bad) else None

    run = TroubledRun(tmp_path, {"provider": {"faults": faults}}, documents=48, each=1, workers=16)
    bad = "A bad item."
    run.task["intents"] = [{"description": text, "depends_on": ["first"]} for text in run.task["intents"]]
    run.task["intents"] += [{"name": "first", "description": run.survey.descriptions[0]}, bad]
    run.start()
    assert run.result.spent.seconds < 30


@pytest.mark.parametrize("level", ["intent", "task"])
def test_a_request_that_only_the_first_model_is_cheap_enough_for_waits_for_it(tmp_path, level):
    dear = {"provider": {"price": {kind: 20 * rate for kind, rate in PRICE.items()}}}
    keys = {"documents": 4, "each": 1, "workers": 1, "budget": {level: {"usd": 1.2}}}
    run = TroubledRun(
        tmp_path, {"outages": [(0.5, 20, 503)], "provider": {"model": lambda _: say("Read.")}}, dear, **keys
    )
    run.task["intents"] = [f"{text} {'1 2 3 4 ' * 4000}" for text in run.task["intents"]]
    run.task["workers"]["tools"] = "none"
    assert run.start().status == "completed" and run.statuses == {"done"}
