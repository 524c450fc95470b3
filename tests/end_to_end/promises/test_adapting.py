"""Whole tasks on servers that refuse the form of a request, or cut it without saying so."""

import json
from dataclasses import replace

import pytest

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
