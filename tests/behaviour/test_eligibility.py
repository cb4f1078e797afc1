"""Stale and local items in recommendations, pools, probing, the change feed, Redis and the backtest."""

import io
import time
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from content_models.durations import SECONDS_PER_DAY, SECONDS_PER_HOUR
from support import parse_json_lines
from understanding.behaviour.archive import EventArchive
from understanding.errors import UserError
from understanding.profile import Timeliness
from understanding.services import events
from understanding.services.export.redis_publisher import publish_to_redis
from understanding.store import profiles
from understanding.store.workspace import Workspace
from understanding.taxonomy.regions import build_region

POOL_SETTINGS = "probe_share = 0.5\npools.best = {rank_by = 'click'}\n"


def restrict_items(item_ids, *, stale_at=None, local_code=None):
    with Workspace().begin_write() as db:
        item_profiles = list(profiles.load_stored_profiles(db, item_ids))
        for profile in item_profiles:
            if stale_at:
                profile.timeliness = Timeliness(ttl_class="hours", stale_at=datetime.fromtimestamp(stale_at, UTC))
            if local_code:
                profile.regions = [build_region(local_code, 1, local=True)]
        profiles.save_profiles(db, item_profiles)


def build_clicks(item_ids, click_time, user_count=3):
    return [
        {"user_id": f"reader{user_index}", "item_id": item_id, "time": click_time, "click": 1}
        for user_index in range(user_count)
        for item_id in item_ids
    ]


def get_ids(items):
    return {item.id for item in items}


@pytest.fixture
def pass_a_day(monkeypatch):
    current_clock = time.time
    return lambda: monkeypatch.setattr(time, "time", lambda: current_clock() + SECONDS_PER_DAY)


@pytest.fixture
def store(harness, store_items, load_events):
    """Three similar items that were clicked: `alert` goes stale in an hour, and `notice` is local to Yuhang."""
    harness.write_settings(POOL_SETTINGS)
    item_ids = ["alert", "notice", "essay"]
    store_items([{"id": item_id, "title": item_id, "vector": [9, index]} for index, item_id in enumerate(item_ids)])
    restrict_items(["alert"], stale_at=time.time() + SECONDS_PER_HOUR)
    restrict_items(["notice"], local_code="330110")
    load_events(build_clicks(item_ids, time.time() - 60))
    events.update_pools(Workspace())
    return harness.store


@pytest.mark.both_databases
def test_item_goes_stale_on_time_and_writes_one_change(harness, store, pass_a_day):
    cursor = store.changes().cursor
    before_time = time.time()
    assert get_ids(store.recommend("viewer")) == {"alert", "essay"}
    assert get_ids(store.pool("best")) == {"alert", "notice", "essay"}

    pass_a_day()

    assert get_ids(store.recommend("viewer", clicked_ids=["notice"])) == {"essay"}
    assert get_ids(store.pool("best")) == {"notice", "essay"}
    assert get_ids(store.probe_queue(1000)) == {"notice", "essay"}
    assert get_ids(store.query(stale=True)) == {"alert"}
    assert get_ids(store.query(local=True)) == {"notice"}
    assert "alert" in get_ids(store.similar("essay"))
    assert [(change.id, change.profile) for change in store.changes(cursor, stale=False).changes] == [("alert", None)]
    page = store.changes(cursor)
    assert [change.profile.timeliness.stale for change in page.changes] == [True]
    assert store.changes(page.cursor).changes == []
    assert get_ids(store.query(pool="best")) == {"notice", "essay"}
    output = io.BytesIO()
    store.export(output, as_of=datetime.fromtimestamp(before_time + 1, UTC), stale=False)
    assert len(parse_json_lines(output.getvalue().decode())) == 3


def test_pin_does_not_serve_a_stale_or_local_item(harness, store, pass_a_day):
    harness.write_settings("rules = [{action = 'pin', item = ['alert', 'notice']}]")
    pass_a_day()
    assert get_ids(store.recommend("viewer")) == {"essay"}


@pytest.mark.parametrize(
    ("region", "is_shown"),
    [
        ("余杭", True),
        ("杭州", True),
        (["上海", "浙江"], True),
        ("*", True),
        ("上城区", False),
        ("CN", False),
        ("", False),
    ],
)
def test_local_item_reaches_only_users_in_its_region(store, region, is_shown):
    assert get_ids(store.recommend("viewer", region=region)) == {"alert", "essay"} | ({"notice"} if is_shown else set())


def test_region_comes_from_the_request_an_event_a_file_or_the_settings(harness, store, load_events):
    def sees_notice(user_id, **options):
        return "notice" in get_ids(store.recommend(user_id, **options))

    regions_by_user = {"li": "浙江 杭州", "wang": "沪", "guest": "余杭"}
    load_events([{"user_id": user_id, "地区": region} for user_id, region in regions_by_user.items()], "users.jsonl")
    assert not sees_notice("guest")
    assert sees_notice("li")
    assert not sees_notice("li", region="北京")
    assert not sees_notice("wang")
    store.record_events([{"user_id": "zhao", "region": 330110}])
    assert sees_notice("zhao")
    harness.write_settings("default_region = '余杭'")
    assert sees_notice("stranger")
    assert not sees_notice("wang")
    harness.write_settings("")
    store.delete_users(["li"])
    assert EventArchive(Workspace().settings).read_users()["user"].to_list().count("li") == 0
    with pytest.raises(UserError, match="'华东' is not a region"):
        store.recommend("li", region="华东")


def test_users_keep_their_age_beside_an_unknown_region_and_in_a_file_with_no_regions(store, load_events):
    load_events([{"user_id": "li", "age": 30, "region": "us-east-1"}], "users.jsonl")
    archive = EventArchive(Workspace().settings)
    pl.read_parquet(archive.users_path).drop("region").write_parquet(archive.users_path)
    assert archive.read_users().rows() == [("li", 30, None, None)]


def test_redis_lists_omit_stale_items_and_have_local_ones_by_region(harness, store, redis_server, pass_a_day):
    def read_ids(key):
        return {item_id.decode() for item_id in redis_server.client.zrange(f"eligibility:{key}", 0, -1)}

    harness.write_settings(f"{POOL_SETTINGS}redis_url = '{redis_server.url}'\nredis_prefix = 'eligibility'")
    publish_to_redis(Workspace())
    assert read_ids("pool:best") == read_ids("trending:1d") == {"alert", "essay"}
    assert read_ids("neighbours:essay") == {"alert"}
    assert read_ids("local:330110") == read_ids("local:330100") == {"notice"}
    assert read_ids("local:330102") == set()

    pass_a_day()
    publish_to_redis(Workspace())

    assert read_ids("pool:best") == read_ids("trending:1d") == read_ids("neighbours:alert") == {"essay"}
    assert read_ids("neighbours:essay") == set()
    assert (
        redis_server.client.hget("eligibility:item:alert", "profile").decode() == store.get("alert").model_dump_json()
    )


def test_archive_of_stale_items_does_not_crowd_out_the_lasting_ones(harness, store_items, load_events):
    rng = np.random.default_rng(0)
    stale_ids = [f"news{index}" for index in range(700)]
    lasting_ids = [f"essay{index}" for index in range(10)]
    rows = [{"id": item_id, "published_at": "2020-01-01", "vector": [4, 1 + rng.random()]} for item_id in lasting_ids]
    rows += [{"id": item_id, "published_at": "2021-01-01", "vector": [4, -rng.random()]} for item_id in stale_ids]
    store_items([row | {"title": "标题"} for row in rows])
    restrict_items(stale_ids, stale_at=datetime(2021, 1, 4, tzinfo=UTC).timestamp())
    load_events(build_clicks(stale_ids, time.time() - 60, user_count=1))
    recommendations = harness.store.recommend("viewer", clicked_ids=["news0"])
    assert get_ids(recommendations) == set(lasting_ids)
    assert all(item.reason.startswith("like") for item in recommendations)


@pytest.mark.parametrize(("lifetime_s", "expected_hit_rate"), [(SECONDS_PER_DAY, 1), (1, 0)])
def test_backtest_judges_staleness_at_the_replayed_time(
    harness, store_items, load_events, lifetime_s, expected_hit_rate
):
    start_time = 1_700_006_400
    store_items([{"id": "news", "title": "标题", "published_at": start_time}])
    restrict_items(["news"], stale_at=start_time + lifetime_s)
    load_events(
        [{"user_id": index, "item_id": "news", "time": start_time + 600 * index, "click": 1} for index in range(1, 41)]
    )
    report = harness.store.backtest()
    assert {metrics.hit_rate for metrics in report.methods.values()} == {expected_hit_rate}
    assert harness.store.recommend("viewer") == []


def test_shared_redis_lists_have_local_items_if_every_region_is_the_default(harness, store, redis_server):
    harness.write_settings(
        f"{POOL_SETTINGS}redis_url = '{redis_server.url}'\nredis_prefix = 'all'\ndefault_region = '*'"
    )
    publish_to_redis(Workspace())
    assert b"notice" in redis_server.client.zrange("all:pool:best", 0, -1)
    assert b"notice" in redis_server.client.zrange("all:neighbours:essay", 0, -1)
