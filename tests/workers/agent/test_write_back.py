"""When a write-back counts as finishing its intent."""

from dataclasses import replace

import pytest

from tests.support.provider import Provider, call, say
from tests.support.survey import Survey, codes_in, codes_paid_for
from tests.support.virtual import VirtualRun

TWO_TURNS = {"workers": {}, "budget": {"intent": {"turns": 2}}}


def outcome(tmp_path, last_reply, text="The answer is 42.\n", schema=None, **keys):
    def model(request):
        return last_reply if request.told("[Budget reached]") else call("read_file", path="a.txt")

    keys = {"workers": {"max_turns": 2}} | keys
    intents = [{"description": "Find it.", "output_schema": schema}]
    run = VirtualRun(tmp_path, Provider(model, counting=False), intents=intents, planner="none", **keys)
    (run.workspace / "a.txt").write_text(text)
    (intent,) = run.start().intents
    assert run.sql("SELECT phase FROM llm_usage ORDER BY started_at")[-1] == ("write_back",)
    return intent["status"], intent["result"]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (say("[Complete] It is 42."), ("done", "It is 42.")),
        (say("[Complete]") + call("record_fact", text="It is 42."), ("done", None)),
        (say("All done. It is 42."), ("partial", "All done. It is 42.")),
        (say("This is not [Complete] yet."), ("partial", "This is not [Complete] yet.")),
        (
            say("[Complete] It is 42.") + call("record_fact", text="42") + call("read_file", path="a.txt"),
            ("partial", "It is 42."),
        ),
    ],
)
def test_only_the_signal_completes_an_intent(tmp_path, reply, expected):
    assert outcome(tmp_path, reply) == expected


def test_a_write_back_that_saw_only_part_of_a_result_cannot_complete(tmp_path):
    long = "".join(f"Line {n} of a long file, with more to come after it.\n" for n in range(400))
    budget = {"intent": {"tokens": 12_000}}
    assert outcome(tmp_path, say("[Complete] It is 42."), long, budget=budget) == ("partial", "It is 42.")


@pytest.mark.parametrize(
    ("limit", "reply", "expected"),
    [
        ({"workers": {"max_turns": 2}}, '{"n": 42}', ("partial", '{"n": 42}')),
        ({"workers": {"max_turns": 2}}, '[Complete] {"n": 42}', ("done", {"n": 42})),
        (TWO_TURNS, '[Complete]\n```json\n{"n": 42}\n```', ("done", {"n": 42})),
        (TWO_TURNS, '```json\n{"n": "42"}\n```', ("partial", '{"n": 42}')),
        (TWO_TURNS, "[Complete] It is 42.", ("partial", "It is 42.")),
    ],
)
def test_under_a_schema_a_write_back_completes_only_with_the_signal_and_valid_output(tmp_path, limit, reply, expected):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    assert outcome(tmp_path, say(reply), schema=schema, **limit) == expected


@pytest.mark.parametrize("tokens", [90_000, 120_000, 150_000])
def test_a_model_that_reasons_with_no_profile_is_never_given_a_cap_that_its_reasoning_uses_up(tmp_path, tokens):
    survey = Survey(80, 10)
    provider = Provider(lambda request: replace(survey.model(request), reasoning_tokens=2000))
    keys = {"budget": {"task": {"tokens": tokens}, "estimate": {"tokens": 5000}}, "workers": {"concurrency": 8}}
    run = VirtualRun(tmp_path, provider, survey, **keys)
    assert codes_in(run.start().answer) == codes_paid_for(provider) != set()
    assert run.sql("SELECT * FROM llm_usage WHERE phase = 'write_back'")
    assert not [entry for entry in provider.bill if entry.reply.cut and entry.request.step]
