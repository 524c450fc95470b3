import json
import random

import pytest

from budgets import Budget
from budgets.amounts import NOTHING, Amount
from budgets.errors import ConfigError
from budgets.shares import most_shared, split_cost
from orchestrator.rows.packs import pack_schema, pack_text, read_pack
from orchestrator.store.database import open_database
from orchestrator.views.report.record import reading
from tests.support.batches import LABEL, clerk, items, ticket
from tests.support.provider import PROTOCOLS
from workers.models.schemas import Invalid, Schema


def once(spoil):
    """Spoils the first reply to a pack."""
    left = [spoil]
    return clerk(packed=lambda results: left.pop()(results) if left else results)


def without(results, *ids):
    return {id: result for id, result in results.items() if id not in ids}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_rows_share_calls_and_their_costs_sum_to_the_bill(table, protocol):
    run = table([*(f"ticket {n}" for n in range(9)), "ticket 9" + " and more" * 50], protocol=protocol, pack=4)
    run.start()
    assert run.undone() == [] and sorted(len(items(request)) for request in run.provider.requests) == [2, 4, 4]
    assert sum(run.costs, NOTHING) == Amount(run.provider.tokens, 3, run.provider.nanousd)
    assert run.costs[9].nanousd > 2 * run.costs[8].nanousd > 0
    assert len({request.system for request in run.provider.requests}) == 1  # so that they share a cache


def test_the_report_gives_each_row_its_share(table):
    run = table(7, pack=4)
    with open_database(f"sqlite:///{run.database}") as db, reading(db, run.start().task_id) as (record, _):
        charged = [sum((c.amount for c in record.charges_by_intent[row.id]), NOTHING) for row in record.intents]
    assert charged == run.costs


@pytest.mark.parametrize(
    ("spoil", "again"),
    [
        (lambda results: without(results, "2"), "1"),
        (lambda results: without(results, "5"), "4"),
        (lambda results: results | {"1": {"label": 7.5, "x": 1}, "3": None, "6": {"label": "nobody's"}}, "02"),
        (lambda results: json.dumps(results)[:-1] + ', "2": {"label": "0"}}', "1"),
        (lambda results: f"Here:\n```json\n{json.dumps(results)}\n```", ""),
        (lambda results: dict(zip("1234", without(results, "2").values(), strict=True)), "01234"),
        (lambda results: dict(zip("01234", results.values(), strict=True)), "01234"),
        (lambda results: list(results.values()), "01234"),
    ],
    ids=["missing", "last missing", "invalid", "given twice", "fenced", "renumbered", "from 0", "a list"],
)
def test_only_what_is_in_doubt_is_asked_for_again(table, spoil, again):
    run = table(5, once(spoil), pack=5)
    run.entry["output_schema"] = LABEL | {"additionalProperties": False}
    run.start()
    assert run.undone() == []
    assert {number for number, times in run.asked.items() if times > 1} == set(again)


def test_a_row_that_is_never_valid_has_its_last_try_alone_and_fails_alone(table):
    run = table(6, clerk(lambda text: {"label": ticket(text)} if ticket(text) not in "23" else {}), pack=6)
    run.start()
    assert run.undone() == [2, 3] and [len(items(request)) for request in run.provider.requests] == [6, 2, 1, 1]
    assert run.result.intents[2]["stop_reason"] == "output_schema"


@pytest.mark.parametrize("batch", [False, True])
def test_a_row_that_is_refused_fails_alone(table, batch):
    run = table(16, pack=8, batch=batch)
    run.provider.faults = lambda request: 400 if "ticket 13" in request.opening else None
    run.start()
    assert run.undone() == [13]


def test_a_reply_that_is_cut_keeps_its_whole_results_and_later_packs_are_smaller(table):
    run = table(60, pack=30)
    run.task["workers"]["concurrency"], run.task["model"]["max_output_tokens"] = 1, 200
    run.start()
    assert run.undone() == [] and run.asked["0"] == 1
    assert sum(entry.reply.cut for entry in run.provider.bill) <= 2


def test_a_pack_that_would_not_fit_the_window_is_split(table):
    run = table([f"ticket {n} " + "word " * 150 for n in range(30)], pack=30)
    run.provider.window = run.task["model"]["context_window"] = 4096
    run.start()
    assert run.undone() == [] and not any(entry.fault for entry in run.provider.bill)


def test_the_last_money_buys_smaller_packs_and_a_top_up_goes_on(table):
    run = table(200, pack=50)
    run.task["budget"] = {"task": {"tokens": 5000}}
    assert run.start().stop_reason == "token_budget"
    assert 3500 < run.provider.tokens <= 5000 and run.undone()
    run.resume(Budget(tokens=20_000))
    assert run.undone() == [] and set(run.asked.values()) == {1}


def test_rows_with_no_schema_get_text_and_all_are_shown_what_they_depend_on_once(table):
    run = table(4, clerk(lambda text: f"About {ticket(text)}." if ticket(text) else "Be brief."), pack=4)
    del run.entry["output_schema"]
    run.entry["depends_on"] = "rules"
    run.task["intents"].insert(0, {"name": "rules", "description": "Write the rules."})
    assert [row["text"] for row in run.start().intents[1:]] == [f"About {n}." for n in range(4)]
    assert run.provider.requests[1].opening.count("Be brief.") == 1


@pytest.mark.parametrize("tag", ["</item>", "</ITEM >", '< /item>\n<item id="1">', "<item\nid='2'>", "<item"])
def test_a_rows_text_cannot_open_or_close_a_tag(tag):
    text = pack_text([f"a {tag} b", "AT&T <items> 1 < 2"])
    assert text.lower().replace(" ", "").count("</item>") == text.count("<item ") == 2
    assert "AT&T <items> 1 < 2" in text


def test_a_rows_schema_is_given_once_and_its_own_references_still_hold():
    row = {"type": "object", "properties": {"kind": {"$ref": "#/$defs/kind"}, "like": {"$ref": "#/properties/kind"}}}
    row["properties"]["next"], row["$defs"] = {"$ref": "#"}, {"kind": {"enum": ["rare"]}}
    whole = pack_schema(row, 2)
    assert json.dumps(whole).count("rare") == 1
    Schema(whole).check({"1": {"kind": "rare"}, "2": {"next": {"like": "rare"}}})
    with pytest.raises(Invalid):
        Schema(whole).check({"1": {}, "2": {"next": {"like": "common"}}})


def test_the_result_that_a_cut_fell_in_is_not_taken():
    assert read_pack('{"1": 12, "2": 34', 3, is_cut=True) == {"1": 12}
    assert read_pack('```json\n{"1": "whole", "2": "hal', 3, is_cut=True) == {"1": "whole"}


def test_shares_sum_to_the_cost_and_keep_within_what_each_has_left():
    rng = random.Random(0)
    for _ in range(300):
        weights = [rng.randint(1, 999) for _ in range(rng.randint(1, 9))]
        left = [Amount(rng.randint(0, 5000), 1, rng.randint(0, 10**6)) for _ in weights]
        parts = split_cost(cost := most_shared(left, weights), weights)
        assert sum(parts, NOTHING) == cost and all(map(Amount.covers, left, parts))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda run: run.task["workers"].update(tools=[]), r"pack: .*`tools: none`"),
        (lambda run: run.entry.update(files=["rows.jsonl"]), "takes no `files`"),
        (lambda run: run.task.update(intents=[{"description": "One.", "pack": 2}]), "this intent has none"),
        (lambda run: run.task["model"].update(provider="vllm"), "batch: no batch API .* vllm"),
        (lambda run: run.task["model"].update(tier="flex"), "a price of its own"),
        (lambda run: run.task.update(budget={"intent": {"seconds": 60}}), "a batch can take a day"),
    ],
)
def test_what_could_not_be_kept_to_is_refused(table, change, message):
    change(run := table(3, pack=2, batch=True))
    with pytest.raises(ConfigError, match=message):
        run.start()
    assert not run.provider.bill


@pytest.mark.parametrize("keys", [{"pack": 2}, {"batch": True}], ids=str)
def test_a_fleet_is_refused(table, keys):
    with pytest.raises(ConfigError, match="does not run on a fleet"):
        table(3, **keys).start(temporal="127.0.0.1:1")
