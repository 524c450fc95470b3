import random
import signal
from datetime import UTC, datetime

import pytest

from budgets import Budget, Usage
from budgets.errors import ConfigError
from orchestrator.cli.run import stop_command
from orchestrator.store.database import open_database
from orchestrator.store.tasks import set_stop_request
from tests.support import batches
from tests.support.batches import LABEL, BatchProvider, clerk, ticket
from tests.support.job import Job
from tests.support.provider import PROTOCOLS, Provider
from tests.workers.models.canned import resolve
from tests.workers.models.test_vendor_sdks import fits
from workers.models.batches import in_batches

BOTH = ["openai", "anthropic"]
INSTRUCTIONS = "Give the number of the ticket. " * 60


def first(*faults):
    left = list(faults)
    return lambda: left.pop(0) if left else None


def waves(run):
    """How many times the task waited for batches."""
    statuses = "".join(event["status"][0] for event in run.events if event["kind"] == "batch")
    return statuses.count("se")


def price_of(run):
    run.task["workers"]["instructions"] = INSTRUCTIONS
    usd = run.start().spent.usd
    run.provider.bill.clear()
    run.events.clear()
    run.provider.billed = run.provider.peak = 0
    run.database.unlink()
    return usd


def stop_when_sent(run, kind="batch"):
    class Stopping(list):
        def append(self, event):
            super().append(event)
            if event["kind"] == kind and not any(earlier["kind"] == kind for earlier in self[:-1]):
                with open_database(f"sqlite:///{run.database}") as db:
                    set_stop_request(db, event["task_id"], datetime(2030, 1, 1))

    run.events = Stopping()


@pytest.mark.parametrize("pack", [1, 4])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_requests_fit_the_types_of_the_vendors_sdks(table, protocol, pack):
    from anthropic.types.messages.batch_create_params import BatchCreateParams as AnthropicBatch
    from openai.types import BatchCreateParams
    from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming as Chat
    from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming as Responses

    run = table(12, protocol=protocol, batch=True, pack=pack)
    run.start()
    [(asked, lines)] = run.provider.created
    assert run.undone() == [] and len(lines) == 12 // pack - 1 and not run.provider.files
    kind = AnthropicBatch if protocol == "anthropic" else BatchCreateParams
    assert fits(asked, kind) and not fits(asked | {"nonce": "1"}, kind)
    for line in lines if protocol != "anthropic" else ():
        assert (line["method"], line["url"]) == ("POST", asked["endpoint"])
        assert fits(line["body"], Chat if protocol == "openai" else Responses)


def test_the_scripted_batches_read_as_the_vendors_types(table):
    from anthropic.types.messages import MessageBatchIndividualResponse

    from tests.support.batches import _anthropic_line

    run, fault = table(5, protocol="anthropic", batch=True), first("expired", "errored")
    run.provider.fate = lambda: fault() or "succeeded"
    run.start()
    read = [
        MessageBatchIndividualResponse.model_validate(_anthropic_line(line))
        for line in run.provider.ours[0].results.items()
    ]
    assert {line.result.type for line in read} == {"succeeded", "errored", "expired"}
    assert run.undone() == [] and waves(run) == 2


@pytest.mark.parametrize(("words", "pack"), [(0, 1), (0, 10), (600, 1), (100, 10)])
def test_half_as_much_again_as_its_price_takes_at_most_four_waves(table, words, pack):
    run = table([f"ticket {n}" + " word" * words for n in range(100)], batch=True, pack=pack)
    run.task["model"]["max_output_tokens"] = 1024
    run.task["budget"] = {"task": {"usd": (cap := round(1.5 * price_of(run), 4))}}
    run.start()
    assert run.undone() == [] and 1 <= waves(run) <= 4 and run.provider.peak <= cap * 1e9


def test_results_of_very_different_lengths_take_no_more_waves(table):
    def answer(text):
        words = int(random.Random(int(ticket(text))).lognormvariate(3.5, 0.8))
        return {"label": ticket(text), "why": "word " * words}

    schema = LABEL | {"properties": LABEL["properties"] | {"why": {"type": "string"}}}
    run = table(300, clerk(answer), batch=True, output_schema=schema)
    cap = round(1.5 * run.start().spent.usd, 4)
    run.events.clear()
    run.task["budget"] = {"task": {"usd": cap}}
    result = run.start()
    assert not result.undone and waves(run) <= 4 and result.spent.usd <= cap


def test_a_job_that_runs_out_stops_before_a_trickle_and_goes_on_after_a_top_up(table):
    run = table(200, batch=True)
    run.task["budget"] = {"task": {"usd": (cap := round(0.7 * price_of(run), 4))}}
    assert run.start().stop_reason == "usd_budget"
    assert run.undone() and waves(run) <= 4 and 0.8 * cap < run.provider.usd <= cap
    assert run.resume(Budget(usd=cap)).status == "completed"
    assert run.undone() == [] and set(run.asked.values()) == {1}


def test_a_line_that_its_cap_cut_is_sent_again_with_a_larger_one(table):
    run = table(
        30, clerk(lambda text: {"label": ticket(text), "why": "word " * 600 * (ticket(text) == "20")}), batch=True
    )
    run.task["budget"] = {"task": {"usd": 5}}
    assert run.start().intents[20]["status"] == "done" and run.asked["20"] == 2


@pytest.mark.parametrize("fault", ["lost", 502, "unheard", 429, "queue-full"])
@pytest.mark.parametrize("protocol", BOTH)
def test_a_create_call_that_goes_wrong_buys_nothing_twice(table, protocol, fault):
    run = table(20, protocol=protocol, batch=True)
    run.provider.create_fault, run.provider.list_lag = first(fault), 20
    run.start()
    assert run.undone() == [] and set(run.asked.values()) == {1}
    assert not any(batch.cancelled for batch in run.provider.batches.values())


def test_a_provider_that_takes_no_batch_stops_the_task_and_fails_no_row(table):
    run = table(20, batch=True)
    run.provider.create_fault = first(400)
    assert run.start().stop_reason == "provider_error" and "takes no batch" in run.result.error
    assert {row["status"] for row in run.result.intents[1:]} == {"queued"}
    run.resume()
    assert run.undone() == []


def test_rows_that_all_fail_are_found_out_before_any_batch(table):
    run = table(100, clerk(lambda text: "No idea."), batch=True)
    assert run.start().stop_reason == "repeated_failure" and not run.provider.batches


@pytest.mark.parametrize("ending", ["stopped", "deadline"])
@pytest.mark.parametrize("protocol", BOTH)
def test_a_stop_or_a_deadline_cancels_and_keeps_what_was_answered(table, protocol, ending):
    run = table(21, protocol=protocol, batch=True)
    run.provider.takes = 500
    if ending == "stopped":
        stop_when_sent(run)
    else:
        run.task["budget"] = {"task": {"seconds": 60}}
    assert (run.start().status, run.result.stop_reason) == ("wrapped_up", ending)
    assert len(run.undone()) == 10 and run.provider.ours[0].cancelled
    run.provider.takes = 1
    run.resume(Budget(seconds=60) if ending == "deadline" else Budget())
    assert run.undone() == [] and set(run.asked.values()) == {1}


def test_a_deadline_leaves_time_for_a_slow_cancel(table):
    run = table(21, batch=True)
    run.provider.takes, run.provider.cancelling = 500, 10
    run.task["budget"] = {"task": {"seconds": 60}}
    assert run.start().stop_reason == "deadline" and len(run.undone()) == 10


@pytest.mark.parametrize("protocol", BOTH)
@pytest.mark.parametrize(("short_reads", "bought"), [(2, 20), (3, 21)])
def test_results_that_lack_a_billed_line_are_read_again_first(table, monkeypatch, protocol, short_reads, bought):
    is_short, whole = first(*[True] * short_reads), batches._lines
    monkeypatch.setattr(batches, "_lines", lambda lines: whole(list(lines)[bool(is_short()) :]))
    run = table(20, protocol=protocol, batch=True)
    result = run.start()
    assert not result.undone and run.asked.total() == bought and result.spent.tokens >= run.provider.tokens


def test_a_stop_cancels_no_batch_that_is_not_proved_to_be_ours(table):
    run = table(20, protocol="anthropic", batch=True)
    run.provider.create_fault, run.provider.takes = first("lost"), 30
    stop_when_sent(run, "warning")
    result = run.start()
    assert "19 requests of a batch may still be running" in result.warnings[-1]
    assert result.spent.usd * 1e9 >= run.provider.billed + run.provider.owed > 0
    run.resume()
    assert run.undone() == [] and not any(batch.cancelled for batch in run.provider.batches.values())


def test_reuse_waits_until_a_batch_that_was_left_has_been_read(table, capfd):
    run = table(20, protocol="anthropic", batch=True)
    run.provider.create_fault, run.provider.takes = first("lost"), 30
    stop_when_sent(run, "warning")
    left = run.start().task_id
    with pytest.raises(ConfigError, match=f"orchestrate resume {left}"):
        run.start(reuse=left)
    stop_command(left, database=f"sqlite:///{run.database}")
    assert "Its batch runs on" in capfd.readouterr().out
    run.resume()
    assert not run.start(reuse=left).undone and set(run.asked.values()) == {1}


def test_a_second_step_gathers_into_one_wave(table):
    run = table(30, name="label", pack=5)
    step = {"each_result_of": "label", "description": "Again ticket ${result.label}", "output_schema": LABEL}
    run.task["intents"].append(step | {"pack": 5, "batch": True})
    assert {row["status"] for row in run.start().intents} == {"done"}
    assert [len(batch.lines) for batch in run.provider.ours] == [5]


def test_a_listed_batch_price_is_used_where_it_is_not_half():
    cached, now = Usage(input_tokens=1000, cache_read_tokens=1000), datetime.now(UTC)
    model = resolve("openai:gpt-4.1", OPENAI_API_KEY="sk-unused")
    assert in_batches(model).price.uncached(1000) * 2 == model.price.uncached(1000)
    assert in_batches(model).price.cost(cached, now) * 2 > model.price.cost(cached, now)


def _job(folder, provider, **keys):
    entry = {"for_each": "rows.csv", "description": "${item.text}", "output_schema": LABEL, "batch": True, "pack": 3}
    job = Job(folder, provider, planner="none", workers={"tools": "none"}, intents=[entry], **keys)
    (job.workspace / "rows.csv").write_text("text\n" + "".join(f"ticket {n}\n" for n in range(30)))
    job.env["ORCHESTRATE_BATCH_POLL_SECONDS"] = "0.02"
    return job


def test_a_server_with_no_batch_api_is_refused_before_any_spend(tmp_path):
    with Provider(clerk()) as provider, pytest.raises(ConfigError, match="batch: the model's server has no batch API"):
        _job(tmp_path, provider).run_here()
    assert not provider.bill


def test_a_killed_tasks_batch_stays_held_in_its_pool_and_a_resume_reads_it(tmp_path, database_url, db):
    from orchestrator.pools.definitions import set_pool
    from orchestrator.views.audit.verify import verify

    with BatchProvider(clerk(), takes=3600) as provider:
        set_pool(db, "team", tokens=50_000)
        job = _job(tmp_path, provider, database=database_url, budget={"pool": "team"})
        job.start().signal_when(lambda: provider.batches, signal.SIGKILL)
        assert job.value("SELECT sum(cost_nanousd) FROM llm_usage WHERE status = 'pending'") >= provider.owed > 0
        provider.ours[0].due = 0
        assert [row["output"]["label"] for row in job.resume_here().intents] == [str(n) for n in range(30)]
        assert len(provider.bill) == 10 and job.value("SELECT sum(tokens) FROM pool_spend") == provider.tokens
        assert verify(db) == []
