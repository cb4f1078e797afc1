"""The candidate phrases of a text, whose boundaries need no model."""

import numpy as np
import pytest

from content_models.text.keyphrases.candidates import DocumentField, find_candidates
from content_models.text.passage import Passage


def find_phrases(text, **options):
    passage = Passage(text, np.empty(0), np.empty(0))
    return {candidate.text for candidate in find_candidates([DocumentField(passage, **options)])}


@pytest.mark.parametrize(
    ("text", "expected_name", "fragment"),
    [
        ("用ASP.NET写网站", "ASP.NET", "NET"),
        ("Notepad++ opens large files", "Notepad++", "Notepad"),
        ("F#值得现在学习吗", "F#", "值得现在学习吗"),
        ("入手Pixel 9 Pro Max之后", "Pixel 9 Pro Max", "Pro"),
        ("Sony cuts the PlayStation 5 price", "PlayStation 5", "PlayStation"),
        ("试驾Model Y的感受", "Model Y", "Model"),
        ("一架运-20降落", "运-20", "20降落"),
        ("重读《百年孤独》", "百年孤独", "孤独"),
    ],
)
def test_whole_name_is_a_candidate_without_its_fragments(text, expected_name, fragment):
    phrases = find_phrases(text)
    assert expected_name in phrases
    assert fragment not in phrases


def test_quantity_is_not_part_of_a_product_name():
    assert "iPhone 20" not in find_phrases("卖出iPhone 20万台")


def test_column_name_of_a_headline_is_not_a_candidate():
    headline = "一座县城的咖啡馆为什么越开越多 | 深度"
    assert "深度" in find_phrases(headline)
    assert "深度" not in find_phrases(headline, is_headline=True)


def test_japanese_candidates_are_runs_of_one_script():
    assert find_phrases("初心者向けのカメラで写真を撮る", is_japanese=True) == {"初心者", "カメラ", "写真"}
