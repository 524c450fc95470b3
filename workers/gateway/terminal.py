"""Lends the user's terminal to the command of `orchestrate exec`, and takes it back in the state that it had."""

from __future__ import annotations

import os
import signal
import termios
import tty
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import trio

from workers.runtime.nurseries import background
from workers.tools.processes import Lifeline

STDIN = 0
# What a full-screen program that was killed leaves on: its own screen, a hidden cursor, and reports of keys and mouse.
_RESET = b"\x1b7\x1b[?1049l\x1b[0m\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l\x1b[<u"


@dataclass(frozen=True)
class Terminal:
    """Our own stdout and stderr, of which at least one is a terminal."""

    stdout: int | None  # None if the command's output must come through us
    stderr: int
    pause_progress: Callable[[], AbstractContextManager[None]]

    @property
    def screen(self) -> int:
        return self.stdout or self.stderr

    @property
    def is_whole(self) -> bool:
        """Whether all three streams are a terminal, and no other job has it."""
        with suppress(OSError):
            return bool(self.stdout) and os.isatty(self.stderr) and os.tcgetpgrp(STDIN) == os.getpgrp()
        return False

    @contextmanager
    def lent(self, was_killed: Callable[[], bool]) -> Iterator[None]:
        """Ctrl-C and Ctrl-\\ are the command's to act on. Unlike SIG_IGN, a handler is not inherited."""
        with self.pause_progress(), ExitStack() as stack:
            for number in (signal.SIGINT, signal.SIGQUIT):
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: None))
            modes = termios.tcgetattr(self.screen)
            try:
                yield
            finally:
                with suppress(OSError, termios.error):  # it has been closed
                    if termios.tcgetattr(self.screen) != modes:
                        termios.tcsetattr(self.screen, termios.TCSANOW, modes)
                        write_all(self.screen, _RESET if was_killed() else b"")
                    # These wrap unless the cursor is at the margin, so that we write over no unfinished line.
                    write_all(self.screen, b" " * os.get_terminal_size(self.screen).columns + b"\r")

    @asynccontextmanager
    async def stand_in(
        self, lifeline: Lifeline, is_up: trio.Event, was_killed: Callable[[], bool]
    ) -> AsyncIterator[int]:
        """A pseudo-terminal for the sandbox, which could type commands into the user's shell through the real one."""
        ours, theirs = os.openpty()
        modes = termios.tcgetattr(STDIN)
        termios.tcsetattr(theirs, termios.TCSANOW, modes)
        async with trio.lowlevel.FdStream(ours) as stream:
            try:
                self._copy_size(ours)
                tty.setraw(STDIN, termios.TCSANOW)
                async with background() as relays:
                    relays.start_soon(_pass_on_keys, stream)
                    relays.start_soon(self._show, stream)
                    relays.start_soon(self._follow_size, ours)
                    relays.start_soon(self._follow_stops, lifeline, is_up, ours, modes)
                    yield theirs
            finally:
                with suppress(OSError, termios.error):
                    while rest := _read_now(ours):
                        write_all(self.screen, rest)
                    if termios.tcgetattr(theirs) != modes and was_killed():
                        write_all(self.screen, _RESET)
                    termios.tcsetattr(STDIN, termios.TCSANOW, modes)
                os.close(theirs)

    async def _show(self, stream: trio.lowlevel.FdStream) -> None:
        async for output in stream:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(write_all, self.screen, output)

    async def _follow_size(self, pseudo: int) -> None:
        with trio.open_signal_receiver(signal.SIGWINCH) as changes:
            async for _ in changes:
                self._copy_size(pseudo)

    async def _follow_stops(self, lifeline: Lifeline, is_up: trio.Event, pseudo: int, modes: list[Any]) -> None:
        """Ctrl-Z stops the program inside, and so must stop the job that the user's shell knows."""
        await is_up.wait()
        while await lifeline.next_stop():
            termios.tcsetattr(STDIN, termios.TCSANOW, modes)
            os.kill(0, signal.SIGTSTP)
            tty.setraw(STDIN, termios.TCSANOW)
            self._copy_size(pseudo)
            lifeline.continue_program()

    def _copy_size(self, pseudo: int) -> None:
        with suppress(termios.error):
            termios.tcsetwinsize(pseudo, termios.tcgetwinsize(self.screen))


async def _pass_on_keys(stream: trio.lowlevel.FdStream) -> None:
    with suppress(OSError, trio.BrokenResourceError):  # the terminal has been closed
        while True:
            await trio.lowlevel.wait_readable(STDIN)
            if not (keys := os.read(STDIN, 4096)):
                return
            await stream.send_all(keys)


def _read_now(descriptor: int) -> bytes:
    with suppress(BlockingIOError):
        return os.read(descriptor, 1 << 16)
    return b""


def write_all(descriptor: int, data: bytes | bytearray) -> None:
    with suppress(OSError):  # a reader may leave when it has seen enough
        while data:
            data = data[os.write(descriptor, data) :]
