"""What `orchestrate exec` shares with the worker that runs its command."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Console:
    """Where `orchestrate exec` shows its command's output, and learns how the command ended."""

    stdout: int
    stderr: int
    gives_stdin: bool  # the command reads our stdin, in place of a prompt
    exit_code: int | None = None
    printed: str = ""
    warning: str | None = None  # too important to be left out under --quiet
