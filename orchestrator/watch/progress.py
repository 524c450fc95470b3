"""How the command shows a task's progress on stderr."""

from __future__ import annotations

import json
import sys
from collections.abc import Awaitable, Callable

from orchestrator.execution import Execution
from orchestrator.result import Result
from orchestrator.terminal import printable
from workers.messages import Json


class Progress:
    """Shows nothing but errors."""

    def on_event(self, event: Json) -> None:
        pass

    async def follow(self, execution: Execution) -> None:
        """Runs beside the task, and is cancelled at its end."""

    def approver(self) -> Callable[[str, Json], Awaitable[bool]] | None:
        return None

    def error(self, message: str) -> None:
        print(f"error: {printable(message)}", file=sys.stderr)

    def summary(self, result: Result, database: str | None) -> None:
        if result.error:
            self.error(result.error)


class JsonLines(Progress):
    def on_event(self, event: Json) -> None:
        print(json.dumps(event), file=sys.stderr, flush=True)


def choose_progress(*, events: bool, quiet: bool) -> Progress:
    return JsonLines() if events else Progress()
