"""What one metered call charges, stores and learns, for each way in which it can end."""

from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import pytest
import trio

from budgets.account import Hold
from budgets.amounts import NOTHING, Amount, Budget, Usage
from budgets.ledger import Ledger
from budgets.prices import Rates
from orchestrator.store.database import open_database
from orchestrator.store.journal import open_journal
from tests.support.rows import add_task, query
from workers.metering.call import CallHold, CallOrigin, MeteredCall
from workers.metering.model_session import ModelSession
from workers.metering.queue import HoldQueue
from workers.metering.task_context import TaskContext
from workers.models.base import Model, ModelError
from workers.models.messages import Message, Reply
from workers.models.receipt import Receipt, hand_in
from workers.runtime.records import StorageError

PRICE = Rates.per_million(1, 2, cache_read=0.1, cache_write=1)
HOLD = Amount(1100, 1, 1_200_000)  # for 1,000 tokens of input and 100 of output
ROW = "SELECT status, input_tokens + output_tokens, cost_nanousd, intent_id FROM llm_usage"


@pytest.fixture
def db(sqlite_url):
    with open_database(sqlite_url) as db:
        add_task(db)
        yield db


@asynccontextmanager
async def one_call(db, phase="normal", price=PRICE):
    model = Model("openai", "m", "openai-chat", "", None, 100_000, 100, 100, price)
    ledger, events, stored = Ledger(Budget()), [], []
    meter, session = ledger.start_intent(), ModelSession(model, None, None)
    held = CallHold(session, meter, meter.place(HOLD), 1000, 100, Hold(is_prepayment=True))

    def emit(kind, **data):
        events.append((kind, data))

    async def run(outcome, receipt=None):
        async def send():
            hand_in(receipt or Receipt())
            await trio.sleep(2)
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

        call = MeteredCall(context, held, CallOrigin("worker", phase, "t1-1", "c", 1))
        return await call.run(send, lambda reply, usage: stored.append(usage))

    async with open_journal(db, "t1", inline=True) as journal:
        context = TaskContext("", None, ledger, HoldQueue(ledger), journal, emit, {})
        yield SimpleNamespace(run=run, context=context, meter=meter, session=session, events=events, stored=stored)


def reply(usage, **fields):
    return Reply(Message("assistant", "Yes."), usage=usage, **fields)


def error(kind="rejected", billed=False, **fields):
    return ModelError("No.", kind=kind, billed=billed, **fields)


@pytest.mark.parametrize(
    ("outcome", "status", "tokens", "nanousd", "intent"),
    [
        (reply(Usage(500, 50)), "ok", 550, 600_000, "t1-1"),
        (reply(Usage(500, 50, cost_nanousd=7)), "ok", 550, 7, "t1-1"),
        (reply(Usage(5000, 50)), "ok", 5050, 5_100_000, "t1-1"),
        (reply(None), "unknown", 1100, 1_200_000, "t1-1"),
        (error(billed=True), "unknown", 1100, 1_200_000, "t1-1"),
        (error(billed=True, usage=Usage(500, 0)), "error", 500, 500_000, "t1-1"),
        (RuntimeError("a fault of ours"), "unknown", 1100, 1_200_000, "t1-1"),
        (error(cause="item"), "error", 0, 0, "t1-1"),
        (error("transient", cause="item"), "error", 0, 0, None),
        (error("unreachable"), "error", 0, 0, None),
    ],
)
async def test_the_row_and_the_ledger_are_charged_alike(db, outcome, status, tokens, nanousd, intent, autojump_clock):
    async with one_call(db) as call:
        if isinstance(outcome, Exception):
            with pytest.raises(type(outcome)):
                await call.run(outcome)
        else:
            assert await call.run(outcome) is outcome
    charge, ledger = Amount(tokens, 1, nanousd), call.context.ledger
    assert query(db, ROW) == [(status, tokens, nanousd, intent)]
    assert query(db, "SELECT held_tokens, held_nanousd FROM llm_usage") == [(HOLD.tokens, HOLD.nanousd)]
    assert (ledger.spent, ledger.held, call.meter.spent) == (charge, NOTHING, charge if intent else NOTHING)
    assert [usage.amount for usage in call.stored] == ([charge] if isinstance(outcome, Reply) else [])


async def test_a_call_that_is_cancelled_in_flight_is_charged_its_hold(db, autojump_clock):
    async with one_call(db) as call:
        with trio.move_on_after(1) as scope:
            await call.run(reply(Usage(1, 1)))
    assert scope.cancelled_caught and (call.meter.spent, call.meter.held) == (HOLD, NOTHING)
    assert query(db, ROW) == [("unknown", 1100, 1_200_000, "t1-1")]


@pytest.mark.parametrize("seen", [Usage(3000, 1), Usage(1, 2000)])
async def test_a_lost_call_is_charged_no_less_than_its_response_had_reported(db, seen, autojump_clock):
    async with one_call(db) as call:
        with pytest.raises(ModelError):
            await call.run(error(billed=True), Receipt("req_1", seen))
    assert call.meter.spent.covers(HOLD.at_least(seen.amount))
    assert query(db, "SELECT status, request_id FROM llm_usage") == [("unknown", "req_1")]


async def test_a_call_whose_row_cannot_be_stored_is_not_sent_and_costs_nothing(db, monkeypatch, autojump_clock):
    async def flush(journal):
        raise StorageError("The disk is full.")

    async with one_call(db) as call:
        with monkeypatch.context() as patch, pytest.raises(StorageError):
            patch.setattr(type(call.context.journal), "flush", flush)
            await call.run(reply(Usage(1, 1)))
    assert (call.meter.spent, call.meter.held) == (Amount(turns=1), NOTHING)
    assert query(db, ROW) == [("error", 0, 0, "t1-1")]


@pytest.mark.parametrize("outcome", [reply(Usage(5, 5)), reply(None), error()])
async def test_a_model_with_no_price_has_no_cost_in_its_rows(db, outcome, autojump_clock):
    async with one_call(db, price=None) as call:
        with suppress(ModelError):
            await call.run(outcome)
    assert query(db, "SELECT cost_nanousd FROM llm_usage") == [(None,)]


@pytest.mark.parametrize(
    ("outcome", "kept"),
    [
        (error(cause="item"), 1100),
        (error("unreachable"), 1100),
        (error(billed=True, usage=Usage(500, 0)), 600),
        (reply(None), 0),
        (reply(Usage(5, 5)), 0),
    ],
)
async def test_a_write_back_that_was_refused_keeps_what_is_left_of_its_hold(db, outcome, kept, autojump_clock):
    async with one_call(db, "write_back") as call:
        with suppress(ModelError):
            await call.run(outcome)
    assert call.meter.held.tokens == kept


@pytest.mark.parametrize(
    ("billed", "overran"),
    [
        (Usage(1000, 100), False),
        (Usage(1001, 100, cost_nanousd=1), True),
        (Usage(1000, 100, cost_nanousd=1_200_001), True),
    ],
)
async def test_a_bill_above_its_hold_is_told_of_and_widens_the_next(db, billed, overran, autojump_clock):
    async with one_call(db) as call:
        await call.run(reply(billed))
    assert any(kind == "warning" for kind, _ in call.events) == overran
    assert (call.session.bounds.worst(1000, 100) != HOLD) == overran


async def test_a_row_can_be_matched_to_the_providers_own_record(db, autojump_clock):
    answer = reply(Usage(500, 50, 400), request_id="req_1", served_model="m-1", raw_usage={"n": 1})
    async with one_call(db) as call:
        await call.run(answer)
    columns = "request_id, served_model, raw_usage, cache_saved_nanousd"
    assert query(db, f"SELECT {columns} FROM llm_usage") == [("req_1", "m-1", '{"n":1}', 400 * 900)]
    ((kind, event),) = call.events
    assert (kind, event["position"], event["stop"], event["cost_nanousd"]) == ("call", 1, "done", 240_000)
