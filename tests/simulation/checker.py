"""Rebuilds the balances from the rows and holds them to the promises. It uses none of the product's code."""

import json
import sqlite3
from collections import defaultdict
from contextlib import closing
from datetime import timedelta

from tests.simulation.endpoint import is_probe
from tests.support.survey import assignment, codes_in, codes_paid_for

DIMENSIONS = ("tokens", "turns", "usd")
DEAREST_INPUT, OUTPUT = 3750, 15_000  # nano-dollars a token


def check(world, database):
    with closing(sqlite3.connect(database)) as connection:
        connection.row_factory = sqlite3.Row

        def rows(query, *values):
            return connection.execute(query, values).fetchall()

        for process in world.processes:
            _check_task(world.case, process, rows)
        billed = sum(_bill(_entries(process))["tokens"] for process in world.processes)
        charged = _totals(rows("select * from llm_usage"))["tokens"]
        for cap in world.case.pools:
            assert billed <= charged <= cap, "a pool's cap was passed"


def _totals(usage):
    tokens = sum(row["input_tokens"] + row["output_tokens"] for row in usage)
    return {"tokens": tokens, "turns": len(usage), "usd": sum(row["cost_nanousd"] for row in usage)}


def _entries(process):
    """Each request on any of the task's bills, with its model's price."""
    return [(entry, endpoint.provider.price) for endpoint in process.endpoints for entry in endpoint.bill]


def _bill(entries):
    tokens = sum(entry.charge.tokens for entry, _ in entries)
    return {
        "tokens": tokens,
        "turns": len(entries),
        "usd": sum(entry.charge.nanousd(price) for entry, price in entries),
    }


def _in_units(caps):
    return {name: round(cap * 1e9) if name == "usd" else cap for name, cap in caps.items() if name in DIMENSIONS}


def _check_task(case, process, rows):
    entries, result = _entries(process), process.result
    usage = rows("select * from llm_usage where task_id = ? order by id", process.task_id)
    charged, billed = _totals(usage), _bill(entries)
    assert not [entry.rejected for entry, _ in entries if entry.rejected], "a request was malformed"
    assert all(entry.fault != "overflow" for entry, _ in entries) or case.outside_agent, (
        "a request overflowed the declared window"
    )
    for name, cap in _in_units(process.caps).items():
        assert max(billed[name], charged[name]) <= cap, f"the task's cap on {name} was passed"
    assert all(billed[name] <= charged[name] for name in DIMENSIONS), "the rows fall short of the bill"
    _check_intents(case, entries, usage)
    _check_manners(case, process)
    if result is None:  # refused: at the start for its budget, or on a resume by its pool
        assert case.pools or not entries
        return

    (task,) = rows("select * from tasks where id = ?", process.task_id)
    assert task["answer"] and (task["answer"], task["status"]) == (result.answer, result.status), "there is no answer"
    may_fail = _is_rough(case) or (case.outages and "turns" in case.caps)  # each refusal uses up a turn
    assert result.status in ("completed", "wrapped_up") or may_fail, result.error
    assert (result.spent.tokens, result.spent.turns) == (charged["tokens"], charged["turns"])
    assert not [row for row in usage if row["status"] == "pending"], "a hold is still open"
    assert not rows("select 1 from leases where open and task_id = ?", task["id"]), "a lease is still open"
    assert not rows("select 1 from intents where status = 'running' and task_id = ?", task["id"])
    assert all(row["input_tokens"] + row["output_tokens"] <= row["held_tokens"] for row in usage), "a hold was too low"
    if all(row["status"] != "unknown" and row["error"] != "never sent" for row in usage):
        assert billed == charged, "the rows are not the bill"
    assert task["seconds_used"] <= process.caps.get("seconds", float("inf")) + 1e-6, "the deadline was passed"

    _check_wrap_ups(case, process, usage)
    if process.stopped_at and not (case.crashes or process.top_ups or process.gave_up):
        heard_by = str(process.stopped_at + timedelta(seconds=1.1))  # the row is read once a second
        late = [row for row in usage if row["intent_id"] and row["started_at"] > heard_by]
        assert all(row["phase"] == "write_back" for row in late), "work went on after a stop"
    if not case.fault_rate:
        _check_outages(case, process, task, rows)
    if not (_is_rough(case) or case.crashes or "seconds" in case.caps or case.output_cap < 1024):
        paid_for = set().union(*(codes_paid_for(endpoint.provider) for endpoint in process.endpoints))
        kept = result.answer
        if case.outside_agent and "This answer did not see everything" in kept:  # raw results may not fit the wrap-up
            kept += " ".join(row["text"] for row in rows("select text from facts where task_id = ?", task["id"]))
        assert codes_in(kept) >= paid_for, "what was paid for is not in the answer"
    if task["stop_reason"].endswith("_budget") and not (
        case.pools or case.outside_agent or case.attached or case.fallback
    ):
        _check_nothing_was_affordable(case, process, task, usage, rows)


def _is_rough(case):
    """Whether replies can be lost or cut, so that some work may rightly fail."""
    outages = (*case.outages, *(case.fallback.outages if case.fallback else ()))
    return case.fault_rate or case.padding or case.reasoning > 100 or any(o[2] in (502, "drop") for o in outages)


def _check_intents(case, entries, usage):
    """A request that the endpoint refused at no cost is the task's, and so is a probe."""
    stored, billed = defaultdict(list), defaultdict(list)
    for row in usage:
        stored[row["intent_id"]] += [row] if row["intent_id"] else []
    for entry, price in entries:
        if entry.charge.tokens and (documents := assignment(entry.request)):
            billed[documents.start // case.documents_each].append((entry, price))
    spends = [*map(_totals, stored.values()), *map(_bill, billed.values())]
    for name, cap in _in_units(case.intent_caps).items():
        assert all(spend[name] <= cap for spend in spends), f"an intent's cap on {name} was passed"


def _check_manners(case, process):
    """What the endpoints saw. A new process starts afresh, so a stated rate is checked only where there was one."""
    assert all(endpoint.most_probes_in_flight <= 1 for endpoint in process.endpoints), "two probes were out at once"
    if case.stated_rate and not (case.crashes or process.top_ups or process.gave_up):
        times = [entry.at for entry in process.endpoints[0].bill if not is_probe(entry.request)]
        burst = 10  # any so many requests take about their share of a minute
        spans = [later - earlier for earlier, later in zip(times, times[burst:], strict=False)]
        assert all(span >= (burst - 1) * 60 / case.stated_rate for span in spans), "`rate_limit` was passed"


def _check_outages(case, process, task, rows):
    """With no faults but the endpoint's own, none is blamed on an intent, and the task gives up only for a reason."""
    if not _is_rough(case):
        failed = "select 1 from intents where status = 'failed' and stop_reason = 'provider' and task_id = ?"
        assert case.outside_agent or not rows(failed, task["id"]), "an intent failed for its endpoint's trouble"
    first = process.endpoints[0].bill
    patient = case.patience == 600 and first and first[0].delivered and not (case.crashes or case.fallback)
    if patient and all(start > 2 * case.latency and fault != "quota" for start, _, fault in case.outages):
        assert not process.gave_up or _is_rough(case), "an outage was not waited out"


def _check_wrap_ups(case, process, usage):
    """One answered wrap-up for each time that the budget ran out, and no work after it."""
    withdrawn_stop = bool(process.stopped_at and (case.crashes or process.gave_up))  # a resume withdraws it
    reopenings = process.top_ups + withdrawn_stop
    answered = [
        entry
        for entry, _ in _entries(process)
        if entry.request.told("[Task budget wrap-up]") and entry.delivered and entry.fault != "bad-arguments"
    ]
    assert len(answered) <= 1 + reopenings, "there was more than one wrap-up"
    phases = [row["phase"] for row in usage]
    if "wrap_up" in phases and not reopenings:
        assert set(phases[phases.index("wrap_up") :]) == {"wrap_up"}, "work went on after the wrap-up"
    undisturbed = all(row["status"] == "ok" for row in usage) and "seconds" not in process.caps
    if process.result.status == "wrapped_up" and undisturbed:
        assert phases[-1] == "wrap_up", "the wrap-up was skipped"


def _check_nothing_was_affordable(case, process, task, usage, rows):
    """By the dispatch rule, and with room for a first call and its write-back."""
    if not rows("select 1 from intents where status = 'queued' and task_id = ?", task["id"]):
        return
    while usage and usage[-1]["phase"] == "wrap_up":
        usage = usage[:-1]
    spent, caps = _totals(usage), _in_units(process.caps)
    ended = rows("select data from events where kind = 'intent_ended' and task_id = ?", task["id"])
    runs = [run for run in (json.loads(row["data"]) for row in ended) if run["tokens"] and run["status"] != "queued"]
    # A run that goes on after a pause is counted again, so the dearest run is the estimate's only simple bound.
    repeated = len({run["intent_id"] for run in runs}) < len(runs)
    first_input = 2000 if case.counting else 7000
    # An output cap is not lowered below the model's usual reply and a quarter more.
    longest = max((row["output_tokens"] for row in usage if row["status"] == "ok"), default=0)
    floor = min(max(1024, longest * 5 // 4), case.output_cap)
    first_hold = {
        "tokens": 2 * first_input + 3 * floor,
        "turns": 2,
        "usd": (2 * first_input + floor) * DEAREST_INPUT + 2 * floor * OUTPUT,
    }
    for name, cap in caps.items():
        left, reserve = cap - spent[name], task[f"reserve_{'nanousd' if name == 'usd' else name}"]
        costs = [run["cost_nanousd" if name == "usd" else name] for run in runs]
        estimate = (max(costs) if repeated else sum(costs) // len(costs)) if costs else (cap - reserve) // 2
        if left < estimate or left - reserve < first_hold[name]:
            return
    raise AssertionError("the task stopped while it could afford a worker")
