import json
import subprocess
import sys

from tests.support.job import Job
from tests.support.provider import Provider
from tests.support.survey import Survey, codes_in


def test_under_a_hard_limit_fewer_workers_run_and_none_fails(tmp_path):
    survey = Survey(100, 1, size=100)
    with Provider(survey.model, latency=0.1) as provider:
        job = Job(tmp_path, provider, survey, seeded=True, planner="none")
        job.task["workers"]["concurrency"] = 100
        command = ["sh", "-c", 'ulimit -n 80 && exec "$@"', "sh", sys.executable, "-m", "orchestrator"]
        command += ["run", job.write(), "--json"]
        result = json.loads(subprocess.run(command, env=job._environment(), capture_output=True, check=True).stdout)
    assert codes_in(result["answer"]) == survey.codes
    [warning] = result["warnings"]
    assert warning.startswith("The limit of 80 open files leaves room for")
    assert job.rows("SELECT DISTINCT status FROM llm_usage") == [("ok",)]
