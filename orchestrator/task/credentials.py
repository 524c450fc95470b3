"""Keeps what may be a secret out of the stored copy of a task."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from orchestrator.task.problems import Keys

WITHHELD = "[withheld]"

_REFERENCE = re.compile(r"\$\{\w+\}")
_SECRET_WORD = r"(?:key|token|secret|passw(?:or)?d|pwd|auth(?:orization)?|credentials?)"
_SECRET_FLAG = re.compile(rf"-[\w-]*{_SECRET_WORD}|--header|-H", re.IGNORECASE)
_CREDENTIAL = re.compile(
    rf"{_SECRET_WORD}[\"']?\s*[=:]\s*(?!\s|bearer\s*$)[^&]"  # token=abc, Authorization: Bearer abc
    r"|^(?-i:[A-Z_][A-Z0-9_]*)=."  # a variable, as in docker run -e
    r"|://[^/@\s]*[^/@\s:]@"  # user:password@host
    r"|[?&][\w-]+=[^&]"  # any value in a query
    r"|(?<![A-Za-z0-9])(?=[a-z]*\d)(?=\d*[a-z])[a-z0-9]{16}"  # a long run of letters and digits
    r"|\b[0-9a-f]{8}-[0-9a-f]{4}-|\b(?:sk|pk|ghp|glpat|xox[a-z])[-_]\w",  # a UUID, or a known key prefix
    re.IGNORECASE,
)
# A UUID, or a commit id that is no part of a URL. 32 digits are more often a key.
_PLAIN_ID = re.compile(
    r"(?<![\w/-])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,31}|[0-9a-f]{40})(?![\w-])"
)


def withhold(file: dict[str, Any]) -> list[Keys]:
    """Blanks each possible secret in a dumped task file, and returns where they were."""
    places = list(_secret_places(file))
    for keys in places:
        value_at(file, keys[:-1])[keys[-1]] = WITHHELD
    return places


def value_at(data: Any, keys: Keys) -> Any:
    for key in keys:
        data = data[key]
    return data


def _secret_places(file: dict[str, Any]) -> Iterator[Keys]:
    yield from (
        ("shell", "env", key) for key, value in file.get("shell", {}).get("env", {}).items() if _is_literal(value)
    )
    for keys, model in _models(file):
        literal = (name for name, value in model.get("headers", {}).items() if _is_literal(value))
        yield from ((*keys, "headers", name) for name in literal)
    for name, server in file.get("mcpServers", {}).items():
        for group in ("env", "headers"):
            literal = (key for key, value in (server.get(group) or {}).items() if _is_literal(value))
            yield from (("mcpServers", name, group, key) for key in literal)
        if _holds_credential(server.get("url") or ""):
            yield "mcpServers", name, "url"
        yield from (("mcpServers", name, "args", index) for index in secret_arguments(server.get("args") or []))
    for keys in _sections(file):
        agent = value_at(file, keys).get("agent") or {}
        yield from ((*keys, "agent", "env", name) for name, value in agent.get("env", {}).items() if _is_literal(value))
        for group in ("command", "args"):
            yield from ((*keys, "agent", group, index) for index in secret_words(agent.get(group, [])))


def secret_arguments(arguments: Sequence[str]) -> Iterator[int]:
    """The places of the words in a command line that may be secrets."""
    for index, argument in enumerate(arguments):
        after_flag = index > 0 and _SECRET_FLAG.fullmatch(arguments[index - 1])
        if _holds_credential(argument) or (after_flag and not _REFERENCE.search(argument)):
            yield index


def secret_words(command: Sequence[str]) -> Iterator[int]:
    """The same for an agent's command, which often names a commit or a session."""
    return secret_arguments([_PLAIN_ID.sub("id", word) for word in command])


def _sections(file: dict[str, Any]) -> list[Keys]:
    """The places in a dumped task file that may name a model or an agent."""
    sections: list[Keys] = [(), *((name,) for name in ("planner", "workers") if isinstance(file.get(name), dict))]
    return [*sections, *(("roles", name) for name in file.get("roles", {}))]


def _models(file: dict[str, Any]) -> Iterator[tuple[Keys, dict[str, Any]]]:
    """Each model in a dumped task file, fallbacks included, with its place."""
    for keys in _sections(file):
        if model := value_at(file, keys).get("model"):
            yield (*keys, "model"), model
            yield from (((*keys, "model", "fallback", n), other) for n, other in enumerate(model.get("fallback", ())))
    for index, intent in enumerate(file.get("intents", ())):
        if intent.get("cheaper"):
            yield ("intents", index, "cheaper", "model"), intent["cheaper"]["model"]


def _is_literal(value: str) -> bool:
    return _REFERENCE.sub("", value).strip().lower() not in ("", "bearer", "basic", "token")


def _holds_credential(text: str) -> bool:
    return bool(_CREDENTIAL.search(_REFERENCE.sub("", text)))
