"""A plan bound to the live objects that carry it out."""

from __future__ import annotations

import inspect
import itertools
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from budgets.bounds import utf8_size
from budgets.counting import TokenCounter
from budgets.prompt import CompiledPrompt, Contribution, Layer, compile_prompt
from workers.agent.capabilities import Capability, Scope, Turn, instructions_of, prompting
from workers.agent.plan import Plan
from workers.agent.sources import resolve_sources
from workers.conversation.entries import Preamble
from workers.conversation.input_bound import counted_bound, message_size, pictures_size
from workers.metering.model_session import ModelSession
from workers.metering.task_context import TaskContext
from workers.models.messages import Instruction, Json, Message, Picture, Request
from workers.models.schemas import Schema
from workers.runtime.caller_loop import on_caller_loop
from workers.runtime.records import PromptCompiled
from workers.tools.base import Tool
from workers.tools.scope import ToolScope

MOST_BYTES_A_TOKEN = 5  # no use in having a text counted that is larger than this allows

# Compiles a first user message from its parts, within a limit in tokens.
Compiler = Callable[[Sequence[Contribution], int | None], CompiledPrompt]


class StageFailed(Exception):
    """A conversation could not be opened: a capability's handler raised, or its files cannot be shown."""


@dataclass(frozen=True, slots=True)
class Measure:
    """A bound on the input of a conversation's first request."""

    tokens: int
    model: int  # of the role's chain, for which it holds
    counted: bool = False  # by the provider; otherwise each byte stands for a token
    bytes_a_token: float = 1.0

    def bytes_over(self, limit: int) -> int:
        """About how much text must go for the request to have at most `limit` tokens."""
        return round((self.tokens - limit) * self.bytes_a_token * 1.05) + 32


def schema_rule(texts: Mapping[str, str], schema: Json) -> str:
    return f"{texts['output-schema']}\n{json.dumps(schema, ensure_ascii=False)}"


def build_preamble(
    plan: Plan, texts: Mapping[str, str], system: tuple[Instruction, ...], output_schema: Json | None
) -> Preamble:
    # A server that holds every reply to a schema would leave no way to call a tool.
    schema = None if plan.tools else output_schema
    if schema and not plan.model.shows_schema:  # here it is cached, since it comes before each item
        last = system[-1] if system else Instruction("", None)
        system = (*system[:-1], replace(last, text=f"{last.text}\n\n{schema_rule(texts, schema)}".lstrip()))
    return Preamble(system, tuple(tool.spec for tool in plan.tools), schema)


class Agent:
    """One role, ready to run: its plan, its model and its tools. All of the role's conversations share it."""

    def __init__(
        self,
        plan: Plan,
        context: TaskContext,
        session: ModelSession,
        counter: TokenCounter,
        tool_scope: ToolScope,
        *,
        tools: Sequence[Tool] = (),
        needs_approval: Collection[str] = (),
        capabilities: Sequence[Capability] = (),
    ) -> None:
        self.plan, self.context, self.session, self.counter = plan, context, session, counter
        self.tool_scope, self.tools, self.needs_approval = tool_scope, tools, needs_approval
        self.specs = tuple(tool.spec for tool in plan.tools)
        self.schemas = {spec.name: Schema(spec.parameters) for spec in self.specs}
        everyone = [prompting(plan.prompt), *capabilities]
        self._handlers = [(stage.name, c.handlers[stage.name]) for c in everyone for stage in c.stages]
        self.runs_with_unread_pages = itertools.count()
        self._preambles: dict[object, Preamble] = {}
        self.usual_preamble = self.preamble(instructions_of(plan.prompt), plan.response_format)

    def preamble(self, system: tuple[Instruction, ...], output_schema: Json | None) -> Preamble:
        """Return the preamble for this opening. Conversations share it, so that its size is learned only once."""
        key = system, json.dumps(None if self.specs else output_schema)
        if key not in self._preambles:
            self._preambles[key] = build_preamble(self.plan, self.context.texts, system, output_schema)
        return self._preambles[key]

    def serving(self, with_pictures: bool) -> ModelSession:
        """The model that a new request would go to. One with pictures waits for a model that can see."""
        session = self.session.serving
        return self.session if with_pictures and not session.model.sight else session

    async def measure(
        self, preamble: Preamble, text: str, count_above: int, pictures: tuple[Picture, ...] = ()
    ) -> Measure:
        """Bound the request that opens with this text. If that is above `count_above`, have the provider count it."""
        message, session = Message("user", text, pictures=pictures), self.serving(bool(pictures))
        picture_tokens = session.model.picture_tokens or 0
        bound = preamble.bound_on(session.rank) + message_size(message, picture_tokens)
        if bound > count_above:
            request = Request(preamble.system, preamble.tools, [message], session.output_floor, preamble.schema)
            if (counted := await counted_bound(session.client, request, picture_tokens)) and counted < bound:
                of_text = counted - pictures_size(pictures, picture_tokens)
                return Measure(counted, session.rank, True, max(utf8_size(text) / of_text, 1))
        return Measure(bound, session.rank)

    async def open_turn(self, intent: str | None, intent_id: str | None) -> Turn:
        """Run the plan's stages."""
        context = self.context
        turn = Turn(Scope(context.journal.task_id, context.goal, context.workspace, self.plan.role, intent))
        for name, handler in self._handlers:
            try:
                if inspect.isawaitable(pending := handler(turn)):
                    await on_caller_loop(pending)
            except Exception as error:
                raise StageFailed(f"stage {name} failed: {type(error).__name__}: {error}") from error
        for note in turn.notes:
            context.emit("note", intent_id=intent_id, message=note)
        return turn

    async def compiler_for(self, turn: Turn) -> Compiler:
        """Return a function that compiles a first user message from given parts and those that the stages added."""
        added = [replace(part, layer=max(part.layer, Layer.TASK)) for part in turn.contributions]
        resolved = await resolve_sources(added, turn.scope) if added else None
        taken = {part.id for part in added}

        def compile(parts: Sequence[Contribution], limit: int | None) -> CompiledPrompt:
            # A capability may use any id, so where two clash it is ours that is renamed.
            parts = [replace(part, id=f"{part.id} (built in)") if part.id in taken else part for part in parts]
            return compile_prompt([*parts, *added], estimator=self.counter.count, limit=limit, resolved=resolved)

        return compile

    def store_receipt(
        self,
        prompt: CompiledPrompt,
        conversation: str | None,
        intent_id: str | None,
        cuts: dict[str, str] | None = None,
    ) -> None:
        """Record what went into a prompt. `cuts` says what was left out of each contribution beforehand."""
        journal = self.context.journal
        why = {note.subject: note.detail for note in prompt.diagnostics if note.kind != "cache"}
        degraded = {part.id: why.get(part.id, "") for part in prompt.contributions if part.degraded}
        receipt = PromptCompiled(
            id=journal.new_id(),
            intent_id=intent_id,
            conversation=conversation,
            role=self.plan.role,
            digest=prompt.digest,
            total_tokens=prompt.budget.total_tokens,
            limit_tokens=prompt.budget.limit,
            admitted=json.dumps(prompt.budget.admitted),
            dropped=json.dumps({id: why.get(id, "") for id in prompt.budget.dropped}),
            degraded=json.dumps(degraded | (cuts or {})),
            text=None if conversation else prompt.text,
            at=journal.now(),
        )
        journal.write(receipt)
