"""Compares a model with the active model and a baseline on the same rows, and recommends whether to promote it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from content_models.errors import ModelUnavailableError
from content_models.model_directory import ModelDirectory
from understanding.errors import Outage, UserError
from understanding.learning.classification import ClassificationTask
from understanding.learning.file_baselines import evaluate_baseline
from understanding.learning.gate import ModelComparison, find_rejection_reason
from understanding.learning.holdout import compute_row_digest
from understanding.learning.item_task import ItemTask
from understanding.learning.training_record import ReferenceComparison, ReferenceScores, load_row_digests
from understanding.learning.workspace_data import load_active_version
from understanding.pipeline.task import Evaluation, Task
from understanding.store.models import STARTER_VERSION, PlaceholderModel, get_starter_model

MIN_UNSEEN_ROW_COUNT = 20
"""The fewest rows to compare on, after those that a model was trained on are left out."""
MIN_GAIN_Z_SCORE = 1.645
"""A one-sided sign test at the 5% level."""
ERROR_METRIC_SUFFIXES = ("rmse", "mae")
OUTPUT_CONFIG_KEYS = ("actions", "targets")
"""Models that differ in one of these predict different things."""


def compare_with_references(
    task: Task, model: ModelDirectory, dataset: Any, evaluation: Evaluation
) -> ReferenceComparison:
    """Score the references on `dataset`, on which `model` has the non-empty `evaluation`."""
    with _suppress_label_warnings():
        try:
            return _compare_with_active(task, model, dataset, evaluation)
        except (UserError, Outage, ModelUnavailableError) as error:
            return ReferenceComparison(
                metrics=evaluation.metrics,
                baseline=evaluate_baseline(task, model, dataset, evaluation.metrics),
                is_recommended=False,
                reason=f"it cannot be compared with the active model: {error}",
            )


def _compare_with_active(
    task: Task, model: ModelDirectory, dataset: Any, evaluation: Evaluation
) -> ReferenceComparison:
    active_version = load_active_version(task.name)
    is_active = active_version.directory.digest == model.digest
    omitted_count = 0
    if isinstance(task, ItemTask) and not is_active:
        unseen_examples = _select_unseen_examples(dataset, model, active_version.directory)
        if omitted_count := len(dataset) - len(unseen_examples):
            dataset = unseen_examples
            evaluation = task.evaluate_dataset(model, dataset)
    if not evaluation.metrics:
        raise UserError("no row that can be scored is new to both models")

    baseline = evaluate_baseline(task, model, dataset, evaluation.metrics)
    if not baseline and active_version.version != STARTER_VERSION:
        starter_evaluation = _evaluate_reference(task, get_starter_model(task.name), model, dataset)
        if starter_evaluation:
            baseline = ReferenceScores(name=f"{task.name}@{STARTER_VERSION}", metrics=starter_evaluation.metrics)
    if is_active:
        reason = f"it is the active model, {active_version}"
        return ReferenceComparison(metrics=evaluation.metrics, baseline=baseline, is_recommended=False, reason=reason)

    active = None
    is_within_noise = False
    if active_evaluation := _evaluate_reference(task, active_version.directory, model, dataset):
        active = ReferenceScores(name=str(active_version), metrics=active_evaluation.metrics)
        is_within_noise = isinstance(task, ClassificationTask) and not is_significant_gain(
            evaluation, active_evaluation
        )
    comparison = _recommend_model(evaluation, active, baseline, is_within_noise=is_within_noise)
    if omitted_count:
        comparison.reason += f"; {omitted_count:,} rows that either model was trained on are left out"
    return comparison


def _select_unseen_examples(examples: Any, model: ModelDirectory, active_model: ModelDirectory) -> Any:
    """Return the `examples` that neither model was trained on. Raise `UserError` if too few remain."""
    trained_digests = load_row_digests(model) | load_row_digests(active_model)
    if not trained_digests:
        return examples
    unseen_examples = [example for example in examples if compute_row_digest(example.item) not in trained_digests]
    if len(unseen_examples) < min(MIN_UNSEEN_ROW_COUNT, len(examples) / 2):
        raise UserError(
            f"one of the two was trained on {len(examples) - len(unseen_examples):,} of the {len(examples):,} rows; "
            "run `understanding evaluate` on other rows"
        )
    return unseen_examples


def _evaluate_reference(
    task: Task, reference: ModelDirectory, model: ModelDirectory, dataset: Any
) -> Evaluation | None:
    """Score `reference` against the labels that `model` is scored against. Return None if it predicts nothing."""
    if isinstance(reference, PlaceholderModel) and not (isinstance(task, ItemTask) and task.predicts_without_model):
        return None
    for key in OUTPUT_CONFIG_KEYS:
        if set(reference.config.get(key, ())) != set(model.config.get(key, ())):
            raise UserError(f"its {key} are {', '.join(reference.config.get(key, ()))}")
    if not isinstance(task, ItemTask):
        return task.evaluate_dataset(reference, dataset)
    examples = task.prepare_evaluation_examples(dataset, model)
    if task.labels_depend_on_model:
        return task.score_model(reference, examples)
    return task.evaluate_dataset(reference, examples)


def is_significant_gain(evaluation: Evaluation, reference_evaluation: Evaluation) -> bool:
    """Return whether a classifier corrects significantly more of a reference's rows than it gets wrong instead."""
    differences = [
        (expected == predicted) - (reference_expected == reference_predicted)
        for (expected, predicted), (reference_expected, reference_predicted) in zip(
            evaluation.confusion_pairs, reference_evaluation.confusion_pairs, strict=True
        )
    ]
    return sum(differences) > MIN_GAIN_Z_SCORE * sum(map(abs, differences)) ** 0.5


def _recommend_model(
    evaluation: Evaluation, active: ReferenceScores | None, baseline: ReferenceScores | None, *, is_within_noise: bool
) -> ReferenceComparison:
    """Apply the promotion gate to the first metric of `evaluation`."""
    metric, score = next(iter(evaluation.metrics.items()))
    comparison = ModelComparison(
        metric,
        score,
        active_score=active.metrics.get(metric) if active else None,
        baseline_score=baseline.metrics.get(metric) if baseline else None,
        is_error_metric=metric.endswith(ERROR_METRIC_SUFFIXES),
    )
    references = [reference for reference in (active, baseline) if reference and metric in reference.metrics]
    reference_scores = " and ".join(f"{reference.metrics[metric]:.4g} for {reference.name}" for reference in references)
    scores = f"{metric} {score:.4g}, against {reference_scores}, on {evaluation.metrics.get('rows', 0):,.0f} rows"
    is_recommended = False
    if not references:
        reason = f"there is no active model or baseline to compare its {metric} with"
    elif find_rejection_reason(comparison):
        reason = f"it is no better: {scores}"
    elif is_within_noise:
        reason = f"its gain may be noise, so evaluate it on more rows: {scores}"
    else:
        is_recommended = True
        reason = f"it is better: {scores}"
    return ReferenceComparison(
        metrics=evaluation.metrics, active=active, baseline=baseline, is_recommended=is_recommended, reason=reason
    )


@contextmanager
def _suppress_label_warnings() -> Iterator[None]:
    """Hide the tasks' warnings about labels, which the model's own evaluation has already given."""
    logger = logging.getLogger("understanding.learning")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
