"""Reads one page of the change feed, from a cursor or from a time."""

from datetime import datetime

from sqlalchemy import Connection

from understanding.errors import UserError
from understanding.results import Changes
from understanding.services.export.formats import convert_vector
from understanding.store import changes
from understanding.store.filters import Filter
from understanding.store.sql import split_into_chunks
from understanding.store.workspace import Workspace


def resolve_cursor(db: Connection, workspace: Workspace, since: str) -> str:
    """Return `since` if it is a cursor, or else the cursor of the time that it gives."""
    if changes.is_cursor(since):
        return since
    from understanding.tables.times import parse_time

    try:
        since_time = parse_time(since, workspace.settings.timezone)
    except UserError:
        raise UserError(
            f"{since[:60]!r} is not a cursor or a time; use the cursor of an export, "
            "a time like 2027-01-02T12:00:00+08:00, or 0 to start from the beginning"
        ) from None
    return changes.find_cursor_at(db, workspace, since_time)


def load_change_page(
    workspace: Workspace, since: datetime | str | None, item_filter: Filter, limit: int, *, has_embeddings: bool
) -> Changes:
    """Return up to `limit` changes after `since`. With `has_embeddings`, each profile comes with its vectors."""
    item_filter.require_profile_fields("changes")
    workspace.record_due_transitions()
    with workspace.begin_read() as db:
        cursor = None if since is None else resolve_cursor(db, workspace, str(since))
        page = changes.load_changes(db, workspace, cursor, item_filter, limit)
        if has_embeddings:
            _add_embeddings(db, page)
    return page


def _add_embeddings(db: Connection, page: Changes) -> None:
    from understanding.store import vectors

    page.embedding_versions = vectors.get_serving_versions(db)
    embeddings_by_id: dict[str, dict[str, list[float]]] = {change.id: {} for change in page.changes if change.profile}
    for space in page.embedding_versions:
        for item_ids in split_into_chunks(embeddings_by_id):
            for vector_page in vectors.stream_vectors(db, space, item_ids):
                for item_id, vector in zip(*vector_page, strict=True):
                    embeddings_by_id[item_id][space] = convert_vector(vector)
    for change in page.changes:
        change.embeddings = embeddings_by_id.get(change.id)
