"""Duplicate groups in the results of `search` and `similar`, and the fusion of a result's signals."""

import numpy as np
import pytest

from understanding.components.duplicates.stage import Duplicates
from understanding.search.text import compute_score
from understanding.store import vectors
from understanding.store.vectors import Vector
from understanding.store.workspace import Workspace

COPY_COUNT = 25
"""More than the first round of the ranking holds."""
COPIES = [
    {
        "id": f"copy{number}",
        "title": "跨江大桥下周起封闭检修四十天",
        "author": f"站{number}",
        "published_at": f"2026-01-{28 - number:02}",
    }
    for number in range(COPY_COUNT)
]
CANONICAL_ID = COPIES[-1]["id"]


class TextDuplicates(Duplicates):
    """Needs no stage that runs a model."""

    uses = ()


@pytest.fixture
def store(harness):
    """The copies and two other items. Their vectors are at angles of 0, 0.5 and 1 radians."""
    harness.stages = [TextDuplicates]
    harness.ingest_content([*COPIES, {"id": "near", "title": "大桥夜景"}, {"id": "far", "title": "菜价"}])
    harness.process_pending()
    angles = {row["id"]: 0 for row in COPIES} | {"near": 0.5, "far": 1}
    new_vectors = [
        (item_id, Vector("text", "test", np.array([np.cos(angle), np.sin(angle)]))) for item_id, angle in angles.items()
    ]
    with Workspace().begin_write() as db:
        vectors.replace_vectors(db, "text", "test", angles, set(), new_vectors)
        vectors.set_serving_version(db, "text", "test")
    return harness.store


def list_ids(matches):
    return [match.id for match in matches]


def test_search_gives_one_member_of_a_group_that_passes_the_filter(store):
    assert list_ids(store.search("大桥检修")) == [CANONICAL_ID, "near"]
    assert list_ids(store.search("大桥检修", author="站3")) == ["copy3"]


def test_similar_gives_one_member_of_a_group_and_none_of_its_own(store):
    assert list_ids(store.similar("far")) == ["near", CANONICAL_ID]
    assert list_ids(store.similar("copy3")) == ["near", "far"]
    assert list_ids(store.similar("copy3", offset=1)) == ["far"]


def test_weakest_exact_match_outranks_the_best_other_match():
    exact_score = compute_score(0.01, 0.1, 0, is_exact_match=True)
    assert exact_score > compute_score(1, 1, 0.999, is_exact_match=False)


def test_match_by_meaning_outranks_a_few_shared_characters():
    semantic_score = compute_score(0, 0.6, 0, is_exact_match=False)
    assert semantic_score > compute_score(0.25, 0.2, 0, is_exact_match=False)
