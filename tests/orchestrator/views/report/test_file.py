"""The report as a file: where it goes, what it holds and how large it gets."""

import re

import pytest

from orchestrator.views.report import page, prose
from planner.board import Intent
from planner.fallback_answer import Answer, with_caveats
from tests.orchestrator.views.report.made_up import crowded_task, resumed_task, table_task
from tests.support.job import Job
from tests.support.provider import Provider, call, say, steps, team
from tests.support.rows import add_task, query


def test_transcripts_can_be_left_out(db, database_url, cli, tmp_path):
    resumed_task(db)
    assert "report-t1.html" in cli(database_url, "report", "t1").err
    assert "PRIVATE masked text" in (tmp_path / "report-t1.html").read_text()
    cli(database_url, "report", "t1", "--no-transcripts")
    html = (tmp_path / "report-t1.html").read_text()
    assert "PRIVATE" not in html
    assert "Transcripts were left out" in html


def test_without_transcripts_no_item_text_is_left_in_descriptions(cli, tmp_path):
    seeds = [
        {"for_each": "*.txt", "description": "Sort ${item.text}"},
        {"for_each": "a.jsonl", "description": "${item}"},
    ]
    with Provider(lambda request: say("Sorted.")) as provider:
        job = Job(tmp_path, provider, intents=seeds)
        (job.workspace / "letter.txt").write_text("PRIVATE letter")
        (job.workspace / "a.jsonl").write_text('"PRIVATE line"\n')
        task_id = job.run_here().task_id
    cli(job.database, "report", task_id, "-o", "with.html")
    cli(job.database, "report", task_id, "-o", "without.html", "--no-transcripts")
    whole, bare = ((tmp_path / name).read_text() for name in ("with.html", "without.html"))
    assert "PRIVATE letter" in whole and "PRIVATE line" in whole
    assert "PRIVATE" not in bare
    assert "letter.txt" in bare


def test_without_transcripts_no_row_is_left_in_a_code_built_answer_or_a_follow_up(cli, tmp_path):
    seeds = [{"for_each": name, "description": "Sort ${item}"} for name in ("a.csv", "b.ndjson")]
    with Provider(team(steps(call("finish", answer="One.")), steps(say("Sorted.")))) as provider:
        job = Job(tmp_path, provider, intents=seeds, planner="none")
        (job.workspace / "a.csv").write_text("id,text\n1,PRIVATE row\n2,PRIVATE too\n")
        (job.workspace / "b.ndjson").write_text('"PRIVATE line"\n')
        first = job.run_here()
        second = job.run("ask", first.task_id, "How many?", "--json").json["task_id"]
    assert "PRIVATE row" in first.answer
    for task_id, other in ((first.task_id, second), (second, first.task_id)):
        cli(job.database, "report", task_id, "-o", "bare.html", "--no-transcripts")
        bare = (tmp_path / "bare.html").read_text()
        assert "PRIVATE" not in bare and "Sorted." in bare
        assert f"orchestrate report {other}" in bare and other in cli(job.database, "show", task_id).out


def test_the_board_after_an_answer_that_was_cut_off_is_not_markdown(lite, sqlite_url, cli, tmp_path):
    answer = with_caveats(
        Answer("**Two**", cut_off=True), [Intent(1, "t1-1", "__a__", "w", result="<https://b.c>")], []
    )
    add_task(lite, phase="answered", answer=answer)
    cli(sqlite_url, "report", "t1")
    html = (tmp_path / "report-t1.html").read_text()
    assert "<strong>Two</strong>" in html and "(__a__): &lt;https://b.c&gt;" in html


def test_asterisks_inside_a_word_or_a_sum_are_kept_in_a_models_answer():
    html = prose.markdown("2*3*4, (a+b)*c*d and 2**3**4, but *this* and 这是**重点**内容")
    assert html == "<p>2*3*4, (a+b)*c*d and 2**3**4, but <em>this</em> and 这是<strong>重点</strong>内容</p>\n"


@pytest.mark.parametrize("name", ["state.db", "task.yaml", "folder", "task.yaml/report.html"])
def test_it_overwrites_nothing_but_a_page(lite, sqlite_url, cli, tmp_path, name):
    resumed_task(lite)
    (tmp_path / "task.yaml").write_text("goal: Count.")
    (tmp_path / "folder").mkdir()
    refused = cli(sqlite_url, "report", "t1", "-o", name)
    assert refused.code == 2
    assert "Name another file" in refused.err
    assert (tmp_path / "task.yaml").read_text() == "goal: Count."
    assert query(lite, "SELECT id FROM tasks") == [("t1",)]


def test_what_does_not_fit_is_said_to_be_cut_and_is_still_counted(lite, sqlite_url, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MOST_LISTED", 30)
    monkeypatch.setattr(page, "TRANSCRIPTS_ROOM", 8100)
    crowded_task(lite, 40)
    cli(sqlite_url, "report", "t1", "-o", "new/folder/r.html")
    html = (tmp_path / "new/folder/r.html").read_text()
    assert html.count('class="transcript"') == html.count("more characters cut from this page") == 10
    assert html.count("Its transcript is cut from this page") == 20
    assert "The last 10 intents are cut" in html
    *rows, total = map(int, re.findall(r'data-of="tokens" value="(\d+)"', html.partition('id="intents"')[2]))
    assert (len(rows), sum(rows)) == (31, total)
    assert query(lite, "SELECT tokens FROM task_spend") == [(total,)]


def test_cheap_failures_are_listed_before_dearer_results(lite, sqlite_url, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MOST_LISTED", 6)
    table_task(lite, 20)
    cli(sqlite_url, "report", "t1")
    listed = re.findall(r'class="intent" id="i(\d+)"', (tmp_path / "report-t1.html").read_text())
    assert listed == ["20", "19", "18", "17", "7", "3"]
