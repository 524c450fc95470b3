"""Runs a task in a terminal: its progress, signals, approvals, and how it ends."""

from __future__ import annotations

import errno
import math
import os
import re
import signal
import sys
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from typing import NoReturn

import trio
import typer
from sqlalchemy.exc import SQLAlchemyError

from budgets.errors import ConfigError
from orchestrator.bulk.output import OUTPUT
from orchestrator.bulk.output_dir import prepare_folder, write_outputs
from orchestrator.bulk.result_json import result_json
from orchestrator.cli import EXIT_REFUSED
from orchestrator.cli.flags import OutputFlags
from orchestrator.cli.output import print_lines, print_pieces
from orchestrator.lifecycle.interrupt import Interrupter, grace_seconds
from orchestrator.lifecycle.no_work import NO_WORK
from orchestrator.lifecycle.run import Observer, TaskRun
from orchestrator.options import Options
from orchestrator.result import Result
from orchestrator.text.terminal import printable
from orchestrator.text.wording import duration
from orchestrator.trees.tracker import Patch
from orchestrator.views.tracing.traced import Job, traced
from orchestrator.views.watch.approval import terminal_approver
from orchestrator.views.watch.lending import terminal_to_lend
from orchestrator.views.watch.progress import JsonLines, PlainLines, Progress
from orchestrator.views.watch.stderr import STDOUT, Stderr, open_missing_streams
from orchestrator.views.watch.summary import ResumeInfo
from orchestrator.views.watch.table import table_answer
from planner.ending import TaskStatus
from workers.models.messages import Json
from workers.runtime.records import StorageError

EXIT_FAILED, EXIT_PARTIAL, EXIT_ERRORS, EXIT_SIGNALLED = 1, 3, 4, 128
FINAL_DRAIN_SECONDS = 0.3
STOPPING = "Stopping"
_LINE = re.compile(r".*\n?")  # the answer of a large table is printed without a copy of it


class Signals:
    """Handles signals. The first stops the task in good order, and the second ends the process at once."""

    def __init__(self, progress: Progress, resume_info: ResumeInfo, grace: float) -> None:
        self.received: int | None = None
        self.interrupter = Interrupter()
        self._progress, self._resume_info, self._grace = progress, resume_info, grace

    def install(self) -> None:
        token = trio.lowlevel.current_trio_token()

        def handle(number: int, _: object) -> None:
            if not self.received:
                self.received = number
                with suppress(trio.RunFinishedError):
                    token.run_sync_soon(self._stop)
            elif number != signal.SIGHUP:  # a terminal that closes sends it twice: by the kernel and by the shell
                self._exit_at_once(number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, handle)

    def _stop(self) -> None:
        """A call that is cut off is charged at its hold, so it is waited for as long as the sender will wait."""
        if self.received == signal.SIGINT:
            grace, waiting = math.inf, "waiting for the calls in flight. A second Ctrl-C"
        else:
            grace, waiting = self._grace, f"the calls in flight get {duration(self._grace)}. A second signal"
        if task_run := self.interrupter.task_run:
            task_run.events.warn(f"{STOPPING}: {waiting} exits at once, and charges them at their worst case.")
        self.interrupter.interrupt(grace)

    def _exit_at_once(self, number: int) -> NoReturn:
        try:
            if task_run := self.interrupter.task_run:
                self._progress.abandoned(task_run.task_id, self._resume_info)
            self._progress.stderr.drain(FINAL_DRAIN_SECONDS)
        finally:
            os._exit(EXIT_SIGNALLED + number)


def run_in_terminal(job: Job, options: Options, flags: OutputFlags) -> NoReturn:
    open_missing_streams()
    progress = choose_progress(Stderr(), events=flags.events, quiet=flags.quiet)
    try:
        code = _run_and_deliver(job, options, flags, progress)
    except (ConfigError, StorageError) as error:
        progress.error(str(error))
        code = EXIT_REFUSED if isinstance(error, ConfigError) else EXIT_FAILED
    finally:
        progress.stderr.drain()
    raise typer.Exit(code)


def choose_progress(stderr: Stderr, *, events: bool, quiet: bool) -> Progress:
    """The form of progress that fits the flags and the terminal."""
    if events:
        return JsonLines(stderr)
    if quiet:
        return Progress(stderr)
    can_draw = os.environ.get("TERM", "").lower() not in ("dumb", "unknown") and "utf" in stderr.encoding.lower()
    if stderr.is_terminal and can_draw and not stderr.in_background:
        from orchestrator.views.watch.live import LiveView

        return LiveView(stderr)
    return PlainLines(stderr)


def _run_and_deliver(job: Job, options: Options, flags: OutputFlags, progress: Progress) -> int:
    resume_info = ResumeInfo(options.database, output_dir=flags.output_dir, output=options.output)
    if flags.output_dir:
        flags = replace(flags, output_dir=prepare_folder(flags.output_dir))
    terminal = None if flags.events else terminal_to_lend(progress, stdout_is_ours=flags.as_json)
    options = replace(options, terminal=terminal, grace=grace_seconds(flags.grace, os.environ))
    signals = Signals(progress, resume_info, options.grace)
    interrupter, approver = signals.interrupter, terminal_approver(progress)
    patches: list[Patch] = []

    def on_start(task_run: TaskRun) -> None:
        resume_info.db, board = task_run.db, task_run.board
        progress.expect(len(board.intents), lambda id: board.intents[int(id.rpartition("-")[2]) - 1].files)
        if not approver and (names := ", ".join(sorted(task_run.compiled.toolbox.needs_approval))):
            task_run.events.warn(f"There is no terminal to ask for approval, so calls of {names} are refused.")

    def on_quiet_event(event: Json) -> None:
        """Say why Ctrl-C does not end the command at once, and that a task with no error did no work."""
        if event["kind"] == "warning" and event["message"].startswith(STOPPING):
            progress.say(f"warning: {event['message']}")
        elif event["kind"] == "task_ended" and not event["error"]:
            for warning in event["warnings"]:
                if warning.startswith(NO_WORK):
                    progress.say(f"warning: {printable(warning)}")

    async def run_watched() -> Result | None:
        signals.install()
        on_event = on_quiet_event if flags.quiet and not flags.events else progress.on_event
        on_patch = patches.append if flags.output_dir else None
        watched = replace(options, on_event=on_event, approve=approver, on_patch=on_patch, output_dir=flags.output_dir)
        view = Observer(on_start, lambda run: progress.follow(run.snapshot))
        with interrupter.scope:
            return await traced(job, watched, [interrupter.observer, view])
        return None

    with progress.capturing(), redirect_stdout(sys.stderr):  # what a user's tool prints is no part of the answer
        result = trio.run(run_watched)
    if result is None:
        return EXIT_SIGNALLED + (signals.received or 0)

    counts = None if flags.as_json else _counted_rows(result, resume_info)
    resume_info.output_is_named, answer = counts is not None, counts or result.answer
    delivered = _deliver(result, answer, patches[0] if patches else None, flags, progress)
    resume_info.at_end = interrupter.task_run.snapshot() if interrupter.task_run else None
    progress.summary(result, resume_info)
    return exit_code(result, flags, signals.received) if delivered else EXIT_FAILED


def exit_code(result: Result, flags: OutputFlags, received: int | None = None) -> int:
    """`received` is the signal that interrupted the task, if one did."""
    status = TaskStatus(result.status)
    if status is TaskStatus.FAILED:
        return EXIT_FAILED
    if status is TaskStatus.INTERRUPTED:
        return EXIT_SIGNALLED + (received or signal.SIGINT)
    if status is TaskStatus.WRAPPED_UP and flags.fail_on_partial:
        return EXIT_PARTIAL
    any_failed = flags.fail_on_error and any(intent["status"] == "failed" for intent in result.undone)
    return EXIT_ERRORS if result.has_failures or any_failed else 0


def _counted_rows(result: Result, resume_info: ResumeInfo) -> str | None:
    """What stands in for the answer once its rows are in a file."""
    not_written = any(f"{OUTPUT}cannot" in text for text in (result.error or "", *result.warnings))
    if resume_info.output and not not_written:
        with suppress(ConfigError, SQLAlchemyError), resume_info.database() as db:
            return table_answer(db, result, resume_info.output)
    return None


def _deliver(result: Result, answer: str, patch: Patch | None, flags: OutputFlags, progress: Progress) -> bool:
    """Print the result and write its files. Returns False if some of that failed."""
    problems = []
    if flags.output_dir:
        try:
            write_outputs(result, flags.output_dir, patch)
        except OSError as error:
            problems.append(f"Cannot write in {flags.output_dir}: {error.strerror}.")
    if progress.stderr.is_terminal or os.path.sameopenfile(STDOUT, progress.stderr.descriptor):
        progress.stderr.drain()  # progress comes before the answer
    try:
        if flags.as_json:
            print_pieces(result_json(result))
        elif answer:
            print_pieces(printable(line[0]) for line in _LINE.finditer(answer))
            print_lines("")
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), STDOUT)  # or Python would try again at exit, and complain
        if error.errno not in (errno.EPIPE, errno.EIO):  # a reader may leave when it has seen enough
            problems.append(f"Cannot write to stdout: {error.strerror}.")
    for problem in problems:
        progress.error(f"{problem} The result is in the database.")
    return not problems
