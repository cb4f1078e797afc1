"""Compares items' first predictions with the rates that they then had, beside random allocation."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection

from understanding.profile import MEASURES
from understanding.results import AllocationOutcome, PredictionAccuracy, ProbeReport
from understanding.settings import Settings
from understanding.store import probe_queue, probe_scores

MAX_ITEM_COUNT = 5000
"""Each part of the report covers this many of the latest items."""
MIN_ITEM_COUNT = 10
"""A measure that fewer items have is not reported."""
TOP_FRACTIONS = {"5%": 0.05, "20%": 0.2}
SIGNIFICANT_DIGITS = 4


def build_probe_report(db: Connection, settings: Settings) -> ProbeReport:
    """Score the first predictions of the items that have since reached `well_exposed` impressions."""
    realised_items = probe_scores.load_realised_items(db, settings.well_exposed, MAX_ITEM_COUNT)
    accuracies = []
    for measure in MEASURES:
        pairs = [
            (scores.initial_scores[measure], behaviour.rates[measure].observed)
            for scores, behaviour in realised_items
            if measure in scores.initial_scores and measure in behaviour.rates
        ]
        if len(pairs) >= MIN_ITEM_COUNT:
            predicted, realised = np.array(pairs).T
            accuracies.append(_compute_accuracy(measure, predicted, realised))
    return ProbeReport(items=len(realised_items), predictions=accuracies, allocations=_compare_allocations(db))


def _round_value(value: float) -> float:
    return float(f"{value:.{SIGNIFICANT_DIGITS}g}")


def _compute_accuracy(measure: str, predicted: np.ndarray, realised: np.ndarray) -> PredictionAccuracy:
    from content_models.ranking.metrics import compute_hit_rate, compute_probe_metrics, count_top_items  # slow import

    metrics = compute_probe_metrics(realised, predicted)
    has_order = "spearman" in metrics
    item_count = len(realised)
    fractions = TOP_FRACTIONS if has_order else {}
    return PredictionAccuracy(
        measure=measure,
        items=item_count,
        mae=_round_value(metrics["mae"]),
        baseline_mae=_round_value(np.abs(realised - realised.mean()).mean()),
        spearman=_round_value(metrics["spearman"]) if has_order else None,
        hit_rates={
            name: _round_value(compute_hit_rate(realised, predicted, fraction)) for name, fraction in fractions.items()
        },
        random_hit_rates={
            name: _round_value(count_top_items(item_count, fraction) / item_count)
            for name, fraction in fractions.items()
        },
    )


def _compute_mean(values: Sequence[float]) -> float | None:
    return _round_value(float(np.mean(values))) if values else None


def _compare_allocations(db: Connection) -> list[AllocationOutcome]:
    """Return each measure's mean rate among the items first chosen by priority, and among those drawn at random."""
    rates_by_key: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for reason, behaviour in probe_queue.load_allocation_outcomes(db, MAX_ITEM_COUNT):
        for measure, rate in behaviour.rates.items():
            rates_by_key[measure, reason].append(rate.observed)
    outcomes = []
    for measure in MEASURES:
        promising_rates = rates_by_key[measure, "promising"]
        random_rates = rates_by_key[measure, "exploring"]
        if len(promising_rates) + len(random_rates) >= MIN_ITEM_COUNT:
            outcomes.append(
                AllocationOutcome(
                    measure=measure,
                    promising_items=len(promising_rates),
                    promising_rate=_compute_mean(promising_rates),
                    random_items=len(random_rates),
                    random_rate=_compute_mean(random_rates),
                )
            )
    return outcomes
