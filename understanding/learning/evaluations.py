"""Stores the outcome of comparing a candidate with the active model, for the Models page."""

import time

from understanding.learning.gate import ModelComparison, find_rejection_reason
from understanding.store import model_history
from understanding.store.model_history import LabelChange, ModelEvaluation
from understanding.store.models import ModelVersion
from understanding.store.workspace import Workspace

MAX_EXAMPLES = 12


def select_examples(comparison: ModelComparison | None) -> list[LabelChange]:
    """Return up to `MAX_EXAMPLES` of the label changes, evenly spaced so that each source has its share."""
    label_changes = comparison.label_changes if comparison else ()
    return list(label_changes[:: max(1, len(label_changes) // MAX_EXAMPLES)][:MAX_EXAMPLES])


def record_evaluation(
    workspace: Workspace, comparison: ModelComparison | None, compared_version: ModelVersion, version: int | None
) -> None:
    """Store `comparison` of the candidate `version`, which is None if the candidate was not registered."""
    evaluation = ModelEvaluation(
        evaluated_at=time.time(),
        compared_version=compared_version.version,
        rejection_reason=find_rejection_reason(comparison),
    )
    if comparison:
        baseline_score = comparison.baseline_score
        has_scores = comparison.active_score is not None or baseline_score is not None
        scores = {
            "metric": comparison.metric,
            "candidate_score": comparison.candidate_score if has_scores else None,
            "active_score": comparison.active_score,
            "baseline_score": comparison.ungated_baseline_score if baseline_score is None else baseline_score,
            "regression": comparison.regression,
            "agreement": comparison.agreement,
            "min_agreement": comparison.min_agreement,
            "compared_item_count": comparison.compared_item_count,
            "changed_item_count": len(comparison.label_changes),
        }
        evaluation = ModelEvaluation.model_validate(evaluation.model_dump() | scores)
    with workspace.begin_write() as db:
        model_history.save_evaluation(db, compared_version.task, version, evaluation, select_examples(comparison))
