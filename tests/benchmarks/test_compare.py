"""The benchmark still drives the product and the bare loop. The peers are an optional install, and are not run."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import gateway
from benchmarks.measures import FLOOR, PRODUCT, TINY
from benchmarks.trial import Arena, TrialFailed
from benchmarks.workload import Case, Documents


def test_the_product_and_the_floor_do_the_same_work(tmp_path):
    ours, floor = (Arena(tmp_path).run(contender, TINY) for contender in (PRODUCT, FLOOR))
    assert ours.codes == floor.codes == TINY.documents
    assert ours.calls == floor.calls
    assert ours.database_mebibytes > 0


def test_a_cap_checked_before_each_call_costs_the_answer_unless_it_is_overrun(tmp_path):
    case = Case(documents=40, workers=8, latency=0, cap=20_000)
    stock, answering = (Arena(tmp_path).run(FLOOR, replace(case, must_answer=must)) for must in (False, True))
    assert not stock.answered
    assert answering.codes > 0 and answering.tokens > case.cap


def test_a_run_that_skips_work_gives_no_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(Documents, "text", lambda *_: "No code here.")
    with pytest.raises(TrialFailed, match="0 of 5 codes"):
        Arena(tmp_path).run(FLOOR, TINY)


def test_an_unknown_measure_is_refused_with_the_choices():
    command = [sys.executable, "-m", "benchmarks.compare", "speed"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 2 and "choose from yields, documents" in done.stderr


def test_attached_documents_take_one_call_for_ten(tmp_path):
    trial = Arena(tmp_path).run(PRODUCT, Case(documents=20, workers=2, latency=0, attached=True))
    assert trial.codes == 20 and trial.calls <= 5


@pytest.mark.parametrize("bare", [False, True])
def test_the_gateways_timing_agent_runs(tmp_path, bare):
    _, measured = gateway.run_agent(tmp_path, conversations=1, bare=bare)
    assert measured["calls"] == 10
