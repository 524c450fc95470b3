"""`orchestrate worker`"""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.flags import GraceOption
from orchestrator.cli.output import DatabaseOption, opened
from orchestrator.text.terminal import printable

EXIT_SIGNALLED = 128


def worker_command(
    temporal: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The Temporal server, such as localhost:7233.", show_default=False)
    ],
    concurrency: Annotated[int, typer.Option(metavar="N", min=1, help="The most intents to run at once.")] = 16,
    grace: GraceOption = None,
    database: DatabaseOption = None,
) -> None:
    """Serve the intents of runs that use --temporal, until stopped."""
    import trio

    from orchestrator.fleet import require_fleet
    from orchestrator.lifecycle.interrupt import grace_seconds
    from orchestrator.store.urls import database_url, parse_url
    from orchestrator.task.variables import read_env

    url, seconds = database_url(database, read_env(Path())), grace_seconds(grace, os.environ)
    require_fleet(postgres=parse_url(url).drivername != "sqlite")
    from orchestrator.fleet.service import serve

    async def serve_until_signalled() -> None:
        token, stop = trio.lowlevel.current_trio_token(), trio.Event()
        received: list[int] = []

        def stopping() -> None:
            _say("Stopping: calls in flight settle, and intents go to other workers. A second signal exits at once.")
            stop.set()

        def handle(number: int, _: object) -> None:
            if received:
                os._exit(EXIT_SIGNALLED + number)
            received.append(number)
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(stopping)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, handle)
        await serve(db, temporal, concurrency, seconds, stop, _say)

    with opened(url, create=True) as db:
        trio.run(serve_until_signalled)


def _say(message: str) -> None:
    with suppress(OSError):  # a closed log is no reason to drop paid work
        print(printable(message), file=sys.stderr, flush=True)
