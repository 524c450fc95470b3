"""Intents' checks, the files that they changed, requests that rows share, batches, and pictures."""

from alembic import op
from sqlalchemy import Column, DateTime, Integer, Text

revision = "0003_checks_and_changes"
down_revision = "0002_labels_and_reuse"


def upgrade() -> None:
    op.add_column("intents", Column("row_of", Integer))
    op.add_column("intents", Column("part_of", Integer))
    op.add_column("intents", Column("check_command", Text))
    op.add_column("intents", Column("changes", Text))
    op.add_column("intents", Column("draft", Text))
    op.add_column("intents", Column("model", Text))
    op.add_column("llm_usage", Column("shared_by", Text))
    op.add_column("llm_usage", Column("batch_id", Text))
    op.create_table(
        "batches",
        Column("task_id", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("status", Text, nullable=False),
        Column("lines", Integer, nullable=False),
        Column("file_id", Text),
        Column("remote_id", Text),
        Column("created_at", DateTime, nullable=False),
        Column("ended_at", DateTime),
    )
    op.create_table(
        "pictures",
        Column("task_id", Text, primary_key=True),
        Column("digest", Text, primary_key=True),
        Column("media_type", Text, nullable=False),
        Column("data", Text, nullable=False),
    )
