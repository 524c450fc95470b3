"""Rows that ask the same: the first is bought, and the others take its result."""

from __future__ import annotations

import json
from collections import defaultdict

from planner.board import Board, Intent
from planner.records import ResultShared
from workers.models.messages import Json
from workers.runtime.records import Note
from workers.runtime.stopping import IntentStop

# These failures say nothing of the request, so the next twin tries for itself.
_OF_THE_MOMENT = (IntentStop.PROVIDER, IntentStop.ERROR, IntentStop.INTENT_DEADLINE)


class Twins:
    """Keeps each repeat of a request off the queue. The first of them is its leader."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._leaders: dict[object, dict[str, Intent]] = defaultdict(dict)  # by all else, and then by description
        self._waiting: dict[Intent, list[Intent]] = defaultdict(list)
        self._due: dict[Intent, None] = {}  # leaders that have ended, and whose twins still wait
        self._schemas: dict[int, tuple[Json | None, str]] = {}
        self._watches = False

    def holds_back(self, row: Intent) -> bool:
        """Whether this row, which is ready, waits for another's result."""
        if not (row.terms and row.terms.dedupe):
            return False
        if not self._watches:  # not before, since a table that is all reused has no need of its leaders
            self._watches = True
            self._board.watch(self._changed)
            for other in self._board.intents:
                self._changed(other)
        leader = self._like(row).setdefault(row.description, row)
        if leader is row:
            return False
        self._waiting[leader].append(row)
        self._changed(leader)
        return True

    def lead(self, row: Intent) -> None:
        """Make this row, which has been sent already, the one that its twins wait for."""
        if row.terms and row.terms.dedupe:
            self._like(row)[row.description] = row

    def hand_out(self) -> list[Intent]:
        """End the twins of the leaders that have ended, and return them."""
        board, ended = self._board, []
        while self._due:
            leader, _ = self._due.popitem()
            if not _has_ended(leader):  # it has been opened again
                continue
            twins = self._waiting.pop(leader)
            if leader.stop_reason in _OF_THE_MOMENT:
                self._like(leader).pop(leader.description, None)
                board.enqueue(twins)
                continue
            for twin in twins:
                if leader.has_result:
                    twin.reused_from, cost = leader.reused_from or leader.id, leader.saved or leader.spent
                    board.journal.write(ResultShared(twin.id, twin.reused_from, cost.tokens, cost.nanousd or None))
                board.end(twin, leader.status, leader.stop_reason, leader.result)
            ended += twins
        return ended

    def clear(self) -> None:
        self._leaders.clear()
        self._waiting.clear()

    def _changed(self, row: Intent | Note) -> None:
        if isinstance(row, Intent) and row.terms and row.terms.dedupe:
            if row.status in ("done", "running"):  # as a resume or --reuse finds it
                self._like(row).setdefault(row.description, row)
            if row in self._waiting and _has_ended(row):
                self._due[row] = None

    def _like(self, row: Intent) -> dict[str, Intent]:
        """The leaders whose requests differ from this row's only in their description."""
        schema = row.output_schema
        if id(schema) not in self._schemas:
            self._schemas[id(schema)] = schema, json.dumps(schema)
        return self._leaders[row.role, self._schemas[id(schema)][1], row.depends_on, row.files]


def _has_ended(row: Intent) -> bool:
    return row.has_result or row.status == "failed"
