import re

import pytest

from tests.orchestrator.views.report.made_up import agent_task, event, hostile_task, request, resumed_task, row
from tests.support.job import Job
from tests.support.provider import Provider, call, say, steps
from tests.support.rows import add, add_task, query


def test_the_board_has_everything_and_its_spend_is_the_sql(db, database_url, cli):
    resumed_task(db)
    text, board = cli(database_url, "show", "t").out, cli(database_url, "show", "t1", "--json").json()
    for expected in (
        "Spent 4,100 of 10,000 tokens, 5 of 20 turns, $0.71 of $1.00, 40 s of 50 s. Of the tokens, 300 are unconfirmed",
        "1. [proven] All counted",
        "i2 twin [partial: the task's budget ran out] 2 turns, 2,400 tokens, $0.38",
        "i3 twin [queued: it was never started]",
        "i1 The tide was high. (source: log.txt)",
        "i1 A second ship (source: https://example.com/a)\n      Line 9.",
        "Artifacts (1)\n  i1 a.csv\n      final",
        "dropped handbook.md: over the limit by 40",
        "degraded notes of i1: its fallback was used",
    ):
        assert expected in text
    spends = {intent["id"]: intent["spent"] for intent in board["intents"]} | {"t1": board["spent"]}
    columns = "tokens, turns, usd FROM"
    rows = query(db, f"SELECT intent_id, {columns} intent_spend UNION ALL SELECT task_id, {columns} task_spend")
    assert len(rows) == 4
    for id, *figures in (sums for sums in rows if sums[0]):
        assert [spends[id][name] for name in ("tokens", "turns", "usd")] == figures
    assert board["facts"] == [{"intent_id": "t1-1", "text": "The tide was high.", "source": "log.txt"}]
    assert [prompt["dropped"] for prompt in board["prompts"]] == [{"handbook.md": "over the limit by 40"}, {}]


def test_a_transcript_marks_what_the_model_did_not_see(db, database_url, cli):
    resumed_task(db)
    text = cli(database_url, "show", "t1", "i1").out
    assert re.search(r"result of search \[masked.*\n  : PRIVATE masked text", text)
    assert "shown 9 of 20 characters]\n  | seen part\n  [clipped here]\n  : UNSEEN PART" in text
    for expected in ("[held back", "shell [refused]", "failed: 429 slow down", "dropped handbook.md", "degraded notes"):
        assert expected in text
    [conversation] = cli(database_url, "show", "t1", "i1", "--json").json()["conversations"]
    messages = conversation["messages"]
    assert [message["view"] for message in messages] == ["whole", "whole", "masked", "clipped", "held_back", "whole"]
    assert [request["status"] for request in messages[1]["requests"]] == ["error", "ok"]

    reopened = cli(database_url, "show", "t1", "2").out
    assert re.search(r"Run 1.*First try.*outcome lost.*Run 2.*Second try", reopened, re.S)
    assert "=== Round 1 (wrap-up) ===" in cli(database_url, "show", "t1", "planner").out
    assert "There is no transcript" in cli(database_url, "show", "t1", "i3").out


@pytest.mark.parametrize(
    ("code", "words"), [(0, "exited with status 0"), (-9, "was killed by signal 9"), (None, "was stopped before")]
)
def test_it_says_how_a_command_exited(lite, sqlite_url, cli, code, words):
    agent_task(lite, code)
    assert f"The command {words}" in cli(sqlite_url, "show", "t1").out


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("token_budget", "It ran out of tokens at 180 of 200 tokens, having spent $0.02, and 1 time before"),
        ("deadline", "It ran out of time at 5 s of 6 s"),
        ("pool", "It ran out of room in its pool at $0.02"),
        ("interrupted", "It ran out of tokens at 90 of 100 tokens"),
    ],
)
def test_top_ups_say_what_had_run_out_and_at_what_spend(lite, sqlite_url, cli, reason, words):
    add_task(lite, status="completed", cap_tokens=500, cap_seconds=6)
    add(lite, "llm_usage", *(request(start, start + 1, 90, 1) for start in (0, 4, 8)))
    last = event(6, "task_ended", stop_reason=reason, spent={"seconds": 5})
    add(lite, "events", event(2, "phase", reason="token_budget"), last)
    add(lite, "top_ups", row(3, tokens=100), row(7, tokens=300))
    assert words in cli(sqlite_url, "show", "t1").out


def test_an_intent_is_found_by_label_number_id_or_name(lite, sqlite_url, cli):
    resumed_task(lite)
    for reference in ("i1", "I1", "1", "t1-1", "log"):
        assert cli(sqlite_url, "show", "t1", reference, "--json").json()["intent"]["id"] == "t1-1"


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [(("t1", "i9"), "i1 to i3"), (("t1", "9" * 5000), "i1 to i3"), (("t1", "twin"), "i2, i3"), (("nope",), "list")],
)
def test_a_wrong_name_is_refused_with_the_choices(lite, sqlite_url, cli, arguments, advice):
    resumed_task(lite)
    refused = cli(sqlite_url, "show", *arguments)
    assert (refused.code, refused.out) == (2, "")
    assert advice in refused.err


def test_stored_text_cannot_act_on_the_terminal_or_pose_as_a_heading(lite, sqlite_url, cli):
    hostile_task(lite)
    board = cli(sqlite_url, "show", "t1").out
    assert board.splitlines().count("Goal") == 1
    for text in (board, cli(sqlite_url, "show", "t1", "i1").out, cli(sqlite_url, "show", "t1", "1", "--json").out):
        assert "window.hacked" in text
        assert not re.search("[\x1b\u202e]", text)


def test_a_running_task_can_be_shown_and_a_killed_one_says_so(tmp_path, cli):
    script = steps(call("record_fact", text="Halfway"), say("Done."))
    with Provider(script, faults=lambda request: "stall" if request.step else None) as provider:
        context = [{"id": "handbook", "text": "Long advice. " * 4000}]
        job = Job(tmp_path, provider, planner="none", intents=["Work."], context=context, prompt_share=0.02)
        with job.start() as command:
            command.until(lambda: len(provider.bill) == 2)
            board = cli(job.database, "show", job.task_id).out
            transcript = cli(job.database, "show", job.task_id, "i1").out
            assert cli(job.database, "report", job.task_id, "-o", "live.html").code == 0
    for expected in (": running.", "i1 Halfway", "it is under way", "dropped handbook"):
        assert expected in board
    assert re.search(r'> record_fact \{"text": "Halfway"\}.*no reply yet, charged at its hold', transcript, re.S)
    assert "Not yet done" in (tmp_path / "live.html").read_text()
    assert ": owner died." in cli(job.database, "show", job.task_id).out
