"""Stops a task whose first items all fail in the same way, before it pays for the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from orchestrator.task.schema import IntentSection
from orchestrator.text.terminal import one_line
from orchestrator.text.wording import intent_reason
from planner.board import Board, Intent
from workers.runtime.records import Note

FIRST_ITEMS = 20


@dataclass
class _Trial:
    """The first items of one `for_each` or `split`, none of which has worked yet."""

    size: int = FIRST_ITEMS
    left: int = 0  # items that have not been started
    started: set[Intent] = field(default_factory=set)  # the first `size` of them
    failed: list[Intent] = field(default_factory=list)


class EarlyFailureWatch:
    """Watches a board. The items that started first decide, since failures often come back sooner than results."""

    def __init__(self, board: Board, entries: Sequence[IntentSection], stop: Callable[[str], None]) -> None:
        self._stop = stop
        self._trials = {seed: _Trial() for seed, entry in enumerate(entries) if entry.is_group}
        self._board, self._entries = board, entries
        for intent in board.intents:
            if intent.seed is not None and (trial := self._trials.get(intent.seed)):
                trial.left += intent.status == "queued"
                # Whoever resumes has seen those failures and wants to go on, so each trial is longer than the last.
                trial.size += intent.status == "failed"
                if intent.has_result and not intent.reused_from:
                    del self._trials[intent.seed]
        if self._trials:
            board.watch(self._changed)

    def _changed(self, intent: Intent | Note) -> None:
        if not isinstance(intent, Intent) or intent.seed is None or not (trial := self._trials.get(intent.seed)):
            return
        if intent.status == "running":
            trial.left -= 1
            if len(trial.started) < trial.size:
                trial.started.add(intent)
        elif intent.status == "failed" and (not trial.failed or intent.stop_reason == trial.failed[0].stop_reason):
            trial.failed.append(intent)
            first_have_failed = len(trial.failed) >= trial.size and all(i.status == "failed" for i in trial.started)
            may_grow = self._entries[intent.seed].each_result_of and self._board.counts["queued"]
            if first_have_failed and (trial.left > 0 or may_grow):
                del self._trials[intent.seed]
                self._stop(_message(trial))
        elif intent.status == "failed" or intent.has_result:
            del self._trials[intent.seed]
        else:  # it is put back, or waits for money
            trial.left += 1
            trial.started.discard(intent)


def _message(trial: _Trial) -> str:
    example = min(trial.failed, key=lambda intent: intent.number)
    return (
        f"The first {len(trial.failed):,} items all failed alike ({intent_reason(example.stop_reason)}), so the rest "
        f"were not started. {example.label} was asked {one_line(example.description, 200)!r}, and ended with "
        f"{one_line(example.result, 400)!r}. Mend the task and try it with --limit 5, or resume to go on as it is."
    )
