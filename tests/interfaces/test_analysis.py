"""`Store.analyze_item` gives the pipeline's profile, stores nothing, batches its calls and limits them."""

import json
import shutil
import sqlite3
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from pydantic import BaseModel

from support import SAMPLE_DIRECTORY, load_sample_image, make_panning_frames, write_video
from understanding.errors import ItemError, Outage, OverloadError, UserError
from understanding.pipeline import registry
from understanding.pipeline.stage import Stage
from understanding.services import analysis

TIMEOUT_S = 60
PIPELINE_ONLY_FIELDS = {"updated_at", "arrived_at", "changed_at", "duplicate_of", "original_id"}


class Length(BaseModel):
    character_count: int


class TitleLength(Stage[Length]):
    """Records the size of each batch, and blocks on the title `block` until `release_event` is set."""

    name = "title_length"
    fields = ("title",)
    output = Length

    def run(self, jobs):
        titles = [job.item.title for job in jobs]
        self.batch_sizes.append(len(jobs))
        if "block" in titles:
            assert self.release_event.wait(TIMEOUT_S)
        if "bad" in titles:
            raise ItemError("the title is bad")
        if "outage" in titles:
            raise Outage("the model is unavailable")
        return [Length(character_count=len(title)) for title in titles]


@pytest.fixture
def stub_store(harness, monkeypatch):
    """A store whose only stage is TitleLength."""
    monkeypatch.setattr(registry, "load_stage_types", lambda: (TitleLength,))
    monkeypatch.setattr(TitleLength, "batch_sizes", [], raising=False)
    monkeypatch.setattr(TitleLength, "release_event", threading.Event(), raising=False)
    yield harness.store
    TitleLength.release_event.set()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def dump_workspace(home):
    """Return the SQL dump of the store, and the paths of all files other than the store's."""
    [database_path] = home.glob("*.db")
    with closing(sqlite3.connect(database_path)) as connection:
        statements = list(connection.iterdump())
    return statements, {path for path in home.rglob("*") if not path.name.startswith(database_path.name)}


def to_comparable(profile):
    return profile.model_dump(exclude=PIPELINE_ONLY_FIELDS)


def test_text_profiles_equal_those_of_the_pipeline(harness):
    sample_rows = map(json.loads, (SAMPLE_DIRECTORY / "feed.jsonl").read_text(encoding="utf-8").splitlines())
    rows = [row for row in sample_rows if "video" not in row][:3]
    rows.append({"标题": "杭州今日有暴雨", "published_at": "2020-06-01T08:00:00Z", "tags": "天气", "views": 3})
    rows.append({"id": "007", "title": "加微信 abc12345 领优惠券", "comments": ["太棒了"]})
    store = harness.store
    empty_dump = dump_workspace(harness.home)

    with ThreadPoolExecutor(len(rows)) as pool:
        profiles = list(pool.map(lambda row: store.analyze_item(row, "app"), rows))

    assert dump_workspace(harness.home) == empty_dump
    receipts = store.submit(rows, "app")
    assert store.run() == []
    expected_profiles = store.get_many(receipt.id for receipt in receipts)
    assert list(map(to_comparable, profiles)) == list(map(to_comparable, expected_profiles))
    assert profiles[3].regions[0].path == ["浙江省", "杭州市"]
    assert profiles[3].timeliness.stale


def test_media_profiles_equal_those_of_the_pipeline_and_leave_no_file(harness, tmp_path, monkeypatch):
    image = load_sample_image("cat", (160, 96))
    video_path = write_video(harness.feed_directory / "cat.mp4", make_panning_frames(image, 5))
    harness.write_settings(f"media_roots = ['{harness.feed_directory}']")
    row = {"id": "1", "title": "小猫", "video": str(video_path)}
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    store = harness.store
    empty_dump = dump_workspace(harness.home)

    profile = store.analyze_item(row)

    assert dump_workspace(harness.home) == empty_dump
    assert [path for path in tmp_path.glob("*/understanding-drafts-*/**") if path.is_file()] == []
    store.submit([row])
    assert store.run() == []
    expected_profile = store.get("1")
    assert expected_profile.covers
    expected_profile.covers = []
    expected_profile.video.covers = []
    expected_profile.video.gif = None
    assert to_comparable(profile) == to_comparable(expected_profile)


def test_changed_vocabulary_applies_to_the_next_call(harness):
    vocabulary_path = harness.write_file("tags.csv", "id,name,aliases\nt1,温布尔登,温网\n")
    harness.write_settings(f"vocabulary = '{vocabulary_path}'")
    store = harness.store
    row = {"title": "小威赢得温网冠军"}
    assert "温布尔登" in [tag.name for tag in store.analyze_item(row).tags]

    harness.write_file("tags.csv", "id,name,aliases\nt1,草地大满贯,温网\n")

    assert "草地大满贯" in [tag.name for tag in store.analyze_item(row).tags]


def test_stored_item_with_the_same_id_is_not_read(stub_store):
    stub_store.submit([{"id": "1", "title": "stored", "body": "private"}])
    stub_store.hide("1")

    profile = stub_store.analyze_item({"id": "1", "title": "draft"})

    assert profile.body == ""
    assert profile.extensions == {"title_length": {"character_count": 5}}


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("a title", "must be an object"),
        ({"id": "1"}, "no title, body, video or readable picture"),
        ({"id": "1", "deleted": True}, "no content to analyse"),
        ({"title": "x", "body": "长" * analysis.MAX_TEXT_CHARACTERS}, "50,001 characters"),
    ],
)
def test_bad_row_raises_its_cause(stub_store, row, expected_message):
    with pytest.raises(UserError, match=expected_message):
        stub_store.analyze_item(row)


@pytest.mark.parametrize("address", ["{outside}", "{root}/../outside.mp4", "http://media.invalid/1.mp4"])
def test_media_address_is_refused_as_for_submit(stub_store, harness, tmp_path, address):
    outside_path = shutil.copy(SAMPLE_DIRECTORY / "videos" / "cat.mp4", tmp_path / "outside.mp4")
    harness.write_settings(f"media_roots = ['{harness.feed_directory}']")
    row = {"id": "1", "video": address.format(outside=outside_path, root=harness.feed_directory)}
    [receipt] = stub_store.submit([row])

    with pytest.raises(UserError) as error_info:
        stub_store.analyze_item(row)

    assert str(error_info.value) == receipt.error


def test_concurrent_calls_share_a_batch_and_a_bad_one_fails_alone(stub_store):
    with ThreadPoolExecutor(4) as pool:
        pool.submit(stub_store.analyze_item, {"id": "1", "title": "block"})
        wait_until(lambda: TitleLength.batch_sizes)
        futures = [pool.submit(stub_store.analyze_item, {"id": "1", "title": title}) for title in ("a", "bad", "ccc")]
        text_batcher = stub_store._analyzer._pipeline._batchers[-1]
        wait_until(lambda: len(text_batcher._requests) == 3)
        TitleLength.release_event.set()

    profiles = [future.result() for future in futures]
    assert TitleLength.batch_sizes[:2] == [1, 3]
    assert [profile.extensions.get("title_length") for profile in profiles] == [
        {"character_count": 1},
        None,
        {"character_count": 3},
    ]
    assert [error.message for error in profiles[1].errors] == ["the title is bad"]


@pytest.mark.parametrize("limit_name", ["MAX_CONCURRENT_REQUESTS", "MAX_CONCURRENT_VIDEOS"])
def test_call_beyond_a_limit_is_refused_until_another_ends(stub_store, harness, monkeypatch, limit_name):
    monkeypatch.setattr(analysis, limit_name, 1)
    harness.write_settings(f"media_roots = ['{SAMPLE_DIRECTORY}']")
    row = {"title": "a", "video": str(SAMPLE_DIRECTORY / "videos" / "cat.mp4")}
    with ThreadPoolExecutor(1) as pool:
        pool.submit(stub_store.analyze_item, row | {"title": "block"})
        wait_until(lambda: TitleLength.batch_sizes)
        with pytest.raises(OverloadError):
            stub_store.analyze_item(row)
        TitleLength.release_event.set()

    assert stub_store.analyze_item(row).state == "done"


def test_outage_is_raised_and_the_next_call_works(stub_store):
    with pytest.raises(Outage, match="the model is unavailable"):
        stub_store.analyze_item({"title": "outage"})

    assert stub_store.analyze_item({"title": "a"}).state == "done"
