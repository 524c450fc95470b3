"""Offers the terminal, on which progress is shown, to the command of `orchestrate exec`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from orchestrator.views.watch.progress import Progress
from orchestrator.views.watch.stderr import STDOUT
from workers.gateway.terminal import Terminal


def terminal_to_lend(progress: Progress, stdout_is_ours: bool) -> Terminal | None:
    """None if there is no terminal. Call it before progress takes over stdout."""

    @contextmanager
    def paused() -> Iterator[None]:
        with progress.paused():
            progress.stderr.drain()
            yield

    stderr, stdout = progress.stderr, os.dup(STDOUT) if os.isatty(STDOUT) and not stdout_is_ours else None
    if not (stdout or stderr.is_terminal):
        return None
    return Terminal(stdout, stderr.descriptor, paused if stderr.is_terminal else nullcontext)
