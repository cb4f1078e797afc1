"""Index every filtered column, so that a page of matches is found without reading the catalogue."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.drop_index("ix_profiles_state", "profiles")
    op.drop_index("ix_profiles_source", "profiles")
    for column_name in ("kind", "state", "source", "language", "ttl_class"):
        op.create_index(f"ix_profiles_{column_name}", "profiles", [column_name, "item_id"])
    op.create_index("ix_profiles_confidence", "profiles", ["confidence"])
    is_local = sa.text("local_regions IS NOT NULL")
    op.create_index("ix_profiles_local", "profiles", ["item_id"], sqlite_where=is_local, postgresql_where=is_local)
    op.create_index("ix_items_dated_at", "items", ["dated_at"])
