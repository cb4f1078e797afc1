"""The `doc2vec` keyphrase method, on documents in which each word belongs to one theme."""

import random

import numpy as np
import pytest

from content_models.text.doc2vec.training import train_doc2vec
from content_models.text.keyphrases.candidates import DocumentField, find_candidates
from content_models.text.keyphrases.doc2vec import Doc2VecScorer
from content_models.text.passage import Passage
from content_models.training.options import TrainingOptions

THEMES = [
    "网球 发球 决赛 选手 球拍 教练".split(),
    "股票 基金 利率 央行 债券 汇率".split(),
    "火锅 辣椒 牛肉 厨师 豆腐 餐厅".split(),
]


@pytest.fixture(scope="module")
def score_words(tmp_path_factory):
    rng = random.Random(0)
    documents = [rng.sample(words, 4) for words in THEMES * 20]
    scorer = Doc2VecScorer(train_doc2vec(documents, {}, TrainingOptions("doc2vec"), tmp_path_factory.mktemp("doc2vec")))

    def score_words(words):
        fields = [DocumentField(Passage("，".join(words), np.empty(0), np.empty(0)))]
        candidates = find_candidates(fields)
        return dict(zip((candidate.text for candidate in candidates), scorer(candidates, fields), strict=True))

    return score_words


@pytest.mark.parametrize(("theme_index", "other_index"), [(0, 1), (1, 2), (2, 0)])
def test_word_of_another_theme_scores_lowest_at_equal_counts(score_words, theme_index, other_index):
    other_word = THEMES[other_index][0]
    scores = score_words([other_word, *THEMES[theme_index]])
    assert scores.pop(other_word) < min(scores.values()) / 2


def test_unseen_word_is_scored_by_its_characters(score_words):
    scores = score_words(["猪肉", "足球", *THEMES[0]])
    assert scores["足球"] > 1.5 * scores["猪肉"]


def test_document_with_no_known_word_gets_equal_scores(score_words):
    assert score_words(["天气", "雨水"]) == pytest.approx({"天气": 0.9, "雨水": 0.9})
