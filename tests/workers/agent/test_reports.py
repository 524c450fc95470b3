"""What a worker writes beside its last tool calls is not lost, and its running commentary is not kept."""

import pytest

from tests.support.provider import Provider, call, say, steps
from tests.support.virtual import VirtualRun

REPORT = "The notice period is 90 days. " * 10 + "That is all."
NOTE, LOOK = call("record_fact", text="Reviewed."), call("list_files")


@pytest.mark.parametrize(
    ("replies", "result", "facts"),
    [
        ([say(REPORT) + NOTE, say("See above.")], f"{REPORT}\n\nSee above.", []),
        ([say(REPORT) + NOTE, NOTE, say("Done.")], f"{REPORT}\n\nDone.", []),
        ([say(REPORT) + NOTE, say(REPORT)], REPORT, []),
        ([say(REPORT) + LOOK, say("See above.")], "See above.", [REPORT]),
        ([say("90 days.") + NOTE, say("My answer is above.")], "My answer is above.", ["90 days."]),
        ([say("Let me look.") + LOOK, say("I will save it:") + NOTE, say("90")], "90", []),
        ([say(REPORT) + LOOK, LOOK, say("90")], "90", []),
    ],
)
def test_text_beside_the_last_calls(tmp_path, replies, result, facts):
    [intent] = VirtualRun(tmp_path, Provider(steps(*replies)), planner="none", intents=["Review."]).start().intents
    assert intent["result"] == result
    assert [fact["text"] for fact in intent["facts"] if fact["text"] != "Reviewed."] == facts


def test_a_report_before_a_write_back_is_kept(tmp_path):
    model = steps(say(REPORT) + NOTE, say("Nothing to add."))
    run = VirtualRun(tmp_path, Provider(model), planner="none", intents=["Review."], workers={"max_turns": 2})
    assert REPORT in run.start().answer
