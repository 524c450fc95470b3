"""The lines of progress that go to a file or a pipe."""

from types import SimpleNamespace

import trio
import trio.testing

from budgets.amounts import Amount
from orchestrator.views.watch.progress import PlainLines


def started(number):
    return {"kind": "intent_started", "intent_id": f"t1-{number}", "description": "Read these."}


def ended(number, status, turns, reason=None, result=""):
    event = {"kind": "intent_ended", "intent_id": f"t1-{number}", "status": status, "reason": reason, "result": result}
    return event | {"tokens": 100 * turns, "turns": turns, "cost_nanousd": 0}


def shown(events, intents=1, files=()):
    lines = []
    progress = PlainLines(SimpleNamespace(write=lines.append))
    progress.expect(intents, lambda intent_id: files)
    for event in events:
        progress.on_event(event)
    return "".join(lines).splitlines()


def test_work_that_never_began_has_no_line():
    runs = [(7, "partial", 2), (7, "partial", 2), (8, "queued", 0), (9, "running", 0), (7, "done", 3)]
    assert shown(event for run in runs for event in (started(run[0]), ended(*run))) == [
        "i7 started: Read these.",
        "i7 partial, 200 tokens, 2 turns",
        "i7 started: Read these.",
        "i7 done, 300 tokens, 3 turns",
    ]


def test_a_part_of_a_split_names_its_files_at_its_first_call():
    call = {"kind": "call", "intent_id": "t1-1", "status": "ok"}
    assert shown([started(1), call, call], files=("a.pdf", "b.pdf")) == ["i1 started: a.pdf, b.pdf: Read these."]


def test_of_many_rows_only_each_distinct_failure_has_a_line():
    events = [event for n in range(100) for event in (started(n), ended(n, "done", 1))]
    events += [ended(n, "failed", 1, "provider", f"HTTP {400 + n % 2} for req_{n}") for n in range(100, 200)]
    events += [ended(200, "failed", 1, "refusal", "No.")]
    assert [line.partition(": ")[2] for line in shown(events, 201)] == [
        "HTTP 400 for req_100",
        "HTTP 401 for req_101",
        "No.",
    ]


def test_many_rows_are_counted_now_and_then():
    lines = []
    progress = PlainLines(SimpleNamespace(write=lines.append))
    progress.expect(1000, lambda intent_id: ())
    counts = {"done": 600, "failed": 2, "queued": 398}
    task = SimpleNamespace(intent_counts=counts, spent=Amount(nanousd=25 * 10**7), priced=True, seconds=65)

    async def an_hour():
        with trio.move_on_after(3600):
            await progress.follow(lambda: task)

    trio.run(an_hour, clock=trio.testing.MockClock(autojump_threshold=0))
    assert lines[0] == "1:05 600 of 1,000 done, 2 failed; spent $0.25\n" and 10 < len(lines) < 40
