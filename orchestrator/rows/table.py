"""One table's rows: the requests that ask for them, and what each reply means for each row."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from budgets.amounts import Amount, Usage
from budgets.bounds import utf8_size
from budgets.policy.rows import RowSizes
from budgets.shares import most_shared, split_cost
from orchestrator.rows.packs import escaped, item_ids, pack_preamble, pack_text, read_pack
from planner.board import Intent, IntentStatus
from planner.dispatch import shared_amount
from workers.agent.agent import Agent
from workers.agent.final_reply import NO_REPLY
from workers.agent.worker import NO_FIRST_CALL
from workers.conversation.entries import Preamble
from workers.conversation.input_bound import message_size
from workers.metering.call import CallOrigin
from workers.metering.model_session import ModelSession
from workers.models.base import ModelError
from workers.models.messages import Message, Reply, Request
from workers.models.schemas import REPAIRS, Invalid, Schema
from workers.runtime.stopping import IntentStop

Pack = Sequence[Intent]  # the rows of one request
EndRow = Callable[[Intent, IntentStatus, IntentStop | None, str], None]


@dataclass(slots=True)
class _Retry:
    """Why a row is being asked for again."""

    tries: int = 0
    cut_at: int = 0  # an output cap that was too low for it alone
    problem: str = ""


class _Doubt(NamedTuple):
    """A reply that lacks only its last ids. It may have left out earlier rows instead, and renumbered the rest."""

    rows: Pack
    results: dict[str, Any]
    reply: Reply


class RowTable:
    """Rows with the same terms, role and schema. Whoever sends their requests adds those to ask again to `again`."""

    def __init__(self, agent: Agent, like: Intent, background: str, row_cap: Amount, end: EndRow) -> None:
        assert like.terms is not None
        self.agent, self.terms, self.sizes = agent, like.terms, RowSizes()
        self._definition, self._row_cap, self._end = like.output_schema, row_cap, end
        self._schema = Schema(like.output_schema) if like.output_schema else None
        self._background = f"{escaped(background)}\n\n" if background else ""
        self._preambles = {1: agent.preamble(agent.usual_preamble.system, like.output_schema)}
        self._retries: dict[Intent, _Retry] = {}
        self._doubts: dict[Intent, _Doubt] = {}  # by the pack's last row, whose own result will tell
        self.has_worked = self.was_asked_live = False  # in this process, like the counts
        self.rows_ended = self.rows_sent = 0  # the latter in batches

    @property
    def pack_size(self) -> int:
        return min(self.terms.pack, self.sizes.rows_within(self.agent.session.serving.output_cap))

    def preamble(self, size: int) -> Preamble:
        if size not in self._preambles:
            agent = self.agent
            system = agent.usual_preamble.system
            self._preambles[size] = pack_preamble(agent.plan, agent.context.texts, system, self._definition, size)
        preamble = self._preambles[size]
        for larger in (other for rows, other in self._preambles.items() if rows > size):  # it has all that this has
            for session in self.agent.session.chain:
                preamble.was_within(larger.bound_on(session.rank), session.rank)
        return preamble

    def message(self, rows: Pack) -> Message:
        if len(rows) > 1:
            return Message("user", self._background + pack_text([row.description for row in rows]))
        problem = self._retries[rows[0]].problem if rows[0] in self._retries else ""
        hint = problem and f"\n\n{self.agent.context.texts['row-repair']} {problem}"
        return Message("user", self._background + rows[0].description + hint)

    def request(self, rows: Pack, output_cap: int) -> Request:
        preamble = self.preamble(len(rows))
        return Request(preamble.system, (), [self.message(rows)], output_cap, preamble.schema, cache_history=False)

    def input_bound(self, rows: Pack) -> int:
        return self.preamble(len(rows)).bound + message_size(self.message(rows))

    def least_output(self, rows: Pack, snug: bool = False) -> int:
        """A snug cap cuts a few more replies, so it is not for a row that has been cut already."""
        cut_at = max((self._retries[row].cut_at for row in rows if row in self._retries), default=0)
        return self.sizes.snug_cap(len(rows)) if snug and not cut_at else self.sizes.cap(len(rows), cut_at)

    def weights(self, rows: Pack) -> list[int]:
        """A row pays for its own text, and for an equal part of the prompt."""
        common = (len(self._preambles[1].text) + len(self._background)) // len(rows) + 1
        return [utf8_size(row.description) + common for row in rows]

    def room(self, rows: Pack) -> Amount:
        """The dearest request that keeps each of these rows within its own budget."""
        return most_shared([self._row_cap - row.spent for row in rows], self.weights(rows))

    def origin(self, rows: Pack, conversation: str, batch_id: str | None = None) -> CallOrigin:
        shares = [[row.number, weight] for row, weight in zip(rows, self.weights(rows), strict=True)]
        shared_by = json.dumps(shares, separators=(",", ":")) if len(rows) > 1 else None
        return CallOrigin(self.agent.plan.role, "normal", rows[0].id, conversation, 1, shared_by, batch_id)

    def charge(self, rows: Pack, cost: Amount) -> None:
        for row, part in zip(rows, split_cost(cost, self.weights(rows)), strict=True):
            row.spent = shared_amount(row.spent + part)

    def take_reply(
        self, rows: Pack, reply: Reply, usage: Usage, output_cap: int, session: ModelSession, again: deque[Pack]
    ) -> None:
        """End the rows that this reply settles."""
        if reply.usage and reply.input_is_sound:
            self.preamble(len(rows)).was_within(usage.input_tokens, session.rank)
        text, is_cut = reply.message.text.strip(), reply.stop == "cut"
        if reply.usage and reply.stop in ("done", "cut"):
            self.sizes.add(usage.output_tokens, len(rows))
        if reply.stop == "refused":
            self.narrow(rows, again, IntentStop.REFUSAL, text or "The model refused.")
        elif len(rows) > 1:
            results = {} if reply.stop == "failed" else read_pack(text, len(rows), is_cut)
            self._take_pack(rows, results, reply, again)
        elif is_cut and output_cap < session.output_room(self.input_bound(rows)) and self._retry(rows[0], output_cap):
            again.append(rows)
        elif is_cut:
            status: IntentStatus = "partial" if text and not self._schema else "failed"
            self.end(rows[0], status, IntentStop.OUTPUT_CAP, (text if status == "partial" else "") or NO_REPLY, again)
        else:
            self._take_single(rows[0], text, reply, again)

    def take_error(self, rows: Pack, error: ModelError, again: deque[Pack]) -> None:
        """Raises an error that no request could get past."""
        if error.kind == "fatal":
            raise error
        message = self.agent.context.redact(str(error))
        if error.billed and error.cause != "item":  # to look for a row at fault would cost each hold again
            for row in rows:
                self.end(row, "failed", IntentStop.PROVIDER, message, again)
        else:
            self.narrow(rows, again, IntentStop.PROVIDER, message)

    def take_no_reply(self, rows: Pack, why: str, again: deque[Pack]) -> None:
        """The request was not answered, through no fault of its own."""
        for row in (spent := [row for row in rows if not self._retry(row)]):
            self.end(row, "failed", IntentStop.PROVIDER, self.agent.context.redact(why), again)
        if left := [row for row in rows if row not in spent]:
            again.append(left)

    def too_large(self, rows: Pack, reason: IntentStop, again: deque[Pack]) -> None:
        """The window, or the rows' own budgets, cannot hold their request."""
        if len(rows) > 1:
            again.extendleft(reversed(halves(rows)))
        else:
            self.end(rows[0], "failed", reason, NO_FIRST_CALL[reason], again)

    def narrow(self, rows: Pack, again: deque[Pack], reason: IntentStop, why: str) -> None:
        """One row may be why the request was turned down, and it is to fail alone."""
        if len(rows) == 1:
            self.end(rows[0], "failed", reason, why, again)
        else:  # each halving of a batch's line would take a wave
            again.extend([[row] for row in rows] if self.terms.batch else halves(rows))

    def end(self, row: Intent, status: IntentStatus, reason: IntentStop | None, text: str, again: deque[Pack]) -> None:
        self._retries.pop(row, None)
        self.rows_ended += 1
        self._end(row, status, reason, text)
        if doubt := self._doubts.pop(row, None):
            last = doubt.results[str(len(doubt.rows))]
            if status != "done" or self._valid(last) in (text, None):
                again.append(doubt.rows)  # the result that was given last may be this row's
            else:
                self._take_pack(doubt.rows, doubt.results, doubt.reply, again)

    def give_up(self, packs: Sequence[Pack]) -> list[Intent]:
        """The rows of these packs, which will not be sent now, and the rows that waited on them."""
        rows = [row for pack in packs for row in pack]
        for row in rows:
            rows += doubt.rows if (doubt := self._doubts.pop(row, None)) else ()
        return rows

    def _take_pack(self, rows: Pack, results: dict[str, Any], reply: Reply, again: deque[Pack]) -> None:
        is_cut, given = reply.stop == "cut", len(results)
        if not is_cut and 0 < given < len(rows) and list(results) == item_ids(given):
            if rows[-1] not in self._doubts:
                self._doubts[rows[-1]] = _Doubt(rows[:given], results, reply)
                again.append(rows[given:])
                return
            results = {}
        if is_cut and not results:
            again.extend(halves(rows))
            return
        left = []
        for id, row in zip(item_ids(len(rows)), rows, strict=True):
            if id in results and (result := self._valid(results[id])) is not None:
                self._done(row, result, reply, id, again)
            elif is_cut and id not in results:
                left.append(row)
            elif not self._retry(row):
                self.end(row, "failed", IntentStop.OUTPUT_SCHEMA, "Invalid output: no valid result was given.", again)
            elif self._retries[row].tries < REPAIRS:
                left.append(row)
            else:  # its last try is alone
                again.append([row])
        if left:
            again.append(left)

    def _take_single(self, row: Intent, text: str, reply: Reply, again: deque[Pack]) -> None:
        reason, why, problem = IntentStop.NO_RESULT, "The model's reply was empty, or ended abnormally.", ""
        if text and reply.stop == "done":
            try:
                result = json.dumps(self._schema.read(text), ensure_ascii=False) if self._schema else text
            except Invalid as error:
                reason, why, problem = IntentStop.OUTPUT_SCHEMA, f"Invalid output: {error}\n{text}", str(error)
            else:
                return self._done(row, result, reply, None, again)
        if self._retry(row):
            self._retries[row].problem = problem
            again.append([row])
        else:
            self.end(row, "failed", reason, why, again)

    def _valid(self, value: Any) -> str | None:
        """A row's result as it is stored, or None if this is not one."""
        if self._schema is None:
            return (value if isinstance(value, str) else "" if value is None else json.dumps(value)).strip() or None
        try:
            return json.dumps(self._schema.fit(value), ensure_ascii=False)
        except Invalid:
            return None

    def _done(self, row: Intent, result: str, reply: Reply, id: str | None, again: deque[Pack]) -> None:
        self.has_worked = True
        if self.terms.on_result:
            self.terms.on_result(row.number, reply, id)
        self.end(row, "done", None, result, again)

    def _retry(self, row: Intent, cut_at: int = 0) -> bool:
        """Count a try that gave no result. Returns whether the row may have another."""
        retry = self._retries.setdefault(row, _Retry())
        if cut_at > retry.cut_at:  # that was our cap's fault, and each next cap is larger
            retry.cut_at = cut_at
            return True
        retry.tries += 1
        return retry.tries <= min(REPAIRS, self.agent.plan.max_turns - 1)


def halves(rows: Pack) -> list[Pack]:
    return [rows[: len(rows) // 2], rows[len(rows) // 2 :]]
