"""Add the original of each group of duplicates. The next run of the `duplicates` stage fills both columns."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    # The default is later than any real time.
    op.add_column("copies", sa.Column("first_seen_at", sa.Double(), nullable=False, server_default="1e12"))
    op.add_column("copies", sa.Column("original_id", sa.Text()))
