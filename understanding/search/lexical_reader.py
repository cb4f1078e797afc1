"""Keeps a process's view of the lexical index current: the published directory, and the later changes in memory."""

import logging
import threading
from collections.abc import Set
from typing import NamedTuple

from sqlalchemy import Connection
from tantivy import Searcher

from understanding.errors import Outage
from understanding.search import lexical_documents
from understanding.search.lexical_documents import ProfileKeys, compute_item_key
from understanding.search.lexical_index import IndexState, load_index_state, remove_outdated_copies
from understanding.store import changes
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

_LOADED_INDEX_NAME = "lexical terms"
"""The key in `Workspace.loaded_indexes`. It must not be the name of a vector space."""


class IndexPart(NamedTuple):
    """A snapshot of one Tantivy index."""

    searcher: Searcher
    outdated_item_keys: Set[int] = frozenset()
    """The items whose documents in this part must be ignored."""


class LexicalReader:
    """One published index and the changes after it. Thread-safe."""

    def __init__(self, workspace: Workspace, state: IndexState) -> None:
        self.state = state
        self._lock = threading.Lock()
        self._sequence = 0
        directory = None
        if state.artifact_name:
            remove_outdated_copies(workspace, state)
            try:
                directory = workspace.artifacts.fetch_artifact(state.artifact_name)
                self._sequence = state.sequence
            except Outage as error:
                log.warning("Indexing every item in memory, because the lexical index is unavailable: %s", error)
        self._published_part = IndexPart(lexical_documents.open_tantivy_index(directory).searcher())
        self._recent_index = lexical_documents.open_tantivy_index(None)
        self._recent_keys: ProfileKeys = {}
        """The items that differ from their published documents."""

    def load_parts(self, db: Connection) -> list[IndexPart]:
        """Index the changes that `db` sees and this reader lacks, and return the parts that together cover them."""
        last_sequence = changes.get_last_sequence(db)
        with self._lock:
            if last_sequence > self._sequence:
                self._apply_changes(db)
                self._sequence = last_sequence
            return [self._published_part, IndexPart(self._recent_index.searcher())]

    def _apply_changes(self, db: Connection) -> None:
        changed_keys: ProfileKeys = {}
        for profile_keys in lexical_documents.stream_profile_keys(db, self._sequence):
            published_keys = lexical_documents.find_indexed_keys(self._published_part.searcher, profile_keys)
            for item_id, key in profile_keys.items():
                is_current = (
                    self._recent_keys[item_id] == key if item_id in self._recent_keys else key in published_keys
                )
                if not is_current:
                    changed_keys[item_id] = key
        if not changed_keys:
            return
        with lexical_documents.create_writer(self._recent_index) as writer:
            lexical_documents.replace_documents(db, writer, changed_keys)
        self._recent_index.reload()
        self._recent_keys |= changed_keys
        # A new set, because running searches still read the previous one.
        outdated_item_keys = {*self._published_part.outdated_item_keys, *map(compute_item_key, changed_keys)}
        self._published_part = self._published_part._replace(outdated_item_keys=outdated_item_keys)


def load_index_parts(db: Connection, workspace: Workspace) -> list[IndexPart]:
    """Return the index parts that have one current document for every visible item that `db` sees."""
    state = load_index_state(db)
    reader = workspace.loaded_indexes.get(_LOADED_INDEX_NAME)
    if reader is None or reader.state != state:
        reader = LexicalReader(workspace, state)
        workspace.loaded_indexes[_LOADED_INDEX_NAME] = reader
    return reader.load_parts(db)
