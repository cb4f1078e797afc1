"""Interest tags, and the selection of an item's final tags, with the real encoder and the starter models."""

import pytest

from content_models.model_directory import ModelDirectory
from content_models.model_names import SHARED_ENCODER
from content_models.text.tag_selection.model import load_selection_model
from understanding.components import Categorise, Entities, InterestTags, Language, MappedTags, RankedTags, Tags
from understanding.learning.inference import create_setup, run_stages
from understanding.pipeline.task import create_item

STAGES = (Language, Entities, Categorise, Tags, InterestTags, MappedTags, RankedTags)
VOCABULARY = """id,name,broader,related,blocked
t1,深空探测,t2,,
t2,航天,,,
t3,家常菜,,,
t4,茶马古道,,马帮|普洱,
t5,乒乓球,,,yes
"""
MARS_TITLE = "天问一号探测器成功着陆火星，祝融号传回首批照片"
TABLE_TENNIS_TITLE = "马龙击败樊振东，卫冕世乒赛男单冠军"


def compute_tags(*items, models=()):
    """Return the final tags of each of `items`, by name. An item is a title, or a dict of fields."""
    items = [create_item(title=item) if isinstance(item, str) else create_item(**item) for item in items]
    [jobs] = run_stages(STAGES, create_setup(*models), items)
    return [{tag.name: tag for tag in job[RankedTags].tags} for job in jobs]


def write_vocabulary(harness, settings=""):
    (harness.home / "tags.csv").write_text(VOCABULARY)
    harness.write_settings(f"vocabulary = 'tags.csv'\n{settings}")


def test_built_in_tags_name_a_subject_that_the_text_omits(harness):
    chinese_tags, english_tags = compute_tags(TABLE_TENNIS_TITLE, "Lakers beat Celtics in overtime in the NBA Finals")
    assert chinese_tags["乒乓球"].id is None
    assert set(chinese_tags["乒乓球"].sources) <= {"meaning", "broader"}
    assert {"NBA", "basketball"} <= english_tags.keys()


def test_names_with_symbols_in_a_title_are_whole_tags(harness):
    [tags] = compute_tags("从C++转到C#之后，我又学了.NET")
    assert {"C++", "C#", ".NET"} <= tags.keys()


@pytest.mark.parametrize("title", ["哈哈哈就挺突然的", "你说我会不会这样呢"])
def test_text_without_a_subject_gets_no_tags(harness, title):
    assert compute_tags(title) == [{}]


def test_small_closed_vocabulary_tags_only_the_items_that_fit(harness):
    write_vocabulary(harness, "closed_tags = true")
    mars_tags, recipe_tags, caravan_tags, unrelated_tags = compute_tags(
        MARS_TITLE, "西红柿炒鸡蛋这样做，简单又下饭", "马帮驮着普洱翻山越岭的千年商路", "央行宣布下调存款准备金率"
    )
    assert {tag.id for tag in mars_tags.values()} == {"t1", "t2"}
    assert recipe_tags["家常菜"].sources == ["meaning"]
    assert list(caravan_tags) == ["茶马古道"]
    assert unrelated_tags == {}


def test_open_vocabulary_identifies_and_blocks_built_in_tags(harness):
    write_vocabulary(harness)
    mars_tags, table_tennis_tags = compute_tags(MARS_TITLE, TABLE_TENNIS_TITLE)
    assert mars_tags["航天"].id == "t2"
    assert "世乒赛" in table_tennis_tags
    assert "乒乓球" not in table_tennis_tags


def test_japanese_tags_are_whole_words_in_their_own_spelling(harness):
    [tags] = compute_tags(
        {"title": "経済学の講義をオンラインで公開", "body": "大学は経済学の講義を学生向けに公開する。"}
    )
    assert "経済学" in tags
    assert tags.keys() <= {"経済学", "講義", "オンライン", "公開", "大学", "学生"}


def test_phrase_filter_keeps_the_tags_of_a_trained_mapping_model(harness, tmp_path):
    config = {"task": "tag-mapping", "method": "edit-distance", "encoder": SHARED_ENCODER, "tags": {"是不是": "是不是"}}
    mapping_model = ModelDirectory.write(tmp_path / "mapping", config)
    [tags] = compute_tags({"title": f"{TABLE_TENNIS_TITLE} #是不是", "tags": ["是不是"]}, models=[mapping_model])
    assert "mapped" in tags["是不是"].sources


def test_tags_do_not_depend_on_the_other_items_of_the_batch(monkeypatch):
    monkeypatch.setattr("content_models.text.tag_selection.matcher.QUERY_BATCH_SIZE", 2)
    titles = [MARS_TITLE, "123", "東京の桜が満開になりました", TABLE_TENNIS_TITLE]
    for title, tags in zip(titles, compute_tags(*titles), strict=True):
        [expected_tags] = compute_tags(title)
        expected_scores = {name: tag.score for name, tag in expected_tags.items()}
        assert {name: tag.score for name, tag in tags.items()} == pytest.approx(expected_scores, abs=0.002)


def test_selection_model_reads_the_encoder_that_its_version_covers():
    assert load_selection_model().directory.encoder == SHARED_ENCODER
