"""Writes a release's folder in fixtures/ with its own code. RELEASE is its checkout, with the `dev` extra:

    only_tests=$(mktemp -d) && ln -s "$PWD/tests" "$only_tests"
    PYTHONPATH=$only_tests:RELEASE RELEASE/.venv/bin/python -P tests/release/make_fixtures.py

The fixtures record what was released, so a failing test is never a reason to write them with later code.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import orchestrator
from tests.release import surface
from tests.release.database import FIXTURES, POOL, RELEASES, SURVEY, dump, engine_for
from tests.support.job import Job
from tests.support.postgres import Postgres
from tests.support.promises import first
from tests.support.provider import Provider

RELEASE = Path(orchestrator.__file__).parents[1]
# The ledger's other members were never documented.
LEDGER = {
    "ledger": "record start_intent state begin_wrapup",
    "meter": "record finish remaining exhausted turn_cap",
    "state": "spent remaining estimate at_margin dispatch line",
}
CONSTRUCTED = ("Budget", "Usage", "Ledger", "Capability", "Stage", "Contribution", "Cache")  # by users


def run_tasks(job, release):
    """A task that its cap wrapped up, one that its pool wrapped up, and one killed in a call with a lease open."""
    job.task["workers"]["concurrency"] = 1
    job.task["goals"] = ["Every code is listed"]
    small = {"reserve": {"tokens": 2000, "turns": 1}, "estimate": {"tokens": 2500, "turns": 3}}
    job.task["budget"] = {"task": {"turns": 6, "tokens": "1M", "usd": 50}, **small}
    labelled = () if release == RELEASES[0] else ("--label", "customer=acme")
    wrapped_up = job.run("run", "task.yaml", "--json", *labelled).result
    assert (wrapped_up["stop_reason"], bool(wrapped_up["undone"])) == ("turn_budget", True), wrapped_up

    later = {}
    if labelled:  # what format 0002 added: labels, reused results, attached files and follow-ups
        job.task["intents"].append({"description": "Say what this is.", "files": [min(os.listdir(job.workspace))]})
        job.task["budget"] = {"task": {"tokens": "1M"}}
        later["reusing"] = job.run("run", "task.yaml", "--json", "--reuse", wrapped_up["task_id"]).result["task_id"]
        later["follow_up"] = job.run("ask", later["reusing"], SURVEY.goal, "--json").result["task_id"]
        job.task["intents"].pop()

    job.run("pool", "set", POOL, "--tokens", "16000")
    job.task["budget"] = {"pool": POOL, **small}
    pooled = job.run().result
    assert (pooled["stop_reason"], bool(pooled["undone"])) == ("pool", True), pooled

    job.run("pool", "set", POOL, "--tokens", "1M")
    job.task["budget"] = {"task": {"tokens": "200k"}, "pool": POOL}
    job.provider.faults = first(1, lambda request: "2 through 3" in request.opening[:40] and request.step == 1, "stall")
    job.start().signal_when(lambda: any(entry.fault for entry in job.provider.bill), signal.SIGKILL)
    killed = job.value("SELECT id FROM tasks WHERE status = 'running'")
    return {"wrapped_up": wrapped_up["task_id"], "pooled": pooled["task_id"], "killed": killed} | later


def printed(job, ids):
    """What the commands that read said of this database."""
    commands = ["list", "pool list", f"pool show {POOL}", "audit --verify", "audit --by day", "audit --by model"]
    commands += [f"show {id}" for id in ids.values()]
    commands += [f"audit {ids['killed']}", f"show {ids['killed']} i2", f"resume {ids['wrapped_up']}"]
    return {command: job.run(*command.split(), "--json").json for command in commands}


def sqlite_schema(url):
    with engine_for(url).connect() as connection:
        return connection.exec_driver_sql("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL").scalars().all()


def postgres_schema(job):
    with Postgres() as server:
        url = server.create_database()
        job.run("db", "upgrade", "--database", url)
        script = subprocess.check_output(["pg_dump", "--schema-only", "--no-owner", url], text=True)
    return re.findall(r"^((?:CREATE|ALTER) .*?);$", script.replace("public.", ""), re.MULTILINE | re.DOTALL)


def documented(names):
    """The Python names that the release's manual promises."""
    manual = "".join(page.read_text() for name in ("python", "prompts") for page in RELEASE.glob(f"docs/{name}.md"))
    words = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`.*?`", manual, re.DOTALL))))
    yield from (f"{owner}.{member}" for owner, members in LEDGER.items() for member in members.split())
    for name in names:
        owner, separator, rest = re.match(r"((?:budgets\.prompt|\w+)\.\w+)?([.(]?)(.*)", name).groups("")
        last = owner.rpartition(".")[2]
        if not owner or name.startswith((*LEDGER, "budgets.Ledger.")):
            continue
        if name in ("budgets.Ledger(estimate)", "budgets.Ledger(reserve)"):
            continue
        if separator == "(" and last[0].isupper() and last not in CONSTRUCTED:
            continue
        if not separator or re.findall(r"\w+", rest)[-1] in words:
            yield name


def one_a_line(groups):
    """JSON with a line for each item of each group, which is short and can be read."""
    parts = (f"{json.dumps(name)}: [\n" + ",\n".join(map(json.dumps, items)) + "\n]" for name, items in groups.items())
    return "{\n" + ",\n".join(parts) + "\n}\n"


def main(folder):
    release = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=RELEASE, text=True)[:7]
    if release not in RELEASES:
        sys.exit(__doc__)
    with Provider(SURVEY.note_taking_model) as provider:
        job = Job(folder / "tasks", provider, SURVEY, seeded=True)
        ids = run_tasks(job, release)
        (job.folder / "task.yaml").unlink()  # as in the tests, which have only the database
        texts = {"rows.json": one_a_line(dump(job.database))}
        texts["printed.json"] = one_a_line({"tasks": ids.items(), "commands": printed(job, ids).items()})
    for name, statements in (("sqlite.sql", sqlite_schema(job.database)), ("postgresql.sql", postgres_schema(job))):
        texts[name] = "".join(" ".join(statement.split()) + ";\n" for statement in statements)
    names = {
        "flags": surface.flags(),
        "task_file_keys": surface.task_file_keys(),
        "python_names": documented(surface.python_names()),
        "sql_columns": surface.sql_columns(job.database),
        "output_fields": surface.output_fields(folder / "outputs"),
    }
    texts["names.json"] = json.dumps({kind: sorted(found) for kind, found in names.items()}, indent=0) + "\n"
    (FIXTURES / release).mkdir(exist_ok=True)
    for name, text in texts.items():
        portable = text.replace(str(job.folder), "<folder>").replace(provider.url, "<provider>")
        (FIXTURES / release / name).write_text(portable)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
