"""Labels, follow-ups, stop requests, attached files, reuse, pruning, pools' warnings and leases' signs of life."""

from alembic import op
from sqlalchemy import BigInteger, Column, DateTime, Float, Integer, Text

revision = "0002_labels_and_reuse"
down_revision = "0001_first_schema"


def upgrade() -> None:
    op.add_column("tasks", Column("parent_id", Text))
    op.add_column("tasks", Column("stop_requested_at", DateTime))
    op.add_column("tasks", Column("pruned_at", DateTime))

    op.add_column("top_ups", Column("earlier_answer", Text))

    op.add_column("intents", Column("files", Text))
    op.add_column("intents", Column("reuse_key", Text))
    op.add_column("intents", Column("reused_from", Text))
    op.add_column("intents", Column("saved_tokens", BigInteger))
    op.add_column("intents", Column("saved_nanousd", BigInteger))

    op.add_column("pools", Column("warn_at", Float))
    op.add_column("pools", Column("warned_for", Text))

    op.add_column("leases", Column("holder", Text))
    op.add_column("leases", Column("drawn_at", DateTime))

    op.create_table(
        "labels",
        Column("task_id", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "skipped_items",
        Column("task_id", Text, primary_key=True),
        Column("seed", Integer, primary_key=True, autoincrement=False),
        Column("position", Integer, primary_key=True, autoincrement=False),
        Column("item", Text),
        Column("reason", Text, nullable=False),
    )
