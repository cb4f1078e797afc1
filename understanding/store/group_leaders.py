"""The two leaders of a group of duplicates: the canonical item, which is served, and the original, which came first.

Each is the minimum of a total order, so neither depends on the order of processing. A hidden item is a leader only if
all members are hidden.
"""

import json
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, Row, select

from understanding.profile import Profile
from understanding.store import duplicate_decisions
from understanding.store.schema import duplicate_groups
from understanding.store.sql import select_by_keys
from understanding.store.visibility import is_quarantined, is_visible

_MEMBERS_QUERY = select(
    duplicate_groups,
    is_visible(duplicate_groups.c.item_id).label("is_visible"),
    is_quarantined(duplicate_groups.c.item_id).label("is_quarantined"),
)


class GroupLeaders(NamedTuple):
    """The ids of a group's leaders. A group of one item has no original."""

    canonical_id: str
    original_id: str | None

    def publish(self, profile: Profile) -> None:
        """Write the leaders to `profile`, which is that of a member."""
        profile.duplicate_of = None if profile.id == self.canonical_id else self.canonical_id
        profile.original_id = self.original_id


def load_ranked_members(db: Connection, item_ids: Collection[str]) -> list[Row]:
    """Return the rows of `item_ids`, best first: by visibility, then by an editor's latest choice, then by rank."""
    correction_ids = duplicate_decisions.load_keep_correction_ids(db, item_ids)
    return sorted(
        select_by_keys(db, _MEMBERS_QUERY, duplicate_groups.c.item_id, item_ids),
        key=lambda row: (
            not row.is_visible,
            row.is_quarantined,
            -correction_ids.get(row.item_id, 0),
            json.loads(row.rank),
            row.item_id,
        ),
    )


def choose_leaders(db: Connection, item_ids: Collection[str]) -> GroupLeaders:
    """Return the leaders among `item_ids`. Of several items that came first, the one of lowest rank is the original."""
    rows = load_ranked_members(db, item_ids)
    original = min(rows, key=lambda row: (not row.is_visible, row.first_seen_at, json.loads(row.rank), row.item_id))
    return GroupLeaders(rows[0].item_id, original.item_id if len(rows) > 1 else None)
