"""`orchestrate check --live` tells a server that keeps what the cap rests on from one that does not."""

import json
import os
from unittest import mock

import pytest
from typer.testing import CliRunner

import orchestrator
from budgets.errors import ConfigError
from orchestrator.cli import build_app
from orchestrator.views.check.live_trials import DOOR_CODE, LONG_REPLY
from tests.support.billing import PrefixCache
from tests.support.job import Job
from tests.support.provider import API_KEY, KEY_VARIABLE, PROTOCOLS, Provider, call, say

TOPIC = {"type": "object", "properties": {"topic": {"enum": ["billing"]}}, "required": ["topic"]}


def obedient(request):
    text = repr(request)
    if request.tools:
        return say(f"It is {DOOR_CODE}.") if DOOR_CODE in text else call("door_code", door="front")
    return say("1, " * 300 if LONG_REPLY in text else '{"topic": "billing"}')


def command(job, *arguments):
    with mock.patch.dict(os.environ, job._environment(), clear=True), mock.patch("sys.dont_write_bytecode"):
        return CliRunner().invoke(build_app(), list(arguments), catch_exceptions=False)


def live(job, *flags):
    """The exit code, and each model's grades by subject."""
    ran = command(job, "check", str(job.write()), "--live", "--json", *flags)
    models = json.loads(ran.stdout)["live"]["models"]
    return ran.exit_code, {m["name"]: {check["subject"]: check["grade"] for check in m["checks"]} for m in models}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_sound_server_passes_and_the_rows_are_its_bill(tmp_path, protocol):
    with Provider(obedient) as provider:
        job = Job(tmp_path, provider, protocol=protocol, intents=[{"description": "Label.", "output_schema": TOPIC}])
        subjects = ("key", "usage", "output cap", "input", "tools", "schema")
        assert live(job) == (0, {"scripted": dict.fromkeys(subjects, "ok")})
    job.reconcile()
    assert len(provider.bill) == 4 and job.rows("SELECT status, cap_nanousd FROM tasks") == [("completed", 25 * 10**7)]
    for view in (["show"], ["audit", "--verify"], ["report", "-o", str(tmp_path / "r.html")], ["resume"]):
        assert command(job, *view, job.task_id).exit_code == 0, view


def test_every_model_is_tried_once_for_what_it_is_needed_for(tmp_path):
    with Provider(obedient) as provider:
        rows = {"for_each": "rows.csv", "description": "${item.text}", "output_schema": TOPIC}
        rows["cheaper"] = {"model": provider.settings(name="cheap")}
        model = provider.settings(fallback=[provider.settings(name="spare")])
        roles = {"reader": {"model": provider.settings(name="reader"), "tools": ["read_file"]}}
        keys = {"model": model, "planner": "none", "workers": {"tools": "none"}, "roles": roles, "intents": [rows]}
        job = Job(tmp_path, provider, **keys)
        (job.workspace / "rows.csv").write_text("text\nLate.\n")
        code, grades = live(job)
    needs = {name: list(subjects)[4:] for name, subjects in grades.items()}
    assert (code, needs) == (0, {"scripted": ["schema"], "spare": ["schema"], "reader": ["tools"], "cheap": ["schema"]})
    job.reconcile()


@pytest.mark.parametrize(
    ("server", "flags", "failed"),
    [
        ({"obeys_cap": False}, [], "output cap"),
        ({"faults": {"no-usage": 1}}, [], "usage"),
        ({"faults": {401: 1}}, [], "key"),
        ({"faults": lambda request: 400 if request.tools else None}, [], "tools"),
        ({}, ["--turns", "1"], "tools"),
    ],
)
def test_what_is_false_fails(tmp_path, server, flags, failed):
    with Provider(obedient, **server) as provider:
        job = Job(tmp_path, provider)
        code, grades = live(job, *flags)
    assert (code, [subject for subject, grade in grades["scripted"].items() if grade == "failed"]) == (1, [failed])
    job.reconcile(exact=False)


def test_a_server_that_adds_to_the_prompt_fails(tmp_path, monkeypatch):
    charge = PrefixCache.charge
    monkeypatch.setattr(PrefixCache, "charge", lambda *given, **more: charge(*given, **more)._replace(input=5000))
    with Provider(obedient) as provider:
        code, grades = live(Job(tmp_path, provider))
    assert (code, grades["scripted"]["input"]) == (1, "failed")


def test_a_model_that_does_not_play_along_proves_nothing(tmp_path):
    with Provider(lambda request: say("No.")) as provider:
        code, grades = live(Job(tmp_path, provider))
    assert (code, grades["scripted"]["output cap"], grades["scripted"]["tools"]) == (0, "unproved", "unproved")


def test_the_text_says_what_to_set_and_has_no_key_and_no_data(tmp_path):
    with Provider(obedient) as provider:
        job = Job(tmp_path, provider, intents=["A private matter."])
        job.env[KEY_VARIABLE] = wrong = f"{API_KEY}-wrong"
        ran = command(job, "check", str(job.write()), "--live")
    assert ran.exit_code == 1 and f"Check {KEY_VARIABLE}" in ran.stdout
    assert wrong not in ran.output and "private" not in ran.output
    with pytest.raises(ConfigError, match="was a live check"):
        orchestrator.ask(job.task_id, "And?", database=job.database)
