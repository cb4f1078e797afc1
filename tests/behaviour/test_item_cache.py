"""Tests of how the recommender's cache of items, dates and vectors follows the store's changes."""

import numpy as np
import pytest
from sqlalchemy import event

from understanding.behaviour.item_cache import ItemCache
from understanding.store.workspace import Workspace

pytestmark = pytest.mark.both_databases

CLICKS = [{"user_id": "u", "item_id": "old", "time": 1_700_006_400, "click": 1}]


def build_item(item_id, year, vector=(1, 0)):
    return {"id": item_id, "title": item_id, "published_at": f"{year}-01-01", "vector": vector}


@pytest.fixture
def item_cache(store_items):
    """A cache that has loaded the items `old` and `new`."""
    store_items([build_item("old", 2020), build_item("new", 2022)])
    cache = ItemCache(Workspace())
    with Workspace().begin_read() as db:
        cache.apply_changes(db)
        cache.get_content_index(db)
        cache.get_items(db, ["old", "new"])
    return cache


def test_rate_change_updates_the_item_and_reloads_no_indexed_vector(item_cache, load_events):
    load_events(CLICKS)
    statements = []
    with Workspace().begin_read() as db:
        event.listen(db, "before_cursor_execute", lambda _db, _cursor, statement, *_: statements.append(statement))
        item_cache.apply_changes(db)
        assert not any("FROM vectors" in statement for statement in statements)
        [item] = item_cache.get_items(db, ["old"])
    assert item.profile.behaviour.exposures == 1


def test_edit_that_precedes_a_rate_change_updates_the_vector(item_cache, store_items, load_events):
    store_items([build_item("old", 2020, vector=(0, 1))])
    load_events(CLICKS)
    with Workspace().begin_read() as db:
        item_cache.apply_changes(db)
        index = item_cache.get_content_index(db)
        assert index.get_vectors("text", index.find_rows(db, ["old"])).tolist() == [[0, 1]]


def test_date_order_follows_new_redated_and_purged_items(item_cache, store_items, harness):
    store_items([build_item("old", 2023), build_item("added", 2021), build_item("oldest", 2019)])
    harness.store.delete("new")
    with Workspace().begin_read() as db:
        item_cache.apply_changes(db)
        index = item_cache.get_content_index(db)
        index.find_rows(db, ["unknown"])
    assert index.list_newest_ids(np.inf, 10) == ["old", "added", "oldest"]
