"""Defines the training runs that read the store's user events: their base class, clicks and rating."""

import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import numpy as np
import polars as pl

from content_models.model_directory import ModelDirectory
from content_models.ranking.clicks.model import load_click_model
from content_models.ranking.features import ItemFeatures
from content_models.ranking.graph_ranker.model import GRAPH_METHODS
from content_models.ranking.ratings.model import RatingModel
from content_models.training.options import TrainingOptions
from understanding.behaviour.archive import EventArchive
from understanding.behaviour.impressions import build_impression_log, list_item_ids, list_logged_actions
from understanding.behaviour.item_features import VectorVersions, get_vector_versions, load_item_features
from understanding.behaviour.replay import EventReplay
from understanding.errors import InsufficientDataError
from understanding.knowledge.training_graph import load_training_graph
from understanding.learning.gate import ModelComparison, is_promotable
from understanding.learning.lifecycle import LATEST_ROWS, ModelReport, TrainingRun
from understanding.learning.readers.event_frames import MIN_EVENT_COUNT, find_temporal_split
from understanding.learning.retraining import baselines, list_gate
from understanding.learning.rounding import METRIC_DIGITS, round_significant
from understanding.learning.tasks import clicks, rating
from understanding.pipeline.task import Evaluation, FitResult, Metrics
from understanding.store.models import STARTER_VERSION, ModelVersion
from understanding.store.workspace import Workspace

MIN_UNSEEN_EVENT_COUNT = 100
"""The fewest held-out events that the active model was not trained on, for a comparison on those alone."""


@dataclass(frozen=True)
class StoredEvents:
    """The input of an event run."""

    workspace: Workspace
    impressions: pl.LazyFrame
    versions: VectorVersions
    data_summary: Mapping[str, Any]
    """Stored as `learned_from` in the model's config, to decide when the next retraining is due."""
    change_token: object
    active_version: ModelVersion

    @property
    def active_end_time(self) -> float | None:
        """The time of the last event that the active model was trained on, if it was trained from the store."""
        return self.active_version.directory.config.get("learned_from", {}).get("until")

    def load_features(self, item_ids: Sequence[str], versions: VectorVersions | None = None) -> list[ItemFeatures]:
        """Return the stored features of `item_ids`, with vectors of `versions`, by default the candidate's."""
        with self.workspace.begin_read() as db:
            return load_item_features(db, item_ids, self.versions if versions is None else versions)

    def find_split_index(self, rows: pl.DataFrame) -> int:
        """Return the index of the first held-out row of `rows`, which are in time order.

        The active model would have an advantage on rows that it was trained on, so at most the later half of the
        rows after those are held out. The earlier half is what the candidate can learn more from.
        """
        split_index = find_temporal_split(rows)
        if self.active_end_time is None:
            return split_index
        unseen_count = int((rows["time"] > self.active_end_time).sum())
        if unseen_count < MIN_UNSEEN_EVENT_COUNT:
            return split_index
        return max(split_index, len(rows) - max(MIN_UNSEEN_EVENT_COUNT, unseen_count // 2))


class EventRun(TrainingRun):
    """A run on the store's events. The constructor raises `InsufficientDataError` if there are too few."""

    task: ClassVar[str]
    row_description = "impressions of the store"
    held_out_description = LATEST_ROWS
    held_out_rows: pl.DataFrame

    def __init__(self, events: StoredEvents, method: str) -> None:
        self.options = TrainingOptions(method)
        self.input_key = [events.data_summary, events.change_token, events.active_end_time]
        self._events = events

    @abstractmethod
    def fit_model(self, output_directory: Path) -> FitResult:
        """Fit a model on all the events. Its metrics are those of a model that was fitted without `held_out_rows`."""

    @abstractmethod
    def compare_with_baseline(self, fit_result: FitResult) -> ModelComparison | None:
        """Return the scores of the candidate and the baseline on `held_out_rows`, or None if they are undefined."""

    @abstractmethod
    def score_active_model(self, model: ModelDirectory, metric: str) -> float:
        """Return the `metric` of `model` on `held_out_rows`."""

    def find_regression(self, fit_result: FitResult) -> str | None:
        """Describe what a candidate that has the best score would make worse, or return None if nothing."""
        return None

    def fit_models(self, output_directory: Path) -> list[FitResult]:
        fit_result = self.fit_model(output_directory)
        self._comparison = self.compare_with_baseline(fit_result)
        # The time makes the digest unique, so the model is the newest version even if its weights are not new.
        model = fit_result.model.update_config(
            learned_from=self._events.data_summary,
            metrics=fit_result.metrics,
            held_out_scores={self._compute_held_out_key(): self._comparison and self._comparison.candidate_score},
            at=time.time(),
        )
        return [replace(fit_result, model=model)]

    def evaluate_model(self, fit_result: FitResult) -> ModelReport:
        comparison = self._comparison
        active_version = self._events.active_version
        if comparison and active_version.version != STARTER_VERSION:
            active_score = self._get_recorded_score(active_version.directory)
            if active_score is None:
                active_score = self.score_active_model(active_version.directory, comparison.metric)
                active_score = round_significant(active_score, METRIC_DIGITS)
            comparison = replace(comparison, active_score=active_score)
        if comparison and is_promotable(comparison):
            comparison = replace(comparison, regression=self.find_regression(fit_result))
        card_rows = {"Comparison": comparison.describe_scores(str(active_version))} if comparison else {}
        return ModelReport(
            Evaluation(fit_result.metrics), self.held_out_description, comparison, extra_card_rows=card_rows
        )

    def _compute_held_out_key(self) -> str:
        """Return a hash of `held_out_rows`. It may change with the Polars version, which only costs a new scoring."""
        return f"{len(self.held_out_rows)}-{self.held_out_rows.hash_rows().to_numpy().sum()}"

    def _get_recorded_score(self, model: ModelDirectory) -> float | None:
        """Return the score that `model` had on the same rows before it was fitted on them, if that still applies."""
        with self._events.workspace.begin_read() as db:
            if get_vector_versions(db, model.config["spaces"]) != model.config["spaces"]:
                return None
        return model.config.get("held_out_scores", {}).get(self._compute_held_out_key())


class RankerRun(EventRun):
    """A run whose model rescores the shortlist of `recommend`, and so must not make the final lists worse."""

    @abstractmethod
    def fit_earlier_model(self, fit_result: FitResult, output_directory: Path) -> ModelDirectory:
        """Return a model like that of `fit_result`, which was not fitted on `held_out_rows`."""

    def find_regression(self, fit_result: FitResult) -> str | None:
        """Backtest the final lists on `held_out_rows`.

        Hits on a log with skips also reward showing what was shown before, which a better model need not do. The
        candidate's lists are then compared only with the baselines'.
        """
        workspace = self._events.workspace
        if not list_gate.has_enough_items(workspace):
            return None
        replay = EventReplay.from_archive(EventArchive(workspace.settings))
        with TemporaryDirectory() as temporary_directory:
            model = self.fit_earlier_model(fit_result, Path(temporary_directory))
            backtest = list_gate.backtest_candidate(workspace, replay, self.held_out_rows["time"][0], model)
        return list_gate.find_list_regression(backtest, compares_with_active=not replay.log.has_skips)


class ClicksRun(RankerRun):
    """Fits a click model for every logged action."""

    task = "clicks"

    def __init__(self, events: StoredEvents, method: str) -> None:
        super().__init__(events, method)
        impressions = events.impressions.drop("cover", "request_id", "position").collect()
        actions = list_logged_actions(impressions) if len(impressions) >= MIN_EVENT_COUNT else []
        if not actions:
            raise InsufficientDataError(f"it needs {MIN_EVENT_COUNT} impressions, some with an action and some without")
        graph = load_training_graph((), events.workspace) if method in GRAPH_METHODS else None
        features = events.load_features(list_item_ids(impressions))
        self._training_data = clicks.ClickTrainingData(impressions, actions, features, events.versions, graph)
        self._split_index = events.find_split_index(impressions)
        self.held_out_rows = impressions[self._split_index :]

    def fit_model(self, output_directory: Path) -> FitResult:
        days = self._events.workspace.settings.window_days
        return clicks.fit_click_model(
            self._training_data, days, self.options, output_directory, standalone=False, split_index=self._split_index
        )

    def fit_earlier_model(self, fit_result: FitResult, output_directory: Path) -> ModelDirectory:
        from content_models.ranking.objectives import LARGE_LOG_SIZE

        if self._split_index >= LARGE_LOG_SIZE:
            return fit_result.model  # the network of a large log is not refitted on the held-out rows
        impressions = self._training_data.impressions[: self._split_index]
        return clicks.fit_click_model(
            replace(self._training_data, impressions=impressions),
            self._events.workspace.settings.window_days,
            self.options,
            output_directory,
            standalone=False,
            split_index=find_temporal_split(impressions),
        ).model

    def compare_with_baseline(self, fit_result: FitResult) -> ModelComparison | None:
        """Compare the user AUC or, if no user has both outcomes of an action, the first action's overall AUC."""
        actions = self._training_data.actions
        metric_names = ["weighted_uauc", *(f"auc_{action}" for action in actions)]
        metric = next((name for name in metric_names if name in fit_result.metrics), None)
        if metric is None:
            return None
        training_rows = self._training_data.impressions[: self._split_index]
        baseline_score = baselines.score_click_baseline(training_rows, self.held_out_rows, actions, metric)
        baseline_score = round_significant(baseline_score, METRIC_DIGITS)
        return ModelComparison(metric, fit_result.metrics[metric], baseline_score=baseline_score)

    def score_active_model(self, model: ModelDirectory, metric: str) -> float:
        """Score each held-out day with the history before it, as the candidate was. An unknown action scores 0."""
        click_model = load_click_model(model)
        impressions = self._training_data.impressions
        item_ids = list_item_ids(impressions)
        catalogue = click_model.transformer(self._events.load_features(item_ids, model.config["spaces"]))
        log = build_impression_log(impressions, item_ids, click_model.actions)
        day_probabilities = []
        for day in np.unique(log.days[self._split_index :]).tolist():
            day_rows = log.get_day_slice(day, day + 1)
            first_index = max(day_rows.start, self._split_index)
            # A graph ranker's history includes the current day.
            history_end = first_index if model.config["method"] in GRAPH_METHODS else day_rows.start
            click_model.history_tables = click_model.build_history_tables(
                log.select_rows(slice(history_end)), catalogue
            )
            day_probabilities.append(click_model(log.select_rows(slice(first_index, day_rows.stop)), catalogue))
        columns = dict(zip(click_model.actions, np.concatenate(day_probabilities).T, strict=True))
        actions = self._training_data.actions
        scores = np.stack([columns.get(action, np.zeros(len(self.held_out_rows))) for action in actions], axis=1)
        return baselines.evaluate_click_scores(self.held_out_rows, actions, scores)[metric]


class RatingRun(RankerRun):
    """Fits a rating model on the impressions that have a rating."""

    task = "rating"

    def __init__(self, events: StoredEvents, method: str) -> None:
        super().__init__(events, method)
        self._ratings = events.impressions.drop_nulls("rating").collect()
        if not rating.is_learnable(self._ratings):
            raise InsufficientDataError(rating.DATA_REQUIREMENT)
        self._features = events.load_features(list_item_ids(self._ratings))
        split_index = events.find_split_index(self._ratings)
        self._earlier_ratings = self._ratings[:split_index]
        self.held_out_rows = self._ratings[split_index:]

    def fit_model(self, output_directory: Path) -> FitResult:
        metrics = self._evaluate_latest_ratings()
        return FitResult(self._fit_ratings(self._ratings, output_directory), len(self._ratings), metrics)

    def fit_earlier_model(self, fit_result: FitResult, output_directory: Path) -> ModelDirectory:
        return self._fit_ratings(self._earlier_ratings, output_directory)

    def compare_with_baseline(self, fit_result: FitResult) -> ModelComparison | None:
        if not fit_result.metrics:
            return None
        baseline_score = baselines.score_rating_baseline(self._earlier_ratings, self.held_out_rows)
        baseline_score = round_significant(baseline_score, METRIC_DIGITS)
        return ModelComparison("rmse", fit_result.metrics["rmse"], baseline_score=baseline_score, is_error_metric=True)

    def score_active_model(self, model: ModelDirectory, metric: str) -> float:
        features = self._events.load_features(list_item_ids(self.held_out_rows), model.config["spaces"])
        predictions = rating.predict_ratings(RatingModel(model), self.held_out_rows, features)
        return baselines.compute_rmse(self.held_out_rows, predictions)

    def _evaluate_latest_ratings(self) -> Metrics:
        if self.held_out_rows.is_empty() or not rating.is_learnable(self._earlier_ratings):
            return {}
        with TemporaryDirectory() as temporary_directory:
            model = self._fit_ratings(self._earlier_ratings, Path(temporary_directory))
            return rating.RatingTask().evaluate_dataset(model, self.held_out_rows).metrics

    def _fit_ratings(self, ratings: pl.DataFrame, output_directory: Path) -> ModelDirectory:
        return rating.fit_rating_model(ratings, self._features, self._events.versions, self.options, output_directory)
