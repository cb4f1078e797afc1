"""Compares two models on labels that have errors, such as a language model's.

The score is a micro F1 from which the matches that are expected by chance are subtracted, as in peer loss (Liu and Guo,
2020). With one class in each row it is the accuracy minus the chance agreement. Label errors that do not depend on the
item then scale all models' scores equally, so a model gains nothing by copying the labeller's favourite answers.
"""

from collections import Counter
from collections.abc import Hashable, Sequence, Set
from typing import NamedTuple

import numpy as np

type LabelSets = Sequence[Set[Hashable]]
"""The classes, tags or spans of each row."""

SIGNIFICANCE_LEVEL = 0.1
"""The probability of promoting an equally good candidate, which does no harm. It is lower for a worse one."""
ABOVE_CHANCE_SIGNIFICANCE_LEVEL = 0.01
RESAMPLE_COUNT = 2000
TIE_TOLERANCE = 1e-9


class NoisyComparison(NamedTuple):
    """The chance-corrected scores of a candidate and of the active model, and the outcome of a one-sided test."""

    row_count: int
    candidate_score: float
    active_score: float
    is_significantly_better: bool
    is_significantly_worse: bool


def compare_on_noisy_labels(labels: LabelSets, active: LabelSets, candidate: LabelSets) -> NoisyComparison:
    """Score the predictions `active` and `candidate`, and test their difference.

    A better candidate must also be above chance, since on random labels any model would sometimes win.
    """
    active_counts = _count_matches(labels, active)
    candidate_counts = _count_matches(labels, candidate)
    has_gained = _compute_p_value(candidate_counts, active_counts) < SIGNIFICANCE_LEVEL
    return NoisyComparison(
        len(labels),
        candidate_score=float(_compute_score(candidate_counts.sum(axis=0))),
        active_score=float(_compute_score(active_counts.sum(axis=0))),
        is_significantly_better=has_gained and is_above_chance(labels, candidate),
        is_significantly_worse=_compute_p_value(active_counts, candidate_counts) < SIGNIFICANCE_LEVEL,
    )


def is_above_chance(labels: LabelSets, predictions: LabelSets) -> bool:
    """Return whether `predictions` match `labels` significantly more often than they would match random labels."""
    counts = _count_matches(labels, predictions)
    chance_counts = counts * [0, 1]
    return _compute_p_value(counts, chance_counts) < ABOVE_CHANCE_SIGNIFICANCE_LEVEL


def _compute_p_value(counts: np.ndarray, reference_counts: np.ndarray) -> float:
    """Return the p-value of a paired permutation test that `counts` have a higher score than `reference_counts`."""
    totals = counts.sum(axis=0)
    reference_totals = reference_counts.sum(axis=0)
    is_swapped = np.random.default_rng(0).random((RESAMPLE_COUNT, len(counts))) < 0.5
    swapped_totals = is_swapped @ (counts - reference_counts)
    differences = _compute_score(totals - swapped_totals) - _compute_score(reference_totals + swapped_totals)
    return float(np.mean(differences >= _compute_score(totals) - _compute_score(reference_totals) - TIE_TOLERANCE))


def _count_matches(labels: LabelSets, predictions: LabelSets) -> np.ndarray:
    """Return [rows, 2]: the matches beyond those expected with another row's labels, and the two sets' total size."""
    label_counts = Counter(label for row_labels in labels for label in row_labels)
    other_row_count = max(1, len(labels) - 1)
    counts = []
    for row_labels, row_predictions in zip(labels, predictions, strict=True):
        match_count = len(row_labels & row_predictions)
        other_match_count = sum(label_counts[prediction] for prediction in row_predictions) - match_count
        counts.append((match_count - other_match_count / other_row_count, len(row_labels) + len(row_predictions)))
    return np.array(counts, float).reshape(-1, 2)


def _compute_score(totals: np.ndarray) -> np.ndarray:
    return 2 * totals[..., 0] / np.maximum(totals[..., 1], 1)
