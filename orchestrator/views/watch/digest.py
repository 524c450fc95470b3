"""Decides which events are worth a line: none for work that never began, and few when there are many intents."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from budgets.amounts import format_usd
from orchestrator.lifecycle.snapshot import Snapshot
from orchestrator.text.wording import clock_time, counted
from orchestrator.views.watch.lines import line_of
from workers.models.messages import Json

FilesOf = Callable[[str], Sequence[str]]  # by intent id

MANY_INTENTS = 40
MOST_OF_A_KIND = 5  # errors that quote their row all differ
_PARTICULARS = re.compile(r"\b(?![45]\d\d\b)\w*\d\w*")  # ids and figures, but not an HTTP status


class EventDigest:
    """Turns a task's events into the lines that a person or a log should get."""

    def __init__(self) -> None:
        self._intents, self._resumed = 0, False
        self._files_of: FilesOf = lambda intent_id: ()
        self._unbegun: dict[str, Json] = {}  # the starts of those that have made no call yet
        self._turns: dict[str, int] = {}  # at each intent's last ending, while they are few
        self._said: dict[tuple[object, ...], set[str]] = defaultdict(set)
        self._troubles: set[tuple[str, str, str]] = set()  # since the last call that worked

    def expect(self, intents: int, files_of: FilesOf) -> None:
        self._intents, self._files_of = intents, files_of

    @property
    def is_brief(self) -> bool:
        return max(self._intents, len(self._turns)) > MANY_INTENTS

    def lines(self, event: Json) -> Iterator[str]:
        kind, intent_id = event["kind"], event.get("intent_id") or ""
        self._resumed |= kind == "task_started" and event["resumed"]
        if self.is_brief:
            yield from self._if_new(event) if self._is_news(event) else ()
            return
        if kind == "intent_started":
            self._unbegun[intent_id] = event
            return
        start = self._unbegun.pop(intent_id, None) if kind in ("call", "intent_ended") else None
        if kind == "intent_ended":
            before = self._turns.get(intent_id, event["turns"] if self._resumed else 0)
            self._turns[intent_id] = event["turns"]
            if start and event["turns"] == before and event["status"] not in ("done", "failed"):
                return
        if start:
            yield from filter(None, [line_of(start | {"files": self._files_of(intent_id)})])
        yield from filter(None, [line_of(event)] if self._is_news(event) else ())

    def _is_news(self, event: Json) -> bool:
        """An outage is said once, and not at each try."""
        if event["kind"] == "call" and event["status"] == "ok":
            self._troubles.clear()
        elif event["kind"] == "waiting" or (event["kind"] == "call" and event["status"] == "error"):
            trouble = event["kind"], event["model"], event.get("state") or _PARTICULARS.sub("", event["error"] or "")
            if trouble in self._troubles:
                return False
            self._troubles.add(trouble)
        return True

    def _if_new(self, event: Json) -> Iterator[str]:
        """Rows that go well are only counted, and each way of going wrong is said once."""
        kind = event["kind"]
        if kind == "intent_started" or (kind == "intent_ended" and event["status"] != "failed"):
            return
        if not (line := line_of(event)):
            return
        if kind in ("intent_ended", "call", "tool", "held_back", "finding"):
            said = self._said[kind, event.get("status"), event.get("reason")]
            cause = _PARTICULARS.sub("", event.get("result") or event.get("error") or event.get("name") or line)
            if cause in said or len(said) >= MOST_OF_A_KIND:
                return
            said.add(cause)
        yield line


def progress_line(task: Snapshot) -> str:
    counts = task.intent_counts
    others = (f", {counts[name]:,} {name}" for name in ("failed", "blocked", "partial", "running") if counts.get(name))
    spent = format_usd(task.spent.nanousd) if task.priced else counted(task.spent.tokens, "token")
    done = f"{counts.get('done', 0):,} of {sum(counts.values()):,} done"
    return f"{clock_time(int(task.seconds))} {done}{''.join(others)}; spent {spent}"
