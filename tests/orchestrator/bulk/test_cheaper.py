import csv
import json
import math
import re
from collections import Counter
from contextlib import ExitStack

import pytest

from budgets import Budget
from budgets.errors import ConfigError
from orchestrator.bulk.confidence import ReplyOdds, StatedConfidence
from tests.orchestrator.bulk.conftest import TableJob
from tests.support.batches import BatchProvider
from tests.support.provider import Provider, say
from workers.models.messages import TokenLogprob
from workers.models.schemas import Schema

LABEL = {"type": "object", "properties": {"label": {"enum": ["right", "wrong"]}}, "required": ["label"]}
ROWS = 160


def is_hard(number):
    return number % 4 == 0


class TwoModels(Provider):
    """`small` is wrong, and unsure, on every fourth ticket. `asked` counts the tickets that each model was shown."""

    def __init__(self, logprobs):
        super().__init__(self.reply)
        self.logprobs, self.asked, self.broken = logprobs, {"small": Counter(), "scripted": Counter()}, set()

    def reply(self, request):
        numbers = [int(number) for number in re.findall(r"ticket (\d+)", request.opening)]
        self.asked[request.model].update(numbers)
        results = [self.result(request, number) for number in numbers]
        return say(json.dumps(dict(enumerate(results, 1)) if "<item" in request.opening else results[0]))

    def result(self, request, number):
        if (request.model, number) in self.broken:
            return "No idea."
        is_wrong = request.model == "small" and is_hard(number)
        stated = {"confidence": 40 if is_wrong else 90} if "confidence" in json.dumps(request.output_schema) else {}
        return {"label": "wrong" if is_wrong else "right"} | stated

    def _response(self, dialect, entry, request, body):
        if not (self.logprobs and body.get("logprobs")):
            return super()._response(dialect, entry, request, body)
        response = super()._response(dialect, entry, request, body | {"stream": False})
        whole, words = json.loads(response.body), re.findall(r"\w+|\W+", entry.reply.text)
        tokens = [{"token": word, "logprob": -1 if word == "wrong" else -0.01} for word in words]
        whole["choices"][0]["logprobs"] = {"content": tokens}
        return response._replace(body=json.dumps(whole).encode())


@pytest.fixture
def cheaper_job(tmp_path):
    def make(logprobs=True, rows=ROWS, **keys):
        provider = stack.enter_context(TwoModels(logprobs))
        entry = {"name": "label", "for_each": "rows.csv", "description": "Label: ${item.text}", "output_schema": LABEL}
        entry |= {"cheaper": {"model": provider.settings(name="small"), "agreement": "90%"}, **keys}
        return TableJob(tmp_path, provider, planner="none", workers={"tools": "none"}, intents=[entry]).tickets(rows)

    with ExitStack() as stack:
        yield make


def read_table(job):
    with (job.folder / "out.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def assert_proved(result):
    [measured], given = result.cheaper, Counter(intent["model"] for intent in result.intents)
    assert (result.status, measured["proved"], measured["agreement"]) == ("completed", True, 0.9)
    assert measured["kept"] == given["small"] > len(result.intents) / 3
    assert sum(intent["output"] == {"label": "right"} for intent in result.intents) >= 0.9 * len(result.intents)


@pytest.mark.parametrize("pack", [1, 8])
@pytest.mark.parametrize("logprobs", [True, False])
def test_the_cheap_model_keeps_the_rows_that_it_is_sure_of(cheaper_job, logprobs, pack):
    job = cheaper_job(logprobs, pack=pack)
    result = job.run_here(output=job.folder / "out.csv")
    assert_proved(result)
    assert result.cheaper[0]["ranked_by"] == ("logprobs" if logprobs else "stated confidence")
    assert job.provider.asked["small"].total() == ROWS + (not logprobs)  # the first showed that there were none
    assert set(job.provider.asked["scripted"].values()) == {1}
    for number, row in enumerate(read_table(job)):
        if number in job.provider.asked["scripted"]:
            said = "scripted", f"the cheaper model {'differed' if is_hard(number) else 'agreed'}"
        else:
            said = "small", "kept: with 90% confidence, at least 90% of the results agree with the task's own model"
        assert (row["model"], row["measured"]) == said
    assert sum(intent["cost"]["tokens"] for intent in result.intents) == job.provider.tokens
    assert job.resume_here().cheaper == result.cheaper
    job.reconcile()


@pytest.mark.parametrize("turns", [100, ROWS + 10, ROWS + 50], ids=["in the drafts", "in the sample", "near the end"])
def test_nothing_is_claimed_if_the_money_ends_and_a_top_up_buys_nothing_twice(cheaper_job, turns):
    job = cheaper_job()
    result = job.run_here(budget=Budget(turns=turns), output=job.folder / "out.csv")
    [measured], table = result.cheaper, read_table(job)
    assert (result.status, measured["proved"], measured["agreement"], measured["kept"]) == (
        "wrapped_up",
        False,
        None,
        0,
    )
    assert "before any agreement" in result.answer and "at least" not in result.answer
    unproved = [row for row in table if row["model"] == "small"]
    assert len(unproved) == measured["unproved"] == len(job.provider.asked["small"] - job.provider.asked["scripted"])
    assert {(row["status"], row["measured"], bool(row["label"])) for row in unproved} == {
        ("partial", "not proved", True)
    }
    assert_proved(job.resume_here(add=Budget(turns=1000)))
    assert {times for asked in job.provider.asked.values() for times in asked.values()} == {1}
    job.reconcile()


def test_a_repeated_row_is_bought_once_and_takes_the_final_result(cheaper_job):
    job = cheaper_job()
    (job.workspace / "rows.csv").write_text("id,text\n" + "".join(f"r,ticket {n % 100}\n" for n in range(300)))
    result = job.run_here()
    assert_proved(result)
    assert {times for asked in job.provider.asked.values() for times in asked.values()} == {1}
    given = [(intent["output"], intent["model"]) for intent in result.intents]
    assert given[:100] == given[100:200] == given[200:]


def test_a_later_step_sees_only_final_results(cheaper_job):
    job = cheaper_job(logprobs=False)
    job.task["intents"].append({"each_result_of": "label", "where": {"label": "wrong"}, "description": "${item.text}"})
    result = job.run_here()
    assert len(result.intents) - ROWS == sum(intent["output"] == {"label": "wrong"} for intent in result.intents)


def test_a_row_that_one_model_fails_is_left_to_the_other_or_fails_alone(cheaper_job):
    job = cheaper_job()
    job.provider.broken = {("small", 0), ("small", 7), ("scripted", 0), ("scripted", 156)}
    result = job.run_here()
    assert [intent["item"]["id"] for intent in result.undone] == ["0000", "0156"]
    assert result.intents[7]["model"] == "scripted" and result.cheaper[0]["proved"]
    job.provider.broken = set()
    assert_proved(again := job.resume_here(retry_failed=True))
    assert not again.undone


def test_a_cheap_model_that_never_works_is_soon_left_out(cheaper_job):
    job = cheaper_job(rows=60)
    job.provider.broken = {("small", number) for number in range(60)}
    result = job.run_here()
    assert not result.undone and len(job.provider.asked["small"]) <= 32
    assert "small failed its first rows" in result.warnings[-1] and "No result of small was kept" in result.answer


def test_reuse_proves_the_drafts_again_and_never_passes_them_off_as_the_dear_models(cheaper_job):
    job = cheaper_job()
    first = job.run_here()
    again, bought = job.bought(reuse=first.task_id)
    assert not bought and again.cheaper == first.cheaper
    del job.entry["cheaper"]
    _, bought = job.bought(reuse=again.task_id)
    assert bought == [number for number, intent in enumerate(first.intents) if intent["model"] == "small"]


@pytest.mark.parametrize("logprobs", [True, False])
def test_reuse_takes_unproved_drafts_and_only_as_drafts(cheaper_job, logprobs):
    job = cheaper_job(logprobs)
    first = job.run_here(budget=Budget(turns=ROWS + 10))
    drafted = job.provider.asked["small"].copy()
    assert_proved(job.run_here(reuse=first.task_id))
    assert job.provider.asked["small"] == drafted and set(job.provider.asked["scripted"].values()) == {1}
    del job.entry["cheaper"]
    kept, bought = job.bought(reuse=first.task_id, keep_finished=True)
    assert bought == [number for number, intent in enumerate(first.intents) if intent["status"] != "done"]
    assert {intent["output"]["label"] for intent in kept.intents} == {"right"}


def test_a_draft_is_not_said_to_agree_if_the_money_ends_before_its_row_is_retried(cheaper_job):
    job = cheaper_job(rows=20)
    job.provider.broken = {("scripted", number) for number in range(0, 20, 2)}
    assert job.run_here(budget=Budget(turns=72)).cheaper[0]["proved"]
    job.resume_here(retry_failed=True, output=job.folder / "out.csv")
    assert {row["measured"] for row in read_table(job) if row["status"] == "partial"} == {"not proved"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda job: job.task["workers"].clear(), "tools: none"),
        (lambda job: job.entry["cheaper"].update(agreement=95), "agreement"),
        (lambda job: job.entry["cheaper"].update(fields="lable"), "no field 'lable'"),
        (lambda job: job.entry["cheaper"]["model"].update(api_key_env="UNSET_KEY"), "cheaper.model.*UNSET_KEY"),
        (lambda job: job.entry["cheaper"]["model"].pop("price"), "price of small is not known"),
        (lambda job: job.task["budget"]["intent"].update(turns=1), "a call to each model"),
    ],
)
def test_what_cannot_work_is_refused_before_any_spend(cheaper_job, change, message):
    job = cheaper_job(rows=2)
    job.task["budget"] = {"intent": {"usd": 1}}
    change(job)
    with pytest.raises(ConfigError, match=message):
        job.run_here()
    assert not job.provider.bill


def test_it_is_refused_on_a_fleet(cheaper_job):
    job = cheaper_job(rows=2)
    outcome = job.run("run", "task.yaml", "--temporal", job.provider.url.removeprefix("http://"))
    assert outcome.code == 2 and "`cheaper` does not run on a fleet" in outcome.stderr and not job.provider.bill


def test_a_header_of_the_cheap_model_is_not_stored(cheaper_job):
    job = cheaper_job(rows=2)
    job.entry["cheaper"]["model"]["headers"] = {"X-Token": "hunter2-hunter2"}
    job.run_here()
    assert "hunter2" not in job.value("SELECT spec FROM tasks")


@pytest.mark.parametrize(
    ("schema", "reply", "result"),
    [
        (LABEL, {"label": "right", "confidence": 70}, '{"label": "right"}'),
        ({"properties": {"confidence": {}}}, {"confidence": "low", "own_confidence": 70}, '{"confidence": "low"}'),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"enum": [1, 2]}}}, {"result": 2, "confidence": 70}, "2"),
        (None, {"result": "billing ", "confidence": 70}, "billing"),
    ],
)
def test_any_schema_can_carry_a_confidence(schema, reply, result):
    stating = StatedConfidence(schema)
    Schema(stating.schema).check(reply)
    assert list(stating.schema["properties"]) == list(reply)
    assert stating.split(json.dumps(reply)) == (result, 0.7)


def test_only_the_tokens_of_a_rows_own_values_rank_it():
    first = [('```json\n{"2": {"a"', -9), (': "', -9), ("}", -1), ('", "b": [', -9), ("7", -2), ("]}, ", -9)]
    odds = ReplyOdds([TokenLogprob(*token) for token in [*first, ('"1":', -9), (' "é"', -4), (',"3":[', -9)]])
    assert [math.log(p) for p in (odds.of("2"), odds.of("2", ["a"]), odds.of("1"), odds.of(None))] == [-3, -1, -4, -7]
    assert odds.of("3") == ReplyOdds([]).of(None) == 0


def test_it_works_in_batches_in_few_waves(tmp_path):
    script = TwoModels(logprobs=False)
    with BatchProvider(script.reply) as provider:
        entry = {"for_each": "rows.csv", "description": "${item.text}", "output_schema": LABEL, "pack": 20}
        entry |= {"batch": True, "cheaper": {"model": provider.settings(name="small"), "agreement": 0.9}}
        job = TableJob(tmp_path, provider, planner="none", workers={"tools": "none"}, intents=[entry]).tickets(1000)
        job.env["ORCHESTRATE_BATCH_POLL_SECONDS"] = "0.05"
        assert_proved(job.run_here())
    assert 2 <= len(provider.ours) <= 5 and set(script.asked["scripted"].values()) == {1}
