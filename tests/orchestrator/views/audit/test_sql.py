import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from sqlalchemy import inspect

from budgets.errors import ConfigError
from orchestrator.store.database import open_database
from orchestrator.store.schema import metadata
from orchestrator.views.audit.sql import read_only_query
from tests.support.rows import query

DOCS = Path(__file__).parents[4] / "docs"
PAGE = (DOCS / "database.md").read_text() + (DOCS / "reference/sql.md").read_text()

WRITES = [
    "DELETE FROM llm_usage",
    "SELECT 1; DELETE FROM llm_usage",
    "COMMIT; DELETE FROM llm_usage",
    "SELECT 1; COMMIT; DELETE FROM llm_usage; --",
    "SET TRANSACTION READ WRITE",
    "SELECT set_config('transaction_read_only', 'off', true)",
    "WITH gone AS (DELETE FROM llm_usage RETURNING 1) SELECT * FROM gone",
    "WITH x AS (SELECT 1) DELETE FROM llm_usage",
    "EXPLAIN ANALYZE DELETE FROM llm_usage",
    "DO $$ BEGIN DELETE FROM llm_usage; END $$",
    "SELECT * FROM tasks FOR UPDATE",
    "SELECT * INTO copied FROM tasks",
    "CREATE TEMP TABLE scratch (x INTEGER)",
    "DROP VIEW overruns",
    "UPDATE sqlite_master SET sql = ''",
    "PRAGMA query_only = OFF",
    "PRAGMA journal_mode = DELETE",
    "ATTACH '{file}' AS other",
    "VACUUM INTO '{file}'",
    "COPY tasks TO '{file}'",
    "COPY (SELECT 1) TO PROGRAM 'touch {file}'",
    "SELECT lo_export(lo_from_bytea(0, 'x'), '{file}')",
    "SELECT pg_read_file('PG_VERSION')",
    "SELECT load_extension('{file}')",
]


def run(db, sql):
    with read_only_query(db, sql) as (_, rows):
        return list(rows)


def test_the_database_refuses_every_write(books):
    before = query(books, "SELECT * FROM llm_usage")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)  # so that the server's user could write here
        for statement in WRITES:
            with pytest.raises(ConfigError, match="read-only"):
                run(books, statement.format(file=f"{folder}/out"))
                pytest.fail(statement)
        assert list(Path(folder).iterdir()) == []
    assert query(books, "SELECT * FROM llm_usage") == before


def test_values_read_the_same_on_both_databases(books, cli):
    sql = """SELECT sum(input_tokens) AS n, avg(held_tokens) AS n, min(started_at) AS at, ':x 5% %s ?' AS text,
             NULL AS no FROM llm_usage WHERE task_id LIKE '%1'; -- the end"""
    assert cli("sql", sql, "--json").json() == [
        {"n": 1800, "n_2": 575, "at": "2026-03-31 12:00:00.000000", "text": ":x 5% %s ?", "no": None}
    ]
    assert cli("sql", "SELECT 1 WHERE 1 = 0", "--json").json() == []
    assert cli("sql", "SELECT -3 AS \"=a\", ' +1' AS b, 3e-6 AS c", "--csv").out == "'=a,b,c\n-3,' +1,0.000003\n"
    for form in ([], ["--json"], ["--csv"]):
        assert "\x1b" not in cli("sql", "SELECT description FROM intents", *form).out


def test_sqlite_can_still_describe_tables_and_walk_json(sqlite_url):
    with open_database(sqlite_url) as db:
        assert run(db, "SELECT value FROM json_each('[1, 2]')") == [(1,), (2,)]
        assert len(run(db, "PRAGMA table_info(pools)")) == len(metadata.tables["pools"].c)


def test_a_closed_pipe_gives_no_traceback(sqlite_url):
    open_database(sqlite_url).close()
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
    command = [sys.executable, "-c", "import orchestrator.cli as c; c.main()", "sql", endless, "--csv"]
    with subprocess.Popen([*command, "--database", sqlite_url], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as sql:
        assert sql.stdout.readline() == b"i\n"
        sql.stdout.close()
        assert sql.stderr.read() == b""


def test_the_views_agree_with_the_rows(books):
    for view in ("task_spend", "intent_spend", "daily_spend"):
        assert run(books, f"SELECT sum(turns), sum(tokens), sum(usd) FROM {view}") == [(5, 2070, pytest.approx(0.35))]
    assert run(books, "SELECT tokens, usd, cache_saved_usd FROM model_spend WHERE model = 'm'") == [(1500, 0.14, 0.03)]


def test_the_ten_documented_queries_give_the_same_rows_on_both_databases(books, cli):
    answers = [cli("sql", sql, "--json").json() for sql in re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL)]
    assert [list(rows[0].values()) if rows else None for rows in answers] == [
        ["t1", "wrapped_up", 2000, 0.35, "Count."],
        ["2026-03", "team", 2000, 0.35],
        ["t1-1", "done", 3, 1500, 0.15],
        ["t1", 2000, 5000, 40],
        ["t1", 25],
        ["big", 0, None],
        ["m", "error", "429", 1, 0, 0],
        ["wrap_up", 1, 500],
        ["t1", "shell", 1],
        ["t1", "queued", 1],
    ]


def test_the_page_names_every_table_view_and_usage_column(db):
    schema = inspect(db.engine)
    names = [*schema.get_table_names(), *schema.get_view_names(), *metadata.tables["llm_usage"].c.keys()]
    assert [name for name in names if f"`{name}`" not in PAGE] == []
