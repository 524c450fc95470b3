"""The simulation of tables: repeats, packs, batches and `cheaper`, under caps, pools, crashes, stops and lost calls.

Here the product's HTTP client is real too. The checks use none of the product's code, except the costs of its rows.
"""

import json
import os
import random
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC
from unittest.mock import patch

import trio

from budgets import Budget
from budgets.errors import ConfigError
from orchestrator.store.database import open_database
from orchestrator.store.intent_costs import IntentCosts
from tests.simulation.checks import Broken, TableCheck
from tests.simulation.world import START, Process, World, resume
from tests.support.batches import LABEL, BatchProvider, clerk, items, ticket, virtual_connect
from tests.support.provider import PROTOCOLS

INSTRUCTIONS = "Give the number of the ticket. " * 20
CREATE_FAULTS = ("lost", "unheard", 502, 429, "queue-full")
CHEAP = "cheap"
TOKENS_A_CALL, TOKENS_A_ROW = 250, 30  # about


@dataclass(frozen=True)
class TableCase:
    seed: int
    protocol: str
    rows: int
    repeats: float  # the share of rows that repeat an earlier one
    pack: int
    batch: bool
    takes: float  # seconds, for a batch
    caps: dict
    intent_caps: dict
    pools: tuple
    tasks: int
    counting: bool
    slips: float = 0  # the share of packs' replies that are spoilt, and of lines that are not run
    create_faults: float = 0
    fault_rate: float = 0  # of live calls
    crashes: tuple = ()
    stop_after: float | None = None
    top_up: bool = False
    latency: float = 1.0
    cheaper: bool = False


def numbered_table(number):
    rng = random.Random(f"table {number}")
    rows, pack, pooled = rng.choice([3, 30, 60]), rng.choice([1, 1, 4, 20]), rng.random() < 1 / 3
    tokens = max(int(rows * (TOKENS_A_CALL / pack + TOKENS_A_ROW) * rng.choice([0.6, 1.5, 5])), 4000)
    caps = rng.choice([{}, {"tokens": tokens}, {"usd": max(tokens * 3 / 10**6, 0.03)}, {"turns": rows // pack + 2}])
    case = TableCase(
        seed=number,
        protocol=rng.choice(PROTOCOLS),
        rows=rows,
        repeats=rng.choice([0, 0.3]),
        pack=pack,
        batch=rng.random() < 3 / 4,
        takes=rng.choice([0.5, 3, 9]),
        caps=caps,
        intent_caps=rng.choice([{}, {}, {}, {"tokens": 3000}, {"turns": 2}]),
        pools=tuple(tokens * rng.randint(1, 3) for _ in range(rng.randint(1, 2))) if pooled else (),
        tasks=rng.randint(1, 2) if pooled else 1,
        counting=rng.random() < 0.5,
        top_up=rng.random() < 1 / 3,
        cheaper=number % 3 == 2,
    )
    if number % 4 == 0:
        return case
    return replace(
        case,
        caps=caps | rng.choice([{}] * 5 + [{"seconds": 6}]),
        slips=rng.choice([0, 0.15]),
        create_faults=rng.choice([0, 0.4]),
        fault_rate=rng.choice([0, 0, 0.1]),
        crashes=tuple(rng.randint(2, 16) for _ in range(rng.choice([0, 1, 1, 3]))),
        stop_after=rng.choice([None] * 4 + [1.2, 5]),
    )


def _label(number, model):
    """The cheap model is wrong on one ticket in five."""
    return f"not {number}" if model == CHEAP and str(number).endswith(("0", "7")) else str(number)


def _states_confidence(request):
    return "confidence" in json.dumps(request.output_schema)


class _Server(BatchProvider):
    def recover(self):
        self.faults, self.create_fault = {}, lambda: None


class TableWorld(World):
    def __init__(self, case, workspace, database):
        self.case, self.url, self.workspace = case, f"sqlite:///{database}", workspace
        rng = self.rng = random.Random(case.seed)
        self.tickets = [rng.randrange(n + 1) if rng.random() < case.repeats else n for n in range(case.rows)]
        (workspace / "rows.csv").write_text(
            "id,text\n" + "".join(f"r{n},ticket {t}\n" for n, t in enumerate(self.tickets))
        )
        self.processes = [Process([self._server(case.seed + n)], dict(case.caps)) for n in range(case.tasks)]
        self.pool_peak = 0

    def run(self):
        with patch.dict(os.environ, ORCHESTRATE_BATCH_POLL_SECONDS="0.5"):
            super().run()

    def _server(self, seed):
        case, rng = self.case, self.rng
        faults = dict.fromkeys((429, 500, "drop", "no-usage"), case.fault_rate / 4)
        server = _Server(self._model, faults=faults, seed=seed, counting=case.counting, takes=case.takes)
        server.url, server.list_lag, server.on_change = "http://127.0.0.1", rng.choice([0, 2]), self._take_stock
        server.clock = lambda: START.replace(tzinfo=UTC).timestamp() + trio.current_time() - self._epoch
        server.fate = lambda: rng.choice(["errored", "expired"]) if rng.random() < case.slips else "succeeded"
        server.create_fault = lambda: rng.choice(CREATE_FAULTS) if rng.random() < case.create_faults else None
        return server

    def _model(self, request):
        def answer(text):
            label = _label(ticket(text), request.model)
            stated = {"confidence": 90 if label.isdecimal() else 30} if _states_confidence(request) else {}
            return {"label": label} | stated

        return clerk(answer, self._spoil)(request)

    def _spoil(self, results):
        if self.rng.random() >= self.case.slips * 2:
            return results
        ids, victim = list(results), self.rng.choice(list(results))
        others = {id: result for id, result in results.items() if id != victim}
        renumbered = dict(zip(ids, others.values(), strict=False))
        from_zero = {str(int(id) - 1): result for id, result in results.items()}
        return self.rng.choice([others, renumbered, from_zero, results | {victim: {"label": []}}, "I cannot."])

    def _take_stock(self):
        """What could be billed at this moment, if every open line filled its output cap."""
        exposed = [process.endpoints[0].exposed_tokens for process in self.processes]
        self.pool_peak = max(self.pool_peak, sum(exposed))

    async def _live(self, process, crashes):
        await super()._live(process, crashes)
        if process.result and any("may still be running" in warning for warning in process.result.warnings):
            await trio.sleep(self.case.takes)
            process.endpoints[0].recover()
            with suppress(ConfigError):
                added = Budget(seconds=1000) if "seconds" in process.caps else Budget()
                process.result = await resume(process, added, self._options(process))

    def _task(self, process):
        case = self.case
        model = process.endpoints[0].settings(case.protocol, api_key_env=None, max_output_tokens=1024)
        entry = {"for_each": "rows.csv", "description": "Label: ${item.text}", "output_schema": LABEL}
        entry |= {"cheaper": {"model": model | {"name": CHEAP}, "agreement": 0.8}} if case.cheaper else {}
        return {
            "goal": "Label the tickets.",
            "workspace": str(self.workspace),
            "model": model,
            "planner": "none",
            "workers": {"tools": "none", "instructions": INSTRUCTIONS},
            "budget": {"task": case.caps, "intent": case.intent_caps, "pool": "pool0" if case.pools else None},
            "intents": [entry | {"pack": case.pack, "batch": case.batch}],
        }

    def _options(self, process):
        return replace(super()._options(process), connect=virtual_connect(process.endpoints[0]))


def check_tables(world, database):
    """Returns how many times each check ran, or raises Broken."""
    ran, case = Counter(), world.case

    def expect(check, holds, detail=None):
        ran[check] = 1
        if not holds:
            raise Broken(check, detail)

    with closing(sqlite3.connect(database)) as connection:
        connection.row_factory = sqlite3.Row
        for process in world.processes:
            if process.task_id:
                _check_task(world, process, connection, expect)
        if case.pools:
            expect(TableCheck.POOL_CAP, world.pool_peak <= min(case.pools), world.pool_peak)
            (counted,) = connection.execute("select total(tokens) from pool_spend").fetchone()
            (charged,) = connection.execute("select total(input_tokens + output_tokens) from llm_usage").fetchone()
            (still_open,) = connection.execute("select count(*) from leases where open").fetchone()
            expect(TableCheck.POOL_IS_ROWS, counted == charged and not still_open, (counted, charged, still_open))
    return ran


def _is_unranked(draft):
    """This server gives no logprobs."""
    return draft.get("text") is not None and not draft["stated"]


def _check_task(world, process, connection, expect):
    case, (server,), result = world.case, process.endpoints, process.result
    usage = connection.execute("select * from llm_usage where task_id = ?", [process.task_id]).fetchall()
    rows = connection.execute("select * from intents where task_id = ? order by number", [process.task_id]).fetchall()
    tokens = sum(row["input_tokens"] + row["output_tokens"] for row in usage)
    nanousd = sum(row["cost_nanousd"] for row in usage)
    expect(TableCheck.WELL_FORMED, not any(entry.rejected for entry in server.bill))
    most = {"tokens": max(server.peak_tokens, tokens), "usd": max(server.peak, nanousd) / 1e9, "turns": len(usage)}
    for name in most.keys() & process.caps.keys():
        expect(TableCheck.TASK_CAP, most[name] <= process.caps[name] + 1e-12, (name, most[name]))
    expect(TableCheck.ROWS_COVER_BILL, tokens >= server.exposed_tokens and nanousd >= server.billed + server.owed)
    done = [(row, number) for row, number in zip(rows, world.tickets, strict=False) if row["status"] == "done"]
    if done:
        wrong = [row["id"] for row, n in done if json.loads(row["result"]) != {"label": _label(n, row["model"])}]
        expect(TableCheck.OWN_RESULT, not wrong, wrong)
    if strangers := [batch for batch in server.batches.values() if None in batch.lines.values()]:
        expect(TableCheck.STRANGERS, not any(batch.cancelled for batch in strangers))
    if result is None:  # its pool refused to let it go on, which it may only if nothing is left to read
        return expect(TableCheck.COLLECTED, all(batch.results is not None for batch in server.ours))

    expect(TableCheck.RESULT_IS_ROWS, (result.spent.tokens, result.spent.turns) == (tokens, len(usage)), result.spent)
    if case.cheaper:
        kept = [row["id"] for row, _ in done if row["model"] == CHEAP]
        expect(TableCheck.PROVED, result.cheaper[0]["proved"] or not kept, kept)
        unranked = [row["id"] for row in rows if _is_unranked(json.loads(row["draft"] or "{}"))]
        expect(TableCheck.RANKED, not unranked, unranked)
    lost = [row for row in usage if row["status"] == "unknown"]
    if server.ours:
        unread = [row["id"] for row in usage if row["batch_id"] and row["status"] not in ("ok", "error")]
        expect(TableCheck.COLLECTED, not unread and all(batch.results is not None for batch in server.ours), unread)
        if process.deaths:
            expect(TableCheck.OUTLIVES, not unread)
    if not lost:
        is_bill = tokens == server.tokens and abs(nanousd - server.billed) <= len(usage)
        expect(TableCheck.ROWS_ARE_BILL, is_bill, (tokens, server.tokens, nanousd, server.billed))
    with open_database(world.url) as db, db.read() as reading:
        costs = [*map(IntentCosts(reading, process.task_id).of, range(1, len(rows) + 1))]
    expect(TableCheck.SHARES, (sum(c.tokens for c in costs), sum(c.nanousd for c in costs)) == (tokens, nanousd))
    for name, cap in case.intent_caps.items():
        expect(TableCheck.INTENT_CAP, all(getattr(cost, name) <= cap for cost in costs), name)
    if not (lost or case.slips):
        answered = [entry.request for entry in server.bill if entry.delivered and not entry.reply.cut]
        bought = Counter(
            (request.model, _states_confidence(request), ticket(text))
            for request in answered
            for text in items(request).values()
        )
        expect(TableCheck.BOUGHT_ONCE, set(bought.values()) <= {1}, bought)
        final = {number for model, _, number in bought if model != CHEAP}
        undone = [
            row["id"] for row, n in zip(rows, world.tickets, strict=True) if str(n) in final and row["status"] != "done"
        ]
        expect(TableCheck.PAID_IS_DONE, not undone, undone)
    if not (case.caps or case.pools or case.intent_caps or case.stop_after or case.slips or case.fault_rate):
        expect(TableCheck.ALL_DONE, result.status == "completed" and len(done) == case.rows, result.error)
    expect(TableCheck.CLOSED, result.status == "failed" or all(row["status"] != "running" for row in rows))
    return None
