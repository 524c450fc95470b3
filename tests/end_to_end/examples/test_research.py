import json
import re
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.loopback import Response, Server
from tests.support.provider import Provider, Reply, call, say, team

MCP_STAND_IN = str(Path(__file__).parents[2] / "support/mcp_stdio_server.py")
FACT = re.compile(r"- (Page \d+ allows \d+ writers)\. \(i\d+, (\S+)\)")


@pytest.fixture
def site():
    def page(path, headers, body):
        number = int(path.strip("/"))
        html = f"<html><script>track()</script><h1>Limits</h1><p>Page {number} allows {number * 7} writers.</p></html>"
        return Response(200, html.encode(), (("content-type", "text/html"),))

    with Server(page).running() as url:
        yield url


def report(request):
    """It can cite only what reached the board."""
    claims = "\n".join(f"{claim} [{url}]" for claim, url in dict(FACT.findall(request.opening)).items())
    verdicts = [{"goal": n, "proven": n < 3 or "Supported" in request.opening, "evidence": "Facts"} for n in (1, 2, 3)]
    return call("finish", answer=claims, goals=verdicts)


def note(request):
    claim = re.search(r"Page (\d+) allows \d+ writers\.", request.results[-1])
    return call("record_fact", text=claim[0], source=request.calls[-1].args["url"])


def test_cheap_readers_and_a_checker_give_a_cited_report(example, site):
    def planner(request):
        if "none yet" in request.opening:
            readers = [{"description": f"Read {site}/{n}", "role": "reader", "name": f"r{n}"} for n in (1, 2)]
            checker = {"description": "Check the claims.", "role": "checker", "depends_on": ["r1", "r2"]}
            return call("add_intents", intents=[*readers, checker])
        return report(request) if "Intents: 3 done" in request.opening else say("Waiting.")

    def worker(request):
        if request.step == 0:
            return call("http_get", url=re.search(rf"{site}/\d+", request.opening)[0])
        if request.opening.startswith("Check"):
            return say("Supported." if "allows 7 writers" in request.results[0] else "Wrong.")
        return note(request) if request.step == 1 else say("Read.")

    with Provider(team(planner, worker)) as provider:
        job = example("research", provider, hosts=site.removeprefix("http://"))
        result = job.command().result
    assert result["status"] == "completed" and job.billed_usd() < 5
    assert sorted((job.folder / "out/answer.md").read_text().splitlines()) == [
        f"Page 1 allows 7 writers [{site}/1]",
        f"Page 2 allows 14 writers [{site}/2]",
    ]
    assert [goal["status"] for goal in result["goals"]] == ["proven"] * 3
    models = dict(job.rows("SELECT DISTINCT role, model FROM llm_usage"))
    assert models["reader"] != models["checker"] == models["planner"]
    assert all("NFS volume" in request.system and "track()" not in request.text for request in provider.requests)


def test_readers_who_never_stop_still_give_a_cited_report_for_five_dollars(example, site):
    def planner(request):
        if request.told("[Task budget wrap-up]"):
            return report(request)
        readers = [{"description": f"Read from page {n}00 on.", "role": "reader"} for n in range(1, 31)]
        return call("add_intents", intents=readers) if "none yet" in request.opening else say("Waiting.")

    def reader(request):
        saved = note(request) if request.step else Reply()
        if request.told("[Budget reached]"):
            return saved
        page = int(re.search(r"\d+", request.opening)[0]) + request.step
        return Reply(reasoning_tokens=request.max_output - 200) + saved + call("http_get", url=f"{site}/{page}")

    with Provider(team(planner, reader)) as provider:
        job = example("research", provider, hosts=site.removeprefix("http://"))
        result = job.run_here()
    assert (result.status, result.stop_reason) == ("wrapped_up", "usd_budget") and result.undone
    assert 4 < job.billed_usd() <= 5
    fetched = job.value("SELECT count(DISTINCT text) FROM messages WHERE role = 'tool' AND text LIKE '# Limits%'")
    assert result.answer.count(f"[{site}/") == fetched
    assert [goal["status"] for goal in result.goals] == ["proven", "proven", "unproven"]


def test_a_reader_searches_through_an_mcp_server_at_its_price(example, site):
    def reader(request):
        found = {"content": [], "structuredContent": {"url": f"{site}/3"}}
        if request.step == 0:
            return call("brave_web_search", result=found)  # which the stand-in gives back
        if request.step == 1:
            return call("http_get", url=json.loads(request.results[0])["url"])
        return note(request) if request.step == 2 else say("Read.")

    def planner(request):
        if "none yet" in request.opening:
            return call("add_intents", intents=[{"description": "Find the limits."}])
        return call("finish", answer=FACT.search(request.opening)[1]) if "1 done" in request.opening else say("Wait.")

    with Provider(team(planner, reader)) as provider:
        job = example("research", provider)
        task = yaml.safe_load((job.folder / "search.yaml").read_text())
        task["model"] = task["workers"]["model"] = provider.settings()
        task["mcpServers"]["search"] |= {"command": sys.executable, "args": [MCP_STAND_IN, "brave_web_search"]}
        task["http"]["hosts"].append(site.removeprefix("http://"))
        job.write().write_text(json.dumps(task))
        (job.folder / "echo.json").write_text('{"type": "object"}')
        job.env["BRAVE_API_KEY"] = "made-up"
        result = job.run_here()
    assert result.answer == "Page 3 allows 21 writers"
    assert result.spent.usd == pytest.approx(provider.usd + 0.005)
