"""One worker run: ask, act, repeat, and write back before the money is gone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import trio

from budgets.ledger import Meter
from budgets.prompt import PromptTooLarge
from workers.agent.agent import Agent, StageFailed
from workers.agent.attachments import recalling_attachments
from workers.agent.budget_line import BudgetLine
from workers.agent.final_reply import AskAgain, CutOff, ReplyJudge
from workers.agent.notes import Notebook
from workers.agent.opening import Opening
from workers.agent.pictures import NothingToShow, with_unread_pages
from workers.agent.repetition import Repetition
from workers.agent.reports import side_texts
from workers.agent.seen_files import SeenFiles
from workers.agent.tool_runner import ToolRunner
from workers.agent.worker_holds import WorkerHolds
from workers.agent.write_back import (
    NOTICE,
    UNSAVED_CHARS,
    as_note,
    clipped_for_write_back,
    completion,
    unsaved_results,
    write_back,
    write_back_text,
)
from workers.conversation.caller import ModelCaller
from workers.conversation.entries import Conversation
from workers.conversation.next_request import NextRequest
from workers.conversation.trimming import Masking, ResultTrimmer, recall_tool
from workers.metering.placer import HoldPlacer
from workers.models.base import ModelError
from workers.models.schemas import Schema
from workers.runtime.assignment import Assignment, Outcome
from workers.runtime.changes import Rejection
from workers.runtime.intent_clock import intent_deadline
from workers.runtime.records import Note
from workers.runtime.stopping import TASK_REASONS, IntentStop, StopSignal

REJECTED = "rejected"
NO_FIRST_CALL = {
    IntentStop.CONTEXT_WINDOW: "The intent does not fit the model's context window.",
    IntentStop.INTENT_DEADLINE: "Its time ran out before the first reply.",
    IntentStop.INTENT_BUDGET: "The intent's budget is too small to hold one call.",
}


class Worker:
    """Runs one intent. All its state is in the stored conversation, so a new worker can take over from a dead one."""

    def __init__(
        self,
        agent: Agent,
        assignment: Assignment,
        meter: Meter,
        stop_signal: StopSignal,
        on_note: Callable[[Note], None],
        masking: Masking,
    ) -> None:
        self._agent, self._assignment, self._stop_signal = agent, assignment, stop_signal
        context = self._context = agent.context
        self._max_turns = agent.plan.max_turns
        conversation = Conversation(
            assignment.conversation, assignment.intent_id, agent.usual_preamble, context.journal
        )
        conversation.restore(assignment.history)
        self._conversation = conversation

        placer = self._placer = HoldPlacer(meter, context.queue)
        request = NextRequest(conversation, agent.session, placer)
        self._trimmer = ResultTrimmer(context, request, masking, self._max_turns)
        self._holds = WorkerHolds(agent, request, self._trimmer, stop_signal, bool(assignment.output_schema))
        self._budget_line = BudgetLine(meter, context.queue, context.texts["nearly-spent"])
        self._caller = ModelCaller(context, request, stop_signal, agent.plan.role, cache_history=self._holds.reads)
        self._notebook = Notebook(context, assignment.intent_id, partial(_noted, on_note, self._trimmer))
        self._opening = Opening(agent, assignment, conversation, meter)
        recall = recalling_attachments(recall_tool(conversation), agent.tool_scope, assignment.files)
        self._seen_files = SeenFiles(conversation, agent.tools, agent.tool_scope)
        tools = [*self._seen_files.tools(), *self._notebook.tools(), recall]
        planned = {tool.name: tool for tool in tools if tool.name in agent.schemas}
        self._tool_runner = ToolRunner(
            context,
            conversation,
            placer,
            stop_signal,
            planned,
            agent.schemas,
            agent.needs_approval,
            assignment.lost_calls,
            agent.plan.model,
        )
        schema = Schema(assignment.output_schema) if assignment.output_schema else None
        self._judge = ReplyJudge(conversation, schema, self._max_turns, self._holds.reads, context.texts)

    def restore_prepaid(self) -> None:
        """On a resume, hold the write-back that the last process had paid for, before anyone else can spend it."""
        self._placer.prepay(self._holds.owed())

    async def run(self) -> Outcome:
        """Raises only what must stop the whole task: a fatal ModelError, or a StorageError."""
        if (seconds := self._assignment.seconds) is None:
            return await self._run()
        outcome = Outcome("partial", IntentStop.INTENT_DEADLINE)
        async with intent_deadline(seconds, self._stop_signal, self._context.latency):
            outcome = await self._run()
        return outcome

    async def _run(self) -> Outcome:
        try:
            await self._open()
            outcome = self._opening.qualify(self._with_reports(await self._work()))
            return with_unread_pages(outcome, self._agent, self._conversation, self._notebook)
        except (trio.Cancelled, BaseExceptionGroup):  # as it comes out of the nursery of parallel tools
            if self._stop_signal.reason in (IntentStop.DEADLINE, IntentStop.INTENT_DEADLINE, IntentStop.STOPPED):
                self._hand_in_unsaved_results()
                self._with_reports(Outcome("partial"))
            raise
        except NothingToShow as error:
            return Outcome("failed", IntentStop.UNREAD_PAGES, str(error))
        except (PromptTooLarge, StageFailed) as error:
            return Outcome("failed", IntentStop.PROMPT, str(error))
        except ModelError as error:
            if error.kind == "fatal":
                raise
            if self._conversation.replies:  # the provider may yet serve a write-back
                await self._stop_early(IntentStop.PROVIDER)
            text = f"{self._context.redact(str(error))}\n{write_back_text(self._conversation)}"
            return self._with_reports(Outcome("failed", IntentStop.PROVIDER, text))

    async def _open(self) -> None:
        assignment, agent = self._assignment, self._agent
        turn = await agent.open_turn(assignment.description, assignment.intent_id)
        self._conversation.preamble = agent.preamble(turn.system, assignment.output_schema)
        if not self._conversation.entries:
            with self._seen_files.recording():
                await self._opening.write(turn, self._next_budget_line(assignment.seconds))

    async def _work(self) -> Outcome:
        """Take ordinary turns until there is a result, or a reason to stop early."""
        conversation, tool_runner, repetition = self._conversation, self._tool_runner, Repetition()
        if (notices := conversation.notices(NOTICE)) and (reason := notices[0].marks.reason):
            return await self._stop_early(reason)
        while True:
            if conversation.unanswered_calls():
                await tool_runner.answer()
                self._trimmer.cap_new_results()
                if self._stop_signal.halted:
                    return Outcome("halted")
                if (verdict := repetition.observe(conversation, tool_runner.waited)) == "stop":
                    return await self._stop_early(IntentStop.REPETITION)
                if verdict == "warn":
                    conversation.add_notice("repeating", self._context.texts["repeating"])
            elif conversation.entries[-1] is conversation.last_reply and (outcome := await self._conclude()):
                return outcome
            if self._agent.specs and conversation.replies >= self._max_turns - 1:
                return await self._stop_early(IntentStop.MAX_TURNS)
            if conversation.replies and not self._stop_signal.reason and (line := self._next_budget_line()):
                conversation.add_notice("budget", line)
            if tool_runner.unpaid_fee or not await self._caller.ask("normal", self._holds.hold_turn):
                if self._stop_signal.halted:
                    return Outcome("halted")
                return await self._stop_early(self._holds.why_no_turn(tool_runner.unpaid_fee))

    def _next_budget_line(self, seconds: float | None = None) -> str | None:
        return self._budget_line.next(self._holds.output_cap, seconds) if self._holds.reads else None

    async def _conclude(self) -> Outcome | None:
        """Act on a reply that called no tool. Returns None if the model is to be asked again."""
        match self._judge.judge(self._conversation.entries[-1]):
            case AskAgain(kind, notice):
                self._conversation.add_notice(kind, notice)
                return None
            case CutOff(text, output_tokens):
                self._caller.discarded_text = text
                return await self._stop_early(self._holds.why_cut(output_tokens))
            case outcome:
                if outcome.status == "done" and (rejection := await self._review(outcome.text)):
                    return self._send_back(rejection)
                if not outcome.text or outcome.reason == IntentStop.NO_RESULT:
                    self._hand_in_unsaved_results()
                elif self._may_have_lost_a_reply:  # which may have been shown more than there was money for since
                    seen = self._conversation.results(seen=True)
                    self._notebook.hand_in(as_note(entry) for entry in seen if 0 < (entry.shown or 0) < UNSAVED_CHARS)
                return outcome

    async def _review(self, result: str) -> Rejection | None:
        """A result that will be lowered to partial is not reviewed, since that would land its changes."""
        review = self._assignment.review
        return await review(result) if review and self._opening.qualify(Outcome("done")).status == "done" else None

    def _send_back(self, rejection: Rejection) -> Outcome | None:
        """Have the model mend its work, unless it has no turn left, or did nothing when it was last asked to."""
        conversation = self._conversation
        if self._stop_signal.halted:
            return Outcome("halted")
        earlier = conversation.notices(REJECTED)
        gave_up = earlier and not any(entry.message.calls for entry in conversation.entries[earlier[-1].position :])
        if gave_up or conversation.replies >= self._max_turns:
            return Outcome("failed", rejection.reason, rejection.text)
        conversation.add_notice(REJECTED, f"{rejection.text}\n\n{self._context.texts[REJECTED]}")
        return None

    async def _stop_early(self, reason: IntentStop) -> Outcome:
        conversation, started = self._conversation, self._conversation.replies > 0
        if started and reason == IntentStop.TASK_BUDGET and self._nothing_to_write_back():
            if self._may_have_lost_a_reply:
                self._hand_in_unsaved_results()
            return Outcome("partial", reason)
        # A write-back can serve as a run's only call, where its own limits leave room for no other.
        only_call = (
            not started and reason in (IntentStop.MAX_TURNS, IntentStop.INTENT_BUDGET) and bool(self._agent.specs)
        )
        if only_call or reason == IntentStop.MAX_TURNS or (started and self._holds.reads):
            await write_back(self._caller, self._tool_runner, self._holds, reason, self._max_turns)
        if self._stop_signal.halted:
            return Outcome("halted")
        if (reply := conversation.last_reply) is None:
            if reason == IntentStop.MAX_TURNS:
                reason = self._holds.why_no_turn(0)
            return (
                Outcome("unstarted", reason)
                if reason in TASK_REASONS
                else Outcome("failed", reason, NO_FIRST_CALL[reason])
            )
        given, is_whole = self._judge.result_of_write_back(reply)
        has_schema = bool(self._assignment.output_schema)
        result = given if is_whole else None if has_schema else completion(self._tool_runner)
        if result is not None and not clipped_for_write_back(conversation):
            if not (rejection := await self._review(result)):
                return Outcome("done", text=result)
            return Outcome("halted") if self._stop_signal.halted else Outcome("partial", reason, rejection.text)
        self._hand_in_unsaved_results()
        if given and has_schema:
            return Outcome("partial", reason, given)
        text = "\n".join(filter(None, [self._caller.discarded_text, write_back_text(conversation)]))
        return Outcome("partial", reason, text or reply.message.text.strip())

    def _with_reports(self, outcome: Outcome) -> Outcome:
        """A report beside the last calls joins the result. Where it cannot, or may be none, it becomes a note."""
        if outcome.status == "halted":
            return outcome
        joins = outcome.status == "done" and not self._assignment.output_schema
        for text, is_result in side_texts(self._tool_runner, outcome.text):
            if joins and is_result:
                outcome = replace(outcome, text=f"{text}\n\n{outcome.text}")
            else:
                self._notebook.write("fact", text)
        return outcome

    @property
    def _may_have_lost_a_reply(self) -> bool:
        """Whether results that the model seems not to have seen may have been paid for, here or before a resume."""
        return self._caller.paid_in_vain or bool(self._assignment.history)

    def _nothing_to_write_back(self) -> bool:
        begun = self._conversation.notices(NOTICE) or self._caller.discarded_text
        return self._holds.reads and not begun and not self._holds.write_back_pays()

    def _hand_in_unsaved_results(self) -> None:
        """With no result and no write-back, what the worker was paid to read goes on the board as it is."""
        results = dict(unsaved_results(self._tool_runner))
        if self._may_have_lost_a_reply:  # and that request may have shown more than the write-back could
            results |= map(as_note, clipped_for_write_back(self._conversation))
        self._notebook.hand_in(results.items())


def _noted(on_note: Callable[[Note], None], trimmer: ResultTrimmer, note: Note) -> None:
    """Pass a note on. As a method, this would make a cycle that keeps a finished worker's conversation in memory."""
    on_note(note)
    if note.source:
        trimmer.cite(note.source)
