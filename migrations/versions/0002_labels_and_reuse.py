"""Labels, follow-up and stop requests, attached files, reused results, pruning, and pools' warnings."""

from alembic import op
from sqlalchemy import BigInteger, Column, DateTime, Float, Text

revision = "0002_labels_and_reuse"
down_revision = "0001_first_schema"


def upgrade() -> None:
    op.add_column("tasks", Column("parent_id", Text))
    op.add_column("tasks", Column("stop_requested_at", DateTime))
    op.add_column("tasks", Column("pruned_at", DateTime))

    op.add_column("intents", Column("files", Text))
    op.add_column("intents", Column("reuse_key", Text))
    op.add_column("intents", Column("reused_from", Text))
    op.add_column("intents", Column("saved_tokens", BigInteger))
    op.add_column("intents", Column("saved_nanousd", BigInteger))

    op.add_column("pools", Column("warn_at", Float))
    op.add_column("pools", Column("warned_for", Text))

    op.create_table(
        "labels",
        Column("task_id", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
