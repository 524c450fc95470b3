"""`cheaper`: a cheap model drafts every row, and keeps those for which a sample proves the agreement."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Iterable, Sequence, Set
from dataclasses import replace
from itertools import takewhile
from sys import intern

from orchestrator.bulk.agreement import CONFIDENCE, Draw, cutoff, same_result
from orchestrator.bulk.confidence import ReplyOdds, StatedConfidence
from orchestrator.compile.cheaper import cheaper_role
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.task.sampling import random_order
from orchestrator.text.terminal import one_line
from planner.board import Board, Intent, IntentStatus
from planner.drafts import RowDraft
from planner.records import IntentDrafted, IntentEnded, ResultShared
from workers.documents.decoding import Warn
from workers.models.logprobs import asks_for_logprobs, probability
from workers.models.messages import Json, Reply
from workers.runtime.stopping import TASK_REASONS, IntentStop

_TRIAL_ROWS = 20  # if the cheap model fails so many before its first result, it is asked no more
# By how much the sample grows at a time: a number of rows, or a share if that is more. A batch can take a day.
_LIVE_GROWTH, _BATCH_GROWTH = (16, 0.25), (256, 1.0)
_LEAST_WAVE = 256  # of the rows that are not kept. The least sure go first, in case the money ends
_ROWS_A_COMMIT = 2000


class Cascade:
    """The Review of one table. All its state is in its rows, so a resume finds the same sample and the same cutoff.

    Rows go out in waves: the drafts, the sample, and those that are not kept. The promise counts on that last wave,
    so no draft becomes a result before it is back.
    """

    def __init__(
        self, board: Board, compiled: CompiledTask, seed: int, rows: Sequence[Intent], sent: Set[Intent], warn: Warn
    ) -> None:
        """`sent` has the rows of the batches that an earlier process left open."""
        entry = self._entry = compiled.task.file.intents[seed]
        terms = rows[0].terms
        assert entry.cheaper and terms
        self._board, self._seed, self._rows, self._warn, self._wanted = board, seed, rows, warn, entry.cheaper
        self._own_role, self._cheap_role = rows[0].role, cheaper_role(entry, seed)
        self._own, self._cheap = compiled.plans[self._own_role].model, compiled.plans[self._cheap_role].model
        self._terms = replace(terms, dedupe=False, on_result=self._on_reply)
        self._trial_terms = replace(self._terms, batch=False)
        self._stating = StatedConfidence(entry.output_schema)
        # A row with a picture has a worker of its own, which passes on no logprobs.
        must_state = any(row.files or (row.draft and row.draft.stated) for row in rows)
        self._must_state = must_state or not asks_for_logprobs(self._cheap.dialect.fields)
        self._last: tuple[Reply, str | None] | None = None  # that gave the result which is about to end its row
        self._odds: tuple[Reply, ReplyOdds] | None = None
        self._failures: list[str] = []
        self._draws: list[Draw] = []  # among the rows that may be kept
        self._is_over = False
        # Repeats are held back here, since they must take the final result and not the first.
        firsts: dict[str, Intent] = {}
        unfinished = (row for row in rows if entry.dedupe and (row.draft or row.status != "done"))
        self._firsts = {r: first for r in unfinished if (first := firsts.setdefault(r.description, r)) is not r}
        self._handed_in = [row for row in rows if row.stop_reason == IntentStop.UNPROVED]  # by an earlier run
        self._out = {row for row in rows if row.status == "running" or row in sent}
        self._sent = sent
        for row in self._out:
            self._dress(row, cheap=self._lacks_draft(row))

    def holds(self, intent: Intent) -> bool:
        return intent.seed == self._seed and not self._is_over and (intent in self._sent or intent not in self._out)

    def takes(self, intent: Intent, status: IntentStatus, reason: IntentStop | None, result: str) -> bool:
        if intent not in self._out or status == "dropped" or reason in TASK_REASONS:
            return False
        self._out.remove(intent)
        if intent.files:
            self._last = None
        if intent.role == self._own_role:
            draft = intent.draft and intent.draft._replace(replaced=True)
            self._store(intent, draft, self._who_replied() if status == "done" else None)
            return False
        if status != "done" and len(self._failures) < _TRIAL_ROWS:
            self._failures.append(result)
        self._store(intent, self._draft_of(intent, result) if status == "done" else RowDraft(self._cheap.name, None))
        self._dress(intent, cheap=False)
        self._board.enqueue([intent])
        return True

    async def catch_up(self) -> None:
        if self._handed_in:
            self._take_back_drafts()
        self._sent = frozenset()  # the dispatcher has them, and may queue one again
        if not (self._out or self._is_over):
            await self._hand_to_repeats()
            if not (self._send_for_drafts() or self._send_to_own_model()):
                await self._keep_drafts()

    async def close(self) -> None:
        """The task ends. A draft that was not proved is handed in as a partial result."""
        if self._is_over:
            return
        await self._hand_to_repeats()
        if not (self._out or self._undrafted() or self._for_own_model()):
            return await self._keep_drafts()
        async for row in self._paced(filter(_is_open, self._rows)):
            self._dress(row, cheap=False)
            if (draft := self._first(row).draft) and draft.text is not None:
                self._out.discard(row)
                self._store(row, draft, draft.model)
                self._board.end(row, "partial", IntentStop.UNPROVED, draft.text)

    def measured(self) -> Json:
        """What the result says of this table."""
        rows = [row for row in self._rows if row.draft]
        kept = sum(row.status == "done" and not row.draft.replaced for row in rows if row.draft)
        return {
            "intent": self._entry.name or f"intents[{self._seed}]",
            "model": self._cheap.name,
            "own_model": self._own.name,
            "proved": self._is_over,
            "agreement": self._wanted.agreement if self._is_over else None,
            "confidence": CONFIDENCE if self._is_over else None,
            "fields": self._wanted.fields or None,
            "ranked_by": "stated confidence" if self._must_state else "logprobs",
            "rows": len(self._rows),
            "kept": kept,
            "unproved": sum(row.stop_reason == IntentStop.UNPROVED for row in rows),
            "sampled": len(self._draws),
            "sample_agreed": sum(draw.agrees for draw in self._draws),
        }

    def _take_back_drafts(self) -> None:
        rows, self._handed_in, journal = self._handed_in, [], self._board.journal
        for row in rows:
            row.result = ""
            journal.write(IntentEnded(row.id, "", row.seconds_used, journal.now()))
        self._board.enqueue(rows)

    def _send_for_drafts(self) -> bool:
        """A few rows go first, until one shows that the model works and whether its server gives logprobs."""
        if not (rows := self._undrafted()):
            return False
        if self._has_drafts():
            self._send(rows, cheap=True)
        elif len(self._failures) < _TRIAL_ROWS:
            self._send(rows[: max(len(self._failures), 1)], cheap=True, is_trial=True)
        else:
            why = one_line(self._failures[0], 300)
            self._warn(f"{self._cheap.name} failed its first rows, so {self._own.name} does them all: {why}")
            for row in rows:
                row.draft = RowDraft(self._cheap.name, None)
            return False
        return True

    def _send_to_own_model(self) -> bool:
        rows = self._for_own_model()
        self._send(rows, cheap=False)
        return bool(rows)

    def _for_own_model(self) -> list[Intent]:
        """The next wave: more of the sample while that could raise the cutoff, and then the rows beyond it."""
        drafts = {row: draft for row in self._rows if (draft := self._first(row).draft)}
        ranked = sorted((r for r in drafts if drafts[r].text is not None), key=lambda row: -drafts[row].confidence)
        ranks = {row: rank for rank, row in enumerate(ranked)}
        order = [row for index in random_order(len(self._rows), "proof") if (row := self._rows[index]) in ranks]
        answered = takewhile(lambda row: drafts[row].replaced and not _is_open(self._first(row)), order)
        draws = [Draw(ranks[row], self._agrees(self._first(row))) for row in answered]
        results = sum(row.status == "done" or _is_open(row) for row in drafts)
        keep, is_final = cutoff(draws, len(ranked), results, self._wanted.agreement)
        self._draws = [draw for draw in draws if draw.rank < keep]
        count, share = _BATCH_GROWTH if self._entry.batch else _LIVE_GROWTH
        count = count if self._entry.batch else min(count, len(ranked) // 10 + 1)  # or a small table is all sample
        more = max(count, self._entry.pack, math.ceil(len(draws) * share))
        if not is_final and (sample := self._unanswered(order[len(draws) : len(draws) + more])):
            return sample
        rest = self._unanswered([*(r for r in drafts if r not in ranks or drafts[r].replaced), *ranked[keep:][::-1]])
        return rest if self._entry.batch else rest[: max(_LEAST_WAVE, len(ranked) // 10)]

    def _unanswered(self, rows: Iterable[Intent]) -> list[Intent]:
        return list(filter(_is_open, dict.fromkeys(map(self._first, rows))))

    def _undrafted(self) -> list[Intent]:
        return [row for row in self._rows if _is_open(row) and row not in self._firsts and self._lacks_draft(row)]

    def _has_drafts(self) -> bool:
        return any(row.draft and row.draft.text is not None for row in self._rows)

    def _lacks_draft(self, row: Intent) -> bool:
        """The row that showed that there are no logprobs has only a note of that, and is asked again."""
        return row.draft is None or (row.draft.stated and row.draft.text is None)

    def _agrees(self, row: Intent) -> bool:
        assert row.draft and row.draft.text is not None
        is_json = self._entry.output_schema is not None
        return row.status == "done" and same_result(row.draft.text, row.result, is_json, self._wanted.fields)

    def _first(self, row: Intent) -> Intent:
        return self._firsts.get(row, row)

    def _send(self, rows: Sequence[Intent], *, cheap: bool, is_trial: bool = False) -> None:
        for row in rows:
            self._dress(row, cheap=cheap)
            row.terms = self._trial_terms if is_trial else self._terms
        self._out.update(rows)
        self._board.enqueue(rows)

    def _dress(self, row: Intent, *, cheap: bool) -> None:
        row.role, row.terms = self._cheap_role if cheap else self._own_role, self._terms
        row.output_schema = self._stating.schema if cheap and self._must_state else self._entry.output_schema

    def _on_reply(self, _: int, reply: Reply, item: str | None) -> None:
        self._last = reply, item

    def _draft_of(self, row: Intent, text: str) -> RowDraft:
        if row.output_schema is self._stating.schema:
            text, confidence = self._stating.split(text)
            return RowDraft(self._cheap.name, intern(text), confidence, stated=True)
        assert self._last is not None
        reply, item = self._last
        if not reply.logprobs and (self._must_state or not self._has_drafts()):
            self._must_state = True
            return RowDraft(self._cheap.name, None, stated=True)
        if reply.logprobs and item is None and row.output_schema is None:
            return RowDraft(self._cheap.name, text, probability(reply.logprobs))
        if self._odds is None or self._odds[0] is not reply:  # a pack's is read once
            self._odds = reply, ReplyOdds(reply.logprobs)
        return RowDraft(self._cheap.name, intern(text), self._odds[1].of(item, self._wanted.fields))

    def _who_replied(self) -> str:
        """The task's own model, or a fallback of it. A server may add a date to the name."""
        served = (self._last and self._last[0].served_model) or ""
        names = (model.name for model in self._own.chain if served.startswith(model.name))
        return max(names, key=len, default=self._own.name)

    def _store(self, row: Intent, draft: RowDraft | None, model: str | None = None) -> None:
        row.draft, row.model = draft, model
        self._board.journal.write(IntentDrafted(row.id, draft and draft.to_json(), model))

    async def _keep_drafts(self) -> None:
        async for row in self._paced(row for row in self._rows if _is_open(row) and row not in self._firsts):
            assert row.draft and row.draft.text is not None
            self._store(row, row.draft, row.draft.model)
            self._board.end(row, "done", None, row.draft.text)
        await self._hand_to_repeats()
        self._is_over = True

    async def _hand_to_repeats(self) -> None:
        async for row in self._paced(r for r, first in self._firsts.items() if _is_open(r) and not _is_open(first)):
            first = self._firsts[row]
            self._store(row, first.draft, first.model)
            if first.status == "done":
                row.reused_from, row.saved = first.reused_from or first.id, first.saved or first.spent
                shared = ResultShared(row.id, row.reused_from, row.saved.tokens, row.saved.nanousd or None)
                self._board.journal.write(shared)
            self._board.end(row, first.status, first.stop_reason, first.result)

    async def _paced(self, rows: Iterable[Intent]) -> AsyncIterator[Intent]:
        """One commit for a whole table would hold a second copy of it in memory."""
        for count, row in enumerate(rows, 1):
            yield row
            if count % _ROWS_A_COMMIT == 0:
                await self._board.journal.flush()


def cascades_of(
    board: Board, compiled: CompiledTask, intents: Sequence[Intent], sent: Set[Intent], warn: Warn
) -> list[Cascade]:
    """One for each entry of the task file that has `cheaper`. `intents` are not yet on the board."""
    seeds = (seed for seed, entry in enumerate(compiled.task.file.intents) if entry.cheaper)
    tables = {seed: [row for row in intents if row.seed == seed] for seed in seeds}
    return [Cascade(board, compiled, seed, rows, sent, warn) for seed, rows in tables.items() if rows]


def _is_open(row: Intent) -> bool:
    return row.status in ("queued", "running") or row.paused
