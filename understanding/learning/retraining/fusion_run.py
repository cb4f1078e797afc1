"""Defines the training run that fits the fusion ranker on the store's user events."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from content_models.model_directory import ModelDirectory
from understanding.behaviour.archive import EventArchive
from understanding.behaviour.replay import EventReplay
from understanding.errors import InsufficientDataError
from understanding.learning.gate import ModelComparison
from understanding.learning.retraining.event_runs import EventRun, StoredEvents
from understanding.learning.retraining.list_gate import (
    ACTIVE_METHOD,
    CANDIDATE_METHOD,
    MIN_ITEM_COUNT,
    MIN_REQUEST_COUNT,
    backtest_candidate,
    has_enough_items,
    is_significantly_better,
)
from understanding.learning.tasks.fusion import fit_fusion_model
from understanding.pipeline.task import FitResult


class FusionRun(EventRun):
    """Fits the signal weights on replayed requests, and compares the final lists on later ones."""

    task = "fusion"
    row_description = "candidate lists of replayed requests"
    held_out_description = "the final lists of the latest requests, which the model was not fitted on"

    def __init__(self, events: StoredEvents, method: str) -> None:
        super().__init__(events, method)
        if not has_enough_items(events.workspace):
            raise InsufficientDataError(f"it needs {MIN_ITEM_COUNT} stored items that have events")
        self._replay = EventReplay.from_archive(EventArchive(events.workspace.settings))
        self.held_out_rows = self._replay.events[events.find_split_index(self._replay.events) :]
        self._split_time = self.held_out_rows["time"][0] if len(self.held_out_rows) else np.inf

    def fit_model(self, output_directory: Path) -> FitResult:
        workspace = self._events.workspace
        fit_result = fit_fusion_model(workspace, self._replay, self._split_time, output_directory)
        self._backtest = backtest_candidate(workspace, self._replay, self._split_time, fit_result.model)
        return replace(fit_result, metrics=self._backtest.compute_metrics(CANDIDATE_METHOD).model_dump())

    def compare_with_baseline(self, fit_result: FitResult) -> ModelComparison | None:
        backtest = self._backtest
        if backtest.request_count < MIN_REQUEST_COUNT:
            return None
        # The default weights hold up on other days and horizons, so a gain within the noise is no reason to leave them.
        has_gain = is_significantly_better(backtest, CANDIDATE_METHOD, ACTIVE_METHOD)
        return ModelComparison(
            "ndcg",
            fit_result.metrics["ndcg"],
            active_score=backtest.compute_metrics(ACTIVE_METHOD).ndcg,
            baseline_score=backtest.compute_metrics(backtest.get_best_baseline()).ndcg,
            regression=None if has_gain else "its gain over the active version is not significant",
        )

    def score_active_model(self, model: ModelDirectory, metric: str) -> float:
        return self._backtest.compute_metrics(ACTIVE_METHOD).ndcg
