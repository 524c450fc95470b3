"""The wheel runs a job by itself, away from the checkout."""

import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from tests.support.job import Job
from tests.support.provider import Provider
from tests.support.survey import Survey

ROOT = Path(__file__).parent.parent


def test_the_wheel_runs_a_job_beside_a_users_own_modules(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert {path.name for path in site.glob("[!.]*/") if "-" not in path.name} == {
        "budgets",
        "orchestrator",
        "planner",
        "workers",
    }
    assert (site / "orchestrator/config/examples/triage/task.yaml").is_file()
    assert list((site / "orchestrator/migrations/versions").glob("*.py"))

    # As the installed command does, and unlike `python -m`, this keeps the current folder off the path.
    command = tmp_path / "orchestrate"
    command.write_text(
        f"import sys; sys.path.insert(0, {str(site)!r})\n"
        "from orchestrator import cli, resources\n"
        "assert resources.resource_folder('config').is_relative_to(sys.path[0])\n"
        "cli.main()\n"
    )
    survey = Survey(documents=4, per_intent=2)
    with Provider(survey.model) as provider:
        job = Job(tmp_path / "job", provider, survey)
        for name in ("config.py", "workers.py"):
            (job.folder / name).write_text("raise SystemExit('the wrong module was imported')")
        ran = subprocess.run(
            [sys.executable, command, "run", job.write(), "--database", job.database],
            cwd=job.folder,
            env=job.env,
            capture_output=True,
            text=True,
        )
    assert ran.returncode == 0, ran.stderr
    assert all(code in ran.stdout for code in survey.codes)
    job.reconcile()
