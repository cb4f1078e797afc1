"""The FAISS index, compared with an exhaustive search."""

import shutil

import numpy as np
import pytest

from understanding.errors import Outage
from understanding.store import vector_index, vectors
from understanding.store.vectors import Vector
from understanding.store.workspace import Workspace

pytestmark = pytest.mark.both_databases

CLUSTER_COUNT = 40
VECTOR_WIDTH = 32
CLUSTER_CENTRES = np.random.default_rng(0).normal(size=(CLUSTER_COUNT, VECTOR_WIDTH))
NEIGHBOUR_COUNT = 10
QUERY_COUNT = 30
MIN_RECALL = 0.95


@pytest.fixture(autouse=True)
def small_index_threshold(monkeypatch):
    monkeypatch.setattr(vector_index, "MIN_UNINDEXED_VECTORS", 500)


def add_clustered_items(store, numbers, seed):
    """Add or replace an item with a random clustered vector for each number. One in 100 has the source `rare`."""
    sources = {number: "rare" if number % 100 == 0 else "common" for number in numbers}
    for source in ("rare", "common"):
        store.submit([{"id": str(number), "title": "题"} for number in numbers if sources[number] == source], source)
    item_ids = [f"{source}:{number}" for number, source in sources.items()]
    rng = np.random.default_rng(seed)
    centres = CLUSTER_CENTRES[rng.integers(CLUSTER_COUNT, size=len(item_ids))]
    matrix = centres + 0.7 * rng.normal(size=centres.shape)
    new_vectors = [
        (item_id, Vector("text", "test", values / np.linalg.norm(values)))
        for item_id, values in zip(item_ids, matrix, strict=True)
    ]
    with Workspace().begin_write() as db:
        vectors.replace_vectors(db, "text", "test", item_ids, set(), new_vectors)
        vectors.set_serving_version(db, "text", "test")


def compute_recall(store, **filters):
    """Return the mean share of the exact nearest neighbours that `Store.similar` returns."""
    item_ids, matrix, _ = store.embeddings()
    is_allowed = np.isin(item_ids, store.embeddings(**filters).ids)
    recalls = []
    for query_index in range(0, len(item_ids), len(item_ids) // QUERY_COUNT):
        ranking = np.argsort(-(matrix @ matrix[query_index]))
        expected_ids = [item_ids[index] for index in ranking if is_allowed[index] and index != query_index]
        actual_ids = [match.id for match in store.similar(item_ids[query_index], NEIGHBOUR_COUNT, **filters)]
        assert len(actual_ids) == NEIGHBOUR_COUNT
        recalls.append(len(set(actual_ids) & set(expected_ids[:NEIGHBOUR_COUNT])) / NEIGHBOUR_COUNT)
    return np.mean(recalls)


@pytest.mark.sqlite_only
def test_search_keeps_its_recall_as_items_are_indexed_edited_and_deleted(harness):
    store = harness.store
    workspace = Workspace()

    # Without an index, the search is exact.
    add_clustered_items(store, range(1500), seed=1)
    assert compute_recall(store) == 1

    assert vector_index.update_indexes(workspace) == ["Index of text: 1,500 vectors"]
    assert vector_index.update_indexes(workspace) == []
    assert compute_recall(store) >= MIN_RECALL

    # 200 edits, 200 new items and 50 deletions take effect before the index is updated.
    add_clustered_items(store, range(1300, 1700), seed=2)
    deleted_ids = {match.id for match in store.similar("common:1", 60)[:50]}
    for item_id in deleted_ids:
        store.delete(item_id)
    assert vector_index.update_indexes(workspace) == []
    assert deleted_ids.isdisjoint(match.id for match in store.similar("common:1"))
    assert compute_recall(store) >= MIN_RECALL
    assert compute_recall(store, source="rare") >= MIN_RECALL
    assert compute_recall(store, source="common") >= MIN_RECALL

    # 300 more items make an update due.
    add_clustered_items(store, range(1700, 2000), seed=3)
    assert vector_index.update_indexes(workspace) == ["Index of text: 1,950 vectors"]
    assert compute_recall(store) >= MIN_RECALL


def test_missing_index_file_is_an_outage_until_the_index_is_rebuilt(harness):
    add_clustered_items(harness.store, range(500), seed=1)
    vector_index.update_indexes(Workspace())
    shutil.rmtree(harness.home / "indexes")
    with pytest.raises(Outage, match="run `understanding index`"):
        harness.store.similar("common:1")
    vector_index.update_indexes(Workspace(), rebuild=True)
    assert compute_recall(harness.store) >= MIN_RECALL
