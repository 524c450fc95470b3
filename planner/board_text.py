"""The board as text, within a given size."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from budgets.bounds import largest_fit, utf8_size
from budgets.ledger import DEFAULT_ROLE
from budgets.prompt import Contribution, Layer, Trust
from planner.board import Board, Intent
from workers.agent.notes import Note

DESCRIPTION_CHARS = 400
ARTIFACT_CHARS = 8000
SHORTEST_BYTES = 100  # below this an entry says too little, and entries are left out instead
UNSTARTED_IN_LAST_ROUND = 20
UNSTARTED_BYTES = 2000
HEADINGS = {"findings": "Findings", "facts": "Facts", "artifacts": "Artifacts", "intents": "Intents"}


@dataclass(frozen=True, slots=True)
class Entry:
    section: str
    rank: int  # lower is left out first
    head: str
    about: str  # an intent's description, which gives way before any result does
    body: str
    tail: str = ""

    def text(self, cap: int | None = None) -> str:
        about, body = self.about, self.body
        if cap is not None:
            about, body = shorten(about, cap // 4 if body else cap), shorten(body, cap)
        return f"{self.head}{about}{' => ' if about and body else ''}{body}{self.tail}"

    def size(self, cap: int | None = None) -> int:
        return utf8_size(self.text(cap)) + 1


@dataclass(frozen=True, slots=True)
class View:
    parts: list[Contribution]
    size: int
    shortened: int = 0  # entries that hold knowledge, and of which the model saw only a part
    omitted: int = 0  # or nothing


def shorten(text: str, size: int) -> str:
    """At most about `size` bytes: the start and the end, where a result usually has its point."""
    whole = utf8_size(text)
    if whole <= size:
        return text
    keep = max(len(text) * (size - 5) // whole, 0)
    head = keep * 2 // 3
    return f"{text[:head]} … {text[len(text) - (keep - head) :]}" if keep > 10 else "…"


def entry_of(item: Intent | Note, plain: bool = False) -> Entry:
    """`plain` leaves out the bookkeeping, which a model too small to call tools would only repeat."""
    if isinstance(item, Intent):
        rank = {"failed": 4, "partial": 3, "done": 2}.get(item.status, 2 if item.result else 0)
        if plain and item.result:
            return Entry("intents", rank, "- ", "", item.result)
        name = f" {item.name[:40]}" if item.name else ""
        state = ", ".join(
            filter(None, [item.status, item.stop_reason, None if item.role == DEFAULT_ROLE else item.role])
        )
        about = shorten(item.description, DESCRIPTION_CHARS)
        return Entry("intents", rank, f"{item.label}{name} [{state}] ", about, item.result)
    origin = f"i{item.intent_id.rpartition('-')[2]}" + (f", {shorten(item.source, 300)}" if item.source else "")
    if item.kind == "artifact":
        return Entry("artifacts", 2, f"- {item.title[:200]} ({origin}): ", "", shorten(item.text, ARTIFACT_CHARS))
    if item.kind == "finding":
        return Entry("findings", 5, "- ", "", f"{item.title}: {item.text}", f" ({origin})")
    return Entry("facts", 3, "- ", "", item.text, f" ({origin})")


def _entries(board: Board, last_round: bool, plain: bool) -> Iterator[Entry]:
    yield from (entry_of(note) for note in board.notes)
    unstarted, listed = 0, 0
    for intent in board.intents:
        if plain and not (intent.result and intent.status != "failed"):
            continue
        entry = entry_of(intent, plain)
        if last_round and entry.rank == 0:
            unstarted, listed = unstarted + 1, listed + entry.size()
            if unstarted > UNSTARTED_IN_LAST_ROUND or listed > UNSTARTED_BYTES:
                continue
        yield entry


def view_board(board: Board, size: int, *, last_round: bool, plain: bool) -> View:
    """Over `size` bytes, the list of unstarted intents is cut, then the longest entries, and only then whole ones."""
    entries = list(_entries(board, last_round, plain))
    cap, wanted = None, sum(entry.rank > 0 for entry in entries)
    if sum(entry.size() for entry in entries) > size:
        known = sum(entry.size() for entry in entries if entry.rank)
        unstarted = _keep([entry for entry in entries if not entry.rank], max(size - known, size // 20), None)
        entries = [entry for entry in entries if entry.rank or id(entry) in unstarted]
        longest = max((entry.size() for entry in entries), default=0)
        cap = largest_fit(SHORTEST_BYTES, 4 * longest, lambda cap: sum(entry.size(cap) for entry in entries) <= size)
        if cap is None:
            cap, kept = SHORTEST_BYTES, _keep(entries, size, SHORTEST_BYTES)
            entries = [entry for entry in entries if id(entry) in kept]

    parts, total = [], 0
    for section, heading in HEADINGS.items():
        if lines := [entry.text(cap) for entry in entries if entry.section == section]:
            text = "\n".join(lines if plain else [f"{heading}:", *lines])
            parts.append(Contribution(section, text, layer=Layer.DATA, trust=Trust.MODEL, pinned=True))
            total += utf8_size(text)
    shortened = 0 if cap is None else sum(utf8_size(entry.body) > cap for entry in entries)
    return View(parts, total, shortened, wanted - sum(entry.rank > 0 for entry in entries))


def _keep(entries: list[Entry], size: int, cap: int | None) -> set[int]:
    """The identities of the entries that fit, taken by rank and then in order."""
    kept = set()
    for entry in sorted(entries, key=lambda entry: -entry.rank):
        size -= entry.size(cap)
        if size < 0:
            break
        kept.add(id(entry))
    return kept


class BoardSize:
    """The size of the view that the last round will get, kept up to date without building it."""

    def __init__(self, plain: bool) -> None:
        self._plain = plain
        self._sizes: dict[int, int] = {}
        self.bytes = 0 if plain else UNSTARTED_BYTES

    def update(self, item: Intent | Note) -> None:
        if isinstance(item, Note):
            self.bytes += entry_of(item).size()
        elif item.result or item.status in ("done", "partial", "failed"):
            size = entry_of(item, self._plain).size()
            self.bytes += size - self._sizes.get(item.number, 0)
            self._sizes[item.number] = size
