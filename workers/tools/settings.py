"""Tools as a task file describes them."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from budgets.parsing import parse_limit
from workers.tools.base import Effect

PUBLIC_WEB = "*"
_HOST = re.compile(r"(?:(?:\*\.)?[\w-]+(?:\.[\w-]+)*|\[[0-9a-f:.]+\])(?::\d{1,5})?")
_REFERENCE = re.compile(r"\w+(?:\.\w+)*:\w+(?:\.\w+)*")


def _host(entry: str) -> str:
    if entry != PUBLIC_WEB and not _HOST.fullmatch(entry.lower()):
        raise ValueError(f"{entry!r} is not a host: write example.com, *.example.com or localhost:8080, with no scheme")
    return entry.lower()


def _reference(entry: str) -> str:
    if not _REFERENCE.fullmatch(entry):
        raise ValueError(f"{entry!r} is not module:function, such as crm:save for `def save` in crm.py")
    return entry


def _text(value: Any) -> Any:
    """YAML reads 8080 and true as a number and a boolean, but a process takes only text."""
    return str(value).lower() if isinstance(value, bool | int | float) else value


Text = Annotated[str, BeforeValidator(_text), Field(pattern=r"^[^\x00]*$")]
Variables = dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Text]
Dollars = Annotated[float, BeforeValidator(lambda value: parse_limit("usd", value), float | str)]
Seconds = Annotated[float, BeforeValidator(lambda value: parse_limit("seconds", value), float | str)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ToolSettings(Settings):
    """Settings for one tool, or for all the tools of an MCP server."""

    function: Annotated[str, AfterValidator(_reference)] | None = Field(
        default=None,
        description="Defines the tool as a Python function, module:function, imported from the task's folder.",
    )
    write_back: bool = Field(default=False, description="The tool stays usable once the budget is reached.")
    price: Dollars = Field(default=0, description="USD for each call, held and charged against dollar budgets.")
    timeout: Seconds | None = Field(
        default=None, description="Seconds that one call may take. Default: 60, or 300 for shell."
    )
    effects: list[Effect] | None = Field(
        default=None, description="What a Python or MCP tool does. Default: read, write, shell and network."
    )

    @model_validator(mode="after")
    def _has_a_deadline(self) -> Self:
        if self.timeout == 0:
            raise ValueError("timeout must be above 0: every tool call has a deadline")
        return self


class ShellSettings(Settings):
    """What commands can reach, beyond the workspace and the system's programs."""

    network: bool = Field(default=False, description="Commands may use the network.")
    mounts: list[Text] = Field(
        default=[], description="More paths to show read-only. Their bin folders go first on PATH."
    )
    env: Variables = Field(default={}, description="More environment variables. ${VAR} is taken from your environment.")
    tmp_size: ByteSize = Field(
        default=ByteSize(512 * 1024**2), description="The most that a command's /tmp, which is memory, may hold: 2GB."
    )

    @field_validator("tmp_size")
    @classmethod
    def _is_usable(cls, size: ByteSize) -> ByteSize:
        if not 10**6 <= size <= 10**12:
            raise ValueError("must be from 1MB to 1TB, with its unit, such as 2GB")
        return size


class HttpSettings(Settings):
    """What http_get can reach."""

    hosts: list[Annotated[str, AfterValidator(_host)]] = Field(
        default=[],
        description='The hosts allowed: example.com, *.example.com, either with :port, or "*" for the public web.',
    )


class McpServerSettings(Settings):
    """An MCP server: a command to start or a URL. ${VAR} and ${VAR:-default} are taken from your environment."""

    type: Literal["stdio", "http", "streamable-http", "streamableHttp"] | None = Field(
        default=None, description="Optional, as command or url already says which."
    )
    command: Text | None = Field(default=None, description="The program that serves over stdio.")
    args: list[Text] = Field(default=[], description="The program's arguments.")
    env: Variables = Field(default={}, description="Variables for the program, beside PATH, HOME and a few more.")
    cwd: Text | None = Field(default=None, description="Where the program runs. Default: the task file's folder.")
    url: str | None = Field(default=None, description="The address of a streamable HTTP server.")
    headers: Variables = Field(default={}, description="Headers to send to url.")
    tools: list[str] = Field(default=[], description="The server's tools that workers may use. No others are offered.")

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command (stdio) or url (streamable HTTP)")
        if self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f"type {self.type} needs {'command' if self.type == 'stdio' else 'url'}")
        if self.command and self.headers:
            raise ValueError("headers go with url; give a command env instead")
        if self.url and (self.args or self.env or self.cwd):
            raise ValueError("args, env and cwd go with command; give a url headers instead")
        return self
