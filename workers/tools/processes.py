"""Child processes that cannot be left behind, and their output in bounded memory."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from workers.tools import reaper

REAPER = reaper.__file__
_HARMLESS_VARIABLES = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER")
_KILL_SECONDS = 3.0


def minimal_environment(env: Mapping[str, str]) -> dict[str, str]:
    """Return the few variables that a program needs to run. No key is among them."""
    kept = {name: value for name in _HARMLESS_VARIABLES if (value := env.get(name) or os.environ.get(name))}
    return {"PATH": os.defpath, "LANG": "C.UTF-8"} | kept


class Lifeline:
    """A pair of sockets to a reaper. It carries the reaper's orders, and its closing ends the program."""

    def __init__(self) -> None:
        self.ours, self.theirs = socket.socketpair()

    def terminate(self) -> None:
        """Send SIGTERM to all that the program has started. The reaper then lasts until each has ended."""
        self._send(reaper.TERMINATE)

    def continue_program(self) -> None:
        self._send(reaper.CONTINUE)

    async def next_stop(self) -> bool:
        """Wait until a program that has a terminal of its own is suspended. Returns False once it has ended."""
        with suppress(OSError, trio.ClosedResourceError):
            await trio.lowlevel.wait_readable(self.ours)
            return bool(self.ours.recv(1))
        return False

    def close(self) -> None:
        self.ours.close()
        self.theirs.close()

    def _send(self, order: bytes) -> None:
        with suppress(OSError):  # it has ended
            self.ours.send(order)


@asynccontextmanager
async def process_tree(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: int = subprocess.DEVNULL,
    stdout: int = subprocess.PIPE,
    stderr: int = subprocess.STDOUT,
    pass_fds: Sequence[int] = (),
    grace: float = 0,
    lifeline: Lifeline | None = None,
    shares_terminal: bool = False,
) -> AsyncIterator[trio.Process]:
    """Run a program under the reaper. When the block ends, however it ends, all that the program started is dead."""
    lifeline, seat = lifeline or Lifeline(), reaper.SHARED if shares_terminal else reaper.APART
    try:
        process = await trio.lowlevel.open_process(
            [sys.executable, "-I", "-S", REAPER, str(lifeline.theirs.fileno()), str(grace), seat, *argv],
            cwd=cwd,
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=(lifeline.theirs.fileno(), *pass_fds),
            start_new_session=not shares_terminal,  # away from the terminal and its Ctrl-C
        )
    except BaseException:
        lifeline.close()
        raise
    lifeline.theirs.close()
    try:
        yield process
    finally:
        lifeline.close()
        with trio.CancelScope(shield=True):
            if process.stdin:
                await process.stdin.aclose()
            with trio.move_on_after(grace + _KILL_SECONDS):
                await process.wait()
            process.kill()
            for stream in filter(None, (process.stdout, process.stderr)):
                await stream.aclose()


class HeadAndTail:
    """A HeadAndTail keeps the start and the end of a stream of any length."""

    def __init__(self, each_end: int) -> None:
        self._each_end = each_end
        self._kept = bytearray()
        self.dropped = 0

    async def drain(self, stream: trio.abc.ReceiveStream) -> None:
        async for chunk in stream:
            self.add(chunk)

    def add(self, chunk: bytes | bytearray) -> None:
        self._kept += chunk
        if (excess := len(self._kept) - 2 * self._each_end) > 0:
            del self._kept[self._each_end : self._each_end + excess]
            self.dropped += excess

    @property
    def text(self) -> str:
        gap = f"\n[{self.dropped:,} bytes left out]\n" if self.dropped else ""
        return (self._kept[: self._each_end] + gap.encode() + self._kept[self._each_end :]).decode(errors="replace")
