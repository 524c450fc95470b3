"""Starts an outside agent, with the gateway as its provider and, in the sandbox, as all of its network."""

from __future__ import annotations

import os
import re
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import trio

from workers.gateway.console import Console, Stdin
from workers.gateway.terminal import STDIN, Terminal
from workers.tools import reaper
from workers.tools.processes import REAPER, Lifeline, process_tree
from workers.tools.sandbox import sandboxed
from workers.tools.scope import ToolScope

PLACEHOLDERS = ("prompt", "model", "gateway", "token")
LOOPBACK = "127.0.0.1"
SANDBOX_PORT = 47_100  # each sandbox has a network of its own, so it is always free
SANDBOX_HOME = "/tmp/.agent-home"
PYTHON = Path(os.path.realpath(sys.executable))  # runs the launcher
_LAUNCHER_INSIDE, _REAPER_INSIDE = "/run/agent/launcher.py", "/run/agent/reaper.py"
_OWN_MOUNTS = (
    *("--ro-bind", str(Path(__file__).with_name("launcher.py")), _LAUNCHER_INSIDE),
    *("--ro-bind", REAPER, _REAPER_INSIDE, "--dir", SANDBOX_HOME),
)
_NO_EDITOR = {"GIT_EDITOR": "true", "GIT_SEQUENCE_EDITOR": "true"}  # nobody is there to close one
_PLACEHOLDER = re.compile(r"\$\{(" + "|".join(PLACEHOLDERS) + r")\}")


@dataclass(frozen=True)
class Program:
    """An outside agent that has been found on this machine, and what it is started with."""

    name: str
    argv: Sequence[str]
    env: Mapping[str, str] = field(repr=False)
    scope: ToolScope  # its mounts are the agent's
    model: str
    result: Literal["stdout", "reply"] = "stdout"  # `reply` is for an agent whose stdout is a log
    keys_in_reach: Sequence[str] = field(default=(), repr=False)  # in .env files, which it may load over the token

    @property
    def is_sandboxed(self) -> bool:
        return self.scope.sandbox == "bubblewrap"


class Running(NamedTuple):
    """A program that has been started."""

    process: trio.Process
    listener: socket.socket | None  # on which its requests come, if it got that far
    lifeline: Lifeline


@asynccontextmanager
async def started(program: Program, prompt: str, token: str, console: Console | None) -> AsyncIterator[Running]:
    """Run the program for the block."""
    terminal, process, is_up = console.terminal if console else None, None, trio.Event()

    def was_killed() -> bool:
        return bool(process and (process.returncode or 0) not in range(128))

    async with AsyncExitStack() as stack:
        lifeline = stack.enter_context(closing(Lifeline()))
        streams, seat = _streams(console, terminal), reaper.APART
        if terminal:
            stack.enter_context(terminal.lent(was_killed))
        if terminal and program.is_sandboxed:
            stand_in = await stack.enter_async_context(terminal.stand_in(lifeline, is_up, was_killed))
            streams, seat = dict.fromkeys(streams, stand_in), reaper.OWN
        listener: socket.socket | None = None
        if program.is_sandboxed:
            await trio.to_thread.run_sync(lambda: program.scope.files.all_hidden, abandon_on_cancel=True)
            prefix, descriptors = stack.enter_context(sandboxed(program.scope, _OWN_MOUNTS))
            port, channel = SANDBOX_PORT, lifeline.theirs.fileno()
            # A signal would end bubblewrap and all in it at once, so a second reaper inside takes the orders.
            python, descriptors = (str(PYTHON), "-I", "-S"), [*descriptors, channel]
            prefix += [*python, _LAUNCHER_INSIDE, str(channel), str(port)]
            prefix += [*python, _REAPER_INSIDE, str(channel), "0", seat]
        else:
            listener = stack.enter_context(socket.create_server((LOOPBACK, 0), backlog=1024))
            port, prefix, descriptors = listener.getsockname()[1], [], []
        values = {"prompt": prompt, "model": program.model, "gateway": f"http://{LOOPBACK}:{port}", "token": token}
        env = {name: _filled(value, values) for name, value in program.env.items()}
        async with process_tree(
            [*prefix, *(_filled(word, values) for word in program.argv)],
            cwd=program.scope.files.root,
            env=_of_the_terminal() | env if terminal else env | _NO_EDITOR,
            stdin=streams["stdin"],
            stdout=streams["stdout"],
            stderr=streams["stderr"],
            pass_fds=descriptors,
            lifeline=None if program.is_sandboxed else lifeline,
            shares_terminal=bool(terminal and not program.is_sandboxed),
        ) as process:
            if program.is_sandboxed:
                lifeline.theirs.close()
                if listener := await _receive_listener(lifeline.ours):
                    stack.enter_context(listener)
            is_up.set()
            yield Running(process, listener, lifeline)


def _streams(console: Console | None, terminal: Terminal | None) -> dict[str, int]:
    stdin = STDIN if console and console.stdin is not Stdin.PROMPT else subprocess.PIPE
    stdout, stderr = (terminal.stdout, terminal.stderr) if terminal else (None, console and console.stderr)
    return {"stdin": stdin, "stdout": stdout or subprocess.PIPE, "stderr": stderr or subprocess.PIPE}


def _of_the_terminal() -> dict[str, str]:
    return {name: os.environ[name] for name in ("TERM", "COLORTERM", "NO_COLOR") if name in os.environ}


def _filled(text: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values[found[1]].replace("\0", ""), text)


async def _receive_listener(channel: socket.socket) -> socket.socket | None:
    await trio.lowlevel.wait_readable(channel)
    _, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
    return socket.socket(fileno=descriptors[0]) if descriptors else None
