import csv

from tests.end_to_end.features.test_later_steps import DRAFT, ROWS, SUMMARY, Clerk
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


def test_a_second_step_and_a_folded_summary_work_on_a_fleet(fleet_for):
    clerk = Clerk()
    intents = [ROWS, DRAFT | {"where": {}}, SUMMARY | {"depends_on": "draft"}]
    fleet = fleet_for(Provider(clerk), planner="none", workers={"tools": []}, intents=intents)
    fleet.job.task["model"] |= {"context_window": 6000, "max_output_tokens": 500}
    (fleet.job.workspace / "rows.csv").write_text("text\n" + "".join(f"ticket {n}\n" for n in range(8)))
    fleet.add_workers(1)
    assert not fleet.run().result["undone"]
    assert len(clerk.summaries) > 1 and clerk.summaries[-1] == set(range(8))
