"""The command's stderr. Writing to it never blocks and never fails, whatever becomes of its reader."""

from __future__ import annotations

import os
import select
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue

GATHER_SECONDS = 0.02  # between writes, so that a busy task wakes the thread seldom
LONGEST_LINE = 65_536
STDOUT, STDERR = 1, 2


def open_missing_streams() -> None:
    """Point closed streams at /dev/null. After `2>&-`, the database could otherwise become stderr."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


class Stderr:
    """Writes to stderr from a thread, so that a full pipe or a Ctrl-S holds up no call and no deadline."""

    def __init__(self) -> None:
        self.descriptor = os.dup(STDERR)  # `capture` takes over the original
        self.is_terminal = os.isatty(self.descriptor)
        self.encoding = sys.stderr.encoding
        self._queue: SimpleQueue[str | threading.Event] = SimpleQueue()  # safe in a signal handler too
        threading.Thread(target=self._keep_writing, name="stderr", daemon=True).start()

    def write(self, text: str) -> None:
        self._queue.put(text)

    def drain(self, timeout: float | None = None) -> None:
        written = threading.Event()
        self._queue.put(written)
        written.wait(timeout)

    @property
    def is_behind(self) -> bool:
        return not self._queue.empty()

    @property
    def in_background(self) -> bool:
        """Whether another job has the terminal."""
        try:
            return os.tcgetpgrp(self.descriptor) not in (0, os.getpgrp())
        except OSError:
            return False

    def size(self) -> tuple[int, int]:
        """Columns and rows."""
        columns = rows = 0
        with suppress(OSError):
            columns, rows = os.get_terminal_size(self.descriptor)
        return columns or 80, rows or 24

    def _keep_writing(self) -> None:
        while True:
            items = [self._queue.get()]
            items += [self._queue.get() for _ in range(self._queue.qsize())]
            with suppress(OSError):  # nobody is reading any more
                self._send("".join(item for item in items if isinstance(item, str)).encode(self.encoding, "replace"))
            waiters = [item for item in items if not isinstance(item, str)]
            for waiter in waiters:
                waiter.set()
            if not waiters:
                time.sleep(GATHER_SECONDS)

    def _send(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self.descriptor, data) :]
            except BlockingIOError:  # another program made the shared pipe non-blocking
                select.select([], [self.descriptor], [])


@contextmanager
def capture(on_line: Callable[[str], None]) -> Iterator[None]:
    """Hand over, on another thread, each line that tools, libraries and their children print to stdout or stderr."""
    source, sink = os.pipe()

    def read() -> None:
        with open(source, errors="replace") as lines:
            while line := lines.readline(LONGEST_LINE):
                on_line(line.removesuffix("\n"))

    reader = threading.Thread(target=read, name="capture", daemon=True)
    reader.start()
    try:
        with diverted(STDOUT, sink), diverted(STDERR, sink):
            yield
    finally:
        os.close(sink)
        reader.join(0.5)  # a child that outlives its tool keeps the pipe open


@contextmanager
def diverted(descriptor: int, to: int) -> Iterator[None]:
    original = os.dup(descriptor)
    os.dup2(to, descriptor)
    try:
        yield
    finally:
        for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
            with suppress(OSError, ValueError):
                stream.flush()
        os.dup2(original, descriptor)
        os.close(original)
