"""Sources whose path or query is a template of a day or an hour."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise, permutations
from pathlib import Path
from zoneinfo import ZoneInfo

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import run_cli
from understanding.errors import InvalidSettingsError, UserError
from understanding.feed import partition_ranges
from understanding.feed.partitions import SourceTemplate
from understanding.services import ingest
from understanding.settings import Settings, SourceSettings, load_settings
from understanding.store.workspace import Workspace

TITLES_BY_DAY = {"2026-01-03": "传闻", "2026-01-04": "辟谣", "2026-01-05": "传闻"}


@pytest.fixture
def harness(harness):
    harness.stages = []
    harness.write_settings(
        f"[sources.wire]\npath = '{harness.feed_directory}/dt={{{{ ds }}}}'\ntimezone = 'Asia/Shanghai'"
    )
    return harness


def write_partition(harness, day, rows):
    return harness.write_file(f"dt={day}/feed.jsonl", rows)


def ingest_range(harness, since, until=None):
    return ingest.ingest_source(harness.create_plan(), "wire", time_range={"since": since, "until": until or since})


def format_past_day(day_count):
    return f"{datetime.now(ZoneInfo('Asia/Shanghai')) - timedelta(days=day_count):%Y-%m-%d}"


@pytest.mark.parametrize("days", list(permutations(TITLES_BY_DAY)))
def test_latest_loaded_partition_wins_in_any_order(harness, days):
    for day_count, day in enumerate(days, 1):
        write_partition(harness, day, [{"id": "1", "title": TITLES_BY_DAY[day]}])
        ingest_range(harness, day)
        assert harness.get_titles() == {"wire:1": TITLES_BY_DAY[max(days[:day_count])]}


def test_partition_start_is_the_default_updated_at(harness):
    rows = [{"id": "1", "title": "甲"}, {"id": "2", "title": "乙", "updated_at": "2026-01-03T09:00Z"}]
    write_partition(harness, "2026-01-03", rows)
    ingest_range(harness, "2026-01-03")
    update_times = [profile.updated_at for profile in harness.store.query()]
    assert update_times == [datetime(2026, 1, 2, 16, tzinfo=UTC), datetime(2026, 1, 3, 9, tzinfo=UTC)]


def test_earlier_partition_does_not_restore_a_deleted_item(harness):
    write_partition(harness, "2026-01-03", [{"id": "1", "title": "传闻"}])
    write_partition(harness, "2026-01-04", [{"id": "1", "deleted": True}])
    ingest_range(harness, "2026-01-04")
    ingest_range(harness, "2026-01-03")
    assert harness.get_titles() == {}


@pytest.mark.parametrize("day_count", [0, 2])
def test_undated_deletion_purges_an_item_dated_in_the_same_partition(harness, day_count):
    day = format_past_day(day_count)
    item_row = {"id": "1", "title": "传闻", "updated_at": f"{day}T00:00:01+08:00"}
    write_partition(harness, day, [item_row])
    ingest_range(harness, day)
    assert harness.get_titles() == {"wire:1": "传闻"}
    write_partition(harness, day, [item_row, {"id": "1", "deleted": True}])
    ingest_range(harness, day)
    assert harness.get_titles() == {}


def test_next_partition_restores_a_deleted_item(harness):
    write_partition(harness, "2026-01-03", [{"id": "1", "deleted": True}])
    write_partition(harness, "2026-01-04", [{"id": "1", "title": "恢复"}])
    ingest_range(harness, "2026-01-03", "2026-01-04")
    assert harness.get_titles() == {"wire:1": "恢复"}


def test_edit_that_precedes_its_item_keeps_the_time_of_its_partition(harness):
    write_partition(harness, "2026-01-03", [{"id": "1", "title": "传闻", "author": "甲"}])
    write_partition(harness, "2026-01-04", [{"id": "1", "author": "乙"}])
    ingest_range(harness, "2026-01-04")
    ingest_range(harness, "2026-01-03")
    profile = harness.store.get("wire:1")
    assert profile.author == "乙"
    assert profile.updated_at == datetime(2026, 1, 3, 16, tzinfo=UTC)


def test_file_given_by_its_path_has_the_time_of_its_partition(harness):
    rumour_path = write_partition(harness, "2026-01-03", [{"id": "1", "title": "传闻"}])
    write_partition(harness, "2026-01-04", [{"id": "1", "title": "辟谣"}])
    ingest_range(harness, "2026-01-04")
    harness.ingest_paths(rumour_path, source="wire")
    assert harness.get_titles() == {"wire:1": "辟谣"}


def test_range_reads_only_its_partitions_and_reports_the_missing_ones(harness, caplog):
    for day in (2, 3, 5, 6):
        write_partition(harness, f"2026-01-0{day}", [{"id": str(day), "title": "标题"}])
    ingest_range(harness, "2026-01-03", "2026-01-05")
    assert list(harness.get_titles()) == ["wire:3", "wire:5"]
    assert "dt=2026-01-04 has no file" in caplog.text


@pytest.mark.parametrize(
    ("since", "until", "expected_cause"),
    [
        ("2026-01-03", "2026-01-04", "the first of 2 is .*dt=2026-01-03"),
        ("2026-01-04", "2026-01-03", "after its end"),
        ("1971-01-01", "2026-01-03", "over 10,000 partitions"),
        ("soon", "2026-01-03", "is not a date"),
    ],
)
def test_range_with_nothing_to_read_is_an_error(harness, since, until, expected_cause):
    with pytest.raises(UserError, match=expected_cause):
        ingest_range(harness, since, until)


def test_first_scheduled_read_has_only_the_current_partition(harness):
    for day_count in (0, 1):
        write_partition(harness, format_past_day(day_count), [{"id": str(day_count), "title": "标题"}])
    for _ in range(2):
        ingest.ingest_source(harness.create_plan(), "wire")
    assert list(harness.get_titles()) == ["wire:0"]


def test_scheduled_read_catches_up_after_a_pause_and_finds_late_files(harness):
    now = datetime.now(UTC)
    partition_ranges.save_progress(Workspace(), "wire", now - timedelta(days=30), now - timedelta(days=5))
    for day_count in (1, 5, 7, 9):
        write_partition(harness, format_past_day(day_count), [{"id": str(day_count), "title": "标题"}])
    ingest.ingest_source(harness.create_plan(), "wire")
    assert list(harness.get_titles()) == ["wire:1", "wire:5", "wire:7"]
    assert len(partition_ranges.list_due_partitions(Workspace(), "wire")) == 4


def test_hourly_query_is_rendered_for_each_partition_and_retried_with_its_time(harness):
    harness.write_settings("""
[sources.wire]
database = "sqlite:///cms.db"
query = '''SELECT id, title FROM posts WHERE at >= '{{ data_interval_start }}' AND at < '{{ data_interval_end }}' '''
partition = "hour"
timezone = "UTC"
""")
    with closing(sqlite3.connect(harness.home / "cms.db", autocommit=True)) as cms:
        cms.execute("CREATE TABLE posts (id, title, at)")
        rows = [(1, None, "2026-01-03 08:30"), (2, "乙", "2026-01-03 23:30"), (3, "丙", "2026-01-04 00:30")]
        cms.executemany("INSERT INTO posts VALUES (?, ?, ?)", rows)
        assert len(ingest_range(harness, "2026-01-03").errors) == 1
        cms.execute("UPDATE posts SET title = '甲' WHERE id = 1")
    ingest.retry_failed_work(harness.create_plan())
    assert {profile.title: profile.updated_at.hour for profile in harness.store.query()} == {"甲": 8, "乙": 23}


def test_bucket_partition_can_be_one_file(harness, tmp_path):
    bucket_url = f"memory://{tmp_path.name}"
    harness.write_settings(f"sources.wire.path = '{bucket_url}/feed-{{{{ ds_nodash }}}}.csv'")
    for day, title in [("20260104", "辟谣"), ("20260103", "传闻")]:
        fsspec.filesystem("memory").pipe_file(f"{bucket_url}/feed-{day}.csv", f"id,title\n1,{title}\n".encode())
        ingest_range(harness, day)
    assert harness.get_titles() == {"wire:1": "辟谣"}


def test_dry_run_previews_a_range(harness):
    write_partition(harness, "2026-01-03", [{"id": "1", "title": "传闻"}])
    options = ["--source", "wire", "--since", "2026-01-03", "--until", "2026-01-03"]
    assert "传闻" in run_cli("run", *options, "--dry-run").stdout


def test_unknown_variable_is_reported_with_the_known_ones(harness):
    harness.write_settings("sources.wire.path = 'feed/{{ date }}'")
    with pytest.raises(UserError, match=r"sources\.wire\.path .*'date' is undefined.*ds_nodash"):
        ingest.ingest_source(harness.create_plan(), "wire")


def test_range_needs_a_template(harness):
    harness.write_settings("sources.wire.path = 'feed'")
    with pytest.raises(UserError, match="needs a template"):
        ingest_range(harness, "2026-01-03")


def test_incremental_query_cannot_be_a_template(harness):
    harness.write_settings("[sources.wire]\nquery = 'SELECT {{ ds }}'\nincremental = true")
    with pytest.raises(InvalidSettingsError, match="cannot be set with a template"):
        load_settings()


def test_array_literal_is_not_a_template():
    assert not SourceSettings(query="SELECT '{{a,b},{c,d}}', '{{a,b}}', '{{1}}'").is_partitioned


@given(
    st.sampled_from(["America/New_York", "America/Havana", "America/Santiago", "Asia/Kolkata", "Australia/Lord_Howe"]),
    st.sampled_from(["day", "hour"]),
    st.sampled_from([(3, 7), (4, 3), (9, 4), (10, 2), (10, 30)]),
    st.integers(0, 24 * 60),
)
def test_partitions_cover_a_range_once_across_clock_changes(zone_name, period, month_and_day, minute_count):
    source = {"path": "{{ ds }}", "partition": period, "timezone": zone_name}
    template = SourceTemplate(Settings(home=Path("/"), sources={"wire": source}), "wire")
    since = datetime(2026, *month_and_day, tzinfo=UTC) + timedelta(minutes=minute_count)
    until = since + timedelta(days=3)
    partitions = list(islice(template.iterate_partitions(since, until), 100))
    assert partitions[0].start <= since < partitions[0].end
    assert partitions[-1].start <= until < partitions[-1].end
    assert all(earlier.end == later.start for earlier, later in pairwise(partitions))
