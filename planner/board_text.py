"""The board as text, within a given size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from budgets.bounds import largest_fit, utf8_size
from budgets.ledger import DEFAULT_ROLE
from budgets.prompt import Contribution, Layer, Trust
from planner.board import Board, Intent
from workers.runtime.changes import ChangeStatus
from workers.runtime.records import Note

DESCRIPTION_CHARS = 400
NAMED_FILES = 3
NAMED_CHANGES = 12
ARTIFACT_CHARS = 8000
SHORTEST_BYTES = 100  # below this an entry says too little, and entries are left out instead
UNSTARTED_IN_LAST_ROUND = 20
SECTIONS = ("findings", "facts", "artifacts", "intents")
_CHANGE_WORDS = {
    ChangeStatus.LANDED: "It changed",
    ChangeStatus.KEPT: "NOT in the workspace until an intent `continues` it: its changes to",
    ChangeStatus.CONTINUED: "With the intent that continued it, it changed",
}


@dataclass(frozen=True, slots=True)
class BoardLine:
    """One intent or note, as a line of the board."""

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
    """The board as one round sees it."""

    parts: list[Contribution]
    size: int
    shortened: int = 0  # entries with results or notes that were cut
    omitted: int = 0  # and those that were left out


def shorten(text: str, size: int) -> str:
    """Cut the text to about `size` bytes. Both ends are kept, since a result usually has its point in one."""
    whole = utf8_size(text)
    if whole <= size:
        return text
    keep = max(len(text) * (size - 5) // whole, 0)
    head = keep * 2 // 3
    return f"{text[:head]} … {text[len(text) - (keep - head) :]}" if keep > 10 else "…"


def files_of(intent: Intent) -> str:
    """Names an intent's files in a few words, for the end of its description."""
    files = intent.files
    if len(files) > NAMED_FILES:
        return f" [{len(files)} files: {files[0]} to {files[-1]}]"
    return f" [{', '.join(files)}]" if files else ""


def _changes(intent: Intent) -> str:
    """What code saw the intent change, whatever its worker says."""
    changes = intent.changes
    return f" [{_CHANGE_WORDS[changes.status]} {some_paths(changes.files)}]" if changes else ""


def some_paths(paths: Sequence[str]) -> str:
    names = ", ".join(shorten(path if path.isprintable() else ascii(path), 120) for path in paths[:NAMED_CHANGES])
    return f"{names} and {len(paths) - NAMED_CHANGES} more" if len(paths) > NAMED_CHANGES else names


def entry_of(item: Intent | Note) -> BoardLine:
    if isinstance(item, Intent):
        rank = {"failed": 4, "partial": 3, "done": 2}.get(item.status, 2 if item.result else 0)
        name = f" {item.name[:40]}" if item.name else ""
        state = ", ".join(
            filter(None, [item.status, item.stop_reason, None if item.role == DEFAULT_ROLE else item.role])
        )
        about = shorten(item.description, DESCRIPTION_CHARS) + files_of(item)
        return BoardLine("intents", rank, f"{item.label}{name} [{state}] ", about, item.result, _changes(item))
    origin = f"i{item.intent_id.rpartition('-')[2]}" + (f", {shorten(item.source, 300)}" if item.source else "")
    if item.kind == "artifact":
        return BoardLine("artifacts", 2, f"- {item.title[:200]} ({origin}): ", "", shorten(item.text, ARTIFACT_CHARS))
    if item.kind == "finding":
        return BoardLine("findings", 5, "- ", "", f"{item.title}: {item.text}", f" ({origin})")
    return BoardLine("facts", 3, "- ", "", item.text, f" ({origin})")


class BoardText:
    """Writes the board for the planner, and keeps count of how large the last round's view will be."""

    UNSTARTED_BYTES = 2000  # the most that the last round is shown of intents that never ran

    def __init__(self, board: Board) -> None:
        self._board = board
        self._sizes: dict[int, int] = {}
        self.last_round_bytes = self.UNSTARTED_BYTES

    def update(self, item: Intent | Note) -> None:
        if isinstance(item, Note):
            self.last_round_bytes += entry_of(item).size()
        elif (item.result or item.status in ("done", "partial", "failed")) and (entry := self._entry(item)):
            self.last_round_bytes += entry.size() - self._sizes.get(item.number, 0)
            self._sizes[item.number] = entry.size()

    def view(self, size: int, *, last_round: bool) -> View:
        """To fit `size` bytes, cut the list of unstarted intents, then the longest entries, and then whole ones."""
        entries = self._entries(last_round)
        cap, wanted = None, sum(entry.rank > 0 for entry in entries)
        if sum(entry.size() for entry in entries) > size:
            known = sum(entry.size() for entry in entries if entry.rank)
            unstarted = _keep([entry for entry in entries if not entry.rank], max(size - known, size // 20), None)
            entries = [entry for entry in entries if entry.rank or id(entry) in unstarted]
            longest = max((entry.size() for entry in entries), default=0)
            cap = largest_fit(SHORTEST_BYTES, 4 * longest, lambda cap: sum(e.size(cap) for e in entries) <= size)
            if cap is None:
                cap, kept = SHORTEST_BYTES, _keep(entries, size, SHORTEST_BYTES)
                entries = [entry for entry in entries if id(entry) in kept]

        parts = [
            Contribution(name, self._section(name, lines), layer=Layer.DATA, trust=Trust.MODEL, pinned=True)
            for name in SECTIONS
            if (lines := [entry.text(cap) for entry in entries if entry.section == name])
        ]
        shortened = 0 if cap is None else sum(utf8_size(entry.body) > cap for entry in entries)
        omitted = wanted - sum(entry.rank > 0 for entry in entries)
        return View(parts, sum(utf8_size(part.text) for part in parts), shortened, omitted)

    def _entries(self, last_round: bool) -> list[BoardLine]:
        entries, unstarted, listed = [entry_of(note) for note in self._board.notes], 0, 0
        for entry in filter(None, map(self._entry, self._board.intents)):
            if last_round and entry.rank == 0:
                unstarted, listed = unstarted + 1, listed + entry.size()
                if unstarted > UNSTARTED_IN_LAST_ROUND or listed > self.UNSTARTED_BYTES:
                    continue
            entries.append(entry)
        return entries

    def _entry(self, intent: Intent) -> BoardLine | None:
        return entry_of(intent)

    def _section(self, name: str, lines: list[str]) -> str:
        return "\n".join([f"{name.capitalize()}:", *lines])


def _keep(entries: list[BoardLine], size: int, cap: int | None) -> set[int]:
    """The identities of the entries that fit, taken by rank and then in order."""
    kept = set()
    for entry in sorted(entries, key=lambda entry: -entry.rank):
        size -= entry.size(cap)
        if size < 0:
            break
        kept.add(id(entry))
    return kept
