"""The weights and the keyword statistics that the tag matcher and the phrase filter share."""

import math
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from itertools import islice

import numpy as np

from content_models.logits import sigmoid
from content_models.model_directory import STARTERS_DIRECTORY, ModelDirectory

STARTER_NAME = "tag-selection"
MAX_TEXT_BYTES = 3500
"""About the length of the longest training texts."""
PRIOR_KEYPHRASENESS = 0.3
"""The keyphraseness of a phrase that is not in the table. It also smooths the others, as one pseudo-occurrence."""

type KeywordCounts = Mapping[str, Sequence[int]]
"""For each lower-cased keyword of a corpus, three numbers of documents: those that have it as a keyword, those whose
title mentions it, and those that do both."""


class SelectionModel:
    """Two perceptrons with one hidden layer, `matcher` and `filter`, and the `KeywordCounts` that both read."""

    def __init__(self, model_directory: ModelDirectory) -> None:
        self.directory = model_directory

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return {key: array.astype(np.float64) for key, array in self.directory.load_arrays().items()}

    def predict_probabilities(self, network_name: str, features_by_item: Sequence[np.ndarray]) -> list[list[float]]:
        """Apply the perceptron `network_name` to each item's [candidates, features]. Its inputs skip to its output."""
        hidden_weight, hidden_bias, output_weight, output_bias = (
            self._arrays[f"{network_name}.{key}"] for key in ("hidden.weight", "hidden.bias", "out.weight", "out.bias")
        )
        nonempty_features = [features for features in features_by_item if len(features)]
        if not nonempty_features:
            return [[] for _ in features_by_item]
        all_features = np.concatenate(nonempty_features)
        hidden_states = np.tanh(all_features @ hidden_weight.T + hidden_bias)
        logits = np.hstack([all_features, hidden_states]) @ output_weight[0] + output_bias
        probabilities = iter(sigmoid(logits).tolist())
        return [list(islice(probabilities, len(features))) for features in features_by_item]

    def compute_keyword_features(self, phrase: str) -> tuple[float, float, float]:
        """Return how often `phrase` is a keyword, how often titles mention it, and its keyphraseness.

        Keyphraseness (Mihalcea and Csomai, 2007) is the probability that a phrase in a text is one of its keywords.
        """
        keyword_count, mention_count, joint_count = self.directory.config["keywords"].get(phrase.lower(), (0, 0, 0))
        keyphraseness = (joint_count + PRIOR_KEYPHRASENESS) / (mention_count + 1)
        return math.log1p(keyword_count) / 3, math.log1p(mention_count) / 3, 2 * keyphraseness

    def get_associated_terms(self, name: str) -> Mapping[str, float]:
        """Return the terms that predict the keyword `name`, each with the fraction of its titles that have it."""
        return self.directory.config["associations"].get(name.lower(), {})


def compute_length_scale(byte_count: int) -> float:
    """Return the factor that reduces a text's length and its counts to those of a text of MAX_TEXT_BYTES."""
    return min(1.0, MAX_TEXT_BYTES / byte_count)


@cache
def load_selection_model() -> SelectionModel:
    """Return the shipped model. It serves every vocabulary, so no task trains it."""
    return SelectionModel(ModelDirectory(STARTERS_DIRECTORY / STARTER_NAME))
