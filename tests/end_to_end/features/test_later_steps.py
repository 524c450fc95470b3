"""`each_result_of`, and summaries of many rows."""

import csv
import json
import re

import pytest

from budgets import Budget
from tests.support.provider import say

TOPICS = ("billing", "delivery", "account")
LABEL = {
    "type": "object",
    "properties": {"topic": {"enum": [*TOPICS, "other"]}, "urgent": {"type": "boolean"}, "note": {"type": "string"}},
}
NOTE = {"type": "object", "properties": {"note": {"type": "string"}}}
ROWS = {"name": "label", "for_each": "rows.csv", "description": "Label ${item.text}", "output_schema": LABEL}
DRAFT = {
    "name": "draft",
    "each_result_of": "label",
    "where": {"topic": "billing"},
    "description": "Draft ${result.topic} ${item.text}",
    "output_schema": NOTE,
}
SUMMARY = {"name": "sum", "description": "Summarise.", "depends_on": "label"}


class Clerk:
    """Labels tickets and drafts replies. It records the rows that each summary stands for."""

    def __init__(self, failing=()):
        self.failing, self.asked, self.summaries = set(failing), [], []

    def __call__(self, request):
        text = request.opening
        if "Summarise." in text:
            earlier = (self.summaries[int(n)] for n in re.findall(r"notes#(\d+)", text))
            self.summaries.append(set(map(int, re.findall(r"row#(\d+)", text))).union(*earlier))
            self.asked.append(text)
            return say("" if "part" in self.failing and "row#0" in text else f"notes#{len(self.summaries) - 1}")
        kind, number = text.split()[0], int(re.search(r"ticket (\d+)", text)[1])
        self.asked.append(text)
        if f"{kind} {number}" in self.failing:
            return say("No.")
        note = {"note": f"{kind} row#{number} " + "and so on " * 20}
        return say(json.dumps(note | ({"topic": TOPICS[number % 3], "urgent": number < 2} if kind == "Label" else {})))


@pytest.fixture
def table_job(job_for):
    def make(clerk, rows, *intents, window=None, **keys):
        job = job_for(
            clerk, planner="none", workers={"tools": "none", "concurrency": 1}, intents=[ROWS, *intents], **keys
        )
        job.task["model"] |= {"max_output_tokens": 500} | ({"context_window": window} if window else {})
        (job.workspace / "rows.csv").write_text(
            "id,text,private\n" + "".join(f"{n},ticket {n},secret\n" for n in range(rows))
        )
        return job

    return make


def table(job):
    return list(csv.DictReader((job.folder / "out.csv").open(encoding="utf-8-sig")))


def test_each_row_goes_through_its_steps_before_the_next_begins_and_comes_back_as_one(table_job):
    third = {"each_result_of": "draft", "description": "Check ${item.text} ${result.urgent}"}
    clerk = Clerk(failing=["Label 3", "Draft 6"])
    job = table_job(clerk, 7, third, DRAFT)
    result = job.run_here(output=job.folder / "out.csv")
    assert clerk.asked[:4] == ["Label ticket 0", "Draft billing ticket 0", "Check ticket 0 true", "Label ticket 1"]
    rows = table(job)
    assert [row["status"] for row in rows] == ["done", "done", "done", "failed", "done", "done", "failed"]
    assert [rows[0][name][:11] for name in ("note", "draft_note")] == ["Label row#0", "Draft row#0"]
    assert "Check row#0" in rows[0]["result"] and not rows[1]["draft_note"] and rows[6]["topic"] == "billing"
    assert sum(int(row["tokens"]) for row in rows) == result.spent.tokens and result.has_failures
    job.reconcile()


def test_a_top_up_and_reuse_buy_each_step_once(table_job):
    clerk = Clerk()
    job = table_job(clerk, 9, DRAFT, SUMMARY | {"depends_on": "draft"}, budget={"task": {"turns": 7}})
    first = job.run_here()
    assert first.status == "wrapped_up" and "blocked" in [intent["status"] for intent in first.undone]
    assert job.resume_here(add=Budget(turns=50)).status == "completed"
    assert len(clerk.asked) == len(set(clerk.asked)) == 9 + 3 + 1 and clerk.summaries == [{0, 3, 6}]
    del job.task["budget"]
    assert job.run_here(reuse=first.task_id).spent.turns == 0
    job.task["intents"][1] = DRAFT | {"where": {"topic": "billing", "id": [0, 3]}}
    assert job.run_here(reuse=first.task_id).spent.turns == 1 and clerk.summaries[-1] == {0, 3}


def test_a_summary_is_folded_from_every_row_and_is_told_exact_counts(table_job, monkeypatch):
    monkeypatch.setattr("orchestrator.bulk.summaries.WAVE_BYTES", 8000)  # two parts at a time
    clerk = Clerk(failing=["Label 4"])
    job = table_job(clerk, 62, SUMMARY, window=6000)
    result = job.run_here(limit=60)
    assert len(clerk.summaries) > 3 and clerk.summaries[-1] == set(range(60)) - {4}
    told = clerk.asked[-1]
    assert "label has 62 rows: 59 done, 1 failed, 2 skipped (past --limit)." in told
    assert '"billing" 20, "account" 20, "delivery" 19, "other" 0' in told and "urgent: false 57, true 2" in told
    assert any("sum draws on only some of the rows" in warning for warning in result.warnings)
    assert re.findall(r"notes#\d+", result.answer) == [f"notes#{len(clerk.summaries) - 1}"]

    clerk.failing, calls = set(), len(clerk.summaries)
    job.resume_here(retry_failed=True)
    assert len(clerk.summaries) == calls + 1 and clerk.summaries[-1] == set(range(60))
    job.reconcile()


def test_a_summary_is_not_done_without_one_of_its_parts(table_job):
    clerk = Clerk(failing=["part"])
    job = table_job(clerk, 30, SUMMARY, window=6000)
    result = job.run_here()
    assert result.intents[30]["status"] == "blocked" and result.has_failures
    clerk.failing = set()
    assert job.resume_here(retry_failed=True).intents[30]["status"] == "done"
    assert clerk.summaries[-1] == set(range(30))


def test_a_summary_needs_one_row_but_not_one_that_matched(table_job):
    clerk = Clerk(failing=["Label 0"])
    assert table_job(clerk, 1, SUMMARY).run_here().intents[1]["status"] == "blocked"
    job = table_job(clerk, 2, DRAFT, SUMMARY | {"depends_on": "draft"})
    assert job.run_here().intents[2]["status"] == "done" and "draft has 0 rows" in clerk.asked[-1]


def test_parts_have_no_tools_and_no_column_that_the_description_leaves_out(table_job):
    clerk = Clerk()
    job = table_job(clerk, 30, SUMMARY | {"role": "writer"}, window=12_000, roles={"writer": {"tools": ["write_file"]}})
    job.task["intents"][0] = ROWS | {"description": "Label " + "with care " * 30 + "${item.text}"}
    assert job.run_here().intents[30]["status"] == "done" and clerk.summaries[-1] == set(range(30))
    *parts, last = [entry.request for entry in job.provider.bill if "Summarise." in entry.request.opening]
    assert parts and not any(part.tools for part in parts) and "write_file" in last.tools
    assert "label[1] (0): " in "".join(clerk.asked) and "secret" not in "".join(clerk.asked)
