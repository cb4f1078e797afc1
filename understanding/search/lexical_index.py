"""Writes and publishes the lexical index: a Tantivy directory that covers the store up to some change.

A published directory is an immutable artifact, as a vector index is. Each searching process indexes the later changes
in memory, so a search needs no write access and never waits for a publication.
"""

import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, func, select
from tantivy import Searcher

from content_models.durations import SECONDS_PER_DAY
from understanding.search import lexical_documents
from understanding.search.lexical_documents import ProfileKeys
from understanding.store import changes, items, key_values, schema
from understanding.store.workspace import Workspace

MIN_UNPUBLISHED_CHANGES = 500
"""A process indexes fewer items in memory in about the time that it takes to load the encoder."""
UNPUBLISHED_CHANGE_FRACTION = 0.02
"""A large index is published again only when this share of its items has changed, because it is uploaded whole."""
MAX_IMMEDIATE_REBUILD_BYTES = 4 * 2**20
"""An index of this size is rebuilt in a few seconds, so a purge does that at once."""
MAX_PURGE_DELAY_S = SECONDS_PER_DAY
"""After a purge, a larger index is rebuilt once it is this old."""

_STATE_KEY = "index lexical terms"
"""A restore deletes every key that starts with `index`."""
_LOCK_NAME = "lexical index"
_ARTIFACT_PREFIX = "indexes/lexical_"


class IndexState(NamedTuple):
    """Describes the published index. The defaults describe a store that has none."""

    artifact_name: str | None = None
    sequence: int = 0
    """The last change that the index covers."""
    item_count: int = 0
    size_bytes: int = 0
    rebuilt_sequence: int = 0
    """The last change at the latest build from scratch. The files hold no term of an item purged up to then."""
    rebuilt_at: float = 0
    previous_sequence: int = 0
    """The number in the name of the oldest retained artifact, for readers that have just loaded an earlier state."""
    format_version: int = lexical_documents.FORMAT_VERSION
    epoch: str | None = None
    """The store's epoch if no index is published, so that a reader discards its documents after a restore."""


def load_index_state(db: Connection) -> IndexState:
    """Return the state of the published index, or an empty state if there is none in the current format."""
    values = key_values.get_value(db, _STATE_KEY)
    if values and values["format_version"] == lexical_documents.FORMAT_VERSION:
        return IndexState(**values)
    return IndexState(epoch=key_values.get_value(db, "epoch"))


def update_lexical_index(workspace: Workspace, *, rebuild: bool = False) -> list[str]:
    """Publish the index if it is due or, with `rebuild`, build it from scratch. Return a summary line if so."""
    with workspace.begin_read() as db:
        if not (rebuild or _is_update_due(db)):
            return []
    with workspace.acquire_lock(_LOCK_NAME):
        with workspace.begin_read() as db:
            if not (rebuild or _is_update_due(db)):  # Another process has just published it.
                return []
            extended_state = None if rebuild else _extend_unchanged_index(db, workspace)
        if extended_state:
            _save_index_state(workspace, extended_state)
            return []
        state = _publish_index(workspace, rebuild=rebuild)
    return [f"Lexical index: {state.item_count:,} items"]


def erase_purged_items(workspace: Workspace, *, force: bool) -> None:
    """Rebuild the index if its files may hold the terms of purged items, and if it is small or `force` is set.

    Tantivy only marks a document as deleted, and its Python API cannot force the merge that would erase it.
    """
    with workspace.begin_read() as db:
        state = load_index_state(db)
        has_purged_terms = _has_purged_terms(db, state)
    if has_purged_terms and (force or state.size_bytes <= MAX_IMMEDIATE_REBUILD_BYTES):
        update_lexical_index(workspace, rebuild=True)


def remove_outdated_copies(workspace: Workspace, state: IndexState) -> None:
    """Delete this machine's copies of the artifacts that the publisher of `state` has deleted."""
    for directory in workspace.settings.state_directory.glob(f"{_ARTIFACT_PREFIX}*"):
        if _parse_artifact_sequence(directory.name) < state.previous_sequence:
            shutil.rmtree(directory, ignore_errors=True)  # Another process may be deleting it too.


def _parse_artifact_sequence(artifact_name: str) -> int:
    """Return the last change at the time when the artifact was written."""
    return int(artifact_name.split("_")[1])


def _save_index_state(workspace: Workspace, state: IndexState) -> None:
    with workspace.begin_write() as db:
        key_values.set_value(db, _STATE_KEY, state._asdict())


def _has_purged_terms(db: Connection, state: IndexState) -> bool:
    return state.artifact_name is not None and items.get_purge_sequence(db) > state.rebuilt_sequence


def _is_rebuild_due(db: Connection, state: IndexState) -> bool:
    is_small = state.size_bytes <= MAX_IMMEDIATE_REBUILD_BYTES
    return _has_purged_terms(db, state) and (is_small or time.time() - state.rebuilt_at > MAX_PURGE_DELAY_S)


def _is_update_due(db: Connection) -> bool:
    state = load_index_state(db)
    due_count = max(MIN_UNPUBLISHED_CHANGES, int(UNPUBLISHED_CHANGE_FRACTION * state.item_count))
    later_changes = select(schema.changes.c.sequence).where(schema.changes.c.sequence > state.sequence)
    change_count = db.scalar(select(func.count()).select_from(later_changes.limit(due_count).subquery()))
    return change_count == due_count or _is_rebuild_due(db, state)


def _fetch_reusable_index(db: Connection, workspace: Workspace, state: IndexState) -> Path | None:
    """Return the directory of the published index, or None if it is missing or must be built from scratch."""
    if not state.artifact_name or _is_rebuild_due(db, state):
        return None
    return workspace.artifacts.fetch_artifact(state.artifact_name, missing_ok=True)


def _extend_unchanged_index(db: Connection, workspace: Workspace) -> IndexState | None:
    """Return the published state up to the last change, or None if a later change alters a document.

    New rates and topics alter none, so they need no new artifact.
    """
    state = load_index_state(db)
    directory = _fetch_reusable_index(db, workspace, state)
    if not directory:
        return None
    if any(_stream_changed_keys(db, lexical_documents.open_tantivy_index(directory).searcher(), state.sequence)):
        return None
    return state._replace(sequence=changes.get_last_sequence(db))


def _stream_changed_keys(db: Connection, searcher: Searcher, sequence: int) -> Iterator[ProfileKeys]:
    """Yield pages of the items that have a change after `sequence`, and no current document in `searcher`."""
    for profile_keys in lexical_documents.stream_profile_keys(db, sequence):
        indexed_keys = lexical_documents.find_indexed_keys(searcher, profile_keys)
        yield {item_id: key for item_id, key in profile_keys.items() if key not in indexed_keys}


def _publish_index(workspace: Workspace, *, rebuild: bool) -> IndexState:
    """Write, upload and record an index of the whole store, extending the published one if possible."""
    artifacts = workspace.artifacts
    with workspace.begin_read() as db:
        old_state = load_index_state(db)
        sequence = changes.get_last_sequence(db)
        old_directory = None if rebuild else _fetch_reusable_index(db, workspace, old_state)
        if old_directory:
            state = old_state._replace(previous_sequence=_parse_artifact_sequence(old_directory.name))
        else:
            state = IndexState(rebuilt_sequence=sequence, rebuilt_at=time.time(), previous_sequence=sequence)
        artifact_name = f"{_ARTIFACT_PREFIX}{sequence}_{uuid.uuid4().hex}"
        with artifacts.stage_artifact(artifact_name) as directory:
            directory.mkdir()
            if old_directory:
                shutil.copytree(old_directory, directory, dirs_exist_ok=True)
            item_count = _apply_changes(db, directory, state.sequence)
            size_bytes = sum(path.stat().st_size for path in directory.iterdir())
    artifacts.upload_artifact(artifact_name)
    retained_names = [artifact_name, state.artifact_name]
    state = state._replace(artifact_name=artifact_name, sequence=sequence, item_count=item_count, size_bytes=size_bytes)
    _save_index_state(workspace, state)
    artifacts.remove_unreferenced([f"{_ARTIFACT_PREFIX}*"], retained_names)
    return state


def _apply_changes(db: Connection, directory: Path, sequence: int) -> int:
    """Apply the changes after `sequence` to the index in `directory`, and return its item count."""
    index = lexical_documents.open_tantivy_index(directory)
    searcher = index.searcher()
    with lexical_documents.create_writer(index) as writer:
        for changed_keys in _stream_changed_keys(db, searcher, sequence):
            lexical_documents.replace_documents(db, writer, changed_keys)
    index.reload()
    return index.searcher().num_docs
