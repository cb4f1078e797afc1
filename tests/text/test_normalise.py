"""Text normalisation, and the mapping of offsets between the normalised text and the original."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from content_models.text.entities.lexicon import EntityLexicon
from content_models.text.passage import split_words
from understanding.text.normalise import normalise_text, remove_promotional_tags, to_name_key

# Characters that normalisation removes, expands, combines or converts.
IRREGULAR_TEXT = st.text(st.sampled_from("的臺ａ1 　\n😀\u200b\ufe0f…㈱ﬁé\u0301，"))


@pytest.mark.parametrize(
    ("original", "expected"),
    [
        ("　臺灣ＡＢＣ😀😀１２３ ", "台湾ABC 123"),
        ("乾隆年間的頭髮", "乾隆年间的头发"),
        ("cafe\u0301 网\u200b球\r\n\r\n好", "café 网球\n好"),
        ("好球 #我要上热门 #网球 #fyp @抖音小助手", "好球 #网球"),
        ("点击上方蓝字关注我们\n降息了 https://a.example/x?y=1 责任编辑:张三", "降息了"),
        ("露营[笑哭R][doge][tv_微笑]装备 #帐篷[话题]# [iOS]", "露营 装备 #帐篷 # [iOS]"),
        ("#热门景点 请关注孩子的视力", "#热门景点 请关注孩子的视力"),
    ],
)
def test_normalise_text_converts_script_and_removes_noise(original, expected):
    assert normalise_text(original).text == expected


ARTICLE = "春茶在三月下旬开采。" * 7


@pytest.mark.parametrize(
    ("original", "expected"),
    [
        (f"{ARTICLE}\n往期推荐\n油价又涨了\n如何准备面试\n茶农还在等雨。", f"{ARTICLE} 茶农还在等雨。"),
        (f"{ARTICLE} 推荐阅读:油价又涨了!如何准备面试?", ARTICLE),
        (f"{ARTICLE}老师推荐阅读两本茶书", f"{ARTICLE}老师推荐阅读两本茶书"),
        ("推荐阅读:十本茶书", "推荐阅读:十本茶书"),
    ],
    ids=["lines", "no line breaks", "in a sentence", "as the subject"],
)
def test_normalise_text_removes_only_lists_of_other_posts(original, expected):
    assert normalise_text(original).text.split() == expected.split()


@given(IRREGULAR_TEXT, IRREGULAR_TEXT)
def test_spans_map_to_and_from_the_original(prefix, suffix):
    normalised = normalise_text(f"{prefix}。劉德華Ｘ。{suffix}")
    start = normalised.text.index("刘德华X")
    normalised_span = (start, start + 4)
    original_span = (len(prefix) + 1, len(prefix) + 5)
    assert normalised.to_original_span(*normalised_span) == original_span
    assert normalised.to_normalised_span(*original_span) == normalised_span


@given(st.text())
def test_every_character_has_an_ordered_range_in_the_original(original):
    normalised = normalise_text(original)
    assert len(normalised.starts) == len(normalised.text)
    assert len(normalised.ends) == len(normalised.text)
    assert list(normalised.starts) == sorted(normalised.starts)
    for start, end in zip(normalised.starts, normalised.ends, strict=True):
        assert 0 <= start < end <= len(original)


def test_remove_promotional_tags_returns_the_descriptive_ones():
    source_tags = ["#網球", "我要上热门", "DOU+小助手", "fyp", "", "Grand Slam", "#C#", "#茶#"]
    assert remove_promotional_tags(source_tags) == ["网球", "Grand Slam", "C#", "茶"]


@pytest.mark.parametrize("name", ["乔治．布什", "喬治.布什"])
def test_name_key_of_a_foreign_name_equals_that_of_its_normalised_form(name):
    assert to_name_key(name) == to_name_key(normalise_text(name).text)


def test_lexicon_term_with_a_full_stop_matches_normalised_text():
    text = normalise_text("乔治．布什访华").text
    spans = EntityLexicon({"乔治.布什": ("person", 1.0)}).match_entities(text, split_words(text))
    assert [text[span.start : span.end] for span in spans] == ["乔治·布什"]
