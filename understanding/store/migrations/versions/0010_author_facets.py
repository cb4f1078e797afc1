"""Add the `author` facet of every stored profile."""

import json
import unicodedata

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

MAX_FACET_LENGTH = 500


def upgrade() -> None:
    db = op.get_bind()
    page_query = sa.text("SELECT item_id, document FROM profiles WHERE item_id > :last ORDER BY item_id LIMIT 1000")
    insert_statement = sa.text("INSERT INTO facets (item_id, facet, value) VALUES (:item_id, 'author', :value)")
    last_id = ""
    while rows := db.execute(page_query, {"last": last_id}).all():
        facet_rows = [
            {"item_id": item_id, "value": unicodedata.normalize("NFKC", author).casefold().strip()[:MAX_FACET_LENGTH]}
            for item_id, document in rows
            if (author := json.loads(document).get("author"))
        ]
        if facet_rows:
            db.execute(insert_statement, facet_rows)
        last_id = rows[-1].item_id
