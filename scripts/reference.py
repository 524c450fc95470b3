"""Writes docs/reference/ from the code, and from reference.toml for what the code does not describe."""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy
import typer

from orchestrator.cli import build_app
from orchestrator.store import schema
from orchestrator.store.upgrade import run_migrations
from orchestrator.task.json_schema import schema_text

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "docs/reference"
FACTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
NOTICE = "<!-- Made by `python scripts/reference.py`. Do not edit. -->"


def one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def codes(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *([one_line(cell).replace("|", "\\|") for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def commands(command: Any, path: str) -> Iterator[str]:
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each not in arguments and not each.hidden]
    rows = [(f"`{_argument(each)}`", "", each.help or "") for each in arguments]
    for option in options:
        value = "" if option.is_flag else " " + (option.metavar or option.name.upper())
        has_default = option.default and isinstance(option.default, str | int | float)
        flags = ", ".join([*option.opts, *option.secondary_opts])
        rows.append((f"`{flags}{value}`", f"`{option.default}`" if has_default else "", option.help or ""))
    yield f"## {path}"
    yield from map(one_line, (command.help or "").split("\n\n"))
    if rows:
        yield table(("Takes", "Default", "Meaning"), rows)
    for name, child in getattr(command, "commands", {}).items():
        if not child.hidden:
            yield from commands(child, f"{path} {name}")


def _argument(argument: Any) -> str:
    name = argument.metavar or argument.name.upper()
    return name if argument.required or name.startswith("[") else f"[{name}]"


def task_keys() -> Iterator[str]:
    """A table for each kind of mapping, under the first key that takes it."""
    root = json.loads(schema_text())
    queue, headings = [("The file", root)], {}
    for heading, section in queue:  # which grows as mappings are met
        rows = []
        for key, node in section["properties"].items():
            path = key if section is root else f"{heading}.{key}"
            choices = list(_choices(node, root["$defs"]))
            takes = [f"`{value}`" for choice in choices for value in choice.get("enum", ())]
            for inner in (choice for choice in choices if "properties" in choice):
                if inner["title"] not in headings:
                    headings[inner["title"]] = path
                    queue.append((path, inner))
                name = headings[inner["title"]]
                takes.append(f"[Keys](#{name.replace('.', '').lower()})")
            default = "required" if key in section.get("required", ()) else _default(node.get("default"))
            rows.append((f"`{key}`", default, f"{node['description']} {', '.join(dict.fromkeys(takes))}"))
        yield from (f"## {heading}", one_line(section.get("description")), table(("Key", "Default", "Meaning"), rows))


def _choices(node: Any, definitions: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each form that a value, or an entry of it, can take."""
    if isinstance(node, dict):
        node = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        yield node
        for inner in (*node.get("anyOf", ()), node.get("items"), node.get("additionalProperties")):
            yield from _choices(inner, definitions)


def _default(value: object) -> str:
    is_plain = isinstance(value, str | int | float) and value != ""
    return f"`{json.dumps(value).strip(chr(34))}`" if is_plain else ""


def providers() -> Iterator[str]:
    presets = tomllib.loads((ROOT / "config/models.toml").read_text("utf-8"))["providers"]
    keys = ("wire", "key_env", "default_model", "base_url")
    rows = [
        [codes([name]), *(codes([row[key]] if key in row else []) for key in keys)] for name, row in presets.items()
    ]
    yield "## Providers"
    yield table(("`provider`", "Protocol", "Key", "Default model", "Default `base_url`"), rows)


def events() -> Iterator[str]:
    rows = [(f"`{kind}`", event["when"], codes(event["fields"].split())) for kind, event in FACTS["events"].items()]
    yield table(("Kind", "When", "Fields"), rows)
    yield table(("Field", "Values"), [(f"`{name}`", text) for name, text in FACTS["event_values"].items()])


def output() -> Iterator[str]:
    for form in FACTS["output"].values():
        rows = [(codes(names.split()), text) for names, text in form["fields"].items()]
        yield from (f"## {form['title']}", table(("Field", "Holds"), rows))


def sql() -> Iterator[str]:
    """A column's meaning is the comment beside it in the schema."""
    source = Path(schema.__file__).read_text("utf-8")
    for name, stored in schema.metadata.tables.items():
        block = source.partition(f"\n{name} = ")[2].partition("\n\n")[0]
        comments = dict(re.findall(r'(?m)^    (?:Column|_count)\("(\w+)".*  # (.*)$', block))
        rows = [(f"`{column.name}`", str(column.type).lower(), comments.get(column.name, "")) for column in stored.c]
        rows = [(column, kind, text.replace("<", "\\<")) for column, kind, text in rows]
        yield f"## `{name}`"
        yield f"One row for each {FACTS['rows'][name]}. Key: {codes(stored.primary_key.columns.keys())}."
        yield table(("Column", "Type", "Meaning"), rows)
    with sqlalchemy.create_engine("sqlite://").begin() as connection:
        run_migrations(connection)
        found = sqlalchemy.inspect(connection)
        views = {name: [column["name"] for column in found.get_columns(name)] for name in found.get_view_names()}
    yield "## Views"
    rows = [(f"`{name}`", FACTS["rows"][name], codes(columns)) for name, columns in sorted(views.items())]
    yield table(("View", "One row for each", "Columns"), rows)


def pages() -> dict[str, str]:
    """The text of each page, by its file's name."""
    bodies = {
        "commands": commands(typer.main.get_command(build_app()), "orchestrate"),
        "task-keys": [*task_keys(), *providers()],
        "events": events(),
        "output": output(),
        "sql": sql(),
    }
    return {
        f"{name}.md": "\n\n".join(filter(None, [NOTICE, FACTS["openings"][name].strip(), *body])) + "\n"
        for name, body in bodies.items()
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, text in pages().items():
        (FOLDER / file).write_text(text, "utf-8")
