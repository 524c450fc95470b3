"""The promises under random budgets, concurrency, sizes, faults, throttles, outages, fallbacks and crashes.

SIMULATION_CASES and SIMULATION_SEED choose a longer or another run than the quick one.
"""

import os
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, event, given, seed, settings

from budgets.ledger import Ledger, Meter
from tests.simulation.cases import Case, Fallback, cases
from tests.simulation.checker import check
from tests.simulation.world import World
from tests.support.survey import Survey
from workers.agent.conversation import Conversation

CASES = int(os.environ.get("SIMULATION_CASES", "120"))
SEED = int(os.environ.get("SIMULATION_SEED", "1"))
IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # a simulated crash needs no real fsync
CROWDED = Case(
    seed=0,
    caps={"turns": 30},
    intent_caps={},
    hopeful=True,
    pools=(),
    tasks=1,
    intents=12,
    documents_each=8,
    seeded=True,
    concurrency=16,
    latency=1.0,
    padding=0,
    output_cap=1024,
    window=128_000,
    takes_notes=False,
    counting=False,
    fault_rate=0,
    crashes=(),
    top_up=False,
)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("documents")
    Survey(documents=96).write(folder / "small")
    Survey(documents=24, size=40_000).write(folder / "large")
    return folder


def simulate(case, workspace):
    with tempfile.TemporaryDirectory(dir=IN_MEMORY) as folder:
        database = Path(folder, "state.db")
        world = World(case, workspace, database)
        world.run()
        check(world, database)
    return world


@seed(SEED)
@settings(
    max_examples=CASES, deadline=None, database=None, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
)
@given(case=cases())
def test_the_promises_hold(case, workspace):
    result = simulate(case, workspace).processes[0].result
    event(f"{result.status}, {result.stop_reason}" if result else "refused")


def test_a_process_that_dies_at_any_commit_leaves_no_lease_open_once_resumed(workspace):
    pooled = replace(CROWDED, pools=(100_000,), intents=1, documents_each=1)
    for commit, chance in product(range(1, 13), range(3)):
        simulate(replace(pooled, crashes=(commit,), seed=chance), workspace)


def test_the_checker_catches_a_ledger_that_ignores_holds(workspace, monkeypatch):
    simulate(CROWDED, workspace)

    monkeypatch.setattr(Ledger, "free", property(lambda ledger: ledger.cap - ledger.spent - ledger.reserve))
    with pytest.raises(AssertionError, match="cap on turns was passed"):
        simulate(CROWDED, workspace)


def test_the_checker_catches_an_intent_whose_holds_do_not_add_up(workspace, monkeypatch):
    sub_agents = replace(CROWDED, caps={}, intent_caps={"turns": 3}, intents=1, outside_agent=True)
    simulate(sub_agents, workspace)

    monkeypatch.setattr(Meter, "_available", lambda meter, freed: meter.own_room)
    with pytest.raises(AssertionError, match="an intent's cap on turns was passed"):
        simulate(sub_agents, workspace)


def test_the_checker_catches_a_hold_that_rests_on_another_models_count(workspace, monkeypatch):
    second = Fallback(price_factor=1, window=128_000, counting=False, outages=())
    switching = replace(CROWDED, caps={}, intents=1, documents_each=24, output_cap=64)
    switching = replace(switching, outages=((15, 1000, 503),), fallback=second)
    simulate(switching, workspace)

    monkeypatch.setattr(Conversation, "use_model", lambda conversation, model: None)
    with pytest.raises(AssertionError, match="a hold was too low"):
        simulate(switching, workspace)
