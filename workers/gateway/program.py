"""Starts an outside agent, with the gateway as its provider and, in the sandbox, as all of its network."""

from __future__ import annotations

import os
import re
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import trio

from workers.gateway.console import Console, Stdin
from workers.tools.processes import process_tree
from workers.tools.sandbox import sandboxed
from workers.tools.scope import ToolScope

PLACEHOLDERS = ("prompt", "model", "gateway", "token")
LOOPBACK = "127.0.0.1"
SANDBOX_PORT = 47_100  # each sandbox has a network of its own, so it is always free
SANDBOX_HOME = "/tmp/.agent-home"
PYTHON = Path(os.path.realpath(sys.executable))  # runs the launcher
_LAUNCHER_INSIDE = "/run/agent/launcher.py"
_OWN_MOUNTS = ("--ro-bind", str(Path(__file__).with_name("launcher.py")), _LAUNCHER_INSIDE, "--dir", SANDBOX_HOME)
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


@asynccontextmanager
async def started(
    program: Program, prompt: str, token: str, console: Console | None
) -> AsyncIterator[tuple[trio.Process, socket.socket | None]]:
    """Run the program for the block, and yield it with the socket on which its requests come, if it got that far."""
    with ExitStack() as stack:
        listener: socket.socket | None = None
        if program.is_sandboxed:
            await trio.to_thread.run_sync(lambda: program.scope.files.all_hidden, abandon_on_cancel=True)
            ours, theirs = (stack.enter_context(end) for end in socket.socketpair())
            prefix, descriptors = stack.enter_context(sandboxed(program.scope, _OWN_MOUNTS))
            port, descriptors = SANDBOX_PORT, [*descriptors, theirs.fileno()]
            prefix += [str(PYTHON), "-I", "-S", _LAUNCHER_INSIDE, str(theirs.fileno()), str(port)]
        else:
            listener = stack.enter_context(socket.create_server((LOOPBACK, 0), backlog=1024))
            port, prefix, descriptors = listener.getsockname()[1], [], []
        values = {"prompt": prompt, "model": program.model, "gateway": f"http://{LOOPBACK}:{port}", "token": token}
        env = {name: _filled(value, values) for name, value in program.env.items()}
        async with process_tree(
            [*prefix, *(_filled(word, values) for word in program.argv)],
            cwd=program.scope.files.root,
            env=env,
            stdin=0 if console and console.stdin is not Stdin.PROMPT else subprocess.PIPE,
            stderr=console.stderr if console and console.stderr else subprocess.PIPE,
            pass_fds=descriptors,
        ) as process:
            if program.is_sandboxed:
                theirs.close()
                if listener := await _receive_listener(ours):
                    stack.enter_context(listener)
            yield process, listener


def _filled(text: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values[found[1]].replace("\0", ""), text)


async def _receive_listener(channel: socket.socket) -> socket.socket | None:
    await trio.lowlevel.wait_readable(channel)
    _, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
    return socket.socket(fileno=descriptors[0]) if descriptors else None
