from tests.support.provider import say


def test_a_task_whose_first_rows_all_fail_stops_and_shows_one(table_job):
    job = table_job(workers={"tools": "none", "max_turns": 1}).tickets(90, hard=range(45))
    first = job.run_here()
    assert (first.status, first.stop_reason) == ("failed", "repeated_failure") and len(job.provider.bill) < 45
    assert "ticket 0 is hard" in first.error and "No idea." in first.error
    second = job.resume_here()
    assert second.status == "completed" and sum(intent["status"] == "done" for intent in second.intents) == 45
    job.reconcile()


def test_quick_failures_do_not_outvote_a_first_row_that_is_still_running(table_job):
    def model(request):
        return say("No idea." if "hard" in request.opening else '{"label": "x"}')

    job = table_job(model, workers={"tools": "none", "max_turns": 1}).tickets(50, hard=range(1, 50))
    job.task["budget"] = {"estimate": {"tokens": 100}}
    job.provider.latency = lambda request: 0 if "hard" in request.opening else 3
    assert job.run_here().status == "completed" and len(job.provider.bill) == 50
