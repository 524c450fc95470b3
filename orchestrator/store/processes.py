"""Names a process in a row, and tells whether a named one is known to have ended."""

from __future__ import annotations

import os
import socket


def process_name() -> str:
    return f"{os.getpid()}@{socket.gethostname()}"


def has_ended(name: str) -> bool:
    """True only for a process of this machine that is gone. Nothing can be said of another machine's."""
    pid, _, host = name.partition("@")
    if host != socket.gethostname():
        return False
    try:
        os.kill(int(pid), 0)  # signal 0 only looks
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
