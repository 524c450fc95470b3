"""What `orchestrate exec` shares with the worker that runs its command."""

from __future__ import annotations

import fcntl
import os
import select
import termios
from dataclasses import dataclass
from enum import StrEnum

from workers.gateway.terminal import Terminal

STDERR = 2
GRACE_SECONDS = 25.0  # service managers commonly allow 30 s after SIGTERM


class Stdin(StrEnum):
    """What the command reads. The values are stored."""

    PROMPT = "prompt"
    PIPED = "piped"  # our stdin, which brings it input
    INHERITED = "inherited"  # our stdin, which is a terminal or empty


@dataclass
class Console:
    """Where `orchestrate exec` shows its command's output, and learns how the command ended."""

    stdin: Stdin
    stdout: int | None = None  # a resume prints the result instead
    stderr: int | None = None
    terminal: Terminal | None = None  # once the command is to have it
    exit_code: int | None = None
    printed: str = ""
    warning: str | None = None  # too important to be left out under --quiet

    def accept(self, terminal: Terminal | None, is_sandboxed: bool) -> None:
        """A command that has no prompt gets the terminal. The sandbox can be given only the whole of one."""
        if terminal and self.stdin is not Stdin.PROMPT and (terminal.is_whole or not is_sandboxed):
            self.terminal = terminal
            self.stdout = terminal.stderr if self.stdout == STDERR else self.stdout


def own_stdin() -> Stdin:
    """Whether this process's stdin has input, or may yet get some, found without reading any."""
    try:
        is_at_end = select.select([0], [], [], 0)[0] and not any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:  # such as /dev/null
        return Stdin.INHERITED
    return Stdin.INHERITED if is_at_end or os.isatty(0) else Stdin.PIPED
