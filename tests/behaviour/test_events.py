"""Tests of event ingestion, and of the rates and experiment reports that are computed from the stored events."""

import random
from datetime import UTC, datetime

import polars as pl
import pytest

from support import parse_json_lines, run_cli
from understanding.behaviour.archive import EventArchive
from understanding.behaviour.experiment import assign_arm, compare_arms
from understanding.services import events
from understanding.services.takedowns import take_down_items
from understanding.settings import load_settings
from understanding.store.workspace import Workspace

pytestmark = pytest.mark.both_databases

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp()
LONG_ID = "7301234567890123456"
EQUIVALENT_FILES = {
    "wide.csv": "user_id,item_id,time,click,share,watch_s\n"
    f"007,{LONG_ID},2026-03-01T12:00:00Z,1,1,2.5\n008,b,2026-03-01 12:00:00,0,,\n",
    "excel.csv": "行为日志\n\n用户ID;内容ID;时间;是否点击;转发;观看时长\n"
    f"007;{LONG_ID};2026年3月1日 12:00;是;是;2.5\n008;b;2026/3/1 12:00;否;否;\n".encode("gbk"),
    "kuai.tsv": "user_id\tvideo_id\tdate\ttime_ms\tis_click\tis_forward\tplay_time_ms\n"
    f"007\t{LONG_ID}\t20260301\t{NOON:.0f}000\t1\t1\t2500\n008\tb\t20260301\t{NOON:.0f}000\t0\t0\t\n",
    "lists.jsonl": [
        {"userId": "007", "itemId": int(LONG_ID), "timestamp": NOON, "actions": ["Click", "分享"], "watch_s": 2.5},
        {"userId": "008", "itemId": "b", "timestamp": NOON, "actions": []},
    ],
    "long.csv": f"user,item,time,action,watch_s\n007,{LONG_ID},2026-03-01T12:00:09Z,share,\n"
    f"007,{LONG_ID},2026-03-01T12:00:00Z,impression,\n007,{LONG_ID},2026-03-01T20:00:02+08:00,click,2.5\n"
    "008,b,2026-03-01T12:00:00Z,曝光,\n",
}
ERROR_BY_INVALID_ROW = {
    "u,b,2026-03-01,maybe,": "neither true nor false",
    ",c,2026-03-01,1,": "no `user_id`",
    "u,d,,1,": "no `time`",
    "u,e,2999-01-01,1,": "in the future",
    "u,7.30123E+18,2026-03-01,1,": "rounded",
    "u,,2026-03-01,1,": "no `item_id`",
}


def ingest_event_file(harness, file_name, content):
    return events.ingest_events(Workspace(harness.home), [harness.write_file(file_name, content)])


def read_impressions(*columns):
    return EventArchive(load_settings()).scan_impressions().select(columns).collect().rows()


@pytest.mark.parametrize("file_name", EQUIVALENT_FILES)
def test_equivalent_files_store_the_same_impressions_once(harness, file_name):
    report = ingest_event_file(harness, file_name, EQUIVALENT_FILES[file_name])
    repeat_report = ingest_event_file(harness, f"repeat-{file_name}", EQUIVALENT_FILES[file_name])
    assert report.errors == []
    assert report.counts["new"] == 2
    assert repeat_report.counts["new"] == 0
    assert read_impressions("user", "item", "time", "click", "share", "watch_s") == [
        ("007", LONG_ID, NOON, True, True, 2.5),
        ("008", "b", NOON, False, False, None),
    ]


def test_invalid_rows_are_reported_and_the_valid_row_is_stored(harness):
    lines = ["user_id,item_id,time,click,gender", "u,a,2026-03-01,1,", *ERROR_BY_INVALID_ROW]
    run_cli("events", harness.write_file("events.csv", "\n".join(lines)), "--source", "partner", expected_status=3)
    assert read_impressions("item") == [("partner:a",)]
    errors = parse_json_lines(run_cli("errors", "--json").stdout)
    assert [error["line"] for error in errors] == list(range(3, 9))
    for error, expected_fragment in zip(errors, ERROR_BY_INVALID_ROW.values(), strict=True):
        assert expected_fragment in error["message"]

    # A retry must not read the event file as a feed of items.
    run_cli("retry")
    assert harness.get_titles() == {}


def test_invalid_age_or_gender_keeps_the_event(harness, caplog):
    content = "user_id,item_id,time,click,age,gender\nu,a,2026-03-01,1,999,F\nv,a,2026-03-01,1,30,2\n"
    report = ingest_event_file(harness, "events.csv", content)
    assert report.errors == []
    assert read_impressions("click", "age", "gender") == [(True, None, "female"), (True, 30, None)]
    assert "line 2: age: '999' is not an age" in caplog.text


def test_event_file_without_an_item_column_is_not_read_as_a_user_file(harness):
    report = ingest_event_file(harness, "events.csv", "user_id,note_id,time,click,age\nu,a,2026-03-01,1,30\n")
    [error] = report.errors
    assert "no `item_id`; the headers seen are user_id, note_id" in error.message


@pytest.fixture
def rated_harness(harness):
    """A workspace whose rates were computed before its items were ingested.

    The first 15 users are women of 55, and the others are men of 25. An item is clicked by its first users.
    """
    counts_by_item = {"frequent": (300, 90), "rare": (300, 15), "average": (300, 45), "single": (1, 1)}
    event_rows = [
        {
            "user_id": user_index,
            "item_id": item_id,
            "time": NOON,
            "scene": "feed" if user_index % 3 else "related",
            "click": user_index < click_count,
        }
        for item_id, (impression_count, click_count) in counts_by_item.items()
        for user_index in range(impression_count)
    ]
    user_lines = [f"{index},50-60,女" if index < 15 else f"{index},25,M" for index in range(300)]
    ingest_event_file(harness, "events.jsonl", event_rows)
    ingest_event_file(harness, "users.csv", "\n".join(["id,年龄,性别", *user_lines]))
    events.update_rates(Workspace())
    harness.ingest_content([{"id": item_id, "title": item_id} for item_id in counts_by_item])
    return harness


def test_profile_has_the_raw_rates_overall_and_by_scene(rated_harness):
    behaviour = rated_harness.store.get("frequent").behaviour
    assert behaviour.exposures == 300
    assert behaviour.rates["click"].raw == 0.3
    assert behaviour.scenes["related"].exposures == 100
    assert "like" not in behaviour.rates


def test_rate_of_an_item_with_few_impressions_shrinks_towards_the_mean(rated_harness):
    profiles = rated_harness.store.get_many(["frequent", "rare", "single"])
    frequent_rate, rare_rate, single_rate = (profile.behaviour.rates["click"] for profile in profiles)
    assert frequent_rate.confidence > 0.9
    assert single_rate.confidence < 0.2
    assert rare_rate.value < single_rate.value < frequent_rate.value
    assert frequent_rate.value < frequent_rate.raw


def test_demographic_rates_count_only_the_users_who_acted(rated_harness):
    frequent_rates, rare_rates = (
        profile.behaviour.rates for profile in rated_harness.store.get_many(["frequent", "rare"])
    )
    assert rare_rates["age"].raw == 55
    assert rare_rates["female"].raw == 1
    assert frequent_rates["age"].raw == 30


def test_parquet_export_includes_the_rates(rated_harness, tmp_path):
    output_path = tmp_path / "profiles.parquet"
    run_cli("export", "--out", output_path)
    behaviour_column = pl.read_parquet(output_path).filter(id="frequent")["behaviour"]
    assert behaviour_column.struct.field("exposures").item() == 300


def test_purged_item_gets_no_rates_from_later_events(rated_harness):
    workspace = Workspace()
    take_down_items(workspace, ["frequent"], purge=True)
    late_event = {"user_id": "other", "item_id": "frequent", "time": NOON, "click": True}
    ingest_event_file(rated_harness, "late.jsonl", [late_event])
    events.update_rates(workspace)
    with workspace.begin_read() as db:
        rated_ids = db.exec_driver_sql("SELECT item_id FROM rates ORDER BY 1").scalars().all()
    assert rated_ids == ["average", "rare", "single"]


def generate_experiment_events(experiment):
    """Return ten impressions for each of 2,000 users, with a click rate of 0.2 in arm a and 0.25 in arm b.

    A user likes either all items or none, independently of the arm, so ten impressions are as informative as one.
    """
    rng = random.Random(0)
    rows = []
    for user_index in range(2000):
        user_id = f"u{user_index}"
        click_count = 3 if assign_arm(experiment, user_id) == "b" and user_index % 2 == 0 else 2
        likes_all_items = rng.random() < 0.5
        rows += [
            {"user_id": user_id, "item_id": index, "time": NOON, "click": index < click_count, "like": likes_all_items}
            for index in range(10)
        ]
    return rows


def test_experiment_report_finds_only_the_real_difference(harness):
    harness.write_settings("[experiment]\nname = 'trial'\nversions = [1, 1]\nstart = 2026-03-01T00:00:00Z\n")
    rows = generate_experiment_events(load_settings().experiment)
    rows_before_start = [row | {"time": NOON - 86_400, "click": True} for row in rows[:5000]]
    ingest_event_file(harness, "events.jsonl", [*rows, *rows_before_start])

    click_comparison, like_comparison = compare_arms(load_settings()).comparisons
    assert click_comparison.a == pytest.approx(0.2)
    assert click_comparison.low > 0
    assert click_comparison.low < 0.05 < click_comparison.high
    assert like_comparison.low < 0 < like_comparison.high
    expected_width = 2 * 1.96 * (0.25 / 1000 + 0.25 / 1000) ** 0.5  # one Bernoulli draw for each user
    assert like_comparison.high - like_comparison.low == pytest.approx(expected_width, rel=0.03)
    printed_comparisons = parse_json_lines(run_cli("experiment", "--json").stdout)
    assert printed_comparisons[0].pop("sample_ratio_p") > 0.01
    assert printed_comparisons[0].pop("has_request_ids") is False
    assert printed_comparisons[0] == pytest.approx(click_comparison._asdict())
