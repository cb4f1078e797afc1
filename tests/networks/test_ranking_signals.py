"""Tests that each part of a ranking model finds a planted signal, and finds none in noise."""

import numpy as np
import pytest

from content_models.graph.triples import Graph
from content_models.ranking.features import FeatureTransformer, ItemFeatures
from content_models.ranking.graph_ranker.neighbours import select_neighbours
from content_models.ranking.graph_ranker.training import PADDING_TRIPLE
from content_models.ranking.linear_features import LinearFeaturizer
from content_models.ranking.probing.target_encoding import encode_items, encode_out_of_fold, fit_encodings
from content_models.ranking.ratings.drift import estimate_bias_drifts
from content_models.ranking.ratings.model import RatingModel
from content_models.ranking.ratings.training import train_rating_model
from content_models.training.options import TrainingOptions
from content_models.training.ridge import cross_fit_ridge


def build_catalogue(items):
    return FeatureTransformer.fit(items, 1)(items)


def test_target_encoding_is_the_smoothed_mean_of_the_observed_ranks():
    catalogue = build_catalogue([ItemFeatures("", names={"author": author}) for author in ("a", "a", "a", "")])
    ranks = np.array([[1.0], [2], [0], [9]])
    tables = fit_encodings(catalogue, ranks, is_observed=ranks != 0)
    encodings = encode_items(tables, catalogue)
    assert encodings[0] == pytest.approx([np.log(4), 3 / (2 + 1), 0, 0, 0, 0])
    assert not encodings[3].any()


def test_out_of_fold_encoding_does_not_read_the_items_own_target():
    catalogue = build_catalogue([ItemFeatures("", names={"author": str(index % 3)}) for index in range(30)])
    ranks = np.zeros((30, 1))
    ranks[0] = 1
    author_means = encode_out_of_fold(catalogue, ranks, np.ones((30, 1), bool), np.arange(30) % 5)[:, 1]
    assert author_means[0] == 0
    assert author_means[3::3].max() > 0


def test_linear_features_separate_the_series_of_each_author():
    """Neither the author nor the title predicts the target alone."""
    pairs = [(index % 2, index // 2 % 2) for index in range(80)]
    items = [ItemFeatures("", ("vlog", "review")[series], names={"author": str(author)}) for author, series in pairs]
    targets = np.array([[float(author == series)] for author, series in pairs])
    catalogue = build_catalogue(items)
    features = LinearFeaturizer.fit(items, catalogue)(items, catalogue)
    assert cross_fit_ridge(features, targets, np.ones_like(targets)).out_of_fold == pytest.approx(targets, abs=0.1)


def test_bias_drift_follows_a_trend_and_ignores_an_arbitrary_order():
    rng = np.random.default_rng(0)
    user_indices = np.tile(np.arange(300), 40)
    trends = rng.normal(size=300)
    residuals = trends[user_indices] * np.linspace(-1, 1, len(user_indices)) + rng.normal(0, 0.3, len(user_indices))
    drifts = estimate_bias_drifts(user_indices, residuals)
    assert np.corrcoef(drifts, trends)[0, 1] > 0.9
    assert drifts.std() > 0.25

    order = rng.permutation(len(residuals))
    assert estimate_bias_drifts(user_indices[order], residuals[order]).std() < 0.03


def test_neighbours_start_with_the_entity_and_include_every_relation():
    triples = [("film", "cast", f"actor{index}") for index in range(30)]
    triples += [("film", "director", "Ang Lee"), ("sequel", "cast", "actor7"), ("actor7", "starred_in", "film")]
    graph = Graph.from_triples([PADDING_TRIPLE, *triples])
    tails = select_neighbours(graph, 3)[graph.entities.index("film"), :, 1]
    assert [graph.entities[tail] for tail in tails] == ["film", "actor7", "Ang Lee"]


@pytest.mark.parametrize(("method", "reads_order"), [("cbilstm-pmf+", True), ("ridge-pmf+", False)])
def test_only_the_text_tower_rates_new_items_by_their_word_order(tmp_path, method, reads_order):
    rng = np.random.default_rng(0)
    plots = [" ".join(rng.permutation(["tennis", "stock", "dinner", "rocket"])) for _ in range(240)]
    items = [ItemFeatures(str(index), text=plot) for index, plot in enumerate(plots)]
    mean_ratings = np.array([4.0 if plot.index("tennis") < plot.index("stock") else 2.0 for plot in plots])
    user_keys, item_indices = np.nonzero(rng.random((20, 200)) < 0.5)
    ratings = mean_ratings[item_indices] + rng.normal(0, 0.3, len(item_indices))
    directory = train_rating_model(user_keys, item_indices, ratings, items[:200], {}, TrainingOptions(method), tmp_path)
    model = RatingModel(directory)
    predictions = model(np.ones(40, np.int64), model.get_item_factors(items[200:]))
    rmse = np.sqrt(np.mean((predictions - mean_ratings[200:]) ** 2))
    if reads_order:
        assert rmse < 0.5
    else:
        assert rmse > 0.9
