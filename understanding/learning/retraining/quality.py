"""Adjusts the active quality model to editors' corrections."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from content_models.logits import sigmoid
from content_models.model_directory import ModelDirectory
from content_models.text.quality.model import QualityScorer, load_heads
from content_models.text.quality.segments import Segment
from content_models.text.quality.training import QualityExample
from content_models.training.options import TrainingOptions
from understanding.learning.gate import ModelComparison
from understanding.learning.retraining.correction_run import CorrectionRun
from understanding.learning.retraining.labels import (
    TrainingProfiles,
    exclude_similar_profiles,
    is_held_out,
    to_quality_row,
)
from understanding.learning.tasks.quality import Targets, adjust_model, segment_items
from understanding.pipeline.plan import Plan
from understanding.pipeline.task import FitResult, create_item
from understanding.profile import QUALITY_FLAG_SCORE, QUALITY_LABELS, Profile
from understanding.store.model_history import LabelChange

MIN_CORRECTED_ITEMS = 20
CORRECTION_WEIGHT = 4
"""Relative to an uncorrected item, whose target is the active model's own score."""
MAX_UNCORRECTED_ITEMS = 1000
MIN_AGREEMENT = 0.97
"""The fraction of held-out uncorrected items whose flagged labels a candidate must leave unchanged."""


class LabelledDocument(NamedTuple):
    """An item's segments, and its corrected labels."""

    item_id: str
    segments: list[Segment]
    targets: Targets


def _predict_scores(model: ModelDirectory, documents: Sequence[LabelledDocument]) -> list[Targets]:
    """Return the score of every label for each of `documents`."""
    if not documents:
        return []
    scorer = QualityScorer(load_heads(model))
    logits = scorer.predict_documents([document.segments for document in documents]).logits
    return [dict(zip(scorer.score_names, row, strict=True)) for row in sigmoid(logits.astype(float)).tolist()]


class QualityRun(CorrectionRun):
    """Fits the heads of the corrected labels further. Uncorrected items hold the other predictions in place."""

    def __init__(self, plan: Plan, training_profiles: TrainingProfiles) -> None:
        self.options = TrainingOptions("head")
        self.active_version = plan.setup.models["quality"]
        corrected_profiles = training_profiles.corrected
        self._held_out_corrections = self._read_documents(corrected_profiles, held_out=True)
        self.held_out_row_count = len(self._held_out_corrections)
        self._require_labels(
            len(corrected_profiles), MIN_CORRECTED_ITEMS, has_held_out_rows=bool(self._held_out_corrections)
        )
        self._corrections = self._read_documents(corrected_profiles, held_out=False)
        with plan.workspace.begin_read() as db:
            other_profiles = exclude_similar_profiles(db, training_profiles.unlabelled, corrected_profiles)
        self._uncorrected = self._read_documents(other_profiles[:MAX_UNCORRECTED_ITEMS], held_out=False)
        self._held_out_uncorrected = self._read_documents(other_profiles[:MAX_UNCORRECTED_ITEMS], held_out=True)

    def _read_documents(self, profiles: Sequence[Profile], *, held_out: bool) -> list[LabelledDocument]:
        """Return the segments and the corrected labels of the `profiles` with text on one side of the split."""
        rows = [to_quality_row(profile) for profile in profiles if is_held_out(profile.id) == held_out]
        items = [create_item(title=row["title"], body=row["body"]) for row in rows]
        return [
            LabelledDocument(row["id"], segments, {label: row[label] for label in QUALITY_LABELS if label in row})
            for segments, row in zip(segment_items(items, self.active_version.directory.encoder), rows, strict=True)
            if segments
        ]

    def fit_models(self, output_directory: Path) -> list[FitResult]:
        active_model = self.active_version.directory
        examples_by_score: dict[str, list[QualityExample]] = {}
        for _, segments, targets in self._corrections:
            for label, target in targets.items():
                examples_by_score.setdefault(label, []).append(QualityExample(segments, target, CORRECTION_WEIGHT))
        active_scores = _predict_scores(active_model, self._uncorrected)
        for document, scores in zip(self._uncorrected, active_scores, strict=True):
            for label, examples in examples_by_score.items():
                examples.append(QualityExample(document.segments, scores[label]))
        return [FitResult(adjust_model(active_model, examples_by_score, output_directory), len(self._corrections))]

    def compare_with_active(self, candidate: ModelDirectory) -> ModelComparison:
        active_model = self.active_version.directory
        compared_documents = self._held_out_uncorrected
        flags = zip(compared_documents, self._list_flags(active_model), self._list_flags(candidate), strict=True)
        changes = [
            LabelChange(document.item_id, sorted(old_flags - new_flags), sorted(new_flags - old_flags))
            for document, old_flags, new_flags in flags
            if old_flags != new_flags
        ]
        return ModelComparison(
            "Brier score",
            candidate_score=self._compute_brier_score(candidate),
            active_score=self._compute_brier_score(active_model),
            agreement=1 - len(changes) / max(1, len(compared_documents)),
            min_agreement=MIN_AGREEMENT,
            is_error_metric=True,
            compared_item_count=len(compared_documents),
            label_changes=changes,
        )

    def _list_flags(self, model: ModelDirectory) -> list[set[str]]:
        """Return the labels that `model` flags in each held-out uncorrected item."""
        return [
            {label for label, score in scores.items() if score >= QUALITY_FLAG_SCORE}
            for scores in _predict_scores(model, self._held_out_uncorrected)
        ]

    def _compute_brier_score(self, model: ModelDirectory) -> float:
        """Return the mean squared error of `model` on the held-out corrections."""
        pairs = zip(self._held_out_corrections, _predict_scores(model, self._held_out_corrections), strict=True)
        errors = [scores[label] - target for document, scores in pairs for label, target in document.targets.items()]
        return float(np.mean(np.square(errors)))
