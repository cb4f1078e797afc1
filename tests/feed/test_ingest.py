"""Ingesting local files: ids, edits, takedowns, media and the inbox."""

import gzip
import itertools
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from understanding import Store
from understanding.feed import edit_writer
from understanding.services import ingest
from understanding.services.takedowns import take_down_items
from understanding.store.workspace import Workspace

pytestmark = pytest.mark.both_databases

DATED_ROWS = [
    {"id": "1", "title": "一", "body": "甲", "updated_at": "2027-01-01"},
    {"id": "1", "title": "二", "body": "乙", "updated_at": "2027-01-02"},
    {"id": "1", "title": "三", "updated_at": "2027-01-03"},
]


def read_stored_media(harness):
    return sorted(path.read_bytes() for path in (harness.home / "media").rglob("*") if path.is_file())


def test_equal_ids_of_different_sources_are_different_items(harness):
    for source_name in ("sina", "sohu", None):
        harness.ingest_content([{"id": "1", "title": source_name or "unnamed"}], source=source_name)
    assert harness.get_titles() == {"sina:1": "sina", "sohu:1": "sohu", "1": "unnamed"}


def test_derived_id_does_not_depend_on_the_file(harness):
    harness.ingest_content([{"title": "一"}, {"title": "二"}])
    assert harness.ingest_content("标题\n二\n一\n", "other.csv").counts == {"unchanged": 2}
    assert sorted(harness.get_titles().values()) == ["一", "二"]


def test_edit_preserves_absent_columns_and_the_previous_revision(harness):
    harness.ingest_content([{"id": "1", "title": "旧", "body": "正文", "author": "甲"}])
    harness.ingest_content([{"id": "1", "title": "新", "author": None}])
    profile = harness.store.get("1")
    assert profile.title == "新"
    assert profile.body == "正文"
    assert profile.author is None
    assert profile.revision == 2
    assert [(item.revision, item.title) for item in harness.store.revisions("1")] == [(1, "旧"), (2, "新")]


@pytest.mark.parametrize("rows", list(itertools.permutations(DATED_ROWS)))
def test_dated_edits_give_the_same_item_in_any_order(harness, rows):
    harness.ingest_content(list(rows))
    profile = harness.store.get("1")
    assert profile.title == "三"
    assert profile.body == "乙"
    assert profile.updated_at.day == 3


def test_previous_content_undoes_an_edit_only_if_it_overwrites_the_later_file(harness):
    old_path = harness.write_file("old.jsonl", [{"id": "1", "title": "旧"}])
    harness.ingest_paths(old_path)
    harness.ingest_content([{"id": "1", "title": "新"}], "new.jsonl")

    old_path.touch()
    copy_path = shutil.copy(old_path, harness.feed_directory / "copy.jsonl")
    harness.ingest_paths(old_path, copy_path)
    assert harness.get_titles() == {"1": "新"}

    harness.ingest_content([{"id": "1", "title": "旧"}], "new.jsonl")
    assert harness.get_titles() == {"1": "旧"}


def test_interrupted_file_resumes_after_its_committed_rows(harness, monkeypatch):
    def interrupt_at_fourth_row(row_count):
        progress_updates.append(row_count)
        if sum(progress_updates) == 4:
            raise InterruptedError

    progress_updates = []
    monkeypatch.setattr(edit_writer, "BATCH_ROWS", 3)
    path = harness.write_file("feed.csv", "id,title\n1,一\n1,二\n1,三\n2,四\n3,五\n")
    with pytest.raises(InterruptedError):
        harness.ingest_paths(path, progress=interrupt_at_fourth_row)

    assert harness.ingest_paths(path).counts == {"new": 2}
    assert [item.title for item in harness.store.revisions("1")] == ["一", "二", "三"]


def test_purged_item_is_removed_and_stays_removed_when_its_row_is_replayed(harness):
    harness.write_file("a.mp4", b"video")
    harness.ingest_content([{"id": "1", "title": "一", "video": "a.mp4"}, {"id": "2", "title": "二"}])
    take_down_items(Workspace(), ["1"], purge=True)
    report = harness.ingest_content([{"id": "1", "title": "一", "video": "a.mp4", "updated_at": "2099-01-01"}])
    assert report.counts == {"taken down": 1}
    assert harness.get_titles() == {"2": "二"}
    assert harness.store.revisions("1") == []
    assert read_stored_media(harness) == []


def test_only_a_newer_row_restores_an_item_that_its_source_deleted(harness):
    deletion = {"id": "1", "deleted": True, "updated_at": "2027-01-02"}
    harness.ingest_content([deletion, DATED_ROWS[0]])
    assert harness.get_titles() == {}
    harness.ingest_content([DATED_ROWS[2], deletion])
    assert harness.get_titles() == {"1": "三"}


def test_extra_column_is_published_only_if_listed_in_publish_columns(harness):
    harness.ingest_content([{"id": "1", "title": "一", "phone": "123", "views": 7}])
    assert harness.store.get("1").extra == {}
    harness.write_settings('publish_columns = ["views"]')
    assert harness.store.get("1").extra == {"views": 7}


def test_media_must_be_under_the_feed_directory_or_a_media_root(harness):
    outside_path = harness.write_file("private/secret.mp4", b"secret")
    (harness.feed_directory / "partner").mkdir()
    (harness.feed_directory / "partner" / "link.mp4").symlink_to(outside_path)
    rows = [{"id": address, "video": address} for address in ("../private/secret.mp4", str(outside_path), "link.mp4")]
    report = harness.ingest_content(rows, "partner/feed.jsonl")
    assert len(report.errors) == 3
    assert all("outside the feed's directory" in error.message for error in report.errors)
    assert read_stored_media(harness) == []

    harness.write_settings(f"media_roots = ['{outside_path.parent}']")
    assert ingest.retry_failed_work(harness.create_plan()).counts == {"new": 3}


def test_cover_must_be_an_image(harness):
    harness.write_file("keys.jpg", "password")
    [error] = harness.ingest_content([{"id": "1", "cover": "keys.jpg"}]).errors
    assert "is not a JPEG" in error.message


def test_renamed_media_is_not_an_edit(harness):
    harness.write_file("a.mp4", b"video")
    harness.ingest_content([{"id": "1", "title": "一", "video": "a.mp4"}])
    harness.write_file("b.mov", b"video")
    assert harness.ingest_content([{"id": "1", "video": "b.mov"}]).counts == {"unchanged": 1}


def test_changed_media_is_an_edit_that_does_not_reapply_the_rest_of_its_row(harness):
    harness.write_file("a.mp4", b"first")
    feed_path = harness.write_file("feed.jsonl", [{"id": "1", "title": "旧", "video": "a.mp4"}])
    harness.ingest_paths(feed_path)
    harness.ingest_content([{"id": "1", "title": "新"}])
    harness.write_file("a.mp4", b"second")
    assert harness.ingest_paths(feed_path).counts == {"edited": 1}
    assert harness.get_titles() == {"1": "新"}
    assert read_stored_media(harness) == [b"first", b"second"]


def test_row_is_ingested_once_its_missing_video_arrives(harness):
    feed_path = harness.write_file("feed.jsonl", [{"id": "1", "title": "一", "video": "late.mp4"}])
    assert "there is no file" in harness.ingest_paths(feed_path).errors[0].message
    assert len(harness.ingest_paths(feed_path).errors) == 1
    harness.write_file("late.mp4", b"video")
    assert harness.ingest_paths(harness.feed_directory).errors == []
    assert harness.get_titles() == {"1": "一"}


def test_video_that_a_row_names_is_not_a_standalone_item(harness):
    harness.write_file("clips/early.mp4", b"early")
    harness.write_file("clips/standalone.mp4", b"standalone")
    harness.ingest_paths(harness.feed_directory)
    harness.write_file("clips/late.mp4", b"late")
    harness.write_file("feed.jsonl", [{"id": "1", "video": "clips/early.mp4"}, {"id": "2", "video": "clips\\late.mp4"}])
    harness.ingest_paths(harness.feed_directory)
    assert sorted(profile.file for profile in harness.store.scan()) == ["feed.jsonl", "feed.jsonl", "standalone.mp4"]


def test_changed_document_edits_the_same_item(harness):
    harness.ingest_content("# 旧\n正文", "post.md")
    harness.ingest_content("# 新\n正文", "post.md")
    [profile] = harness.store.scan()
    assert profile.title == "新"
    assert profile.revision == 2


def test_watch_mode_reads_the_inbox_and_sources_and_skips_temporary_files(harness):
    harness.write_settings(f"settle_s = 0\nsources.sohu.path = '{harness.feed_directory}'")
    harness.write_file("feed.jsonl", [{"id": "1", "title": "搜狐"}])
    (harness.home / "inbox" / "sina").mkdir(parents=True)
    for file_name in ("a.csv", "sina/a.csv", ".hidden.csv", "b.csv.part", "~$a.csv"):
        (harness.home / "inbox" / file_name).write_text(f"id,title\n1,{file_name}\n")
    assert ingest.ingest_watched(harness.create_plan()).counts == {"new": 3}
    assert harness.get_titles() == {"1": "a.csv", "sina:1": "sina/a.csv", "sohu:1": "搜狐"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports which files are open for writing")
@pytest.mark.parametrize(
    ("open_file_name", "expected_title", "expected_video"),
    [("feed.csv", "title end", b"video"), ("clip.mp4", "title", b"video end")],
)
def test_file_that_is_open_for_writing_waits(harness, open_file_name, expected_title, expected_video):
    harness.write_settings(f"settle_s = 0\nsources.partner.path = '{harness.feed_directory}'")
    harness.write_file("clip.mp4", b"video")
    harness.write_file("feed.csv", "id,video,title\n1,clip.mp4,title")
    with (harness.feed_directory / open_file_name).open("ab") as output:
        writer_process = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=output)
    assert ingest.ingest_watched(harness.create_plan()).counts == {"waiting": 2}

    writer_process.communicate(b" end")
    assert ingest.ingest_watched(harness.create_plan()).counts == {"new": 1}
    assert harness.get_titles() == {"partner:1": expected_title}
    assert read_stored_media(harness) == [expected_video]


def test_file_that_changes_during_settle_s_waits(harness, monkeypatch):
    harness.write_settings(f"settle_s = 60\nsources.partner.path = '{harness.feed_directory}'")
    harness.write_file("feed.csv", "id,title\n1,title")
    monkeypatch.setattr("time.sleep", lambda _: harness.write_file("feed.csv", "id,title\n1,title end"))
    assert ingest.ingest_watched(harness.create_plan()).counts == {"waiting": 1}


def test_media_uris_follow_a_moved_workspace(harness, tmp_path):
    Image.new("RGB", (8, 8)).save(harness.feed_directory / "cover.png")
    harness.ingest_content([{"id": "1", "title": "一", "cover": "cover.png"}])
    moved_home = shutil.copytree(harness.home, tmp_path / "搬 家")
    [cover_path] = (moved_home / "media").rglob("*.png")
    assert Store(moved_home).get("1").cover == cover_path.as_uri()


@pytest.mark.sqlite_only
def test_decompression_limits_fail_their_rows_and_earlier_rows_are_ingested(harness):
    Image.new("1", (9000, 9000)).save(harness.feed_directory / "huge.png")
    rows = b'{"id": "1", "title": "ok"}\n{"id": "2", "cover": "huge.png"}\n'
    blank_lines = (b" " * 2**23 + b"\n") * 48
    cover_error, file_error = harness.ingest_content(gzip.compress(rows + blank_lines), "feed.jsonl.gz").errors
    assert "over 80 million pixels" in cover_error.message
    assert "over 100 times its size" in file_error.message
    assert harness.get_titles() == {"1": "ok"}


@pytest.mark.parametrize("is_same_file", [True, False])
def test_dated_edit_that_precedes_its_item_is_applied_when_the_item_arrives(harness, is_same_file):
    edit_row = {"id": "1", "author": "新", "updated_at": "2027-01-02"}
    item_row = DATED_ROWS[0] | {"author": "旧"}
    if is_same_file:
        report = harness.ingest_content([edit_row, item_row])
    else:
        assert len(harness.ingest_content([edit_row]).errors) == 1
        report = harness.ingest_content([item_row])
    assert report.errors == []
    assert harness.store.get("1").title == "一"
    assert harness.store.get("1").author == "新"
