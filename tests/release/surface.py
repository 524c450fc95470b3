"""Lists the names that a user's program can depend on. It runs under the released code and under today's."""

import importlib
import inspect
import io
import json
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from unittest import mock

import sqlalchemy
import typer

import orchestrator
from budgets import Ledger
from orchestrator import cli
from tests.release.database import engine_for
from tests.support.job import Job
from tests.support.provider import Provider, call, say, steps, team

_TOOLS = '''
def greet() -> str:
    """Print a greeting."""
    print("hello")
    return "ok"
'''


def command_json(database, *arguments):
    """What a command that only reads prints under --json."""
    argv = ["orchestrate", *map(str, arguments), "--json", "--database", database]
    with mock.patch.object(sys, "argv", argv), redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        cli.main()
    return json.loads(printed.getvalue())


def flags(command=None, path="orchestrate"):
    """Each command, each of its flags with whether that takes a value, and the places of its arguments."""
    command = command or typer.main.get_command(cli.build_app())
    names = {path}
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    names |= {f"{path} ARGUMENT{number}" for number in range(1, len(arguments) + 1)}
    for option in (parameter for parameter in command.params if parameter not in arguments):
        names |= {f"{path} {flag}" if option.is_flag else f"{path} {flag} VALUE" for flag in option.opts}
    for name, child in getattr(command, "commands", {}).items():
        names |= flags(child, f"{path} {name}")
    return names


def task_file_keys():
    schema = json.loads((Path(orchestrator.__file__).parents[1] / "config/task.schema.json").read_text())

    def walk(node, path, seen):
        if not isinstance(node, dict) or node.get("$ref") in seen:
            return
        if reference := node.get("$ref"):
            yield from walk(schema["$defs"][reference.rpartition("/")[2]], path, {*seen, reference})
        for choice in (*node.get("anyOf", ()), *node.get("oneOf", ()), node.get("items")):
            yield from walk(choice, path, seen)
        yield from walk(node.get("additionalProperties"), f"{path}NAME.", seen)
        for key, value in node.get("properties", {}).items():
            yield path + key
            yield from walk(value, f"{path}{key}.", seen)

    return set(walk(schema, "", set()))


def python_names():
    """Each export, its members, and its parameters with the places of those that may be given by position."""
    ledger = Ledger()
    found = {"ledger": ledger, "meter": ledger.start_intent(), "state": ledger.state()}
    for package in ("orchestrator", "budgets", "budgets.prompt"):
        module = importlib.import_module(package)
        found |= {f"{package}.{name}": getattr(module, name) for name in module.__all__}
    names = set(found)
    for path, value in found.items():
        if not inspect.isfunction(value):
            members = {*dir(value), *getattr(value, "__dataclass_fields__", ())}
            names |= {f"{path}.{member}" for member in members if not member.startswith("_")}
        with suppress(TypeError, ValueError):
            for place, parameter in enumerate(inspect.signature(value).parameters.values()):
                names.add(f"{path}({parameter.name})")
                if parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
                    names.add(f"{path}({place}: {parameter.name})")
    return names


def sql_columns(database):
    inspector = sqlalchemy.inspect(engine_for(database))
    relations = [*inspector.get_table_names(), *inspector.get_view_names()]
    return {f"{name}.{column['name']}" for name in relations for column in inspector.get_columns(name)}


def fields(value, path):
    """The path of each key in a JSON value."""
    if isinstance(value, list):
        return {name for item in value for name in fields(item, path)}
    if isinstance(value, dict):
        return {name for key, item in value.items() for name in (f"{path}.{key}", *fields(item, f"{path}.{key}"))}
    return set()


def output_fields(folder):
    """The fields of each kind of event and of each JSON output, from a task that brings about all of them."""
    notes = call("record_fact", text="f") + call("report_finding", title="t", evidence="e")
    worker = steps(call("greet") + notes + call("save_artifact", name="n", content="c"), say("Done."))

    def planner(request):
        return say("Waiting.") if "add_intents" in request.tools else call("finish", answer="Done.")

    with Provider(team(planner, worker)) as provider:
        job = Job(folder, provider, intents=["Greet.", "Greet again."], goals=["Greeted"], approve=["write_file"])
        job.task["tools"] = {"greet": {"function": "greeting:greet"}}
        job.task["workers"] = {"tools": ["greet", "write_file"], "concurrency": 1}
        job.task["budget"] = {"task": {"tokens": "1M", "turns": 5, "usd": 50}, "reserve": {"turns": 1}}
        (job.folder / "greeting.py").write_text(_TOOLS)
        ran = job.run("run", "task.yaml", "--json", "--events", "--output-dir", "out")
        checked = job.run("check", "task.yaml", "--json").result
        refused = job.run("run", "absent.yaml", "--events")
        events = [json.loads(line) for line in (ran.stderr + refused.stderr).splitlines()]
        stage = {"stages": [orchestrator.Stage("s")], "handlers": {"s": lambda turn: turn.notes.append("Noted.")}}
        job.task = {"goal": "Answer.", "model": job.task["model"]}
        job.run_here(capabilities=[orchestrator.Capability("noting", **stage)], on_event=events.append)

    task_id, written = ran.result["task_id"], job.folder / "out"
    names = fields(ran.result, "run") | fields(checked, "check") | {f"--output-dir {p.name}" for p in written.iterdir()}
    names |= fields(
        [json.loads(line) for line in (written / "intents.jsonl").read_text().splitlines()], "intents.jsonl"
    )
    names |= fields(command_json(job.database, "show", task_id), "show")
    names |= fields(command_json(job.database, "show", task_id, "i1"), "show INTENT")
    return names.union(*(fields(event, f"event {event['kind']}") for event in events))
