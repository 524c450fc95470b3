from datetime import date, timedelta

import pytest

from budgets.errors import ConfigError
from orchestrator.views.audit.export import read_export
from orchestrator.views.audit.reconcile import model_key, reconcile
from orchestrator.views.audit.scope import EVERYTHING
from tests.support.rows import NOON, add, add_task, query, usage

CENT = 10**7
OPENAI_USAGE = """start_time,start_time_iso,num_model_requests,model,input_tokens,output_tokens,input_cached_tokens
1774828800,2026-03-30T00:00:00+00:00,,,,,
1774915200,2026-03-31T00:00:00+00:00,2.0,gpt-5-mini-2025-08-07,{}.0,200.0,600.0
"""
OPENAI_COST = """start_time_iso,amount_value,amount_currency,line_item
2026-03-31T00:00:00,0E-6176,usd,"gpt-5-mini-2025-08-07, cached input"
2026-03-31T00:00:00,{},usd,"batch api | gpt-5-mini-2025-08-07, output"
"""
ANTHROPIC_USAGE = (
    "usage_date_utc,model_version,usage_input_tokens_no_cache,usage_input_tokens_cache_read,usage_output_tokens\n"
    "2026-03-31,claude-haiku-4-5-20251001,{},600,200\n"
)
ANTHROPIC_COST = """usage_date_utc,model,token_type,cost_usd,list_price_usd
2026-03-31,Claude Haiku 4.5,output,0.01,{}
2026-03-31,--,--,0.00,0.00
"""


@pytest.fixture
def month(db):
    """With each provider: 1,200 tokens and 10.4 cents confirmed, and a lost call held at 300 tokens and 4 cents."""
    add_task(db)
    for provider, model in ("openai-responses", "gpt-5-mini"), ("anthropic", "claude-haiku-4-5"):
        confirmed = usage(1000, output_tokens=200, cache_read_tokens=600, cost_nanousd=104_000_000)
        lost = usage(300, status="unknown", cost_nanousd=4 * CENT)
        earlier = usage(5000, cost_nanousd=CENT, started_at=NOON - timedelta(days=9))
        add(db, "llm_usage", *(row | {"provider": provider, "model": model} for row in (confirmed, lost, earlier)))
    return db


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "export.csv").write_text(text, encoding=encoding)
        return tmp_path / "export.csv"

    return save


def verdicts(db, path):
    return [line.agreement for line in reconcile(db, read_export(path), EVERYTHING).lines]


def test_each_export_agrees_between_the_sums_with_and_without_lost_calls(month, saved):
    for export, amounts in {
        OPENAI_USAGE: (999, 1000, 1300, 1301),
        ANTHROPIC_USAGE: (399, 400, 700, 701),
        OPENAI_COST: ("0.1039", "0.1040", "0.1440", "0.1441"),
        ANTHROPIC_COST: ("0.09", "0.10", "0.14", "0.16"),
    }.items():
        found = [verdicts(month, saved(export.format(amount))) for amount in amounts]
        assert found == [["below"], ["agrees"], ["agrees"], ["above"]], export


def test_it_says_what_was_never_billed_and_leaves_the_rows(month, saved, cli):
    before = query(month, "SELECT * FROM llm_usage")
    saved(OPENAI_USAGE.format(1075))
    outcome = cli("audit", "--against", "export.csv")
    assert outcome.code == 0 and "300 tokens, the export shows that 225 (about $0.03) were never billed" in outcome.out
    saved(OPENAI_COST.format("0.114"))
    found = cli("audit", "--against", "export.csv", "--json").json()
    assert found["total"]["never_billed"] == 0.03
    assert found["requests_left_out"] == {"other_days": 1, "other_providers": 3}
    saved(OPENAI_COST.format("0.50"))
    outcome = cli("audit", "--against", "export.csv", "--csv")
    assert outcome.code == 1 and outcome.out.endswith(",0.0,0.0,above\n")
    assert query(month, "SELECT * FROM llm_usage") == before


def test_a_model_that_only_one_side_has_is_a_difference_unless_the_export_names_none(month, saved):
    assert verdicts(month, saved(OPENAI_COST.format("0.11").replace("-mini", ""))) == ["above", "below"]
    assert verdicts(month, saved("start_time_iso,amount_value,line_item\n2026-03-31,0.11,\n")) == ["agrees"]


def test_a_request_that_ran_past_midnight_is_billed_on_one_day_or_the_other(db, saved):
    add_task(db)
    batched = usage(cost_nanousd=50 * CENT, ended_at=NOON + timedelta(days=1), served_model="real-2026-01-01")
    add(db, "llm_usage", batched | {"provider": "anthropic", "model": "alias"})
    export = "usage_date_utc,model,cost_usd\n2026-03-31,real,{}\n2026-04-01,real,{}\n"
    agree = [
        set(verdicts(db, saved(export.format(*days)))) == {"agrees"}
        for days in [(0.5, 0), (0, 0.5), (0.5, 0.5), (0, 0)]
    ]
    assert agree == [True, True, False, False]


def test_dollars_are_not_said_to_agree_with_rows_that_have_no_price(db, saved):
    add_task(db)
    add(db, "llm_usage", usage(provider="openai", model="gpt-5-mini"))
    assert verdicts(db, saved(OPENAI_COST.format("0.10"))) == ["unpriced"]


def test_names_of_one_model_match_and_those_of_two_do_not():
    alike = [
        ("claude-3-5-sonnet-latest", "Claude 3.5 Sonnet 2024-10-22", "Claude Sonnet 3.5"),
        ("claude-sonnet-4-0", "claude-sonnet-4-20250514", "Claude Sonnet 4"),
        ("claude-sonnet-4-5",),
        ("gpt-4", "gpt-4-0613"),
        ("gpt-4.1", "gpt-4.1-2025-04-14"),
        ("gpt-4.1-mini",),
    ]
    keys = [set(map(model_key, names)) for names in alike]
    assert all(len(each) == 1 for each in keys) and len(set.union(*keys)) == len(alike)


@pytest.mark.parametrize(
    "text",
    [
        "Claude costs\n\nUsage Date UTC;Model;Cost USD\n31.03.2026;m;1.234,50 $\n;;\nTotal;;1.234,50 $\n",
        'usage_date_utc,model,cost_usd\n3/31/2026 0:00,m,"$1,234.50"\n',
        "usage_date_utc\tmodel\tcost_usd\r\n31/03/26\tm\t1234.5\r\n",
        "usage_date_utc,model,cost_usd\n46112,m,1\xa0234.50\n",
        "start_time,model,amount_value\n1774915200,m,1.2345E+3\n",
    ],
)
def test_an_export_reads_the_same_after_a_spreadsheet_has_saved_it(saved, text):
    [charge] = read_export(saved(text, "utf-16")).charges
    assert charge[:3] == (date(2026, 3, 31), "m", 123_450 * CENT)


@pytest.mark.parametrize("count", ['"12,000"', "12.000", "12 000", "12000.0"])
def test_a_mark_before_three_digits_of_tokens_is_for_thousands(saved, count):
    export = read_export(saved(f"start_time_iso,input_tokens,output_tokens\n2026-03-31,{count},5\n"))
    assert [charge.amount for charge in export.charges] == [12_000, 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("usage_date_utc,cost_usd\n03/04/2026,1\n", "export.csv:2: '03/04/2026' could be 2026-03-04 or 2026-04-03"),
        ('usage_date_utc,cost_usd\n2026-03-04,"1,234"\n', "could be 1234 or 1.234"),
        ("usage_date_utc,cost_usd\n2026-03-04,1\n2026-03-05,####\n", "export.csv:3: cannot read '####' as dollars"),
        ("usage_date_utc,cost_usd\n2026-03-04,\uff11\uff12\n", "export.csv:2: cannot read"),
        ("usage_date_utc,cost_usd\n2026-03-04,1\n,2\n", "export.csv:3: cannot read '' as a day"),
        ("start_time_iso,amount_value,amount_currency\n2026-03-04,1,eur\n", "the amount is in 'eur'"),
        ("start_time,end_time,amount_value\n1772323200,1775001600,1\n", "covers more than a day"),
        ("id,text\n1,hello\n", "is not a usage or cost export"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused(saved, text, message):
    with pytest.raises(ConfigError) as error:
        read_export(saved(text))
    assert message in str(error.value)
