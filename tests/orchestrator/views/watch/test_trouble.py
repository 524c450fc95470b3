"""What the views say while a provider falters."""

from orchestrator.store.database import open_database
from orchestrator.text.wording import intent_reason, task_reason
from orchestrator.views.report.page import write_report
from orchestrator.views.watch.lines import line_of
from orchestrator.views.watch.trouble import Trouble
from planner.ending import StopReason
from tests.orchestrator.views.watch.terminal import Terminal
from tests.orchestrator.views.watch.test_progress import documented_fields
from tests.support.job import Job
from tests.support.provider import Provider, say
from workers.runtime.stopping import IntentStop


def waiting(state, seconds=None, patience=None):
    return {"kind": "waiting", "model": "big", "state": state, "seconds": seconds, "patience": patience}


def test_a_wait_counts_down_and_ends():
    trouble = Trouble()
    trouble.on_event(waiting("down", 30, 600), now=100)
    assert trouble.lines(110) == ["big is down: next try in 0:20, giving up in 9:50"]
    assert (trouble.lines(131), trouble.waiting_for(131)) == (["big is down: trying it now, giving up in 9:29"], "big")
    trouble.on_event(waiting("throttled", 5, 60), now=200)
    assert (trouble.waiting_for(204), trouble.waiting_for(206)) == ("big", None)
    assert trouble.lines(206) == ["big is limiting the rate, so requests take turns"]
    trouble.on_event(waiting("over"), now=300)
    assert trouble.lines(300) == []


def test_a_fallback_is_shown_until_the_roles_own_model_is_back():
    trouble, shown = Trouble(), []
    for previous, model in ("ab", "bc", "cb", "ba"):
        trouble.on_event({"kind": "fallback", "role": "worker", "previous": previous, "model": model}, now=0)
        shown += trouble.lines(0)
    assert shown == [f"worker: {model} stands in for a" for model in "bcb"]


def test_the_live_view_says_what_it_waits_for_and_the_report_how_long_it_did(tmp_path):
    outage = [503]
    with Provider(lambda request: say("Done."), faults=lambda r: outage[-1] if r.number > 1 else None) as provider:
        job = Job(tmp_path, provider, intents=["One.", "Two."], planner="none", workers={"concurrency": 1})
        with Terminal(job) as terminal:
            terminal.until(lambda: "waiting for scripted" in terminal.text and "giving up in" in terminal.text)
            outage.append(None)
            assert terminal.wait() == 0
    with open_database(job.database) as db:
        page = write_report(db, job.task_id, tmp_path / "report.html", transcripts=False).read_text()
    assert page.count("the task waited") == 1


def test_a_fallback_has_a_line_its_documented_fields_and_a_place_in_the_report(tmp_path):
    with Provider(say, faults={"quota": 1}) as broke, Provider(lambda request: say("Done.")) as spare:
        model = broke.settings(fallback=[spare.settings(name="spare")])
        job, events = Job(tmp_path, broke, model=model, intents=["One."], planner="none"), []
        assert job.run_here(on_event=events.append).status == "completed"
    [event] = [event for event in events if event["kind"] == "fallback"]
    assert line_of(event).startswith("worker: spare takes over from scripted")
    assert event.keys() - {"kind", "task_id", "at"} == documented_fields()["fallback"]
    with open_database(job.database) as db:
        assert "spare takes over" in write_report(db, job.task_id, tmp_path / "r.html", transcripts=False).read_text()


def test_every_stop_reason_has_words():
    assert [reason for reason in StopReason if task_reason(reason) == reason] == []
    assert [reason for reason in IntentStop if intent_reason(reason) == reason] == []
