"""What `orchestrate exec` gives its command, at first and on a resume."""

import json
import subprocess
import sys

import pytest

from orchestrator.task.command import command_task
from orchestrator.task.credentials import secret_words

COMMIT = "4adc90e12ab34cd56ef78"
# It interrupts the orchestrate that started it, whose id is in the file `pid`, the first time only.
INTERRUPTS = "if mkdir ran 2>/dev/null; then kill -TERM $(cat pid); sleep 60; fi; echo $0; cat"


def orchestrate(folder, *words, **stdin):
    command = ["sh", "-c", 'echo $$ > pid; exec "$@"', "sh", sys.executable, "-m", "orchestrator", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120, **stdin)


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-a-real-key")


def test_a_resume_takes_the_same_command_and_asks_for_its_input_again(tmp_path):
    first = orchestrate(tmp_path, "exec", "--json", "--", "sh", "-c", INTERRUPTS, COMMIT, input="BANANA")
    task_id = json.loads(first.stdout)["task_id"]
    assert f"orchestrate resume {task_id}" in first.stderr
    without = orchestrate(tmp_path, "resume", task_id, input="")
    assert without.returncode == 2 and "< FILE" in without.stderr
    assert orchestrate(tmp_path, "resume", task_id, input="BANANA").stdout.split() == [COMMIT, "BANANA"]


def test_a_command_that_held_a_secret_is_not_offered_a_resume(tmp_path):
    first = orchestrate(tmp_path, "exec", "--json", "--", "sh", "-c", INTERRUPTS, "--token=hunter2", input="")
    assert "cannot be resumed" in first.stderr and "orchestrate resume" not in first.stderr
    refused = orchestrate(tmp_path, "resume", json.loads(first.stdout)["task_id"], input="")
    assert refused.returncode == 2 and "cannot be resumed" in refused.stderr


@pytest.mark.parametrize(
    ("words", "is_secret"),
    [
        ([f"Review {COMMIT}."], False),
        ([f"--range={'a1' * 20}..{'b2' * 20}"], False),
        (["--session", "123e4567-e89b-12d3-a456-426614174000"], False),
        (["--token", COMMIT], True),
        ([f"--api-key={COMMIT}"], True),
        ([f"https://example.invalid/hook/{COMMIT}"], True),
        ([f"sk-{COMMIT}"], True),
        (["a1" * 16], True),
    ],
)
def test_a_commit_id_is_no_secret_unless_it_is_given_as_one(words, is_secret):
    assert bool(list(secret_words(words))) == is_secret


def test_allow_adds_to_the_task_files_list(tmp_path):
    (file := tmp_path / "task.yaml").write_text("workers: {agent: {allow: [a]}}")
    assert command_task(["true"], file, None, None, None, ["b"], {})[0].file.workers.agent.allow == ["a", "b"]


def test_variables_that_route_around_the_gateway_are_withheld(tmp_path, monkeypatch):
    routes = ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY", "ANTHROPIC_API_URL"]
    routes += ["ANTHROPIC_BEDROCK_BASE_URL", "AZURE_OPENAI_ENDPOINT", "AIDER_OPENAI_API_BASE", "OPENAI_PROXY"]
    for name in (*routes, "OPENAI_MODEL", "AWS_REGION"):
        monkeypatch.setenv(name, "marked")
    lines = orchestrate(tmp_path, "exec", "--quiet", "env", input="").stdout.splitlines()
    assert {line for line in lines if line.endswith("=marked")} == {"OPENAI_MODEL=marked", "AWS_REGION=marked"}


def test_it_keeps_the_keys_of_its_own_tools_but_gets_no_models_key(tmp_path, monkeypatch):
    for name in ("GITHUB_TOKEN", "PINECONE_API_KEY", "GROQ_API_KEY", "TOGETHERAI_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, f"marked-{name.lower()}-0123456789")
    monkeypatch.setenv("COPY", "Bearer marked-anthropic_auth_token-0123456789")
    lines = orchestrate(tmp_path, "exec", "--quiet", "env", input="").stdout.splitlines()
    assert {line.partition("=")[0] for line in lines if "marked-" in line} == {"GITHUB_TOKEN", "PINECONE_API_KEY"}
