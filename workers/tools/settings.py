"""Tools as a task file describes them."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ToolSettings(Settings):
    function: str | None = None
    write_back: bool = False
    price: float = 0
    timeout: float | None = None


class ShellSettings(Settings):
    network: bool = False
    mounts: list[str] = []


class HttpSettings(Settings):
    hosts: list[str] = []


class McpServerSettings(Settings):
    command: str | None = None
    url: str | None = None
    tools: list[str] = []
