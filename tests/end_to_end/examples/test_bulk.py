import csv
import json

from tests.support.provider import Provider, say


def triage(request):
    """Every review of a blender is first given a team that the schema does not have."""
    team = "sales" if "blender" in request.opening and not request.step else "quality"
    return say(json.dumps({"team": team, "urgent": False, "summary": request.opening.splitlines()[1]}))


def lines(job):
    return [json.loads(line) for line in (job.folder / "out/intents.jsonl").read_text().splitlines()]


def test_each_row_gets_a_valid_line_for_under_five_cents(example):
    with Provider(triage) as provider:
        job = example("bulk", provider)
        result = job.command("--fail-on-partial").result
    with (job.folder / "reviews.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert result["status"] == "completed" and len(provider.bill) == len(rows) + 2
    assert not any(request.is_planner for request in provider.requests)
    for row, line in zip(rows, lines(job), strict=True):
        assert (line["item"], line["status"]) == (row, "done") and 0 < line["cost"]["usd"] <= 0.05
        assert line["result"] == {"team": "quality", "urgent": False, "summary": row["text"].splitlines()[0]}
    assert round(sum(line["cost"]["usd"] for line in lines(job)) - job.billed_usd(), 9) == 0


def test_a_spent_budget_exits_3_and_a_top_up_does_only_the_rows_left(example):
    with Provider(triage) as provider:
        job = example("bulk", provider)
        first = job.command("--fail-on-partial", "--usd", "0.012")
        statuses = [line["status"] for line in lines(job)]
        assert (first.code, first.json["status"]) == (3, "wrapped_up") and job.billed_usd() <= 0.012
        assert len(statuses) == 20 and 0 < statuses.count("done") == 20 - len(first.json["undone"]) < 20
        second = job.run("resume", job.task_id, "--add-usd", "1", "--output-dir", "out", "--fail-on-partial")
    assert second.code == 0 and [line["status"] for line in lines(job)] == ["done"] * 20
    assert len(provider.bill) <= 22 + statuses.count("partial")
