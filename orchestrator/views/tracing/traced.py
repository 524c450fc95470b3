"""Decides whether a run is traced. OpenTelemetry is imported only if it is."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from orchestrator.lifecycle.run import Observer, TaskRun
from orchestrator.options import Options
from orchestrator.result import Result
from orchestrator.views.tracing.settings import exporter_names, program_traces, setting
from workers.runtime.extras import needs_extra

if TYPE_CHECKING:
    from orchestrator.views.tracing.session import Session

Job = Callable[[Options, Sequence[Observer]], Awaitable[Result]]


async def traced(job: Job, options: Options, observers: Sequence[Observer] = ()) -> Result:
    """Run the job, with spans if the environment or the calling program asks for them."""
    if setting("OTEL_SDK_DISABLED") == "true" or not (exporter_names() or program_traces()):
        return await job(options, observers)
    session: Session | None = None

    def on_start(task_run: TaskRun) -> None:
        nonlocal session
        session = _open_session(task_run)

    async def follow(_: TaskRun) -> None:
        if session:
            await session.follow()

    try:
        return await job(options, [*observers, Observer(on_start, follow)])
    finally:
        if session:
            await session.close()


def _open_session(task_run: TaskRun) -> Session | None:
    """OTEL_* is often set for other programs, so a task is not refused for it."""
    try:
        from orchestrator.views.tracing.session import Session

        return Session(task_run)
    except Exception as error:
        why = needs_extra("tracing", "otel") if isinstance(error, ImportError) else str(error)
        task_run.events.warn(f"OTEL_* asks for traces, but none are sent: {why}")
        return None
