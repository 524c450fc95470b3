"""The task file's JSON Schema, for editors. `python -m orchestrator.task.json_schema` writes it to config/."""

from __future__ import annotations

import json
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema

from orchestrator.resources import resource_folder
from orchestrator.task.schema import TaskFile


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False  # a title would only repeat the key


def schema_path() -> Path:
    return resource_folder("config") / "task.schema.json"


def schema_text() -> str:
    schema = TaskFile.model_json_schema(schema_generator=_Generator)
    return json.dumps({"$schema": _Generator.schema_dialect, **schema}, indent=2) + "\n"


if __name__ == "__main__":
    schema_path().write_text(schema_text(), encoding="utf-8")
