"""Decides whether a retrained model may replace the active model."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from understanding.learning.noisy_labels import NoisyComparison
from understanding.store.model_history import LabelChange, RejectionReason


@dataclass(frozen=True)
class ModelComparison:
    """Scores of a candidate and its references on the same held-out rows."""

    metric: str
    candidate_score: float
    active_score: float | None = None
    """The score of the active model, if it was measured."""
    baseline_score: float | None = None
    """The score of a trivial predictor, if the metric has one."""
    agreement: float = 1.0
    """The candidate's agreement with the active model on held-out items that no editor corrected, from 0 to 1."""
    min_agreement: float = 0.0
    """Corrected items are mostly errors of the active model, so a better score on them alone is not sufficient."""
    is_error_metric: bool = False
    """Whether a lower score is better."""
    regression: str | None = None
    """What another check found to be worse with the candidate, in words. Any such finding blocks the promotion."""
    noisy_comparison: NoisyComparison | None = None
    """The comparison on held-out generated labels, if the candidate was trained on such labels."""
    has_enough_corrections: bool = True
    """If not, the scores on editors' labels can only reject the candidate, and `noisy_comparison` must accept it."""
    is_refit: bool = False
    """Whether the candidate moves the active model to the default encoder or starter, so that a tie is sufficient."""
    ungated_baseline_score: float | None = None
    """A trivial predictor's score that is only reported. It can be unbeatable where all corrections have one class."""
    compared_item_count: int = 0
    """The number of uncorrected items on which the two models' labels were compared."""
    label_changes: Sequence[LabelChange] = ()
    """Those of them that the candidate labels differently. They are reported, and the gate does not read them."""

    def describe_scores(self, active_name: str) -> str:
        """Return the scores in words. `active_name` is the name of the active version."""
        reference_scores = {"the baseline": self.baseline_score, active_name: self.active_score}
        references = [f"{score:.4g} for {name}" for name, score in reference_scores.items() if score is not None]
        scores = f"{self.metric} {self.candidate_score:.4g}, against {' and '.join(references)}"
        return f"{scores}; but {self.regression}" if self.regression else scores


def is_promotable(comparison: ModelComparison | None) -> bool:
    """Return whether the candidate beats every measured reference and has at least `min_agreement`.

    A candidate with no `comparison` could not be scored, and is not promotable. Generated labels rank below the
    other references: a significant gain on them counts only if the candidate is no worse than any reference, and only
    a significant loss on them counts against it. A refit may tie with the references instead of beating them.
    """
    return find_rejection_reason(comparison) is None


def find_rejection_reason(comparison: ModelComparison | None) -> RejectionReason | None:
    """Return the first condition of `is_promotable` that the candidate fails, or None if it meets them all."""
    if comparison is None:
        return "unscored"
    if comparison.regression:
        return "regression"
    if comparison.agreement < comparison.min_agreement:
        return "low_agreement"
    noisy_comparison = comparison.noisy_comparison
    has_noisy_gain = noisy_comparison is not None and noisy_comparison.is_significantly_better
    sign = -1 if comparison.is_error_metric else 1
    is_sufficient = operator.ge if comparison.is_refit or has_noisy_gain else operator.gt
    reference_scores: dict[RejectionReason, float | None] = {
        "no_better_than_active": comparison.active_score,
        "no_better_than_baseline": comparison.baseline_score,
    }
    for reason, score in reference_scores.items():
        if score is not None and not is_sufficient(sign * comparison.candidate_score, sign * score):
            return reason
    if noisy_comparison is None or has_noisy_gain:
        return None
    if noisy_comparison.is_significantly_worse:
        return "worse_on_generated_labels"
    return None if comparison.has_enough_corrections else "too_few_corrections"
