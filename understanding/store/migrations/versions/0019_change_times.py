"""Add the time of each change.

The stored changes get the time of the migration. That is never too early, so an export since a time misses none.
"""

import time

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.add_column("changes", sa.Column("changed_at", sa.Double()))
    op.get_bind().execute(sa.text("UPDATE changes SET changed_at = :now"), {"now": time.time()})
