"""Rebuilds the balances from the rows and holds them to the promises. It uses none of the product's code.

A check is left out only for something that happened in the case, and counts as run only if it had something to judge.
"""

import json
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from datetime import timedelta

from tests.simulation.checks import Broken, Check
from tests.simulation.endpoint import is_probe
from tests.support.survey import assignment, codes_in

DIMENSIONS = ("tokens", "turns", "usd")
DEAREST_INPUT, OUTPUT = 3750, 15_000  # nano-dollars a token
LONGEST_NOTE = 1000  # characters; every document is longer
HANDED_IN = 8000  # characters of a result that no reply summed up
PADDING = "and so on"
ADMISSION = "This answer did not see everything"
_REPLIES_THAT_DIED = """select number from llm_usage u join intents i on i.id = u.intent_id
    where u.status = 'unknown' and u.ended_at is null and u.task_id = ?"""


def check(world, database):
    """Returns how many times each check ran, or raises Broken."""
    with closing(sqlite3.connect(database)) as connection:
        connection.row_factory = sqlite3.Row
        tasks = [_Task(world.case, process, connection) for process in world.processes]
        for task in tasks:
            task.check()
        charged = _totals(connection.execute("select * from llm_usage").fetchall())["tokens"]
    if world.case.pools:
        billed = sum(task.billed["tokens"] for task in tasks)
        tasks[0].expect(Check.POOL_CAP, billed <= charged <= min(world.case.pools))
    return Counter(ran for task in tasks for ran in task.ran)


class _Task:
    """One task's rows, beside what its endpoints saw."""

    def __init__(self, case, process, connection):
        self.case, self.process, self.result, self._connection = case, process, process.result, connection
        self.ran = set()
        self.entries = _entries(process)
        self.bill = [entry for entry, _ in self.entries]
        self.usage = self.rows("select * from llm_usage where task_id = ? order by id")
        self.charged, self.billed = _totals(self.usage), _bill(self.entries)
        self.row = next(iter(self.rows("select * from tasks where id = ?")), None)

    def rows(self, query):
        return self._connection.execute(query, [self.process.task_id]).fetchall()

    def expect(self, check, holds, detail=None):
        self.ran.add(check)
        if not holds:
            raise Broken(check, detail)

    def check(self):
        if self.bill:
            self._check_requests()
            self._check_caps()
            self._check_manners()
        if self.result is None:  # refused: at the start for its budget, or on a resume by its pool
            self.expect(Check.REFUSAL, not self.bill or (self.case.pools and self.process.deaths))
            return
        self._check_rows()
        self._check_ending()
        self._check_what_was_paid_for()
        self._check_wrap_ups()
        self._check_stop()
        self._check_outages()
        self._check_nothing_was_affordable()

    def _check_requests(self):
        rejections = [entry.rejected for entry in self.bill if entry.rejected]
        self.expect(Check.WELL_FORMED, not rejections, rejections)
        # An outside agent writes its own requests.
        if ours := [entry for entry in self.bill if entry.request.is_planner or not self.case.outside_agent]:
            self.expect(Check.WINDOW, all(entry.fault != "overflow" for entry in ours))

    def _check_caps(self):
        for name, cap in _in_units(self.process.caps).items():
            self.expect(Check.TASK_CAP, max(self.billed[name], self.charged[name]) <= cap, name)
        self.expect(Check.ROWS_COVER_BILL, all(self.billed[name] <= self.charged[name] for name in DIMENSIONS))
        # A request that the endpoint refused at no cost is the task's, and so is a probe.
        stored, billed = defaultdict(list), defaultdict(list)
        for row in self.usage:
            if row["intent_id"]:
                stored[row["intent_id"]].append(row)
        for entry, price in self.entries:
            if entry.charge.tokens and (documents := assignment(entry.request)):
                billed[documents.start // self.case.documents_each].append((entry, price))
        for spend in [*map(_totals, stored.values()), *map(_bill, billed.values())]:
            for name, cap in _in_units(self.case.intent_caps).items():
                self.expect(Check.INTENT_CAP, spend[name] <= cap, name)

    def _check_manners(self):
        """What the endpoints saw. A new process starts afresh, so a stated rate is checked within each life."""
        for endpoint in self.process.endpoints:
            if endpoint.most_probes_in_flight:
                self.expect(Check.ONE_PROBE, endpoint.most_probes_in_flight == 1)
        if not (rate := self.case.stated_rate):
            return
        bill, burst = self.process.endpoints[0].bill, 10  # any so many requests take about their share of a minute
        starts = self.process.lives_began
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            times = [entry.at for entry in bill[start:end] if not is_probe(entry.request)]
            for earlier, later in zip(times, times[burst:], strict=False):
                self.expect(Check.RATE_LIMIT, later - earlier >= (burst - 1) * 60 / rate)

    def _check_rows(self):
        usage, spent = self.usage, self.result.spent
        self.expect(Check.RESULT_IS_ROWS, (spent.tokens, spent.turns) == (self.charged["tokens"], len(usage)))
        self.expect(Check.CLOSED, all(row["status"] != "pending" for row in usage), "a hold")
        self.expect(Check.CLOSED, not self.rows("select 1 from leases where open and task_id = ?"), "a lease")
        running = self.rows("select 1 from intents where status = 'running' and task_id = ?")
        self.expect(Check.CLOSED, not running, "an intent")
        for row in usage:
            self.expect(Check.HOLDS, row["input_tokens"] + row["output_tokens"] <= row["held_tokens"], "tokens")
            self.expect(Check.HOLDS, row["cost_nanousd"] <= row["held_nanousd"], "dollars")
        if usage and all(row["status"] != "unknown" and row["error"] != "never sent" for row in usage):
            self.expect(Check.ROWS_ARE_BILL, self.billed == self.charged)
        if seconds := self.process.caps.get("seconds"):
            self.expect(Check.DEADLINE, self.row["seconds_used"] <= seconds + 1e-6)

    def _check_ending(self):
        result, row = self.result, self.row
        self.expect(Check.ANSWER, row["answer"] and (row["answer"], row["status"]) == (result.answer, result.status))
        if not self._last_round_was_spoiled():
            ended_well = result.status in ("completed", "wrapped_up")
            self.expect(Check.NOT_FAILED, ended_well, f"{result.stop_reason}, {result.error}")

    def _last_round_was_spoiled(self):
        """Whether the planner's last request was lost or garbled, or cut although it had the whole output cap."""
        if not (last := next((entry for entry in reversed(self.bill) if entry.request.is_planner), None)):
            return False
        is_cut = last.reply and last.reply.cut and last.request.max_output >= self.case.output_cap
        return is_cut or (last.fault not in (None, "no-usage") and (last.charge.tokens or not last.of_endpoint))

    def _check_what_was_paid_for(self):
        notes = self.rows("select text from facts where task_id = ?")
        results = self.rows("select result as text from intents where result is not null and task_id = ?")
        board = [row["text"] for row in notes + results]
        on_board, answered = codes_in(" ".join(board)), codes_in(self.result.answer)
        admitted = ADMISSION in self.result.answer
        if on_board:
            self.expect(Check.LOSS_ADMITTED, admitted or answered >= on_board, sorted(on_board - answered))
        if paid_for := self._paid_for():
            self.expect(Check.ON_BOARD, on_board >= paid_for, sorted(paid_for - on_board))
            # Raw documents and padding can outgrow a window, or the money for the wrap-up. Notes must not.
            if not (admitted and any(len(text) > LONGEST_NOTE or PADDING in text for text in board)):
                self.expect(Check.IN_ANSWER, answered >= paid_for, sorted(paid_for - answered))

    def _paid_for(self):
        """The codes in workers' billed requests.

        Once one of its replies is lost, cut or garbled, a worker may have no way to write back. What is promised then
        is the start of each tool result, as it is, and nothing of attached files.
        """
        of_workers = [entry for entry in self.bill if assignment(entry.request)]
        spoiled = {assignment(entry.request) for entry in of_workers if not _came_whole(entry)}
        unstored = self.rows(_REPLIES_THAT_DIED)  # they came back, but their process did not live to store them
        starts_at = {(row["number"] - 1) * self.case.documents_each for row in unstored}
        spoiled |= {assignment(entry.request) for entry in of_workers if assignment(entry.request).start in starts_at}
        codes = set()
        for request in (entry.request for entry in of_workers if entry.charge.tokens):
            starts = " ".join(result[:HANDED_IN] for result in request.results)
            codes |= codes_in(starts if assignment(request) in spoiled else request.text)
        return codes

    def _check_wrap_ups(self):
        """One answered wrap-up for each time that the budget ran out, and no work after it."""
        process = self.process
        withdrawn_stop = bool(process.stopped_at and (process.deaths or process.gave_up))  # a resume withdraws it
        reopenings = process.top_ups + withdrawn_stop
        wrap_ups = [entry for entry in self.bill if entry.request.told("[Task budget wrap-up]")]
        if answered := [entry for entry in wrap_ups if entry.delivered and entry.fault != "bad-arguments"]:
            self.expect(Check.ONE_WRAP_UP, len(answered) <= 1 + reopenings)
        phases = [row["phase"] for row in self.usage]
        # One that the endpoint refused at no cost has ended nothing, if the task is then resumed.
        made = [
            n
            for n, row in enumerate(self.usage)
            if row["phase"] == "wrap_up" and not (process.gave_up and row["status"] == "error")
        ]
        if made and not reopenings:
            self.expect(Check.WRAP_UP_LAST, set(phases[made[0] :]) == {"wrap_up"})
        undisturbed = all(row["status"] == "ok" for row in self.usage) and not self._time_ran_out()
        if self.result.status == "wrapped_up" and undisturbed:
            self.expect(Check.WRAP_UP_MADE, phases[-1:] == ["wrap_up"])

    def _time_ran_out(self):
        return self.row["seconds_used"] >= self.process.caps.get("seconds", float("inf")) - 1e-3

    def _check_stop(self):
        process = self.process
        if process.stopped_at and len(process.lives_began) == 1:  # a resume withdraws it
            heard_by = str(process.stopped_at + timedelta(seconds=1.1))  # the row is read once a second
            late = [row for row in self.usage if row["intent_id"] and row["started_at"] > heard_by]
            self.expect(Check.STOP_HEEDED, all(row["phase"] == "write_back" for row in late))

    def _check_outages(self):
        """With no faults but the endpoint's own, no intent is blamed, and the task gives up only for a reason."""
        case, process = self.case, self.process
        faults = [entry for entry in self.bill if entry.fault not in (None, "no-usage", "bad-arguments")]
        if not faults or not all(entry.of_endpoint and not entry.charge.tokens for entry in faults):
            return
        failed = self.rows("select 1 from intents where status = 'failed' and stop_reason = 'provider' and task_id = ?")
        self.expect(Check.NO_BLAME, not failed)
        # An endpoint that has not answered this process yet is not waited for, nor one that is out of credit.
        first = process.endpoints[0].bill[0]
        was_well = first.delivered and min(entry.at for entry in faults) > 2 * case.latency and not process.deaths
        if case.patience == 600 and was_well and all(entry.fault != "quota" for entry in faults):
            self.expect(Check.WAITED_OUT, not process.gave_up)

    def _check_nothing_was_affordable(self):
        """By the dispatch rule, and with room for a first call and its write-back, whose sizes are known here."""
        case = self.case
        sizes_differ = case.outside_agent or (case.attached and case.seeded) or case.fallback
        queued = self.rows("select 1 from intents where status = 'queued' and task_id = ?")
        if queued and self.row["stop_reason"].endswith("_budget") and not (case.pools or sizes_differ):
            self.expect(Check.AFFORDABLE, not self._could_afford_a_worker())

    def _could_afford_a_worker(self):
        case, process, task, usage = self.case, self.process, self.row, self.usage
        while usage and usage[-1]["phase"] == "wrap_up":
            usage = usage[:-1]
        spent, caps = _totals(usage), _in_units(process.caps)
        ended = self.rows("select data from events where kind = 'intent_ended' and task_id = ?")
        runs = [
            run for run in (json.loads(row["data"]) for row in ended) if run["tokens"] and run["status"] != "queued"
        ]
        # A run that goes on after a pause is counted again, so the dearest run is the estimate's only simple bound.
        repeated = len({run["intent_id"] for run in runs}) < len(runs)
        first_input = 2000 if case.counting and not process.endpoints[0].refused_a_count else 7000
        document = 11_000 if case.large_documents else 0  # a worker that cannot be shown one buys nothing
        # An output cap is not lowered below the model's usual reply and a quarter more.
        longest = max((row["output_tokens"] for row in usage if row["status"] == "ok"), default=0)
        floor = min(max(1024, longest * 5 // 4), case.output_cap)
        first_hold = {
            "tokens": 2 * first_input + document + 3 * floor,
            "turns": 2,
            "usd": (2 * first_input + document + floor) * DEAREST_INPUT + 2 * floor * OUTPUT,
        }
        for name, cap in caps.items():
            left, reserve = cap - spent[name], task[f"reserve_{'nanousd' if name == 'usd' else name}"]
            costs = [run["cost_nanousd" if name == "usd" else name] for run in runs]
            estimate = (max(costs) if repeated else sum(costs) // len(costs)) if costs else (cap - reserve) // 2
            if left < estimate or left - reserve < first_hold[name]:
                return False
        return True


def _came_whole(entry):
    return entry.came_back and not entry.reply.cut and entry.fault != "bad-arguments"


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
