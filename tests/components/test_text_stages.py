"""The text stages, with the real encoder and the starter models."""

import numpy as np
import pytest

from content_models.model_directory import STARTERS_DIRECTORY, ModelDirectory
from support import SAMPLE_DIRECTORY, parse_json_lines
from understanding.errors import UserError

SAMPLE_ROWS = parse_json_lines((SAMPLE_DIRECTORY / "feed.jsonl").read_text(encoding="utf-8"))
ARTICLES = [row for row in SAMPLE_ROWS if "body" in row]


def process_rows(harness, *rows):
    """Ingest `rows` with their indices as ids, run all stages, and return the profiles."""
    item_ids = [str(index) for index in range(len(rows))]
    harness.ingest_content([{"id": item_id, **row} for item_id, row in zip(item_ids, rows, strict=True)])
    harness.process_pending()
    return harness.store.get_many(item_ids)


def get_typed_names(profile):
    return {(entity.text, entity.type) for entity in profile.entities}


@pytest.mark.parametrize(
    ("item_id", "expected_language", "expected_path", "expected_tag"),
    [
        ("a01", "zh", ["体育", "网球"], "网球"),
        ("a05", "zh", ["美食", "菜谱"], "红烧肉"),
        ("a20", "zh", ["科学", "航天"], "空间站"),
        ("a22", "zh", ["天气", "极端天气"], "台风"),
        ("a25", "en", ["体育", "足球"], "Arsenal"),
        ("a30", "en", ["科技", "网络安全"], "hackers"),
    ],
)
def test_sample_articles_get_their_language_category_and_tag(
    sample_store, item_id, expected_language, expected_path, expected_tag
):
    profile = sample_store.get(item_id)
    assert profile.state == "done"
    assert profile.language == expected_language
    assert profile.category.path == expected_path
    assert expected_tag in [tag.name for tag in profile.tags[:5]]


def test_the_starter_entity_model_has_every_documented_type():
    documented_types = (
        "person organization place car game video book music food attraction fashion health antique military product"
    )
    assert ModelDirectory(STARTERS_DIRECTORY / "entities").config["types"] == sorted(documented_types.split())


@pytest.mark.parametrize(
    ("item_id", "expected_entities"),
    [
        ("a01", {("林晓雨", "person"), ("中国", "place")}),
        ("a10", {("北京大学", "organization"), ("复旦大学", "organization")}),
        ("a15", {("王者荣耀", "game")}),
        ("a28", {("Maria Lopez", "person"), ("Harvard University", "organization")}),
    ],
)
def test_entities_are_found_in_both_languages(sample_store, item_id, expected_entities):
    assert expected_entities <= get_typed_names(sample_store.get(item_id))


def test_script_width_and_emoji_change_only_entity_offsets(harness):
    simplified_profile, traditional_profile = process_rows(
        harness, {"title": "刘德华在台湾举办2027演唱会"}, {"title": "🎉🎉　劉德華在臺灣舉辦２０２７演唱會🎤"}
    )
    assert traditional_profile.category == simplified_profile.category
    assert traditional_profile.tags == simplified_profile.tags
    assert [(entity.text, entity.type, entity.start, entity.end) for entity in traditional_profile.entities] == [
        ("劉德華", "person", 3, 6),
        ("臺灣", "place", 7, 9),
    ]


@pytest.mark.parametrize("terminator", ["。", ""])
def test_every_mention_in_a_long_text_is_found_exactly_once(harness, terminator):
    # The sentences vary in length, so that the name falls at different offsets in the encoder's windows.
    sentences = [f"记者{'再次' * (index % 3)}采访了教授张建国并请他谈了对今年经济形势的看法" for index in range(80)]
    body = "".join(sentence + terminator for sentence in sentences)
    [profile] = process_rows(harness, {"body": body})
    expected_mentions = [("张建国", offset) for offset, character in enumerate(body) if character == "张"]
    assert [(entity.text, entity.start) for entity in profile.entities] == expected_mentions


def test_results_do_not_depend_on_the_batch(harness, sample_store):
    ingestion_fields = {"updated_at", "arrived_at", "changed_at", "file"}
    for row in ARTICLES[2::9]:
        item_id = row["id"]
        harness.ingest_content([row])
        harness.process_pending()
        expected_profile = sample_store.get(item_id).model_dump(exclude=ingestion_fields)
        expected_vectors = sample_store.embeddings([item_id]).vectors
        assert harness.store.get(item_id).model_dump(exclude=ingestion_fields) == expected_profile
        assert np.array_equal(harness.store.embeddings([item_id]).vectors, expected_vectors)


@pytest.mark.parametrize("title", ["#我要上热门 #感谢快手 @快手小助手", "无标题", "VID_20270102_120000.mp4", "😀😀！"])
def test_promotional_and_placeholder_titles_give_no_labels(harness, title):
    [profile] = process_rows(harness, {"title": title, "tags": ["我要上热门"]})
    assert profile.state == "done"
    assert profile.category is None
    assert profile.tags == []
    assert profile.mapped_tags == []


def test_only_source_tags_with_a_confident_match_are_mapped(harness):
    tennis_profile, fishing_profile = process_rows(
        harness,
        {"title": "小威赢得大满贯", "tags": ["网球赛", "Tennis", "小威廉姆斯", "xyzzy"]},
        {"title": "印度的自制椰子钓鱼装置，还真的有几把刷子！", "tags": ["捕鱼", "实拍", "印度"]},
    )
    assert [(tag.external, tag.name) for tag in tennis_profile.mapped_tags] == [("Tennis", "网球"), ("网球赛", "网球")]
    assert [(tag.external, tag.name) for tag in fishing_profile.mapped_tags] == [("捕鱼", "捕鱼")]


def test_tags_from_every_source_are_ranked_together(harness):
    [profile] = process_rows(harness, {"title": "刘德华观看温网决赛", "tags": ["网球赛", "我要上热门"]})
    sources_by_name = {tag.name: set(tag.sources) for tag in profile.tags}
    assert sources_by_name["刘德华"] == {"text", "entity"}
    assert sources_by_name["网球赛"] == {"editor"}
    assert "mapped" in sources_by_name["网球"]
    assert "我要上热门" not in sources_by_name
    scores = [tag.score for tag in profile.tags]
    assert scores == sorted(scores, reverse=True)


def test_sentiment_summarises_the_nonblank_comments(harness):
    positive_profile, negative_profile, uncommented_profile = process_rows(
        harness,
        {"title": "晚会", "comments": ["拍得真棒，太喜欢了", "Wonderful, thank you!"]},
        {"title": "晚会", "comments": ["太难看了，浪费时间", " "]},
        {"title": "晚会", "comments": []},
    )
    assert positive_profile.sentiment.label == "positive"
    assert positive_profile.sentiment.comments == 2
    assert negative_profile.sentiment.label == "negative"
    assert negative_profile.sentiment.comments == 1
    assert uncommented_profile.sentiment is None


def test_a_new_comment_reruns_only_the_sentiment_stage(harness):
    process_rows(harness, {"title": "晚会", "comments": []})
    harness.ingest_content([{"id": "0", "comments": ["好看"]}])
    assert harness.process_pending() == {"sentiment": 1}


def test_entities_with_stale_offsets_are_hidden_until_an_edit_is_processed(harness):
    process_rows(harness, {"title": "刘德华举办演唱会", "body": "演出地点在上海。"})
    harness.ingest_content([{"id": "0", "title": "今晚刘德华举办演唱会"}])
    assert get_typed_names(harness.store.get("0")) == {("上海", "place")}


def test_a_custom_taxonomy_reruns_only_the_stages_that_read_it(harness):
    rows = [{"title": ARTICLES[index]["title"], "body": ARTICLES[index]["body"]} for index in (0, 4, 25)]
    process_rows(harness, *rows)
    taxonomy_text = "一级分类,二级分类\n运动,网球\n运动,足球\n吃喝,做菜\n吃喝,饮料\n金融,\n"
    taxonomy_path = harness.write_file("classes.csv", taxonomy_text.encode("gbk"))
    harness.write_settings(f"taxonomy = '{taxonomy_path}'")
    assert harness.process_pending().keys().isdisjoint({"entities", "language"})
    assert [profile.category.path for profile in harness.store.scan()] == [["运动", "网球"], ["吃喝", "做菜"], ["金融"]]


def test_an_invalid_taxonomy_is_reported_and_fails_no_item(harness):
    taxonomy_path = harness.write_file("classes.csv", "path,path_en\n体育/网球,Sports")
    harness.write_settings(f"taxonomy = '{taxonomy_path}'")
    with pytest.raises(UserError, match=r"classes.csv, line 2: path_en has 1 levels"):
        process_rows(harness, {"title": "网球"})
    assert harness.store.query(state="failed") == []
