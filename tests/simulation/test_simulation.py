"""The promises under random budgets, concurrency, sizes, faults, throttles, outages, fallbacks and crashes."""

from collections import Counter
from dataclasses import replace
from itertools import product

import pytest

from budgets.ledger import Ledger, Meter
from tests.simulation.cases import Case, Fallback, numbered
from tests.simulation.checks import Check, TableCheck
from tests.simulation.runner import Tally, open_runner, run_cases
from tests.simulation.tables import TableCase
from workers.conversation.entries import Conversation
from workers.metering.queue import HoldQueue
from workers.models.batch_api import OpenAiBatches

CASES = 200
FOUND_FAULTS = (301, 332, 337, 340, 524, 752, 780, 1468, 1639, 1945, 1952)  # in long runs
TABLE_CASES = 48
FOUND_TABLE_FAULTS = (69,)
IN_WAVES = TableCase(
    seed=0,
    protocol="openai",
    rows=30,
    repeats=0,
    pack=1,
    batch=True,
    takes=2,
    caps={},
    intent_caps={},
    pools=(15_000,),
    tasks=2,
    counting=False,
    crashes=(9,),
)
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


@pytest.fixture
def runner():
    with open_runner() as runner:
        yield runner


def test_the_promises_hold_and_every_check_runs_often_enough():
    problems = run_cases([*range(CASES), *FOUND_FAULTS]).problems()
    assert not problems, "\n".join(problems)


def test_they_hold_for_repeats_packs_and_batches():
    problems = run_cases([*range(TABLE_CASES), *FOUND_TABLE_FAULTS], tables=True).problems()
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
def test_a_batch_outlives_a_death_at_any_commit(runner, protocol):
    for commit, chance in product(range(3, 11), range(2)):
        case = replace(IN_WAVES, protocol=protocol, rows=6, crashes=(commit,), seed=chance, tasks=1)
        runner.simulate(case)


def test_cheaper_outlives_a_death_at_any_commit(runner):
    for commit in range(2, 30):
        runner.simulate(replace(IN_WAVES, rows=12, crashes=(commit,), seed=commit, tasks=1, pools=(), cheaper=True))


def test_the_checker_catches_a_pool_that_frees_a_dead_tasks_batch(runner, monkeypatch):
    assert runner.simulate(IN_WAVES)[TableCheck.OUTLIVES]

    monkeypatch.setattr("orchestrator.lifecycle.owner.adopt_batch_lines", lambda lease: None)
    with pytest.raises(AssertionError, match="pool"):
        runner.simulate(IN_WAVES)


def test_the_checker_catches_a_lost_create_call_that_is_repeated(runner, monkeypatch):
    losing = replace(IN_WAVES, pools=(), tasks=1, crashes=(), create_faults=0.7)
    assert runner.simulate(losing)[TableCheck.STRANGERS]

    async def nothing(*_):
        return []

    monkeypatch.setattr(OpenAiBatches, "look_for", nothing)
    with pytest.raises(AssertionError, match="the rows fall short of the bill"):
        runner.simulate(losing)


def test_a_check_that_ran_too_seldom_fails_the_run():
    runs = Counter(dict.fromkeys(Check, 1000))
    assert not Tally(1000, runs).problems()
    runs[Check.IN_ANSWER] = 100
    assert Tally(1000, runs).problems() == ["IN_ANSWER ran only 100 times in 1000 cases"]


def test_a_case_runs_the_same_way_again(runner):
    def bill():
        (process,) = runner.play(numbered(77)).processes
        return [(entry.at, entry.charge, entry.fault) for endpoint in process.endpoints for entry in endpoint.bill]

    assert bill() == bill() != []


def test_a_process_that_dies_at_any_commit_leaves_no_lease_open_once_resumed(runner):
    pooled = replace(CROWDED, pools=(100_000,), intents=1, documents_each=1)
    for commit, chance in product(range(1, 13), range(3)):
        runner.simulate(replace(pooled, crashes=(commit,), seed=chance))


def test_the_checker_catches_a_ledger_that_ignores_holds(runner, monkeypatch):
    runner.simulate(CROWDED)

    monkeypatch.setattr(Ledger, "_available", lambda ledger, freed: ledger.left - ledger.reserve + freed)
    monkeypatch.setattr(HoldQueue, "can_finish", lambda queue, meter: True)  # or too few would call at once to show it
    with pytest.raises(AssertionError, match="a task's cap was passed: turns"):
        runner.simulate(CROWDED)


def test_the_checker_catches_an_intent_whose_holds_do_not_add_up(runner, monkeypatch):
    sub_agents = replace(CROWDED, caps={}, intent_caps={"turns": 3}, intents=1, outside_agent=True)
    runner.simulate(sub_agents)

    monkeypatch.setattr(Meter, "_available", lambda meter, freed: meter.left)
    with pytest.raises(AssertionError, match="an intent's cap was passed: turns"):
        runner.simulate(sub_agents)


def test_the_checker_catches_a_hold_that_rests_on_another_models_count(runner, monkeypatch):
    second = Fallback(price_factor=1, window=128_000, counting=False, outages=())
    switching = replace(CROWDED, caps={}, intents=1, documents_each=24, output_cap=64)
    switching = replace(switching, outages=((15, 1000, 503),), fallback=second)
    runner.simulate(switching)

    monkeypatch.setattr(Conversation, "use_model", lambda *_: None)
    with pytest.raises(AssertionError, match="a hold was too low"):
        runner.simulate(switching)


def test_the_checker_catches_a_wrap_up_that_is_not_shown_the_notes(runner, monkeypatch):
    assert runner.simulate(CROWDED)[Check.IN_ANSWER]

    monkeypatch.setattr("planner.board_text.SECTIONS", ("intents",))
    with pytest.raises(AssertionError, match="leaves out what is on the board"):
        runner.simulate(CROWDED)
