"""Duplicate detection for videos and articles, and the groups that duplicates form."""

import itertools
import random
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import func, select

from content_models.text.minhash import compute_minhash
from content_models.vision.video_signature import downscale_frames
from support import (
    SAMPLE_DIRECTORY,
    draw_captions,
    load_sample_image,
    make_panning_frames,
    parse_json_lines,
    run_cli,
    write_video,
)
from understanding.components.duplicates import comparison
from understanding.components.duplicates.video_signature import VideoSignature
from understanding.errors import Conflict, UserError
from understanding.item import Item
from understanding.pipeline import runner
from understanding.services.takedowns import take_down_items
from understanding.store import corrections, duplicate_groups, schema
from understanding.store.workspace import Workspace
from video_edits import write_edited_copies

pytestmark = pytest.mark.both_databases

SAMPLE_ROWS = parse_json_lines((SAMPLE_DIRECTORY / "feed.jsonl").read_text(encoding="utf-8"))
ARTICLES = [row for row in SAMPLE_ROWS if "body" in row]
ITEM_IDS = "abcdef"
ITEM_PAIRS = list(itertools.combinations(ITEM_IDS, 2))


def find_duplicates(harness):
    """Process the pending items, and return the `duplicate_of` of every item, by id."""
    harness.process_pending()
    return {profile.id: profile.duplicate_of for profile in harness.store.scan()}


@pytest.mark.sqlite_only
def test_edited_copies_are_duplicates_and_another_clip_of_the_subject_is_not(harness):
    cat = load_sample_image("cat", (960, 540))
    original_path = write_video(harness.feed_directory / "original.mp4", make_panning_frames(cat, 60))
    other_path = write_video(harness.feed_directory / "other.mp4", make_panning_frames(cat, 60, speed=1.7))
    copy_paths = list(write_edited_copies(original_path, harness.feed_directory))
    harness.ingest_content([{"id": path.stem, "video": path.name} for path in (*copy_paths, other_path, original_path)])
    expected = {path.stem: "original" for path in copy_paths} | {"original": None, "other": None}
    assert find_duplicates(harness) == expected

    # The best remaining copy becomes the canonical one.
    run_cli("delete", "original")
    assert harness.store.get("original-grey").duplicate_of == "original-logo"
    assert run_cli("copies", "original-bars").stdout.split()[0] == "original-logo"


@pytest.mark.sqlite_only
def test_still_videos_with_different_text_and_black_videos_are_not_duplicates(harness):
    cat = load_sample_image("cat")
    captions_by_id = {"a": "Mortgage rates fall", "b": "Mortgage rates fall", "c": "Seven winter soups"}
    for item_id, caption in captions_by_id.items():
        write_video(harness.feed_directory / f"{item_id}.mp4", [draw_captions(cat, (caption, 0.5, 0.5, 20))] * 20)
    write_video(harness.feed_directory / "black.mp4", [np.zeros_like(cat)] * 20)
    rows = [{"id": item_id, "video": f"{item_id}.mp4"} for item_id in captions_by_id]
    rows += [{"id": item_id, "video": "black.mp4"} for item_id in ("x", "y")]
    harness.ingest_content(rows)
    assert find_duplicates(harness) == {"a": None, "b": "a", "c": None, "x": None, "y": None}


def test_the_earliest_article_is_canonical_until_its_body_changes(harness):
    body = ARTICLES[0]["body"]
    harness.ingest_content(
        [
            {"id": "repost", "title": "震惊！", "body": f"转自别处。{body[:-8]}😀", "published_at": "2027-01-02"},
            {"id": "later", "title": "速看", "body": body.replace("，", ", "), "published_at": "2027-01-03"},
            {"id": "other", "title": ARTICLES[0]["title"], "body": ARTICLES[1]["body"]},
        ]
    )
    assert find_duplicates(harness) == {"repost": None, "later": "repost", "other": None}
    harness.ingest_content([{"id": "source", "body": body, "published_at": "2027-01-01"}])
    assert find_duplicates(harness) == {"source": None, "repost": "source", "later": "source", "other": None}
    harness.ingest_content([{"id": "source", "body": ARTICLES[2]["body"]}])
    assert find_duplicates(harness) == {"source": None, "repost": None, "later": "repost", "other": None}


def test_templated_reports_and_short_texts_are_not_duplicates(harness):
    template = (
        "今日本市天气晴到多云，最高气温{}度，最低气温{}度，相对湿度{}，空气质量指数{}。"
        "气象台提醒市民朋友根据天气变化及时增减衣物，外出注意交通安全，"
        "森林火险等级较高，请注意野外用火，农业生产方面要抓紧晴好天气收晒。"
    )
    rows = [{"body": template.format(21, 9, 40, 55)}, {"body": template.format(18, 7, 62, 83)}]
    rows += [{"title": "今日要闻"}] * 2
    rows += [{"title": article["title"], "body": "详情请看视频"} for article in ARTICLES[:2]]
    harness.ingest_content([{"id": str(index), **row} for index, row in enumerate(rows)])
    assert set(find_duplicates(harness).values()) == {None}


@pytest.mark.parametrize(
    ("screen_text", "expected"),
    [
        pytest.param("冬天适合喝的七种汤 先把洋葱切成小块 再用小火慢慢煮", False, id="other text"),
        pytest.param("房贷利率再次下调 银行预计购房者增多 每日财经短片", True, id="added text"),
        pytest.param("房货利率再次下凋 银行预计购房者增", True, id="OCR errors"),
        pytest.param("@每日财经", True, id="only a watermark"),
    ],
)
def test_videos_on_one_template_are_duplicates_unless_their_text_differs(screen_text, expected):
    grey_image = load_sample_image("cat", (160, 96))[..., 1]
    thumbnails = downscale_frames(np.stack(make_panning_frames(grey_image, 20)))
    original = VideoSignature(pictures=thumbnails, words="房贷利率再次下调 银行预计购房者增多", merit=0, density=0)
    assert comparison.is_same_video(original, original.model_copy(update={"words": screen_text})) == expected


def test_verification_splits_a_stored_group_of_briefs_with_one_footer(harness, monkeypatch):
    bodies = ["城东新建的图书馆下周开放，藏书三十万册。", "连日降雨使得本地蔬菜批发价格上涨两成。"]
    footer = ARTICLES[0]["body"]
    rows = [{"id": str(index), "body": body + footer} for index, body in enumerate([*bodies, bodies[1]])]
    harness.ingest_content(rows)
    with monkeypatch.context() as patch:
        patch.setattr(comparison, "is_same_content", lambda first, second: True)
        assert list(find_duplicates(harness).values()).count(None) == 1
    comparison.verify_stored_groups(Workspace())
    assert find_duplicates(harness) == {"0": None, "1": None, "2": "1"}


def make_copy_rows(count):
    """Return `count` rows of one article, each of which was published before the previous one."""
    body = ARTICLES[0]["body"]
    return [{"id": f"{index:03}", "body": body, "published_at": f"{2020 - index}-01-01"} for index in range(count)]


def get_leaders(harness):
    """Return (`duplicate_of`, `original_id`) of every item, in id order."""
    return [(profile.duplicate_of, profile.original_id) for profile in harness.store.scan()]


def test_an_editor_chooses_the_kept_copy_and_the_original_stays(harness):
    harness.ingest_content(make_copy_rows(3))
    harness.process_pending()
    automatic_leaders = [("002", "002"), ("002", "002"), (None, "002")]
    assert get_leaders(harness) == automatic_leaders

    run_cli("correct", "000", "--keep")
    assert get_leaders(harness) == [(None, "002"), ("000", "002"), ("000", "002")]
    assert harness.store.copies("001") == ["000", "002", "001"]

    [seen_correction] = harness.store.corrections()
    with pytest.raises(Conflict, match=f"{seen_correction.made_by} has already answered"):
        harness.store.correct("001", by="editor", keep=True, last_correction=0)
    [correction] = harness.store.correct("001", by="editor", keep=True, last_correction=seen_correction.id)
    harness.ingest_content([row | {"title": "新的标题"} for row in make_copy_rows(3)])
    harness.process_pending()
    assert get_leaders(harness) == [("001", "002"), (None, "002"), ("001", "002")]

    harness.store.undo(correction.id, by="editor")
    take_down_items(Workspace(), ["002"], purge=False)
    assert get_leaders(harness) == [(None, "001"), ("000", "001")]


def test_items_that_an_editor_separated_stay_apart_until_that_is_undone(harness):
    harness.ingest_content(make_copy_rows(3))
    harness.process_pending()
    with pytest.raises(UserError, match="'unknown', which is not a duplicate"):
        harness.store.correct("002", by="editor", not_copy_of=["unknown"])

    run_cli("correct", "002", "--not-copy-of", "000", "--not-copy-of", "001")
    separated_leaders = [("001", "001"), (None, "001"), (None, None)]
    assert get_leaders(harness) == separated_leaders
    harness.ingest_content([row | {"title": "新的标题"} for row in make_copy_rows(3)])
    harness.process_pending()
    assert get_leaders(harness) == separated_leaders

    run_cli("undo", "1")
    assert get_leaders(harness) == [("002", "002"), ("002", "002"), (None, "002")]


def test_a_large_group_stays_whole_and_indexed_after_a_purge(harness, monkeypatch):
    deleted_indices = range(6)
    monkeypatch.setattr(duplicate_groups, "MAX_CANDIDATES", 6)
    monkeypatch.setattr(duplicate_groups, "MAX_ITEMS_PER_KEY", 6)
    *rows, earliest_row = make_copy_rows(11)
    harness.ingest_content(rows)
    harness.process_pending()
    take_down_items(Workspace(), [rows[index]["id"] for index in deleted_indices], purge=True)
    *duplicate_ids, canonical_id = (row["id"] for index, row in enumerate(rows) if index not in deleted_indices)
    canonical_ids = {profile.id: profile.duplicate_of for profile in harness.store.scan()}
    assert canonical_ids == dict.fromkeys(duplicate_ids, canonical_id) | {canonical_id: None}

    harness.ingest_content([earliest_row])
    assert set(find_duplicates(harness).values()) == {earliest_row["id"], None}


def test_duplicates_that_arrive_newest_first_have_linear_history(harness, monkeypatch):
    monkeypatch.setitem(runner.BATCH_ITEMS, "text", 2)
    monkeypatch.setattr(duplicate_groups, "MAX_IMMEDIATE_REWRITES", 2)
    rows = make_copy_rows(20)
    harness.ingest_content(rows)
    assert find_duplicates(harness) == {row["id"]: "019" for row in rows} | {"019": None}
    with Workspace().begin_write() as db:
        assert db.scalar(select(func.count()).select_from(schema.past_profiles)) < 3 * len(rows)


@given(st.integers(0, 10**6), st.integers(0, 600))
def test_minhash_agreement_estimates_the_jaccard_index(seed, shift):
    shingle_count = 600
    length = shingle_count + 14  # a shingle has 15 bytes
    content = random.Random(seed).randbytes(length + shingle_count)
    agreement = np.mean(compute_minhash(content[:length]) == compute_minhash(content[shift : shift + length]))
    jaccard_index = (shingle_count - shift) / (shingle_count + shift)
    assert abs(agreement - jaccard_index) < 0.25


def compute_expected_canonical_ids(edges, removed_ids):
    """Return the largest id in the connected component of each remaining item, except for that item itself."""
    canonical_ids = {item_id: item_id for item_id in ITEM_IDS if item_id not in removed_ids}
    remaining_edges = [edge for edge in edges if removed_ids.isdisjoint(edge)]
    for _ in ITEM_IDS:
        for edge in remaining_edges:
            canonical_ids |= dict.fromkeys(edge, max(canonical_ids[item_id] for item_id in edge))
    return {item_id: canonical_id for item_id, canonical_id in canonical_ids.items() if item_id != canonical_id}


@given(st.sets(st.sampled_from(ITEM_PAIRS), max_size=6), st.permutations(ITEM_IDS), st.sets(st.sampled_from(ITEM_IDS)))
def test_groups_do_not_depend_on_arrival_order_or_removed_items(edges, arrival_order, removed_ids):
    comparer = SimpleNamespace(is_duplicate=lambda *item_ids: tuple(sorted(item_ids)) in edges, load_keys=lambda _: [1])

    with tempfile.TemporaryDirectory() as home, Workspace(home).begin_write() as db:
        for batch in (arrival_order[:1], arrival_order[1:4], arrival_order[4:]):
            # All items share one key, and the largest id has the best rank.
            entries = {item_id: duplicate_groups.IndexEntry([[1]], [-ord(item_id)], ord(item_id)) for item_id in batch}
            duplicate_groups.add_items(db, entries, comparer)
        duplicate_groups.split_groups(db, duplicate_groups.remove_items(db, removed_ids), comparer)
        assert duplicate_groups.get_canonical_ids(db, ITEM_IDS) == compute_expected_canonical_ids(edges, removed_ids)
        # The smallest id was seen first.
        for item_id, leaders in duplicate_groups.load_leaders(db, ITEM_IDS).items():
            member_ids = duplicate_groups.get_group_members(db, item_id)
            assert leaders.original_id == (min(member_ids) if len(member_ids) > 1 else None)


@settings(max_examples=12, derandomize=True)
@given(st.sampled_from(ITEM_PAIRS), st.permutations(ITEM_IDS), st.integers(0, len(ITEM_IDS)))
def test_no_third_item_joins_two_items_that_an_editor_separated(pair, arrival_order, batch_size):
    comparer = SimpleNamespace(is_duplicate=lambda *_: True, load_keys=lambda _: [1])
    with tempfile.TemporaryDirectory() as home, Workspace(home).begin_write() as db:
        item = Item(id=pair[0], updated_at=0)
        corrections.add_corrections(db, item, [("duplicates", {"not_copy_of": [pair[1]]})], "editor", action_id=1)
        for batch in (arrival_order[:batch_size], arrival_order[batch_size:]):
            duplicate_groups.add_items(db, dict.fromkeys(batch, duplicate_groups.IndexEntry([[1]], [0], 0)), comparer)
        leaders = duplicate_groups.load_leaders(db, ITEM_IDS)
    assert leaders[pair[0]].canonical_id != leaders[pair[1]].canonical_id
    assert len(set(leaders.values())) == 2
