"""Converts the outputs of a trained category model to logits over the current taxonomy."""

from typing import NamedTuple

import numpy as np

from content_models.logits import log_softmax
from content_models.text.category.model import build_parent_matrix
from understanding.taxonomy.model_classes import ModelClasses

SUCCESSOR_ODDS = 10.0
"""Multiplies the zero-shot odds of an untrained class where the model predicts a removed class, as after a split."""
_MIN_PROBABILITY = 1e-100


class LevelLogits(NamedTuple):
    """Logits for both levels of a taxonomy. The last axis is over the classes of the level."""

    first_levels: np.ndarray
    leaves: np.ndarray


class ClassProjection:
    """Sums the outputs of merged classes, drops those of removed classes, and adds the untrained classes."""

    def __init__(self, model_classes: ModelClasses) -> None:
        self.model_classes = model_classes
        taxonomy = model_classes.taxonomy
        self._parent_matrix = build_parent_matrix(taxonomy.leaves)
        leaf_count, first_level_count = self._parent_matrix.shape
        leaf_columns = {leaf.path: index for index, leaf in enumerate(taxonomy.classes)}
        parent_columns = {(name,): leaf_count + index for index, name in enumerate(taxonomy.first_levels)}
        columns_by_path = parent_columns | leaf_columns
        self._column_count = leaf_count + first_level_count + 1
        self._columns = [
            columns_by_path[output_class.path] if output_class else self._column_count - 1
            for output_class in model_classes.output_classes
        ]
        """Each output's index among the leaves, then the first levels, and last a column for the removed classes."""
        has_output = np.isin(np.arange(self._column_count), self._columns)
        self._is_untrained_leaf = ~has_output[:leaf_count]
        has_trained_leaf = has_output[:leaf_count] @ self._parent_matrix > 0
        self._is_untrained_first_level = ~(has_trained_leaf | has_output[leaf_count:-1])

    def project_outputs(self, log_probabilities: np.ndarray, zero_shot_logits: LevelLogits | None) -> LevelLogits:
        """Return log-probabilities over the taxonomy, for the model's `log_probabilities` [..., outputs].

        The untrained classes get their probabilities from `zero_shot_logits`, and none if that is None.
        """
        sums = np.zeros((self._column_count, *log_probabilities.shape[:-1]))
        np.add.at(sums, self._columns, np.exp(log_probabilities.astype(float)).T + _MIN_PROBABILITY)
        leaves, parents, removed = np.split(sums.T, [len(self._parent_matrix), -1], axis=-1)
        first_levels = leaves @ self._parent_matrix + parents
        if zero_shot_logits is not None:
            single_group = np.ones((first_levels.shape[-1], 1))
            first_levels = _add_untrained_classes(
                first_levels, removed, zero_shot_logits.first_levels, self._is_untrained_first_level, single_group
            )
            leaves = (first_levels @ self._parent_matrix.T) * _add_untrained_classes(
                leaves, parents, zero_shot_logits.leaves, self._is_untrained_leaf, self._parent_matrix
            )
        return LevelLogits(np.log(first_levels + _MIN_PROBABILITY**2), np.log(leaves + _MIN_PROBABILITY**2))


def _add_untrained_classes(
    trained: np.ndarray,
    unassigned: np.ndarray,
    zero_shot_logits: np.ndarray,
    is_untrained: np.ndarray,
    group_matrix: np.ndarray,
) -> np.ndarray:
    """Return probabilities [..., classes] that sum to 1 in each group of `group_matrix` [classes, groups].

    `trained` [..., classes] has the model's probabilities, of which each untrained class takes its zero-shot share.
    `unassigned` [..., groups] has those that belong to no class of the group. The zero-shot model distributes them.
    """

    def sum_within_groups(values: np.ndarray) -> np.ndarray:
        return values @ group_matrix @ group_matrix.T

    def compute_zero_shot_shares(untrained_odds: float) -> np.ndarray:
        weights = np.exp(log_softmax(zero_shot_logits.astype(float))) + _MIN_PROBABILITY
        weights *= np.where(is_untrained, untrained_odds, 1)
        return weights / sum_within_groups(weights)

    shares = compute_zero_shot_shares(untrained_odds=1)
    probabilities = trained * sum_within_groups(shares * ~is_untrained)
    probabilities += sum_within_groups(trained) * shares * is_untrained
    probabilities += (unassigned @ group_matrix.T + _MIN_PROBABILITY) * compute_zero_shot_shares(SUCCESSOR_ODDS)
    return probabilities / sum_within_groups(probabilities)
