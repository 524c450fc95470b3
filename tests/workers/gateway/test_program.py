"""What an outside program is given, what it can reach, and what is refused before it starts."""

import json
import socket
import sys

import pytest

from budgets.errors import ConfigError
from tests.support.agent_scripts import install, with_planner
from tests.support.job import Job
from tests.support.programs import require
from tests.support.provider import API_KEY, KEY_VARIABLE, Provider, say
from tests.support.survey import Survey, codes_in
from workers.gateway.installation import installed_paths

LOOKS_AROUND = """
import json, os, socket, sys
def reaches(family, address):
    return socket.socket(family).connect_ex(address) == 0
print(json.dumps({
    "port": reaches(socket.AF_INET, ("127.0.0.1", int(sys.argv[1]))),
    "socket": reaches(socket.AF_UNIX, sys.argv[2]),
    "outside": os.path.exists("../task.yaml"),
    "dotenv": os.path.isfile(".env"),
    "home": os.listdir(os.environ["HOME"]),
    "env": sorted(os.environ.values()),
}))
"""


@pytest.fixture
def job(tmp_path):
    with Provider(lambda _: say("Hi.")) as provider:
        yield Job(tmp_path, provider, planner="none", intents=["Look."])


def test_by_default_it_has_no_network_but_the_gateway_and_none_of_the_users_files(job, tmp_path_factory):
    require("bwrap")
    (job.workspace / ".env").write_text(f"{KEY_VARIABLE}={API_KEY}")
    path = str(tmp_path_factory.mktemp("s") / "s")
    with socket.create_server(("127.0.0.1", 0)) as ours, socket.create_server(path, family=socket.AF_UNIX):
        command = [sys.executable, "-c", LOOKS_AROUND, ours.getsockname()[1], path]
        job.task |= {"workers": {"agent": {"command": command}}, "shell": {"network": True}}
        result = job.run_here()
    seen = json.loads(result.answer)
    assert API_KEY not in str(seen.pop("env"))
    assert not any(seen.values()), seen
    assert result.warnings[0].startswith("NO REQUEST")


def test_the_planner_dispatches_intents_to_sandboxed_programs(tmp_path, database_url):
    require("bwrap")
    survey = Survey(6, 3)
    with Provider(with_planner(survey)) as provider:
        job = Job(tmp_path, provider, survey, database=database_url)
        job.task["workers"] = {"agent": {"command": [sys.executable, install("plain.py", job.workspace)]}}
        assert codes_in(job.run_here().answer) == survey.codes
    job.reconcile()
    assert job.value("SELECT count(*) FROM messages WHERE intent_id IS NOT NULL") == 2 * (1 + 4 + 3)


def test_its_prompt_is_on_stdin_and_in_its_arguments_and_stays_text(job):
    (job.workspace / "a.txt").write_text("The text of a.")
    typed = "Say $(touch x) ${token} `id`."
    job.task["intents"] = [{"name": "first", "description": "Begin."}]
    job.task["intents"] += [{"description": typed, "depends_on": "first", "files": ["a.txt"]}]
    agent = {"command": ["sh", "-c", '[ "$(cat)" = "$1" ] && printf "%s as $WHO" "$1"', "sh", "${prompt}"]}
    workers = {"agent": agent | {"env": {"WHO": "${NAME} on ${model}"}}, "instructions": "Be brief."}
    job.task |= {"sandbox": "none", "workers": workers}
    job.env["NAME"] = "Ada"
    result = job.run_here().intents[1]["result"]
    assert result.startswith(typed) and result.endswith("as Ada on scripted")
    assert all(part in result for part in ("Result (done) of: Begin.", "The text of a.", "Be brief.", job.task["goal"]))
    assert not (job.workspace / "x").exists()


def test_a_program_that_fails_fails_its_intent_with_its_last_words(job):
    job.task |= {"sandbox": "none", "workers": {"agent": {"command": ["sh", "-c", "echo Oh no >&2; exit 3"]}}}
    result = job.run_here()
    assert (result.status, result.error) == ("failed", "sh exited with status 3.")
    assert result.intents[0]["result"].endswith("Oh no")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"agent": "codx"}, "workers.agent: there is no recipe 'codx'. Did you mean"),
        ({"agent": {"command": []}}, "give either a recipe"),
        ({"agent": {"command": ["no-such-agent"]}}, "no-such-agent was not found"),
        ({"agent": {"command": ["sh"], "mounts": ["/"]}}, "would undo the sandbox"),
        ({"agent": {"command": ["sh"], "env": {"KEY": f"${{{KEY_VARIABLE}}}"}}}, "real key"),
        ({"agent": "codex", "model": "anthropic:claude-sonnet-5-5"}, "codex speaks Responses"),
    ],
)
def test_an_agent_that_could_not_work_is_refused_before_any_spend(job, keys, message):
    job.task["workers"], job.env["ANTHROPIC_API_KEY"] = keys, "sk-ant-not-a-real-key"
    with pytest.raises(ConfigError, match=message):
        job.run_here()


def test_an_agent_needs_its_effects(job):
    job.task |= {"effects": ["read"], "workers": {"agent": {"command": ["sh"]}}}
    with pytest.raises(ConfigError, match="needs the effects shell, write"):
        job.run_here()


def test_the_sandbox_shows_a_programs_packages_and_interpreter_but_never_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    script, node = tmp_path / "lib/node_modules/agent/cli.js", tmp_path / "node/bin/node"
    for path, text in ((script, "#!/usr/bin/env -S node\n"), (node, ""), (tmp_path / "pyvenv.cfg", "")):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    (tmp_path / "bin").mkdir()
    (link := tmp_path / "bin/agent").symlink_to("../lib/node_modules/agent/cli.js")
    assert installed_paths(link, str(node.parent)) == [link, tmp_path / "lib/node_modules", node]
