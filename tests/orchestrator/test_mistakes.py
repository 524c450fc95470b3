"""Ordinary mistakes at the command line get a message that names the place and the fix."""

import json
import sys
from types import SimpleNamespace

import pytest

import orchestrator
from orchestrator.cli import main
from tests.support.provider import API_KEY, KEY_VARIABLE, Provider, call, say, team

MODEL = "model:\n  provider: openai\n  name: m\n  base_url: http://127.0.0.1:9/v1\n"


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(KEY_VARIABLE, API_KEY)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["orchestrate", *arguments])
        with pytest.raises(SystemExit) as end:
            main()
        out, err = capfd.readouterr()
        return SimpleNamespace(code=end.value.code, out=out, err=err)

    return run


@pytest.fixture
def ended(cli, tmp_path):
    """The id of a task whose planner split two files between two workers."""

    def planner(request):
        if "[done]" in request.opening:
            return call("finish", answer="Read.")
        return call("add_intents", intents=[{"description": "Read it.", "files": ["*.txt"], "split": 1}])

    for name in "a.txt", "b.txt":
        (tmp_path / name).write_text(name)
    with Provider(team(planner, lambda request: say("Read."))) as provider:
        task = {"goal": "Read.", "model": provider.settings(), "workers": {"concurrency": 1}}
        (tmp_path / "task.yaml").write_text(json.dumps(task))
        ran = cli("run", "task.yaml", "--json", "--label", "customer=acme", "--output", "out.csv")
    return json.loads(ran.out)["task_id"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MODEL + "  fallback: [opnai:x]", "task.yaml:6: model.fallback[0].provider: there is no provider 'opnai'"),
        (MODEL + "  headers: {X-Team: '${NO_TEAM}'}", "task.yaml:6: model.headers.X-Team: the environment"),
        (MODEL + "planner: {model: opnai:x}", "task.yaml:6: planner.model.provider: there is no"),
        (MODEL + "  temperature: 0", "`parameters: {temperature: ...}`"),
        (MODEL + "workers: {tools: [none]}", "write `tools: none`"),
        (MODEL + "workers: {agent: [python, a.py]}", "`agent: {command: [python, my_agent.py]}`"),
        (MODEL + "workers: {agent: python a.py}", "`agent: {command: [python, my_agent.py]}`"),
        (MODEL + "shell: {tmp_size: lots}", "shell.tmp_size: must be a size"),
    ],
)
def test_a_mistake_in_the_file(cli, tmp_path, text, message):
    (tmp_path / "task.yaml").write_text(f"goal: Read.\n{text}\n")
    checked = cli("check", "task.yaml")
    assert checked.code == 2 and message in checked.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "gpt-5", "true"], "error: --model: there is no provider 'gpt-5'"),
        (["--agent", "codx", "Hello"], "error: --agent: there is no recipe 'codx'"),
        (["./agent.py"], "error: exec: ./agent.py is not executable. Put its interpreter first"),
        (["python agent.py"], "each of its arguments separately"),
        (["./gone.py"], "There is no file"),
    ],
)
def test_exec_names_what_was_typed_and_not_a_key_of_its_own_making(cli, tmp_path, arguments, message):
    (tmp_path / "model.yaml").write_text(MODEL)
    (tmp_path / "agent.py").touch()
    ran = cli("exec", "--task", "model.yaml", *arguments)
    assert ran.code == 2 and message in ran.err


@pytest.mark.parametrize(
    "words", [["echo", "--usd", "5"], ["echo", "--tokens=5k"], ["--agent", "codex", "Fix", "--usd", "5"]]
)
def test_exec_refuses_a_cap_that_would_go_to_the_agent(cli, tmp_path, words):
    (tmp_path / "model.yaml").write_text(MODEL)
    ran = cli("exec", "--task", "model.yaml", *words)
    assert ran.code == 2 and "would cap nothing" in ran.err


def test_after_two_dashes_any_flag_is_the_agents(cli, tmp_path):
    (tmp_path / "model.yaml").write_text(MODEL)
    assert cli("exec", "--task", "model.yaml", "--", "echo", "--usd", "5").out == "--usd 5\n"


def test_check_gives_an_outside_agent_none_of_the_built_in_workers_limits(cli, tmp_path):
    (tmp_path / "task.yaml").write_text(
        MODEL + "goal: Read.\nplanner: none\nintents: [Read.]\nworkers: {agent: {command: [cat]}}\nsandbox: none\n"
    )
    plan = cli("check", "task.yaml", "--verbose").out.partition("Plan:")[2].partition("Budget")[0]
    assert "cat, with its own tools" in plan and "at most" not in plan and "output cap" not in plan


def test_a_result_in_place_of_its_id_is_refused(ended):
    result = orchestrator.resume(ended)
    for call_with in orchestrator.resume, lambda task: orchestrator.ask(task, "Why?"):
        with pytest.raises(orchestrator.ConfigError, match=r"result\.task_id"):
            call_with(result)


def test_exec_takes_the_inputs_of_its_file_and_does_not_say_that_a_failure_left_no_work(cli, tmp_path):
    (tmp_path / "model.yaml").write_text(MODEL + "inputs: {who: null}\ngoal: Greet ${input.who}.\n")
    ran = cli("exec", "--task", "model.yaml", "--set", "who=Ada", "sh", "-c", "cat; exit 5")
    assert (ran.code, ran.out.strip()) == (5, "Greet Ada.")
    assert "failed: its work ended with no usable result." in ran.err


def test_a_command_that_writes_names_the_database_of_the_folder_above(cli, ended, tmp_path, monkeypatch):
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    flag = f"--database {tmp_path}/.orchestrate/orchestrate.db"
    for command in ["resume", ended], ["ask", ended, "Why?"], ["db", "prune", "--before", "1d"]:
        ran = cli(*command)
        assert ran.code == 2 and flag in ran.err
    assert flag in cli("pool", "set", "team", "--usd", "5").err
    assert not cli("pool", "set", "team", "--usd", "6").err


def test_the_audit_warns_of_a_label_that_no_task_has(cli, ended):
    assert "No task has the label 'custmer'. Did you mean 'customer'?" in cli("audit", "--by", "label:custmer").err
    assert "customer=Acme. Did you mean 'acme'?" in cli("audit", "--label", "customer=Acme", "--csv").err
    assert not cli("audit", "--by", "label:customer", "--label", "customer=acme").err


def test_the_table_tells_the_parts_of_a_planners_split_apart(ended, tmp_path):
    rows = [line.split(",")[:2] for line in (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()]
    assert rows == [["description", "files"], ["Read it.", "a.txt"], ["Read it.", "b.txt"]]


def test_the_report_of_a_pruned_task_claims_no_transcripts(cli, ended):
    cli("db", "prune", "--before", "2999-01", "--yes")
    said = cli("report", ended).err
    assert "was pruned" in said and "transcripts" not in said


def test_models_says_that_a_name_has_no_price(cli):
    assert "gtp-5 is not in the price list" in cli("models", "openai:gtp-5").out
