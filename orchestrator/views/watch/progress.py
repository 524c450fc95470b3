"""How the command shows a task's progress on stderr."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import trio

from orchestrator.events import new_event
from orchestrator.lifecycle.snapshot import Snapshot
from orchestrator.result import Result
from orchestrator.store.database import utc_now
from orchestrator.text.terminal import printable
from orchestrator.views.watch.digest import EventDigest, FilesOf, progress_line
from orchestrator.views.watch.stderr import Stderr, capture
from orchestrator.views.watch.summary import ResumeInfo, resume_command, summary_lines
from workers.models.messages import Json

FIRST_PAUSE, LONGEST_PAUSE = 5.0, 300.0  # seconds between counts


class Progress:
    """Shows nothing but errors, as `--quiet` asks."""

    def __init__(self, stderr: Stderr) -> None:
        self.stderr = stderr
        self._held_back: list[str] | None = None  # while a person is being asked something

    def expect(self, intents: int, files_of: FilesOf) -> None:
        """Be told, as the task starts, how many intents it has and where to look up their files."""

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
    """Progress as a line of text for each change of state or, with many intents, a count now and then."""

    def __init__(self, stderr: Stderr) -> None:
        super().__init__(stderr)
        self._started = False
        self._digest = EventDigest()

    def expect(self, intents: int, files_of: FilesOf) -> None:
        self._digest.expect(intents, files_of)

    def on_event(self, event: Json) -> None:
        self._started |= event["kind"] == "task_started"
        if event["kind"] == "warning" and not self._started:  # the first line has the task's id
            self.say(f"task {event['task_id']}: warning: {printable(event['message'])}")
        else:
            for line in self._digest.lines(event):
                self.say(line)

    async def follow(self, snapshot: Callable[[], Snapshot]) -> None:
        pause = FIRST_PAUSE
        while True:
            await trio.sleep(pause)
            if self._digest.is_brief:
                self.say(progress_line(snapshot()))
                pause = min(pause * 1.25, LONGEST_PAUSE)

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
