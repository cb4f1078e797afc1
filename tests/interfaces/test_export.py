"""Full, incremental and past exports, and the removal of a purged item from every interface."""

import hashlib
import io
import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pyarrow.parquet
import pytest

from support import parse_json_lines, run_cli
from understanding import Store
from understanding.errors import Outage, UserError
from understanding.services import events, knowledge
from understanding.services.takedowns import take_down_items
from understanding.store.media import MediaStore
from understanding.store.workspace import Workspace

pytestmark = pytest.mark.both_databases


def export_rows(store, **options):
    output_file = io.BytesIO()
    store.export(output_file, **options)
    return parse_json_lines(output_file.getvalue().decode())


def collect_ids(matches):
    return {match.id for match in matches}


@pytest.fixture
def export_paths(harness):
    """A full export, and the increment after item 1 was deleted and item 2 was edited."""
    full_path = harness.feed_directory / "full.parquet"
    increment_path = harness.feed_directory / "increment.parquet"
    harness.ingest_content(
        [{"id": "1", "title": "温网开赛"}, {"id": "2", "title": "央行降息"}, {"id": "3", "title": "不变"}]
    )
    harness.store.export(full_path, embeddings=True)
    harness.ingest_content([{"id": "1", "deleted": True}, {"id": "2", "title": "央行加息"}])
    run_cli("export", "--out", increment_path, "--embeddings", "--since", f"{full_path}.manifest.json")
    return full_path, increment_path


def test_increment_has_the_changes_in_the_schema_of_a_full_export(export_paths):
    full_path, increment_path = export_paths
    table = pyarrow.parquet.read_table(increment_path)
    assert table.schema == pyarrow.parquet.read_schema(full_path)
    assert table.select(["id", "deleted", "title"]).to_pydict() == {
        "id": ["1", "2"],
        "deleted": [True, False],
        "title": [None, "央行加息"],
    }


def test_manifest_describes_its_file_and_gives_the_next_cursor(harness, export_paths):
    _, increment_path = export_paths
    manifest = json.loads(increment_path.with_name("increment.parquet.manifest.json").read_text())
    assert manifest["sha256"] == hashlib.sha256(increment_path.read_bytes()).hexdigest()
    assert manifest["bytes"] == increment_path.stat().st_size
    assert manifest["profiles"] == 1
    assert manifest["deletions"] == 1
    assert export_rows(harness.store, since=manifest["cursor"]) == []


@pytest.mark.parametrize(("cursor", "expected_cause"), [("abc-def-1", "of another store"), ("", "is not a cursor")])
def test_invalid_cursor_leaves_the_earlier_export_unchanged(harness, cursor, expected_cause):
    harness.ingest_content([{"id": "1", "title": "温网开赛"}])
    output_path = harness.feed_directory / "profiles.parquet"
    harness.store.export(output_path)
    expected_files = sorted(harness.feed_directory.iterdir())
    assert expected_cause in run_cli("export", "--out", output_path, "--since", cursor, expected_status=2).stderr
    assert sorted(harness.feed_directory.iterdir()) == expected_files


def test_item_that_stops_matching_the_filter_is_a_deletion(harness):
    harness.ingest_content([{"id": "1", "title": "小威赢得温网冠军"}])
    harness.process_pending()
    cursor = harness.store.changes(category="体育").cursor
    harness.ingest_content([{"id": "1", "title": "央行宣布降息"}])
    harness.process_pending()
    changed_at = harness.store.get("1").model_dump(mode="json")["changed_at"]
    expected_row = {"id": "1", "deleted": True, "changed_at": changed_at}
    assert export_rows(harness.store, since=cursor, category="体育") == [expected_row]


def test_as_of_returns_the_profiles_and_vectors_of_that_time_without_deleted_items(harness):
    harness.ingest_content(
        [{"id": "1", "title": "小威赢得温网冠军"}, {"id": "2", "title": "新款手机发布"}, {"id": "3", "title": "撤"}]
    )
    times = [datetime.now(UTC)]
    expected_exports = [[]]
    edits = ([], [{"id": "1", "title": "央行宣布降息"}, {"id": "4", "title": "后来的"}], [{"id": "1", "author": "甲"}])
    for rows in edits:
        harness.ingest_content(rows)
        harness.process_pending()
        times.append(datetime.now(UTC))
        expected_exports.append([row for row in export_rows(harness.store, embeddings=True) if row["id"] != "3"])
    harness.ingest_content([{"id": "3", "deleted": True}])

    assert [export_rows(harness.store, as_of=time, embeddings=True) for time in times] == expected_exports
    assert expected_exports[1][0]["embedding"] != expected_exports[2][0]["embedding"]
    output = run_cli("export", "--as-of", times[1].isoformat(), "--category", "体育").stdout
    assert [row["title"] for row in parse_json_lines(output)] == ["小威赢得温网冠军"]


def test_as_of_and_since_exclude_each_other(harness):
    with pytest.raises(UserError, match="exclude each other"):
        export_rows(harness.store, as_of=datetime.now(UTC), since="0")


def test_new_public_media_url_puts_every_item_in_the_next_increment(sample_home, monkeypatch):
    cursor = Store(sample_home).changes().cursor
    monkeypatch.setenv("UNDERSTANDING_PUBLIC_MEDIA_URL", "https://cdn.test/m/")
    videos = [row["video"] for row in export_rows(Store(sample_home), since=cursor) if row["video"]]
    urls = [url for video in videos for url in (video["gif"], *(cover["uri"] for cover in video["covers"]))]
    assert len(videos) == 4
    assert all((sample_home / "media" / url.removeprefix("https://cdn.test/m/")).is_file() for url in urls)


def update_derived_data(workspace):
    for run_step in (events.update_rates, events.update_pools, knowledge.update_topics, knowledge.update_graph):
        run_step(workspace)


def test_delete_removes_the_item_everywhere_and_its_duplicate_becomes_canonical(harness, sample_home):
    shutil.copytree(sample_home, harness.home, dirs_exist_ok=True)
    harness.write_settings("[pools.all]\nrank_by = 'click'")
    original = harness.store.get("a01")
    private_row = {"id": "private", "title": "欧阳震宇的妻子是司马晴岚", "body": "欧阳震宇出生于杭州。"}
    harness.ingest_content([private_row, {"id": "copy", "title": original.title, "body": original.body}])
    harness.process_pending()
    canonical_id, duplicate_id = harness.store.copies("a01")
    video_profile = harness.store.query(kind="video")[0]
    deleted_ids = {"private", canonical_id, video_profile.id}
    event_lines = [
        f"u{number},{item_id},{1700000000 + number},1\n"
        for number in range(20)
        for item_id in ("private", canonical_id, duplicate_id, video_profile.id)
    ]
    workspace = Workspace(harness.home)
    events_path = harness.write_file("events.csv", "user_id,item_id,time,click\n" + "".join(event_lines))
    events.ingest_events(workspace, [events_path])
    update_derived_data(workspace)
    store = harness.store
    assert deleted_ids <= collect_ids(store.pool("all"))
    assert deleted_ids <= collect_ids(store.recommend("new", 50))
    assert store.entity("欧阳震宇", unsure=True).facts

    run_cli("delete", *deleted_ids)
    assert deleted_ids.isdisjoint(collect_ids(store.pool("all")))
    assert deleted_ids.isdisjoint(collect_ids(store.recommend("new", 50)))
    assert deleted_ids.isdisjoint(collect_ids(store.similar(duplicate_id, 50)))
    assert deleted_ids.isdisjoint(collect_ids(store.search("欧阳震宇", 50)))
    assert deleted_ids.isdisjoint(store.embeddings().ids)
    assert store.get(duplicate_id).duplicate_of is None
    with pytest.raises(UserError, match="The graph has no node"):
        store.entity("欧阳震宇", unsure=True)
    assert not (harness.home / video_profile.video.gif.removeprefix("file://")).parent.exists()

    update_derived_data(workspace)
    assert [match.id for match in store.pool("all")] == [duplicate_id]
    with closing(sqlite3.connect(harness.home / "store.db")) as db:
        assert [line[:40] for line in db.iterdump() if "欧阳" in line or "晴岚" in line] == []


def test_media_that_an_outage_left_is_removed_by_the_next_ingestion(harness, monkeypatch):
    def raise_outage(*_):
        raise Outage("The media store is unavailable")

    harness.write_file("a.mp4", b"video")
    harness.ingest_content([{"id": "1", "video": "a.mp4"}])
    with monkeypatch.context() as patch, pytest.raises(Outage):
        patch.setattr(MediaStore, "remove_items", raise_outage)
        take_down_items(Workspace(harness.home), ["1"], purge=True)
    assert harness.get_titles() == {}
    assert len(list(harness.home.glob("media/*/*/*"))) == 1
    harness.ingest_content([])
    assert list(harness.home.glob("media/*/*/*")) == []
