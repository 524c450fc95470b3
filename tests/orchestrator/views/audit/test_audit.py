import csv
import io
import json
from datetime import datetime

import pytest

from budgets.amounts import Amount
from budgets.errors import ConfigError
from orchestrator.pools.definitions import set_pool
from orchestrator.store.database import open_database
from orchestrator.store.locks import try_lock
from orchestrator.views.audit.scope import AuditScope, parse_moment
from orchestrator.views.audit.usage import GROUPINGS, audit
from orchestrator.views.audit.verify import verify
from tests.support.rows import NOON, add, add_task, intent, tool_call, usage


def test_confirmed_usage_is_kept_apart_from_failures_unknowns_and_tools(books, cli):
    total = cli("audit", "t1", "--json").json()["total"]
    assert {name: value for name, value in total.items() if value} == {
        **{"turns": 4, "tokens": 2000, "usd": 0.35, "cache_saved_usd": 0.03, "tool_usd": 0.01},
        **{"input_tokens": 1500, "output_tokens": 200, "reasoning_tokens": 50},
        **{"cache_read_tokens": 600, "cache_write_tokens": 100},
        **{"confirmed_turns": 2, "confirmed_tokens": 1700, "confirmed_usd": 0.3, "failed_turns": 1},
        **{"unknown_turns": 1, "unknown_tokens": 300, "unknown_usd": 0.04},
        **{"waste_tokens": 300, "waste_usd": 0.04, "waste_lost_calls_tokens": 300, "waste_lost_calls_usd": 0.04},
    }
    shown = cli("audit", "t1").out
    assert all(part in shown for part in ("(planner)", "2,000", "$0.35", "outcome lost", "Caching saved $0.03"))
    assert "\x1b" not in shown


def test_every_grouping_adds_up_to_the_rows(books):
    keys = {}
    for by in GROUPINGS:
        found = audit(books, [by], AuditScope())
        assert sum((each.spent for each in found.groups.values()), Amount()) == Amount(2070, 5, 350_000_000)
        keys[by] = [key for (key,) in found.groups]
    assert keys == {
        "task": ["t1", "t2"],
        "intent": [None, "t1-1"],
        "model": ["big", "m", "(tools)", "local"],
        "role": ["planner", "worker", "(tools)"],
        "phase": ["wrap_up", "normal", "(tools)"],
        "pool": ["team", None],
        "day": ["2026-03-31", "2026-04-01"],
        "month": ["2026-03", "2026-04"],
    }


def test_since_picks_later_rows_and_an_unpriced_model_is_not_called_free(books, cli):
    (row,) = cli("audit", "--since", "2026-04-01", "--json").json()["rows"]
    assert (row["task"], row["tokens"], row["usd"], row["unpriced_turns"]) == ("t2", 70, None, 1)
    assert "$" not in cli("audit", "t2").out


def rows_of(cli, command, *columns):
    rows = csv.DictReader(io.StringIO(cli(*command.split(), "--csv").out))
    return [tuple(row[name] for name in columns) for row in rows]


def test_several_groupings_nest_and_labels_count_each_row_once(books, cli):
    add(books, "labels", {"name": "customer", "value": "acme"}, {"name": "env", "value": "prod"})
    add(books, "llm_usage", usage(9, started_at=datetime(2026, 2, 28, 23, 59, 59)))
    columns = "label:customer", "month", "label:env", "tokens", "usd"
    assert rows_of(cli, "audit --by label:customer --by month,label:env", *columns) == [
        ("acme", "2026-02", "prod", "9", ""),
        ("acme", "2026-03", "prod", "2000", "0.35"),
        ("", "2026-04", "", "70", ""),
    ]
    shown = cli("audit", "--by", "label:customer", "--by", "role").out
    assert shown.split()[:2] == ["label:customer", "role"] and "(none)" in shown and "2,079" in shown


def test_filters_combine_and_until_is_the_first_moment_left_out(books, cli):
    add(books, "labels", {"name": "customer", "value": "acme"}, {"name": "env", "value": "a=b"})
    add(books, "labels", {"name": "customer", "value": "zed"}, task_id="t2")
    set_pool(books, "company")
    set_pool(books, "team", parent="company")
    expected = {
        "--until 2026-04-01T12:00": ["t1"],
        "--since 2026-04-01T12:00 --until 2026-05": ["t2"],
        "--pool company": ["t1"],
        "--label customer=zed": ["t2"],
        "--label customer=zed --label customer=acme": ["t1", "t2"],
        "--label customer=acme --label env=a=b": ["t1"],
        "--label customer=zed --pool team": [],
    }
    assert {flags: [id for (id,) in rows_of(cli, f"audit {flags}", "task")] for flags in expected} == expected
    assert "before 2026-04-01 00:00 UTC" in cli("audit", "--until", "2026-04").out


def test_waste_counts_each_row_under_one_cause(db, cli):
    add_task(db)
    add(db, "intents", intent(1, status="failed"), intent(2, status="partial"))
    failed = [usage(1), usage(2, phase="write_back"), usage(4, status="unknown")]
    add(db, "llm_usage", *failed, intent_id="t1-1", cost_nanousd=10**7)
    add(db, "llm_usage", usage(8), usage(16, phase="write_back"), intent_id="t1-2", cost_nanousd=10**7)
    add(db, "tool_calls", tool_call(intent_id="t1-1", cost_nanousd=5 * 10**7))
    total = cli("audit", "--json").json()["total"]
    causes = ("waste", "waste_failed_intents", "waste_lost_calls", "waste_write_backs")
    assert [(total[f"{c}_tokens"], total[f"{c}_usd"]) for c in causes] == [(23, 0.09), (3, 0.07), (4, 0.01), (16, 0.01)]
    assert "Waste is 90.0% of the cost." in cli("audit").out


def test_what_reuse_saved_is_shown_beside_the_spend_and_not_in_it(db, cli):
    add_task(db)
    add(db, "intents", *(intent(n, status="done", saved_tokens=700, saved_nanousd=10**7) for n in (1, 2)), intent(3))
    columns = "month", "model", "tokens", "reused_intents", "reuse_saved_tokens", "reuse_saved_usd"
    assert rows_of(cli, "audit --by month,model", *columns) == [("2026-03", "(reused)", "0", "2", "1400", "0.02")]
    assert "Reusing 2 results saved 1,400 tokens and $0.02." in cli("audit", "t1").out


def test_since_reads_dates_times_and_spans():
    assert (
        parse_moment("--since", "36h", NOON)
        == parse_moment("--since", "2026-03-30T02:00+02:00", NOON)
        == datetime(2026, 3, 30)
    )
    assert parse_moment("--since", "2026-03", NOON) == datetime(2026, 3, 1)
    for text in ("03/04/2026", "1M", "9999999999d", ""):
        with pytest.raises(ConfigError, match="--since"):
            parse_moment("--since", text, NOON)


def test_csv_holds_no_formula_and_no_control_character(books, cli):
    rows = list(csv.DictReader(io.StringIO(cli("audit", "t1", "--csv").out)))
    assert [(row["usd"], row["description"]) for row in rows] == [("0.2", ""), ("0.15", "'=cmd|'/c calc'\ufffd[2J")]


def test_verify_flags_each_kind_of_breach(books, cli):
    def kinds(**scope):
        return [problem.kind for problem in verify(books, AuditScope(**scope))]

    assert cli("audit", "--verify").code == 0
    with try_lock(books, "t2"):
        add(books, "llm_usage", usage(status="pending"), task_id="t2")
        assert kinds() == []
    assert (kinds(), kinds(task_id="t1")) == (["open_hold"], [])

    add(books, "llm_usage", usage(held_tokens=99), usage(cost_nanousd=2, held_nanousd=1))
    add(books, "tool_calls", tool_call(cost_nanousd=10**9))
    set_pool(books, "company", tokens=1999, per="day")
    set_pool(books, "team", parent="company")
    with books.write() as connection:
        connection.exec_driver_sql("UPDATE pool_spend SET tokens = tokens - 1")
    assert kinds(task_id="t1") == ["hold_overrun", "hold_overrun", "task_overrun", "pool_overrun", "pool_mismatch"]
    assert kinds(since=datetime(2026, 4, 1)) == []
    assert kinds(until=datetime(2026, 3, 31)) == []
    result = cli("audit", "--verify", "--json")
    assert (result.code, len(result.json()["problems"])) == (1, 6)


def test_verify_holds_each_intent_to_its_roles_cap_or_the_planners(db):
    add_task(db, spec=json.dumps({"role_budgets": {"worker": {"tokens": 100}, "buyer": {"usd": 0.01}}}))
    smaller, larger = intent(3, budget='{"tokens": 50}'), intent(4, budget='{"tokens": 500}')
    add(db, "intents", intent(1), intent(2), smaller, larger, intent(5, role="buyer"))
    add(db, "llm_usage", *(usage(tokens, intent_id=f"t1-{n}") for n, tokens in enumerate([100, 60, 60, 101, 900], 1)))
    add(db, "llm_usage", usage(60, intent_id="t1-2", started_at=datetime(2026, 4, 2)))
    add(db, "tool_calls", tool_call(intent_id="t1-5", cost_nanousd=2 * 10**7))
    assert [(problem.kind, problem.detail) for problem in verify(db)] == [
        ("intent_overrun", "intent t1-2 spent 120 tokens of 100 allowed"),
        ("intent_overrun", "intent t1-3 spent 60 tokens of 50 allowed"),
        ("intent_overrun", "intent t1-4 spent 101 tokens of 100 allowed"),
        ("intent_overrun", "intent t1-5 spent $0.02 of $0.01 allowed"),
    ]
    assert [problem.detail.split()[1] for problem in verify(db, AuditScope(since=datetime(2026, 4, 1)))] == ["t1-2"]


def test_list_tells_a_living_owner_from_a_dead_one(books, cli):
    with try_lock(books, "t2"):
        newest, oldest = cli("list", "--json").json()
    assert (newest["task_id"], newest["live"], newest["resumable"]) == ("t2", True, False)
    assert (oldest["spent"]["usd"], oldest["cap"]["usd"], oldest["cap"]["turns"]) == (0.35, 1.0, None)
    shown = cli("list").out
    assert all(part in shown for part in ("owner died", "orchestrate resume t2", "2,000 / 5,000", "with a top-up"))
    assert [task["spent"]["tokens"] for task in cli("list", "--limit", "1", "--json").json()] == [70]


def test_list_filters_before_its_limit_and_shows_the_pool(books, cli):
    add(books, "labels", {"name": "customer", "value": "acme"})

    def listed(flags):
        return [task["task_id"] for task in cli("list", *flags.split(), "--json").json()]

    assert listed("--status wrapped_up --limit 1") == listed("--pool team") == listed("--label customer=acme") == ["t1"]
    assert (listed("--status running"), listed("--status owner-died,failed")) == ([], ["t2"])
    with try_lock(books, "t2"):
        assert (listed("--status running"), listed("--status owner_died")) == (["t2"], [])
    assert " team " in cli("list").out and "customer=acme" in cli("list").out


def test_pool_commands_show_the_balance_and_its_tasks(books, cli):
    assert cli("pool", "set", "company", "--usd", "$2.50").code == 0
    assert cli("pool", "set", "team", "--tokens", "3k", "--parent", "company").code == 0
    shown = cli("pool", "show", "team", "--json").json()
    assert (shown["spent"], shown["free"]) == ({"tokens": 2000, "usd": 0.35}, {"tokens": 1000, "usd": 2.15})
    assert [(task["task_id"], task["tokens"]) for task in shown["tasks"]] == [("t1", 2000)]
    assert "t1" in cli("pool", "show", "company").out
    assert cli("pool", "set", "team", "--warn-at", "80%", "--json").json()["percent_used"] == 66.67
    assert all(percent in cli("pool", "list").out for percent in ("66%", "80%", "14%"))
    assert "each day" in cli("pool", "set", "team", "--per", "day").out
    assert [pool["name"] for pool in cli("pool", "list", "--json").json()] == ["company", "team"]


def test_mistakes_exit_2_and_name_their_cause(books, cli):
    mistakes = {
        "audit --by colour": "--by must be",
        "audit --by label:": "--by must be",
        "audit --label acme": "NAME=VALUE",
        "audit --pool tean": "Did you mean 'team'",
        "audit --until soon": "--until cannot read",
        "audit --since 2026-03 --until 2026-03": "--until must be later",
        "list --status done": "--status must be",
        "db prune --before 31/03/2026": "--before cannot read",
        "pool set team --warn-at 0.8": "such as 80",
        "pool set team --warn-at 120": "up to 100",
        "pool set uncapped --warn-at 80": "it has none",
        "audit nothing": "no task 'nothing'",
        "audit --json --csv": "not both",
        "pool set team --tokens lots": "--tokens",
        "pool set team --per week": "--per",
        "pool set team --parent nobody": "no pool named",
        "pool set \x1b[2J": "cannot name a pool",
        "pool show tean": "Did you mean 'team'",
    }
    for command, cause in mistakes.items():
        result = cli(*command.split())
        assert (result.code, cause in result.err) == (2, True), command


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_flag_beats_the_environment_which_beats_dot_env(cli, tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("ORCHESTRATE_DATABASE_URL=sqlite:///dot.db\n")
    assert "flag.db is up to date" in cli("db", "upgrade", "--database", "flag.db").out
    assert "state.db is up to date" in cli("db", "upgrade").out
    monkeypatch.delenv("ORCHESTRATE_DATABASE_URL")
    assert "dot.db is up to date" in cli("db", "upgrade").out


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_only_commands_that_read_find_the_database_of_a_folder_above(cli, tmp_path, monkeypatch):
    monkeypatch.delenv("ORCHESTRATE_DATABASE_URL")
    cli("pool", "set", "default")
    cli("pool", "set", "named", "--database", "named.db")
    (tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a" / "b")
    assert [pool["name"] for pool in cli("pool", "list", "--json").json()] == ["default"]
    (tmp_path / ".env").write_text("ORCHESTRATE_DATABASE_URL=sqlite:///named.db\n")
    assert [pool["name"] for pool in cli("pool", "list", "--json").json()] == ["named"]
    with open_database(f"sqlite:///{tmp_path}/named.db") as db:
        add_task(db, status="interrupted")
    assert f"orchestrate resume t1 --database {db.label}" in cli("list").out
    assert "There is no database" in cli("db", "prune", "--before", "2999-01", "--yes").err
    assert not list(tmp_path.glob("a/b/*"))


def test_a_request_that_rows_shared_is_divided_among_them(db):
    add_task(db, spec='{"role_budgets": {"worker": {"tokens": 500}}}')
    add(db, "intents", intent(1, status="failed"), intent(2, status="done"), intent(3, status="done"))
    pack = usage(800, output_tokens=200, held_tokens=1000, cost_nanousd=50, shared_by="[[1,1],[2,3],[3,6]]")
    waiting = usage(10, status="pending", batch_id="b")
    add(db, "llm_usage", pack, waiting, intent_id="t1-1")
    by_intent = audit(db, ["intent"], AuditScope()).groups
    assert {id: each.spent for (id,), each in by_intent.items()} == {
        "t1-1": Amount(110, 2, 5),
        "t1-2": Amount(300, 0, 15),
        "t1-3": Amount(600, 0, 30),
    }
    assert audit(db, ["model"], AuditScope()).total.wasted.tokens == 110
    assert [problem.detail for problem in verify(db)] == ["intent t1-3 spent 600 tokens of 500 allowed"]
