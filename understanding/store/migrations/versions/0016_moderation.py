"""Add the moderation status of profiles, and the counts of each author and source.

The backfill of the `moderation` stage fills them.
"""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("profiles", sa.Column("moderation", sa.Text(), nullable=False, server_default="allowed"))
    op.add_column("profiles", sa.Column("author", sa.Text()))
    op.add_column("profiles", sa.Column("is_duplicate", sa.Boolean()))
    op.add_column("profiles", sa.Column("is_clickbait", sa.Boolean()))
    op.create_index("ix_profiles_moderation", "profiles", ["moderation", "item_id"])
    op.create_table(
        "publisher_counts",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("kind", sa.Text(), primary_key=True),
        sa.Column("day", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("item_count", sa.Integer(), nullable=False),
        sa.Column("quarantined_count", sa.Integer(), nullable=False),
        sa.Column("duplicate_count", sa.Integer(), nullable=False),
        sa.Column("clickbait_count", sa.Integer(), nullable=False),
    )
    op.create_index("ix_publisher_counts_day", "publisher_counts", ["kind", "day"])
