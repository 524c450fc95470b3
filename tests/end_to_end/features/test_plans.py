"""Capabilities, and what goes into a prompt."""

import json

import pytest
import trio

from budgets.prompt import Contribution, Trust, compile_options, compile_prompt
from orchestrator import Capability, ConfigError, Stage, Turn
from tests.end_to_end.features.scripts import in_stages, rounds, turns
from tests.support.provider import say, steps, team
from workers.agent.capabilities import prompting


@pytest.fixture
def job(job_for):
    return job_for(team(in_stages(["Work."]), steps(say("Done."))))


def capability(handler, name="extra", needs=(), **fields):
    return Capability(name, [Stage(name, needs)], {name: handler}, **fields)


def receipts(job, where):
    rows = job.rows(f"SELECT * FROM prompt_receipts WHERE {where}")
    return [{name: json.loads(getattr(row, name)) for name in ("admitted", "dropped", "degraded")} for row in rows]


@pytest.mark.parametrize(
    ("capabilities", "complaint"),
    [
        ([Capability("memo", [Stage("recall")])], "stage 'recall' has no handler"),
        ([Capability("blind", effects=["model_call"])], "read_file needs the effect read.*narrowed by .*'blind'"),
        ([capability(print, needs=["network"], effects=["model_call", "read", "network"])], "needs the effect network"),
        ([Capability("a", effects=["model_call"]), Capability("b", effects=["model_call", "read"])], "effect read"),
        ([Capability("typo", effects=["reed"])], "'reed'"),
        ([capability(print, name="prompt")], "another stage is named 'prompt'"),
    ],
)
def test_a_capability_needs_its_handlers_and_can_narrow_but_never_widen(job, capabilities, complaint):
    with pytest.raises(ConfigError, match=complaint):
        job.run_here(capabilities=capabilities)
    assert job.provider.bill == []


def test_sources_are_given_the_scope_and_one_that_fails_degrades_or_drops(job):
    async def awaited(scope):
        await trio.lowlevel.checkpoint()
        return f"awaited for {scope.intent}"

    def broken(scope):
        raise OSError("the wiki is down")

    async def add(turn):
        turn.contributions += [
            Contribution("plain", source=lambda scope: f"plain for {scope.role} of {scope.task_id}"),
            Contribution("awaited", source=awaited, trust=Trust.TOOL),
            Contribution("degraded", source=broken, fallback="No wiki today."),
            Contribution("dropped", source=broken),
        ]

    job.task["effects"] = ["read", "network"]
    result = job.run_here(capabilities=[capability(add, needs=["network"])])
    opening = turns(job)[0].opening
    assert opening.startswith("Work.") and f"plain for worker of {result.task_id}" in opening
    assert "<data>\nawaited for Work.\n</data>" in opening and "No wiki today." in opening
    assert "plain for planner" in rounds(job)[0].opening
    [receipt] = receipts(job, "intent_id IS NOT NULL")
    assert "the wiki is down" in receipt["dropped"]["dropped"] and list(receipt["degraded"]) == ["degraded"]


def test_a_capability_may_use_an_id_that_is_also_ours(job):
    ids = ["goal", "intent", "intents", "facts", "status"]
    added = [Contribution(id, f"Added as {id}.") for id in ids]
    result = job.run_here(capabilities=[capability(lambda turn: turn.contributions.extend(added))])
    assert (result.status, result.answer) == ("completed", "Done.")
    assert all(f"Added as {id}." in request.opening for id in ids for request in job.provider.requests)
    assert turns(job, "Work.") and "[done] Work." in rounds(job)[-1].opening


def test_a_handler_that_raises_fails_only_its_intent(job_for):
    def picky(turn):
        assert turn.scope.intent != "Bad.", "not this one"

    job = job_for(steps(say("Done.")), planner="none", intents=["Bad.", "Good."])
    bad, good = job.run_here(capabilities=[capability(picky)]).intents
    assert (bad["status"], bad["cost"]["turns"], good["status"]) == ("failed", 0, "done")
    assert "not this one" in bad["result"]


def test_an_empty_prompt_leaves_the_turn_alone_and_says_why():
    empty = compile_prompt([Contribution("blank", "")], **compile_options(chars_per_token=4))
    first, turn = prompting(empty), Turn(None, system=("as it was",))
    first.handlers["prompt"](turn)
    assert turn.system == ("as it was",) and "empty" in turn.notes[0]
    assert first.stages == [Stage("prompt", effects=(), config=empty.digest)]


def test_a_stages_notes_are_stored_and_its_config_is_part_of_the_digest(job):
    def noting(config):
        return Capability("memo", [Stage("memo", config=config)], {"memo": lambda turn: turn.notes.append("Skipped.")})

    for config in "aab":
        job.run_here(capabilities=[noting(config)])
    a, again, b = (row.plan_digest for row in job.rows("SELECT * FROM tasks ORDER BY created_at"))
    assert a == again != b
    assert "Skipped." in job.rows("SELECT data FROM events WHERE kind = 'note'")[0].data


def test_context_is_fitted_to_the_share_and_the_receipt_says_what_was_left_out(job):
    (job.folder / "policy.md").write_text("Never pay twice.")
    job.task["prompt_share"] = 0.01
    job.task["context"] = [
        {"file": "policy.md", "pinned": True},
        {"id": "glossary", "text": "A term. " * 2000, "fallback": "See the glossary.", "priority": 1},
        {"id": "history", "text": "Long ago. " * 2000},
        {"id": "tone", "text": "Be formal.", "to": "planner"},
    ]
    job.run_here()
    system = turns(job)[0].system
    assert "Never pay twice." in system and "See the glossary." in system
    assert "Long ago" not in system and "Be formal." not in system and "Be formal." in rounds(job)[0].system
    [static] = receipts(job, "role = 'worker' AND conversation IS NULL")
    assert (list(static["dropped"]), list(static["degraded"])) == (["history"], ["glossary"])
    assert "policy.md" in static["admitted"] and "1280" in static["dropped"]["history"].replace(",", "")
    conversations = job.value("SELECT count(DISTINCT conversation) FROM llm_usage")
    assert len(receipts(job, "conversation IS NOT NULL")) == conversations


def test_pinned_context_that_cannot_fit_is_refused_before_any_spend(job):
    job.task |= {"prompt_share": 0.01, "context": [{"id": "law", "text": "A rule. " * 2000, "pinned": True}]}
    with pytest.raises(ConfigError, match="prompt_share"):
        job.run_here()
    assert job.provider.bill == []
