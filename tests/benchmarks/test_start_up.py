"""What keeps the command quick to start, checked without a clock."""

import subprocess
import sys

import pytest

from tests.support.job import Job
from tests.support.provider import Provider
from tests.support.survey import Survey


def imported(stderr):
    return {line.rpartition("|")[2].strip() for line in stderr.splitlines() if line.startswith("import time:")}


@pytest.mark.parametrize("words", [[], ["run"], ["sql"]], ids=str)
def test_help_imports_no_heavy_library(words):
    command = [sys.executable, "-X", "importtime", "-m", "orchestrator", *words, "--help"]
    modules = imported(subprocess.run(command, capture_output=True, text=True, check=True).stderr)
    assert "typer" in modules
    assert not modules & {"httpx2", "pydantic", "rich", "sqlalchemy", "trio", "yaml"}


def test_a_plain_run_imports_no_library_that_it_does_not_use(tmp_path):
    survey = Survey(documents=1)
    with Provider(survey.model) as provider:
        job = Job(tmp_path, provider, survey)
        job.env["PYTHONPROFILEIMPORTTIME"] = "1"
        outcome = job.run()
    assert outcome.codes == survey.codes
    modules = imported(outcome.stderr)
    assert "sqlalchemy" in modules
    assert not modules & {"alembic", "genai_prices", "mcp", "opentelemetry", "psycopg", "rich", "tiktoken"}
