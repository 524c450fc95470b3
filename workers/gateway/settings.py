"""An outside agent as a task file describes it."""

from __future__ import annotations

from typing import Any, Self

from pydantic import Field, GetJsonSchemaHandler, model_validator
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from workers.tools.settings import Settings, Text, Variables

BUILT_IN = "none"  # in place of a recipe's name, it keeps a role from inheriting the agent of `workers`


class AgentSettings(Settings):
    """An outside program that does the work, with its model calls metered by the gateway."""

    recipe: str | None = Field(
        default=None, description="A known agent: claude-code, codex, opencode, aider or mini-swe-agent."
    )
    command: list[Text] = Field(
        default=[], description="The program and its arguments. ${prompt}, ${model} and ${gateway} are replaced."
    )
    args: list[Text] = Field(default=[], description="More arguments, after those of the recipe or the command.")
    env: Variables = Field(default={}, description="More environment variables. ${VAR} is taken from your environment.")
    inherit_env: bool = Field(default=False, description="Give it all of your environment, except the models' keys.")
    mounts: list[Text] = Field(
        default=[], description="More paths to show read-only in the sandbox. Their bin folders go first on PATH."
    )
    allow: list[Text] = Field(
        default=[], description="Fields and types that the gateway does not know, and may forward under a cap."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        if isinstance(value, list) or (isinstance(value, str) and " " in value):
            raise ValueError("a program of your own is written `agent: {command: [python, my_agent.py]}`")
        return {"recipe": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _names_one_program(self) -> Self:
        if bool(self.recipe) == bool(self.command):
            raise ValueError("give either a recipe, such as `agent: codex`, or `command: [program, argument, ...]`")
        return self

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        short = {"type": "string", "description": "A recipe's name, or none for the built-in worker."}
        return {"anyOf": [short, handler(schema)]}
