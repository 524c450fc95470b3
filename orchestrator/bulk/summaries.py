"""Runs an intent that depends on a table's rows once they have all ended, and in parts if they do not fit one call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from budgets.amounts import Amount
from budgets.bounds import largest_fit, utf8_size
from budgets.policy.summary import for_one_part, summary_room
from orchestrator.bulk.gathered import line_of, outcomes, shared_start, tallies
from orchestrator.compile.compiled_task import PARTS, CompiledTask
from orchestrator.compile.sizing import NO_CAP
from orchestrator.task.steps import lineage, summed_groups
from orchestrator.text.terminal import one_line
from planner.board import Board, Intent
from planner.board_text import shorten
from planner.records import IntentEnded
from workers.agent.agent import Agent
from workers.agent.opening import GATHERED
from workers.documents.decoding import Warn
from workers.runtime.records import Note

Skipped = Mapping[int, Mapping[str, int]]  # how many items got no intent, by the entry and the reason

FRAMING_BYTES = 1500  # of the fences, the headings and a budget's line
LEAST_LINE_BYTES, ASKED_CHARS = 200, 300
MOST_WORDS, BYTES_A_WORD = 600, 8
# Parts are made in waves, since a running one takes ten times its text in memory. Each wave reads all the rows again.
WAVE_BYTES, MOST_WAVES = 1_000_000, 16


@dataclass(frozen=True)
class _Layout:
    """All that a summary is to be shown."""

    header: str
    beside: list[Intent]  # its other dependencies, which are not folded
    unfolded: list[Intent]  # rows and parts that no part has taken in
    taken: int  # the bytes of the header and of `beside`


class Summaries:
    """The board's Gatherer. A part is an ordinary intent that depends on its rows, so it is metered and resumed."""

    def __init__(
        self, board: Board, intents: Sequence[Intent], compiled: CompiledTask, agents: Mapping[str, Agent], warn: Warn
    ) -> None:
        """`intents` are those that the board is about to take."""
        self._board, self._compiled, self._agents, self._warn = board, compiled, agents, warn
        self._entries = entries = compiled.task.file.intents
        self._groups: dict[int | None, list[int]] = dict(summed_groups(entries))
        self._rows: dict[int | None, list[Intent]] = {}  # of each entry that a summary waits for
        self._summaries: dict[int | None, list[Intent]] = defaultdict(list)  # by an entry that they are shown
        self._parts: dict[int, list[Intent]] = defaultdict(list)
        self._skipped: Skipped | None = None
        self._known = 0
        self._starts: dict[int | None, int] = {}  # of what differs between a group's descriptions
        self._mark(intents)
        board.gatherer = self

    def __bool__(self) -> bool:
        return bool(self._groups)

    def _mark(self, intents: Sequence[Intent]) -> None:
        awaited = {
            seed: frozenset(entry for group in groups for entry in lineage(self._entries, group))
            for seed, groups in self._groups.items()
        }
        self._rows = {entry: [] for entries in awaited.values() for entry in entries}
        for intent in (intent for intent in intents if intent.seed in awaited):
            intent.gathers = awaited[intent.seed]
            for group in self._groups[intent.seed]:
                self._summaries[group].append(intent)

    def begin(self, skipped: Skipped) -> None:
        """Summaries wait for this, which comes after a resume has reopened its rows."""
        self._skipped = skipped
        self._board.watch(self._changed)
        self._board.enqueue([intent for intent in self._board.intents if intent.gathers and intent.status == "queued"])

    def awaited(self, summary: Intent) -> list[Intent] | None:
        if self._skipped is None:
            return [summary]  # nothing ends this wait but `begin`
        self._sort_new_intents()
        rows = (row for entry in sorted(summary.gathers) for row in self._rows[entry])
        if still_open := [row for row in rows if row.status in ("queued", "running") or row.paused]:
            # Waiting for one keeps no list for each row, and the middle one halves the rest in either order.
            return [still_open[len(still_open) // 2]]
        if not all(map(self._has_results, self._groups[summary.seed])):
            return None
        if unfinished := [part for part in self._parts[summary.number] if not part.has_result]:
            return unfinished
        layout = self._layout(summary)
        sizes = [utf8_size(self._line(intent)) + 1 for intent in layout.unfolded]
        left = self._agents[summary.role].context.ledger.spendable
        room = self._room(summary, left)
        if not sizes or sum(sizes) <= room - layout.taken or (len(sizes) == 1 and layout.unfolded[0].part_of):
            return []
        return self._fold(summary, layout.unfolded, sizes, self._room(summary, for_one_part(left)))

    def shown(self, intent: Intent) -> list[tuple[str, str]]:
        self._sort_new_intents()
        if intent.part_of:
            summary = self._board.intents[intent.part_of - 1]
            inputs = [self._board.intents[number - 1] for number in intent.depends_on]
            return [(GATHERED, f"{self._asked(summary)}\n\n{self._within(summary, inputs, self._room(summary))}")]
        layout = self._layout(intent)
        for group in self._groups[intent.seed]:
            if any(row.status != "done" for entry in lineage(self._entries, group) for row in self._rows[entry]):
                self._warn(f"{self._title(intent)} draws on only some of the rows. {' '.join(self._outcomes(group))}")
        if partial := [part.label for part in self._parts[intent.number] if part.status != "done"]:
            self._warn(f"{self._title(intent)} draws on notes that were cut short, those of {', '.join(partial[:5])}.")
        room = self._room(intent)
        beside = self._within(intent, layout.beside, room // 2)
        texts = [beside, self._asked(intent), self._within(intent, layout.unfolded, room - layout.taken), layout.header]
        return [(GATHERED, "\n\n".join(filter(None, texts)))]

    def _sort_new_intents(self) -> None:
        for intent in self._board.intents[self._known :]:
            if intent.part_of:
                self._parts[intent.part_of].append(intent)
            elif intent.seed in self._rows:
                self._rows[intent.seed].append(intent)
        self._known = len(self._board.intents)

    def _changed(self, row: Intent | Note) -> None:
        """A row that is done on a retry outdates a summary, whose parts still serve."""
        if isinstance(row, Intent) and row.has_result:
            for summary in self._summaries.get(row.seed, ()):
                if summary.has_result:
                    summary.result, summary.reused_from, journal = "", None, self._board.journal
                    journal.write(IntentEnded(summary.id, "", summary.seconds_used, journal.now()))
                    self._board.enqueue([summary])

    def _line(self, intent: Intent) -> str:
        if intent.seed not in self._starts:
            self._starts[intent.seed] = shared_start(self._rows.get(intent.seed, ()))
        return line_of(intent, self._starts[intent.seed])

    def _asked(self, summary: Intent) -> str:
        """Says once what each row was asked, which their lines then leave out."""
        groups = ((self._entries[group], self._rows[group]) for group in self._groups[summary.seed])
        asked = ((entry.name, one_line(entry.description, ASKED_CHARS)) for entry, rows in groups if rows)
        return "\n".join(f"Each row of {name} was asked: {text}" for name, text in asked)

    def _has_results(self, group: int) -> bool:
        """A step that no row matched is no failure, so the one before it decides."""
        rows = next((rows for entry in lineage(self._entries, group) if (rows := self._rows[entry])), [])
        return any(map(self._board.delivered, rows))

    def _layout(self, summary: Intent) -> _Layout:
        groups, parts, texts = self._groups[summary.seed], self._parts[summary.number], self._texts(summary)
        header = [texts["summary-notes"]] if parts else []
        for group in groups:
            header += self._outcomes(group)
            if counts := list(tallies(self._rows[group], self._entries[group].output_schema)):
                header += [texts["summary-counts"], *counts]
        folded = {number for part in parts for number in part.depends_on}
        rows = [row for group in groups for row in self._rows[group] if row.has_result]
        beside = [
            other for other in self._board.inputs(summary) if other.seed not in summary.gathers and other.has_result
        ]
        text = "\n".join(header)
        taken = utf8_size(text) + min(
            sum(utf8_size(self._line(other)) + 1 for other in beside), self._room(summary) // 2
        )
        return _Layout(text, beside, [each for each in (*parts, *rows) if each.number not in folded], taken)

    def _outcomes(self, group: int) -> list[str]:
        entries, skipped = reversed(lineage(self._entries, group)), self._skipped or {}
        return [f"{self._entries[n].name} has {outcomes(self._rows[n], skipped.get(n, {}))}." for n in entries]

    def _fold(self, summary: Intent, inputs: Sequence[Intent], sizes: Sequence[int], room: int) -> list[Intent]:
        board, parts = self._board, list[Intent]()
        # Notes of an eighth of the room shrink each round to about that share.
        words = max(min(room // 8 // BYTES_A_WORD, self._agents[summary.role].session.output_cap // 3, MOST_WORDS), 20)
        description = f"{self._texts(summary)['summary-part'].format(words=words)}\n{summary.description}"
        role = next(name for name in (summary.role + PARTS, summary.role) if name in self._agents)
        # Notes are folded only once no row is left, so that each is retold as few times as it can be.
        rows = [pair for pair in zip(inputs, sizes, strict=True) if not pair[0].part_of]
        runs = list(_runs(rows or zip(inputs, sizes, strict=True), room))
        wave = max(WAVE_BYTES // room, (len(runs) + len(self._parts[summary.number])) // MOST_WAVES, 1)
        for taken in runs[:wave]:
            number = len(board.intents) + len(parts) + 1
            name = f"{summary.name or summary.label} part {len(self._parts[summary.number]) + len(parts) + 1}"
            part = Intent(number, board.intent_id(number), description, role, name, summary.priority, taken)
            part.part_of = summary.number
            parts.append(part)
        board.add(parts)
        return parts

    def _within(self, summary: Intent, inputs: Sequence[Intent], room: int) -> str:
        """Only a result that nearly fills a call alone has to be shortened."""
        lines = [self._line(intent) for intent in inputs]
        sizes = [utf8_size(line) + 1 for line in lines]
        if sum(sizes) <= room:
            return "\n".join(lines)
        most = largest_fit(0, max(room, 0), lambda most: sum(min(size, most) for size in sizes) <= room) or 0
        if cut := [intent.label for intent, size in zip(inputs, sizes, strict=True) if size > most]:
            self._warn(f"{self._title(summary)} draws on results that were shortened to fit: {', '.join(cut[:5])}.")
        return "\n".join(shorten(line, max(most - 1, LEAST_LINE_BYTES)) for line in lines)

    def _room(self, summary: Intent, left: Amount = NO_CAP) -> int:
        """The bytes of results that one call of this summary, or of a part, can take if the task has so much left."""
        agent = self._agents[summary.role]
        session, preamble = agent.session, agent.preamble(agent.usual_preamble.system, summary.output_schema)
        window = min((each.window - each.output_cap for each in session.chain if each.window), default=None)
        own = (
            utf8_size(f"{preamble.text}{summary.description}{summary.output_schema}{self._asked(summary)}")
            + FRAMING_BYTES
        )
        sizes = window, session.output_floor, own, summary.file_bytes
        cap = self._compiled.roles[summary.role].budget.ceiling()
        has_tools = bool(agent.specs) or summary.role in self._compiled.agents
        return summary_room(session.worst_on_any, *sizes, cap, left, has_tools=has_tools)

    def _texts(self, summary: Intent) -> Mapping[str, str]:
        return self._agents[summary.role].context.texts

    def _title(self, summary: Intent) -> str:
        return self._entries[summary.seed or 0].name or f"intents[{summary.seed}]"


def _runs(inputs: Iterable[tuple[Intent, int]], room: int) -> Iterator[tuple[int, ...]]:
    """Divides the inputs in their order. Notes go at least two to a part however long they are, so folding ends."""
    taken, used = list[int](), 0
    for intent, size in inputs:
        size = min(size, room // 2) if intent.part_of else size
        if taken and used + size > room:
            yield tuple(taken)
            taken, used = [], 0
        taken.append(intent.number)
        used += size
    yield tuple(taken)
