"""Categories, entities and sentiment on informal text and on a team's own class names, with no training."""

import numpy as np
import pytest

from content_models.text.foreign_names import find_name_start
from content_models.text.passage import Passage
from understanding.text.normalise import normalise_text


def process_titles(harness, titles):
    """Ingest an item for each of `titles`, run all stages, and return the profiles."""
    harness.ingest_content([{"id": str(index), "title": title} for index, title in enumerate(titles)])
    harness.process_pending()
    return harness.store.get_many(str(index) for index in range(len(titles)))


def test_bare_class_names_classify_titles_that_do_not_contain_them(harness):
    expected_classes = {
        "小麦进入灌浆期，这三种虫害要抓紧防治": "农业",
        "央行下调存款准备金率，释放流动性五千亿": "金融",
        "术后抗凝治疗对深静脉血栓发生率的影响": "医学",
        "歼-20与航母编队完成远海联合演练": "国防",
    }
    (harness.home / "classes.csv").write_text("path\n" + "\n".join([*expected_classes.values(), "戏曲"]), "utf-8")
    harness.write_settings("taxonomy = 'classes.csv'")
    categories = [profile.category for profile in process_titles(harness, list(expected_classes))]
    assert [category.path for category in categories] == [[name] for name in expected_classes.values()]
    assert [category.leaf_score for category in categories] == [None] * len(categories)


def test_a_clear_second_level_has_its_own_score(harness):
    [profile] = process_titles(harness, ["湖人加时险胜，詹姆斯砍下三双"])
    assert profile.category.path == ["体育", "篮球"]
    assert 0.4 * profile.category.score < profile.category.leaf_score <= profile.category.score


def test_a_keyword_in_a_short_title_selects_its_second_level(harness):
    [profile] = process_titles(harness, ["小威赢得温网冠军"])
    assert profile.category.path == ["体育", "网球"]


def test_a_second_level_that_is_a_guess_is_omitted(harness):
    class_paths = [f"{name}/第{number}组" for name in ("体育", "美食") for number in range(1, 9)]
    (harness.home / "classes.csv").write_text("\n".join(["path", *class_paths]), "utf-8")
    harness.write_settings("taxonomy = 'classes.csv'")
    [profile] = process_titles(harness, ["湖人加时险胜，詹姆斯砍下三双"])
    assert profile.category.path == ["体育"]
    assert profile.category.id == "体育"
    assert profile.category.leaf_score is None


def test_entities_are_found_in_informal_titles(harness):
    expected_entities = {
        "甄嬛传 第12集 孙俪哭戏太绝了": {("甄嬛传", "video"), ("孙俪", "person")},
        "下班跟王小雨去成都吃火锅哈哈哈": {("王小雨", "person"), ("成都", "place"), ("火锅", "food")},
        "换了iPhone 15之后续航好多了": {("iPhone 15", "product")},
    }
    profiles = process_titles(harness, list(expected_entities))
    entities = [{(entity.text, entity.type) for entity in profile.entities} for profile in profiles]
    assert entities == list(expected_entities.values())


def test_a_foreign_name_is_whole_with_every_separator(harness):
    names = [f"安德烈{separator}伊万诺夫" for separator in "·•‧・．."]
    profiles = process_titles(harness, [f"指挥家{name}昨晚抵达演出现场" for name in names])
    assert [[entity.text for entity in profile.entities] for profile in profiles] == [[name] for name in names]


def test_a_foreign_name_is_whole_where_a_word_crosses_its_start(harness):
    [profile] = process_titles(harness, ["比赛的评委托尼·史密斯表示满意"])
    assert [entity.text for entity in profile.entities] == ["托尼·史密斯"]


@pytest.mark.parametrize(
    ("text", "tagged_name", "expected_name"),
    [
        ("评委托马斯·米勒说", "马斯·米勒", "托马斯·米勒"),
        ("比赛的评委托尼·史密斯表示", "尼·史密斯", "托尼·史密斯"),
        ("关于埃隆·马斯克的传记", "埃隆·马斯克", "埃隆·马斯克"),
        ("让埃隆·马斯克决定", "埃隆·马斯克", "埃隆·马斯克"),
    ],
)
def test_a_foreign_name_is_extended_only_over_its_own_characters(text, tagged_name, expected_name):
    start = text.index(tagged_name)
    end = start + len(tagged_name)
    passage = Passage(text, np.empty(0), np.empty(0))
    assert text[find_name_start(passage, start, end) : end] == expected_name


@pytest.mark.parametrize("text", ["我们做了实验.结果表明方法有效", "房间很干净.早餐也不错"])
def test_a_full_stop_between_sentences_is_no_name_separator(text):
    assert normalise_text(text).text == text
