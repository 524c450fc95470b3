"""Says how an outside agent's run ended. Its exit code is not enough: many exit with 0 after a refusal."""

from __future__ import annotations

import json
from typing import NamedTuple

from budgets.amounts import format_usd
from budgets.ledger import Ledger
from workers.gateway.calls import AgentCalls
from workers.gateway.program import Program
from workers.models.messages import Json
from workers.models.schemas import Invalid, Schema
from workers.runtime.assignment import Outcome
from workers.runtime.stopping import TASK_REASONS, IntentStop

SANDBOX_HINT = " It made no request. If it lacks a file in the sandbox, list that under the agent's `mounts`."


class Exit(NamedTuple):
    code: int | None  # None if it was killed
    stdout: str
    stderr: str
    is_whole: bool  # no part of its stdout was left out


def conclude(calls: AgentCalls, program: Program, ended: Exit, schema: Json | None) -> tuple[Outcome, list[str]]:
    """The outcome, and the closing texts of the agent's other conversations that its result does not cover."""
    conversations = calls.conversations
    leading = conversations.leading
    said = leading.latest_text if leading else ""
    output = said if program.result == "reply" else ended.stdout
    is_cut = calls.was_cut or (program.result == "stdout" and ended.code == 0 and not ended.is_whole)
    shortfall = calls.shortfall or (IntentStop.OUTPUT_CAP if is_cut else None)
    if calls.reason is None and ended.code == 0 and not (calls.failure or shortfall):
        return _finished(output or said, schema), []
    others = conversations.closing_texts(but=leading)
    closing = leading.closing_text if leading else ""
    if calls.reason and not calls.replies:
        return _never_started(calls), []
    if calls.reason:
        return Outcome("partial", calls.reason, closing or output), others
    if calls.failure:
        return Outcome("failed", IntentStop.PROVIDER, f"{calls.failure}\n{closing}"), others
    if shortfall and (ended.code == 0 or calls.was_cut):
        result = output if ended.code == 0 and output else closing or output
        return Outcome("partial", shortfall, result), [text for text in (*others, closing) if text not in result]
    hint = SANDBOX_HINT if program.is_sandboxed and not calls.requests else ""
    text = f"{program.name} exited with status {ended.code}.{hint}\n{ended.stderr}".strip()
    return Outcome("failed", IntentStop.ERROR, text), [*others, *filter(None, [closing])]


def _finished(result: str, schema: Json | None) -> Outcome:
    if schema is None:
        return Outcome("done", text=result)
    try:
        return Outcome("done", text=json.dumps(Schema(schema).read(result), ensure_ascii=False))
    except Invalid as error:
        return Outcome("failed", IntentStop.OUTPUT_SCHEMA, f"The agent's output does not fit the schema: {error}")


def _never_started(calls: AgentCalls) -> Outcome:
    if calls.reason in TASK_REASONS:
        return Outcome("unstarted", calls.reason)
    if calls.reason == IntentStop.INTENT_BUDGET:
        return Outcome("failed", calls.reason, f"The intent's budget is too small. {first_request_needs(calls)}")
    return Outcome("failed", calls.reason, "It was stopped before its first reply.")


def why_unspent(calls: AgentCalls, ledger: Ledger) -> str | None:
    """Why a cap ended the agent before it was used up."""
    wanted, left = calls.holds.wanted, ledger.limit - ledger.spent
    if calls.reason != IntentStop.TASK_BUDGET or calls.holds.room.turns < wanted.turns:
        return None
    if wanted.nanousd > calls.holds.room.nanousd:
        unspent, needed = format_usd(left.nanousd), format_usd(wanted.nanousd)
    elif wanted.tokens > calls.holds.room.tokens:
        unspent, needed = f"{left.tokens:,} tokens", f"{wanted.tokens:,}"
    else:
        return None
    return (
        f"The cap ended the agent with {unspent} unspent. Its next request, with a last turn after it, could have cost "
        f"{needed}: a request is sent only if the cap covers its worst case, with no cache hit and the longest reply."
    )


def first_request_needs(calls: AgentCalls) -> str:
    wanted = calls.holds.wanted
    cost = f" and {format_usd(wanted.nanousd)}" if wanted.nanousd else ""
    return f"The agent's first request and its last turn need {wanted.tokens:,} tokens{cost} to be free."
