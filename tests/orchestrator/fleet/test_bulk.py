import csv

from tests.support.provider import Provider, say


def test_inputs_a_limit_reuse_and_the_table_work_on_a_fleet(fleet_for):
    entry = {"for_each": "${input.table}", "description": "${input.verb} ${item.text}"}
    keys = {"inputs": {"table": "rows.csv", "verb": None}, "planner": "none", "workers": {"tools": "none"}}
    fleet = fleet_for(Provider(lambda request: say(request.opening)), intents=[entry], **keys)
    (fleet.job.workspace / "rows.csv").write_text("text\na\nb\nc\n")
    fleet.add_workers(1)
    trial = fleet.run("--set", "verb=Sort", "--limit", "1").result
    assert fleet.run("--set", "verb=Sort", "--reuse", trial["task_id"], "--output", "out.csv").code == 0
    with (fleet.job.folder / "out.csv").open(encoding="utf-8-sig") as file:
        assert [row["result"] for row in csv.DictReader(file)] == ["Sort a", "Sort b", "Sort c"]
    assert len(fleet.job.provider.bill) == 3
