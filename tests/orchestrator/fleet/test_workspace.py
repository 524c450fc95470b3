import re
import subprocess

from tests.support.programs import require
from tests.support.provider import Provider, call, say


def test_workers_in_two_processes_lose_no_line_and_the_patch_has_them_all(fleet_for):
    def appender(request):
        if request.calls and request.calls[-1].name == "read_file":
            items = re.findall(r"item \d", request.results[-1] + request.opening)
            return call("write_file", path="list", content="".join(f"{item}\n" for item in items))
        written = request.results and request.results[-1].startswith("Wrote")
        return say("Added.") if written else call("read_file", path="list")

    items = [f"item {number}" for number in range(4)]
    workers = {"tools": ["read_file", "write_file"]}
    fleet = fleet_for(Provider(appender, latency=0.2), planner="none", intents=items, workers=workers)
    subprocess.run([require("git"), "init", "-q", fleet.job.workspace], check=True)
    fleet.add_workers(2, "--concurrency", "2")
    assert fleet.run("--output-dir", "out").result["status"] == "completed"
    patch = (fleet.job.folder / "out/changes.patch").read_text()
    assert sorted(re.findall(r"(?m)^\+(item \d)", patch)) == items


def test_an_intents_check_is_run_where_its_worker_is(fleet_for):
    require("bwrap")
    intents = [{"description": "Pass.", "check": "true"}, {"description": "Fail.", "check": "false"}]
    fleet = fleet_for(Provider(lambda _: say("Done.")), planner="none", intents=intents)
    fleet.add_workers(1)
    endings = [(intent["status"], intent["stop_reason"]) for intent in fleet.run().json["intents"]]
    assert endings == [("done", None), ("failed", "check")]
