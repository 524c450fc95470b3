"""Images and scanned pages, from the task file to the provider's bill."""

import random
from datetime import datetime
from unittest import mock

import pytest
from PIL import Image

from orchestrator.lifecycle.prune import plan_prune, prune
from orchestrator.store.database import open_database
from orchestrator.views.report.page import write_report
from tests.support.provider import PROTOCOLS, call, say, steps

SEEING = {"anthropic": "claude-sonnet-5-5", "openai": "gpt-5.6", "openai-responses": "gpt-5.6"}


def page(seed):
    return Image.frombytes("L", (60, 80), random.Random(seed).randbytes(4800))


def write_scan(path, pages, first=0):
    page(first).save(path, save_all=True, append_images=[page(first + n) for n in range(1, pages)])


def looking(job_for, *replies, protocol="anthropic", tools="none", sees=True, **intent):
    """A job with one entry, a.png, and a scan of six pages."""
    job = job_for(steps(*replies, say("Seen.")), protocol=protocol, planner="none", workers={"tools": tools})
    job.task["intents"] = [{"description": "Look.", **intent}]
    job.task["model"] |= {"max_output_tokens": 256, **({"name": SEEING[protocol]} if sees else {})}
    page(99).save(job.workspace / "a.png")
    write_scan(job.workspace / "scan.pdf", 6)
    return job


def counts(job):
    return [len(request.pictures) for request in job.provider.requests]


def assert_held(job):
    over = job.rows("SELECT id FROM llm_usage WHERE input_tokens + output_tokens > held_tokens")
    assert not over, "a call cost more than its hold"
    job.reconcile()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_attached_and_read_pictures_reach_the_model_within_their_holds(job_for, protocol):
    both = call("read_file", path="scan.pdf") + call("read_file", path="scan.pdf", see_page=6)
    rest = call("read_file", path="scan.pdf", offset=10)
    job = looking(job_for, both, rest, protocol=protocol, tools=["read_file"], files=["a.png"])
    assert job.run_here().intents[0]["status"] == "done"
    last = job.provider.requests[-1]
    assert counts(job) == [1, 6, 8] and len(set(last.pictures)) == 7 == job.value("SELECT count(*) FROM pictures")
    assert "[Page 4]\n[Picture of scan.pdf, page 4]" in last.results[0] and "offset=10" in last.results[0]
    assert "[Picture of scan.pdf, page 5]" in last.results[2]
    assert job.value("SELECT max(held_tokens - input_tokens) FROM llm_usage") < 5000  # base64 is not held as text
    assert_held(job)


def under_a_cap(job_for):
    job = looking(job_for, files=["*.png"], split=1)
    for number in range(12):
        page(number).save(job.workspace / f"{number}.png")
    job.task |= {"budget": {"task": {"tokens": 30_000}, "reserve": {"tokens": 1}, "estimate": {"tokens": 500}}}
    job.provider.latency = 0.2
    return job, job.run_here()


def test_the_cap_holds_and_is_spent(job_for):
    job, result = under_a_cap(job_for)
    assert job.provider.tokens <= 30_000 and set(counts(job)) == {1}
    assert sum(intent["status"] == "done" for intent in result.intents) == len(counts(job)) >= 5
    assert_held(job)


def test_a_picture_that_is_not_held_is_caught(job_for):
    with mock.patch("workers.conversation.input_bound.picture_size", return_value=0):
        job, _ = under_a_cap(job_for)
    with pytest.raises(AssertionError, match="more than its hold"):
        assert_held(job)


@pytest.mark.parametrize("tokens", [14_000, 22_000, 45_000, 70_000])
def test_a_reader_of_scans_has_its_write_back_paid_for(job_for, tokens):
    def reader(request):
        if request.told("[Budget reached]"):
            return call("record_fact", text="What I saw.")
        return call("read_file", path="scan.pdf", see_page=request.step + 1)

    job = looking(job_for, tools=["read_file"])
    job.provider.model, job.task["budget"] = reader, {"intent": {"tokens": tokens}}
    (intent,) = job.run_here().intents
    assert job.provider.tokens <= tokens and intent["facts"][0]["text"] == "What I saw."
    assert counts(job)[-1] >= max(*counts(job), 1)  # it still has all that it was paid to see
    assert_held(job)


def test_pictures_that_cannot_all_be_paid_for_are_shown_in_part(job_for):
    job = looking(job_for, call("read_file", path="scan.pdf"), tools=["read_file"])
    job.task["budget"] = {"intent": {"tokens": 16_000}}
    assert job.run_here().intents[0]["status"] == "partial"
    assert counts(job) == [0, 2] and "more characters: recall(id=2" in job.provider.requests[1].results[0]
    assert job.provider.tokens <= 16_000
    assert_held(job)


def test_a_noted_picture_is_hidden_and_can_be_recalled(job_for):
    note = call("record_fact", text="A cat.", source="a.png")
    job = looking(job_for, call("read_file", path="a.png"), note, call("recall", id=2), tools=["read_file"])
    job.task["workers"]["context"] = "mask"
    job.run_here()
    assert counts(job) == [0, 1, 0, 1]
    assert job.provider.requests[2].results[0] == "[Hidden: 1 picture from a.png. recall(id=2)]"
    assert_held(job)


def test_no_request_has_more_pictures_than_a_server_takes(job_for):
    job = looking(job_for, *(call("read_file", path="scan.pdf", offset=n) for n in (1, 10)), tools=["read_file"])
    with mock.patch("workers.conversation.trimming.MOST_PICTURES", 5):
        job.run_here()
    assert counts(job) == [0, 4, 2]


@pytest.mark.parametrize("fallback", ["gpt-4o-mini", "blind"])
def test_a_fallback_holds_its_own_bound_and_one_that_cannot_see_is_passed_over(job_for, fallback):
    job = looking(job_for, files=["a.png"])
    job.provider.faults = lambda request: 503 if request.model != fallback and request.number < 7 else None
    job.task["model"]["fallback"] = [job.provider.settings(name=fallback)]
    assert job.run_here().intents[0]["status"] == "done"
    answered = [entry.request.model for entry in job.provider.bill if entry.delivered and entry.request.pictures]
    assert answered == [SEEING["anthropic"] if fallback == "blind" else fallback]
    assert not job.rows("SELECT id FROM llm_usage WHERE input_tokens > held_tokens")


def test_a_model_that_cannot_see_is_not_paid_to_guess(job_for):
    job = looking(job_for, sees=False, for_each="*.p*", description="Read ${item.text}")
    image, scan = job.run_here().intents
    assert (image["status"], scan["status"], job.provider.bill) == ("failed", "failed", [])
    assert image["stop_reason"] == "unread_pages"
    assert image["error"].startswith("Not read: a.png. scripted is not known to see")
    assert scan["error"].startswith("Not read: scan.pdf, pages 1-6. ")
    assert "will not be read: a.png; scan.pdf, pages 1-6" in job.run("check", "task.yaml").stdout


@pytest.mark.parametrize("by_tool", [False, True])
def test_a_page_that_was_not_seen_makes_the_intent_partial_and_is_named(job_for, by_tool):
    replies, files = ([call("read_file", path="scan.pdf")], ["a.txt"]) if by_tool else ([], ["a.txt", "scan.pdf"])
    job = looking(job_for, *replies, sees=False, tools=["read_file"], files=files)
    (job.workspace / "a.txt").write_text("Some words.")
    result = job.run_here()
    (intent,) = result.intents
    assert (intent["status"], intent["stop_reason"], intent["text"]) == ("partial", "unread_pages", "Seen.")
    assert "Not read: scan.pdf, pages 1-6. " in result.warnings[0] and result.warnings[0] in result.answer
    last = job.provider.requests[-1]
    assert "You are not shown the pictures of" in last.text and "see_page" not in last.tools["read_file"]


@pytest.mark.parametrize(("asks", "status"), [((), "partial"), ((4, 5, 6), "done")])
def test_pages_with_no_room_count_as_unread_until_they_are_asked_for(job_for, asks, status):
    replies = (call("read_file", path="scan.pdf", see_page=number) for number in asks)
    job = looking(job_for, *replies, tools=["read_file"], files=["scan.pdf"])
    with mock.patch("workers.agent.pictures.MOST_PICTURES", 6):
        result = job.run_here()
    assert counts(job)[0] == 3 and "scan.pdf, pages 4-6. Ask for them" in job.provider.requests[0].opening
    assert (result.intents[0]["status"], len(result.warnings)) == (status, status == "partial")


def test_a_range_of_lines_brings_only_its_own_pages(job_for):
    job = looking(job_for, files=["scan.pdf:3-6"])
    assert job.run_here().intents[0]["status"] == "done" and counts(job) == [2]
    assert "[Picture of scan.pdf, page 3]" in job.provider.requests[0].text


def test_a_small_window_gets_the_first_pages_and_the_user_is_told_of_the_rest(job_for):
    job = looking(job_for, files=["scan.pdf"])
    job.provider.window = job.task["model"]["context_window"] = 12_000
    result = job.run_here()
    assert (counts(job), result.intents[0]["stop_reason"]) == ([2], "context_window")
    assert result.warnings[0].startswith("Not read: scan.pdf, pages 3-6. There was no room")


def test_the_pages_of_a_long_scan_are_compressed_to_share_a_request(job_for):
    job = looking(job_for, files=["scan.pdf"])
    job.run_here()
    room = sum(map(len, job.provider.requests[0].pictures)) * 3 // 4
    with mock.patch("workers.agent.pictures.MOST_PICTURE_BYTES", room):
        assert job.run_here().intents[0]["status"] == "done"
    assert counts(job) == [6, 6] and sum(map(len, job.provider.requests[1].pictures)) <= room


def test_a_resumed_worker_has_the_pictures_that_it_had(job_for):
    job = looking(job_for, call("read_file", path="a.png"), tools=["read_file"], files=["scan.pdf"])
    job.provider.faults = lambda request: 401 if request.step else None
    assert job.run_here().status != "completed"
    before, job.provider.faults = job.provider.requests[1].pictures, {}
    for file in job.workspace.iterdir():
        file.unlink()
    assert job.resume_here().intents[0]["status"] == "done"
    assert job.provider.requests[-1].pictures == before and len(before) == 7
    assert not job.rows("SELECT id FROM llm_usage WHERE input_tokens > held_tokens")


@pytest.mark.parametrize("intent", [{}, {"for_each": "a.png", "description": "${item.text}"}], ids=["read", "item"])
def test_a_result_is_reused_until_its_picture_changes(job_for, intent):
    job = looking(job_for, *([] if intent else [call("read_file", path="a.png")]), tools=["read_file"], **intent)
    first = job.run_here().task_id
    assert sum(counts(job)) == 1 and job.run_here(reuse=first).intents[0]["reused_from"]
    page(7).save(job.workspace / "a.png")
    assert not job.run_here(reuse=first).intents[0]["reused_from"]


def test_check_forecasts_the_report_shows_and_prune_erases_a_picture(job_for):
    job = looking(job_for, files=["a.png"])
    sample = job.run("check", "task.yaml", "--json").result["sample"]
    assert 4784 < sample["tokens"] < 5200 and sample["user"].endswith("[Picture of a.png]")
    task_id, later = job.run_here().task_id, datetime(2100, 1, 1)
    with open_database(job.database) as db:
        page = write_report(db, task_id, job.folder / "report.html", transcripts=True).read_text()
        assert f'<img src="data:image/png;base64,{job.provider.requests[0].pictures[0]}"' in page
        assert prune(db, plan_prune(db, later, unfinished=False), later) == 1
    assert job.value("SELECT count(*) FROM pictures") == 0
