"""Real agents and SDKs, in the sandbox, where the gateway is all of their network: to completion, and into a cap.

The SDKs are among the project's test dependencies. The other programs are looked for only in the folders that
AGENTS_UNDER_TEST lists, so that nobody's own installation is run. docs/agents.md says how to install them.
"""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import provider as scripted
from tests.support.agent_scripts import CodexResponses, install, surveyor
from tests.support.job import Job
from tests.support.programs import missing
from tests.support.provider import Provider, say
from tests.support.survey import Survey, codes_in

pytestmark = pytest.mark.usefixtures("trickling")

FOLDERS = os.environ.get("AGENTS_UNDER_TEST", "")


def recipe(name, program):
    def agent(job):
        if (found := shutil.which(program, path=FOLDERS)) is None:
            (missing if name == "codex" else pytest.skip)(f"{program} is not in AGENTS_UNDER_TEST")
        job.env["PATH"] = os.pathsep.join([os.path.dirname(found), os.defpath])
        return name

    return agent


def codex_on_a_model_that_it_knows(job):
    job.task["model"]["name"] = "gpt-6.2-sol"
    return recipe("codex", "codex")(job)


def script(name, *arguments, python=sys.executable):
    packages = os.path.dirname(os.path.dirname(pytest.__file__))  # which a .pth file may put outside the environment
    return lambda job: {"command": [python, install(name, job.workspace), *arguments], "mounts": [packages]}


def on_framework(name):
    def agent(job):
        folders = [folder for folder in FOLDERS.split(os.pathsep) if os.path.exists(f"{folder}/pai")]  # pydantic-ai's
        if not folders:
            pytest.skip("the environment of benchmarks/peers.txt is not in AGENTS_UNDER_TEST")
        return script(name, python=f"{folders[0]}/python")(job)

    return agent


AGENTS = {
    "codex": ("openai-responses", codex_on_a_model_that_it_knows),
    "opencode-chat": ("openai", recipe("opencode", "opencode")),
    "opencode-responses": ("openai-responses", recipe("opencode", "opencode")),
    "opencode-messages": ("anthropic", recipe("opencode", "opencode")),
    "claude-code": ("anthropic", recipe("claude-code", "claude")),
    "mini-chat": ("openai", recipe("mini-swe-agent", "mini")),
    "mini-messages": ("anthropic", recipe("mini-swe-agent", "mini")),
    "pydantic-ai": ("openai-responses", on_framework("on_pydantic_ai.py")),
    "agents-sdk": ("openai", on_framework("on_openai_agents.py")),
}
# Each SDK and protocol is run once whole and once streamed, across the two tests.
COMPLETING = AGENTS | {
    "codex-unknown-model": ("openai", recipe("codex", "codex")),
    "openai-chat": ("openai", script("on_openai.py", "chat", "stream")),
    "openai-responses": ("openai-responses", script("on_openai.py", "responses", "whole")),
    "anthropic": ("anthropic", script("on_anthropic.py", "whole")),
}
CAPPED = AGENTS | {
    "openai-chat": ("openai-responses", script("on_openai.py", "chat", "whole")),
    "openai-responses": ("openai", script("on_openai.py", "responses", "stream")),
    "anthropic": ("anthropic", script("on_anthropic.py", "stream")),
}


@pytest.fixture(autouse=True)
def _codex_dialect(request, monkeypatch):
    if request.getfixturevalue("name") == "codex":
        for path in (CodexResponses.path, CodexResponses.counting_path):
            monkeypatch.setitem(scripted._ROUTES, path, CodexResponses())


def run(tmp_path, case, documents, **keys):
    (protocol, agent), survey = case, Survey(documents, documents)
    with Provider(surveyor, signed=True) as provider:
        job = Job(tmp_path, provider, survey, protocol=protocol, seeded=True, planner="none", **keys)
        job.task["workers"] = {"agent": agent(job)}
        result = job.run_here()
    job.reconcile()
    assert not job.rows("SELECT * FROM llm_usage WHERE input_tokens + output_tokens > held_tokens")
    return job, survey, result


@pytest.mark.parametrize("name", COMPLETING)
def test_it_completes(tmp_path, name):
    _, survey, result = run(tmp_path, COMPLETING[name], 3)
    assert (result.status, result.intents[0]["status"], result.warnings) == ("completed", "done", []), result.answer
    assert codes_in(result.answer) == survey.codes


@pytest.mark.parametrize("name", ["openai", "anthropic"])
@pytest.mark.parametrize(("turns", "status"), [(10, "done"), (3, "partial")])
def test_aider_edits_files_until_it_is_done_or_capped(tmp_path, name, turns, status):
    def model(request):
        """aider has no tools: it shows a file that a reply names, and asks again."""
        if request.told("[Budget reached]"):
            return say("I saw no fault yet.")
        if unseen := [file for file in ("a.txt", "b.txt", "c.txt") if f"text of {file}" not in request.text]:
            return say(f"Please add {unseen[0]} to the chat.")
        return say("c.txt\n```\nMended.\n```")

    with Provider(model) as provider:
        keys = {"planner": "none", "intents": ["Mend the fault."], "budget": {"intent": {"turns": turns}}}
        job = Job(tmp_path, provider, protocol=name, **keys)
        for file in ("a.txt", "b.txt", "c.txt"):
            (job.workspace / file).write_text(f"The text of {file}")
        for words in (["init", "-q"], ["add", "."]):
            subprocess.run(["git", *words], cwd=job.workspace, check=True)
        job.task["workers"] = {"agent": recipe("aider", "aider")(job), "tree": "shared"}
        [intent] = job.run_here().intents
    job.reconcile()
    assert intent["status"] == status and len(provider.bill) <= turns, intent
    assert ("Mended" in (job.workspace / "c.txt").read_text()) == (status == "done")
    assert ("no fault yet" in intent["result"]) == (status == "partial")


@pytest.mark.parametrize("name", CAPPED)
def test_a_cap_ends_it_with_an_answer(tmp_path, name):
    cap = 150_000 if name in AGENTS else 40_000
    job, _, result = run(tmp_path, CAPPED[name], 100, budget={"intent": {"tokens": cap}})
    [intent], bill = result.intents, job.provider.bill
    assert (intent["status"], intent["stop_reason"]) == ("partial", "intent_budget"), result.answer
    assert 0.6 * cap < job.provider.tokens <= cap
    assert [entry.request.told("[Budget reached]") for entry in bill] == [False] * (len(bill) - 1) + [True]
    assert codes_in(intent["result"]) == codes_in(bill[-1].request.text) > set()
    assert bill[-1].charge.cache_read > 0 or name in ("anthropic", "mini-messages")  # these may set no marker
    stored = job.rows("SELECT text FROM messages WHERE role = 'tool'")
    assert len(stored) == len(set(stored)) == len(bill[-1].request.results)
