"""Decides how much of each tool result a worker is shown: within the window, and no more than pays."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Literal

from budgets.amounts import UNLIMITED_FROM, Usage
from budgets.bounds import largest_fit, utf8_size
from budgets.counting import CHARS_PER_TOKEN
from budgets.policy.tuning import COUNT_MARGIN
from workers.conversation.entries import Conversation, Entry
from workers.conversation.next_request import NextRequest
from workers.documents.citations import Citation, find_citations
from workers.metering.task_context import TaskContext
from workers.models.messages import Json, ToolSpec
from workers.models.schemas import object_schema
from workers.models.sight import MOST_PICTURE_BYTES, MOST_PICTURES
from workers.tools.base import SAVED, InternalTool, Tool, ToolError
from workers.tools.viewing import current_viewer

RESULT_CHARS = 48_000
TURN_CHARS = 120_000
RECALL_CHARS = 40_000
WORTH_MASKING = 300  # characters; a shorter result saves too little beside its stub
STUB_BYTES = 64
SMALLEST_PART = 3000  # characters; a turn that shows less than this is mostly its fixed cost
NOTICE_ROOM = 600  # tokens that a result leaves of the window, so that it can still be shown when notes are asked for
FULL_AT = 0.8  # of what the window leaves for input

RECALL = ToolSpec("recall", "Show a hidden result.", object_schema({"id": "integer"}, {"offset": "integer"}))

_PAGE_MARK = re.compile(r"\[[Pp]age (\d+)")

Masking = Literal["when it pays", "always", "never"]


def recall_tool(conversation: Conversation) -> Tool:
    async def recall(arguments: Json) -> str:
        position, offset = int(arguments["id"]), max(int(arguments.get("offset", 0)), 0)
        entries = conversation.entries
        if not 0 <= position < len(entries) or entries[position].message.role != "tool":
            raise ToolError("No result has that id.")
        text, end = entries[position].message.text, offset + RECALL_CHARS
        more = f"\n[{len(text) - end} more characters: recall(id={position}, offset={end})]" if end < len(text) else ""
        current_viewer().pictures += entries[position].pictures_within(offset, end)
        return text[offset:end] + more

    return InternalTool(RECALL, recall)


class ResultTrimmer:
    """Clips and hides one conversation's tool results. The whole text stays stored, for `recall`."""

    def __init__(self, context: TaskContext, request: NextRequest, masking: Masking, max_turns: int) -> None:
        self._context, self._request, self._masking, self._max_turns = context, request, masking, max_turns
        self._conversation = request.conversation
        self._cited: dict[Entry, int] = {}  # with the number of replies after which each may be hidden
        self._noted_files: set[str] = set()  # of those that were attached to the intent

    def cite(self, source: str) -> None:
        """A note names this source, so the results that were read from it may be dead weight."""
        self._noted_files.update(path for path in self._conversation.entries[0].marks.sources if _names(source, path))
        if self._masking == "never":
            return
        for entry in self._maskable():
            if path := next((read_from for read_from in entry.marks.sources if _names(source, read_from)), None):
                cited, lines = [c for c in find_citations(source) if c.path == path.removeprefix("./")], entry.lines
                if not lines or all(citation.lines is None and citation.pages is None for citation in cited):
                    self._cited[entry] = 0
                elif covered := sum(_lines_in_common(citation, lines, entry.message.text) for citation in cited):
                    # After a note on a small part, the worker gets one more turn with the rest.
                    self._cited[entry] = 0 if 2 * covered >= len(lines) else self._conversation.replies + 1

    @property
    def all_noted(self) -> bool:
        """Whether a note cites every result that the model has seen, so that a write-back would add nothing."""
        if not all(self._noted_files.issuperset(first.marks.sources) for first in self._conversation.entries[:1]):
            return False
        seen = (entry for entry in self._conversation.results(seen=True) if not entry.message.is_error)
        return all(entry.shown == 0 or entry in self._cited or entry.message.text == SAVED for entry in seen)

    def mask_cited(self) -> bool:
        """Hide the cited results, even where that loses the cache. Returns whether there were any."""
        cited = list(self._cited)
        self._mask(cited)
        return bool(cited)

    def bound_without_unseen(self) -> int:
        """The input bound, less the results that the model has yet to see. After a count this is an estimate."""
        conversation = self._conversation
        (counted, added), size, reply = conversation.known_and_added(), self._unseen_size, conversation.last_reply
        if added >= size:
            return counted + added - size
        pictures = conversation.pictures_size(conversation.pictures(conversation.results(seen=False)))
        rest = max(counted + added - pictures - (size - pictures) // (2 * CHARS_PER_TOKEN), 0)
        if reply and reply.marks.tokens and reply.marks.model == self._conversation.model:
            others = (entry for entry in conversation.since_reply() if entry.message.role != "tool")
            rest = min(rest, reply.marks.tokens + sum(entry.size for entry in others))
        return rest

    @property
    def _unseen_size(self) -> int:
        return sum(entry.size for entry in self._conversation.results(seen=False))

    def can_show_part(self, fits: Callable[[int], bool]) -> bool:
        """Whether enough of the unseen results would fit to be worth a call."""
        if all(entry.message.text == SAVED for entry in self._conversation.results(seen=False)):
            return False
        size, rest, whole = self._unseen_size, self.bound_without_unseen(), self._conversation.input_bound
        first_picture = self._conversation.pictures(self._conversation.results(seen=False))[:1]
        smallest = SMALLEST_PART + self._conversation.pictures_size(first_picture)
        return fits(rest + (whole - rest) * min(smallest, size) // size)

    async def show_part(self, fits: Callable[[int], bool]) -> bool:
        """Clip large unseen results to the money left. Returns False, and clips nothing, if that does not pay."""
        conversation = self._conversation
        before = self._unseen_size
        if before < 2 * SMALLEST_PART or not self.can_show_part(fits):
            return False
        if conversation.known_and_added()[1]:
            self.clip_unseen(fits)
        else:
            await self._clip_by_count(lambda tokens: fits(int(tokens * COUNT_MARGIN)))
        return self._unseen_size < before

    def cap_new_results(self) -> None:
        """Cap each new result, and all of them together. The longest give way first."""
        fresh = [entry for entry in self._conversation.since_reply() if entry.message.role == "tool"]
        lengths = [len(entry.message.text) for entry in fresh]
        each = largest_fit(0, RESULT_CHARS, lambda cap: sum(min(length, cap) for length in lengths) <= TURN_CHARS)
        self._clip(fresh, each or 0)

    async def make_room(self) -> bool:
        """Prepare an ordinary turn. False if the window cannot hold one."""
        conversation = self._conversation
        due = [entry for entry, after in self._cited.items() if after <= conversation.replies]
        if due and self._masking_pays(due):
            self._mask(due)
        if self._request.session.window is None:
            return self.fit_window()
        self._act_on_context_full()
        limit = self._request.session.window - self._request.session.output_cap
        if conversation.input_bound > limit:
            await self._request.tighten()
        known, added = conversation.known_and_added()
        filling = known + added > limit or known + added // CHARS_PER_TOKEN > FULL_AT * limit
        if filling and self._worth_a_turn(limit) and not self._asked_this_turn():
            conversation.add_notice("context_full", self._context.texts["context-full"])
            if conversation.input_bound > limit:
                # These are shown whole once the old results have made way for them.
                conversation.forget_count(conversation.results(seen=False))
                for entry in conversation.results(seen=False):
                    if _is_worth_masking(entry):
                        conversation.show(entry, 0, held_back=True)
        if self._asked_this_turn():
            self._hold_back_newest(self._request.session.window - self._request.session.output_floor)
        counted, added = conversation.known_and_added()
        most = self._request.session.window - self._request.session.output_floor - NOTICE_ROOM
        if not added and counted > most:
            await self._clip_by_count(lambda tokens: tokens <= min(limit, most))
        return self.fit_window()

    def _hold_back_newest(self, limit: int) -> None:
        """After an overflow, even what was seen may not fit. The newest results wait, so that none is lost unnoted."""
        conversation = self._conversation
        for entry in reversed(self._maskable()):
            if self.bound_without_unseen() <= limit:
                return
            conversation.forget_count([entry], earlier_too=True)
            conversation.show(entry, 0, held_back=True)

    async def _clip_by_count(self, fits: Callable[[int], bool]) -> None:
        """Clip by the provider's count of the input. Clipping by bytes would keep a quarter as much."""
        conversation = self._conversation
        counted = conversation.input_bound
        if unseen := conversation.results(seen=False):
            conversation.forget_count(unseen)
            size = sum(entry.size for entry in unseen)
            rest = conversation.input_bound - size
            self.clip_unseen(lambda bound: fits(rest + (bound - rest) * (counted - rest) // size))
            await self._request.tighten()

    def fit_window(self) -> bool:
        """Shrink the request, whatever is lost by it, until the window leaves room for the least output."""
        window, conversation = self._request.session.window, self._conversation
        self._limit_pictures()
        if window is None:
            return True
        limit = window - self._request.session.output_floor
        if conversation.input_bound > limit and not self.clip_unseen(lambda bound: bound <= limit):
            for entry in self._maskable():
                if conversation.input_bound > limit:
                    conversation.show(entry, 0)
        return conversation.input_bound <= limit

    def _limit_pictures(self) -> None:
        """Keep to the pictures that a server takes in a request. The oldest results give way, and then the newest."""
        conversation = self._conversation

        def are_too_many() -> bool:
            pictures = conversation.pictures()
            return len(pictures) > MOST_PICTURES or sum(len(each.data) for each in pictures) > MOST_PICTURE_BYTES

        if are_too_many():
            for entry in [*conversation.results(seen=True), *reversed(conversation.results(seen=False))]:
                if entry.message.pictures and are_too_many():
                    self._mask([entry])

    def clip_unseen(self, fits: Callable[[int], bool]) -> bool:
        """Clip the results that the model has yet to see, so that the input bound fits. False if it still does not."""
        conversation = self._conversation
        unseen = [entry for entry in conversation.results(seen=False) if entry.size > 2 * STUB_BYTES]
        conversation.forget_count(unseen)
        rest = conversation.input_bound - sum(entry.size for entry in unseen)

        def size_at(entry: Entry, characters: int) -> int:
            pictures = conversation.pictures_size(entry.pictures_within(0, characters))
            return min(utf8_size(entry.message.text[:characters]) + 2 * STUB_BYTES + pictures, entry.size)

        def bound_at(characters: int) -> int:
            return rest + sum(size_at(entry, characters) for entry in unseen)

        characters = largest_fit(0, RESULT_CHARS, lambda characters: fits(bound_at(characters))) or 0
        self._clip(unseen, characters if characters >= STUB_BYTES else 0)
        return fits(conversation.input_bound)

    def _clip(self, entries: list[Entry], characters: int) -> None:
        for entry in entries:
            shown = len(entry.message.text) if entry.shown is None else entry.shown
            if characters + STUB_BYTES < shown or entry.pictures_within(characters, shown):
                line_end = entry.message.text.rfind("\n", characters * 3 // 4, characters)
                self._conversation.show(entry, line_end if line_end > 0 else characters)

    def _maskable(self) -> list[Entry]:
        seen = self._conversation.results(seen=True)
        return [entry for entry in seen if entry.shown != 0 and _is_worth_masking(entry)]

    def _mask(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._conversation.show(entry, 0)
            self._cited.pop(entry, None)

    def _worth_a_turn(self, limit: int) -> bool:
        saving = sum(entry.size for entry in self._maskable())
        return saving > limit // 20 or (saving > 0 and self._conversation.input_bound > limit)

    def _asked_this_turn(self) -> bool:
        return any(entry.marks.notice == "context_full" for entry in self._conversation.since_reply())

    def _act_on_context_full(self) -> None:
        """The worker has had its turn to take notes, so mask what it saw and show what was held back."""
        conversation = self._conversation
        asked = conversation.notices("context_full")
        if not asked or self._asked_this_turn():
            return
        self._mask([e for e in self._maskable() if (e.marks.late or e.position) < asked[-1].position])
        held_back = [entry for entry in conversation.results(seen=False) if entry.shown == 0 and entry.marks.unseen]
        for entry in held_back:
            entry.marks.late = asked[-1].position
            conversation.show(entry, min(RESULT_CHARS, TURN_CHARS // len(held_back)))

    def _masking_pays(self, entries: list[Entry]) -> bool:
        meter, price = self._request.placer.meter, self._request.session.model.price
        caps = meter.cap.at_most(meter.ledger.limit)
        if self._masking == "always" or caps.tokens < UNLIMITED_FROM:
            return True
        if price is None or caps.nanousd >= UNLIMITED_FROM:
            return False
        # An edit has the rest of the history written to the cache again, once; the saving comes with every turn.
        conversation, now = self._conversation, self._context.journal.now()
        saved = sum(entry.size for entry in entries) // CHARS_PER_TOKEN
        rest = max(conversation.known_and_added()[0] - conversation.preamble.bound - saved, 0)
        turns = min(conversation.replies, self._max_turns - conversation.replies)

        def cached(tokens: int) -> int:
            return price.cost(Usage(tokens, cache_read_tokens=tokens), now)

        return turns * cached(saved) > price.cost(Usage(rest, cache_write_tokens=rest), now) - cached(rest)


def _is_worth_masking(entry: Entry) -> bool:
    return len(entry.message.text) > WORTH_MASKING or bool(entry.message.pictures)


def _lines_in_common(citation: Citation, lines: range, text: str) -> int:
    """How many of a result's lines a citation covers. A page of a document counts as one."""
    if citation.lines is not None:
        return len(range(max(citation.lines.start, lines.start), min(citation.lines.stop, lines.stop)))
    return sum(int(page) in (citation.pages or ()) for page in _PAGE_MARK.findall(text))


def _names(source: str, read_from: str) -> bool:
    """Whether a note's source, such as "docs/a.txt:12", names what a tool was asked for, such as "./docs/a.txt"."""
    wanted = read_from.removeprefix("./")
    if source == wanted:
        return True
    return len(wanted) > 3 and wanted in source and wanted in re.split(r"[\s,;()]+|[:#](?=[\w=]*\d)|\./", source)
