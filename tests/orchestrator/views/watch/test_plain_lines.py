"""The lines of progress that go to a file or a pipe."""

from types import SimpleNamespace

from orchestrator.views.watch.progress import PlainLines


def test_a_restart_that_made_no_call_does_not_repeat_its_cost():
    lines = []
    progress = PlainLines(SimpleNamespace(write=lines.append))
    ended = {"kind": "intent_ended", "intent_id": "t1-7", "status": "partial", "reason": "task_budget", "result": ""}
    for turns in (2, 2, 3):
        progress.on_event(ended | {"tokens": 100 * turns, "turns": turns, "cost_nanousd": 0})
    assert lines == [
        "i7 partial (task_budget), 200 tokens, 2 turns\n",
        "i7 could not go on, and spent nothing more\n",
        "i7 partial (task_budget), 300 tokens, 3 turns\n",
    ]
