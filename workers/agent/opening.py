"""A worker's first message: its intent, what it builds on, and its files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from budgets.bounds import utf8_size
from budgets.ledger import Meter
from budgets.policy.holds import affordable_input
from budgets.policy.tuning import FILES_SHARE_OF_WINDOW, LATE_IN_TASK
from budgets.prompt import CompiledPrompt, Contribution, Layer, Trust
from workers.agent.agent import MOST_BYTES_A_TOKEN, Agent, Compiler, StageFailed, schema_rule
from workers.agent.attachments import Attachment, characters_within, read_attachments, size_at
from workers.agent.capabilities import Turn
from workers.agent.pictures import NO_ROOM, can_ask_for_pages, unread_parts, view_attachments
from workers.agent.plan import Plan
from workers.conversation.entries import Conversation
from workers.conversation.stored import Marks
from workers.conversation.trimming import RECALL
from workers.documents.marks import pages_to_see
from workers.models.messages import Json, Message, Picture
from workers.runtime.assignment import Assignment, Outcome
from workers.runtime.stopping import IntentStop

GATHERED = "rows"  # the id of a summary's background, which was sized to fit and is never left out
FALLBACK_CHARS = 600
REPEATED_CHARS = 300  # an intent this short is said again after long files, since models follow best what came last
UNKNOWN_WINDOW = 128_000
FITTING_TRIES = 6


def check_parts(texts: Mapping[str, str], check: str | None) -> list[Contribution]:
    return [Contribution("check", f"{texts['intent-check']} `{check}`", layer=Layer.TASK, pinned=True)] if check else []


def intent_parts(plan: Plan, texts: Mapping[str, str], intent: str, schema: Json | None) -> list[Contribution]:
    parts = [Contribution("intent", intent, layer=Layer.TASK, pinned=True)]
    if schema and plan.tools:  # with no tools, the preamble has it
        parts.append(Contribution("output_schema", schema_rule(texts, schema), layer=Layer.TASK, pinned=True))
    return parts


def file_parts(intent: str, files: Sequence[Attachment], characters: int, can_recall: bool) -> list[Contribution]:
    parts = [file.shown(characters, can_recall) for file in files]
    if len(intent) <= min(REPEATED_CHARS, sum(len(part.text) for part in parts) // 4):
        parts.append(Contribution("intent again", intent, layer=Layer.DATA, pinned=True))
    return parts


@dataclass(frozen=True, slots=True)
class Opening:
    """Writes one worker's first message, with as much of its files as it can read and pay for."""

    agent: Agent
    assignment: Assignment
    conversation: Conversation
    meter: Meter

    async def write(self, turn: Turn, budget_line: str | None) -> None:
        agent, assignment = self.agent, self.assignment
        compile, parts = await agent.compiler_for(turn), self._parts(budget_line)
        if assignment.files:
            prompt, marks, pictures = await self._with_files(compile, parts)
        else:
            prompt, marks, pictures = compile(parts, self._limit(parts, ())), Marks(), ()
        agent.store_receipt(prompt, assignment.conversation, assignment.intent_id)
        self.conversation.add(Message("user", prompt.text, pictures=pictures), marks)

    def qualify(self, outcome: Outcome) -> Outcome:
        """A worker that was shown only a part of its files, and could not ask for the rest, has not finished."""
        if outcome.status == "done" and (reason := self.conversation.entries[0].marks.reason):
            return replace(outcome, status="partial", reason=reason)
        return outcome

    @property
    def _can_recall(self) -> bool:
        return RECALL.name in self.agent.schemas

    def _parts(self, budget_line: str | None) -> list[Contribution]:
        agent, assignment = self.agent, self.assignment
        parts = intent_parts(agent.plan, agent.context.texts, assignment.description, assignment.output_schema)
        parts += check_parts(agent.context.texts, assignment.check)
        for id, text in assignment.background:
            short = text[:FALLBACK_CHARS] + " […]" if len(text) > 2 * FALLBACK_CHARS else None
            part = Contribution(id, text, layer=Layer.DATA, trust=Trust.MODEL, fallback=short)
            parts.append(replace(part, fallback=None, pinned=True) if id == GATHERED else part)
        if budget_line:
            parts.append(Contribution("budget", budget_line, layer=Layer.VOLATILE, trust=Trust.SYSTEM, pinned=True))
        return parts

    def _limit(self, parts: Sequence[Contribution], files: Sequence[Contribution]) -> int | None:
        """A long intent may take more than its line of the window, but then nothing optional comes with it."""
        counter = self.agent.counter
        if counter.lines is None:
            return None
        own = max(counter.lines.history, sum(counter.count(part.text) + 4 for part in parts if part.pinned))
        return own + sum(counter.count(part.text) + 32 for part in files)

    async def _with_files(
        self, compile: Compiler, parts: list[Contribution]
    ) -> tuple[CompiledPrompt, Marks, tuple[Picture, ...]]:
        files = await read_attachments(self.agent.tool_scope, self.assignment.files)
        if all(file.error for file in files):
            raise StageFailed(f"None of its files could be read. {files[0].error}")
        if self._can_recall:
            files = [replace(file, noted=file.path in self.assignment.noted_files) for file in files]
        limit, reason = self._input_limit(any(pages_to_see(file.text) for file in files))
        room = limit - self.conversation.preamble.bound - sum(utf8_size(part.text) for part in parts)
        viewer = await view_attachments(self.agent, files, room, reason)
        pictures, parts = tuple(viewer.pictures), [*parts, *unread_parts(self.agent, viewer.unread)]
        size = limit * MOST_BYTES_A_TOKEN
        for _ in range(FITTING_TRIES):
            characters = characters_within(files, size)
            shown = file_parts(self.assignment.description, files, characters, self._can_recall)
            prompt = compile([*parts, *shown], self._limit(parts, shown))
            measured = await self.agent.measure(self.conversation.preamble, prompt.text, limit, pictures)
            if measured.tokens <= limit or not characters:
                break
            size = size_at(files, characters) - measured.bytes_over(limit)
        clipped = any(len(file.text) > characters for file in files if not file.noted)
        if clipped and not characters and reason != IntentStop.TASK_BUDGET:
            raise StageFailed("There is no room for any of its files. Give it fewer, or a larger budget or window.")
        tokens = measured.tokens if measured.counted else None
        marks = Marks(tokens=tokens, model=measured.model, sources=self.assignment.files, unread=viewer.unread)
        if not self._can_recall:
            marks.reason = reason if clipped else IntentStop.PROMPT if any(file.error for file in files) else None
        if any(page.why == NO_ROOM for page in viewer.unread) and not can_ask_for_pages(self.agent):
            marks.reason = reason
        return prompt, marks, pictures

    def _input_limit(self, with_pictures: bool) -> tuple[int, IntentStop]:
        """The most tokens that the first request may have, and what sets that limit."""
        session, meter = self.agent.serving(with_pictures), self.meter
        window, calls = (session.window or UNKNOWN_WINDOW) - session.output_cap, 1
        if self._can_recall:  # it needs room for its tools' results, and money for a write-back
            window, calls = int(window * FILES_SHARE_OF_WINDOW), 2
        paid_by = partial(affordable_input, session.bounds.worst, session.caps.least, calls, most=window)
        limits = [(window, IntentStop.CONTEXT_WINDOW), (paid_by(meter.left), IntentStop.INTENT_BUDGET)]
        # Late in the task, or on a second run, files are better left for a top-up than paid for in part.
        for_task = paid_by(meter.ledger.spendable)
        if not meter.spent.tokens and for_task * LATE_IN_TASK >= paid_by(meter.ledger.cap):
            limits.append((for_task, IntentStop.TASK_BUDGET))
        return min(limits, key=lambda limit: limit[0])
