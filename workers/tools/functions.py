"""Makes tools of Python functions."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, reduce
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, TextIO

import trio
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from budgets.errors import ConfigError
from workers.models.messages import Json, ToolSpec
from workers.runtime.caller_loop import on_caller_loop
from workers.tools.base import UNKNOWN_EFFECTS, Tool, ToolError

Function = Callable[..., Any]

_in_user_code = ContextVar("in_user_code", default=False)


def function_name(function: Function) -> str:
    if isinstance(function, partial):
        return function_name(function.func)
    return str(getattr(function, "__name__", type(function).__name__))


def load_function(reference: str, folder: Path) -> Function:
    """Import module:function, looking in the task's folder first."""
    module_name, _, attribute = reference.partition(":")
    try:
        with _prints_to_stderr():
            function: object = reduce(getattr, attribute.split("."), _import(module_name, folder.resolve()))
    except (Exception, SystemExit) as error:
        raise ConfigError(f"The tool {reference} cannot be loaded from {folder}: {_describe(error)}") from None
    if not callable(function):
        raise ConfigError(f"The tool {reference} is not a function.")
    return function


def function_tool(name: str, function: Function) -> Tool:
    try:
        parameters = _parameters(function)
        model = _arguments_model(name, parameters)
        schema = model.model_json_schema(schema_generator=_Untitled)
    except Exception as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise ConfigError(f"The tool {name} needs parameters whose types JSON can hold: {reason}") from None
    del schema["title"]

    async def run(arguments: Json) -> str:
        try:
            values = [value for _, value in model.model_validate(arguments)]
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise ToolError("; ".join(problems)) from None
        named = {each.name: value for each, value in zip(parameters, values, strict=True)}
        positional = [named.pop(each.name) for each in parameters if each.kind is each.POSITIONAL_ONLY]
        try:
            with _prints_to_stderr():
                result = await _call(partial(function, *positional, **named))
            if result is None:
                return "Done."
            return result if isinstance(result, str) else to_json(result, fallback=str).decode()
        except ToolError:
            raise
        except (Exception, SystemExit) as error:
            raise ToolError(_describe(error)) from error

    description = inspect.getdoc(function.func if isinstance(function, partial) else function)
    return Tool(ToolSpec(name, description or name.replace("_", " "), schema), run, UNKNOWN_EFFECTS)


async def _call(call: Callable[[], Any]) -> Any:
    if inspect.iscoroutinefunction(call):
        return await on_caller_loop(call())
    # A limiter of its own: a thread that hangs for ever must not use up those that the rest of the run shares.
    result = await trio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))
    return await on_caller_loop(result) if inspect.isawaitable(result) else result


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _parameters(function: Function) -> list[inspect.Parameter]:
    bound = function.keywords if isinstance(function, partial) else {}  # not the model's to see or change
    return [
        each
        for each in inspect.signature(function, eval_str=True).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and each.name not in bound
    ]


def _arguments_model(name: str, parameters: list[inspect.Parameter]) -> type[BaseModel]:
    # Fields go by alias, since a parameter may have a name that pydantic keeps for itself, such as json or _id.
    fields: dict[str, Any] = {
        f"field_{index}": (
            Annotated[Any if each.annotation is each.empty else each.annotation, Field(alias=each.name)],
            ... if each.default is each.empty else each.default,
        )
        for index, each in enumerate(parameters)
    }
    return create_model(name, __config__=ConfigDict(extra="forbid"), **fields)


class _Untitled(GenerateJsonSchema):
    """This generator leaves out titles, which only repeat the names and would be paid for on every turn."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def emit_warning(self, kind: Any, detail: str) -> None:
        """A default that JSON cannot hold is left out in silence."""


def _import(name: str, folder: Path) -> ModuleType:
    importlib.invalidate_caches()
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that the user's modules find each other but hide nobody else's
    top = name.partition(".")[0]
    local = PathFinder.find_spec(top, [str(folder)])
    usual = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else importlib.util.find_spec(top)
    if local is None or not _has_module(folder, name):
        return importlib.import_module(name)
    if usual and local.origin and usual.origin == local.origin and (top in sys.modules or usual.parent):
        return importlib.import_module(name)  # the caller's own module or package: share its state
    # As part of a package that stands for the folder, the user's workers.py is not mistaken for ours.
    package = f"_task_{hashlib.sha256(bytes(folder)).hexdigest()[:12]}"
    if package not in sys.modules:
        sys.modules[package] = importlib.util.module_from_spec(ModuleSpec(package, None, is_package=True))
        sys.modules[package].__path__ = [str(folder)]
    return importlib.import_module(f"{package}.{name}")


def _has_module(folder: Path, name: str) -> bool:
    path = folder.joinpath(*name.split("."))
    return path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()


class _Stdout:
    """This stands in for sys.stdout, which carries the answer, and sends what a tool prints to stderr."""

    def __init__(self, real: TextIO) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr if _in_user_code.get() else self._real, name)


@contextmanager
def _prints_to_stderr() -> Iterator[None]:
    if not isinstance(sys.stdout, _Stdout):
        sys.stdout = _Stdout(sys.stdout)  # never put back: an abandoned thread may print at any later time
    token = _in_user_code.set(True)
    try:
        yield
    finally:
        _in_user_code.reset(token)
