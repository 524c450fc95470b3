"""Turns the names in a task file into tools that are ready to run."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Literal

from budgets.amounts import to_nanousd
from budgets.errors import ConfigError
from workers.models.messages import Json
from workers.runtime.extras import needs_extra
from workers.tools.base import MAX_OUTPUT_CHARS, Effect, Tool, ToolError
from workers.tools.functions import Function, function_name, function_tool, load_function
from workers.tools.scope import ToolScope

DEFAULT_TOOLS = ("read_file", "list_files", "search_files")
_ALWAYS_ON = ("record_fact", "report_finding", "save_artifact", "recall")
_RESERVED = (*_ALWAYS_ON, "finish", "add_intents", "prove_goal")
_UNUSABLE = re.compile(r"[^A-Za-z0-9_-]")  # in a tool's name, by the providers' rules
_LONGEST_NAME = 64

# Each built-in tool is made by the function of its name in this module, which is imported only if the tool is used.
BUILT_IN = {
    "read_file": "reading",
    "list_files": "listing",
    "search_files": "search",
    "write_file": "writing",
    "edit_file": "writing",
    "shell": "shell",
    "http_get": "web",
}


@dataclass(frozen=True, slots=True)
class _Source:
    """A source says where a tool comes from. It is known without importing or starting anything."""

    name: str
    kind: Literal["built-in", "function", "mcp"]
    function: Function | str = ""  # the function, or module:function
    server: str = ""
    remote_name: str = ""

    def __str__(self) -> str:
        if self.kind == "function":
            return f"the function {self.function if isinstance(self.function, str) else 'passed to run()'}"
        return f"the tool of mcpServers.{self.server}" if self.kind == "mcp" else "the built-in tool"


def declared_names(scope: ToolScope) -> list[str]:
    """Return the names of the MCP servers and Python tools that the task or its caller defines."""
    functions = [name for name, settings in scope.settings.items() if settings.function]
    return list(dict.fromkeys([*scope.mcp_servers, *functions, *map(function_name, scope.functions)]))


@asynccontextmanager
async def open_tools(
    names: Sequence[str], scope: ToolScope, places: Mapping[str, str] | None = None
) -> AsyncIterator[Mapping[str, tuple[Tool, ...]]]:
    """Open the tools that each name stands for. MCP servers run until the block ends. `places` is for errors."""
    known, places = _sources(names, scope), places or {}
    chosen: dict[str, list[_Source]] = {}
    for name in names:
        with _errors_at(places.get(name)):
            chosen[name] = _resolve(name, known, scope)
    sources = _distinct(source for group in chosen.values() for source in group)
    _check_settings(known, scope)
    tools: dict[str, Tool] = {}
    for name, group in chosen.items():
        with _errors_at(places.get(name)):
            tools |= {s.name: _build(s, scope) for s in group if s.kind != "mcp" and s.name not in tools}
    async with AsyncExitStack() as stack:
        if servers := [name for name in scope.mcp_servers if name in chosen or any(s.server == name for s in sources)]:
            if importlib.util.find_spec("mcp") is None:
                raise ConfigError(needs_extra("mcpServers", "mcp"))
            from workers.tools.mcp_servers import open_servers

            running = await stack.enter_async_context(open_servers(servers, scope))
            tools |= {s.name: running[s.server].tool(s.remote_name, s.name) for s in sources if s.kind == "mcp"}
        ready = {
            source.name: _with_clean_output(_with_settings(tools[source.name], source, scope), scope)
            for source in sources
        }
        yield {name: tuple(ready[source.name] for source in group) for name, group in chosen.items()}


@contextmanager
def _errors_at(place: str | None) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}" if place else str(error)) from None


def _sources(names: Sequence[str], scope: ToolScope) -> list[_Source]:
    sources = [_Source(name, "built-in") for name in BUILT_IN]
    sources += [_Source(name, "function", each.function) for name, each in scope.settings.items() if each.function]
    sources += [_Source(_last_name(name), "function", name) for name in names if ":" in name]
    for function in scope.functions:
        if not callable(function):
            raise ConfigError(f"A tool passed to run() must be a function, not {type(function).__name__}.")
        sources.append(_Source(function_name(function), "function", function))
    for server, settings in scope.mcp_servers.items():
        for remote in settings.tools:
            sources.append(_Source(_UNUSABLE.sub("_", remote)[:_LONGEST_NAME], "mcp", "", server, remote))
    return [source for index, source in enumerate(sources) if source not in sources[:index]]


def _last_name(reference: str) -> str:
    return re.split("[:.]", reference)[-1]


def _resolve(name: str, known: list[_Source], scope: ToolScope) -> list[_Source]:
    if ":" in name:
        return [_Source(_last_name(name), "function", name)]
    found = [source for source in known if name in (source.name, source.remote_name)]
    if name in scope.mcp_servers:
        if other := next((source for source in found if source.server != name), None):
            raise ConfigError(f"mcpServers.{name} has the same name as {other}. Rename the server.")
        return [source for source in known if source.server == name]
    if found:
        return found  # two of them clash, which _distinct reports
    if name in _ALWAYS_ON:
        return []
    if name in _RESERVED:
        raise ConfigError(f"{name} is the planner's tool, not a worker's. Take it off the list.")
    raise ConfigError(f"There is no tool named {name!r}. {_suggestion(name, known, scope)}")


def _distinct(sources: Iterable[_Source]) -> list[_Source]:
    by_name: dict[str, _Source] = {}
    for source in sources:
        if not 0 < len(source.name) <= _LONGEST_NAME or _UNUSABLE.search(source.name):
            raise ConfigError(f"{source.name!r} cannot name a tool. Use up to 64 letters, digits, _ and -.")
        first = "one of orchestrate's own" if source.name in _RESERVED else by_name.setdefault(source.name, source)
        if first != source:
            raise ConfigError(f"Two tools are named {source.name}: {first} and {source}. Rename one or leave it out.")
    return list(by_name.values())


def _check_settings(known: list[_Source], scope: ToolScope) -> None:
    for name, settings in scope.settings.items():
        kinds = {source.kind for source in known if source.name == name}
        if name in _RESERVED:
            raise ConfigError(f"tools.{name}: that is one of orchestrate's own tools, which take no settings.")
        if not kinds and name not in scope.mcp_servers:
            raise ConfigError(f"tools.{name}: there is no such tool. {_suggestion(name, known, scope)}")
        if settings.effects is not None and kinds == {"built-in"}:
            raise ConfigError(f"tools.{name}.effects: a built-in tool's effects are fixed. Remove the setting.")


def _suggestion(name: str, known: list[_Source], scope: ToolScope) -> str:
    if name.lower() == "none":
        return "For no tools at all, write `tools: none`, with no brackets."
    names = list(dict.fromkeys([*(source.name for source in known), *scope.mcp_servers]))
    if close := get_close_matches(name, names, 1):
        return f"Did you mean {close[0]}?"
    return f"Choose from {', '.join(names)}, or define it with `function: module:function` under tools."


def _build(source: _Source, scope: ToolScope) -> Tool:
    if source.kind == "built-in":
        module = importlib.import_module(f"workers.tools.{BUILT_IN[source.name]}")
        return _refusing_unknown_arguments(getattr(module, source.name)(scope))
    function = load_function(source.function, scope.folder) if isinstance(source.function, str) else source.function
    return function_tool(source.name, function)


def _refusing_unknown_arguments(tool: Tool) -> Tool:
    known = tool.spec.parameters["properties"]

    async def run(arguments: Json) -> str:
        if unknown := [name[:80] for name in arguments if name not in known]:
            raise ToolError(f"Not run: there is no argument {unknown[0]!r}. Use {', '.join(known)}.")
        return await tool.run(arguments)

    return replace(tool, run=run)


def _with_settings(tool: Tool, source: _Source, scope: ToolScope) -> Tool:
    """Apply the settings of the tool's MCP server, and then the tool's own."""
    for settings in filter(None, map(scope.settings.get, (source.server, source.name))):
        if "write_back" in settings.model_fields_set:
            tool = replace(tool, write_back=settings.write_back)
        if "price" in settings.model_fields_set:
            tool = replace(tool, price_nanousd=to_nanousd(settings.price))
        if settings.timeout:
            tool = replace(tool, timeout=settings.timeout)
        if settings.effects is not None and source.kind != "built-in":
            effects = frozenset(settings.effects)
            tool = replace(tool, effects=effects, repeatable=effects <= {Effect.READ})
    return tool


def _with_clean_output(tool: Tool, scope: ToolScope) -> Tool:
    """Wrap a tool so that its output and errors are bounded, free of keys, and valid Unicode."""

    def clean(text: str) -> str:
        text = scope.redact(text)
        if len(text) > MAX_OUTPUT_CHARS:
            text = f"{text[:MAX_OUTPUT_CHARS]}\n[{len(text) - MAX_OUTPUT_CHARS:,} more characters were dropped.]"
        return text.encode(errors="replace").decode().replace("\0", "\ufffd")

    async def run(arguments: Json) -> str:
        try:
            return clean(await tool.run(arguments))
        except ToolError as error:
            error.args = (clean(str(error)),)
            raise

    return replace(tool, run=run)
