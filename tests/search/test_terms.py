"""The terms of a text, the phrases of a query, and snippets."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from understanding.profile import Profile
from understanding.search.query import ParsedQuery
from understanding.search.snippets import SNIPPET_LENGTH, build_snippet
from understanding.search.terms import fold_characters, split_clauses


@pytest.mark.parametrize(
    ("text", "expected_clauses"),
    [
        ("臺灣ＱＸ－77号", [["台", "湾", "qx", "77", "号"]]),
        ("iPhone16", [["iphone", "16"]]),
        ("Cities, Cafe\u0301s。", [["city"], ["cafe"]]),
        ("C++ C# #tag#", [["c++", "c#", "tag"]]),
        ("すし 한국", [["す", "し", "한", "국"]]),
        ("हिन्दी", [["हिन्दी"]]),
        ("😀 —", []),
    ],
)
def test_text_is_split_into_folded_units(text, expected_clauses):
    assert split_clauses(text) == expected_clauses


@given(st.text(st.characters(max_codepoint=0xFFFF)))
def test_folding_preserves_offsets(text):
    assert len(fold_characters(text)) == len(text)


@pytest.mark.parametrize(
    ("text", "expected_phrases"),
    [
        ("邝雨桐", ["邝 雨 桐"]),
        ("猫", []),
        ('"猫"', ["猫"]),
        ('谁说“明天见”和 "see you"', ["明 天 见", "see you"]),
        ("ZK-4410的价格", ["zk 4410"]),
        ("win10 下载", ["win 10 下 载"]),
        ('27" 屏', ["27 屏"]),
    ],
)
def test_exact_phrases_are_the_quotes_and_codes_or_else_the_whole_query(text, expected_phrases):
    assert [" ".join(phrase) for phrase in ParsedQuery.from_text(text).exact_phrases] == expected_phrases


def get_highlighted_texts(body, term_weights):
    profile = Profile(id="1", kind="article", body=body, revision=1, state="done", updated_at=datetime.now(UTC))
    snippet = build_snippet(profile, term_weights)
    assert len(snippet.text) <= SNIPPET_LENGTH
    return [snippet.text[start:end] for start, end in snippet.highlights]


def test_snippet_is_the_passage_with_the_highest_weight_in_its_original_spelling():
    body = "台风过境。" + "天气晴朗。" * 100 + "😀臺燈很亮。" + "天气晴朗。" * 100
    assert get_highlighted_texts(body, {"台风": 1, "台灯": 3, "灯很": 1}) == ["臺燈很"]


def test_snippet_highlights_whole_words_and_their_plurals():
    assert get_highlighted_texts("Cats scatter; a bobcat in cities", {"cat": 1, "city": 1}) == ["Cats", "cities"]
