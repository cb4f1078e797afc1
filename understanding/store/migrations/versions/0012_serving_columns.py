"""Add the state of past profiles, and the sequence number of content changes."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("changes", sa.Column("content_sequence", sa.BigInteger()))
    op.add_column("past_profiles", sa.Column("state", sa.Text(), nullable=False, server_default="done"))
    db = op.get_bind()
    # The pattern can also match other fields, so each match is parsed.
    match_query = sa.text("SELECT item_id, saved_at, document FROM past_profiles WHERE document LIKE :pattern")
    failed_keys = [
        {"item_id": item_id, "saved_at": saved_at}
        for item_id, saved_at, document in db.execute(match_query, {"pattern": '%"failed"%'})
        if json.loads(document)["state"] == "failed"
    ]
    if failed_keys:
        statement = "UPDATE past_profiles SET state = 'failed' WHERE item_id = :item_id AND saved_at = :saved_at"
        db.execute(sa.text(statement), failed_keys)
