"""The manual's examples, run as they are written."""

import re
from pathlib import Path

import pytest
import yaml

import budgets
import orchestrator
from tests.end_to_end.features.scripts import in_stages
from tests.support.provider import API_KEY, KEY_VARIABLE, call, say, steps

DOCS = Path(__file__).parents[3] / "docs"


def blocks(page, language):
    """Each block's code, with the output that the page shows after it, if any."""
    pattern = rf"```{language}\n(.*?)```\n(?:\n```text\n(.*?)```)?"
    return re.findall(pattern, (DOCS / page).read_text(), re.DOTALL)


def scripted(request):
    if not request.is_planner:
        work = call("save_lead", company="Acme", score=4) if "save_lead" in request.tools else call("list_files")
        return steps(work, say('{"score": 4}'))(request)
    stages = [["Work."]] if "none yet" in request.opening else []
    return in_stages(*stages, answer={"suppliers": ["Acme"]})(request)


@pytest.fixture
def job(job_for, monkeypatch):
    job = job_for(scripted)
    monkeypatch.chdir(job.write().parent)
    monkeypatch.setenv(KEY_VARIABLE, API_KEY)
    monkeypatch.setenv("ORCHESTRATE_DATABASE_URL", job.database)
    return job


PYTHON = blocks("python.md", "python")


@pytest.mark.parametrize(("code", "output"), PYTHON, ids=map(str, range(len(PYTHON))))
def test_a_python_example_runs(job, code, output, capsys):
    exec(code, {"MODEL": job.task["model"], "__name__": "example"})
    if output:
        assert capsys.readouterr().out == output
    else:
        assert {row.status for row in job.rows("SELECT status FROM tasks")} == {"completed"}
        assert {row.status for row in job.rows("SELECT status FROM tool_calls")} == {"ok"}


def test_every_public_name_is_documented():
    page = (DOCS / "python.md").read_text() + (DOCS / "reference/output.md").read_text()
    names = [*orchestrator.__all__, *budgets.__all__, *orchestrator.Result.__dataclass_fields__]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", page)] == []


TASKS = [code for code, _ in blocks("task-file.md", "yaml")]


@pytest.mark.parametrize("code", TASKS, ids=map(str, range(len(TASKS))))
def test_a_task_file_example_runs(job, code):
    task = yaml.safe_load(code) | {"model": job.provider.settings(max_output_tokens=1024), "sandbox": "none"}
    for role in task.get("roles", {}).values():
        role.pop("model", None)
    Path("contracts").mkdir()
    for name in ("contracts/a.txt", "policy.md", "glossary.md"):
        Path(name).write_text("It renews in February.")
    result = orchestrator.run(task, inputs=dict.fromkeys(task.get("inputs", ()), "billing"))
    assert result.status == "completed" and not result.undone
