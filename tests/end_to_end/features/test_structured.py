import json

import pytest
from pydantic import BaseModel, field_validator

import orchestrator
from tests.end_to_end.features.scripts import rounds
from tests.support.provider import API_KEY, KEY_VARIABLE, call, say, steps, team


class Firm(BaseModel):
    name: str


class Verdict(BaseModel):
    firms: list[Firm]
    total: int

    @field_validator("total")
    @classmethod
    def _even(cls, total):
        if total % 2:
            raise ValueError("the total must be even")
        return total


GOOD = {"firms": [{"name": "Acme"}], "total": 2}
SCHEMA = Verdict.model_json_schema()
WORKER = steps(call("record_fact", text="Acme owes 2."), say("Read."))
TOO_MUCH = {"intents": [f"Read {n}." for n in range(20)], "budget": {"task": {"turns": 12}}}


def finishing(*answers):
    return steps(*(call("finish", answer=answer) for answer in answers))


def test_a_schema_in_the_file_is_shown_to_the_model_and_repaired_towards(job_for):
    job = job_for(finishing({"firms": [{}], "total": 2}, GOOD), output_schema=SCHEMA)
    outcome = job.run("run", "task.yaml", "--output-dir", "out")
    assert json.loads(outcome.stdout) == json.loads((job.folder / "out/answer.json").read_text()) == GOOD
    assert "firms" in rounds(job)[0].tools["finish"] and "name" in rounds(job)[1].results[0]
    job.reconcile()


def test_a_class_gives_an_instance_and_its_validators_ask_for_repairs(job_for, monkeypatch):
    job = job_for(finishing(GOOD | {"total": 3}, GOOD))
    result = job.run_here(output_schema=Verdict)
    assert result.output == Verdict(**GOOD) and result.to_dict()["output"] == GOOD
    assert "must be even" in rounds(job)[1].results[0]
    monkeypatch.setenv(KEY_VARIABLE, API_KEY)
    assert orchestrator.resume(result.task_id, database=job.database, output_schema=Verdict).output == result.output


@pytest.mark.parametrize("last_round", [finishing("Prose.", GOOD), steps(say("Prose."), say(json.dumps(GOOD)))])
def test_the_wrap_up_honours_the_schema(job_for, last_round):
    job = job_for(team(last_round, WORKER), output_schema=SCHEMA, **TOO_MUCH)
    result = job.run_here()
    assert (result.status, result.output, result.output_error) == ("wrapped_up", GOOD, None)
    assert all(request.told("[Task budget wrap-up]") for request in rounds(job)) and len(job.provider.bill) <= 12


@pytest.mark.parametrize(("keys", "status"), [({"intents": ["Read."]}, "failed"), (TOO_MUCH, "wrapped_up")])
def test_with_no_valid_answer_the_result_says_so_and_carries_the_board(job_for, keys, status):
    job = job_for(team(finishing({"firms": []}), WORKER), output_schema=SCHEMA, **keys)
    result = job.run_here()
    assert (result.status, result.output) == (status, None)
    assert "total" in result.output_error and "Acme owes 2." in result.answer and len(rounds(job)) <= 7
    job.reconcile()


@pytest.mark.parametrize(
    ("keys", "model", "schema", "complaint"),
    [
        ({"planner": "none", "intents": ["Read."]}, {}, SCHEMA, "Give the schema to an intent"),
        ({}, {"tools": False, "provider": "anthropic"}, SCHEMA, "cannot serve an output_schema"),
        ({}, {}, int, "JSON Schema or a pydantic class"),
        ({}, {}, {"type": "nonsense"}, "JSON Schema or a pydantic class"),
    ],
)
def test_a_schema_that_cannot_be_served_is_refused_before_any_spend(job_for, keys, model, schema, complaint):
    job = job_for(finishing(GOOD), **keys)
    job.task["model"] |= model
    with pytest.raises(orchestrator.ConfigError, match=complaint):
        job.run_here(output_schema=schema)
    assert job.provider.bill == []
