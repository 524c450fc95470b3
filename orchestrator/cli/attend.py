"""Attends to a running task at the command line: its progress, signals, approvals, and how it ends."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import trio
import typer

from orchestrator.cli.output import print_json, print_lines
from orchestrator.execution import Execution
from orchestrator.options import Options
from orchestrator.outputs import prepare_folder, write_outputs
from orchestrator.result import Result
from orchestrator.watch.progress import choose_progress
from workers.journal import StorageError

EXIT_FAILED, EXIT_PARTIAL, EXIT_SIGNALLED = 1, 3, 128
Job = Callable[[Options], Awaitable[Result]]


@dataclass(frozen=True)
class Manner:
    as_json: bool
    events: bool
    quiet: bool
    output_dir: Path | None
    fail_on_partial: bool


class Signals:
    """The first stops the task in good order. The second ends the process at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self.preparing = trio.CancelScope()  # until the task is stored, there is nothing to keep
        self._execution: Execution | None = None

    def install(self) -> None:
        token = trio.lowlevel.current_trio_token()

        def handle(number: int, _: object) -> None:
            if self.received:
                os._exit(EXIT_SIGNALLED + number)
            self.received = number
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(self._stop)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, handle)

    def attach(self, execution: Execution) -> None:
        self._execution = execution
        if self.received:
            execution.interrupt()

    def _stop(self) -> None:
        if self._execution is None:
            self.preparing.cancel()
        else:
            self._execution.events.warn("Stopping: calls in flight get a few seconds. A second signal exits at once.")
            self._execution.interrupt()


def attend(job: Job, options: Options, manner: Manner) -> NoReturn:
    if manner.output_dir:
        prepare_folder(manner.output_dir)
    progress, signals = choose_progress(events=manner.events, quiet=manner.quiet), Signals()
    options = replace(
        options,
        on_event=progress.on_event,
        approve=progress.approver(),
        on_start=signals.attach,
        companions=[progress.follow],
    )

    async def attended() -> Result | None:
        signals.install()
        with signals.preparing:
            return await job(options)
        return None

    try:
        with redirect_stdout(sys.stderr):  # what a user's tool prints is no part of the answer
            result = trio.run(attended)
    except StorageError as error:
        progress.error(str(error))
        raise typer.Exit(EXIT_FAILED) from None
    if result is None:
        raise typer.Exit(EXIT_SIGNALLED + (signals.received or 0))

    code = {"failed": EXIT_FAILED, "interrupted": EXIT_SIGNALLED + (signals.received or signal.SIGINT)}.get(
        result.status, 0
    )
    if result.status == "wrapped_up" and manner.fail_on_partial:
        code = EXIT_PARTIAL
    if manner.output_dir:
        try:
            write_outputs(result, manner.output_dir)
        except OSError as error:
            progress.error(f"Cannot write in {manner.output_dir}: {error.strerror}. The result is in the database.")
            code = EXIT_FAILED
    if manner.as_json:
        print_json(result.to_dict())
    else:
        print_lines(result.answer)
    progress.summary(result, options.database)
    raise typer.Exit(code)
