"""One worker run in which an outside program does the work."""

from __future__ import annotations

import secrets
import signal
from collections.abc import Callable
from contextlib import suppress

import trio

from budgets.ledger import Meter
from budgets.prompt import PromptTooLarge
from workers.agent.agent import Agent, StageFailed
from workers.agent.notes import Notebook
from workers.agent.write_back import UNSAVED_CHARS
from workers.gateway.calls import AgentCalls, GatewayRole
from workers.gateway.console import GRACE_SECONDS, Console
from workers.gateway.outcome import Exit, conclude, first_request_needs, why_unspent
from workers.gateway.program import Program, started
from workers.gateway.prompt import agent_prompt
from workers.gateway.server import Gateway
from workers.gateway.terminal import write_all
from workers.runtime.assignment import Assignment, Outcome
from workers.runtime.intent_clock import intent_deadline
from workers.runtime.nurseries import background
from workers.runtime.records import Note
from workers.runtime.stopping import TASK_REASONS, Halt, IntentStop, StopSignal
from workers.tools.processes import HeadAndTail, Lifeline

QUIET_SECONDS = 3.0  # with no request that can be served, after which an agent that is being ended gets no more
SAVING_SECONDS = 10.0  # that it then has to end by itself, before SIGTERM
DEADLINE_SHARE = 0.05  # for those two and the grace together: half of the least time that is kept back
STDOUT_BYTES = 4 << 20  # of each end; a longer result is partial
STDERR_BYTES = 1000


class AgentWorker:
    """Runs one intent by starting an outside program behind a gateway of its own."""

    def __init__(
        self,
        agent: Agent,
        program: Program,
        role: GatewayRole,
        assignment: Assignment,
        meter: Meter,
        stop_signal: StopSignal,
        on_note: Callable[[Note], None],
        console: Console | None = None,
        grace: float = GRACE_SECONDS,
    ) -> None:
        self._agent, self._program, self._assignment, self._console = agent, program, assignment, console
        self._context, self._stop_signal = agent.context, stop_signal
        self._calls = AgentCalls(agent.context, role, assignment, meter, stop_signal)
        self._notebook = Notebook(agent.context, assignment.intent_id, on_note)
        self._token = f"orchestrate-{secrets.token_hex(24)}"
        models = [session.model.name for session in agent.session.chain]
        self._gateway = Gateway(self._calls, [self._token, *program.keys_in_reach], models)
        self._stdout, self._stderr = HeadAndTail(STDOUT_BYTES), HeadAndTail(STDERR_BYTES)
        self._exit_code: int | None = None  # stays None if it was ended
        self._lifeline: Lifeline | None = None
        self._grace, self._was_terminated = grace, False

    async def run(self) -> Outcome:
        """Raises only what must stop the whole task: a fatal ModelError, or a StorageError."""
        calls, seconds = self._calls, self._assignment.seconds
        earlier = self._hand_in(calls.conversations.take_earlier_results())
        try:
            prompt = await agent_prompt(self._agent, self._assignment, earlier)
            if seconds is None:
                await self._supervise(prompt)
            else:
                async with intent_deadline(seconds, self._stop_signal, self._context.latency):
                    await self._supervise(prompt)
        except (PromptTooLarge, StageFailed) as error:
            return Outcome("failed", IntentStop.PROMPT, str(error))
        except OSError as error:
            return Outcome("failed", IntentStop.ERROR, f"{self._program.name} could not be started: {error.strerror}.")
        except BaseException:  # a cancellation may come as a group
            self._hand_in_everything()
            raise
        if calls.fatal or (self._stop_signal.halted and self._exit_code is None):
            self._hand_in_everything()
            if calls.fatal:
                raise calls.fatal
            return Outcome("halted")
        return self._conclude()

    async def _supervise(self, prompt: str) -> None:
        """Run the program until it exits or has had its last chance to, and then close its calls."""
        async with background() as beside:
            with trio.CancelScope() as running:
                beside.start_soon(self._pass_on_wind_down, running)
                beside.start_soon(self._end_program, running, QUIET_SECONDS, SAVING_SECONDS, self._grace)
                code = await self._run_program(prompt, beside)
                self._exit_code = None if self._was_terminated else code
            if self._exit_code == 128 + signal.SIGINT and self._console and self._console.terminal:
                await self._share_interrupt()
            await self._calls.close(has_finished=self._exit_code == 0)
        self._context.emit("agent_exited", intent_id=self._assignment.intent_id, exit_code=self._exit_code)
        if self._gateway.error:
            raise self._gateway.error

    async def _run_program(self, prompt: str, beside: trio.Nursery) -> int:
        """Returns its exit code. The gateway runs in `beside`, so that calls in flight outlive the program."""
        async with started(self._program, prompt, self._token, self._console) as (process, listener, self._lifeline):
            if listener:
                beside.start_soon(self._gateway.run, listener.dup())
            async with trio.open_nursery() as streams:
                if process.stdout:
                    streams.start_soon(self._read_stdout, process.stdout)
                if process.stdin:
                    streams.start_soon(_feed, process.stdin, prompt)
                if process.stderr:
                    streams.start_soon(self._stderr.drain, process.stderr)
            return await process.wait()

    async def _end_program(self, running: trio.CancelScope, quiet: float, saving: float, grace: float) -> None:
        """It has work to save that was paid for: so give it time, then SIGTERM, then the grace, and only then kill."""
        with self._stop_signal.until_halted():
            await self._calls.until_over(quiet, min(saving, grace))
        if self._lifeline:
            if not self._was_terminated:
                self._was_terminated = True
                self._lifeline.terminate()
            await trio.sleep(grace)
        running.cancel()

    async def _share_interrupt(self) -> None:
        """Ctrl-C has ended the program, so it was meant for the task too."""
        self._exit_code = None
        signal.raise_signal(signal.SIGINT)
        with self._stop_signal.until_halted():
            await trio.sleep(QUIET_SECONDS)

    async def _read_stdout(self, stdout: trio.abc.ReceiveStream) -> None:
        async for chunk in stdout:
            self._stdout.add(chunk)
            if self._console and self._console.stdout:
                await trio.to_thread.run_sync(write_all, self._console.stdout, chunk, abandon_on_cancel=True)

    async def _pass_on_wind_down(self, running: trio.CancelScope) -> None:
        with self._stop_signal.until_stopped():
            await trio.sleep_forever()
        if self._stop_signal.wound_down and not self._stop_signal.halted and self._exit_code is None:
            self._calls.end_for(self._stop_signal.wound_down)
        deadlines = {
            IntentStop.DEADLINE: self._context.ledger.task.seconds,
            IntentStop.INTENT_DEADLINE: self._assignment.seconds,
        }
        if (reason := self._stop_signal.wound_down) and (deadline := deadlines.get(reason)):
            quiet = min(QUIET_SECONDS, (seconds := deadline * DEADLINE_SHARE) / 2)
            rest = (seconds - quiet) / 2
            await self._end_program(running, quiet, min(SAVING_SECONDS, rest), min(self._grace, rest))

    def _conclude(self) -> Outcome:
        if self._exit_code is None and self._stop_signal.wound_down:
            self._calls.end_for(self._stop_signal.wound_down)
        stdout, stderr = self._clean(self._stdout.text), self._clean(self._stderr.text)
        ended = Exit(self._exit_code, stdout, stderr, is_whole=not self._stdout.dropped)
        outcome, other_texts = conclude(self._calls, self._program, ended, self._assignment.output_schema)
        for text in other_texts:
            self._notebook.write("fact", text)
        if outcome.status != "done" or not outcome.text:
            self._hand_in(self._calls.conversations.take_results())
        if not self._calls.requests and (outcome.status == "done" or not self._program.is_sandboxed):
            self._warn_of_no_request()
        if outcome.status == "unstarted" and outcome.reason == IntentStop.TASK_BUDGET and self._is_beyond_the_cap():
            self._context.emit("warning", message=f"The cap is too small. {first_request_needs(self._calls)}")
        if self._console:
            if outcome.status == "partial" and (why := why_unspent(self._calls, self._context.ledger)):
                self._context.emit("warning", message=why)
            self._console.exit_code, self._console.printed = self._exit_code, ended.stdout
            if outcome.reason in TASK_REASONS:  # or what is left might start the user's command a second time
                self._context.ledger.begin_wrapup()
        return outcome

    def _is_beyond_the_cap(self) -> bool:
        ledger = self._context.ledger
        return not (ledger.limit - ledger.reserve).covers(self._calls.holds.wanted)

    def _warn_of_no_request(self) -> None:
        unmetered = (
            ""
            if self._program.is_sandboxed
            else " If it called a model, it did so with a login of its own, OUTSIDE THE CAP. It must take its address "
            "from OPENAI_BASE_URL or ANTHROPIC_BASE_URL. In the sandbox it could reach nothing else."
        )
        message = f"NO REQUEST from {self._program.name} came to the gateway.{unmetered}"
        self._context.emit("warning", message=message)
        if self._console:
            self._console.warning = message

    def _hand_in_everything(self) -> None:
        """With no time or leave for a last turn, what the agent was paid to read goes on the board as it is."""
        if self._stop_signal.reason != Halt.FINISHED:
            for text in self._calls.conversations.closing_texts():
                self._notebook.write("fact", text)
            self._hand_in(self._calls.conversations.take_results())

    def _hand_in(self, results: list[str]) -> list[str]:
        texts = [text[:UNSAVED_CHARS] for text in dict.fromkeys(results)]
        self._notebook.hand_in((text, None) for text in texts)
        return texts

    def _clean(self, output: str) -> str:
        return self._context.redact(output).replace(self._token, "[token]").replace("\0", "").strip()


async def _feed(stdin: trio.abc.SendStream, prompt: str) -> None:
    with suppress(trio.BrokenResourceError):  # it need not read it
        await stdin.send_all(prompt.encode(errors="replace"))
    await stdin.aclose()
