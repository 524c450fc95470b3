"""The first schema: the tables, and views for the usual questions."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, DateTime, Float, Integer, Text

from orchestrator.store.upgrade import view_statements

revision = "0001_first_schema"
down_revision = None


def upgrade() -> None:
    _create_tables()
    for view in view_statements(revision):
        op.execute(view)


def _create_tables() -> None:
    op.create_table(
        "tasks",
        Column("id", Text, primary_key=True),
        Column("goal", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("stop_reason", Text),
        Column("answer", Text),
        Column("phase", Text, nullable=False),
        Column("spec", Text, nullable=False),
        Column("plan_digest", Text, nullable=False),
        Column("pool", Text),
        Column("cap_tokens", BigInteger),
        Column("cap_turns", BigInteger),
        Column("cap_nanousd", BigInteger),
        Column("cap_seconds", Float),
        Column("reserve_tokens", BigInteger, nullable=False, server_default="0"),
        Column("reserve_turns", BigInteger, nullable=False, server_default="0"),
        Column("reserve_nanousd", BigInteger, nullable=False, server_default="0"),
        Column("seconds_used", Float, nullable=False, server_default="0"),
        Column("owner", Text),
        Column("created_at", DateTime, nullable=False),
        Column("ended_at", DateTime),
    )
    op.create_index("tasks_by_plan", "tasks", ["plan_digest"])
    op.create_table(
        "top_ups",
        Column("task_id", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("tokens", BigInteger),
        Column("turns", BigInteger),
        Column("nanousd", BigInteger),
        Column("seconds", Float),
        Column("at", DateTime, nullable=False),
    )
    op.create_table(
        "goals",
        Column("task_id", Text, primary_key=True),
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("text", Text, nullable=False),
        Column("check_command", Text),
        Column("status", Text, nullable=False),
        Column("evidence", Text),
    )
    op.create_table(
        "intents",
        Column("id", Text, primary_key=True),
        Column("task_id", Text, nullable=False),
        Column("number", Integer, nullable=False),
        Column("name", Text),
        Column("description", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("stop_reason", Text),
        Column("role", Text, nullable=False),
        Column("priority", Integer, nullable=False, server_default="0"),
        Column("depends_on", Text),
        Column("continues", Integer),
        Column("item", Text),
        Column("seed", Integer),
        Column("budget", Text),
        Column("result", Text),
        Column("conversation", Text),
        Column("attempt", Integer, nullable=False, server_default="0"),
        Column("seconds_used", Float, nullable=False, server_default="0"),
        Column("started_at", DateTime),
        Column("ended_at", DateTime),
    )
    op.create_index("intents_by_task", "intents", ["task_id", "number"], unique=True)
    op.create_table(
        "facts",
        Column("task_id", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("intent_id", Text),
        Column("text", Text, nullable=False),
        Column("source", Text),
        Column("at", DateTime, nullable=False),
    )
    op.create_table(
        "findings",
        Column("task_id", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("intent_id", Text),
        Column("title", Text, nullable=False),
        Column("evidence", Text, nullable=False),
        Column("source", Text),
        Column("at", DateTime, nullable=False),
    )
    op.create_table(
        "artifacts",
        Column("task_id", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("intent_id", Text),
        Column("name", Text, nullable=False),
        Column("content", Text, nullable=False),
        Column("at", DateTime, nullable=False),
    )
    op.create_table(
        "events",
        Column("task_id", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("intent_id", Text),
        Column("kind", Text, nullable=False),
        Column("data", Text, nullable=False),
        Column("at", DateTime, nullable=False),
    )
    op.create_table(
        "prompt_receipts",
        Column("task_id", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("intent_id", Text),
        Column("conversation", Text),
        Column("role", Text, nullable=False),
        Column("digest", Text, nullable=False),
        Column("total_tokens", BigInteger, nullable=False),
        Column("limit_tokens", BigInteger),
        Column("admitted", Text, nullable=False),
        Column("dropped", Text, nullable=False),
        Column("degraded", Text, nullable=False),
        Column("text", Text),
        Column("at", DateTime, nullable=False),
    )
    op.create_table(
        "messages",
        Column("task_id", Text, primary_key=True),
        Column("conversation", Text, primary_key=True),
        Column("position", Integer, primary_key=True, autoincrement=False),
        Column("intent_id", Text),
        Column("role", Text, nullable=False),
        Column("text", Text, nullable=False),
        Column("calls", Text),
        Column("extra", Text),
        Column("shown", Integer),
        Column("at", DateTime, nullable=False),
    )
    op.create_table(
        "tool_calls",
        Column("task_id", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("intent_id", Text),
        Column("name", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("cost_nanousd", BigInteger, nullable=False, server_default="0"),
        Column("pool", Text),
        Column("lease_id", Text),
        Column("started_at", DateTime, nullable=False),
        Column("ended_at", DateTime),
    )
    op.create_index("tool_calls_by_lease", "tool_calls", ["lease_id", "task_id"])
    op.create_table(
        "llm_usage",
        Column("task_id", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("intent_id", Text),
        Column("conversation", Text, nullable=False),
        Column("role", Text, nullable=False),
        Column("phase", Text, nullable=False),
        Column("provider", Text, nullable=False),
        Column("model", Text, nullable=False),
        Column("served_model", Text),
        Column("status", Text, nullable=False),
        Column("input_tokens", BigInteger, nullable=False, server_default="0"),
        Column("output_tokens", BigInteger, nullable=False, server_default="0"),
        Column("cache_read_tokens", BigInteger, nullable=False, server_default="0"),
        Column("cache_write_tokens", BigInteger, nullable=False, server_default="0"),
        Column("reasoning_tokens", BigInteger, nullable=False, server_default="0"),
        Column("held_tokens", BigInteger, nullable=False, server_default="0"),
        Column("held_nanousd", BigInteger),
        Column("cost_nanousd", BigInteger),
        Column("cache_saved_nanousd", BigInteger),
        Column("pool", Text),
        Column("lease_id", Text),
        Column("started_at", DateTime, nullable=False),
        Column("ended_at", DateTime),
        Column("request_id", Text),
        Column("raw_usage", Text),
        Column("error", Text),
    )
    op.create_index("llm_usage_by_lease", "llm_usage", ["lease_id", "task_id"])
    op.create_table(
        "pools",
        Column("name", Text, primary_key=True),
        Column("parent", Text),
        Column("tokens", BigInteger),
        Column("nanousd", BigInteger),
        Column("per", Text),
    )
    op.create_table(
        "leases",
        Column("id", Text, primary_key=True),
        Column("task_id", Text, nullable=False),
        Column("intent_id", Text),
        Column("pool", Text),
        Column("open", Boolean, nullable=False),
        Column("tokens", BigInteger, nullable=False, server_default="0"),
        Column("turns", BigInteger, nullable=False, server_default="0"),
        Column("nanousd", BigInteger, nullable=False, server_default="0"),
        Column("firm_tokens", BigInteger, nullable=False, server_default="0"),
        Column("firm_turns", BigInteger, nullable=False, server_default="0"),
        Column("firm_nanousd", BigInteger, nullable=False, server_default="0"),
        Column("busy", Boolean, nullable=False),
        Column("opened_at", DateTime, nullable=False),
    )
    op.create_index("leases_by_task", "leases", ["task_id"])
    op.create_index("leases_by_intent", "leases", ["intent_id"])
    op.create_index("leases_open", "leases", ["open", "pool"])
    op.create_table(
        "assignments",
        Column("task_id", Text, primary_key=True),
        Column("conversation", Text, primary_key=True),
        Column("intent_id", Text, nullable=False),
        Column("terms", Text),
        Column("brake", Text),
        Column("halted", Boolean),
        Column("grace_seconds", Float),
        Column("worker", Text),
        Column("lease_id", Text),
        Column("losses", BigInteger, nullable=False, server_default="0"),
        Column("claimed_at", DateTime),
        Column("outcome", Text),
    )
    op.create_table(
        "reports",
        Column("task_id", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("conversation", Text, nullable=False),
        Column("data", Text, nullable=False),
    )
    op.create_table(
        "pool_spend",
        Column("pool", Text, primary_key=True),
        Column("day", Text, primary_key=True),
        Column("tokens", BigInteger, nullable=False, server_default="0"),
        Column("nanousd", BigInteger, nullable=False, server_default="0"),
    )
