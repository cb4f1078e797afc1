"""Serve a probing model: a ridge regression, blended with a network by weights that are fitted on validation items.

The Kan Yi Kan article uses the network alone. With thousands of items and not millions, the blend is better.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from content_models.keys import find_key_indices, hash_names, restore_tables
from content_models.model_directory import ModelDirectory
from content_models.ranking.features import Catalogue, FeatureTransformer, ItemFeatures
from content_models.ranking.linear_features import LinearFeaturizer, split_units
from content_models.ranking.probing.target_encoding import encode_items
from content_models.ranking.vocabulary import Vocabulary
from content_models.runtime import ExportSpec, load_network

PROBE_METHODS = ("deepfm", "xdeepfm", "pnn", "dnn")
MAX_WORDS_PER_ITEM = 48
BATCH_SIZE = 1024
RANK_RANGE = 12**0.5
"""Ranks are scaled to a uniform distribution of this width, which has a variance of 1."""
NORMAL_QUANTILE_COUNT = 64
NORMAL_QUANTILES = np.array(
    [NormalDist().inv_cdf((index + 0.5) / NORMAL_QUANTILE_COUNT) for index in range(NORMAL_QUANTILE_COUNT)]
)


class TargetScale(NamedTuple):
    """Map predicted ranks to a target's values. Ranks are learned so that a few outliers do not decide the fit."""

    quantiles: list[float]
    """The target's values at evenly spaced ranks."""
    residual_deviation: float
    """The standard deviation of the error of a predicted rank."""

    def to_values(self, ranks: np.ndarray) -> np.ndarray:
        """Return the expected value for each of the predicted `ranks`, by the smearing estimate (Duan, 1983)."""
        smeared_ranks = ranks[:, None] + self.residual_deviation * NORMAL_QUANTILES
        quantile_ranks = np.linspace(-RANK_RANGE / 2, RANK_RANGE / 2, len(self.quantiles))
        return np.interp(smeared_ranks, quantile_ranks, self.quantiles).mean(1)


def compute_word_keys(items: Sequence[ItemFeatures]) -> np.ndarray:
    """Return the keys [items, MAX_WORDS_PER_ITEM] of the first words of each title and text, padded with 0."""
    keys = np.zeros((len(items), MAX_WORDS_PER_ITEM), np.int64)
    for row_index, item in enumerate(items):
        words = split_units(f"{item.title} {item.text}")[:MAX_WORDS_PER_ITEM]
        keys[row_index, : len(words)] = hash_names("word", words)
    return keys


def build_network_inputs(
    items: Sequence[ItemFeatures],
    catalogue: Catalogue,
    encodings: np.ndarray,
    vocabulary: Vocabulary,
    word_vocabulary: np.ndarray,
    vector_scale: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the inputs of `ProbeNetwork` for `items`, whose target encodings are `encodings`.

    `word_vocabulary` is sorted word keys. The vectors of `catalogue` are multiplied by `vector_scale`.
    """
    rows = vocabulary.lookup_rows(catalogue.keys, catalogue.tags)
    vectors = vector_scale * catalogue.vectors.reshape(len(items), -1)
    dense = np.hstack([vectors, catalogue.numbers, encodings], dtype=np.float32)
    word_ids = find_key_indices(word_vocabulary, compute_word_keys(items)) + 1
    return rows, dense, word_ids


class ProbeModel:
    """Predict the rates that `targets` names, with the model in `directory`."""

    def __init__(self, directory: ModelDirectory) -> None:
        config = directory.config
        arrays = directory.load_arrays()
        self.targets: list[str] = config["targets"]
        self._scales = [TargetScale(*scale) for scale in config["scales"]]
        self._transformer = FeatureTransformer(config, arrays)
        self._featurizer = LinearFeaturizer.from_arrays(arrays)
        self._vocabulary = Vocabulary.from_arrays(arrays)
        self._word_vocabulary = arrays["words"]
        self._encoding_tables = restore_tables(arrays, "encodings.")
        self._vector_scale = config.get("vector_scale", 1)
        self._ridge_weights = arrays["ridge"]
        self._ridge_intercept = arrays["intercept"]
        self._correction_mean = arrays["centre"]
        self._blend_weights = arrays["heed"]

        def build_spec() -> ExportSpec:
            from content_models.ranking.probing.network import ProbeNetwork

            items = [ItemFeatures("")] * 2
            example = self._build_inputs(items, self._transformer(items))
            return ExportSpec(directory.load_weights(ProbeNetwork(config["sizes"]), "network."), example)

        self._network = load_network(f"probe {directory.digest}", build_spec, exact=True)

    def __call__(self, items: Sequence[ItemFeatures]) -> np.ndarray:
        """Return the predicted values [items, targets]."""
        ranks = np.empty((len(items), len(self.targets)))
        for start in range(0, len(items), BATCH_SIZE):
            ranks[start : start + BATCH_SIZE] = self._predict_ranks(items[start : start + BATCH_SIZE])
        return np.stack([scale.to_values(column) for scale, column in zip(self._scales, ranks.T, strict=True)], axis=1)

    def _build_inputs(self, items: Sequence[ItemFeatures], catalogue: Catalogue) -> tuple[np.ndarray, ...]:
        encodings = encode_items(self._encoding_tables, catalogue)
        return build_network_inputs(
            items, catalogue, encodings, self._vocabulary, self._word_vocabulary, self._vector_scale
        )

    def _predict_ranks(self, items: Sequence[ItemFeatures]) -> np.ndarray:
        catalogue = self._transformer(items)
        ridge_ranks = self._featurizer(items, catalogue) @ self._ridge_weights + self._ridge_intercept
        [network_ranks] = self._network(*self._build_inputs(items, catalogue))
        return ridge_ranks + (network_ranks - ridge_ranks - self._correction_mean) * self._blend_weights
