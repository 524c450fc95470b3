"""Keeps the number of workers within this process's limit on open files, since each call in flight has a socket."""

from __future__ import annotations

import os
import resource
from contextlib import suppress

from orchestrator.compile.compiled_task import CompiledTask
from workers.documents.decoding import Warn
from workers.tools.base import Effect

SPARE = 16  # for the database, the planner, name look-ups and late imports
FOR_A_COMMAND = 6  # its pipes, and its copies of them while it starts


def raise_limit() -> int | None:
    """Raise the soft limit, usually 1,024 or 256, as far as is allowed. Returns it, or None if there is none."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    if 0 < soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
    return None if soft == resource.RLIM_INFINITY else soft


def files_a_worker(compiled: CompiledTask) -> int:
    """A socket to each model, which stays open between calls, and what its tools open meanwhile."""
    tools = compiled.toolbox.tools
    sockets = len({(model.base_url, model.name) for plan in compiled.plans.values() for model in plan.model.chain})
    if compiled.agents:  # its calls come in on one socket and go out on another, and it may make several at once
        return FOR_A_COMMAND + 4 * (sockets + 1)
    if any(Effect.SHELL in tool.effects for tool in tools):
        return sockets + FOR_A_COMMAND
    return sockets + 2 if tools else sockets


def fit_concurrency(wanted: int, files_each: int, warn: Warn) -> int:
    """The most workers, up to `wanted`, that the limit has room for. One is always allowed to try."""
    if (limit := raise_limit()) is None:
        return wanted
    reserved = SPARE
    with suppress(OSError):
        reserved += len(os.listdir("/dev/fd"))
    fitting = max((limit - reserved) // files_each, 1)
    if fitting < wanted:
        warn(
            f"The limit of {limit:,} open files leaves room for {fitting:,} of the {wanted:,} workers at once. "
            f"Raise the hard limit (`ulimit -Hn`) to {reserved + wanted * files_each:,} for all of them."
        )
    return min(fitting, wanted)
