"""The money buys work: what a cap buys, against what the same money buys with no cap. All on virtual time."""

import pytest

from tests.support.library import CHAPTERS, Library
from tests.support.provider import Provider, say
from tests.support.survey import Survey, codes_in, codes_paid_for
from tests.support.virtual import VirtualRun


def read(folder, library, counting=True, settings=None, **keys):
    provider = Provider(library.model, counting=counting, window=200_000)
    run = VirtualRun(folder, provider, library, settings=settings, **keys)
    run.start()
    return run


def done(run):
    return sum(intent["status"] == "done" for intent in run.result.intents)


@pytest.mark.parametrize(
    ("cap", "counting", "reasons", "workers", "least"),
    [
        (0.25, False, False, 4, 0.6),
        (0.6, False, False, 4, 0.8),
        (0.6, True, False, 4, 0.85),
        (0.25, True, True, 4, 0.6),
        (1, True, True, 4, 0.8),
        (2, True, True, 32, 0.85),
    ],
)
def test_a_cap_buys_most_of_what_the_same_money_buys_without_one(tmp_path, cap, counting, reasons, workers, least):
    chatter, shape = 800 if reasons else 100, {"counting": counting, "settings": {"reasoning": reasons}}
    free = read(tmp_path / "free", Library(6, chatter), **shape)
    assert len(codes_in(free.result.answer)) == 6 * CHAPTERS
    possible = 6 * CHAPTERS * cap / free.provider.usd
    limits = {"budget": {"task": {"usd": cap}}, "workers": {"concurrency": workers}}
    run = read(tmp_path / "capped", Library(int(possible / CHAPTERS) + 8, chatter), **shape, **limits)
    assert run.provider.usd <= cap
    assert codes_in(run.result.answer) == codes_paid_for(run.provider)
    assert len(codes_in(run.result.answer)) >= least * possible
    ((written_back,),) = run.sql("SELECT total(cost_nanousd) / 1e9 FROM llm_usage WHERE phase = 'write_back'")
    assert written_back < max(0.12 * run.provider.usd, 0.06)  # a small cap still ends in a write-back or two


@pytest.mark.parametrize("counting", [True, False])
def test_a_reader_that_takes_no_notes_has_its_write_back_paid_for(tmp_path, counting):
    run = read(tmp_path, Library(20, takes_notes=False), counting, budget={"task": {"usd": 0.6}})
    assert 0.45 <= run.provider.usd <= 0.6
    assert codes_in(run.result.answer) == codes_paid_for(run.provider)
    assert not run.sql("SELECT * FROM facts WHERE text LIKE 'Read, but not processed%'")


def test_eight_workers_finish_nearly_as_many_dear_intents_as_one_does(tmp_path):
    survey, finished = Survey(120, 12, size=12_000), []
    for workers in (1, 8):
        limits = {"budget": {"task": {"tokens": 1_500_000}}, "workers": {"concurrency": workers}}
        run = VirtualRun(tmp_path / str(workers), Provider(survey.model), survey, **limits)
        run.start()
        finished.append(done(run))
    assert finished[1] >= finished[0] - 1 >= 3


def test_one_large_intent_does_not_make_small_ones_look_unaffordable(tmp_path):
    survey = Survey(170, 1)
    intents = [{"name": "large", "description": "Survey documents 0 through 19."}]
    intents += [{"description": text, "depends_on": "large"} for text in survey.descriptions[20:]]
    run = VirtualRun(tmp_path, Provider(survey.model), survey, intents=intents, budget={"task": {"tokens": 400_000}})
    run.start()
    assert 0.9 * 400_000 <= run.provider.tokens <= 400_000


def test_a_large_output_cap_does_not_tie_up_the_budget(tmp_path):
    survey, settings = Survey(80), {"max_output_tokens": 32_000}
    free = VirtualRun(tmp_path / "free", Provider(survey.model), survey, settings=settings)
    free.start()
    budget = {"task": {"usd": round(free.provider.usd / 0.6, 2)}}
    run = VirtualRun(tmp_path / "capped", Provider(survey.model), survey, settings=settings, budget=budget)
    assert codes_in(run.start().answer) == survey.codes


def test_an_earlier_run_of_the_job_spares_the_next_its_slow_start(tmp_path):
    keys = {"intents": [f"Item {n}." for n in range(5)], "planner": "none", "budget": {"task": {"tokens": 100_000}}}
    run = VirtualRun(tmp_path, Provider(lambda request: say("Done."), latency=60), **keys)
    assert [round(run.start().spent.seconds / 60) for _ in range(2)] == [2, 1]
