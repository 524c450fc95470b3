"""Fills a task file's `${input.NAME}` placeholders, so that one file serves many runs."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from typing import Any

from budgets.errors import ConfigError
from orchestrator.task.problems import Keys, Problems, suggest

PLACEHOLDER = re.compile(r"\$\{input\.([^{}\n]*)\}")
_AS_COLUMN = re.compile(rf"(?<=\$\{{item\.){PLACEHOLDER.pattern}")  # as in ${item.${input.column}}
_NAME = re.compile(r"\w[\w-]*")
_LITERAL_DOCUMENT = re.compile(r"""<<-?\s*['"\\]""")
_SUBSCRIPT = re.compile(r"\w\[.*(\$\(|`)", re.DOTALL)  # which bash runs wherever it takes the value for a number


def parse_settings(settings: list[str] | None) -> dict[str, str]:
    """Reads the values of `--set NAME=VALUE`."""
    given: dict[str, str] = {}
    for setting in settings or ():
        name, equals, value = setting.partition("=")
        if not equals:
            raise ConfigError(f"--set: write NAME=VALUE, with no space around the =, and not {setting[:60]!r}")
        if given.setdefault(name, value) != value:
            raise ConfigError(f"--set: {name!r} is given twice, with different values")
    return given


def fill_inputs(data: dict[str, Any], given: Mapping[str, object], problems: Problems) -> dict[str, Any]:
    """Returns the file's data with each input in place, and with `inputs` holding the values that were used."""
    declared = data.get("inputs")
    if declared is None and not given:
        return data
    if not isinstance(declared, Mapping | None):
        problems.add(("inputs",), "must map each name to its default, or to null for none: {package: null}")
        problems.raise_any()
    values = _values(declared or {}, given, problems)
    filled = {key: _fill(item, (key,), data, values, problems) for key, item in data.items() if key != "inputs"}
    problems.raise_any()  # what a missing value would go on to break is not worth reporting
    return filled | {"inputs": values}


def _values(declared: Mapping[str, object], given: Mapping[str, object], problems: Problems) -> dict[str, str]:
    for name in given:
        if name not in declared:
            problems.add(("inputs",), f"{name!r} was set, but is not an input. {suggest(name, declared, 'inputs')}")
    values = {}
    for name, default in declared.items():
        value = default if given.get(name) is None else given[name]
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            problems.add(("inputs", name), "an input's name has only letters, digits, dashes and underscores")
        elif value is None:
            problems.add(("inputs", name), f"has no value. Give one with --set {name}=VALUE, or `inputs=` in Python")
        elif not isinstance(value, str | int | float | os.PathLike):
            problems.add(("inputs", name), "must be text or a number")
        values[name] = str(value).lower() if isinstance(value, bool) else str(value)
    return values


def _fill(value: Any, keys: Keys, data: Any, values: Mapping[str, str], problems: Problems) -> Any:
    if isinstance(value, list):
        return [_fill(item, (*keys, index), data, values, problems) for index, item in enumerate(value)]
    if isinstance(value, Mapping):
        return {key: _fill(item, (*keys, key), data, values, problems) for key, item in value.items()}
    if not isinstance(value, str) or not (names := PLACEHOLDER.findall(value)):
        return value
    if unknown := [name for name in names if name not in values]:
        problems.add(keys, f"there is no input {unknown[0]!r}. {suggest(unknown[0], values, 'inputs')}")
        return value
    match keys:
        case ("intents", int(index), "description") if any(
            map(data["intents"][index].get, ("for_each", "each_result_of"))
        ):
            # The others are filled together with the item's, so that a value is never read for placeholders.
            return _AS_COLUMN.sub(lambda found: values[found[1]], value)
        case ("goals" | "intents", _, "check") if not PLACEHOLDER.fullmatch(value):
            try:
                return _for_shell(value, values)
            except ConfigError as error:
                problems.add(keys, str(error))
        case ("mcpServers", *_) | (*_, "env" | "headers" | "mounts" | "command" | "args", _) if any(
            "${" in values[name] for name in names
        ):
            problems.add(keys, "an input here may not hold ${, which would be replaced in its turn")
    return PLACEHOLDER.sub(lambda found: values[found[1]], value)


def _for_shell(command: str, values: Mapping[str, str]) -> str:
    """Returns a command that exports its inputs and then refers to them, so that the shell never parses a value."""
    variables = {name: f"INPUT_{n}" for n, name in enumerate(dict.fromkeys(PLACEHOLDER.findall(command)), 1)}
    if any(_SUBSCRIPT.search(values[name]) for name in variables):
        raise ConfigError("an input here may not hold $( or ` after a [, which the shell could run")

    def reference(found: re.Match[str]) -> str:
        before, after, variable = command[: found.start()], command[found.end() :], variables[found[1]]
        word = f'${{{variable}+"${variable}"}}'  # one word, whether or not it stands in double quotes
        if not _parses(f'{before}"{after}'):  # a stray quote matters here, so the place is one that the shell expands
            return word
        if _parses(f"{before}')('{after}"):  # a comment or a here-document
            if not _LITERAL_DOCUMENT.search(before):
                return word
        elif before.endswith("'") and after.startswith("'"):
            return f"'{word}'"
        raise ConfigError(
            f"the shell replaces nothing in single quotes or under <<'END'. Write \"{found[0]}\", in double quotes, "
            "and hand it to a script as an argument"
        )

    exports = " ".join(f"{variable}={shlex.quote(values[name])}" for name, variable in variables.items())
    return f"export {exports}; {PLACEHOLDER.sub(reference, command)}"


def _parses(command: str) -> bool:
    """Asks the shell, which runs none of it."""
    argv = [shutil.which("bash") or "/bin/sh", "-n"]
    return not subprocess.run(argv, input=command.encode(errors="replace"), capture_output=True, env={}).returncode
