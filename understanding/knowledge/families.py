"""What the families of topics share. A family is `hot`, `recent`, `cluster`, or one size of long-term topics."""

from collections.abc import Mapping

from sqlalchemy import Connection

from understanding.store import topics


def replace_all_memberships(db: Connection, family: str, memberships: Mapping[str, Mapping[str, float]]) -> None:
    """Store `memberships`, which has scores by item id and topic id, and remove all other items from `family`."""
    cleared_memberships: dict[str, Mapping[str, float]] = {
        item_id: {} for item_id in topics.list_family_members(db, family)
    }
    topics.replace_memberships(db, family, {**cleared_memberships, **memberships})
