"""The part of the promotion gate that backtests the final lists of `recommend` with a candidate model."""

import numpy as np
from sqlalchemy import func, select

from content_models.model_directory import ModelDirectory
from understanding.behaviour.backtest import Backtest
from understanding.behaviour.replay import EventReplay
from understanding.behaviour.scoring import load_ranking_versions
from understanding.store import schema
from understanding.store.models import STARTER_VERSION, ModelVersion
from understanding.store.workspace import Workspace

CANDIDATE_METHOD = "the candidate"
ACTIVE_METHOD = "the active models"
MIN_ITEM_COUNT = 100
"""With fewer items, any list of ten has a hit too often for a backtest to tell two models apart."""
REQUEST_COUNT = 480
MIN_REQUEST_COUNT = 30
Z_SCORE_ONE_SIDED_95 = 1.645


def has_enough_items(workspace: Workspace) -> bool:
    """Return whether at least `MIN_ITEM_COUNT` stored items have rates."""
    query = select(func.count()).where(schema.engagement_rates.c.item_id == schema.profiles.c.item_id)
    with workspace.begin_read() as db:
        return (db.scalar(query) or 0) >= MIN_ITEM_COUNT


def backtest_candidate(workspace: Workspace, replay: EventReplay, start_time: float, model: ModelDirectory) -> Backtest:
    """Replay the events from `start_time` with the active models, and with `model` in place of its task's.

    A fusion model is compared without a click or rating model, which may have been trained on the replayed events.
    """
    task = model.config["task"]
    with workspace.begin_read() as db:
        active_versions = load_ranking_versions(db, workspace.settings, STARTER_VERSION if task == "fusion" else None)
    unregistered_version = ModelVersion(task, 0, model, active=False)
    if task == "fusion":
        candidate_versions = active_versions._replace(fusion=unregistered_version)
    else:
        candidate_versions = active_versions._replace(ranker=unregistered_version)
    requests = replay.iter_requests(start_time, np.inf, REQUEST_COUNT)
    return Backtest(workspace, requests, {CANDIDATE_METHOD: candidate_versions, ACTIVE_METHOD: active_versions})


def is_significantly_better(backtest: Backtest, method: str, other_method: str) -> bool:
    """Return whether the lists of `method` have a higher NDCG than those of `other_method`, by a paired test."""
    gains = np.subtract(backtest.results_by_method[method].ndcgs, backtest.results_by_method[other_method].ndcgs)
    return bool(gains.mean() > Z_SCORE_ONE_SIDED_95 * gains.std(ddof=1) / np.sqrt(len(gains)))


def find_list_regression(backtest: Backtest, *, compares_with_active: bool) -> str | None:
    """Describe how the candidate's lists are significantly worse than the best baseline's or the active models'.

    Return None if they are not, or if there are too few requests to tell.
    """
    if backtest.request_count < MIN_REQUEST_COUNT:
        return None
    references = [backtest.get_best_baseline(), *([ACTIVE_METHOD] if compares_with_active else [])]
    for reference in references:
        if is_significantly_better(backtest, reference, CANDIDATE_METHOD):
            return (
                f"its final lists have ndcg {np.mean(backtest.results_by_method[CANDIDATE_METHOD].ndcgs):.4g}, "
                f"against {np.mean(backtest.results_by_method[reference].ndcgs):.4g} for {reference}"
            )
    return None
