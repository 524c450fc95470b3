"""Made-up rows, for states that a real run is too slow or too well-behaved to reach."""

import itertools
import json
from datetime import timedelta

from sqlalchemy import insert

from orchestrator.store.schema import metadata
from tests.support.rows import NOON, add, add_task, intent, tool_call, usage

CENT = 10**7
HOSTILE = (
    "</pre></summary></details></title></svg></script><script>window.hacked=1</script>"
    "<img src=x onerror='window.hacked=1'>\"'><svg onload=window.hacked=1>{{ 7*7 }}\x1b[2J\u202e" + "W" * 150
)
_ids = itertools.count()


def at(seconds):
    return NOON + timedelta(seconds=seconds)


def row(seconds=0, **values):
    return {"id": f"{next(_ids):08}", "at": at(seconds)} | values


def event(seconds, kind, intent_id=None, **data):
    return row(seconds, kind=kind, intent_id=intent_id, data=json.dumps(data))


def request(start, end, tokens, cents, **values):
    return usage(tokens, started_at=at(start), ended_at=end and at(end), cost_nanousd=cents and cents * CENT, **values)


def message(position, role, text, conversation="c1", intent_id="t1-1", seconds=None, calls=None, **marks):
    about = {"conversation": conversation, "position": position, "intent_id": intent_id, "role": role, "text": text}
    stored = {"shown": marks.pop("shown", None), "calls": calls and json.dumps(calls), "extra": json.dumps(marks)}
    return about | stored | {"at": at(position if seconds is None else seconds)}


def receipt(conversation, intent_id=None, dropped=(), degraded=(), **values):
    cuts = {"admitted": "[]", "dropped": json.dumps(dict(dropped)), "degraded": json.dumps(dict(degraded))}
    about = {"conversation": conversation, "intent_id": intent_id, "role": "worker", "digest": "d"}
    return row(total_tokens=90, limit_tokens=100, **about, **cuts) | values


def resumed_task(db):
    """Killed at 20 s, resumed three days later with a top-up, and wrapped up 20 s after that. It has every outcome."""
    later = 3 * 86_400 + 20
    caps = {"cap_tokens": 10_000, "cap_nanousd": 100 * CENT, "cap_turns": 20, "cap_seconds": 50}
    ending = {"status": "wrapped_up", "stop_reason": "usd_budget", "answer": "**Two** ships.", "seconds_used": 40}
    ending["phase"] = "answered"
    add_task(db, reserve_nanousd=10 * CENT, reserve_tokens=2000, ended_at=at(later + 20), **caps, **ending)
    add(db, "top_ups", row(later - 0.01, nanousd=50 * CENT))
    add(db, "goals", {"number": 1, "text": "All counted", "status": "proven", "evidence": "By the log."})
    add(
        db,
        "intents",
        intent(1, name="log", status="done", description="Read the log.", result="Two ships."),
        intent(2, name="twin", status="partial", stop_reason="task_budget", description="Search the quay."),
        intent(3, name="twin", status="queued", description="Ask the pilot."),
    )
    cached = {"output_tokens": 200, "cache_read_tokens": 600, "cache_write_tokens": 70, "reasoning_tokens": 50}
    add(
        db,
        "llm_usage",
        request(0.2, 0.4, 0, 0, intent_id="t1-1", conversation="c1", status="error", error="429 slow down"),
        request(0.5, 1, 1000, 11, intent_id="t1-1", conversation="c1", cache_saved_nanousd=3 * CENT, **cached),
        request(20, None, 300, 7, intent_id="t1-2", conversation="c2", status="unknown"),
        request(later + 10, later + 12, 2100, 31, intent_id="t1-2", conversation="c3", phase="write_back"),
        request(later + 15, later + 20, 500, 20, conversation="p", role="planner", phase="wrap_up", model="big"),
    )
    add(db, "tool_calls", tool_call(id="c1/1/0", cost_nanousd=2 * CENT), intent_id="t1-1", started_at=at(1))
    add(db, "tool_calls", tool_call(id="c1/1/3", name="shell", status="refused"), intent_id="t1-1")
    calls = [[id, name, "{}"] for id, name in zip("abcd", ("search", "read_file", "read_file", "shell"), strict=True)]
    add(
        db,
        "messages",
        message(0, "user", "Read the log."),
        message(1, "assistant", "", calls=calls),
        message(2, "tool", "PRIVATE masked text", call_id="a", shown=0),
        message(3, "tool", "seen partUNSEEN PART", call_id="b", shown=9),
        message(4, "tool", "never sent", call_id="c", shown=0, unseen=True),
        message(5, "tool", "Refused.", call_id="d"),
        message(0, "user", "First try.", "c2", "t1-2"),
        message(0, "user", "Second try.", "c3", "t1-2"),
        message(0, "user", "[Task budget wrap-up]", "p", None),
    )
    add(
        db,
        "prompt_receipts",
        receipt(None, dropped={"handbook.md": "over the limit by 40"}, text="PRIVATE system prompt"),
        receipt("c1", "t1-1", degraded={"notes of i1": "its fallback was used"}),
    )
    add(db, "facts", row(text="The tide was high.", source="log.txt"), intent_id="t1-1")
    add(
        db, "findings", row(title="A second ship", evidence="Line 9.", source="https://example.com/a"), intent_id="t1-1"
    )
    add(db, "artifacts", row(name="a.csv", content="first draft"), row(name="a.csv", content="final"), intent_id="t1-1")
    add(
        db,
        "events",
        event(0, "task_started"),
        event(0, "intent_started", "t1-1"),
        event(4, "intent_started", "t1-2"),
        event(8, "intent_ended", "t1-1", status="done"),
        event(later, "task_started"),
        event(later, "intent_started", "t1-2"),
        event(later + 12, "intent_ended", "t1-2", status="partial"),
        event(later + 15, "phase", phase="write_back"),
        event(later + 20, "task_ended"),
    )


def hostile_task(db):
    """The same text in every column that a user, a model or a tool can fill."""
    add_task(db, goal=HOSTILE, answer=f"x {HOSTILE}", status="failed", stop_reason=HOSTILE, pool=HOSTILE)
    add(db, "labels", {"name": HOSTILE, "value": HOSTILE})
    add(db, "skipped_items", {"seed": 0, "position": 1, "reason": HOSTILE})
    add(db, "goals", {"number": 1, "text": HOSTILE, "status": "failed", "evidence": HOSTILE, "check_command": HOSTILE})
    texts = dict.fromkeys(("name", "description", "result", "role", "stop_reason"), HOSTILE)
    add(db, "intents", intent(1, status="failed", **texts))
    mine = {"intent_id": "t1-1"}
    add(db, "llm_usage", request(0, 1, 5, 1, model=HOSTILE, status="unknown", error=HOSTILE, conversation="c1"), **mine)
    add(db, "tool_calls", tool_call(name=HOSTILE, cost_nanousd=CENT), **mine)
    add(db, "facts", row(text=f"{HOSTILE}\nGoal", source="javascript:window.hacked=1"), **mine)
    add(db, "findings", *(row(title=HOSTILE, evidence=HOSTILE, source=s) for s in (HOSTILE, 'http://a/"><b>')), **mine)
    add(db, "artifacts", row(name=HOSTILE, content=HOSTILE), **mine)
    calls = [["a", HOSTILE, HOSTILE + "\ud800"]]
    add(db, "messages", message(0, "assistant", HOSTILE, calls=calls), message(1, "tool", HOSTILE, call_id="a"))
    add(db, "prompt_receipts", receipt("c1", "t1-1", dropped={HOSTILE: HOSTILE}))
    add(db, "events", event(0, "warning", message=HOSTILE), event(1, "task_ended", error=HOSTILE))


def agent_task(db, exit_code):
    """One command, with a main conversation that read much and a side conversation that was cut short."""
    add_task(db, status="completed", stop_reason="all_done")
    add(db, "intents", intent(1, status="done"))
    add(db, "prompt_receipts", receipt(None, total_tokens=0))
    requests = request(0, 1, 900, 30, conversation="c1"), request(0, 1, 100, 2, conversation="c2")
    add(db, "llm_usage", *requests, intent_id="t1-1")
    add(
        db,
        "messages",
        message(0, "system", "You write code.\n" * 300),
        message(1, "user", "<environment>\n/repo\n</environment>"),
        message(2, "user", "<reminder>Be brief.</reminder>\nFix the parser."),
        message(3, "assistant", "", calls=[["a", "write", "x" * 9000]]),
        message(4, "tool", "a line\n" * 2000 + "LAST LINE", call_id="a"),
        message(5, "assistant", "The parser is fixed."),
        message(0, "user", "Find the tests.", "c2"),
        message(1, "assistant", "Looking.", "c2", calls=[["b", "grep", "{}"]]),
    )
    add(db, "events", event(9, "agent_exited", "t1-1", exit_code=exit_code))


def crowded_task(db, count, workers=50, read=3000):
    """Many intents, each of which read a text of `read` characters."""
    answer = "\n".join(f"- Ticket {n} is about billing." for n in range(count))
    add_task(db, status="completed", stop_reason="all_done", answer=answer, cap_tokens=1500 * count)
    tables = {"intents": [], "llm_usage": [], "messages": [], "events": [event(0, "task_started")]}
    free_at = [0] * workers
    for n in range(1, count + 1):
        id, start, status = f"t1-{n}", min(free_at), "done" if n % 41 else "failed"
        end = free_at[free_at.index(start)] = start + 2 + n * 7 % 11
        tables["intents"].append(intent(n, status=status, description=f"Classify ticket {n}.", result="billing"))
        cost = {"intent_id": id, "conversation": id, "cost_nanousd": 3000 * (400 + n * 37 % 1601)}
        tables["llm_usage"].append(request(start, end, 400 + n * 37 % 1601, 0) | cost)
        tables["messages"] += [
            message(0, "user", "word " * (read // 5), id, id),
            message(1, "assistant", "ok", id, id, end),
        ]
        tables["events"] += [event(start, "intent_started", id), event(end, "intent_ended", id, status=status)]
    with db.write() as connection:
        for name, rows in tables.items():
            connection.execute(insert(metadata.tables[name]), [{"task_id": "t1"} | values for values in rows])


TYPED = "I owe 2*3*4 and __more__, see [this](https://a.example) or <https://b.example>"


def table_task(db, count):
    """A table's rows under a long prompt, topped up once. A tenth of them failed, in two ways."""
    errors = {3: ("provider", "host answered 400: too long, req_{n}x"), 7: ("output_schema", "Invalid: 'kind {n}'")}
    intents, requests = [], []
    for n in range(1, count + 1):
        reason, result = errors.get(n % 20, (None, "billing"))
        about = {"description": f"{'Sort this into billing or other. ' * 12}\nticket {n}: {TYPED}", "seed": 0}
        ending = {"status": "failed" if reason else "done", "stop_reason": reason, "result": result.format(n=n)}
        intents.append(intent(n, item=json.dumps({"id": n, "email": "UNSENT"}), **about, **ending))
        requests.append(request(n, n + 1, 400 + n * 37 % 1601, 1, intent_id=f"t1-{n}"))
    answer = "Results:\n" + "\n".join(f"- i{n} (ticket {n}: {TYPED}): billing" for n in range(1, count + 1))
    add_task(db, status="completed", stop_reason="all_done", answer=answer, cap_nanousd=3000 * CENT)
    add(db, "events", event(998.2, "task_ended", stop_reason="usd_budget"))
    add(db, "top_ups", row(998.5, nanousd=2000 * CENT))
    with db.write() as connection:
        for name, rows in (("intents", intents), ("llm_usage", requests)):
            connection.execute(insert(metadata.tables[name]), [{"task_id": "t1"} | values for values in rows])
