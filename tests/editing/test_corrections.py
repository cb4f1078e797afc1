"""Corrections: what they change, what they survive, and the review queue."""

import io
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import SAMPLE_DIRECTORY, load_sample_image, open_image, parse_json_lines, run_cli, write_video
from understanding.components.category.stage import Categorise
from understanding.components.entities.span_anchor import SpanAnchor
from understanding.components.text_stage import TextStage
from understanding.errors import Conflict, UserError
from understanding.learning.proposals import propose_entities
from understanding.services.editing.corrections import decide_name
from understanding.store.workspace import Workspace

pytestmark = pytest.mark.both_databases

ARTICLE = {
    "id": "1",
    "title": "小威赢得温网冠军",
    "body": "😀赛后她穿着云步跑鞋亮相。记者在伦敦报道。",
    "tags": ["网球赛"],
}
PRODUCT_ENTITY = {"text": "云步跑鞋", "type": "product"}
CORRECTION_OPTIONS = (
    "--category Fashion --add-tag 球鞋 --remove-tag 網球 --entity 云步跑鞋=product --entity 伦敦=none --by 小王".split()
)


def list_body_spans(profile):
    return [(entity.text, entity.type, entity.start) for entity in profile.entities if entity.field == "body"]


def assert_corrections_apply(store):
    profile = store.get("1")
    assert profile.state == "done"
    assert profile.category.path == ["时尚"]
    assert profile.category.source == "correction"
    assert profile.tags[0].name == "球鞋"
    assert profile.tags[0].sources == ["correction"]
    assert profile.mapped_tags == []
    assert list_body_spans(profile) == [("云步跑鞋", "product", 6)]
    assert len(store.query(category="时尚")) == 1
    assert len(store.query(tag="球鞋")) == 1
    assert store.query(category="体育") == []
    assert store.query(tag="网球") == []
    assert store.review_queue() == []


@pytest.fixture
def store(harness):
    """A store in which ARTICLE has been processed."""
    harness.ingest_content([ARTICLE])
    harness.process_pending()
    return harness.store


def correct_by_cli():
    return parse_json_lines(run_cli("correct", "1", *CORRECTION_OPTIONS, "--json").stdout)


def test_corrections_apply_at_once(store):
    cursor = store.changes().cursor
    corrections = correct_by_cli()
    assert {correction["made_by"] for correction in corrections} == {"小王"}
    assert {correction["revision"] for correction in corrections} == {1}
    assert_corrections_apply(store)
    output = io.BytesIO()
    store.export(output, since=cursor)
    assert parse_json_lines(output.getvalue().decode())[0]["corrected"] == ["category", "entities", "tags"]


def test_corrections_reach_later_stages_and_survive_an_upgrade(harness, store, monkeypatch):
    correct_by_cli()
    expected_stages = {"tags", "interest_tags", "mapped_tags", "ranked_tags", "timeliness", "regions", "embedding"}
    assert harness.process_pending().keys() == expected_stages
    assert "云步跑鞋" in [tag.name for tag in store.get("1").tags]
    for stage_type in (TextStage, Categorise):
        monkeypatch.setattr(stage_type, "version", stage_type.version + 1)
    assert {"category", "entities"} <= harness.process_pending().keys()
    assert_corrections_apply(store)


def test_undo_restores_the_uncorrected_profile(harness, store):
    expected_profile = store.get("1")
    corrections = correct_by_cli()
    harness.process_pending()
    run_cli("undo", *(correction["id"] for correction in corrections), "--by", "小李")
    harness.process_pending()
    assert store.get("1").model_dump(exclude={"changed_at"}) == expected_profile.model_dump(exclude={"changed_at"})
    assert {correction.undone_by for correction in store.corrections("1")} == {"小李"}


def test_marked_span_follows_its_text_through_an_edit(harness, store):
    store.correct("1", by="editor", entities=[PRODUCT_ENTITY])
    harness.ingest_content([{"id": "1", "body": "云步跑鞋是赞助商。" + ARTICLE["body"]}])
    assert list_body_spans(store.get("1")) == [("云步跑鞋", "product", 15)]


def test_correction_of_outdated_revision_is_refused(harness):
    harness.ingest_content([ARTICLE, {"id": "1", "title": "新标题"}])
    with pytest.raises(Conflict, match="at revision 2"):
        harness.store.correct("1", by="editor", revision=1, add_tags=["旧"])


def test_marked_span_whose_text_is_gone_returns_to_review(harness, store):
    [correction] = store.correct("1", by="editor", entities=[PRODUCT_ENTITY])
    harness.ingest_content([{"id": "1", "body": "赛后她没有亮相。"}, {"id": "2", "title": "今天天气不错"}])
    harness.process_pending()
    first_profile = store.review_queue()[0]
    assert first_profile.id == "1"
    assert first_profile.lost_corrections == [correction.id]
    assert first_profile.corrected == []
    assert list_body_spans(first_profile) == []
    store.undo(correction.id, by="editor")
    assert store.review_queue()[0].id == "2"


@given(st.lists(st.text("甲乙丙，", max_size=30), min_size=4, max_size=4))
def test_span_anchor_finds_its_mention_among_inserted_text(texts):
    leading_text, middle_text, inserted_prefix, inserted_suffix = texts
    old_text = f"{leading_text}名字{middle_text}他说名字很好"
    new_text = f"{inserted_prefix}{old_text}{inserted_suffix}名字"
    anchor = SpanAnchor.from_offsets("body", old_text, len(old_text) - 4, len(old_text) - 2, "person")
    assert anchor.find_start(new_text) == len(inserted_prefix) + len(old_text) - 4


def test_chosen_cover_stays_until_the_video_is_replaced(harness):
    frames = [load_sample_image("cat")] * 12 + [load_sample_image("coffee")] * 12
    write_video(harness.feed_directory / "a.mp4", frames)
    harness.ingest_content([{"id": "1", "video": "a.mp4"}])
    harness.process_pending()
    store = harness.store
    automatic_cover, other_cover = store.get("1").video.covers
    other_scene = "coffee" if automatic_cover.time_s < 1.2 else "cat"

    store.correct("1", by="editor", cover_at_s=2.4 if other_scene == "coffee" else 0)
    chosen_cover = store.get("1").video.covers[0]
    assert np.abs(np.array(open_image(chosen_cover.uri), int) - load_sample_image(other_scene)).mean() < 6

    [second_correction] = store.correct("1", by="editor", cover=2)
    assert store.get("1").video.covers == [automatic_cover.model_copy(update={"corrected": True}), other_cover]
    store.undo(second_correction.id, by="editor")

    harness.write_settings("max_covers = 1")
    harness.process_pending()
    assert store.get("1").video.covers[0] == chosen_cover
    assert {match.cover for _ in range(5) for match in store.recommend("new")} == {chosen_cover.uri}

    shutil.copy(SAMPLE_DIRECTORY / "videos" / "galaxies.mp4", harness.feed_directory / "b.mp4")
    harness.ingest_content([{"id": "1", "video": "b.mp4"}])
    harness.process_pending()
    assert chosen_cover.uri not in [cover.uri for cover in store.get("1").video.covers]
    assert store.get("1").lost_corrections == [1]


@pytest.mark.parametrize(
    ("taxonomy_rows", "expected_path", "expected_lost_ids"),
    [("1,运动,\n3,消费,2\n", ["消费"], []), ("1,运动,\n3,金融,\n", ["服装"], [1])],
    ids=["merged", "removed"],
)
def test_category_correction_follows_taxonomy_change(harness, taxonomy_rows, expected_path, expected_lost_ids):
    harness.write_settings("taxonomy = 'classes.csv'")
    (harness.home / "classes.csv").write_text("id,path\n1,运动\n2,服装\n3,金融\n")
    harness.ingest_content([ARTICLE])
    harness.store.correct("1", by="editor", category="服装")
    (harness.home / "classes.csv").write_text(f"id,path,replaces\n{taxonomy_rows}")
    harness.process_pending()
    assert harness.store.get("1").category.path == expected_path
    assert harness.store.get("1").lost_corrections == expected_lost_ids


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"category": "没有"}, "the first levels are 体育, "),
        ({"entities": [{"text": "巴黎", "type": "place"}]}, "is not in the title or body"),
        ({"entities": [{"text": "伦敦", "type": "place", "field": "body", "start": 0}]}, "in the body"),
        ({"add_tags": ["好"], "cover": 1}, "0 covers"),
        ({"tags": ["好"]}, "tags: Extra inputs"),
        ({}, "Give a category"),
    ],
)
def test_invalid_correction_is_refused_with_its_cause(harness, arguments, message):
    harness.ingest_content([ARTICLE])
    with pytest.raises(UserError, match=message):
        harness.store.correct("1", by="editor", **arguments)
    assert harness.store.corrections() == []


def test_marked_name_is_proposed_and_found_everywhere_once_accepted(harness):
    harness.ingest_content([ARTICLE, {"id": "2", "body": "云步跑鞋降价了。"}, {"id": "3", "body": "别的事情。"}])
    harness.process_pending()
    harness.store.correct("1", by="editor", entities=[PRODUCT_ENTITY])
    harness.process_pending()
    workspace = Workspace()
    assert [proposal.text for proposal in propose_entities(workspace, quick=True)] == ["云步跑鞋"]
    decide_name(workspace, "云步跑鞋", "product", "editor")
    assert harness.process_pending()["entities"] == 2
    assert list_body_spans(harness.store.get("2")) == [("云步跑鞋", "product", 0)]
    assert propose_entities(workspace) == []


def test_review_queue_starts_with_uncertain_items_that_differ(harness):
    clear_titles = ["小威赢得网球大满贯", "央行宣布降息"]
    similar_vague_titles = [f"关于这件事，第{number}种说法来了" for number in "一二三"]
    other_vague_title = "The thing that nobody expected"
    titles = [*clear_titles, *similar_vague_titles, other_vague_title]
    harness.ingest_content([{"id": str(index), "title": title} for index, title in enumerate(titles)])
    harness.process_pending()
    queued_titles = [profile.title for profile in harness.store.review_queue()]
    assert queued_titles[0] in similar_vague_titles
    assert queued_titles[1] == other_vague_title
    assert set(queued_titles[-2:]) == set(clear_titles)
    harness.store.correct(str(titles.index(queued_titles[0])), by="editor", category="社会")
    assert harness.store.review_queue(1)[0].title == other_vague_title
