"""Which intent starts when, and what it is told, on virtual time."""

from budgets import Budget
from orchestrator.views.watch.lines import line_of
from tests.support.provider import Provider, call, say
from tests.support.virtual import VirtualRun


def openings(run):
    return [request.opening for request in run.provider.requests if not request.step]


def test_intents_start_by_priority_and_after_what_they_depend_on(tmp_path):
    intents = [
        {"name": "low", "description": "Low."},
        {"description": "After low.", "depends_on": "low", "priority": 9},
        {"description": "High.", "priority": 1},
    ]
    provider = Provider(lambda request: say(f"Result {request.number}."))
    run = VirtualRun(tmp_path, provider, intents=intents, planner="none", workers={"concurrency": 1})
    run.start()
    assert [text.partition(".")[0] for text in openings(run)] == ["High", "Low", "After low"]
    assert "Result 2." in openings(run)[2]


def test_no_more_run_at_once_than_the_concurrency(tmp_path):
    intents = [f"Item {n}." for n in range(10)]
    provider = Provider(lambda request: say("Done."), latency=60)
    result = VirtualRun(tmp_path, provider, intents=intents, planner="none", workers={"concurrency": 4}).start()
    assert round(result.spent.seconds) == 180


def test_a_retried_intent_is_shown_its_notes_and_not_its_old_error(tmp_path):
    def model(request):
        return say("Done.") if "Half way" in request.opening else call("record_fact", text="Half way")

    provider = Provider(model, faults=lambda request: 400 if request.step else None)
    run = VirtualRun(tmp_path, provider, intents=["Work."], planner="none")
    assert "fault 400" in run.start().intents[0]["result"]
    (intent,) = run.resume(retry_failed=True).intents
    assert (intent["status"], intent["result"]) == ("done", "Done.")
    assert "fault" not in openings(run)[-1]


def test_what_a_run_said_before_it_was_cut_short_outlives_the_next_runs_result(tmp_path):
    def model(request):
        if "Half is 21" in request.opening:
            return say("Nothing more.")
        return say("Half is 21.") if request.told("[Budget reached]") else call("read_file", path=f"{request.step}.txt")

    run = VirtualRun(tmp_path, Provider(model), intents=["Work."], planner="none", budget={"task": {"turns": 3}})
    for step in range(3):
        (run.workspace / f"{step}.txt").write_text("Some text. " * 100)
    assert run.start().intents[0]["status"] == "partial"
    result = run.resume(Budget(turns=20))
    assert "Half is 21." in result.answer and "Nothing more." in result.answer


def test_an_intent_whose_first_run_used_up_its_own_budget_stays_partial(tmp_path):
    def model(request):
        if request.told("[Budget reached]"):
            return say("Half. " * 1500)
        return call("list_files", pattern=f"{request.step}*")

    budget = {"task": {"turns": 3}, "intent": {"tokens": 9000}}
    run = VirtualRun(tmp_path, Provider(model), intents=["Work."], planner="none", budget=budget)
    assert run.start().intents[0]["stop_reason"] == "task_budget"
    (intent,) = run.resume(Budget(turns=20)).intents
    assert (intent["status"], intent["stop_reason"]) == ("partial", "intent_budget")


def test_a_budget_that_keeps_workers_back_says_so_once(tmp_path):
    keys = {"intents": ["One.", "Two.", "Three."], "planner": "none", "workers": {"concurrency": 3}}
    run = VirtualRun(tmp_path, Provider(lambda request: say("Done.")), budget={"task": {"usd": 0.4}}, **keys)
    assert run.start().status == "completed"
    [event] = [event for event in run.events if event["kind"] == "held_back"]
    assert (event["running"], event["concurrency"], event["reason"]) == (1, 3, "running_workers")
    assert line_of(event) == "1 of 3 workers: with one more they are likely to need $1.20, and $0.40 can still be spent"


def test_a_dependent_is_shown_the_result_of_the_intent_that_continued_a_failed_one(tmp_path):
    def model(request):
        if not request.is_planner:
            return say("The sum is 42." if request.opening.startswith("Again") else "Seen.")
        if "Again" in request.text:
            return call("finish", answer="Done.") if "Seen." in request.text else say("Waiting.")
        return call("add_intents", intents=[{"description": "Again.", "continues": "i1"}])

    intents = [{"name": "sum", "description": "Add."}, {"description": "Report.", "depends_on": "sum"}]
    provider = Provider(model, faults=lambda request: 400 if request.opening.startswith("Add.") else None)
    run = VirtualRun(tmp_path, provider, intents=intents)
    run.start()
    assert "The sum is 42." in next(text for text in openings(run) if text.startswith("Report."))
