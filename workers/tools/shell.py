"""Shell commands, for the shell tool and for goals' checks."""

from __future__ import annotations

import os
import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass

import trio

from budgets.errors import ConfigError
from workers.models.messages import Json
from workers.tools.base import Effect, Tool, ToolError, tool_spec
from workers.tools.processes import HeadAndTail, minimal_environment, process_tree
from workers.tools.sandbox import NO_SANDBOX, SYSTEM_PATH, can_limit_size, isolation, mounts, sandboxed
from workers.tools.scope import ToolScope

_TIMEOUT = 300.0
_KEPT_BYTES = 100_000  # of each end of the output
_UNATTENDED = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}
_UNATTENDED |= {"GIT_EDITOR": "true", "GIT_SEQUENCE_EDITOR": "true"}  # which outrank every setting


@dataclass(frozen=True, slots=True)
class CommandResult:
    exit_code: int | None  # None if it timed out
    output: str  # stdout and stderr together


def shell(scope: ToolScope) -> Tool:
    check_sandbox(scope)
    if scope.sandbox == "bubblewrap" and not can_limit_size(isolation(scope)[0]):
        scope.notify("This bubblewrap is too old to limit the sandbox's /tmp, so a command can fill the memory.")
    settings = scope.settings.get("shell")
    timeout = (settings and settings.timeout) or _TIMEOUT
    confined = scope.sandbox == "bubblewrap"
    offline = confined and not scope.shell.network

    async def run(arguments: Json) -> str:
        # Just ahead of ToolRunner's own deadline, which would lose the output.
        result = await run_command(arguments["command"], scope, timeout - min(timeout / 5, 0.5))
        output = result.output.rstrip()
        if result.exit_code is None:
            raise ToolError(f"{output}\n[Timed out after {timeout:g} s and was killed.]".lstrip("\n"))
        return f"{output}\n[exit {result.exit_code}]".lstrip("\n")

    limits = f"no network, {timeout:g} s limit" if offline else f"{timeout:g} s limit"
    description = f"Run a command in a fresh shell in the workspace ({limits})."
    if confined and scope.toolchains.in_workspace:
        description += " Its virtualenv is read-only."
    return Tool(
        tool_spec("shell", description, {"command": "string"}),
        run,
        frozenset({Effect.READ, Effect.WRITE, Effect.SHELL, *([] if offline else [Effect.NETWORK])}),
        timeout=timeout,
        preconditions=("bubblewrap works" if confined else "no sandbox: commands have all of your own access",),
    )


def check_sandbox(scope: ToolScope) -> None:
    """Raise ConfigError unless commands can run as the task asks."""
    _environment(scope)
    if scope.sandbox == "none":
        return
    try:
        argv = [*isolation(scope), "/bin/sh", "-c", ":"]
        trial = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, env={}, timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    else:
        if not trial.returncode:
            return
        problem = trial.stderr.decode(errors="replace").strip()
    raise ConfigError(
        f"Shell commands run in bubblewrap, which does not work here ({problem}). "
        f"Allow unprivileged user namespaces, {NO_SANDBOX}."
    )


async def run_command(command: str, scope: ToolScope, timeout: float) -> CommandResult:
    """Run a command in the workspace. Nothing that it starts outlives it, its timeout or a cancellation."""
    output, exit_code = HeadAndTail(_KEPT_BYTES), None
    confined = scope.sandbox == "bubblewrap"
    program = shutil.which("bash", path=SYSTEM_PATH) or "/bin/sh"
    with trio.move_on_after(timeout):
        if confined:  # the first command searches the workspace, which can be large
            await trio.to_thread.run_sync(lambda: scope.files.all_hidden, abandon_on_cancel=True)
        try:
            with ExitStack() as stack:
                prefix, descriptors = stack.enter_context(sandboxed(scope)) if confined else ([], [])
                # bubblewrap itself gets the clean environment, as a command can read that from /proc/1/environ.
                argv, env = [*prefix, program, "-c", command], _environment(scope)
                async with process_tree(argv, cwd=scope.files.root, env=env, pass_fds=descriptors) as process:
                    assert process.stdout
                    await output.drain(process.stdout)
                    exit_code = await process.wait()
        except (OSError, ValueError) as error:  # too long, a NUL in it, or the workspace or a mount is gone
            return CommandResult(126, f"The command could not be started: {error}")
    return CommandResult(exit_code, scope.redact(output.text))


def _environment(scope: ToolScope) -> dict[str, str]:
    if scope.sandbox == "none":
        env = minimal_environment(scope.env)
    else:
        env = {"PATH": SYSTEM_PATH, "HOME": "/tmp", "LANG": "C.UTF-8"}
    programs = [path if path.name == "bin" else path / "bin" for path in mounts(scope)]
    folders = [*(str(path) for path in programs if path.is_dir()), *scope.toolchains.path, *env["PATH"].split(":")]
    env |= scope.toolchains.variables(scope.shell.network) | {"PATH": os.pathsep.join(dict.fromkeys(folders))}
    own = {name: scope.expand(value, f"shell.env.{name}") for name, value in scope.shell.env.items()}
    return env | _UNATTENDED | own
