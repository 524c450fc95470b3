import json

import pytest

from budgets.errors import ConfigError
from orchestrator.task.load import Task, load_task


def with_server(**server):
    return json.dumps({"goal": "g", "mcpServers": {"s": server}})


def test_a_task_comes_back_without_its_files(load, write):
    notes = write("notes.md", "Notes")
    write(".env", "MY_KEY=hunter2")
    task = load("""
        goal: g
        goals: [{text: Passes, check: make, timeout: 2m}]
        model: {provider: openai, name: m, reasoning: high, price: {input: 3, output: 15}}
        planner: {model: "anthropic:big"}
        roles: {reader: {budget: {tokens: 0, usd: 0.000001}}}
        context: [{file: notes.md, to: reader}]
        effects: [read]
        tools: {shell: {price: $0.01}}
        output_schema: {type: object, default: null}
        mcpServers:
          a: {command: npx, args: [-y, "@scope/server-git", --token, "${T}", "--key=${K}"], env: {A: "${A}"}}
          b: {url: "http://127.0.0.1:9/mcp?key=${K}", headers: {Authorization: "Bearer ${T}"}}
    """)
    stored = task.to_json()
    notes.unlink()
    task.path.unlink()
    write(".env", "MY_KEY=rotated")
    resumed = Task.from_json(stored)
    assert (resumed.file, resumed.workspace, resumed.path) == (task.file, task.workspace, task.path)
    assert [(entry.id, entry.text, entry.to) for entry in resumed.context] == [("notes.md", "Notes", ["reader"])]
    assert resumed.env["MY_KEY"] == "rotated"
    assert "hunter2" not in stored
    assert resumed.to_json() == stored


@pytest.mark.parametrize(
    "text",
    [
        with_server(command="c", env={"A": "hunter2"}),
        with_server(command="c", env={"A": "${A:-hunter2}"}),
        with_server(command="c", args=["--api-key", "hunter2"]),
        with_server(command="c", args=["--token=hunter2"]),
        with_server(command="c", args=["-e", "MY_PAT=hunter2"]),
        with_server(command="c", args=["--header", "X-Id: hunter2"]),
        with_server(command="c", args=["postgresql://me:hunter2@localhost/db"]),
        with_server(command="c", args=["sk-hunter2"]),
        with_server(url="http://127.0.0.1:9/", headers={"Authorization": "Bearer hunter2"}),
        with_server(url="http://127.0.0.1:9/mcp?k=hunter2"),
        with_server(url="http://127.0.0.1:9/s/hunter2Zq81LmA0pX7/mcp"),
        json.dumps({"goal": "g", "shell": {"env": {"A": "hunter2"}}}),
    ],
)
def test_a_secret_is_not_stored_but_read_again_from_the_file(load, text):
    task = load(text)
    stored = task.to_json()
    assert "hunter2" not in stored
    assert Task.from_json(stored).file == task.file


def test_a_secret_that_cannot_be_read_again_is_a_clear_error(load):
    text = with_server(command="c", env={"A": "hunter2"})
    task = load(text)
    load("goal: g")
    with pytest.raises(ConfigError, match=r"mcpServers\.s\.env\.A may be a secret.*no longer has it"):
        Task.from_json(task.to_json())
    task.path.unlink()
    with pytest.raises(ConfigError, match=r"task\.yaml is gone"):
        Task.from_json(task.to_json())
    with pytest.raises(ConfigError, match="no task file"):
        Task.from_json(load_task(json.loads(text)).to_json())


def test_a_workspace_that_is_gone_is_a_clear_error(load, tmp_path):
    (tmp_path / "docs").mkdir()
    stored = load("goal: g\nworkspace: docs").to_json()
    (tmp_path / "docs").rmdir()
    with pytest.raises(ConfigError, match="docs, is gone"):
        Task.from_json(stored)
