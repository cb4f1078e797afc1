"""Defines the `fusion` task, which learns how to weight the signals of the candidates that retrieval supplies."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from content_models.model_directory import ModelDirectory
from content_models.ranking.recall.event_index import Feedback, compute_examination_probabilities
from content_models.ranking.recall.fusion import CandidateList, compute_fusion_logits, fit_fusion_weights
from content_models.training.options import TrainingOptions
from understanding.behaviour.backtest import (
    DEFAULT_LIMIT,
    DEFAULT_REQUEST_COUNT,
    SERVED_METHOD,
    backtest_held_out_events,
)
from understanding.behaviour.recall_index import build_indexed_log, select_indexed_columns
from understanding.behaviour.recommender import Recommender
from understanding.behaviour.replay import EventReplay, ReplayedRequest
from understanding.behaviour.scoring import ScoringRequest, load_ranking_versions
from understanding.behaviour.signals import DEFAULT_WEIGHTS
from understanding.errors import InsufficientDataError, UserError
from understanding.learning.readers.event_frames import predict_event_file, read_impressions
from understanding.learning.rounding import round_significant
from understanding.pipeline.task import Evaluation, FitResult, Row, Split, Task
from understanding.store.models import STARTER_VERSION, ModelVersion
from understanding.store.workspace import Workspace, open_workspace_or_empty

FUSION_METHOD = "linear"
TRAINING_REQUEST_COUNT = 1200
REPLAYED_FRACTION = 0.5
"""Requests are sampled from this latest part of the training events, so that each has a past to be scored from."""
MIN_LIST_COUNT = 50
MAX_SHOWN_LIST_LENGTH = 20
"""Without a `request_id`, this many of a user's next impressions count as one list."""
WEIGHT_DIGITS = 4


def _select_shown_rows(replay: EventReplay, replayed: ReplayedRequest) -> np.ndarray:
    """Return the rows of the list that the user was shown next: that of the first engagement, if lists have ids."""
    rows = replayed.later_rows
    request_ids = replay.events["request_id"][rows]
    request_id = request_ids[int(np.argmax(replay.log.index.feedback[rows] == Feedback.ENGAGED))]
    if request_id is None:
        return rows[:MAX_SHOWN_LIST_LENGTH]
    return rows[request_ids.eq_missing(request_id).to_numpy()]


def build_training_lists(
    workspace: Workspace, replay: EventReplay, end_time: float
) -> tuple[list[str], list[CandidateList]]:
    """Return the signal names, and up to two lists for each request that is replayed before `end_time`.

    One list has the retrieved candidates, of which those that the user did not choose are the negatives. If the log
    has skipped impressions, the other has the items that were shown together. An engagement at a low position counts
    for more in the first, and the position is a known part of each logit in the second.
    """
    index = replay.log.index
    examination_probabilities = compute_examination_probabilities(replay.events["position"].cast(pl.Float32).to_numpy())
    start_time = float(index.times[int((1 - REPLAYED_FRACTION) * np.searchsorted(index.times, end_time))])
    recommender = Recommender(workspace)
    with workspace.begin_read() as db:
        versions = load_ranking_versions(db, workspace.settings, STARTER_VERSION, STARTER_VERSION)
    signal_names: list[str] = []
    candidate_lists = []
    for replayed in EventReplay(replay.events, replay.log).iter_requests(start_time, end_time, TRAINING_REQUEST_COUNT):
        user = recommender.get_user_context(replayed.user_id, None, None, None)
        request = ScoringRequest(user, replayed.history, replayed.snapshot, versions)
        later_ids = replay.log.get_item_ids(index.items[replayed.later_rows])
        probability_by_id = dict(zip(later_ids, examination_probabilities[replayed.later_rows], strict=True))
        weight_by_id = {item_id: 1 / probability_by_id[item_id] for item_id in replayed.target_ids}
        shown_rows = _select_shown_rows(replay, replayed)
        is_engaged = index.feedback[shown_rows] == Feedback.ENGAGED
        with recommender.begin_request() as db:
            pool = recommender.scorer.retrieve_pool(db, request, DEFAULT_LIMIT)
            signal_names = list(pool.signals)
            targets = np.array([weight_by_id.get(item_id, 0) for item_id in pool.item_ids])
            if targets.any():
                signal_matrix = np.column_stack(list(pool.signals.values()))
                candidate_lists.append(CandidateList(signal_matrix, targets, np.zeros(len(targets))))
            if replay.log.has_skips and is_engaged.any() and not is_engaged.all():
                shown_ids = replay.log.get_item_ids(index.items[shown_rows])
                signals = recommender.scorer.build_signals(db, request).compute_signals(shown_ids)
                offsets = np.log(examination_probabilities[shown_rows])
                candidate_lists.append(CandidateList(np.column_stack(list(signals.values())), is_engaged, offsets))
    return signal_names, candidate_lists


def fit_fusion_model(workspace: Workspace, replay: EventReplay, end_time: float, output_directory: Path) -> FitResult:
    """Fit the signal weights on the requests before `end_time`, and write them to `output_directory`."""
    signal_names, candidate_lists = build_training_lists(workspace, replay, end_time)
    if len(candidate_lists) < MIN_LIST_COUNT:
        raise InsufficientDataError(
            f"it needs {MIN_LIST_COUNT} requests in which a user engaged with a retrieved item, "
            f"and the events have {len(candidate_lists)}"
        )
    initial_weights = np.array([DEFAULT_WEIGHTS.get(name, 0) for name in signal_names])
    weights = fit_fusion_weights(candidate_lists, initial_weights).tolist()
    signal_weights = {
        name: round_significant(weight, WEIGHT_DIGITS) for name, weight in zip(signal_names, weights, strict=True)
    }
    config = {"task": FusionTask.name, "method": FUSION_METHOD, "signal_weights": signal_weights}
    return FitResult(ModelDirectory.write(output_directory, config), len(candidate_lists))


class FusionTask(Task[pl.DataFrame]):
    """A row is an impression. Training replays its file; evaluation and prediction read the store's own events."""

    name = "fusion"
    methods = (FUSION_METHOD,)

    def read_dataset(self, path: Path, method: str | None = None) -> pl.DataFrame:
        return read_impressions(path)

    def validate_dataset(self, dataset: pl.DataFrame, method: str) -> None:
        if dataset["time"].has_nulls():
            raise UserError("it has no `time`, which is needed to replay the events")

    def fit_dataset(self, split: Split[pl.DataFrame], options: TrainingOptions, output_directory: Path) -> FitResult:
        events = select_indexed_columns(split.training.lazy(), "request_id").collect()
        replay = EventReplay(events, build_indexed_log(events))
        try:
            return fit_fusion_model(open_workspace_or_empty(), replay, np.inf, output_directory)
        except InsufficientDataError as error:
            raise UserError(f"The fusion ranker cannot be trained: {error}") from None

    def evaluate_dataset(self, model: ModelDirectory, dataset: pl.DataFrame) -> Evaluation:
        """Score the store's lists, with `model` and no click or rating model, against the engagements in `dataset`."""
        workspace = open_workspace_or_empty()
        with workspace.begin_read() as db:
            versions = load_ranking_versions(db, workspace.settings, STARTER_VERSION)
        versions = versions._replace(fusion=ModelVersion(self.name, 0, model, active=False))
        report = backtest_held_out_events(workspace, dataset, DEFAULT_LIMIT, DEFAULT_REQUEST_COUNT, versions)
        return Evaluation(report.methods[SERVED_METHOD].model_dump() | {"rows": report.request_count})

    def predict_file(self, model: ModelDirectory, path: Path) -> Iterator[Row]:
        """Yield the logit of each row's item as its `score`, which is comparable among the rows of one user."""
        recommender = Recommender(open_workspace_or_empty())

        def predict_rows(events: pl.DataFrame) -> Iterator[Row]:
            for user_id, item_id in events.select("user", "item").iter_rows():
                user = recommender.get_user_context(user_id, None, None, None)
                with recommender.begin_request() as db:
                    user_signals = recommender.scorer.build_signals(db, recommender.build_request(db, user))
                    signals = user_signals.compute_signals([item_id])
                [logit] = compute_fusion_logits(signals, model.config["signal_weights"]).tolist()
                yield {"score": round_significant(logit, WEIGHT_DIGITS)}

        return predict_event_file(path, predict_rows)
