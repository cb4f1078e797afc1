"""Add the events that are recorded through the API."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "recorded_events",
        sa.Column("serial", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("user_digest", sa.Text(), nullable=False),
        sa.Column("source", sa.Text()),
        sa.Column("document", sa.Text(), nullable=False),
    )
    op.create_index("ix_recorded_events_user", "recorded_events", ["user_digest", "serial"])
