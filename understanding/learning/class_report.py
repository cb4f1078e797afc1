"""Computes per-class scores and the most frequent confusions from (expected, predicted) label pairs."""

from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel

from understanding.learning.item_task import METRIC_DECIMALS, NO_LABEL

MAX_CONFUSIONS = 10


class ClassScores(BaseModel):
    """The scores of one class."""

    label: str
    precision: float | None
    """None if the class was never predicted."""
    recall: float | None
    """None if no row has the class."""
    f1: float
    support: int
    """The number of times that the class was expected."""


class Confusion(BaseModel):
    """How often one label was predicted in place of another."""

    expected: str
    predicted: str
    count: int


def _divide_counts(count: int, total: int) -> float | None:
    return round(count / total, METRIC_DECIMALS) if total else None


def compute_class_scores(label_pairs: Sequence[tuple[str, str]]) -> list[ClassScores]:
    """Return the scores of each label in `label_pairs` except `NO_LABEL`, by descending support."""
    expected_counts = Counter(expected for expected, _ in label_pairs)
    predicted_counts = Counter(predicted for _, predicted in label_pairs)
    correct_counts = Counter(expected for expected, predicted in label_pairs if expected == predicted)
    labels = {*expected_counts, *predicted_counts} - {NO_LABEL}
    return [
        ClassScores(
            label=label,
            precision=_divide_counts(correct_counts[label], predicted_counts[label]),
            recall=_divide_counts(correct_counts[label], expected_counts[label]),
            f1=round(2 * correct_counts[label] / (expected_counts[label] + predicted_counts[label]), METRIC_DECIMALS),
            support=expected_counts[label],
        )
        for label in sorted(labels, key=lambda label: (-expected_counts[label], label))
    ]


def list_confusions(label_pairs: Sequence[tuple[str, str]]) -> list[Confusion]:
    """Return the `MAX_CONFUSIONS` most frequent pairs of different labels."""
    pair_counts = Counter(sorted((expected, predicted) for expected, predicted in label_pairs if expected != predicted))
    return [
        Confusion(expected=expected, predicted=predicted, count=count)
        for (expected, predicted), count in pair_counts.most_common(MAX_CONFUSIONS)
    ]
