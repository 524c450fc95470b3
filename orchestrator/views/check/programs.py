"""Tries the sandbox, and looks in it for the programs that the goals' checks run."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from budgets.errors import ConfigError
from orchestrator.compile.compiled_task import CompiledTask
from workers.documents.decoding import Warn
from workers.tools.base import Effect
from workers.tools.shell import run_command

_SECONDS = 20
_PREFIXES = {"!", "{", "if", "then", "else", "elif", "while", "until", "do", "time", "exec", "env", "nice", "timeout"}
_ARGUMENT_OF_PREFIX = re.compile(r"\w+=.*|[\d.]+[smh]?", re.DOTALL)
# After one of these, what a name means can be known only by running the command.
_CHANGES_LOOKUP = re.compile(r"(\.|source|eval|alias|function|case|for|(PYTHON)?PATH=.*)", re.DOTALL)
_HAS_MODULE = "import importlib.util, sys; sys.exit(importlib.util.find_spec(sys.argv[1]) is None)"


class _Need(NamedTuple):
    name: str
    probe: str  # a command that succeeds if it is there
    in_workspace: bool  # where a worker could yet put it


async def try_commands(compiled: CompiledTask, warn: Warn) -> None:
    """Raise ConfigError if no command can run, or if a check could never pass. No check is run."""
    task, scope = compiled.task, compiled.toolbox.scope
    tools = compiled.toolbox.tools
    if not (any(goal.check for goal in task.file.goals) or any(tool.name == "shell" for tool in tools)):
        return
    if (trial := await run_command(":", scope, _SECONDS)).exit_code != 0:
        raise ConfigError(f"{task.where('sandbox')}: a command could not be run: {trial.output.strip() or 'timed out'}")
    can_write = any(Effect.WRITE in tool.effects for tool in tools)
    advice = "Install it, or give its path"
    if scope.sandbox == "bubblewrap":
        advice = "The sandbox has only the system's programs: add the folder of a virtual environment to `shell.mounts`"
    found: dict[str, bool] = {}
    problems = []
    for index, goal in enumerate(task.file.goals):
        for need in _needs(goal.check or ""):
            if need.probe not in found:
                found[need.probe] = (await run_command(need.probe, scope, _SECONDS)).exit_code in (0, None)
            if not found[need.probe]:
                problem = f"{task.where('goals', index, 'check')}: {need.name} is not found. {advice}"
                if need.in_workspace and can_write:
                    warn(f"{problem}, unless a worker is to create it.")
                else:
                    problems.append(f"{problem}.")
                break
    if problems:
        raise ConfigError("\n".join(problems))


def _needs(check: str) -> Iterator[_Need]:
    moved = False
    for program, *arguments in _commands(check):
        moved |= program in ("cd", "pushd")
        if re.search(r"[$`*?~]|^-", program) or (moved and "/" in program[1:] and not program.startswith("/")):
            continue
        quoted = shlex.quote(program)
        yield _Need(f"the program {program!r}", f"command -v {quoted}", "/" in program and program[0] != "/")
        is_python = re.fullmatch(r"(.*/)?python[\d.]*", program)
        if (
            is_python
            and not moved
            and arguments[:1] == ["-m"]
            and (module := re.match(r"\w+", "".join(arguments[1:2])))
        ):
            probe = f"{quoted} -B -c {shlex.quote(_HAS_MODULE)} {module[0]}"
            yield _Need(f"the module {module[0]!r} of {program}", probe, module[0] not in ("pytest", "mypy", "ruff"))


def _commands(check: str) -> Iterator[list[str]]:
    """Yield the words of each simple command that is sure to be needed, as far as that can be told."""
    lexer = shlex.shlex(check.replace("\\\n", ""), posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split = " \t", True
    try:
        tokens = list(lexer)
    except ValueError:
        return
    words: list[str] = []
    before = ""
    for token in [*tokens, ";"]:
        if token.startswith(("<<", "((", "()")) or token == "[[" or (not words and _CHANGES_LOOKUP.fullmatch(token)):
            return
        if token and not token.strip("();|&\n"):
            # On either side of ||, the other may stand in for it.
            if words and words[0][:1] not in "<>" and "||" not in (before, token):
                yield words
            if "PATH=" in " ".join(words[1:]) or words[:1] in (["command"], ["which"]):
                return
            words, before = [], token
        elif words or not (token in _PREFIXES or _ARGUMENT_OF_PREFIX.fullmatch(token)):
            words.append(token)
