"""Serves the features of the training file for a user and candidate items."""

import threading
from collections.abc import Sequence
from functools import lru_cache, partial

import polars as pl

from understanding.behaviour.feature_rows import FeatureBuilder
from understanding.behaviour.recall_files import RecallIndexReader
from understanding.behaviour.users import UserContext
from understanding.store import models
from understanding.store.filters import Filter
from understanding.store.schema import profiles
from understanding.store.sql import select_by_keys
from understanding.store.workspace import Workspace

MAX_LOADED_BUILDERS = 3
"""One for each arm of an experiment, and one for the active version."""


class FeatureServer:
    """Keeps the `FeatureBuilder` of the last used click model versions loaded between requests. Thread-safe."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._lock = threading.Lock()
        self._recall_index = RecallIndexReader(workspace)
        self._get_builder = lru_cache(MAX_LOADED_BUILDERS)(partial(FeatureBuilder, workspace.settings))

    def build_rows(
        self, user: UserContext, device: str | None, item_ids: Sequence[str], version_number: int | None
    ) -> pl.DataFrame:
        """Return a row for each distinct visible item of `item_ids`, in order. None selects the active version."""
        with self._lock, self.workspace.begin_read() as db:
            builder = self._get_builder(models.get_version(db, self.workspace.settings, "clicks", version_number))
            stored_rows = select_by_keys(db, Filter().select_ids(), profiles.c.item_id, item_ids)
            stored_ids = {item_id for (item_id,) in stored_rows}
            visible_ids = [item_id for item_id in dict.fromkeys(item_ids) if item_id in stored_ids]
            return builder.build_current_rows(db, user, device, visible_ids, self._recall_index.get_snapshot())
