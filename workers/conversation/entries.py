"""One conversation: its stored history, what the model is shown of it, and a bound on its size."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from budgets.amounts import Usage
from budgets.bounds import utf8_size
from workers.conversation.input_bound import framing, message_size, opening_overhead, pictures_size, replayed_size
from workers.conversation.stored import Marks, extra_of, read_message, write_message
from workers.models.messages import Instruction, Json, Message, Picture, Reply, Request, ToolCall, ToolSpec
from workers.runtime.records import Journal, MessageChanged
from workers.runtime.stopping import IntentStop
from workers.tools.reading import lines_shown

ABOUT_BYTES = 48  # of a path or a command, in the stub that names it


class Preamble:
    """The system prompt and tools that a role's conversations open with. Both are frozen, as signed thinking needs."""

    def __init__(self, system: tuple[Instruction, ...], tools: tuple[ToolSpec, ...], schema: Json | None = None):
        self.system, self.tools, self.schema = system, tools, schema
        definitions: list[object] = [[tool.name, tool.description, tool.parameters] for tool in tools]
        if schema:
            definitions.append(schema)
        self.text = "\n".join([*(part.text for part in system), *map(json.dumps, definitions)])
        self._bytes = utf8_size(self.text) + opening_overhead(len(system) + len(definitions), bool(definitions))
        self._within: dict[int, int] = {}  # by model, since each has its own tokenizer

    @property
    def bound(self) -> int:
        return self.bound_on(0)

    def bound_on(self, model: int) -> int:
        return self._within.get(model, self._bytes)

    def was_within(self, input_tokens: int, model: int = 0) -> None:
        """A request that opened with this had so many tokens in all, so this has no more."""
        if input_tokens > 0:
            self._within[model] = min(self.bound_on(model), input_tokens)


@dataclass(eq=False, slots=True)
class Entry:
    """One message of a conversation, and how much of it the model is shown."""

    position: int
    message: Message  # whole
    marks: Marks
    shown: int | None = None  # characters; None is all
    size: int = 0  # a bound on the tokens of what is shown
    call: ToolCall | None = None  # that this result answers

    def view(self) -> Message:
        if self.shown is None:
            return self.message
        return replace(self.message, text=self._shortened(self.shown), pictures=self.pictures_within(0, self.shown))

    def pictures_within(self, start: int, end: int) -> tuple[Picture, ...]:
        """The pictures that go with a part of the text, which are those whose labels begin in it."""
        text = self.message.text
        return tuple(picture for picture in self.message.pictures if start <= max(text.find(picture.label), 0) < end)

    @property
    def lines(self) -> range | None:
        """The lines of a file that this result holds, if it is a page of one."""
        if self.call is None or self.call.name != "read_file" or self.message.is_error:
            return None
        try:
            arguments = json.loads(self.call.arguments)
        except ValueError:
            return None
        return lines_shown(arguments, self.message.text[: self.shown or None]) if isinstance(arguments, dict) else None

    def _shortened(self, shown: int) -> str:
        text = self.message.text
        if not shown:
            return (
                "[Held back for now]" if self.marks.unseen else f"[Hidden: {self._about()}. recall(id={self.position})]"
            )
        # A command's verdict is at its end.
        tail = shown // 4 if self.call and self.call.name == "shell" else 0
        stub = f"\n[{len(text) - shown} more characters: recall(id={self.position}, offset={shown - tail})]"
        return text[: shown - tail] + stub + (f"\n{text[-tail:]}" if tail else "")

    def _about(self) -> str:
        source = (
            next(iter(self.marks.sources), "")
            .partition("\n")[0]
            .encode(errors="ignore")[-ABOUT_BYTES:]
            .decode(errors="ignore")
        )
        if count := len(self.message.pictures):
            return f"{count} picture{'s' * (count > 1)}" + (f" from {source}" if source else "")
        if lines := self.lines:
            return f"lines {lines[0]}-{lines[-1]} of {source}"
        return f"{len(self.message.text)} characters" + (f" from {source}" if source else "")


class Conversation:
    """The messages of one worker run or planner round. Each change is written to the journal as it is made."""

    def __init__(self, id: str, intent_id: str | None, preamble: Preamble, journal: Journal) -> None:
        self.id, self.intent_id, self.preamble = id, intent_id, preamble
        self.entries: list[Entry] = []
        self.last_reply: Entry | None = None
        self.replies = 0
        self.model = 0  # that the next request is for. Another model's counts are no bounds for it
        self.picture_tokens = 0  # the most that a picture costs on that model; 0 if it may be sent none
        self.cached_turn: Usage | None = None  # the last, unless an edit or another model has lost what it cached
        self._journal = journal
        self._views: list[Message] = []
        self._size = 0
        self._counted: Entry | None = None  # the last entry, as it was when a count was asked for

    def restore(self, rows: Iterable[Mapping[str, Any]]) -> None:
        for row in rows:
            self._append(Entry(row["position"], *read_message(row), row["shown"]))

    def use_model(self, model: int, picture_tokens: int) -> None:
        if model != self.model:
            self.model, self._counted, self.cached_turn = model, None, None
        if picture_tokens != self.picture_tokens:
            self.picture_tokens = picture_tokens
            for entry in self.entries:
                self._refresh(entry)

    def pictures(self, entries: Iterable[Entry] | None = None) -> list[Picture]:
        """The pictures that are shown, in these entries or in all."""
        views = self._views if entries is None else (self._views[entry.position] for entry in entries)
        return [picture for view in views for picture in view.pictures]

    def pictures_size(self, pictures: Sequence[Picture]) -> int:
        return pictures_size(pictures, self.picture_tokens)

    def request(self, max_output_tokens: int, cache_history: bool = True) -> Request:
        """Reasoning is sent back only to the model that wrote it."""
        preamble = self.preamble
        messages = tuple(
            replace(view, native=None) if view.native and entry.marks.model != self.model else view
            for entry, view in zip(self.entries, self._views, strict=True)
        )
        return Request(preamble.system, preamble.tools, messages, max_output_tokens, preamble.schema, cache_history)

    def add(self, message: Message, marks: Marks | None = None) -> Entry:
        entry = Entry(len(self.entries), message, marks or Marks())
        self._append(entry)
        write_message(self._journal, (self.id, entry.position, self.intent_id), message, entry.marks)
        return entry

    def add_notice(self, kind: str, text: str, reason: IntentStop | None = None) -> None:
        self.add(Message("user", text), Marks(notice=kind, reason=reason))

    def add_reply(self, reply: Reply, usage: Usage) -> None:
        """`usage` is what was reported, or its bound where nothing was."""
        self.cached_turn = usage
        for entry in self.entries:
            if entry.marks.unseen and entry.shown != 0:
                entry.marks.unseen = False
                self.save(entry)
        tokens = usage.input_tokens + replayed_size(reply, usage) + framing(1 + len(reply.message.calls))
        bound = tokens if reply.input_is_sound else None
        self.add(reply.message, Marks(tokens=bound, model=self.model, output=usage.output_tokens, stop=reply.stop))

    def notices(self, kind: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.marks.notice == kind]

    def since_reply(self) -> list[Entry]:
        return self.entries[self.last_reply.position + 1 :] if self.last_reply else self.entries

    def unanswered_calls(self) -> list[tuple[int, ToolCall]]:
        if self.last_reply is None:
            return []
        answered = {entry.message.call_id for entry in self.since_reply()}
        return [(index, call) for index, call in enumerate(self.last_reply.message.calls) if call.id not in answered]

    def results(self, *, seen: bool) -> list[Entry]:
        """The tool results that the model has replied to, or those that it has not."""
        replied_to = self.last_reply.position if self.last_reply else 0
        return [
            entry
            for entry in self.entries
            if entry.message.role == "tool" and seen == (entry.position < replied_to and not entry.marks.unseen)
        ]

    def known_and_added(self) -> tuple[int, int]:
        """The input bound in two parts: tokens that were counted, and the bytes that came after them."""
        added, opening = 0, self.preamble.bound_on(self.model)
        for entry in reversed(self.entries):
            if entry.marks.tokens is not None and entry.marks.model == self.model:
                if entry.marks.tokens + added <= opening + self._size:
                    return entry.marks.tokens, added
                break
            added += entry.size
        return opening, self._size

    @property
    def input_bound(self) -> int:
        return sum(self.known_and_added())

    @property
    def counted(self) -> bool:
        return self._counted is self.entries[-1]

    def was_counted(self, tokens: int | None) -> None:
        """Take a counting endpoint's figure for the whole conversation, or note that there is none to be had."""
        last = self._counted = self.entries[-1]
        if tokens is not None and 0 < tokens < self.input_bound and not self._is_anothers_reply(last):
            last.marks.tokens, last.marks.model = tokens, self.model
            self.preamble.was_within(tokens, self.model)
            self.save(last)

    def _is_anothers_reply(self, entry: Entry) -> bool:
        return entry is self.last_reply and entry.marks.model != self.model

    def forget_count(self, entries: list[Entry], *, earlier_too: bool = False) -> None:
        """Drop a count that covers entries which are about to shrink, since it would not shrink with them."""
        for entry in self.entries if earlier_too else self.since_reply():
            if entries and entry.position >= entries[0].position and entry.marks.tokens:
                entry.marks.tokens = None
                self.save(entry)

    def show(self, entry: Entry, shown: int | None, *, held_back: bool = False) -> None:
        """Change how much of a result is shown."""
        if shown is not None and shown >= len(entry.message.text):
            shown = None
        if shown == entry.shown:
            return
        if held_back:
            entry.marks.unseen = True
        entry.shown, before = shown, entry.size
        self._refresh(entry)
        self.save(entry)
        self._counted = None
        if (growth := entry.size - before) > 0:
            for later in self.entries[entry.position :]:
                if later.marks.tokens is not None:
                    is_known = later.marks.model == self.model or not entry.message.pictures  # else they cost otherwise
                    later.marks.tokens = later.marks.tokens + growth if is_known else None
                    self.save(later)
        if self.last_reply and entry.position < self.last_reply.position:
            self.cached_turn = None
            self.unbind()

    def unbind(self) -> bool:
        """Give up all thinking so far, since a signature covers the history before it. False if there was none."""
        bound = [entry for entry in self.entries if entry.message.native is not None and not entry.message.unbound]
        for entry in bound:
            entry.message = replace(entry.message, unbound=True)
            self._refresh(entry)
            self.save(entry)
        return bool(bound)

    def _append(self, entry: Entry) -> None:
        if entry.message.role == "tool" and self.last_reply:
            entry.call = next(
                (call for call in self.last_reply.message.calls if call.id == entry.message.call_id), None
            )
        self.entries.append(entry)
        self._views.append(entry.message)
        self._refresh(entry)
        if entry.message.role == "assistant":
            self.last_reply = entry
            self.replies += 1

    def _refresh(self, entry: Entry) -> None:
        view = self._views[entry.position] = entry.view()
        size = message_size(view, self.picture_tokens, entry.marks.output)
        self._size += size - entry.size
        entry.size = size

    def save(self, entry: Entry) -> None:
        self._journal.write(MessageChanged(self.id, entry.position, extra_of(entry.message, entry.marks), entry.shown))
