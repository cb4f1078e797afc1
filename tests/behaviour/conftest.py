"""Fixtures that fill a store with finished items and with events, without running any model."""

import numpy as np
import pytest

from content_models.vectors import l2_normalize
from understanding.services import events
from understanding.store import profiles, vectors
from understanding.store.workspace import Workspace


@pytest.fixture
def store_items(harness):
    """A function that ingests feed rows and marks them as done. A row's `vector` becomes its text vector."""

    def store_rows(rows, source=None):
        harness.ingest_content(
            [{key: value for key, value in row.items() if key != "vector"} for row in rows], source=source
        )
        item_ids = [f"{source}:{row['id']}" if source else row["id"] for row in rows]
        new_vectors = [
            (item_id, vectors.Vector("text", "test", l2_normalize(np.array(row["vector"], float))))
            for item_id, row in zip(item_ids, rows, strict=True)
            if "vector" in row
        ]
        with Workspace().begin_write() as db:
            pending_profiles = list(profiles.load_stored_profiles(db, item_ids))
            profiles.save_profiles(db, [profile.model_copy(update={"state": "done"}) for profile in pending_profiles])
            vectors.replace_vectors(db, "text", "test", item_ids, set(), new_vectors)
            vectors.set_serving_version(db, "text", "test")

    return store_rows


@pytest.fixture
def load_events(harness):
    """A function that loads event rows under a file name, and updates the rates and the recall index."""

    def load_rows(rows, name="events.jsonl"):
        report = events.ingest_events(Workspace(), [harness.write_file(name, rows)])
        assert not report.errors
        events.update_rates(Workspace())

    return load_rows
