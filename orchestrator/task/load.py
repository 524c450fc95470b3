"""Loads a task from its file, from a mapping, or from the copy that the database keeps."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from budgets.errors import ConfigError
from orchestrator.task import yaml_tree
from orchestrator.task.context import read_context, unseen_pages
from orchestrator.task.credentials import value_at, withhold
from orchestrator.task.files import MEGABYTE, GuessedEncodings, read_text
from orchestrator.task.inputs import fill_inputs
from orchestrator.task.problems import Keys, Problems, TaskOrigin
from orchestrator.task.references import check_references
from orchestrator.task.schema import ContextSection, TaskFile
from orchestrator.task.shapes import section_shape, to_data, without_nulls
from orchestrator.task.variables import read_env
from workers.documents.decoding import Warn

MAX_FILE_BYTES = 16 * MEGABYTE
_DEFAULT_NAME = "task"


class Comparison(NamedTuple):
    """What scoring needs to know of the task that `orchestrate compare` was given."""

    rows: int
    to_buy: int  # less those that repeat
    column: str | None = None  # with the right answers
    field: str | None = None  # of the result, that it is held against. None is the whole result
    in_batches: Sequence[str] = ()  # the roles whose price for the whole table is that of a batch


@dataclass(frozen=True)
class Task:
    """A valid task file, with its folders, its environment and the text of its context."""

    file: TaskFile = field(repr=False)
    path: Path | None
    folder: Path  # what the file's paths are relative to
    workspace: Path
    env: Mapping[str, str] = field(repr=False)
    context: tuple[ContextSection, ...] = field(repr=False)
    source: TaskOrigin
    limit: int | None = None  # how many items of each `for_each` or `split` are run
    sample: int | None = None  # the same, of items that are chosen at random
    reuse: str | None = None  # the task whose results it may take
    keep_finished: bool = False  # even those of another prompt
    comparison: Comparison | None = None  # if its entries are one sample on several models
    warnings: tuple[str, ...] = ()  # from reading it

    def where(self, *keys: str | int) -> str:
        """Names a key for a message, such as "task.yaml:12: workers.tools"."""
        return self.source.where(*keys)

    @contextmanager
    def at(self, *keys: str | int) -> Iterator[None]:
        """Puts a key's name before the block's ConfigError."""
        try:
            yield
        except ConfigError as error:
            raise ConfigError(f"{self.where(*keys)}: {error}") from None

    def to_json(self) -> str:
        """Serialises the task for resuming, without the environment or anything that may be a secret."""
        file = _dump(self.file)
        withheld = withhold(file)
        paths = {"path": self.path and str(self.path), "folder": str(self.folder), "workspace": str(self.workspace)}
        context = [entry.model_dump(mode="json") for entry in self.context]
        flags: dict[str, object] = {
            "limit": self.limit,
            "sample": self.sample,
            "reuse": self.reuse,
            "keep_finished": self.keep_finished,
        }
        flags |= {"comparison": self.comparison}
        return json.dumps({**paths, "file": file, "withheld": withheld, "context": context, "flags": flags})

    @classmethod
    def from_json(cls, text: str) -> Task:
        stored = json.loads(text)
        path = Path(stored["path"]) if stored["path"] else None
        folder, workspace = Path(stored["folder"]), Path(stored["workspace"])
        if not os.path.isdir(workspace):
            raise ConfigError(f"the task's workspace, {workspace}, is gone. Put it back to go on")
        if stored["withheld"]:
            _restore(stored["file"], [tuple(keys) for keys in stored["withheld"]], path)
        source = TaskOrigin(path.name if path else _DEFAULT_NAME)
        problems = Problems(source)
        file, _ = _validate(stored["file"], problems)
        problems.raise_any()
        # A file's path is its id, and may be longer than an id that is typed.
        context = tuple(ContextSection.model_construct(**entry) for entry in stored["context"])
        flags = stored.get("flags", {})
        flags["comparison"] = Comparison(*flags["comparison"]) if flags.get("comparison") else None
        return cls(file, path, folder, workspace, read_env(folder), context, source, **flags)


def load_task(
    source: str | Path | Mapping[str, Any],
    inputs: Mapping[str, object] | None = None,
    amend: Callable[[dict[str, Any]], dict[str, Any]] = lambda data: data,
    flags: Mapping[Keys, str] | None = None,
) -> Task:
    """Reads a task file, or takes a mapping as if it were one in the current folder. Reports all mistakes at once.

    `flags` names the flag behind each key that `amend` sets, so that a message points at what the user typed.
    """
    guessed = GuessedEncodings()
    if isinstance(source, Mapping):
        path, folder, origin = None, Path.cwd(), TaskOrigin(_DEFAULT_NAME, flags=flags or {})
        data, problems = without_nulls(source, section_shape(TaskFile)), Problems(origin)
    else:
        path = Path(os.path.abspath(os.path.expanduser(source)))
        folder = Path(os.path.realpath(path.parent))
        origin, data, problems = _read(path, str(source), guessed, flags)
    data = amend(fill_inputs(data, inputs or {}, problems))
    file, invalid_keys = _validate(data, problems)
    check_references(file, invalid_keys, problems)
    workspace = Path(os.path.realpath(folder / os.path.expanduser(file.workspace or ".")))
    if not os.path.isdir(workspace):
        problems.add(("workspace",), f"{file.workspace!r} is not a folder (looked for {workspace})")
    for index, entry in enumerate(data["context"] if file.context and isinstance(data["context"], list) else ()):
        if isinstance(entry, str) and os.path.isfile(folder / entry):
            problems.add(("context", index), f"this names a file. Write `file: {entry}`, or `text:` for the bare name")
    context = read_context(file, folder, path, problems, guessed)
    problems.raise_any()
    env = read_env(folder, guessed)
    warnings = (*guessed.warnings(), *unseen_pages(context))
    return Task(file, path, folder, workspace, env, context, origin, warnings=warnings)


def _read(
    path: Path, name: str, warn: Warn | None = None, flags: Mapping[Keys, str] | None = None
) -> tuple[TaskOrigin, dict[str, Any], Problems]:
    if not os.path.exists(path):
        raise ConfigError(f"{name} does not exist. `orchestrate init` writes a task file to start from")
    try:
        tree, parse_problems = yaml_tree.parse(read_text(path, MAX_FILE_BYTES, name, warn))
    except yaml_tree.ParseError as error:
        raise ConfigError(f"{name}:{error.line}: {error}") from None
    if not isinstance(tree.value, dict):
        raise ConfigError(f"{name}:{tree.line}: a task file is a mapping of keys, such as `goal: Summarise the notes`")
    source = TaskOrigin(name, tree, flags or {})
    problems = Problems(source)
    for problem in parse_problems:
        problems.add_at_line(*problem)
    shape = section_shape(TaskFile)
    return source, without_nulls(to_data(tree, shape), shape), problems


def _validate(data: Mapping[str, Any], problems: Problems) -> tuple[TaskFile, set[str]]:
    """Returns the file with only its valid top-level keys, so that checks can go on, and the names of the others."""
    try:
        return TaskFile.model_validate(data), set()
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False)
    problems.add_invalid(errors, data, section_shape(TaskFile))
    invalid_keys = {str(error["loc"][0]) for error in errors if error["loc"]}
    known = section_shape(TaskFile).keys or {}
    valid = {key: value for key, value in data.items() if key in known and key not in invalid_keys}
    return TaskFile.model_validate({"goal": "unread", **valid}), invalid_keys


def _dump(file: TaskFile) -> dict[str, Any]:
    return file.model_dump(mode="json", by_alias=True, exclude_unset=True)


def _restore(file: dict[str, Any], places: list[Keys], path: Path | None) -> None:
    """Puts back the values that were too secret to store, from the file as it is now."""

    def refusal(keys: Keys, cause: str) -> ConfigError:
        return ConfigError(
            f"{TaskOrigin(_DEFAULT_NAME).where(*keys)} may be a secret, so it was not stored, and {cause}"
        )

    if path is None:
        raise refusal(places[0], "there is no task file to read it from. Write such values as ${VARIABLE}")
    if not os.path.isfile(path):
        raise refusal(places[0], f"{path} is gone. Put that file back to go on")
    _, data, problems = _read(path, str(path))
    current = _dump(_validate(fill_inputs(data, file.get("inputs") or {}, problems), problems)[0])
    problems.raise_any()
    for keys in places:
        try:
            value_at(file, keys[:-1])[keys[-1]] = value_at(current, keys)
        except (LookupError, TypeError):
            raise refusal(keys, f"{path} no longer has it. Put it back to go on") from None
