"""The prompts and notices in config/prompts."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from functools import cache

from orchestrator.resources import resource_folder


@cache
def load_texts() -> Mapping[str, str]:
    folder = resource_folder("config") / "prompts"
    prompts = {path.stem: path.read_text("utf-8").strip() for path in folder.glob("*.md")}
    return prompts | tomllib.loads((folder / "notices.toml").read_text("utf-8"))
