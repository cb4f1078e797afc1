"""Which items of the review queue each editor is working on, or has skipped. Both expire."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select

from content_models.durations import SECONDS_PER_DAY
from understanding.store.schema import review_claims
from understanding.store.sql import delete_item_rows, insert_rows

CLAIM_DURATION_S = 180
"""An open Review page renews its claims every minute."""
SKIP_DURATION_S = SECONDS_PER_DAY


class Claims(NamedTuple):
    """The unexpired claims, as one editor sees them."""

    own_ids: list[str]
    """In the order in which the editor gets them."""
    skipped_ids: set[str]
    others_ids: set[str]


def load_claims(db: Connection, editor_name: str) -> Claims:
    """Return the items that `editor_name` has claimed or skipped, and those that other editors have claimed."""
    claims = Claims([], set(), set())
    query = select(review_claims).where(review_claims.c.expires_at > time.time())
    for row in db.execute(query.order_by(review_claims.c.position)):
        if row.editor == editor_name and row.is_skipped:
            claims.skipped_ids.add(row.item_id)
        elif row.editor == editor_name:
            claims.own_ids.append(row.item_id)
        elif not row.is_skipped:
            claims.others_ids.add(row.item_id)
    return claims


def save_claims(db: Connection, editor_name: str, item_ids: Sequence[str], *, is_skipped: bool = False) -> None:
    """Claim or skip `item_ids` from now on, and delete every expired claim."""
    now = time.time()
    db.execute(review_claims.delete().where(review_claims.c.expires_at <= now))
    delete_item_rows(db, review_claims, item_ids, review_claims.c.editor == editor_name)
    expires_at = now + (SKIP_DURATION_S if is_skipped else CLAIM_DURATION_S)
    common_columns = {"editor": editor_name, "is_skipped": is_skipped, "expires_at": expires_at}
    rows = [{"item_id": item_id, "position": position, **common_columns} for position, item_id in enumerate(item_ids)]
    insert_rows(db, review_claims, rows)


def delete_skips(db: Connection, editor_name: str, item_id: str | None = None) -> None:
    """Let `editor_name` get the skipped item `item_id` again, or all skipped items."""
    statement = review_claims.delete().filter_by(editor=editor_name, is_skipped=True)
    db.execute(statement if item_id is None else statement.filter_by(item_id=item_id))
