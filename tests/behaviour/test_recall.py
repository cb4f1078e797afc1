"""Tests of what `recommend` and `rank` return before any model is trained."""

import time

import pytest

from content_models.durations import SECONDS_PER_DAY
from understanding.behaviour.archive import EventArchive
from understanding.settings import load_settings

START_TIME = 1_700_006_400


def build_click(user_id, item_id, seconds=0, **columns):
    return {"user_id": user_id, "item_id": item_id, "time": START_TIME + seconds, "click": 1, **columns}


def list_ids(matches):
    return [match.id for match in matches]


def build_items(*item_ids):
    return [{"id": item_id, "title": item_id} for item_id in item_ids]


@pytest.mark.both_databases
def test_item_that_follows_the_last_click_beats_a_more_popular_one(harness, store_items, load_events):
    store_items(build_items("part1", "part2", "hit"))
    rows = [build_click(f"reader{number}", f"part{part}", part) for number in range(20) for part in (1, 2)]
    rows += [build_click(f"other{number}", "hit") for number in range(40)]
    load_events([*rows, build_click("fan", "part1")])
    assert list_ids(harness.store.recommend("fan")) == ["part2", "hit"]
    assert harness.store.recommend("fan")[0].reason == "often chosen right after what you chose last"
    assert harness.store.recommend("newcomer")[0].id == "hit"


def test_trending_item_beats_one_with_more_clicks_in_total(harness, store_items, load_events):
    store_items(build_items(*(f"day{day}" for day in range(6))))
    load_events(
        [
            build_click(f"{day}-{number}", f"day{day}", day * SECONDS_PER_DAY + 600 * number)
            for day in range(6)
            for number in range(100 - 10 * day)
        ]
    )
    first_item = harness.store.recommend("newcomer")[0]
    assert first_item.id == "day5"
    assert first_item.reason == "trending in the last minutes"


def test_future_event_does_not_move_the_windows_and_is_in_its_users_history(harness, store_items, load_events):
    store_items(build_items("trending", "future"))
    future_click = build_click("user", "future", time=time.time() + SECONDS_PER_DAY / 2)
    load_events([build_click("other", "trending"), future_click])
    recommendations = harness.store.recommend("user")
    assert [(item.id, item.reason) for item in recommendations] == [("trending", "trending in the last minutes")]


def test_newest_item_comes_first_without_events(harness, store_items):
    harness.write_settings("probe_share = 0")
    store_items([{"id": str(year), "title": "新闻", "published_at": f"{year}-01-01"} for year in (2021, 2023, 2022)])
    assert list_ids(harness.store.recommend("newcomer")) == ["2023", "2022", "2021"]


@pytest.mark.parametrize(
    ("action", "expected_ids"), [("like", ["similar", "other"]), ("dislike", ["other", "similar"])]
)
def test_rank_without_a_model_follows_the_feedback_on_similar_items(
    harness, store_items, load_events, action, expected_ids
):
    vectors_by_id = {"seen": [1, 0], "similar": [1, 0.1], "other": [0, 1]}
    store_items([{"id": item_id, "title": item_id, "vector": vector} for item_id, vector in vectors_by_id.items()])
    load_events([build_click("user", "seen", **{action: 1})])
    assert list_ids(harness.store.rank("user", expected_ids[::-1])) == expected_ids


def test_skipped_item_returns_after_history_days_and_a_clicked_one_does_not(harness, store_items, load_events):
    harness.write_settings("history_days = 1")
    store_items(build_items("clicked", "skipped", "skipped today"))
    skips = [build_click("user", "skipped", click=0), build_click("user", "skipped today", SECONDS_PER_DAY, click=0)]
    load_events([build_click("user", "clicked"), *skips])
    assert list_ids(harness.store.recommend("user")) == ["skipped"]


@pytest.mark.both_databases
def test_filter_finds_an_item_that_no_source_retrieves(harness, store_items):
    store_items([{"id": str(number), "title": "新闻", "published_at": "2023-01-01"} for number in range(80)])
    store_items([{"id": "old", "title": "旧闻", "published_at": "2020-01-01"}], source="archive")
    assert list_ids(harness.store.recommend("newcomer", source="archive")) == ["archive:old"]


def test_missing_index_is_rebuilt_and_replaces_the_released_history_file(harness, store_items, load_events):
    store_items(build_items("seen", "unseen"))
    load_events([build_click("user", "seen")])
    archive = EventArchive(load_settings())
    archive.recall_index_path.rename(archive.directory / "history.parquet")
    assert list_ids(harness.store.recommend("user")) == ["unseen"]
    assert not (archive.directory / "history.parquet").exists()
