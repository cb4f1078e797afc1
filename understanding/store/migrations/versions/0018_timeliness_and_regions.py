"""Add the columns that say when and where an item may be recommended. The new stages' backfill fills them."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("profiles", sa.Column("ttl_class", sa.Text()))
    op.add_column("profiles", sa.Column("stale_at", sa.Double()))
    op.add_column("profiles", sa.Column("local_regions", sa.Text()))
    op.create_index("ix_profiles_stale_at", "profiles", ["stale_at"])
