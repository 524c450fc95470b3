"""What is printed of a table whose rows go to a file."""

from tests.support.job import Job
from tests.support.provider import Provider, say

TOPIC = {"type": "object", "properties": {"topic": {"enum": ["billing", "delivery"]}, "why": {"type": "string"}}}


def test_rows_are_counted_and_other_results_are_printed_by_run_and_by_resume(tmp_path):
    replies = iter(range(1000))

    def model(request):
        text = repr(request)
        if "Sum up" in text:
            return say("Mostly billing.")
        topic = "delivery" if "parcel" in text else "billing"
        return say("no" if "garbled" in text else f'{{"topic": "{topic}", "why": "reason {next(replies)}"}}')

    rows = {"name": "rows", "for_each": "rows.csv", "description": "Label: ${item.text}", "output_schema": TOPIC}
    intents = [rows, {"description": "Sum up.", "depends_on": ["rows"]}]
    with Provider(model) as provider:
        job = Job(tmp_path, provider, planner="none", workers={"tools": "none"}, intents=intents)
        texts = [*(f"charge {n}" for n in range(40)), *(f"parcel {n}" for n in range(9)), "garbled"]
        (job.workspace / "rows.csv").write_text("\n".join(["text", *texts]))
        ran = job.run("run", "task.yaml", "--output", "out.csv")
    *lines, cost, file = ran.stdout.splitlines()
    assert lines == [
        "i51 (Sum up.): Mostly billing.",
        "",
        "50 rows: 49 done, 1 failed",
        "topic: 40 billing, 9 delivery",
    ]
    assert cost.endswith(f" {provider.tokens:,} tokens") and file == "Written to out.csv"
    assert ran.code == 4 and "i50 failed" in ran.stderr and len(ran.stderr.splitlines()) < 20
    assert job.run("resume", job.task_id, "--output", "out.csv").stdout == ran.stdout


def test_rows_are_counted_when_the_planner_gave_no_answer_at_the_wrap_up(tmp_path):
    rows = {"for_each": "rows.csv", "description": "Label: ${item.text}"}
    with Provider(lambda _: say("Labelled."), faults=lambda request: 400 if request.is_planner else None) as provider:
        job = Job(tmp_path, provider, workers={"tools": "none"}, intents=[rows], budget={"task": {"turns": 6}})
        (job.workspace / "rows.csv").write_text("\n".join(["text", *(f"row {n}" for n in range(20))]))
        ran = job.run("run", "task.yaml", "--output", "out.csv")
    assert (ran.code, ran.stdout.splitlines()[0]) == (0, "20 rows: 4 done, 16 queued")
