"""Judges a worker's reply that calls no tool: whether it is a result, and what follows if it is not."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass

from workers.agent.conversation import Conversation, Entry
from workers.assignment import Outcome
from workers.schemas import REPAIRS, Invalid, Schema
from workers.stopping import IntentStop

NO_REPLY = "The output cap left no reply."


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
        if stop == "cut" and self.reads and has_turns:
            return CutOff(text, reply.marks.output)
        if stop == "cut" and not self.schema:
            return Outcome("partial" if text else "failed", IntentStop.OUTPUT_CAP, text or NO_REPLY)
        try:
            return Outcome("done", text=self._result(reply))
        except Invalid as error:
            if len(self.conversation.notices("repair")) >= REPAIRS or not has_turns:
                return Outcome("failed", IntentStop.OUTPUT_SCHEMA, f"Invalid output: {error}\n{text}")
            return AskAgain("repair", f"{self.texts['repair']} {error}")

    def result_of_write_back(self, reply: Entry) -> str | None:
        """A write-back's text is the whole result if it is valid output, or if there was nothing to look up."""
        if reply.message.calls or reply.marks.stop != "done" or (self.reads and not self.schema):
            return None
        try:
            return self._result(reply) or None
        except Invalid:
            return None

    def _result(self, reply: Entry) -> str:
        text = reply.message.text.strip()
        return json.dumps(self.schema.read(text), ensure_ascii=False) if self.schema else text
