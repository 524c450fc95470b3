"""Stops a run in good order at any moment, for a signal or a cancellation."""

from __future__ import annotations

from collections.abc import Mapping

import trio

from budgets.errors import ConfigError
from budgets.parsing import parse_limit
from orchestrator.lifecycle.run import Observer, TaskRun
from workers.gateway.console import GRACE_SECONDS

GRACE_VARIABLE = "ORCHESTRATE_GRACE_SECONDS"


def grace_seconds(flag: str | None, env: Mapping[str, str]) -> float:
    """How long calls in flight get to come in after SIGTERM."""
    place, text = ("--grace", flag) if flag is not None else (GRACE_VARIABLE, env.get(GRACE_VARIABLE) or None)
    try:
        return GRACE_SECONDS if text is None else parse_limit("seconds", text)
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None


class Interrupter:
    """Interrupts a run, whether it is still being prepared or under way. Run it in `scope`, with `observer`."""

    def __init__(self) -> None:
        self.scope = trio.CancelScope()
        self.task_run: TaskRun | None = None
        self.observer = Observer(self._on_start, lambda _: trio.sleep_forever())

    def interrupt(self, grace: float) -> None:
        """Send no more requests, and give those in flight so many seconds."""
        if self.task_run:
            self.task_run.interrupt(grace)
        else:
            self.scope.cancel()  # nothing has been spent, so there is nothing to wait for

    def _on_start(self, task_run: TaskRun) -> None:
        self.task_run = task_run
        if self.scope.cancel_called:
            task_run.interrupt(0)
