"""Defines the training run that fits a probe on the store's user events."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from content_models.model_directory import ModelDirectory
from content_models.ranking.features import ItemFeatures
from content_models.ranking.probing.model import ProbeModel
from understanding.behaviour.rates import compute_item_posteriors
from understanding.behaviour.slot_factors import load_slot_factors
from understanding.errors import InsufficientDataError
from understanding.learning.gate import ModelComparison
from understanding.learning.retraining.event_runs import EventRun, StoredEvents
from understanding.learning.rounding import METRIC_DIGITS, round_significant
from understanding.learning.tasks import probe
from understanding.pipeline.task import FitResult
from understanding.profile import MEASURES
from understanding.store.models import STARTER_VERSION

HELD_OUT_ITEM_SHARE = 0.15
"""The share of items, those first shown last, that a probe is scored on."""
MIN_FIRST_HELD_OUT_COUNT = 100
"""With fewer latest items, noise often rejects a useful first model, so it is cross-validated on all items."""
MIN_FOLD_COUNT = 3
PROBE_METRIC = "relative_squared_error"
"""The squared error divided by that of the training items' mean, averaged over the measures."""


class ProbeRun(EventRun):
    """Fits a probe on the corrected, smoothed rates of the items that have at least `well_exposed` impressions."""

    task = "probe"
    row_description = "items of the store"

    def __init__(self, events: StoredEvents, method: str) -> None:
        super().__init__(events, method)
        with events.workspace.begin_read() as db:
            self._slot_factors = load_slot_factors(db)
        rates = self._compute_rates(events.impressions).tail(probe.MAX_ITEM_COUNT)
        self._features_by_id = {item.id: item for item in events.load_features(rates["item"].to_list()) if item.names}
        self._rates = self._select_stored_items(rates)
        if not _list_learnable_measures(self._rates):
            min_exposures = events.workspace.settings.well_exposed
            raise InsufficientDataError(
                f"it needs {probe.MIN_ITEM_COUNT} stored items with {min_exposures} impressions each"
            )

        self._measures = _list_learnable_measures(self._rates)
        self._folds = self._select_folds()
        self.held_out_rows = self._rates[np.concatenate(self._folds)] if self._folds else self._rates.clear()
        self.held_out_description = "held-out items, by a model that was fitted on the other items"

    def fit_model(self, output_directory: Path) -> FitResult:
        model = self._fit_rates(self._rates, output_directory)
        if not self._folds:
            return FitResult(model, len(self._rates))
        fold_predictions = []
        fold_means = []
        for fold_indices in self._folds:
            training_rates = self._rates[np.delete(np.arange(len(self._rates)), fold_indices)]
            training_means = training_rates.select(pl.col(self._measures).mean()).to_numpy()
            means = np.tile(training_means, (len(fold_indices), 1))
            predictions = means
            if _list_learnable_measures(training_rates):
                with TemporaryDirectory() as temporary_directory:
                    fold_model = self._fit_rates(training_rates, Path(temporary_directory))
                    predictions = self._predict_rates(fold_model, self._get_features(self._rates[fold_indices]), means)
            fold_means.append(means)
            fold_predictions.append(predictions)
        self._baseline_predictions = np.concatenate(fold_means)
        self._candidate_predictions = np.concatenate(fold_predictions)
        values = self.held_out_rows.select(self._measures).to_numpy()
        metrics = probe.evaluate_predictions(self._measures, values, self._candidate_predictions)
        return FitResult(model, len(self._rates), metrics)

    def compare_with_baseline(self, fit_result: FitResult) -> ModelComparison | None:
        if not self._folds:
            return None
        error = self._compute_relative_error(self._candidate_predictions)
        return ModelComparison(PROBE_METRIC, error, baseline_score=1, is_error_metric=True)

    def score_active_model(self, model: ModelDirectory, metric: str) -> float:
        features = self._events.load_features(self.held_out_rows["item"].to_list(), model.config["spaces"])
        return self._compute_relative_error(self._predict_rates(model, features, self._baseline_predictions))

    def _select_folds(self) -> list[np.ndarray]:
        """Return the row indices of each held-out set: the latest items, or cross-validation folds of a few items.

        If there are enough items that the active model was not trained on, only some of those are held out.
        """
        item_count = len(self._rates)
        latest_count = int(item_count * HELD_OUT_ITEM_SHARE)
        if self._events.active_end_time is not None:
            earlier_impressions = self._events.impressions.filter(pl.col("time") <= self._events.active_end_time)
            seen_ids = self._compute_rates(earlier_impressions)["item"].to_list()
            unseen_indices = np.flatnonzero(~self._rates["item"].is_in(seen_ids).to_numpy())
            if len(unseen_indices) >= probe.MIN_ITEM_COUNT and item_count >= 2 * probe.MIN_ITEM_COUNT:
                held_out_count = max(probe.MIN_ITEM_COUNT, min(latest_count, len(unseen_indices) // 2))
                return [unseen_indices[-held_out_count:]]
        is_first_model = self._events.active_version.version == STARTER_VERSION
        if latest_count >= (MIN_FIRST_HELD_OUT_COUNT if is_first_model else probe.MIN_ITEM_COUNT):
            return [np.arange(item_count - latest_count, item_count)]
        max_fold_size = item_count - probe.MIN_ITEM_COUNT
        if not max_fold_size:
            return []
        fold_count = max(MIN_FOLD_COUNT, math.ceil(item_count / max_fold_size))
        return np.array_split(np.random.default_rng(0).permutation(item_count), fold_count)

    def _predict_rates(self, model: ModelDirectory, features: list[ItemFeatures], means: np.ndarray) -> np.ndarray:
        """Return predictions [items, measures]. A measure that `model` lacks has its value in `means`."""
        columns = dict(zip(model.config["targets"], ProbeModel(model)(features).T, strict=True))
        return np.stack([columns.get(name, means[:, index]) for index, name in enumerate(self._measures)], axis=1)

    def _compute_relative_error(self, predictions: np.ndarray) -> float:
        values = self.held_out_rows.select(self._measures).to_numpy()
        errors = np.nansum((predictions - values) ** 2, axis=0)
        baseline_errors = np.nansum((self._baseline_predictions - values) ** 2, axis=0)
        is_scored = baseline_errors > 0
        if not is_scored.any():
            return 1.0
        return round_significant(np.mean(errors[is_scored] / baseline_errors[is_scored]), METRIC_DIGITS)

    def _compute_rates(self, impressions: pl.LazyFrame) -> pl.DataFrame:
        """Return `item`, `first_shown` and a column for each measure, in order of `first_shown`."""
        posteriors = compute_item_posteriors(impressions, self._slot_factors)
        posteriors = posteriors.filter(pl.col("exposures") >= self._events.workspace.settings.well_exposed)
        rates = [pl.col(name).struct.field("value").alias(name) for name in MEASURES if name in posteriors.columns]
        return posteriors.select("item", "first_shown", *rates).sort("first_shown", "item")

    def _select_stored_items(self, rates: pl.DataFrame) -> pl.DataFrame:
        return rates.filter(pl.col("item").is_in(list(self._features_by_id)))

    def _get_features(self, rates: pl.DataFrame) -> list[ItemFeatures]:
        return [self._features_by_id[item_id] for item_id in rates["item"]]

    def _fit_rates(self, rates: pl.DataFrame, output_directory: Path) -> ModelDirectory:
        measures = _list_learnable_measures(rates)
        values = rates.select(measures).to_numpy()
        features = self._get_features(rates)
        return probe.fit_probe(features, values, measures, self._events.versions, self.options, output_directory).model


def _list_learnable_measures(rates: pl.DataFrame) -> list[str]:
    return [name for name in rates.columns if name in MEASURES and probe.is_learnable(rates[name].to_numpy())]
