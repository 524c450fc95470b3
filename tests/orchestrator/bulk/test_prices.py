"""`check`'s price for each way of buying a table, against the bill."""

import json
import re

import pytest
import trio

from orchestrator.options import Options
from orchestrator.views.check.checkup import check_task
from orchestrator.views.check.record import record_of
from orchestrator.views.check.text import check_lines
from tests.support.provider import say

TOPICS = [f"about {noun} and {other}" for noun in ("cards", "loans", "fees", "rates") for other in ("time", "cost")]


def model(request):
    results = [{"label": TOPICS[0]}] * len(re.findall(r"ticket \d+", request.opening))
    return say(json.dumps(dict(enumerate(results, 1)) if "<item" in request.opening else results[0]))


@pytest.fixture
def job(table_job, monkeypatch):
    job = table_job(model)
    job.entry["output_schema"] = {"type": "object", "properties": {"label": {"enum": TOPICS}}, "required": ["label"]}
    rows = "".join(f"r,ticket {n % 60} says that the card was not sent on the day that we set\n" for n in range(120))
    (job.workspace / "rows.csv").write_text(f"id,text\n{rows}")
    for name, value in job.env.items():
        monkeypatch.setenv(name, value)
    return job


def check(job):
    return record_of(trio.run(check_task, job.write(), Options(database=job.database)))


@pytest.mark.parametrize(("way", "keys"), [("plain", {"dedupe": False}), ("dedupe", {}), ("pack", {"pack": 10})])
def test_the_price_of_the_task_as_written_is_near_its_bill(job, way, keys):
    job.entry.update(keys)
    record = check(job)
    [table], result = record["prices"], job.run_here()
    assert table["as_written"] == way and table["usd"][way] == pytest.approx(result.spent.usd, rel=0.3)
    assert record["forecast"]["minimum"]["turns"] == result.spent.turns


def test_every_way_is_priced_and_a_cap_that_packs_fit_draws_no_warning(job):
    cheap = job.provider.settings(name="small", price={"input": 0.3, "output": 1.5})
    job.entry.update(pack=20, cheaper={"model": cheap})
    job.task["budget"] = {"task": {"turns": 10}}
    record = check(job)
    [table], text = record["prices"], "\n".join(check_lines(record))
    usd = table["usd"]
    assert usd["plain"] == pytest.approx(2 * usd["dedupe"]) == pytest.approx(4 * usd["batch"])
    assert usd["pack"] == pytest.approx(2 * usd["both"]) == pytest.approx(table["cheaper"]["high"] / 1.1)
    assert "60 repeats not bought again" in text and "if it never does (this task)" in text
    assert not record["warnings"]


def test_a_trial_forecasts_no_cost_for_repeats_and_says_nothing_of_packs(job):
    job.run_here(sample=10)
    forecast = check(job)["forecast"]
    assert forecast["cost"]["low"]["usd"] == pytest.approx(job.run_here().spent.usd, rel=0.1)
    job.entry["pack"] = 10
    assert check(job)["forecast"]["earlier_runs"] == 0
