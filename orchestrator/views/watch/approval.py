"""Asks the person at the terminal whether a tool may run."""

from __future__ import annotations

import json
import os
import termios
from contextlib import suppress
from functools import partial

import trio

from orchestrator.views.watch.progress import Progress
from workers.metering.task_context import Approver
from workers.models.messages import Json

STDIN = 0


def terminal_approver(progress: Progress) -> Approver | None:
    """A function that asks at the terminal, or None if there is no terminal."""
    return partial(_ask, progress) if progress.stderr.is_terminal and os.isatty(STDIN) else None


def describe_call(name: str, arguments: Json) -> list[str]:
    """The lines that show a call whole. Values are indented, so that none can pose as the question."""
    lines = [f"A worker wants to call {name}{' with:' if arguments else ', with no arguments.'}"]
    for key, value in arguments.items():
        if isinstance(value, str) and "\n" in value:
            lines += [f"  {key}:", *(f"    | {line}" for line in value.split("\n"))]
        else:
            lines.append(f"  {key}: {json.dumps(value, ensure_ascii=False)}")
    return [_visible(line) for line in lines]


def _visible(text: str) -> str:
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


async def _ask(progress: Progress, name: str, arguments: Json) -> bool:
    stderr = progress.stderr
    if stderr.in_background:  # reading would suspend the whole process, with its calls in flight
        progress.error(f"{name} was refused, since a job in the background cannot ask for approval.")
        return False
    lines, (columns, rows) = describe_call(name, arguments), stderr.size()
    height = sum(len(line) // columns + 1 for line in lines)
    scrolled = f" (its arguments take {height:,} lines: scroll up)" if height >= rows else ""
    with progress.paused():
        with suppress(termios.error):
            termios.tcflush(STDIN, termios.TCIFLUSH)  # what was typed before the question does not answer it
        stderr.write("\n".join(["", *lines, f"Allow {_visible(name)}{scrolled}? [y/N] "]))
        typed = b""
        try:
            typed = await _read_line()
        finally:
            if not typed.endswith(b"\n"):
                stderr.write("\nNo answer, so it was not run.\n")
    return typed.endswith(b"\n") and typed.strip().lower() in (b"y", b"yes")


async def _read_line() -> bytes:
    """Read a line from the terminal. It lacks its line break if the input ended first."""
    typed = b""
    with suppress(OSError):
        while not typed.endswith(b"\n"):
            await trio.lowlevel.wait_readable(STDIN)
            if not (more := os.read(STDIN, 1024)):
                break
            typed += more.replace(b"\r", b"\n")
    return typed
