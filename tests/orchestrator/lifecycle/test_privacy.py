"""Keys reach neither a model nor the database, and what is stored is its owner's alone."""

import os
import subprocess

import pytest

from budgets.errors import ConfigError
from tests.support.job import Job
from tests.support.programs import require
from tests.support.provider import Provider, call, say, steps

KEY_FILES = (".envrc", "prod.env", "app/.npmrc", "id_ed25519", "tls/server.pem", ".aws/credentials", "Secrets.YAML")


def stored_text(job):
    return "\n".join(row.text for row in job.rows("SELECT text FROM messages"))


def workspace_with_keys(job):
    for name in (*KEY_FILES, ".env.example", "cacert.pem"):
        (job.workspace / name).parent.mkdir(exist_ok=True)
        (job.workspace / name).write_text("TOKEN=made-up" if name in KEY_FILES else f"TOKEN=shown in {name}")


def test_no_route_shows_a_file_of_keys(tmp_path):
    require("bwrap")
    calls = call("search_files", pattern="TOKEN") + call("shell", command="grep -r TOKEN . --exclude-dir .git")
    for name in KEY_FILES:
        calls += call("read_file", path=name)
    intents = [{"description": "Look.", "files": ["**", ".*"]}, {"description": "See ${item.text}", "for_each": "**"}]
    with Provider(steps(calls, say("Done."))) as provider:
        job = Job(tmp_path, provider, intents=intents, planner="none")
        job.task["workers"] = {"tools": ["read_file", "search_files", "shell"]}
        workspace_with_keys(job)
        job.run_here()
    stored = stored_text(job)
    assert "./.env.example:TOKEN=shown" in stored and "shown in cacert.pem" in stored and "made-up" not in stored


@pytest.mark.parametrize("name", KEY_FILES)
def test_a_file_of_keys_is_no_context(tmp_path, name):
    with Provider(steps(say("Done."))) as provider:
        job = Job(tmp_path, provider, context=[{"file": f"workspace/{name}"}])
        workspace_with_keys(job)
        with pytest.raises(ConfigError, match="may hold keys"):
            job.run_here()


def test_a_key_that_the_task_does_not_use_is_redacted_too(tmp_path):
    with Provider(steps(say("Done."))) as provider:
        job = Job(tmp_path, provider, intents=[{"description": "Read.", "files": "notes.txt"}], planner="none")
        job.env |= {"ANTHROPIC_API_KEY": "sk-made-up-1", "GH_TOKEN": "made-up-" * 3, "DB_PASSWORD": "postgres"}
        (job.workspace / "notes.txt").write_text(f"sk-made-up-1 {'made-up-' * 3} postgres")
        job.run_here()
    assert "[redacted] [redacted] postgres" in stored_text(job)


def test_the_database_and_the_snapshots_are_private(tmp_path):
    modes = {}

    def model(request):
        modes.update({path.name: path.stat().st_mode & 0o777 for path in tmp_path.glob("*runs.db*")})
        return say("Done.")

    with Provider(model) as provider:
        job = Job(tmp_path, provider, intents=["Work."], planner="none", workers={"tools": ["write_file"]})
        subprocess.run(["git", "init", "-q"], cwd=job.workspace, check=True)
        umask = os.umask(0o022)
        try:
            job.run_here()
        finally:
            os.umask(umask)
    assert modes == {"runs.db": 0o600, "runs.db-wal": 0o600, "runs.db-shm": 0o600, ".runs.db-locks": 0o700}
    assert (tmp_path / ".orchestrate/changes" / job.task_id).stat().st_mode & 0o777 == 0o700
