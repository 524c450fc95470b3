"""A few metered calls to one model, and what their replies show."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import NamedTuple

import trio

from budgets.amounts import Usage, format_usd
from budgets.ledger import Meter
from orchestrator.text.wording import counted
from workers.agent.agent import schema_rule
from workers.conversation.entries import Conversation, Preamble
from workers.conversation.input_bound import counted_bound
from workers.metering.call import CallHold, CallOrigin, MeteredCall
from workers.metering.model_session import ModelSession
from workers.metering.task_context import TaskContext
from workers.models.base import Model, ModelError
from workers.models.messages import Instruction, Json, Message, Reply, ToolSpec
from workers.models.schemas import Invalid, Schema, object_schema

ROLE = "live check"
SMALL_CAP, USUAL_CAP, REASONING_CAP = 16, 256, 2048
ATTEMPTS, LONGEST_WAIT = 4, 10.0  # a client learns a server's dialect from its refusals, one at a time
LONG_REPLY = "Write a story of 300 words about a lighthouse."
DOOR_CODE = "7391"
TOOL = ToolSpec("door_code", "Looks up the code of a door.", object_schema({"door": "string"}))
# Rare characters cost the most tokens a byte, so they try the input bound hardest.
_SYSTEM = Instruction("Session mark: ᚠᛇᚻ 𒀭𒈹 ꙮ 鬱齉 🜁🜂. You are a helpful assistant. Do as the user asks.")
_MEANWHILE = "Until then, rely only on caps on `turns` and `seconds`."


class Grade(StrEnum):
    OK = "ok"
    UNPROVED = "unproved"  # the model did not play along, which costs no cap its hold
    FAILED = "failed"


class Observation(NamedTuple):
    """What was seen of one thing that the task relies on."""

    subject: str
    grade: Grade
    seen: str
    advice: str = ""


@dataclass
class ModelUse:
    """One of a task's models, and what the task asks of it."""

    model: Model
    roles: list[str] = field(default_factory=list)
    tools: bool = False
    schema: Json | None = None


class _Answered(NamedTuple):
    reply: Reply
    input_bound: int
    output_cap: int


class _OutOfBudgetError(Exception):
    """The check's own cap has no room for the next call."""


@dataclass
class ModelTrial:
    """Tries one model. Each call is held at the tightest bound that a run would use."""

    context: TaskContext
    session: ModelSession
    use: ModelUse
    _answered: list[_Answered] = field(default_factory=list)

    async def run(self) -> list[Observation]:
        found = []
        steps = [("key", True, self._first_call), ("tools", self.use.tools, self._tools)]
        for subject, needed, step in [*steps, ("schema", self.use.schema is not None, self._schema)]:
            try:
                found += [await step()] if needed else []
            except ModelError as error:
                found.append(Observation(subject, Grade.FAILED, str(error), self._advice(subject, error)))
            except _OutOfBudgetError:
                advice = "Raise it with --usd, --tokens or --turns."
                found.append(Observation(subject, Grade.FAILED, "not tried: the check's own cap has no room", advice))
            if not self._answered:
                return found
        return [found[0], self._usage(), self._output_cap(), *self._input_bound(), *self._price(), *found[1:]]

    def _advice(self, subject: str, error: ModelError) -> str:
        if error.cause == "credit":
            return "Add credit to the account."
        if error.cause in ("down", "throttled"):
            return "Check `base_url` and that the server is up, or try again later."
        if error.kind == "overflow":
            return "Raise the server's context length, and set `context_window` to match it."
        if subject == "tools":
            return "Turn on tool calls in the server, or set `tools: false` on the model."
        if subject == "schema":
            return "Simplify the `output_schema`, or name another model."
        return f"Check {self.use.model.api_key_env or '`api_key_env`'}, and the model's `name` and `base_url`."

    async def _first_call(self) -> Observation:
        reply = await self._ask(self._opened(Preamble((_SYSTEM,), ()), LONG_REPLY), SMALL_CAP)
        return Observation("key", Grade.OK, f"the server answered, as {reply.served_model or self.use.model.name}")

    async def _tools(self) -> Observation:
        question = f"Call {TOOL.name} for the front door. Then tell me the code."
        conversation = self._opened(Preamble((_SYSTEM,), (TOOL,)), question)
        if not (calls := (await self._ask(conversation)).message.calls):
            advice = "Turn on tool calls in the server, name another model, or set `tools: false` on this one."
            return Observation("tools", Grade.UNPROVED, "it was asked to call a tool, and did not", advice)
        for call in calls:
            conversation.add(Message("tool", f"The code is {DOOR_CODE}.", call_id=call.id))
        if DOOR_CODE in (await self._ask(conversation)).message.text:
            return Observation("tools", Grade.OK, "it called a tool, and repeated the result")
        seen = "it called a tool and the server took the result, but the reply did not repeat it"
        return Observation("tools", Grade.UNPROVED, seen, "Try a few items with `run --limit` before a large run.")

    async def _schema(self) -> Observation:
        schema = self.use.schema or {}
        system = _SYSTEM if self.use.model.shows_schema else Instruction(schema_rule(self.context.texts, schema))
        reply = await self._ask(self._opened(Preamble((system,), (), schema), "Make up a very short example."))
        try:
            Schema(schema).read(reply.message.text)
        except Invalid:
            seen = "the reply was cut short" if reply.stop == "cut" else "the reply did not fit the task's schema"
            advice = "A run asks for repairs, which cost more. Try a few items with `run --limit`."
            return Observation("schema", Grade.UNPROVED, seen, advice)
        return Observation("schema", Grade.OK, "the reply fitted the task's schema")

    def _usage(self) -> Observation:
        replies = [each.reply for each in self._answered]
        if not (wrong := sum(not _has_sound_usage(reply) for reply in replies)):
            return Observation("usage", Grade.OK, f"reported for {len(replies)} of {counted(len(replies), 'call')}")
        seen = f"missing or too low to be true for {wrong} of {counted(len(replies), 'call')}"
        advice = "Turn on usage in the server's streamed replies, or set `provider` to the preset for this server."
        return Observation("usage", Grade.FAILED, seen, f"{advice} {_MEANWHILE}")

    def _output_cap(self) -> Observation:
        for reply, _, cap in self._answered:
            if (written := max(reply.usage.output_tokens if reply.usage else 0, _least_tokens(reply))) > cap:
                advice = (
                    "Set `provider` to the preset for this server or to another protocol that it speaks, since each "
                    f"names the cap in its own way. If it reasons outside the cap, set `reasoning: false`. {_MEANWHILE}"
                )
                return Observation("output cap", Grade.FAILED, f"{written:,} tokens came under a cap of {cap}", advice)
        for reply, _, cap in self._answered:
            if reply.stop == "cut" or (reply.usage and reply.usage.output_tokens == cap):
                return Observation("output cap", Grade.OK, f"a long reply was cut at the cap of {cap} tokens")
        return Observation("output cap", Grade.UNPROVED, "every reply ended before it reached the cap", "Try again.")

    def _input_bound(self) -> Iterator[Observation]:
        if sizes := [(reply.usage.input_tokens, bound) for reply, bound, _ in self._answered if reply.usage]:
            billed, bound = max(sizes, key=lambda size: size[0] - size[1])
            seen = f"{billed:,} tokens billed against a bound of {bound:,}"
            advice = (
                "Something adds to the prompt on its way. Set `base_url` to the provider itself, or `provider` to "
                f"the preset for this router. {_MEANWHILE}"
            )
            if billed > bound:
                yield Observation("input", Grade.FAILED, seen, advice)
            else:
                yield Observation("input", Grade.OK, f"{seen}, at the closest")

    def _price(self) -> Iterator[Observation]:
        """Only some providers say what a call cost."""
        price = self.use.model.price
        for usage in (each.reply.usage for each in self._answered if each.reply.usage):
            cost = usage.cost_nanousd or 0
            if price and cost > (most := price.ceiling(usage.input_tokens, usage.output_tokens)):
                seen = f"a call cost {format_usd(cost)}, and the model's price allows {format_usd(most)}"
                yield Observation("price", Grade.FAILED, seen, "Set the model's `price` to what you are charged.")
                return

    def _opened(self, preamble: Preamble, question: str) -> Conversation:
        conversation = Conversation(self.context.journal.new_id(), None, preamble, self.context.journal)
        conversation.add(Message("user", question))
        return conversation

    async def _ask(self, conversation: Conversation, cap: int | None = None) -> Reply:
        """Tries again only what cost nothing, and does not wait out an outage."""
        cap = min(cap or (REASONING_CAP if self.use.model.reasoning else USUAL_CAP), self.session.output_cap)
        for attempt in range(ATTEMPTS - 1):
            try:
                return await self._call(conversation, cap)
            except ModelError as error:
                if error.billed or error.kind != "transient":
                    raise
                await trio.sleep(min(2**attempt if error.retry_after is None else error.retry_after, LONGEST_WAIT))
        return await self._call(conversation, cap)

    async def _call(self, conversation: Conversation, cap: int) -> Reply:
        session, meter, request = self.session, Meter(self.context.ledger), conversation.request(cap, False)
        conversation.was_counted(await counted_bound(session.client, request, 0))
        bound = conversation.input_bound
        if (hold := meter.place(session.bounds.worst(bound, cap))) is None:
            raise _OutOfBudgetError

        def store(reply: Reply, usage: Usage) -> None:
            conversation.add_reply(reply, usage)
            self._answered.append(_Answered(reply, bound + session.model.input_margin, cap))

        origin = CallOrigin(ROLE, "normal", None, conversation.id, len(conversation.entries))
        call = MeteredCall(self.context, CallHold(session, meter, hold, bound, cap), origin)
        return await call.run(partial(session.client.send, request), store)


def _least_tokens(reply: Reply) -> int:
    """A few tokenizers join two words in one token."""
    return len(reply.message.text.split()) // 2


def _has_sound_usage(reply: Reply) -> bool:
    usage = reply.usage
    return bool(usage and usage.input_tokens and reply.input_is_sound and usage.output_tokens >= _least_tokens(reply))
