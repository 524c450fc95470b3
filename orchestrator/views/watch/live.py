"""The live view: a picture at the foot of the terminal, under the lines that stay."""

from __future__ import annotations

import io
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import trio
from rich.console import Console
from rich.text import Text

from orchestrator.lifecycle.snapshot import Snapshot
from orchestrator.views.watch.frame import draw_frame
from orchestrator.views.watch.progress import PlainLines
from orchestrator.views.watch.stderr import STDERR, STDOUT, Stderr, capture, diverted
from orchestrator.views.watch.summary import ResumeInfo
from orchestrator.views.watch.trouble import Trouble
from workers.models.messages import Json

REFRESH_SECONDS = 0.25
LASTING_KINDS = ("task_started", "phase", "fallback", "warning")
# Each picture hides the cursor and stops wrapping, and undoes both in the same write. So however the process
# ends or is suspended, even by SIGKILL, it leaves the terminal as it found it.
BEGIN, END = "\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h"
CLEAR_LINE, CLEAR_BELOW = "\x1b[2K", "\x1b[J"


class LiveView(PlainLines):
    """Progress on a terminal: a picture that is redrawn, under lines for warnings and failures."""

    def __init__(self, stderr: Stderr) -> None:
        super().__init__(stderr)
        colours = None if os.environ.get("NO_COLOR") else "standard"
        self._console = Console(file=io.StringIO(), force_terminal=True, color_system=colours)  # type: ignore[arg-type]
        self._on_screen: list[int] = []  # the width of each line of the picture
        self._screen = threading.RLock()  # captured output comes from another thread
        self._last_tools: dict[str, str] = {}  # by intent id, and "" for the planner
        self._trouble = Trouble()
        signal.signal(signal.SIGCONT, lambda *_: self._on_screen.clear())  # the shell has written below it

    def on_event(self, event: Json) -> None:
        kind = event["kind"]
        self._trouble.on_event(event, time.monotonic())
        if kind == "tool":
            self._last_tools[event["intent_id"] or ""] = event["name"]
        elif kind == "intent_ended":
            self._last_tools.pop(event["intent_id"], None)
        if kind in LASTING_KINDS or (kind == "intent_ended" and event["status"] == "failed"):
            super().on_event(event)
        if not self._started:
            self.stderr.drain(REFRESH_SECONDS)  # a progress bar may follow at once, and it does not queue

    def capturing(self) -> AbstractContextManager[None]:
        """Until the view starts, the terminal is left to a download's progress bar."""
        return diverted(STDOUT, STDERR)

    async def follow(self, snapshot: Callable[[], Snapshot]) -> None:
        tick = 0
        try:
            with capture(self.on_output):
                while True:
                    if self._held_back is None and not (self.stderr.is_behind or self.stderr.in_background):
                        columns, rows = self.stderr.size()
                        # A full line would wrap on some terminals, and the cursor needs a row below the picture.
                        size = max(columns - 1, 1), rows - 1
                        self._show(
                            draw_frame(snapshot(), self._last_tools, self._trouble, time.monotonic(), tick, *size)
                        )
                        tick += 1
                    await trio.sleep(REFRESH_SECONDS if tick else REFRESH_SECONDS / 5)
        finally:
            self._erase()

    @contextmanager
    def paused(self) -> Iterator[None]:
        with super().paused():
            self._erase()
            yield

    def abandoned(self, task_id: str, resume_info: ResumeInfo) -> None:
        self.stderr.write(END)
        super().abandoned(task_id, resume_info)

    def _print(self, line: str) -> None:
        with self._screen:
            self._erase()
            super()._print(line)

    def _show(self, lines: Sequence[Text]) -> None:
        picture = "".join(f"{CLEAR_LINE}{self._styled(line)}\n" for line in lines)
        with self._screen:
            self.stderr.write(f"{BEGIN}{self._to_top()}{picture}{CLEAR_BELOW}{END}")
            self._on_screen = [line.cell_len for line in lines]

    def _styled(self, line: Text) -> str:
        with self._console.capture() as captured:
            self._console.print(line, soft_wrap=True, end="")
        return captured.get()

    def _erase(self) -> None:
        with self._screen:
            if self._on_screen and not self.stderr.in_background:
                self.stderr.write(self._to_top() + CLEAR_BELOW)
            self._on_screen = []

    def _to_top(self) -> str:
        """The codes that move the cursor to the picture's top, counting lines that a narrowed terminal folded."""
        columns, _ = self.stderr.size()
        rows = sum(max(-(-width // columns), 1) for width in self._on_screen)
        return f"\r\x1b[{rows}A" if rows else "\r"
