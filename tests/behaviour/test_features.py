"""Tests of the feature file and of `Store.features`, with no click model."""

import json
import time

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from understanding.behaviour.feature_export import export_features
from understanding.store.workspace import Workspace

START_TIME = 1_700_006_400


def build_event(user_id, item_id, seconds, **columns):
    return {"user_id": user_id, "item_id": item_id, "time": START_TIME + seconds, "click": 1, **columns}


@pytest.fixture
def export_rows(tmp_path):
    def export_and_read():
        export_features(Workspace(), tmp_path / "features.parquet")
        return pl.read_parquet(tmp_path / "features.parquet")

    return export_and_read


def test_window_counts_are_as_of_each_impression(load_events, export_rows):
    load_events([build_event(f"user{seconds}", "a", seconds, click=seconds != 60) for seconds in (0, 60, 120, 700)])
    rows = export_rows()
    assert rows["item_exposures_1h"].to_list() == [0, 1, 2, 3]
    assert rows["item_engagements_1h"].to_list() == [0, 1, 1, 2]
    assert rows["item_engagements_10m"].to_list() == [0, 1, 1, 1]


@pytest.mark.both_databases
def test_served_features_equal_those_of_the_next_impression_in_the_file(harness, store_items, load_events, export_rows):
    store_items([{"id": item_id, "title": "标题", "author": "作者", "tags": ["网球"]} for item_id in "abc"])
    load_events(
        [
            build_event(user, "abc"[hours % 3], 3607 * hours, age=30, scene=f"scene{hours}")
            for hours in range(40)
            for user in "uv"
        ]
    )
    served_rows = harness.store.features("u", ["c", "missing", "a"], scene="feed")
    load_events([build_event("u", item_id, 3607 * 39 + 1, scene="feed") for item_id in "ac"], "next.jsonl")
    exported_rows = export_rows().tail(2).reverse().select(served_rows.columns)
    assert served_rows["user_author_showings"].min() > 0
    assert_frame_equal(served_rows.drop("time"), exported_rows.drop("time"))


@pytest.mark.both_databases
def test_content_is_as_of_each_impression(store_items, load_events, export_rows):
    store_items([{"id": "a", "title": "标题", "author": "first"}])
    seconds_before_edit = time.time() - START_TIME
    store_items([{"id": "a", "author": "second"}])
    load_events([build_event(seconds, "a", seconds) for seconds in (0, seconds_before_edit, seconds_before_edit + 600)])
    assert export_rows()["author"].to_list() == ["first", "first", "second"]


def test_demographics_are_as_of_each_impression(harness, load_events, export_rows):
    ages_by_item = {3: 20, 0: None, 1: 20, 2: 21, 4: None}
    load_events([build_event("u", item, item, age=age) for item, age in ages_by_item.items()])
    load_events([{"user_id": "u", "age": 50, "gender": "female"}], "users.jsonl")
    assert export_rows()["age"].to_list() == [20, 20, 21, 20, 20]


def test_schema_does_not_depend_on_the_logged_columns(load_events, export_rows):
    load_events([build_event("u", "a", 0)])
    first_schema = export_rows().schema
    load_events([build_event("v", "a", 1, share=1, watch_s=3, position=2, request_id="r", age=9)], "more.jsonl")
    assert export_rows().schema == first_schema


def test_manifest_describes_the_file(load_events, export_rows, tmp_path):
    load_events([build_event("u", "a", 0), build_event("v", "a", 1)])
    rows = export_rows()
    manifest = json.loads((tmp_path / "features.parquet.manifest.json").read_text())
    assert manifest["rows"] == 2
    assert manifest["labels"] == ["label_click"]
    assert [column["name"] for column in manifest["columns"]] == rows.columns


def test_arm_is_set_only_where_an_arm_served_since_the_start(harness, load_events, export_rows):
    harness.write_settings("[experiment]\nname = 'trial'\nstart = 2023-11-15T00:01:00Z")  # START_TIME + 60
    assignment = harness.store.assignment("u")
    request_ids_by_seconds = {0: assignment.request_id, 60: assignment.request_id, 61: "other", 62: None}
    load_events(
        [
            build_event("u", f"item{seconds}", seconds, request_id=request_id)
            for seconds, request_id in request_ids_by_seconds.items()
        ]
    )
    assert export_rows()["arm"].to_list() == [None, assignment.arm, None, None]
