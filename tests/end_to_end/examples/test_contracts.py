import re

import pytest

from tests.support.provider import Provider, Reply, call, say, team


def planner(request):
    files = sorted(set(re.findall(r"[\w-]+\.txt", request.opening)))
    if request.told("[Task budget wrap-up]") or "Intents: 8 done" in request.opening:
        facts = re.findall(r"(?m)^- (.* renew.*)$", request.opening)
        return call("finish", answer="\n".join(facts), goals=[{"goal": 1, "proven": "8 done" in request.opening}])
    if "none yet" in request.opening:
        return call("add_intents", intents=[{"description": "List the files."}])
    if "Intents: 1 done." in request.opening:
        return call("add_intents", intents=[{"description": f"Read {name}"} for name in files])
    return say("Waiting.")


def worker(request):
    if request.opening.startswith("List"):
        return say(request.results[0]) if request.step else call("list_files")
    path = request.opening.split()[1]
    if request.step == 1:
        clauses = [line for line in request.results[0].splitlines() if "renew" in line]
        return call("record_fact", text=" ".join(clauses), source=path)
    return say("Read.") if request.step else call("read_file", path=path)


def test_the_planner_finds_the_files_and_every_renewal_clause_reaches_the_answer(example):
    with Provider(team(planner, worker)) as provider:
        job = example("contracts", provider)
        result = job.run_here()
    assert result.status == "completed" and result.goals[0]["status"] == "proven" and job.billed_usd() < 2
    assert len(result.answer.splitlines()) == 7
    assert re.search(r"becomes 20 February.*support-desk-amendment\.txt", result.answer)


@pytest.mark.parametrize("delay", [0, 0.5], ids=["in step", "one worker is late"])
def test_what_was_read_is_answered_from_when_two_dollars_run_out(example, delay):
    def latency(request):
        return delay if request.opening.startswith("Read insurance") and not request.step else 0

    def brooding(request):
        if request.opening.startswith("List") or request.told("[Budget reached]"):
            return worker(request)
        step = call("search_files", pattern=f"clause {request.step}") if request.step > 1 else worker(request)
        return Reply(reasoning_tokens=request.max_output - 300) + step

    with Provider(team(planner, brooding), latency=latency) as provider:
        job = example("contracts", provider)
        result = job.run_here()
    assert (result.status, result.stop_reason) == ("wrapped_up", "usd_budget") and 1.2 < job.billed_usd() <= 2
    # A worker that falls behind may give its money to those further on, before its file is ever sent to the model.
    readers = [request for request in provider.requests if request.opening.startswith("Read")]
    shown = {request.opening.split()[1] for request in readers if "renew" in "".join(request.results[:1])}
    assert shown and set(re.findall(r"(?m)([\w-]+\.txt)\)$", result.answer)) == shown
    assert result.undone and result.goals[0]["status"] == "unproven"
