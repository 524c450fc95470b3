import re

import pytest

from tests.end_to_end.features.scripts import in_stages, rounds, turns
from tests.support.provider import Reply, call, say, steps, team


def endless(request):
    if request.told("[Budget reached]"):
        return call("record_fact", text=f"Got as far as step {request.step}.", source="log")
    return call("search_files", pattern=f"step {request.step}")


def test_each_role_has_its_own_model_instructions_and_tools(job_for):
    planner = in_stages([{"description": "Scout.", "role": "scout"}, {"description": "Write.", "role": "author"}])

    def worker(request):
        return steps(call("write_file", path=request.model, content="x"), say("Done."))(request)

    job = job_for(team(planner, worker), workers={"instructions": "Be plain.", "tools": ["read_file"]})
    job.task["roles"] = {
        "scout": {"description": "Looks around.", "model": job.provider.settings("anthropic", name="small")},
        "author": {"instructions": "Write well.", "tools": ["write_file"]},
    }
    assert job.run_here().status == "completed"
    scout, author = turns(job, "Scout")[0], turns(job, "Write")[0]
    assert "Be plain." in scout.system and "Write well." in author.system and "Be plain." not in author.system
    assert "read_file" in scout.tools and "read_file" not in author.tools
    assert [path.name for path in job.workspace.iterdir()] == ["scripted"]  # the scout's write did not run
    assert "- scout: Looks around. (model small; tools: read_file;" in rounds(job)[0].opening
    models = set(job.rows("SELECT role, model FROM llm_usage"))
    assert models == {("planner", "scripted"), ("scout", "small"), ("author", "scripted")}
    job.reconcile()


def test_the_planner_sees_each_roles_observed_cost(job_for):
    intents = [{"description": role, "role": role} for role in ("cheap", "dear", "dear")]

    def worker(request):
        return Reply("Done.", reasoning_tokens=3000 * request.opening.startswith("dear"))

    job = job_for(team(in_stages(intents, ["More."]), worker), roles={"cheap": {}, "dear": {}})
    result = job.run_here()
    shown = next(request.opening for request in rounds(job) if "Intents: 3 done." in request.opening)
    for role in ("cheap", "dear"):
        costs = [intent["cost"] for intent in result.intents if intent["role"] == role]
        tokens, usd = re.search(rf"- {role}: .*so far (\d+) tokens, \$([\d.]+) an intent", shown).groups()
        assert int(tokens) == sum(cost["tokens"] for cost in costs) // len(costs)
        assert float(usd) == pytest.approx(sum(cost["usd"] for cost in costs) / len(costs), abs=1e-4)


def test_the_planner_can_lower_a_roles_budget_but_not_raise_it(job_for):
    intents = [
        {"description": "Default."},
        {"description": "Role.", "role": "deep"},
        {"description": "Less.", "role": "deep", "budget": {"turns": 3}},
        {"description": "More.", "role": "deep", "budget": {"turns": 30}},
        {"description": "Unlimited.", "role": "deep", "budget": {"turns": 0}},
    ]
    keys = {"roles": {"deep": {"budget": {"turns": 6}}}, "budget": {"intent": {"turns": 4}}}
    result = job_for(team(in_stages(intents), endless), **keys).run_here()
    assert [intent["cost"]["turns"] for intent in result.intents] == [4, 6, 3, 6, 6]
    assert {(intent["status"], intent["stop_reason"]) for intent in result.intents} == {("partial", "intent_budget")}
    assert result.status == "completed"


def test_a_cheap_role_goes_on_when_a_dear_one_is_no_longer_affordable(job_for):
    def worker(request):
        return Reply("Done.", reasoning_tokens=30_000 * request.opening.startswith("dear"))

    intents = [{"description": role, "role": role} for role in ["cheap"] + ["dear"] * 4 + ["cheap"] * 4]
    job = job_for(worker, planner="none", intents=intents, roles={"cheap": {}, "dear": {}})
    job.task |= {"workers": {"concurrency": 1, "tools": []}, "budget": {"task": {"tokens": 85_000}}}
    job.task["model"]["max_output_tokens"] = 32_000
    result = job.run_here()
    assert [(intent["description"], intent["status"]) for intent in result.undone] == [("dear", "queued")] * 2
    assert result.status == "wrapped_up" and job.provider.tokens <= 85_000


def test_an_intent_sees_the_notes_and_results_of_its_dependencies_only(job_for):
    def worker(request):
        name = request.opening.split()[0]
        return steps(call("record_fact", text=f"fact of {name}", source="a.txt"), say(f"result of {name}"))(request)

    first = [{"description": name, "name": name} for name in ("left", "right", "other")]
    planner = in_stages([{"description": "join", "depends_on": ["left", "right"], "priority": 9}, *first])
    job = job_for(team(planner, worker))
    job.run_here()
    opening = turns(job, "join")[0].opening
    assert all(f"{kind} of {name}" in opening for kind in ("fact", "result") for name in ("left", "right"))
    assert "a.txt" in opening and "other" not in opening


def test_what_depends_on_a_failure_is_blocked_and_the_planner_hears_of_it(job_for):
    intents = [
        {"description": "Fail.", "name": "a"},
        {"description": "Next.", "name": "b", "depends_on": "a"},
        {"description": "Last.", "depends_on": "b"},
        "Apart.",
    ]
    job = job_for(team(in_stages(), steps(say("Done."))), intents=intents)
    job.provider.faults = lambda request: 400 if request.opening.startswith("Fail.") else None
    result = job.run_here()
    assert [intent["status"] for intent in result.intents] == ["failed", "blocked", "blocked", "done"]
    assert [intent["description"] for intent in result.undone] == ["Fail.", "Next.", "Last."]
    assert "[blocked, dependency] Next." in rounds(job)[-1].opening and not turns(job, "Next")


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [({"depends_on": ["nobody"]}, "nobody"), ({"depends_on": ["me"]}, "circle"), ({"role": "boss"}, "no role 'boss'")],
)
def test_a_bad_intent_is_refused_with_the_reason(job_for, wrong, complaint):
    adding = call("add_intents", intents=[{"description": "Fine."}, {"description": "Bad.", "name": "me", **wrong}])
    job = job_for(steps(adding, call("finish", answer="Gave up.")))
    assert job.run_here().intents == [] and complaint in rounds(job)[-1].results[0]


def test_an_intent_that_was_cut_short_is_continued_from_its_notes(job_for):
    def worker(request):
        return say("Finished the rest.") if request.opening.startswith("Go on") else endless(request)

    planner = in_stages([{"description": "Dig.", "role": "digger"}], [{"description": "Go on.", "continues": "i1"}])
    job = job_for(team(planner, worker), roles={"digger": {"max_turns": 3}})
    result = job.run_here()
    assert "Got as far as step 2. (log)" in turns(job, "Go on")[0].opening
    assert "Dig." in turns(job, "Go on")[0].opening  # "Go on" alone would not say what the work is
    assert [(i["status"], i["role"]) for i in result.intents] == [("partial", "digger"), ("done", "digger")]
    assert result.undone == []
