"""The sparse topic model, on documents in which each word belongs to one theme."""

import random
from collections import Counter

import numpy as np
import pytest
from scipy.sparse import random_array

from content_models.text.sparse_search import select_largest_entries
from content_models.text.sparse_topics import SparseTopicModel
from understanding.knowledge.topics import infer_topic_scores

THEME_COUNT = 1000
TOPIC_COUNT = 1200


def generate_documents(themes, seed):
    """Return a document for each of `themes`, with five of the theme's six words."""
    rng = random.Random(seed)
    return [[f"{theme}:{index}" for index in rng.sample(range(6), 5)] for theme in themes]


def get_topic_themes(model):
    return [{int(word.partition(":")[0]) for word in words} for words in model.get_top_words(10)]


@pytest.fixture(scope="module")
def model():
    return SparseTopicModel.fit(generate_documents([*range(THEME_COUNT)] * 5, seed=0), TOPIC_COUNT, 3, seed=0)


@pytest.mark.parametrize("seed", range(5))
def test_largest_entries_equal_those_of_a_dense_sort(seed):
    matrix = random_array((30, 20), density=0.15, format="csr", dtype=np.float32, rng=seed)
    dense_matrix = matrix.toarray()
    expected = np.where(dense_matrix >= np.sort(dense_matrix)[:, [-3]], dense_matrix, 0)
    assert np.array_equal(select_largest_entries(matrix, 3).toarray(), expected)


def test_new_documents_get_the_topic_of_their_theme(model):
    topic_themes = get_topic_themes(model)
    scores_by_theme = infer_topic_scores(model, generate_documents(range(THEME_COUNT), seed=1))
    outcomes = Counter(
        topic_themes[next(iter(scores))] == {theme} for theme, scores in enumerate(scores_by_theme) if scores
    )
    assert outcomes[True] > 0.9 * THEME_COUNT
    assert outcomes[False] == 0


def test_words_of_no_candidate_topic_are_not_attributed_to_one(model):
    themes = sorted(set().union(*get_topic_themes(model)))
    single_words = [f"{theme}:0" for theme in themes[:20]]
    documents = model.infer_document_topics([single_words, ["unknown"], []])
    assert documents.total_word_counts.tolist() == [20, 0, 0]
    assert documents.word_counts.max(1) == pytest.approx([1, 0, 0], abs=0.05)


def test_stored_model_counts_added_documents(model):
    [theme] = next(themes for themes in get_topic_themes(model) if themes)
    restored_model = SparseTopicModel.from_arrays(model.words, model.to_arrays())
    updated_model = restored_model.add_documents(generate_documents([theme], seed=1))
    assert (updated_model.counts - model.counts).sum() == pytest.approx(5, abs=0.05)


def test_refit_continues_the_remaining_themes_and_replaces_the_others(model):
    documents = generate_documents([*range(200, THEME_COUNT + 200)] * 5, seed=2)
    refitted_model = SparseTopicModel.fit(documents, TOPIC_COUNT, 3, seed=0, warm_start=model)
    earlier_themes = get_topic_themes(model)
    themes = get_topic_themes(refitted_model)
    matches = refitted_model.match_topics(model)
    assert all(themes[index] == earlier_themes[earlier_index] for index, earlier_index in matches.items())
    remaining_themes = set().union(*earlier_themes) - set(range(200))
    assert len({min(themes[index]) for index in matches}) > 0.95 * len(remaining_themes)
    assert len(set().union(*themes) & set(range(THEME_COUNT, THEME_COUNT + 200))) > 180


def test_documents_with_no_shared_word_give_empty_topics():
    empty_model = SparseTopicModel.fit([[f"word{index}"] for index in range(20)], 4, 3, seed=0)
    assert empty_model.get_top_words(10) == [[]] * 4
    assert list(infer_topic_scores(empty_model, [["word1"]])) == [{}]
