"""Runs the training lifecycle: read, split, fit, evaluate, card, gate.

Every model is trained through `run_lifecycle`: from files, from the store's corrections, events or graph, and by
distillation. A `TrainingRun` supplies the steps that depend on the data.
"""

import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from content_models.text.encoder.head_encoder import record_encoder_version
from content_models.training.options import TrainingOptions
from understanding.item import Item
from understanding.learning.card import write_model_card
from understanding.learning.gate import ModelComparison, is_promotable
from understanding.learning.holdout import compute_row_digest
from understanding.learning.staging import stage_model_directory
from understanding.learning.training_record import ReferenceComparison, TrainingRecord, write_training_record
from understanding.pipeline.task import Evaluation, FitResult, Metrics

LATEST_ROWS = "the latest rows, by a model that was fitted on the earlier ones"
"""The held-out data that `FitResult.metrics` refer to."""
DISTRIBUTION_NAME = "content-understanding"


@dataclass(frozen=True)
class ModelReport:
    """The evaluation of a fitted model: the input of its card and of the gate."""

    evaluation: Evaluation = field(default_factory=Evaluation)
    held_out_description: str = LATEST_ROWS
    comparison: ModelComparison | None = None
    summary: str = ""
    """The `comparison` in words."""
    extra_card_rows: Mapping[str, object] = field(default_factory=dict)
    references: ReferenceComparison | None = None
    """The comparison for a model that the user promotes."""


class TrainingOutcome(NamedTuple):
    """The result of the lifecycle for one model."""

    report: ModelReport
    is_promotable: bool
    """The decision of the gate. A model from `understanding train` is promoted by the user instead."""

    @property
    def metrics(self) -> Metrics:
        return self.report.evaluation.metrics


class TrainingRun(ABC):
    """One training run. The constructor of a subclass reads, validates and splits the data."""

    options: TrainingOptions
    row_description: str
    """What `FitResult.row_count` counts, such as "rows of labels.csv"."""
    input_key: object = None
    """Identifies the input data. An interrupted run resumes only if this and `options` have the same `repr`."""

    @abstractmethod
    def fit_models(self, output_directory: Path) -> Sequence[FitResult]:
        """Fit the run's models in `output_directory`. Only distillation fits more than one."""

    def evaluate_model(self, fit_result: FitResult) -> ModelReport:
        """Evaluate one fitted model. By default, report the metrics that fitting measured."""
        return ModelReport(Evaluation(fit_result.metrics))

    def get_data_digests(self) -> dict[str, str]:
        """Return the SHA-256 of each input by its name. By default, that is one digest of `input_key`."""
        return {self.row_description: hashlib.sha256(repr(self.input_key).encode()).hexdigest()}

    def get_parameters(self) -> dict[str, str | int]:
        """Return the options that were set for the run."""
        parameters = {name: getattr(self.options, name) for name in ("method", "encoder", "epochs", "seed")}
        return {name: value for name, value in parameters.items() if value is not None}

    def list_training_items(self) -> Sequence[Item]:
        """Return the labelled items that the model was fitted on, which later comparisons leave out."""
        return ()

    def count_labels(self) -> list[tuple[list[str], int]]:
        """Return each class with its number of training rows, if those are a sample of the feed."""
        return []


def run_lifecycle(run: TrainingRun, output_directory: Path) -> list[TrainingOutcome]:
    """Fit the models of `run`, evaluate them, write their cards, and apply the gate.

    `output_directory` keeps its previous model until all steps have succeeded.
    """
    outcomes = []
    with stage_model_directory(output_directory, repr([run.options, run.input_key])) as staging_directory:
        start_time = time.monotonic()
        fit_results = [
            replace(fit_result, model=record_encoder_version(fit_result.model))
            for fit_result in run.fit_models(staging_directory)
        ]
        duration_s = time.monotonic() - start_time
        for fit_result in fit_results:
            report = run.evaluate_model(fit_result)
            record = _build_record(run, fit_result, report)
            write_training_record(fit_result.model, record, map(compute_row_digest, run.list_training_items()))
            card_rows = _build_card_rows(run, fit_result, report, duration_s) | _build_provenance_rows(record)
            write_model_card(fit_result.model, card_rows, report.evaluation.confusion_pairs)
            outcomes.append(TrainingOutcome(report, is_promotable(report.comparison)))
    return outcomes


def _build_record(run: TrainingRun, fit_result: FitResult, report: ModelReport) -> TrainingRecord:
    return TrainingRecord(
        trained_at=datetime.now(UTC),
        release=metadata.version(DISTRIBUTION_NAME),
        data_digests=run.get_data_digests(),
        parameters=run.get_parameters(),
        row_count=fit_result.row_count,
        label_counts=run.count_labels(),
        metrics=report.evaluation.metrics,
        comparison=report.references,
    )


def _build_provenance_rows(record: TrainingRecord) -> dict[str, object]:
    return {
        "Date": record.trained_at.isoformat(timespec="seconds"),
        "Release": record.release,
        "Parameters": ", ".join(f"{name} {value}" for name, value in record.parameters.items()),
        "Data SHA-256": "; ".join(f"{name}: {digest}" for name, digest in record.data_digests.items()),
    }


def _build_card_rows(
    run: TrainingRun, fit_result: FitResult, report: ModelReport, duration_s: float
) -> dict[str, object]:
    config = fit_result.model.config
    method = run.options.method
    if pretrained_model := config.get("encoder") or config.get("backbone"):
        method += f", on {pretrained_model}"
    return {
        "Method": f"{method}, seed {run.options.seed}",
        "Trained on": f"{fit_result.row_count:,} {run.row_description}, in {duration_s:.0f} s",
        "Scored on": report.held_out_description if report.evaluation.metrics else "nothing",
        **report.evaluation.metrics,
        **report.extra_card_rows,
    }
