"""Judges a worker's reply that calls no tool: whether it is a result, and what follows if it is not."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile

from workers.agent.write_back import COMPLETE
from workers.conversation.entries import Conversation, Entry
from workers.models.schemas import REPAIRS, Invalid, Schema
from workers.runtime.assignment import Outcome
from workers.runtime.stopping import IntentStop

NO_REPLY = "The output cap left no reply."
_UNUSABLE = {
    "empty-reply": "The model's reply was empty.",
    "failed-reply": "The model's reply ended abnormally, or held a tool call that could not be read.",
}


@dataclass(frozen=True, slots=True)
class AskAgain:
    """The model is given this notice and another turn."""

    kind: str
    notice: str


@dataclass(frozen=True, slots=True)
class CutOff:
    """The output cap cut the reply, and the worker should write back what it has read."""

    text: str
    output_tokens: int


def unusable(reply: Entry) -> str | None:
    """The name of the notice that a reply calls for if it is neither an action nor a result."""
    if reply.marks.stop == "failed":
        return "failed-reply"
    is_empty = reply.marks.stop == "done" and not reply.message.calls and not reply.message.text.strip()
    return "empty-reply" if is_empty else None


def ask_again_if_unusable(conversation: Conversation, texts: Mapping[str, str]) -> AskAgain | None:
    """What to say to an unusable last reply. None if it is usable, or if too many in a row were not."""
    newest_first = (entry for entry in reversed(conversation.entries) if entry.message.role == "assistant")
    kinds = list(takewhile(bool, map(unusable, newest_first)))
    return AskAgain(kind, texts[kind]) if 0 < len(kinds) <= REPAIRS and (kind := kinds[0]) else None


@dataclass(frozen=True, slots=True)
class ReplyJudge:
    """Applies one intent's rules to the last reply of its conversation."""

    conversation: Conversation
    schema: Schema | None
    max_turns: int
    reads: bool  # whether the worker has tools to learn anything with
    texts: Mapping[str, str]

    def judge(self, reply: Entry) -> Outcome | AskAgain | CutOff:
        text, stop = reply.message.text.strip(), reply.marks.stop
        has_turns = self.conversation.replies < self.max_turns
        if stop == "refused":
            return Outcome("failed", IntentStop.REFUSAL, text or "The model refused.")
        if kind := unusable(reply):
            again = ask_again_if_unusable(self.conversation, self.texts) if has_turns else None
            return again or Outcome("failed", IntentStop.NO_RESULT, _UNUSABLE[kind])
        if has_turns and any(entry.marks.unseen for entry in self.conversation.results(seen=False)):
            return AskAgain("held-back", self.texts["held-back"])  # it answered in the turn that was for notes
        if stop == "cut" and self.reads and has_turns:
            return CutOff(text, reply.marks.output)
        if stop == "cut" and not self.schema:
            return Outcome("partial" if text else "failed", IntentStop.OUTPUT_CAP, text or NO_REPLY)
        try:
            return Outcome("done", text=self._result(text))
        except Invalid as error:
            if len(self.conversation.notices("repair")) >= REPAIRS or not has_turns:
                return Outcome("failed", IntentStop.OUTPUT_SCHEMA, f"Invalid output: {error}\n{text}")
            return AskAgain("repair", f"{self.texts['repair']} {error}")

    def result_of_write_back(self, reply: Entry) -> tuple[str, bool]:
        """What a write-back gives in the form of a result, if anything, and whether that is the whole result.

        A worker that looks things up can fit a schema with half of the facts, so only its signal says that it is whole.
        """
        if reply.message.calls or reply.marks.stop != "done":
            return "", False
        text = reply.message.text.strip()
        try:
            result = self._result(text.removeprefix(COMPLETE).strip())
        except Invalid:
            return "", False
        return result, bool(result) and (text.startswith(COMPLETE) or not self.reads)

    def _result(self, text: str) -> str:
        return json.dumps(self.schema.read(text), ensure_ascii=False) if self.schema else text
