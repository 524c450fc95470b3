import json
import os
from pathlib import Path

import pytest

from budgets.errors import ConfigError
from orchestrator.task.load import load_task


def test_only_a_goal_is_needed(load, tmp_path):
    task = load("goal: Tidy up\nworkers:\nbudget:\n  task: {tokens: }")
    assert (task.folder, task.workspace, task.path) == (tmp_path, tmp_path, tmp_path / "task.yaml")
    assert (task.file.workers.concurrency, task.file.budget.task.tokens) == (8, None)


def test_short_forms_mean_the_same_as_long_ones(load):
    short = load("""
        goal: g
        goals: [Done]
        model: openai:m
        planner: None
        budget: {task: {tokens: 200k, usd: $2.50, seconds: 10m}}
        intents: [First, {name: a, description: A}, {description: B, depends_on: a}]
        context: [Note, {text: More, to: planner}]
    """)
    long = {
        "goal": "g",
        "goals": [{"text": "Done"}],
        "model": {"provider": "openai", "name": "m"},
        "planner": "none",
        "budget": {"task": {"tokens": 200_000, "usd": 2.5, "seconds": 600}},
        "intents": [
            {"description": "First"},
            {"name": "a", "description": "A"},
            {"description": "B", "depends_on": ["a"]},
        ],
        "context": [{"text": "Note"}, {"text": "More", "to": ["planner"]}],
    }
    assert short.file.model_dump() == load_task(long).file.model_dump()


def test_the_file_and_its_dotenv_read_the_same_however_they_were_saved(write, saved):
    write(".env", saved('GREETING="Café “Zoë” costs €5."\n'))
    task = load_task(write("task.yaml", saved("goal: |\n  Café “Zoë”\n  €5\nworkers: {concurrency: 2}\n")))
    assert (task.file.goal, task.env["GREETING"]) == ("Café “Zoë”\n€5\n", "Café “Zoë” costs €5.")
    assert task.where("workers", "tools") == "task.yaml:4: workers.tools"


def test_json_is_accepted_with_tabs_and_escaped_emoji(write):
    data = {"goal": 'Say "😀\u2028" \\ #1', "intents": [{"description": "1.10", "priority": 2, "role": None}]}
    task = load_task(write("task.json", json.dumps(data, indent="\t")))
    assert (task.file.goal, task.file.intents[0].priority) == (data["goal"], 2)
    assert task.where("intents", 0, "priority") == "task.json:6: intents[0].priority"


@pytest.mark.parametrize("typed", ["no", "true", "1.10", "1:30", "1e6", "010", "0x1F", "2026-01-02", ".inf", "1_000"])
def test_text_stays_as_it_was_typed(load, typed):
    file = load(f"""
        goal: {typed}
        goals: [{typed}]
        model: {{provider: openai, name: {typed}}}
        intents: [{{name: {typed}, description: A}}, {{description: {typed}, depends_on: {typed}}}]
        mcpServers: {{s: {{command: c, args: [{typed}], env: {{A: {typed}}}}}}}
        output_schema: {{type: string, enum: [{typed}]}}
    """).file
    server, intent = file.mcp_servers["s"], file.intents[1]
    texts = [file.goal, file.goals[0].text, file.model.name, intent.description, *intent.depends_on]
    assert {*texts, *server.args, server.env["A"], *file.output_schema["enum"]} == {typed}


def test_numbers_and_switches_are_read_where_a_key_takes_them(load):
    file = load("""
        goal: g
        model: {provider: openai, tools: no, context_window: 1e6}
        workers: {concurrency: 010}
        budget: {task: {tokens: 1,200,000, turns: 1e2, usd: $1,000.50}}
    """).file
    assert (file.model.tools, file.model.context_window, file.workers.concurrency) == (False, 1_000_000, 10)
    assert tuple(file.budget.task.model_dump().values()) == (1_200_000, 100, 1000.5, None)


def test_an_output_schema_keeps_its_meaning(load):
    schema = load("""
        goal: g
        output_schema:
          required: [no, 404]
          additionalProperties: false
          properties:
            no: {enum: [yes, no, 1.10, 2, true, null]}
            404: {type: [number, null], enum: [1.10], maximum: 1e3}
            type: {$ref: "#/properties/no"}
    """).file.output_schema
    assert schema == {
        "required": ["no", "404"],
        "additionalProperties": False,
        "properties": {
            "no": {"enum": ["yes", "no", "1.10", 2, True, None]},
            "404": {"type": ["number", "null"], "enum": [1.1], "maximum": 1000},
            "type": {"$ref": "#/properties/no"},
        },
    }


def test_anchors_and_merges_work(load):
    roles = load("""
        goal: g  # a comment
        roles:
          a: &base {max_turns: 3, tools: [read_file]}
          b: {<<: *base, max_turns: 5}
          c:
    """).file.roles
    assert [(role.max_turns, role.tools) for role in roles.values()] == [
        (3, ["read_file"]),
        (5, ["read_file"]),
        (None, None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budjet: {}", "task.yaml:2: budjet: unknown key. Did you mean 'budget'?"),
        ("budget:\n  tokens: 5k", "task.yaml:3: budget.tokens: unknown key. Did you mean 'budget.task.tokens'?"),
        ("concurrency: 2", "Did you mean 'workers.concurrency'?"),
        ("planner: {modle: x}", "task.yaml:2: planner.modle: unknown key. Did you mean 'model'?"),
        ("planner: no", "planner: must be `none`"),
        ("goal: again", "task.yaml:2: goal: repeats the key on line 1"),
        ("sandbox: bubblewarp", "Did you mean 'bubblewrap'?"),
        ("workers: {concurrency: 0}", "workers.concurrency: must be greater than or equal to 1"),
        ("workers: {concurrency: true}", "must be a whole number"),
        ("workers: {tools: read_file}", "must be a list"),
        ("budget: 200k", "The keys here are: task, intent"),
        ("budget: {task: {tokens: 1.500}}", "point could mark"),
        ("budget: {task: {usd: 2,50}}", "comma could mark"),
        ("budget: {task: {seconds: 1:30}}", "ambiguous"),
        ("prompt_share: 25", "less than or equal to 1"),
        ("workspace: nowhere", "task.yaml:2: workspace: 'nowhere' is not a folder"),
        ("roles: {planner: {}}", "roles.planner: this name is taken"),
        ("planner: none", "nothing to run"),
        ("intents: [{description: A, role: reeder}]\nroles: {reader: {}}", "Did you mean 'reader'?"),
        ("intents: [{name: a, description: A}, {name: a, description: B}]", "already names intents[0]"),
        ("intents: [{description: A, depends_on: b}]", "no intent has the name 'b'"),
        ("intents:\n- {name: a, description: A, depends_on: b}\n- {name: b, description: B, depends_on: a}", "a -> b"),
        ("intents:\n- Read this: and that", "quote the whole text"),
        ("intents:\n- for_each: *.txt", "task.yaml:3: not valid YAML: did not find expected alphabetic"),
        ("goals:\n- Café ✓ is fixed in #12", "task.yaml:3: goals: the text would end at ' #'"),
        ("workers:\n\tconcurrency: 2", "Indent with spaces"),
        ("workers:\n\xa0\xa0concurrency: 2", "no-break spaces"),
        ("workspace: !!python/object/apply:os.getcwd []", "tags are not supported"),
        ("---\ngoal: h", "second document"),
        ("workspace: a\x07", "task.yaml:2: this line has a control character"),
        ("context: [{text: a, file: b}]", "exactly one of"),
        ("context: [{text: a, to: worker}]", "Did you mean 'workers'?"),
        ("context: [{file: missing.md}]", "context[0].file: cannot read missing.md"),
        ("context: [{file: .env}]", "may hold keys"),
        ("context: [task.yaml]", "Write `file: task.yaml`"),
        ("output_schema: {$ref: '#'}", "points at itself"),
        ("output_schema: {type: strng}", "is not valid JSON Schema at type"),
        ("output_schema: {items: {$ref: 'other.json'}}", "points outside the schema"),
        ("output_schema: {properties: {enum: {$ref: '#/$defs/gone'}}}", "points at nothing"),
    ],
)
def test_a_mistake_is_named_with_its_place(refusal, text, message):
    assert message in refusal(f"goal: g\n{text}")


def test_all_mistakes_are_reported_together_in_the_order_of_their_lines(refusal):
    lines = refusal("""
        workspace: nowhere
        workers: {max_turns: many}
        workers: {}
        intents: [{description: A, depends_on: b}]
        gaol: g
    """).splitlines()
    places = [line.strip().rsplit(": ", line.count(": ") - 1)[0] for line in lines[1:]]
    expected = ["1: goal", "1: workspace", "2: workers.max_turns", "3: workers", "4: intents[0].depends_on", "5: gaol"]
    assert places == [f"task.yaml:{place}" for place in expected]


@pytest.mark.parametrize(
    "text",
    [
        "model: {provider: openai, api_key: sk-hunter2}",
        "mcpServers: {s: {command: c, env: [sk-hunter2]}}",
        "mcpServers: {s: {headers: {A: sk-hunter2: b: c}}}",
    ],
)
def test_a_message_never_repeats_a_pasted_key(refusal, text):
    assert "hunter2" not in refusal(f"goal: g\n{text}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: " + "[" * 100_000, "nested more than 64"),
        ('{"a": ' + "[" * 100_000 + "]" * 100_000 + "}", "nested more than 64"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), "nested more than 64"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)), "aliases expanded"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 1000}]", "aliases expanded"),
        ("a: &a [*a]", "no finished anchor"),
        ("#" * 16_000_001, "larger than the limit of 16 MB"),
        ("\0\1\2" * 10, "a binary file"),
        ("- a list", "a mapping of keys"),
        ("", "goal: is required"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_past_a_limit_is_refused(refusal, text, message):
    assert message in refusal(text)


def test_context_files_are_read_relative_to_the_task_file(write):
    for name in ("job/b.md", "job/a.md", "shared/style.md"):
        write(name, f"Text of {name}")
    write("job/empty.md", "")
    entries = "[Note, {file: '*.md', priority: 2}, {file: ../shared/*.md, id: house}]"
    context = load_task(write("job/task.yaml", f"goal: g\ncontext: {entries}")).context
    assert [(entry.id, entry.text, entry.priority) for entry in context] == [
        ("context-1", "Note", 0),
        ("a.md", "Text of job/a.md", 2),
        ("b.md", "Text of job/b.md", 2),
        ("house:../shared/style.md", "Text of shared/style.md", 0),
    ]


def test_real_variables_beat_the_dotenv_and_are_not_changed(load, write, monkeypatch):
    write(".env", "SET=file\nEMPTY=file\nexport UNSET=hunter2\n")
    monkeypatch.setenv("SET", "real")
    monkeypatch.setenv("EMPTY", "")
    task = load("goal: g")
    assert [task.env[name] for name in ("SET", "EMPTY", "UNSET")] == ["real", "file", "hunter2"]
    assert "UNSET" not in os.environ
    assert "hunter2" not in repr(task)


def test_a_dotenv_line_that_cannot_be_read_is_not_skipped(refusal, write):
    write(".env", "A=1\n\nORCHESTRATE_TASK_BUDGET_USD: 5\n")
    assert ".env:3: cannot read this line" in refusal("goal: g")


def test_a_virtual_environment_named_dotenv_is_ignored(load):
    Path(".env").mkdir()
    assert load("goal: g").env == dict(os.environ)


def test_a_mapping_is_read_as_if_it_were_a_file_here(tmp_path):
    Path("docs").mkdir()
    task = load_task({"goal": "g", "workspace": Path("docs"), "budget": None})
    assert (task.path, task.workspace, task.where("goal")) == (None, tmp_path / "docs", "task: goal")
    with pytest.raises(ConfigError, match=r"task: budget\.task\.tokens: 'True' is not an amount"):
        load_task({"goal": "g", "budget": {"task": {"tokens": True}}})
