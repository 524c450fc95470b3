"""How the command shows a task's progress on stderr."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from orchestrator.events import new_event
from orchestrator.lifecycle.snapshot import Snapshot
from orchestrator.result import Result
from orchestrator.store.database import utc_now
from orchestrator.text.terminal import printable
from orchestrator.text.wording import label_of
from orchestrator.views.watch.lines import line_of
from orchestrator.views.watch.stderr import Stderr, capture
from orchestrator.views.watch.summary import ResumeInfo, resume_command, summary_lines
from workers.models.messages import Json


class Progress:
    """Shows nothing but errors, as `--quiet` asks."""

    def __init__(self, stderr: Stderr) -> None:
        self.stderr = stderr
        self._held_back: list[str] | None = None  # while a person is being asked something

    def on_event(self, event: Json) -> None:
        pass

    def on_output(self, line: str) -> None:
        """Show a line that a tool or a library printed."""

    def capturing(self) -> AbstractContextManager[None]:
        return capture(self.on_output)

    async def follow(self, snapshot: Callable[[], Snapshot]) -> None:
        """Runs beside the task, and is cancelled at its end."""

    def error(self, message: str) -> None:
        self.say(f"error: {printable(message)}")

    def summary(self, result: Result, resume_info: ResumeInfo) -> None:
        for message in filter(None, (result.error, result.output_error)):
            self.error(message)

    def abandoned(self, task_id: str, resume_info: ResumeInfo) -> None:
        """Say how to go on, when the process is about to exit with no summary."""

    def say(self, line: str) -> None:
        if (held_back := self._held_back) is None:
            self._print(line)
        else:
            held_back.append(line)

    @contextmanager
    def paused(self) -> Iterator[None]:
        held_back: list[str] = []
        self._held_back = held_back
        try:
            yield
        finally:
            self._held_back = None
            for line in held_back:
                self._print(line)

    def _print(self, line: str) -> None:
        self.stderr.write(line + "\n")


class PlainLines(Progress):
    """Progress as a line of text for each change of state."""

    def __init__(self, stderr: Stderr) -> None:
        super().__init__(stderr)
        self._started = False
        self._turns_of_partial: dict[str, int] = {}

    def on_event(self, event: Json) -> None:
        self._started |= event["kind"] == "task_started"
        if event["kind"] == "warning" and not self._started:  # the first line has the task's id
            self.say(f"task {event['task_id']}: warning: {printable(event['message'])}")
        elif event["kind"] == "intent_ended" and self._made_no_call(event):  # its totals again would read as a new cost
            self.say(f"{label_of(event['intent_id'])} could not go on, and spent nothing more")
        elif line := line_of(event):
            self.say(line)

    def _made_no_call(self, ended: Json) -> bool:
        if ended["status"] != "partial":
            return False
        before = self._turns_of_partial.get(ended["intent_id"])
        self._turns_of_partial[ended["intent_id"]] = ended["turns"]
        return bool(before == ended["turns"])

    def on_output(self, line: str) -> None:
        self.say(printable(line))

    def summary(self, result: Result, resume_info: ResumeInfo) -> None:
        self.say("\n".join(["", *summary_lines(result, resume_info)]))

    def abandoned(self, task_id: str, resume_info: ResumeInfo) -> None:
        self._print(f"\nStopped at once. To go on: {resume_command(task_id, resume_info)}")


class JsonLines(Progress):
    """Progress as a line of JSON for each event, as `--events` asks."""

    def __init__(self, stderr: Stderr) -> None:
        super().__init__(stderr)
        self._task_id: str | None = None

    def on_event(self, event: Json) -> None:
        self._task_id = event["task_id"]
        self.say(json.dumps(event))

    def on_output(self, line: str) -> None:
        self.say(json.dumps(new_event("output", self._task_id, utc_now(), {"text": line})))

    def error(self, message: str) -> None:
        self.say(json.dumps(new_event("error", self._task_id, utc_now(), {"message": message})))
