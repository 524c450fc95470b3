"""Tells an agent's conversations apart, and stores each of their messages once."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby, islice
from typing import Any

from budgets.account import Hold
from workers.agent.write_back import MOST_UNSAVED, NOTICE
from workers.conversation.input_bound import replayed_size
from workers.conversation.stored import Marks, read_message, write_message
from workers.gateway.input_bounds import Exchange
from workers.gateway.items import is_from_model, kind_of, messages_of, text_of
from workers.gateway.recent import RecentKeys
from workers.gateway.request import AgentRequest
from workers.models.messages import Json, Message
from workers.models.wire.jsontext import as_objects, as_text, encode, fix_surrogates
from workers.runtime.assignment import Assignment
from workers.runtime.records import Journal
from workers.runtime.stopping import IntentStop

# Of conversations that have fallen silent, so many are remembered, in case the agent goes on with one.
MOST_IDLE, MOST_IDLE_BYTES = 256, 8 << 20
_HANDED_IN = "handed_in"  # marks a transcript whose results up to there are on the board
_STOPPED = Message("user", "[The agent was stopped.]")


@dataclass(eq=False, slots=True)
class AgentConversation:
    """One line of requests, each of which extends the one before."""

    id: str
    request: AgentRequest  # the latest
    position: int = 0  # of the next stored message
    follows_answer: bool = False  # it began when the main conversation had been answered
    busy: bool = False  # a request is waiting or in flight
    previous: Exchange | None = None
    prepayment: Hold = field(default_factory=lambda: Hold(is_prepayment=True))  # for its last turn
    had_last_turn: bool = False
    paid_in_vain: bool = False  # a request that may have been billed brought no reply, or a cut one
    closing_text: str = ""  # of its latest reply, if that was prose
    latest_text: str = ""  # the last that the model wrote, even beside tool calls
    last_active: int = 0  # as a count of the agent's requests
    last_entered: int = 0  # orders the conversations by when their latest requests came
    results: deque[str] = field(default_factory=lambda: deque(maxlen=MOST_UNSAVED))  # since its last prose

    @property
    def is_open(self) -> bool:
        """Whether the agent owes the model the results of its tool calls."""
        return bool(self.previous) and not (self.closing_text or self.had_last_turn)


class Conversations:
    """The conversations of one run of an agent. Its sub-agents, side calls and compaction each have their own."""

    def __init__(self, journal: Journal, assignment: Assignment, redact: Callable[[str], str]) -> None:
        self._journal, self._assignment, self._redact = journal, assignment, redact
        self._by_last_prefix: dict[int, AgentConversation] = {}
        self._by_call_id: dict[str, AgentConversation] = {}
        self._by_root: dict[int | None, AgentConversation] = {}  # of its latest response
        self._stored_prefixes: RecentKeys[int] = RecentKeys()
        self._stored_messages: RecentKeys[int] = RecentKeys()
        self._stored_system: RecentKeys[int] = RecentKeys()
        self._all: dict[AgentConversation, None] = {}
        self._first_position = len(assignment.history)
        self.main: AgentConversation | None = None  # the first that offers tools
        self._main_tools: list[Json] = []  # as it first offered them
        self._entries = 0
        self.reasoning_ids: RecentKeys[str] = RecentKeys()
        self.reasoning_tokens = 0

    @property
    def all(self) -> Iterable[AgentConversation]:
        return self._all

    @property
    def leading(self) -> AgentConversation | None:
        """The main conversation, or what a retry or compaction put in its place. With no tools, the longest."""
        if self.main is None:
            return max(reversed(self._all), key=lambda c: len(c.request.items), default=None)
        successors = (c for c in self._all if c.previous and c.request.tools == self._main_tools)
        return max((self.main, *successors), key=lambda c: c.last_entered)

    @property
    def is_answered(self) -> bool:
        return bool(self.main and self.main.closing_text and not self.main.busy)

    def is_own_work(self, request: AgentRequest, follows_answer: bool) -> bool:
        """False for a side call, such as for a title: one with no tools, beside a conversation that has them."""
        return bool(request.tools) or self.main is None or follows_answer

    def closing_texts(self, but: AgentConversation | None = None) -> list[str]:
        """The prose that ended each conversation, less side calls' and what was passed to `but` and summed up there."""
        passed_on = b"".join(but.request.encoded) if but and but.closing_text else b""
        own_work = (c for c in self._all if c is not but and self.is_own_work(c.request, c.follows_answer))
        texts = dict.fromkeys(c.closing_text for c in own_work)
        return [text for text in texts if text and encode(text)[1:-1] not in passed_on]

    def enter(self, request: AgentRequest) -> AgentConversation:
        """Find the conversation that a request belongs to, or start one, and store what is new in it."""
        conversation = self._extended_by(request)
        was_edited = conversation is None and (conversation := self._answered_by(request)) is not None
        if conversation is None:
            conversation = self._start(request)
        self._by_last_prefix.pop(conversation.request.prefixes[-1], None)
        self._by_last_prefix[request.prefixes[-1]] = conversation
        self._entries += 1
        conversation.request, conversation.last_entered = request, self._entries
        self._store_new_items(conversation, was_edited)
        return conversation

    def add_notice(self, conversation: AgentConversation, text: str, reason: IntentStop | None) -> None:
        self._store(conversation, Message("user", text), notice=NOTICE, reason=reason)

    def add_reply(self, conversation: AgentConversation, exchange: Exchange, result: str = "") -> None:
        """`result` is what the reply gave to the agent's output tool, which closes it as prose would."""
        reply, message = exchange.reply, exchange.reply.message
        self._unlist_reply(conversation)
        self._by_root[exchange.root] = conversation
        self._by_call_id |= dict.fromkeys((call.id for call in message.calls), conversation)
        conversation.paid_in_vain |= reply.stop == "cut"
        conversation.previous = exchange
        text = self._redact((result or message.text).strip()) if reply.stop in ("done", "cut") else ""
        conversation.closing_text, conversation.latest_text = (
            "" if message.calls and not result else text,
            text or conversation.latest_text,
        )
        # A last turn may have been shown less of the results than a lost request was paid to read.
        saw_less = conversation.paid_in_vain and exchange.request.prefixes[-1] != conversation.request.prefixes[-1]
        if conversation.closing_text and reply.stop == "done" and not saw_less:
            conversation.results.clear()
        if message.native or reply.replay_margin:
            self.reasoning_tokens += replayed_size(reply, exchange.usage)
            kept = as_objects((message.native or {}).get("openai-responses"))
            self.reasoning_ids.add(as_text(item.get("id")) for item in kept if kind_of(item) == "reasoning")
        self._stored_messages.add([_identity(message)])
        self._store(conversation, message, output=exchange.usage.output_tokens, stop=reply.stop)

    def take_results(self) -> list[str]:
        """The tool results that no reply has summed up. They are given once, even across a resume."""
        results = [text for conversation in self._all for text in conversation.results]
        for conversation in self._all:
            conversation.results.clear()
        if results and self.main:
            self._store(self.main, _STOPPED, notice=_HANDED_IN)
        return results

    def take_earlier_results(self) -> list[str]:
        """The same for a run that a crash ended, from the stored messages of all its conversations."""
        history = self._assignment.history
        results = _last_results(history)
        handed_in = [row["at"] for row in history if read_message(row)[1].notice == _HANDED_IN]
        newer = (row for row in self._assignment.side_history if not handed_in or row["at"] > handed_in[-1])
        for _, rows in groupby(newer, key=lambda row: row["conversation"]):
            results += _last_results(rows)
        if results:
            self._write(self._assignment.conversation, self._first_position, _STOPPED, Marks(notice=_HANDED_IN))
            self._first_position += 1
        return results

    def forget(self, silent: list[AgentConversation]) -> list[AgentConversation]:
        """Keep only the latest of these, and those that still await results first. Returns the others."""
        ranked = sorted(silent, key=lambda c: (bool(c.results), c.last_active), reverse=True)
        sizes = accumulate(conversation.request.size for conversation in ranked)
        kept = max(sum(size <= MOST_IDLE_BYTES for size in islice(sizes, MOST_IDLE)), 1)
        for conversation in (forgotten := ranked[kept:]):
            del self._all[conversation]
            self._by_last_prefix.pop(conversation.request.prefixes[-1], None)
            self._unlist_reply(conversation)
        return forgotten

    def _unlist_reply(self, conversation: AgentConversation) -> None:
        if previous := conversation.previous:
            self._by_root.pop(previous.root, None)
            for call in previous.reply.message.calls:
                self._by_call_id.pop(call.id, None)

    def _extended_by(self, request: AgentRequest) -> AgentConversation | None:
        if (conversation := self._by_root.get(request.root)) and not conversation.busy:
            return conversation
        for prefix in reversed(request.prefixes):
            if (conversation := self._by_last_prefix.get(prefix)) and not conversation.busy:
                return conversation
        return None

    def _answered_by(self, request: AgentRequest) -> AgentConversation | None:
        """An agent may edit its history, but its newest results still name the calls that they answer."""
        for item in reversed(request.items if self._by_call_id else ()):
            if is_from_model(item):
                break
            for message in messages_of(item):
                if (conversation := self._by_call_id.get(message.call_id or "")) and not conversation.busy:
                    return conversation
        return None

    def _start(self, request: AgentRequest) -> AgentConversation:
        if self.main is None and request.tools:
            conversation = self.main = AgentConversation(self._assignment.conversation, request, self._first_position)
            self._main_tools = request.tools
        else:
            conversation = AgentConversation(self._journal.new_id(), request, follows_answer=self.is_answered)
        self._all[conversation] = None
        return conversation

    def _store_new_items(self, conversation: AgentConversation, was_edited: bool) -> None:
        request = conversation.request
        system = text_of(request.body.get("system") or request.body.get("instructions"))
        if system and hash(system) not in self._stored_system:
            self._stored_system.add([hash(system)])
            self._store(conversation, Message("user", system), role="system")
        start = len(request.items)
        while start and request.prefixes[start - 1] not in self._stored_prefixes:
            start -= 1
        # Where the agent has rewritten its history, the old items come again under new prefixes.
        is_rewritten = was_edited or (conversation.previous is None and conversation.request.has_history)
        newest = max((n for n in range(start, len(request.items)) if is_from_model(request.items[n])), default=start)
        for index in range(start, len(request.items)):
            item = request.items[index]
            is_echo = is_from_model(item) and (conversation.previous is not None or (is_rewritten and bool(start)))
            for message in () if is_echo else messages_of(item):
                key = _identity(message)
                if is_rewritten and (index <= newest or message.role == "tool") and key in self._stored_messages:
                    continue
                self._stored_messages.add([key])
                is_system = item.get("role") in ("system", "developer")
                self._store(conversation, message, role="system" if is_system else None)
                if _is_result(message):
                    conversation.results.append(self._redact(message.text))
        self._stored_prefixes.add(request.prefixes[start:])

    def _store(self, conversation: AgentConversation, message: Message, role: str | None = None, **marks: Any) -> None:
        self._write(conversation.id, conversation.position, message, Marks(**marks), role)
        conversation.position += 1

    def _write(self, conversation: str, position: int, message: Message, marks: Marks, role: str | None = None) -> None:
        """The agent keeps its own history, so reasoning is left out of this transcript, as keys are."""
        calls = tuple(replace(call, arguments=self._redact(call.arguments)) for call in message.calls)
        kept = replace(message, text=self._redact(fix_surrogates(message.text)), calls=calls, native=None)
        write_message(self._journal, (conversation, position, self._assignment.intent_id), kept, marks, role)


def _identity(message: Message) -> int:
    return hash((message.role, message.text, message.call_id, *(call.id for call in message.calls)))


def _is_result(message: Message) -> bool:
    return message.role == "tool" and bool(message.text) and not message.is_error


def _last_results(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    results: list[str] = []
    for message, marks in map(read_message, rows):
        if marks.notice == _HANDED_IN:
            results = []
        elif message.role == "assistant" and message.text.strip() and not message.calls:
            results = [message.text]
        elif _is_result(message):
            results.append(message.text)
    return results[-MOST_UNSAVED:]
