"""Scheduled reads of a large S3 source. The limits are scaled down, so that 30 objects are large."""

import time
from unittest.mock import Mock

import pytest
from fsspec.asyn import sync_wrapper

from support import SAMPLE_DIRECTORY
from understanding.feed import bucket_connector, bucket_polling
from understanding.services import ingest
from understanding.store import items
from understanding.store.s3 import CompatibleS3FileSystem
from understanding.store.workspace import Workspace


class LargeSource:
    """A bucket with an archive of 20 objects, a flat directory of 8 tables, and one directory for each day."""

    def __init__(self, harness, s3):
        self._harness = harness
        self._file_system = s3.file_system
        self.url = s3.create_prefix()
        harness.write_settings(f"sources.big.path = '{self.url}'")
        self._file_system.pipe({f"{self.url}/archive/old/{index}.bin": b"x" for index in range(20)})
        time.sleep(1)  # S3's times are in seconds.
        for name in (*(f"flat/{index}.csv" for index in range(10, 18)), "2027/01/feed.csv", "latest.csv"):
            self.put_table(name)

    def put_table(self, name, title="降息"):
        self.put_object(name, f"id,title\n{name},{title}\n")

    def put_object(self, name, text):
        self._file_system.pipe(f"{self.url}/{name}", text.encode())

    def read(self, *, watching=True):
        report = ingest.ingest_source(self._harness.create_plan(), "big", watching=watching)
        assert report.errors == []
        assert report.outages == []
        return +report.counts


@pytest.fixture
def source(harness, s3, monkeypatch):
    for name, value in {"PAGE_SIZE": 10, "MIN_OBJECT_COUNT": 30, "MAX_ACTIVE_DIRECTORIES": 3}.items():
        monkeypatch.setattr(bucket_polling, name, value)
    large_source = LargeSource(harness, s3)
    assert large_source.read() == {"new": 10}
    return large_source


def test_poll_finds_new_and_changed_files_without_listing_the_old_ones(source, monkeypatch):
    for name in ("flat/18.csv", "2027/02/feed.csv", "2028/01/feed.csv"):
        source.put_table(name)
    source.put_table("latest.csv", "加息")
    listed_names = []
    call_s3 = CompatibleS3FileSystem._call_s3

    async def record_listing(*arguments, **options):
        response = await call_s3(*arguments, **options)
        listed_names.extend(entry["Key"].partition("/")[2] for entry in response.get("Contents", ()))
        return response

    monkeypatch.setattr(CompatibleS3FileSystem, "_call_s3", record_listing)
    monkeypatch.setattr(CompatibleS3FileSystem, "call_s3", sync_wrapper(record_listing))
    assert source.read() == {"new": 3, "edited": 1}
    assert source.read() == {}
    assert "flat/18.csv" in listed_names
    assert [name for name in listed_names if name.startswith(("archive", "flat/10"))] == []


def test_polled_table_loads_media_from_a_directory_that_is_not_polled(source, harness, s3):
    s3.file_system.put(str(SAMPLE_DIRECTORY / "videos" / "cat.mp4"), f"{source.url}/archive/old/cat.mp4")
    source.put_object("archive/old/cat.zh.srt", "1\n00:00:00,000 --> 00:00:01,000\n猫\n")
    source.put_object("new.csv", "id,video\ncat,archive/old/cat.mp4\n")
    assert source.read() == {"new": 1}
    with Workspace().begin_read() as db:
        assert items.load_items(db, ["big:cat"])["big:cat"].subtitles
    assert source.read(watching=False).keys() <= {"unchanged"}


def test_other_directories_are_read_by_the_next_whole_listing(source, monkeypatch):
    source.put_table("archive/old/late.csv")
    assert source.read() == {}
    later_time = time.time() + 3 * bucket_polling.SECONDS_PER_PAGE + 1
    monkeypatch.setattr(bucket_connector, "time", Mock(time=lambda: later_time))
    assert source.read() == {"new": 1}


def test_directory_that_outgrows_a_page_is_listed_whole(source):
    for index in range(11):
        source.put_table(f"2027/01/{index}.csv")
    assert source.read() == {"new": 11}
