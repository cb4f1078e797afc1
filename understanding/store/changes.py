"""The change feed: the profiles that changed after a cursor.

Write transactions are serialised, so sequence numbers follow commit order. A cursor is `EPOCH-FORMAT-SEQUENCE`. The
epoch is the store's identity, and is replaced by a restore. The format is a digest of the configuration that affects
every published profile without giving it a new sequence number.
"""

import hashlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple, TypedDict

from sqlalchemy import Connection, func, select

from understanding.errors import Conflict, UserError
from understanding.results import Change, Changes
from understanding.store import key_values, profiles, schema
from understanding.store.filters import Filter
from understanding.store.schema import changes, vector_spaces
from understanding.store.sql import CHUNK_SIZE, select_by_keys
from understanding.store.visibility import is_visible
from understanding.store.workspace import Workspace

INITIAL_CURSOR = "0"
_VISIBLE_IDS = Filter().select_ids()
_CURSOR_PATTERN = re.compile(r"(?P<epoch>\w{3,})-(?P<format_digest>\w{3,})-(?P<sequence>\d{1,18})")
"""The minimum lengths distinguish a cursor from a date."""
_TIME_RESOLUTION_S = 1e-6
"""A published `changed_at` is rounded to this."""


class ChangeSummary(TypedDict):
    """How many items changed after the cursor `since` and up to `cursor`, by their current state."""

    since: str
    cursor: str
    profiles: int
    """The visible items, including the pending ones."""
    pending: int
    deletions: int


class _CursorPrefix(NamedTuple):
    epoch: str
    format_digest: str

    def format_cursor(self, sequence: int) -> str:
        return f"{self.epoch}-{self.format_digest}-{sequence}"


def _load_cursor_prefix(db: Connection, workspace: Workspace) -> _CursorPrefix:
    epoch = key_values.get_value(db, "epoch") or key_values.get_value(db, "identity")
    serving_versions = sorted(map(tuple, db.execute(select(vector_spaces))))
    configuration = [workspace.media.get_uri("."), workspace.settings.publish_columns, serving_versions]
    return _CursorPrefix(epoch, hashlib.sha256(repr(configuration).encode()).hexdigest()[:6])


def _parse_cursor(db: Connection, prefix: _CursorPrefix, cursor: str | None) -> int:
    """Return the sequence number of `cursor`, or 0 if its format digest is outdated."""
    if cursor is None or cursor == INITIAL_CURSOR:
        return 0
    match = _CURSOR_PATTERN.fullmatch(cursor.strip())
    if not match:
        raise UserError(f"{cursor[:60]!r} is not a cursor; use one from an export or its manifest, or start from 0")
    sequence = int(match["sequence"])
    if match["epoch"] != prefix.epoch or sequence > get_last_sequence(db):
        raise Conflict(f"The cursor {cursor} is of another store, or from before a restore; start again from 0")
    return sequence if match["format_digest"] == prefix.format_digest else 0


def get_last_sequence(db: Connection) -> int:
    """Return the sequence number of the latest change, or 0 if there is none."""
    return db.execute(profiles.LAST_SEQUENCE_QUERY).scalar_one()


def get_latest_cursor(db: Connection, workspace: Workspace) -> str:
    """Return the cursor that follows every stored change."""
    return _load_cursor_prefix(db, workspace).format_cursor(get_last_sequence(db))


def is_cursor(text: str) -> bool:
    """Return whether `text` has the form of a cursor."""
    return text == INITIAL_CURSOR or bool(_CURSOR_PATTERN.fullmatch(text.strip()))


def find_cursor_at(db: Connection, workspace: Workspace, since: datetime) -> str:
    """Return the latest cursor that precedes every change made at or after `since`."""
    is_included = changes.c.changed_at > since.timestamp() - _TIME_RESOLUTION_S
    first_sequence = db.scalar(select(func.min(changes.c.sequence)).where(is_included))
    sequence = first_sequence - 1 if first_sequence else get_last_sequence(db)
    return _load_cursor_prefix(db, workspace).format_cursor(sequence)


def list_content_changes(db: Connection, after_sequence: int) -> list[str]:
    """Return the ids of the items whose content, results or visibility changed after `after_sequence`, oldest first."""
    query = select(changes.c.item_id).where(
        changes.c.sequence > after_sequence, changes.c.content_sequence > after_sequence
    )
    return list(db.scalars(query.order_by(changes.c.sequence)))


def summarize_changes(db: Connection, workspace: Workspace, since: str) -> ChangeSummary:
    """Count the changes that `load_changes` returns for the cursor `since`."""
    prefix = _load_cursor_prefix(db, workspace)
    state = schema.profiles.c.state
    has_visible_profile = (schema.profiles.c.item_id == changes.c.item_id) & is_visible(changes.c.item_id)
    query = select(state, func.count()).select_from(changes.outerjoin(schema.profiles, has_visible_profile))
    query = query.where(changes.c.sequence > _parse_cursor(db, prefix, since)).group_by(state)
    counts_by_state = dict(db.execute(query).all())
    deletion_count = counts_by_state.pop(None, 0)
    return ChangeSummary(
        since=since,
        cursor=prefix.format_cursor(get_last_sequence(db)),
        profiles=sum(counts_by_state.values()),
        pending=counts_by_state.get("pending", 0),
        deletions=deletion_count,
    )


def load_changes(db: Connection, workspace: Workspace, since: str | None, where: Filter, limit: int) -> Changes:
    """Return up to `limit` changes after the cursor `since`. An item that does not match `where` has no profile."""
    prefix = _load_cursor_prefix(db, workspace)
    start_sequence = _parse_cursor(db, prefix, since)
    query = select(changes).where(changes.c.sequence > start_sequence).order_by(changes.c.sequence)
    rows = db.execute(query.limit(limit + 1)).all()
    has_more = len(rows) > limit
    rows = rows[:limit]
    profiles_by_id = profiles.load_profiles(db, [row.item_id for row in rows], workspace, where)
    missing_ids = [row.item_id for row in rows if row.item_id not in profiles_by_id]
    visible_ids = {row.item_id for row in select_by_keys(db, _VISIBLE_IDS, schema.profiles.c.item_id, missing_ids)}
    return Changes(
        changes=[
            Change(
                id=row.item_id,
                profile=profiles_by_id.get(row.item_id),
                filtered_out=row.item_id in visible_ids,
                changed_at=datetime.fromtimestamp(row.changed_at, UTC),
            )
            for row in rows
        ],
        cursor=prefix.format_cursor(rows[-1].sequence if rows else start_sequence),
        more=has_more,
    )


def stream_changes(db: Connection, workspace: Workspace, since: str, where: Filter) -> Iterator[Change]:
    """Return an iterator over all changes after `since`. An invalid cursor raises here, before iteration starts."""

    def iterate_from(page: Changes) -> Iterator[Change]:
        yield from page.changes
        while page.more:
            page = load_changes(db, workspace, page.cursor, where, CHUNK_SIZE)
            yield from page.changes

    return iterate_from(load_changes(db, workspace, since, where, CHUNK_SIZE))
