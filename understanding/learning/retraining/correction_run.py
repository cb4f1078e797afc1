"""Defines the base class of the training runs that read editors' corrections and generated labels."""

from abc import abstractmethod
from dataclasses import replace

from content_models.model_directory import ModelDirectory
from content_models.text.category.logit_adapter import STARTER_DIGEST_KEY
from understanding.errors import InsufficientDataError
from understanding.learning.gate import ModelComparison
from understanding.learning.lifecycle import ModelReport, TrainingRun
from understanding.learning.noisy_labels import LabelSets, is_above_chance
from understanding.pipeline.task import Evaluation, FitResult
from understanding.store.models import ModelVersion

MIN_HELD_OUT_GENERATED_ROWS = 20


class CorrectionRun(TrainingRun):
    """Fits a candidate on corrected and model-labelled items, and compares it with the active model on held-out ones.

    The constructor and `fit_models` raise `InsufficientDataError` if there are too few labels.
    """

    row_description = "corrected rows"
    active_version: ModelVersion
    held_out_row_count: int
    """The number of held-out rows that editors labelled."""
    generated_row_count = 0
    """The number of model-labelled training rows."""
    _has_enough_corrections: bool
    """Whether the editors' labels alone are enough to train and score a candidate."""
    _unused_labels_note = ""

    @abstractmethod
    def compare_with_active(self, candidate: ModelDirectory) -> ModelComparison:
        """Score `candidate` and the active model on the held-out rows."""

    def evaluate_model(self, fit_result: FitResult) -> ModelReport:
        is_refit = _is_refit(fit_result.model, self.active_version.directory)
        comparison = replace(self.compare_with_active(fit_result.model), is_refit=is_refit)
        scores = {}
        score_descriptions = []
        row_descriptions = []
        if comparison.active_score is not None:
            scores[comparison.metric] = comparison.candidate_score
            scores[f"{comparison.metric} of {self.active_version}"] = comparison.active_score
            row_descriptions.append(f"{self.held_out_row_count:,} held-out rows")
            score_descriptions.append(
                f"{comparison.metric} {comparison.candidate_score:.3f} against {comparison.active_score:.3f} "
                f"on {row_descriptions[-1]}"
            )
        if noisy := comparison.noisy_comparison:
            scores["chance-corrected score"] = noisy.candidate_score
            scores[f"chance-corrected score of {self.active_version}"] = noisy.active_score
            row_descriptions.append(f"{noisy.row_count:,} held-out model-labelled rows")
            is_significant = noisy.is_significantly_better or noisy.is_significantly_worse
            score_descriptions.append(
                f"chance-corrected score {noisy.candidate_score:z.3f} against {noisy.active_score:z.3f} "
                f"({'significant' if is_significant else 'not significant'}) on {row_descriptions[-1]}"
            )
        scores["agreement on what it should not change"] = comparison.agreement
        summary = f"{', '.join(score_descriptions)}, from {fit_result.row_count:,} corrected rows"
        card_rows = {}
        if self.generated_row_count:
            summary += f" and {self.generated_row_count:,} model-labelled rows"
            card_rows["Also trained on"] = f"{self.generated_row_count:,} model-labelled rows"
        evaluation = Evaluation({name: round(score, 4) for name, score in scores.items()})
        summary += self._unused_labels_note + _describe_changes(comparison)
        return ModelReport(evaluation, " and ".join(row_descriptions), comparison, summary, card_rows)

    def _accept_generated_labels(self, held_out_labels: LabelSets, active_predictions: LabelSets) -> bool:
        """Return whether to use the generated labels, given the held-out ones. If not, the summary gives the reason.

        Meaningless labels are left out where they would spoil a candidate from corrections. Otherwise the gate decides.
        """
        if len(held_out_labels) < MIN_HELD_OUT_GENERATED_ROWS:
            reason = f"{MIN_HELD_OUT_GENERATED_ROWS} must be held out, and {len(held_out_labels)} are"
        elif self._has_enough_corrections and not is_above_chance(held_out_labels, active_predictions):
            reason = f"they agree with {self.active_version} no more than random labels would"
        else:
            return True
        self._unused_labels_note = f"; the generated labels are not used, since {reason}"
        return False

    def _require_labels(self, corrected_count: int, min_count: int, *, has_held_out_rows: bool) -> None:
        """Raise `InsufficientDataError` if there are no generated training rows, and too few corrections."""
        if not self.generated_row_count and (corrected_count < min_count or not has_held_out_rows):
            raise InsufficientDataError(
                f"it needs {min_count} corrected items, of which some are held out, and has {corrected_count}"
                f"{self._unused_labels_note}"
            )


def _describe_changes(comparison: ModelComparison) -> str:
    description = (
        f"; it would change {len(comparison.label_changes):,} of {comparison.compared_item_count:,} uncorrected items"
    )
    if comparison.agreement < comparison.min_agreement:
        description += (
            f", and keeps {comparison.agreement:.1%} of what it should not change, "
            f"where {comparison.min_agreement:.0%} is required"
        )
    return description


def _is_refit(candidate: ModelDirectory, active_model: ModelDirectory) -> bool:
    """Return whether `candidate` has the method of `active_model`, on another encoder or another starter."""
    if active_model.is_starter:  # A starter was not trained on the labels, so its first replacement must be better.
        return False
    has_same_method = candidate.config["method"] == active_model.config.get("method")
    return has_same_method and any(
        candidate.config.get(key) != active_model.config.get(key) for key in ("encoder", STARTER_DIGEST_KEY)
    )
