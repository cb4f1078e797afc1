"""Picture scores as the store changes. The vectors have two components, so no model runs."""

from unittest import mock

import numpy as np
import pytest

from content_models.vision.image_text import siglip
from understanding.search import vector_scores
from understanding.search.ranking import FIRST_ROUND_SIZE
from understanding.store import vectors
from understanding.store.vectors import Vector
from understanding.store.workspace import Workspace

VECTORS_BY_ID = {"sunset": np.array([1.0, 0.0]), "harbour": np.array([0.0, 1.0])}
QUERY_VECTOR = np.array([0.07, -0.03])


@pytest.fixture(autouse=True)
def embed_picture_query(monkeypatch):
    embed_function = mock.Mock(return_value=QUERY_VECTOR)
    monkeypatch.setattr(vector_scores, "embed_picture_query", embed_function)
    return embed_function


@pytest.fixture
def store(harness):
    """Two items with a picture vector, and one without."""
    harness.store.submit([{"id": item_id, "title": item_id} for item_id in [*VECTORS_BY_ID, "article"]])
    new_vectors = [(item_id, Vector("picture", siglip.VERSION, values)) for item_id, values in VECTORS_BY_ID.items()]
    with Workspace().begin_write() as db:
        vectors.replace_vectors(db, "picture", siglip.VERSION, [], set(), new_vectors)
        vectors.set_serving_version(db, "picture", siglip.VERSION)
    return harness.store


def test_open_store_updates_the_baseline_margin_after_a_change(harness, store):
    initial_score = store.search("晚霞")[0].score
    harness.store.hide("harbour")
    [match] = store.search("晚霞")
    assert match.score < initial_score
    assert [match] == harness.store.search("晚霞")


@pytest.mark.parametrize("title", ["article", "sunset"])
def test_newest_embeds_no_picture_query(store, embed_picture_query, title):
    assert [match.id for match in store.search(title, sort="newest")] == [title]
    embed_picture_query.assert_not_called()


def test_pictures_are_searched_only_once_the_exact_matches_run_out(store, embed_picture_query):
    store.submit([{"id": f"note {index}", "title": f"晚霞笔记 {index}"} for index in range(FIRST_ROUND_SIZE)])
    first_page = store.search("晚霞", limit=FIRST_ROUND_SIZE)
    embed_picture_query.assert_not_called()
    assert store.search("晚霞", limit=FIRST_ROUND_SIZE + 1)[:-1] == first_page
    assert store.search("晚霞", limit=1, offset=FIRST_ROUND_SIZE)[0].id == "sunset"
