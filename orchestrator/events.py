"""Events: what `--events` prints and `on_event` gets. docs/reference/events.md lists their fields."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from orchestrator.store.journal import SqlJournal
from workers.models.messages import Json

# The other kinds have rows of their own.
STORED_KINDS = {"task_started", "task_ended", "intent_started", "intent_ended", "round", "phase", "warning", "note"}
STORED_KINDS |= {"threshold", "waiting", "fallback", "batch", "agent_exited"}


def new_event(kind: str, task_id: str | None, at: datetime, data: Json) -> Json:
    return {"kind": kind, "task_id": task_id, "at": at.isoformat(timespec="microseconds") + "Z", **data}


class Events:
    """Sends one task's events to its listeners, and stores those that have no rows of their own."""

    def __init__(self, task_id: str, listener: Callable[[Json], object] | None, now: Callable[[], datetime]) -> None:
        self.task_id = task_id
        self._journal: SqlJournal | None = None
        self.listeners = [listener] if listener else []
        self._now = now
        self._warnings: dict[str, None] = {}  # in order, and each once

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings)

    def __call__(self, kind: str, /, **data: Any) -> None:
        if kind == "warning":
            self._warnings[data["message"]] = None
        if kind in STORED_KINDS:
            self._store(kind, data)
        if self.listeners:
            event = new_event(kind, self.task_id, self._now(), data)
            for listener in list(self.listeners):
                try:
                    listener(dict(event))  # its own, to keep or change
                except Exception as error:  # a broken listener must not cost the work that was paid for
                    if listener not in self.listeners:  # it has just failed on the warning about another
                        continue
                    self.listeners.remove(listener)
                    self.warn(f"An event listener failed and gets no more events: {type(error).__name__}: {error}")

    def _store(self, kind: str, data: Json) -> None:
        if self._journal:
            row = {"id": self._journal.new_id(), "intent_id": data.get("intent_id"), "at": self._now()}
            self._journal.insert("events", row | {"kind": kind, "data": json.dumps(data)})

    @contextmanager
    def stored_in(self, journal: SqlJournal) -> Iterator[None]:
        """Store this block's events, and the warnings that came before the task had a row."""
        self._journal = journal
        for message in self._warnings:
            self._store("warning", {"message": message})
        try:
            yield
        finally:
            self._journal = None

    def warn(self, message: str) -> None:
        self("warning", message=message)
