"""What a run does about batches before any spend: see that the API is there, and hold the lines that are open."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

from sqlalchemy import Select, select

from budgets.amounts import Amount
from budgets.errors import ConfigError
from budgets.ledger import DEFAULT_ROLE, Ledger, Meter
from orchestrator.compile.cheaper import cheaper_role
from orchestrator.rows.open_batch import BatchLine, OpenBatch
from orchestrator.store.database import Database
from orchestrator.store.faults import retry_db
from orchestrator.store.schema import batches, llm_usage
from orchestrator.store.shares import read_shares
from orchestrator.task.load import Task
from planner.board import Intent
from planner.dispatch import shared_amount
from workers.metering.model_session import ModelSession
from workers.models.base import ModelError
from workers.models.batches import BatchingClient
from workers.runtime.records import BatchStatus


async def require_batch_apis(task: Task, sessions: Mapping[str, ModelSession]) -> None:
    """Refuse a server that speaks a provider's protocol and has no batches. The first call will meet other trouble."""
    for index, entry in enumerate(task.file.intents):
        try:
            for role in (entry.role or DEFAULT_ROLE, cheaper_role(entry, index)):
                if entry.batch and role in sessions:
                    await cast(BatchingClient, sessions[role].client).batches.check()
        except ModelError as error:
            if error.status in (404, 405, 501):
                raise ConfigError(
                    f"{task.where('intents', index, 'batch')}: the model's server has no batch API "
                    f"(it answered {error.status}). Remove `batch`, or use the provider's own address."
                ) from None


def has_open_batches(db: Database, task_id: str) -> bool:
    with db.read() as connection:
        return connection.execute(_unread_lines(task_id).limit(1)).first() is not None


def _unread_lines(task_id: str) -> Select[Any]:
    usage = llm_usage.c
    lines = select(usage.id, usage.batch_id, usage.intent_id, usage.shared_by, usage.cost_nanousd)
    lines = lines.add_columns(usage.input_tokens, usage.output_tokens)
    return lines.where(usage.task_id == task_id, usage.status == "pending", usage.batch_id.is_not(None))


def hold_open_batches(db: Database, task_id: str, intents: Sequence[Intent], ledger: Ledger) -> list[OpenBatch]:
    """The batches that earlier processes left. Their lines, which were restored as spend, become holds again."""

    def read() -> tuple[Sequence[Any], Sequence[Any]]:
        unended = select(batches).where(batches.c.task_id == task_id, batches.c.status != BatchStatus.ENDED.value)
        with db.read() as connection:
            found = connection.execute(unended.order_by(batches.c.id)).all()
            return found, connection.execute(_unread_lines(task_id)).all() if found else ()

    rows, lines = retry_db(read)
    found = {r.id: OpenBatch(r.id, Meter(ledger), r.lines, r.created_at, r.file_id, r.remote_id) for r in rows}
    for line in lines:
        batch, pack = found[line.batch_id], []
        held = shared_amount(Amount(line.input_tokens + line.output_tokens, 1, line.cost_nanousd or 0))
        for intent_id, part in read_shares(task_id, line.intent_id, line.shared_by, held):
            pack.append(row := intents[int(intent_id.rpartition("-")[2]) - 1])
            row.spent = shared_amount(row.spent - part)
        hold = batch.meter.hold_again(held)
        batch.lines[line.id] = BatchLine(tuple(pack), hold, line.input_tokens, line.output_tokens)
    return [batch for batch in found.values() if batch.lines]
