"""The tracing of one run. Nothing that goes wrong in it fails the run."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import trio
from opentelemetry import trace
from sqlalchemy.exc import SQLAlchemyError

from orchestrator.lifecycle.run import TaskRun
from orchestrator.views.tracing.content import read_content
from orchestrator.views.tracing.settings import program_traces, setting
from orchestrator.views.tracing.spans import Spans
from workers.models.messages import Json
from workers.runtime.records import StorageError

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
READ_EVERY_SECONDS = 1.0


class _Ended(NamedTuple):
    span: trace.Span
    event: Json
    at: int


class Session:
    """Turns a run's events into spans, and adds the stored messages to them if that is asked for."""

    def __init__(self, task_run: TaskRun) -> None:
        self._db, self._events, self._flush = task_run.db, task_run.events, task_run.journal.flush
        self._at_start, self._export = task_run.snapshot(), None
        if not program_traces():  # a program with a provider of its own needs no SDK of ours
            from orchestrator.views.tracing.export import Export

            self._export = Export()
        self._captures = setting(CAPTURE) in ("true", "span_only", "span_and_event")
        self._unread: list[_Ended] = []  # these wait for their messages to be stored
        provider = self._export.provider if self._export else trace.get_tracer_provider()
        self._spans = Spans(provider.get_tracer("orchestrate"), self._end)
        self._events.listeners.append(self._spans.on_event)

    async def follow(self) -> None:
        while self._captures:
            await trio.sleep(READ_EVERY_SECONDS)
            ended = list(self._unread)
            with suppress(StorageError):
                await self._flush()
            await trio.to_thread.run_sync(self._add_content, ended)
            del self._unread[: len(ended)]

    async def close(self) -> None:
        """Call this once the run has closed its journal and its database."""
        with trio.CancelScope(shield=True), self._db:
            await trio.to_thread.run_sync(self._add_content, self._unread)
            self._spans.close()
            if self._export and not await trio.to_thread.run_sync(self._export.close):
                self._events.warn("Some spans did not reach the OpenTelemetry collector. The database has every call.")

    def _end(self, span: trace.Span, event: Json, at: int) -> None:
        if self._captures and span.is_recording():
            self._unread.append(_Ended(span, event, at))
        else:
            span.end(at)

    def _add_content(self, ended: Sequence[_Ended]) -> None:
        if not ended:
            return
        with suppress(SQLAlchemyError):
            contents = read_content(self._db, self._at_start, [each.event for each in ended])
            for each, content in zip(ended, contents, strict=True):
                each.span.set_attributes(content)
        for each in ended:
            each.span.end(each.at)
