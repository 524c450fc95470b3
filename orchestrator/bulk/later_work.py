"""Wires a run's later steps and summaries to its board."""

from __future__ import annotations

import json
from collections import defaultdict

from sqlalchemy import func, select

from orchestrator.bulk.next_steps import NextSteps
from orchestrator.bulk.summaries import Skipped, Summaries
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.store.database import Database
from orchestrator.store.faults import retry_db
from orchestrator.store.schema import skipped_items
from orchestrator.store.tasks import find_task
from orchestrator.threads import Threads
from planner.board import Board

MOST_REASONS = 3


async def begin_later_work(
    board: Board, summaries: Summaries, compiled: CompiledTask, db: Database, threads: Threads
) -> None:
    task_id = board.journal.task_id
    if any(entry.each_result_of for entry in compiled.task.file.intents):
        spec = json.loads((await threads.run(retry_db, find_task, db, task_id)).spec)
        (await threads.run(NextSteps, compiled, spec, board.intents)).follow(board)
    if summaries:
        summaries.begin(await threads.run(retry_db, _skipped, db, task_id))


def _skipped(db: Database, task_id: str) -> Skipped:
    items, counts = skipped_items.c, defaultdict[int, dict[str, int]](dict)
    query = select(items.seed, items.reason, func.count()).where(items.task_id == task_id)
    with db.read() as connection:
        query = query.group_by(items.seed, items.reason).order_by(func.count().desc(), items.reason)
        for seed, reason, count in connection.execute(query):
            reason = reason if len(counts[seed]) < MOST_REASONS else "other reasons"
            counts[seed][reason] = counts[seed].get(reason, 0) + count
    return counts
