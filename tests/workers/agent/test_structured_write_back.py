"""Valid output in a write-back is a result only if the model was shown what it had asked to read."""

import csv

import pytest

from tests.support.provider import Provider, call, say, steps
from tests.support.virtual import VirtualRun

SCHEMA = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}


@pytest.mark.parametrize(("lines", "status"), [(10, "done"), (1500, "partial")])
def test_output_from_a_file_that_was_clipped_to_pay_for_it_is_partial(tmp_path, lines, status):
    model = steps(call("read_file", path="a.txt"), say('[Complete] {"total": 7}'))
    keys = {"workers": {"tools": ["read_file"], "max_turns": 2}, "budget": {"intent": {"tokens": 12_000}}}
    intents = [{"description": "Add up a.txt.", "output_schema": SCHEMA}]
    run = VirtualRun(tmp_path, Provider(model), planner="none", intents=intents, **keys)
    (run.workspace / "a.txt").write_text("1 2 3 4 5 6 7 8 9\n" * lines)
    [intent] = run.start().intents
    last = run.provider.bill[-1].request
    assert last.told("[Budget reached]") and last.told("recall(") == (status == "partial")
    assert intent["status"] == status and "7" in str(intent["result"])


@pytest.mark.parametrize(("reply", "total", "text"), [('{"total": 7}', "7", None), ("Seven.", "", "Seven.")])
def test_the_table_has_what_a_partial_row_got_to(tmp_path, reply, total, text):
    model = steps(call("read_file", path="a.txt"), say(reply))
    intents = [{"description": "Add up a.txt.", "output_schema": SCHEMA}]
    run = VirtualRun(tmp_path, Provider(model), planner="none", intents=intents, workers={"max_turns": 2})
    (run.workspace / "a.txt").write_text("3 4")
    run.start(output=tmp_path / "out.csv")
    [row] = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert (row["status"], row["total"], row.get("result")) == ("partial", total, text)
