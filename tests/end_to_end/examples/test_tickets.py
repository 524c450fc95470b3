import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.programs import require
from tests.support.provider import Provider, Reply, call, say

PRINTING = '''def format_cents(cents: int) -> str:
    """An amount as it is printed on an invoice."""
    return f"%s"
'''
BOTH = PRINTING % "{'-' * (cents < 0)}{abs(cents) // 100:,}.{abs(cents) % 100:02}"
# What each ticket's test asserts, and the command that mends it. 103 and 104 change the same line.
TICKETS = {
    "101": (
        "assert sum(cents for _, cents in instalments(10001, 3, date(2027, 1, 1))) == 10001",
        "sed -i 's|.round.*|[cents // parts + (n < cents % parts) for n in range(parts)]|' invoicing/money.py",
    ),
    "102": (
        "assert instalments(2, 2, date(2028, 1, 31))[1][0].day == 29",
        "sed -i -e '1i from calendar import monthrange' "
        "-e 's/start.day)/min(start.day, monthrange(start.year + years, month + 1)[1]))/' invoicing/schedule.py",
    ),
    "103": (
        "assert format_cents(-250) == '-2.50'",
        """sed -i -e 's/{cents/{abs(cents)/g' -e "s/f\\"/&{'-' * (cents < 0)}/" invoicing/printing.py""",
    ),
    "104": ("assert format_cents(123456789) == '1,234,567.89'", "sed -i 's|// 100}|// 100:,}|' invoicing/printing.py"),
    "105": (
        "self.assertRaises(ValueError, instalments, -1, 1, date(2027, 1, 1))",
        "sed -i '$i\\    if cents < 0: raise ValueError(cents)' invoicing/schedule.py",
    ),
}
TEST_FILE = """from tests.test_instalments import date, format_cents, instalments, unittest
class Ticket(unittest.TestCase):
    def test_it(self):
        %s
"""


def engineer(request):
    ticket = re.match(r"Ticket (\d+)", request.opening)[1]
    assertion, fix = TICKETS[ticket]
    if "conflict with others" in request.news:
        return call("shell", command=f"cat > invoicing/printing.py <<'END'\n{BOTH}END")
    if request.step or "already in your files" in request.opening:
        return say(f"Mended {ticket}.")
    return call("write_file", path=f"tests/test_ticket_{ticket}.py", content=TEST_FILE % assertion) + call(
        "shell", command=fix
    )


@pytest.fixture
def example(example):
    def in_git(provider):
        require("bwrap")
        job = example("tickets", provider)
        subprocess.run([require("git"), "init", "-q", job.folder / "project"], check=True)
        return job

    return in_git


def passing_tests(project):
    ran = subprocess.run([sys.executable, "-B", "-m", "unittest"], cwd=project, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return int(re.search(r"Ran (\d+) tests", ran.stderr)[1])


def test_the_documented_workflow_lands_every_ticket_and_its_patch_mends_a_fresh_copy(example, tmp_path):
    page = (Path(__file__).parents[3] / "docs/tickets.md").read_text()
    workflow = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[-1])
    (script,) = (step["run"] for step in workflow["jobs"]["tickets"]["steps"] if step.get("name") == "Run the task")
    with Provider(engineer) as provider:
        job = example(provider)
        pristine = shutil.copytree(job.folder / "project", tmp_path / "pristine")
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        env = {"PATH": path, "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
        subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=job.folder, env=env, check=True)
    assert all(f"Mended {ticket}." in (tmp_path / "summary").read_text() for ticket in TICKETS)
    assert sorted(os.listdir(job.folder / "out/patches")) == [f"i{n}.patch" for n in range(1, 6)]
    subprocess.run(["git", "apply", job.folder / "out/changes.patch"], cwd=pristine, check=True)
    assert passing_tests(job.folder / "project") == passing_tests(pristine) == 7
    assert not list(job.folder.glob(".orchestrate/changes/*/copies"))


def test_where_the_money_ends_the_project_works_and_a_top_up_goes_on_from_the_kept_changes(example):
    def slow_on_one(request):
        if not request.opening.startswith("Ticket 101") or "already in your files" in request.opening:
            return engineer(request)
        if request.told("[Budget reached]"):
            return call("record_fact", text="The odd cents go first.")
        work = call("search_files", pattern=f"clue {request.step}") if request.step else engineer(request)
        return Reply(reasoning_tokens=max(request.max_output - 400, 0)) + work

    with Provider(slow_on_one) as provider:
        job = example(provider)
        outcome = job.command("--usd", "2")
        first, *others = outcome.result["intents"]
        assert outcome.result["stop_reason"] == "usd_budget" and job.billed_usd() <= 2
        assert "The odd cents go first." in outcome.result["answer"]
        assert (first["status"], first["changes"]["status"]) == ("partial", "kept")
        assert first["changes"]["files"] == ["invoicing/money.py", "tests/test_ticket_101.py"]
        assert f"i1 did not land (2 files): {first['changes']['command']}" in outcome.stderr
        subprocess.run(f"{first['changes']['command']} --check", shell=True, check=True)
        assert passing_tests(job.folder / "project") == 2 + sum(intent["status"] == "done" for intent in others)
        assert "Did not land: invoicing/money.py" in job.run("show", job.task_id).stdout
        job.run("report", job.task_id, "-o", "report.html")
        assert f"<code>{first['changes']['command']}</code>" in (job.folder / "report.html").read_text()

        result = job.run("resume", job.task_id, "--add-usd", "8", "--json").result
    assert [intent["changes"]["status"] for intent in result["intents"]] == ["landed"] * 5
    assert passing_tests(job.folder / "project") == 7
