"""Prints a model's metrics beside those of its references, its per-class scores, and the recommendation."""

import logging
import shlex
from typing import TYPE_CHECKING

from understanding.cli.terminal import print_table

if TYPE_CHECKING:
    from understanding.learning.training import EvaluationReport
    from understanding.learning.training_record import ReferenceComparison

log = logging.getLogger(__name__)

MAX_PRINTED_CLASSES = 50
"""The JSON output has all classes."""


def _format_score(score: float | None) -> str:
    if score is None:
        return ""
    return str(int(score)) if score > 1 and float(score).is_integer() else str(score)


def print_metrics(metrics: dict[str, float], comparison: ReferenceComparison | None = None) -> None:
    """Print `metrics`, and those of each reference in `comparison` as further columns."""
    columns = {"value": metrics}
    if comparison:
        if comparison.metrics.get("rows") != metrics.get("rows"):
            columns["on the compared rows"] = comparison.metrics
        if comparison.active:
            columns[f"{comparison.active.name} (active)"] = comparison.active.metrics
        if comparison.baseline:
            columns[f"{comparison.baseline.name} (baseline)"] = comparison.baseline.metrics
    rows = [[name, *(_format_score(scores.get(name)) for scores in columns.values())] for name in metrics]
    print_table(["metric", *columns], rows)


def print_evaluation(report: EvaluationReport) -> None:
    """Print the metrics of `report`, and its classes and confusions if it has any."""
    print_metrics(report.metrics, report.comparison)
    if report.classes:
        print()
        class_rows = [
            [scores.label, _format_score(scores.precision), _format_score(scores.recall), scores.f1, scores.support]
            for scores in report.classes[:MAX_PRINTED_CLASSES]
        ]
        print_table(["class", "precision", "recall", "f1", "support"], class_rows)
    if report.confusions:
        print()
        confusion_rows = [[confusion.expected, confusion.predicted, confusion.count] for confusion in report.confusions]
        print_table(["expected", "predicted", "count"], confusion_rows)


def log_recommendation(comparison: ReferenceComparison | None, model_name: str, *, is_version: bool = False) -> None:
    """Log whether to promote the model directory, or the version, `model_name`."""
    argument = shlex.quote(model_name)
    if comparison is None:
        log.info(
            "It is not compared with the active model. Before you promote it: understanding evaluate %s FILE", argument
        )
    elif not comparison.is_recommended:
        log.info("Promotion is not recommended, since %s", comparison.reason)
    else:
        command = f"promote {argument}" if is_version else f"add {argument} --promote"
        log.info("Promotion is recommended, since %s. To use it: understanding models %s", comparison.reason, command)
