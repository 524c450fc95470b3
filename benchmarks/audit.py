"""Times the journal's writes, and audits of a database with a million made-up usage rows.

python benchmarks/audit.py [URL of an empty database]
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import trio

from orchestrator.store.database import Database, open_database, utc_now
from orchestrator.store.journal import Fence, SqlJournal, open_journal
from orchestrator.store.tasks import create_task
from orchestrator.views.audit.scope import AuditScope
from orchestrator.views.audit.usage import audit
from orchestrator.views.audit.verify import verify

ROWS, TASKS = 1_000_000, 100
CALLERS, CALLS_EACH = 64, 100

# The tasks' rows are interleaved, as if all had run at once: the worst layout for reading one task.
FILL = f"""
    INSERT INTO llm_usage (task_id, id, intent_id, conversation, role, phase, provider, model, status,
                           input_tokens, output_tokens, held_tokens, cost_nanousd, started_at, raw_usage)
    WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < {ROWS - 1})
    SELECT 't' || (n - n / {TASKS} * {TASKS}), 'u' || ({ROWS} + n),
           't' || (n - n / {TASKS} * {TASKS}) || '-' || (n / 1000), 'c', 'worker', 'normal', 'p',
           'm', 'ok', 3000, 200, 8000, 12000000, '2026-03-31 12:00:00.000000', '{"x" * 150}'
    FROM numbers"""
FILL_INTENTS = """
    INSERT INTO intents (id, task_id, number, description, status, role)
    SELECT intent_id, task_id, row_number() OVER (PARTITION BY task_id), 'Made up.', 'done', 'worker'
    FROM llm_usage GROUP BY task_id, intent_id"""
SPEC = '{"role_budgets": {"worker": {"tokens": 50000}}}'


def add_task(db: Database, id: str) -> None:
    fixed = {"goal": "Made up.", "status": "completed", "phase": "answered", "spec": SPEC, "plan_digest": ""}
    create_task(db, {"id": id, "owner": "me", "created_at": utc_now(), **fixed})


async def write_calls(journal: SqlJournal, caller: str) -> None:
    """What a worker writes for each model call."""
    asked = {"conversation": caller, "role": "worker", "phase": "normal", "provider": "p", "model": "m"}
    for turn in range(CALLS_EACH):
        id, now = journal.new_id(), journal.now()
        held = {"status": "pending", "input_tokens": 4000, "output_tokens": 4096, "held_tokens": 8096}
        journal.insert("llm_usage", {"id": id, "intent_id": caller, "started_at": now, **asked, **held})
        await journal.flush()
        billed = {"input_tokens": 3000, "output_tokens": 200, "cost_nanousd": 12_000_000, "raw_usage": "x" * 150}
        journal.update("llm_usage", {"id": id}, {"status": "ok", "ended_at": now, "request_id": id, **billed})
        for position, (role, size) in enumerate([("assistant", 200), ("tool", 2000)], 2 * turn):
            where = {"conversation": caller, "position": position, "intent_id": caller}
            journal.insert("messages", {"role": role, "text": "x" * size, "at": now, **where})
        journal.insert("tool_calls", {"id": id, "name": "read_file", "status": "ok", "started_at": now})


async def time_journal(db: Database) -> None:
    add_task(db, "writer")
    cpu, wall = time.process_time(), time.perf_counter()
    async with open_journal(db, "writer", fence=Fence.owner("writer", "me")) as journal, trio.open_nursery() as nursery:
        for caller in range(CALLERS):
            nursery.start_soon(write_calls, journal, f"c{caller}")
    cpu, wall, calls = time.process_time() - cpu, time.perf_counter() - wall, CALLERS * CALLS_EACH
    print(f"journal, {CALLERS} callers: {cpu / calls * 1000:.3f} ms of CPU a call, {calls / wall:,.0f} calls a second")


def report(name: str, work: Callable[[], object]) -> None:
    """The median of three runs. CPU is this process's and its children's, so not a Postgres server's."""
    runs = []
    for _ in range(3):
        wall, cpu = time.perf_counter(), sum(os.times()[:4])
        work()
        runs.append((time.perf_counter() - wall, sum(os.times()[:4]) - cpu))
    wall, cpu = sorted(runs)[1]
    print(f"{name}: {wall:.2f} s ({cpu:.2f} s of CPU)")


def main(url: str) -> None:
    with open_database(url) as db:
        with db.write() as connection:
            if connection.exec_driver_sql("SELECT count(*) FROM tasks").scalar():
                sys.exit("This database has tasks in it. Give an empty one.")
            connection.exec_driver_sql(FILL)
            connection.exec_driver_sql(FILL_INTENTS)
        for number in range(TASKS):
            add_task(db, f"t{number}")
        command = [sys.executable, "-c", "import orchestrator.cli as c; c.main()", "audit", "t7", "--database", url]
        report(f"one task ({ROWS // TASKS:,} of {ROWS:,} rows)", lambda: audit(db, ["intent"], AuditScope("t7")))
        report("one task, the whole command", lambda: subprocess.run(command, check=True, capture_output=True))
        report("one task, --verify's checks", lambda: verify(db, AuditScope("t7")))
        report("all tasks", lambda: audit(db, ["task"], AuditScope()))
        trio.run(time_journal, db)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if len(sys.argv) > 1 else f"sqlite:///{folder}/audit.db")
