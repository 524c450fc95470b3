"""Child processes that cannot be left behind, and their output in bounded memory."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import trio

_REAPER = str(Path(__file__).with_name("reaper.py"))
_HARMLESS_VARIABLES = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER")
_KILL_SECONDS = 3.0


def minimal_environment(env: Mapping[str, str]) -> dict[str, str]:
    """Return the few variables that a program needs to run. No key is among them."""
    kept = {name: value for name in _HARMLESS_VARIABLES if (value := env.get(name) or os.environ.get(name))}
    return {"PATH": os.defpath, "LANG": "C.UTF-8"} | kept


@asynccontextmanager
async def process_tree(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: int = subprocess.DEVNULL,
    stderr: int = subprocess.STDOUT,
    pass_fds: Sequence[int] = (),
    grace: float = 0,
) -> AsyncIterator[trio.Process]:
    """Run a program under the reaper. When the block ends, however it ends, all that the program started is dead."""
    lifeline, held = os.pipe()
    try:
        process = await trio.lowlevel.open_process(
            [sys.executable, "-I", "-S", _REAPER, str(lifeline), str(grace), *argv],
            cwd=cwd,
            env=env,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            pass_fds=(lifeline, *pass_fds),
            start_new_session=True,  # away from the terminal and its Ctrl-C
        )
    except BaseException:
        os.close(held)
        raise
    finally:
        os.close(lifeline)
    try:
        yield process
    finally:
        os.close(held)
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
