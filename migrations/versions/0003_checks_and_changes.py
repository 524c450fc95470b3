"""Intents' checks, and the files that they changed."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0003_checks_and_changes"
down_revision = "0002_labels_and_reuse"


def upgrade() -> None:
    op.add_column("intents", Column("check_command", Text))
    op.add_column("intents", Column("changes", Text))
