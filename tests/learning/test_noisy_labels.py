"""Tests the comparison of models on noisy labels, and its part in the gate."""

import numpy as np
import pytest

from understanding.learning.gate import ModelComparison, is_promotable
from understanding.learning.noisy_labels import NoisyComparison, compare_on_noisy_labels, is_above_chance

CLASS_COUNT = 10
ROW_COUNT = 300
BETTER = NoisyComparison(100, 0.7, 0.5, is_significantly_better=True, is_significantly_worse=False)
SLIGHTLY_BETTER = NoisyComparison(100, 0.51, 0.5, is_significantly_better=False, is_significantly_worse=False)
WORSE = NoisyComparison(100, 0.3, 0.5, is_significantly_better=False, is_significantly_worse=True)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def true_classes(rng):
    return rng.integers(CLASS_COUNT, size=ROW_COUNT)


def to_sets(classes):
    return [{int(class_index)} for class_index in classes]


def add_errors(rng, classes, error_rate):
    wrong_classes = (classes + rng.integers(1, CLASS_COUNT, len(classes))) % CLASS_COUNT
    return to_sets(np.where(rng.random(len(classes)) < error_rate, wrong_classes, classes))


def test_better_model_wins_despite_label_errors(rng, true_classes):
    labels, active, candidate = (add_errors(rng, true_classes, error_rate) for error_rate in (0.15, 0.4, 0.2))
    assert compare_on_noisy_labels(labels, active, candidate).is_significantly_better
    assert compare_on_noisy_labels(labels, candidate, active).is_significantly_worse


def test_equally_accurate_model_rarely_wins(rng, true_classes):
    win_count = 0
    for _ in range(60):
        labels, active, candidate = (add_errors(rng, true_classes, error_rate) for error_rate in (0.15, 0.3, 0.3))
        win_count += compare_on_noisy_labels(labels, active, candidate).is_significantly_better
    assert win_count <= 12


def test_model_that_copies_the_labellers_favourite_class_loses(rng, true_classes):
    """The candidate matches about 64% of the labels, and the accurate active model about 46%."""
    labels = to_sets(np.where(rng.random(ROW_COUNT) < 0.6, 0, true_classes))
    comparison = compare_on_noisy_labels(labels, to_sets(true_classes), [{0}] * ROW_COUNT)
    assert comparison.candidate_score == pytest.approx(0)
    assert comparison.is_significantly_worse


def test_identical_predictions_do_not_differ_significantly(rng, true_classes):
    predictions = add_errors(rng, true_classes, 0.3)
    comparison = compare_on_noisy_labels(to_sets(true_classes), predictions, predictions)
    assert not comparison.is_significantly_better
    assert not comparison.is_significantly_worse


def test_only_labels_that_depend_on_the_item_are_above_chance(rng, true_classes):
    predictions = add_errors(rng, true_classes, 0.5)
    assert is_above_chance(add_errors(rng, true_classes, 0.15), predictions)
    assert not is_above_chance(to_sets(rng.permutation(true_classes)), predictions)
    assert not is_above_chance([{0}] * ROW_COUNT, predictions)
    assert not is_above_chance([set()] * ROW_COUNT, predictions)


@pytest.mark.parametrize(
    ("noisy_comparison", "other_fields", "expected"),
    [
        (BETTER, {"has_enough_corrections": False}, True),
        (SLIGHTLY_BETTER, {"has_enough_corrections": False}, False),
        (BETTER, {"agreement": 0.9, "min_agreement": 0.95}, False),
        (BETTER, {"active_score": 0.8}, True),
        (BETTER, {"active_score": 0.9}, False),
        (SLIGHTLY_BETTER, {"active_score": 0.7}, True),
        (SLIGHTLY_BETTER, {"active_score": 0.7, "has_enough_corrections": False}, False),
        (WORSE, {"active_score": 0.7}, False),
        (SLIGHTLY_BETTER, {"is_refit": True, "has_enough_corrections": False}, False),
        (SLIGHTLY_BETTER, {"is_refit": True, "active_score": 0.8, "has_enough_corrections": False}, False),
        (BETTER, {"is_refit": True, "has_enough_corrections": False}, True),
        (SLIGHTLY_BETTER, {"is_refit": True, "active_score": 0.8}, True),
        (WORSE, {"is_refit": True, "active_score": 0.8}, False),
    ],
)
def test_gate_ranks_generated_labels_below_corrections(noisy_comparison, other_fields, expected):
    comparison = ModelComparison("accuracy", 0.8, noisy_comparison=noisy_comparison, **other_fields)
    assert is_promotable(comparison) is expected
