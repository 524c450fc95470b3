"""The providers and model profiles in config/models.toml, whose comments explain the fields."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from budgets.errors import ConfigError
from workers.models.base import Wire
from workers.models.sight import Sight


@dataclass(frozen=True, slots=True)
class Preset:
    """A provider that a task file can name: its protocol, address, key and dialect."""

    wire: Wire
    base_url: str | None = None
    default_path: str = ""  # for a base_url that is only a host
    hosts: Sequence[str] = ()
    key_env: str | None = None
    default_model: str | None = None
    price_list: str | None = None
    context_window: int | None = None
    json_schema: bool = False
    serves_openai: bool = False  # OpenAI's models, under OpenAI's rules for them
    routes: bool = False  # passes each request on to one of several hosts, as OpenRouter does
    off_fields: Mapping[str, Any] = field(default_factory=dict)  # what turns reasoning off, if no effort does
    dialect: Mapping[str, Any] = field(default_factory=dict)
    own_dialect: Mapping[str, Any] = field(default_factory=dict)

    def owns(self, base_url: str) -> bool:
        url = urlsplit(base_url)
        return url.scheme == "https" and any(fnmatchcase(url.hostname or "", host) for host in self.hosts)

    def has_key(self, env: Mapping[str, str]) -> bool:
        return bool(self.key_env and env.get(self.key_env, "").strip())


@dataclass(frozen=True, slots=True)
class Profile:
    """What is known of the models whose names match a pattern."""

    match: str = ""
    tools: bool = True
    quirks: Mapping[str, Any] = field(default_factory=dict)
    reasons: bool = False
    off: str | None = None
    can_reason: bool = True
    chat_tools: Literal["always", "without-reasoning", "never"] = "always"
    cap_field: str | None = None
    context_window: int | None = None
    takes_minimal: bool = False


@dataclass(frozen=True, slots=True)
class Presets:
    providers: Mapping[str, Preset]
    profiles: Sequence[Profile]
    unbounded: Mapping[str, Sequence[str]]  # what no hold can cover, and patterns for the models that do it
    sights: Mapping[str, Sight]  # by a pattern for the family's names

    def provider(self, name: str) -> Preset:
        if name not in self.providers:
            close = get_close_matches(name.lower(), self.providers, n=1)
            advice = (
                f"Did you mean {close[0]}?" if close else "Write provider:name, such as anthropic:claude-sonnet-5-5."
            )
            raise ConfigError(
                f"model.provider: there is no provider {name!r}. {advice} "
                f"The providers are {', '.join(sorted(self.providers))}."
            )
        return self.providers[name]

    def default_provider(self, env: Mapping[str, str]) -> str:
        """The provider of a task that names no model."""
        usable = (name for name, preset in self.providers.items() if preset.default_model and preset.has_key(env))
        return next(usable, "local")

    def profile(self, name: str) -> Profile:
        return next((profile for profile in self.profiles if re.match(profile.match, _bare(name))), Profile())

    def sight(self, name: str) -> Sight | None:
        return next((sight for pattern, sight in self.sights.items() if re.match(pattern, _bare(name))), None)

    def why_unbounded(self, name: str) -> str:
        return next(
            (why for why, patterns in self.unbounded.items() if re.search("|".join(patterns), name.lower())), ""
        )


def _bare(name: str) -> str:
    return name.rstrip("/").rpartition("/")[2].lower()


@cache
def load_presets(config: Path) -> Presets:
    data = tomllib.loads((config / "models.toml").read_text(encoding="utf-8"))
    return Presets(
        {name: Preset(**preset) for name, preset in data["providers"].items()},
        [Profile(**profile) for profile in data["profiles"]],
        data["unbounded"],
        {family.pop("match"): Sight(**family) for family in data["sight"]},
    )
