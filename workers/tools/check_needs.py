"""Looks, where commands run, for the programs that a check needs. The check itself is not run."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from workers.tools.base import ToolError
from workers.tools.scope import ToolScope
from workers.tools.shell import run_command

_SECONDS = 20
_PREFIXES = {"!", "{", "if", "then", "else", "elif", "while", "until", "do", "time", "exec", "env", "nice", "timeout"}
_ARGUMENT_OF_PREFIX = re.compile(r"\w+=.*|[\d.]+[smh]?", re.DOTALL)
# After one of these, what a name means can be known only by running the command.
_CHANGES_LOOKUP = re.compile(r"(\.|source|eval|alias|function|case|for|(PYTHON)?PATH=.*)", re.DOTALL)
_QUOTED_OPERATOR = re.compile(r"""(['"])[();|&\n]+\1|\\[();|&]""")  # which shlex would not tell from a real one
_HAS_MODULE = "import importlib.util, sys; sys.exit(importlib.util.find_spec(sys.argv[1]) is None)"
_HAS_INTERPRETER = (
    'p=$(command -v {}); [ -f "$p" ] && [ "$(head -c2 "$p" | tr -d \'\\0\')" = "#!" ] || exit 0; '
    'set -f -- $(head -n1 "$p" | cut -c3-); [ "${{1##*/}}" = env ] && shift; '
    'case $1 in -*|*=*) ;; *) command -v "$1";; esac'
)
_NPM_PATH = 'd=$PWD; while [ "$d" ]; do PATH=$PATH:$d/node_modules/.bin; d=${d%/*}; done'
_INSTALLS = re.compile(r"install|i|ci|sync|venv|virtualenv")  # what follows may be there only afterwards
_INSTALLED = re.compile(r"(^|/)(\.?venv|node_modules)/")
_BUILD_NOTHING = ("true", ":", "cd", "echo", "export", "set", "test", "[", "sleep", "pytest", "ruff", "mypy")
_USUAL_MODULES = ("pytest", "mypy", "ruff")
_MOST_MANIFEST_BYTES = 1024 * 1024


class Need(NamedTuple):
    """Something without which a check cannot start."""

    name: str
    probe: str  # a command that succeeds if it is there
    in_workspace: bool  # where a worker could yet put it


class NeedFinder:
    """Tells what a task's checks lack, and looks for each thing once."""

    def __init__(self, scope: ToolScope) -> None:
        self._scope = scope
        self._found: dict[str, bool] = {}

    @property
    def advice(self) -> str:
        if self._scope.sandbox == "none":
            return "Install it, or give its path"
        return "Install it in the project or activate its environment, or add its folder to `shell.mounts`"

    @property
    def _is_offline(self) -> bool:
        return self._scope.sandbox != "none" and not self._scope.shell.network

    async def why_nothing_runs(self) -> str | None:
        trial = await run_command(":", self._scope, _SECONDS)
        return (trial.output.strip() or f"exit status {trial.exit_code}") if trial.exit_code else None

    async def syntax_error(self, check: str) -> str | None:
        if "shopt" in check:  # which changes the syntax of what follows
            return None
        parsed = await run_command(f"set -n\n{check}", self._scope, _SECONDS)
        return parsed.output.strip().partition("\n")[0].split(": ", 3)[-1] if parsed.exit_code == 2 else None

    async def first_missing(self, check: str) -> Need | None:
        """One that no worker could supply comes before one that a worker could."""
        for need in sorted(self._needs(check), key=lambda need: need.in_workspace):
            if need.probe not in self._found:
                self._found[need.probe] = not (await run_command(need.probe, self._scope, _SECONDS)).exit_code
            if not self._found[need.probe]:
                return need
        return None

    def _needs(self, check: str, in_script: bool = False) -> Iterator[Need]:
        moved = may_have_built = False
        for words in _commands(check):
            if words[:2] == ["uv", "run"] and words[2:] and not words[2].endswith(".py"):
                yield from self._of_command(["uv"], moved)
                words = words[2:] if "UV_NO_SYNC" in self._scope.toolchains.env else words
            moved |= words[0] in ("cd", "pushd")
            yield from (need for need in self._of_command(words, moved) if not (may_have_built and need.in_workspace))
            may_have_built |= words[0] not in _BUILD_NOTHING or ">" in words
            if any(map(_INSTALLS.fullmatch, words[1:4])):
                return
            if not (moved or in_script):
                if words[0] == "npx" and self._is_offline and re.fullmatch(r"\w[\w-]*", name := "".join(words[1:2])):
                    probe = f"{_NPM_PATH}; command -v {name} || test -d node_modules/{name}"
                    yield Need(f"the package {name!r}, which npx runs,", probe, False)
                for need in self._needs(self._npm_script(words), in_script=True):
                    probe = f"{_NPM_PATH}; {need.probe}"
                    yield need._replace(name=f"{need.name}, which package.json's script runs,", probe=probe)

    def _of_command(self, words: list[str], moved: bool) -> Iterator[Need]:
        program, *arguments = words
        is_relative = "/" in program and not program.startswith("/")
        if re.search(r"[$`*?~]|^-", program) or (moved and is_relative):
            return
        quoted = shlex.quote(program)
        in_workspace = is_relative and (self._scope.shell.network or not _INSTALLED.search(program))
        yield Need(f"the program {program!r}", f"command -v {quoted}", in_workspace)
        yield Need(f"the interpreter that {program!r} names", _HAS_INTERPRETER.format(quoted), False)
        if moved or not arguments:
            return
        is_python = re.fullmatch(r"(.*/)?python[\d.]*", program)
        if is_python and arguments[0] == "-m" and (module := re.match(r"\w+", "".join(arguments[1:2]))):
            probe = f"{quoted} -B -c {shlex.quote(_HAS_MODULE)} {module[0]}"
            yield Need(f"the module {module[0]!r} of {program}", probe, in_workspace or module[0] not in _USUAL_MODULES)
        elif (is_python or program in ("sh", "bash", "node")) and re.fullmatch(
            r"[\w./][\w./-]*\.(py|sh|m?js)", words[1]
        ):
            yield Need(f"the script {words[1]!r}", f"test -e {words[1]}", not words[1].startswith("/"))

    def _npm_script(self, words: list[str]) -> str:
        """The script of package.json that these words run, if they run one."""
        if named := re.fullmatch(r"npm (?:run (\S+)|(test))", " ".join(words[: 3 if "run" in words else 2])):
            files = self._scope.files
            with suppress(OSError, ToolError, ValueError, LookupError, TypeError):
                with files.open(files.locate("package.json")) as file:
                    scripts, name = json.loads(file.read(_MOST_MANIFEST_BYTES))["scripts"], named[1] or named[2]
                plain = f"pre{name}" not in scripts and not any(word.startswith(("-w", "--w", "--p")) for word in words)
                return str(scripts[name]) if plain else ""
        return ""


def _commands(check: str) -> Iterator[list[str]]:
    """Yield the words of each simple command that is sure to be needed, as far as that can be told."""
    lexer = shlex.shlex(_QUOTED_OPERATOR.sub("_", check.replace("\\\n", "")), posix=True, punctuation_chars="();<>|&\n")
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
            # On either side of ||, the other may stand in for it. What follows $(...) is more arguments.
            if words and words[0][:1] not in "<>" and "||" not in (before, token) and not before.endswith(")"):
                yield words
            if "PATH=" in " ".join(words[1:]) or words[:1] in (["command"], ["which"]):
                return
            words, before = [], token
        elif words or not (token in _PREFIXES or _ARGUMENT_OF_PREFIX.fullmatch(token)):
            words.append(token)
