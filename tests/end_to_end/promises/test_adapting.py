"""Whole tasks on servers that refuse the form of a request, cut it without saying so, or report no usage for it."""

import json
from dataclasses import replace

import pytest

from tests.support.billing import Charge
from tests.support.provider import PROTOCOLS, Provider, say, steps
from tests.support.survey import codes_in

SCHEMA = {"type": "object", "properties": {"label": {"type": "string"}}, "required": ["label"]}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_rows_of_one_turn_each_are_done_on_a_server_that_refuses_their_schema(scripted, monkeypatch, protocol):
    serve = Provider._serve

    def serve_without_schemas(provider, dialect, path, headers, payload):
        provider.faults = lambda request: 400 if b"json_schema" in payload else None
        return serve(provider, dialect, path, headers, payload)

    monkeypatch.setattr(Provider, "_serve", serve_without_schemas)
    job = scripted(steps(say('{"label": "a"}')), protocol=protocol, planner="none", workers={"tools": "none"})
    job.task["intents"] = [{"description": f"Row {n}.", "output_schema": SCHEMA} for n in range(3)]
    job.task["budget"] = {"intent": {"turns": 1}}
    assert [intent["result"] for intent in job.run_here().intents] == [{"label": "a"}] * 3
    assert job.provider.bill[0].fault == 400 and json.dumps("label") in job.provider.requests[-1].system
    job.reconcile()


def test_nothing_is_lost_on_a_server_that_drops_old_messages_silently(surveying, monkeypatch):
    answer = Provider.answer

    def answer_what_fits(provider, request, protocol="openai"):
        while len(request.text) > 40_000:
            first = next(n for n, turn in enumerate(request.turns) if turn.role == "assistant")
            request = replace(request, turns=[*request.turns[:first], *request.turns[first + 2 :]])
        return answer(provider, request, protocol)

    monkeypatch.setattr(Provider, "answer", answer_what_fits)
    job = surveying(20, 20, size=4000, seeded=True, provider={"counting": False})
    result = job.run_here()
    assert codes_in(result.answer) == job.survey.codes
    assert any("drops part of a long prompt" in warning for warning in result.warnings)
    job.reconcile()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_usage_of_zero_is_charged_at_the_hold_and_stored_as_it_came(scripted, monkeypatch, protocol):
    respond = Provider._response

    def respond_with_zeros(provider, dialect, entry, *rest):
        return respond(provider, dialect, replace(entry, charge=Charge()), *rest)

    monkeypatch.setattr(Provider, "_response", respond_with_zeros)
    job = scripted(steps(say("Done.")), protocol=protocol, planner="none", intents=["Work."])
    assert job.run_here().intents[0]["result"] == "Done."
    [row] = job.rows("SELECT * FROM llm_usage")
    assert (row.status, row.input_tokens + row.output_tokens) == ("unknown", row.held_tokens)
    assert 0 in json.loads(row.raw_usage).values()
