"""The tables. Every key is chosen by the writer, so that repeating a write is harmless."""

from __future__ import annotations

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, DateTime, Float, Index, Integer, MetaData, Table, Text

metadata = MetaData()


def _task_id() -> Column[Any]:
    return Column("task_id", Text, primary_key=True)


def _count(name: str) -> Column[Any]:
    return Column(name, BigInteger, nullable=False, server_default="0")


def _caps(prefix: str = "") -> list[Column[Any]]:
    """Null is unlimited."""
    whole = [Column(prefix + name, BigInteger) for name in ("tokens", "turns", "nanousd")]
    return [*whole, Column(prefix + "seconds", Float)]


# Times are UTC. JSON is kept as text, so that it reads the same on both databases.

tasks = Table(
    "tasks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("goal", Text, nullable=False),
    Column("status", Text, nullable=False),  # running, completed, wrapped_up, interrupted, failed
    Column("stop_reason", Text),
    Column("answer", Text),
    Column("phase", Text, nullable=False),  # working, write_back, wrap_up, closing, answered
    Column("spec", Text, nullable=False),  # JSON: all that is needed to resume
    Column("plan_digest", Text, nullable=False),
    Column("pool", Text),
    *_caps("cap_"),  # top-ups included
    _count("reserve_tokens"),
    _count("reserve_turns"),
    _count("reserve_nanousd"),
    Column("seconds_used", Float, nullable=False, server_default="0"),
    Column("owner", Text),  # the token of the process that may write
    Column("created_at", DateTime, nullable=False),
    Column("ended_at", DateTime),
    Column("parent_id", Text),  # the task that this one asks a follow-up question of
    Column("stop_requested_at", DateTime),  # set by `orchestrate stop`, and cleared when the task is resumed
    Column("pruned_at", DateTime),  # when its text was erased
    Index("tasks_by_plan", "plan_digest"),
)

labels = Table(
    "labels",
    metadata,
    _task_id(),
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

top_ups = Table(
    "top_ups",
    metadata,
    _task_id(),
    Column("id", Text, primary_key=True),
    *_caps(),  # here null is "nothing added"
    Column("at", DateTime, nullable=False),
    Column("earlier_answer", Text),  # the planner's, which the task's row gives up when it is reopened
)

goals = Table(
    "goals",
    metadata,
    _task_id(),
    Column("number", Integer, primary_key=True, autoincrement=False),  # from 1
    Column("text", Text, nullable=False),
    Column("check_command", Text),
    Column("status", Text, nullable=False),  # unproven, proven, failed
    Column("evidence", Text),
)

intents = Table(
    "intents",
    metadata,
    Column("id", Text, primary_key=True),  # "<task id>-<number>", so that joins need no second column
    Column("task_id", Text, nullable=False),
    Column("number", Integer, nullable=False),  # from 1; models and people call it "i7"
    Column("name", Text),
    Column("description", Text, nullable=False),
    Column("status", Text, nullable=False),  # queued, running, done, partial, failed, blocked, dropped
    Column("stop_reason", Text),
    Column("role", Text, nullable=False),
    Column("priority", Integer, nullable=False, server_default="0"),
    Column("depends_on", Text),  # JSON: numbers
    Column("continues", Integer),  # the number of the intent whose notes this one starts from
    Column("item", Text),  # JSON: the for_each item
    Column("seed", Integer),  # the position in the task file's `intents` that this came from
    Column("budget", Text),  # JSON: caps that the planner set
    Column("result", Text),  # the closing text, or the error
    Column("conversation", Text),  # the current one; an intent that is reopened starts another
    Column("attempt", Integer, nullable=False, server_default="0"),  # fences a fleet's workers
    Column("seconds_used", Float, nullable=False, server_default="0"),
    Column("started_at", DateTime),
    Column("ended_at", DateTime),
    Column("files", Text),  # JSON: the workspace paths whose text opens its conversation
    Column("reuse_key", Text),  # a digest of all that its result depends on
    Column("reused_from", Text),  # the id of the intent whose result it took at no cost
    Column("saved_tokens", BigInteger),  # what that result had cost
    Column("saved_nanousd", BigInteger),
    Column("row_of", Integer),  # under each_result_of: the number of the for_each intent whose row this goes on with
    Column("part_of", Integer),  # the number of the summary for which this takes notes on some of the rows
    Column("check_command", Text),
    Column("changes", Text),  # JSON: the files that it changed in a tree of its own, and whether they landed
    Column("draft", Text),  # JSON: under `cheaper`, the cheap model's result and its confidence
    Column("model", Text),  # under `cheaper`, the model that gave the result
    Index("intents_by_task", "task_id", "number", unique=True),
)

# Rows of a `for_each` table that got no intent, so that the table can be given back whole.
skipped_items = Table(
    "skipped_items",
    metadata,
    _task_id(),
    Column("seed", Integer, primary_key=True, autoincrement=False),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("item", Text),  # JSON
    Column("reason", Text, nullable=False),
)


def _note(name: str, *columns: Column[Any]) -> Table:
    return Table(
        name,
        metadata,
        _task_id(),
        Column("id", Text, primary_key=True),
        Column("intent_id", Text),
        *columns,
        Column("at", DateTime, nullable=False),
    )


facts = _note("facts", Column("text", Text, nullable=False), Column("source", Text))
findings = _note(
    "findings", Column("title", Text, nullable=False), Column("evidence", Text, nullable=False), Column("source", Text)
)
artifacts = _note("artifacts", Column("name", Text, nullable=False), Column("content", Text, nullable=False))
# kind and JSON data: see orchestrator/events.py
events = _note("events", Column("kind", Text, nullable=False), Column("data", Text, nullable=False))
prompt_receipts = _note(
    "prompt_receipts",
    Column("conversation", Text),  # null for a role's static prompt, which all its conversations share
    Column("role", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("total_tokens", BigInteger, nullable=False),
    Column("limit_tokens", BigInteger),
    Column("admitted", Text, nullable=False),  # JSON: ids
    Column("dropped", Text, nullable=False),  # JSON: {id: why}
    Column("degraded", Text, nullable=False),  # JSON: {id: why}
    Column("text", Text),  # a static prompt's text; a conversation's own is in `messages`
)

messages = Table(
    "messages",
    metadata,
    _task_id(),
    Column("conversation", Text, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),  # from 0
    Column("intent_id", Text),  # null for the planner
    Column("role", Text, nullable=False),  # user, assistant, tool
    Column("text", Text, nullable=False),  # whole, however little of it the model is shown
    Column("calls", Text),  # JSON: [[id, name, arguments]]
    Column("extra", Text),  # JSON: what resuming needs, such as the call answered and signed reasoning
    Column("shown", Integer),  # characters shown: null is all, 0 is masked
    Column("at", DateTime, nullable=False),
)

pictures = Table(
    "pictures",
    metadata,
    _task_id(),
    Column("digest", Text, primary_key=True),  # by which `messages.extra` names it
    Column("media_type", Text, nullable=False),
    Column("data", Text, nullable=False),  # base64, as it was sent
)

tool_calls = Table(
    "tool_calls",
    metadata,
    _task_id(),
    Column("id", Text, primary_key=True),  # "<conversation>/<position of the reply>/<index of the call>"
    Column("intent_id", Text),
    Column("name", Text, nullable=False),
    Column("status", Text, nullable=False),  # running, ok, error, refused, unknown, duplicate
    _count("cost_nanousd"),
    Column("pool", Text),
    Column("lease_id", Text),
    Column("started_at", DateTime, nullable=False),
    Column("ended_at", DateTime),
    Index("tool_calls_by_lease", "lease_id", "task_id"),
)

llm_usage = Table(
    "llm_usage",
    metadata,
    _task_id(),
    Column("id", Text, primary_key=True),
    Column("intent_id", Text),  # null for the planner
    Column("conversation", Text, nullable=False),
    Column("role", Text, nullable=False),  # planner, worker, or a name from `roles`
    Column("phase", Text, nullable=False),  # normal, write_back, wrap_up
    Column("provider", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("served_model", Text),  # the model that the provider said had answered
    Column("status", Text, nullable=False),  # pending, ok, error, unknown
    # A pending or unknown row carries its hold in input_tokens, output_tokens and cost_nanousd.
    _count("input_tokens"),
    _count("output_tokens"),
    _count("cache_read_tokens"),  # part of the input
    _count("cache_write_tokens"),  # part of the input
    _count("reasoning_tokens"),  # part of the output
    _count("held_tokens"),  # the worst case that was held before sending
    Column("held_nanousd", BigInteger),
    Column("cost_nanousd", BigInteger),  # null if unpriced
    Column("cache_saved_nanousd", BigInteger),  # the cost with no cache less the cost; negative if writes outweigh
    Column("pool", Text),
    Column("lease_id", Text),
    Column("started_at", DateTime, nullable=False),
    Column("ended_at", DateTime),
    Column("request_id", Text),  # the provider's own
    Column("raw_usage", Text),  # JSON: the provider's usage object
    Column("error", Text),
    Column("shared_by", Text),  # JSON, for a pack: [[intent number, weight]]. `intent_id` is the first of them
    Column("batch_id", Text),  # for a line of a batch, which stays pending until its result is read
    Index("llm_usage_by_lease", "lease_id", "task_id"),
)

batches = Table(
    "batches",
    metadata,
    _task_id(),
    Column("id", Text, primary_key=True),
    Column("status", Text, nullable=False),  # sending (it may or may not have been made), submitted, ended
    Column("lines", Integer, nullable=False),
    Column("file_id", Text),  # of its input, at the provider
    Column("remote_id", Text),  # the provider's id for it
    Column("created_at", DateTime, nullable=False),
    Column("ended_at", DateTime),
)

pools = Table(
    "pools",
    metadata,
    Column("name", Text, primary_key=True),
    Column("parent", Text),
    Column("tokens", BigInteger),
    Column("nanousd", BigInteger),
    Column("per", Text),  # day, month, or null for a total
    Column("warn_at", Float),  # a percentage of the caps
    Column("warned_for", Text),  # the last period in which spend crossed `warn_at`
)

# A slice of a shared budget that one process has drawn. Closing it cuts it to what its rows add up to.
leases = Table(
    "leases",
    metadata,
    Column("id", Text, primary_key=True),
    Column("task_id", Text, nullable=False),
    Column("intent_id", Text),  # set for a fleet worker's lease
    Column("pool", Text),
    Column("open", Boolean, nullable=False),
    _count("tokens"),  # drawn, spent part included
    _count("turns"),
    _count("nanousd"),
    _count("firm_tokens"),  # the part that is not expected back: spent, or reserved for a wrap-up
    _count("firm_turns"),
    _count("firm_nanousd"),
    Column("busy", Boolean, nullable=False),  # its holder has a request or a tool running, so may give some back
    Column("opened_at", DateTime, nullable=False),
    Column("holder", Text),  # the process that opened it, as process@host
    Column("drawn_at", DateTime),  # last, by the database's clock
    Index("leases_open", "open", "pool"),
    Index("leases_by_task", "task_id"),
    Index("leases_by_intent", "intent_id"),
)

# A conversation that a fleet's workers are to carry on.
assignments = Table(
    "assignments",
    metadata,
    _task_id(),
    Column("conversation", Text, primary_key=True),
    Column("intent_id", Text, nullable=False),
    Column("terms", Text),  # JSON: what the worker is given; null once the coordinator has taken the work back
    Column("brake", Text),  # why it must wind down
    Column("halted", Boolean),  # with no write-back
    Column("grace_seconds", Float),  # after which whatever still runs is cut off
    Column("worker", Text),  # the last to claim it, as process@host
    Column("lease_id", Text),  # of the attempt under way; null once that has handed the work back
    _count("losses"),  # attempts that vanished
    Column("claimed_at", DateTime),  # first
    Column("outcome", Text),  # JSON
)

# From a fleet's workers to their coordinator, which deletes each once it has read it.
reports = Table(
    "reports",
    metadata,
    _task_id(),
    Column("id", Text, primary_key=True),
    Column("conversation", Text, nullable=False),
    Column("data", Text, nullable=False),  # JSON
)

# What closed leases spent, so that a pool's balance needs no scan of llm_usage.
pool_spend = Table(
    "pool_spend",
    metadata,
    Column("pool", Text, primary_key=True),
    Column("day", Text, primary_key=True),  # 2026-12-25
    _count("tokens"),
    _count("nanousd"),
)
