"""The probing queue: allocates a budget of impressions to items that have had few."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from content_models.durations import SECONDS_PER_DAY, SECONDS_PER_HOUR
from understanding.behaviour.estimates import estimate_in_scene
from understanding.behaviour.probe_priority import (
    EXPLORATION_FRACTION,
    MIN_SCORE,
    compute_ages,
    compute_log_decay,
    compute_log_freshness,
    sample_order,
    sort_by_priority,
)
from understanding.behaviour.slot_factors import load_slot_factors
from understanding.errors import UserError
from understanding.profile import MEASURES, estimate_measures
from understanding.results import ProbeReason, ProbeTurn
from understanding.settings import Settings
from understanding.store import engagement, models, probe_queue, profiles
from understanding.store.change_reader import iter_changed_ids
from understanding.store.engagement import ItemEngagement
from understanding.store.filters import Filter
from understanding.store.probe_queue import Allocation, AllocationState, ProbeCandidate
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

ROUND_COUNT = 4
"""An item receives its `well_exposed` impressions in this many rounds, so one that starts badly drops out early."""
MIN_SHORTLIST_LENGTH = 2000
SHORTLIST_RATIO = 10
"""The shortlist has this many times the number of items that the budget can pay a round for."""
QUEUE_LOCK_NAME = "probing queue"
_CANDIDATES_CURSOR_KEY = "probe candidates cursor"


@dataclass(frozen=True)
class ProbeRequest:
    """The arguments of `Store.probe_queue`."""

    budget: int
    item_filter: Filter
    target: str | None = None
    scene: str | None = None
    seed: int | None = None
    dry_run: bool = False


def update_candidates(workspace: Workspace) -> None:
    """Index the changed items that have fewer than `well_exposed` impressions, by date and by priority."""
    settings = workspace.settings
    fingerprint = repr([settings.well_exposed, settings.probe_half_life_hours, settings.action_weights])
    for item_ids in iter_changed_ids(workspace, _CANDIDATES_CURSOR_KEY, fingerprint):
        with workspace.begin_write() as db:
            engagements = engagement.load_engagements(db, Filter().select_ids(), item_ids, settings.well_exposed)
            candidates = [
                ProbeCandidate(item.id, item.dated_at, _compute_index_priority(item, settings)) for item in engagements
            ]
            probe_queue.replace_candidates(db, item_ids, candidates)


def _compute_index_priority(item: ItemEngagement, settings: Settings) -> float | None:
    """Return log₂ of the engagement score under exponential decay, whose order does not change with the time."""
    estimates = estimate_measures(item.behaviour, item.probe)
    if not estimates:
        return None
    score = engagement.compute_engagement_score(estimates, settings.action_weights)
    return math.log2(max(score, MIN_SCORE)) + item.dated_at / (settings.probe_half_life_hours * SECONDS_PER_HOUR)


def allocate_impressions(workspace: Workspace, request: ProbeRequest) -> list[ProbeTurn]:
    """Allocate the budget among the items that have had fewer than `well_exposed` impressions, and record that.

    Items are taken by their estimate of the target, or else their engagement score, which decays with age.
    The last `EXPLORATION_FRACTION` of the budget goes to items that are drawn by freshness.
    """
    settings = workspace.settings
    if request.budget < 1:
        raise UserError(f"budget must be at least 1, not {request.budget}")
    target = request.target or settings.scene_targets.get(request.scene or "")
    if target and target not in MEASURES:
        raise UserError(f"There is no measure {target!r}; the measures are {', '.join(MEASURES)}")
    with workspace.acquire_lock(QUEUE_LOCK_NAME):
        update_candidates(workspace)
        with workspace.begin_read() as db:
            turns, allocations = _plan_allocations(db, settings, request, target)
            _report_unspent_budget(db, settings, request.budget, turns)
        if not request.dry_run:
            with workspace.begin_write() as db:
                timeout_s = settings.probe_timeout_hours * SECONDS_PER_HOUR
                probe_queue.save_allocations(db, allocations, timeout_s, settings.history_days * SECONDS_PER_DAY)
    return turns


def _plan_allocations(
    db: Connection, settings: Settings, request: ProbeRequest, target: str | None
) -> tuple[list[ProbeTurn], list[Allocation]]:
    """Return the entries of the queue, and the allocations that record them."""
    round_size = math.ceil(settings.well_exposed / ROUND_COUNT)
    shortlist_length = max(MIN_SHORTLIST_LENGTH, SHORTLIST_RATIO * math.ceil(request.budget / round_size))
    states_by_id = probe_queue.list_available_items(db, request.item_filter, settings.well_exposed, shortlist_length)
    items = sorted(engagement.load_engagements(db, Filter().select_ids(), states_by_id), key=lambda item: item.id)
    scores = _compute_scores(db, settings, items, target, request.scene)
    if np.isnan(scores).all():
        _validate_target(db, settings, target)
        if items:
            log.warning("No item has an estimate of %s yet, so the allocation is random", target or "engagement")

    states = [states_by_id[item.id] for item in items]
    ranked_order, random_order = _order_items(items, states, scores, settings, request.seed)
    quotas = [
        min(round_size, settings.well_exposed - item.exposures) - state.pending_count
        for item, state in zip(items, states, strict=True)
    ]
    counts_by_index = _split_budget(request.budget, ranked_order.tolist(), random_order.tolist(), quotas)

    allocated_ids = [items[index].id for index in counts_by_index]
    profiles_by_id = {profile.id: profile for profile in profiles.load_stored_profiles(db, allocated_ids)}
    turns = []
    allocations = []
    for index, (impression_count, reason) in counts_by_index.items():
        item = items[index]
        if profile := profiles_by_id.get(item.id):  # An item can expire between two statements.
            turns.append(
                ProbeTurn(
                    id=item.id,
                    score=float(np.nan_to_num(scores[index])),
                    title=profile.headline,
                    kind=profile.kind,
                    exposures=impression_count,
                    reason=reason,
                )
            )
            outstanding_count = states[index].pending_count + impression_count
            allocations.append(Allocation(item.id, item.exposures, outstanding_count, reason))
    return turns, allocations


def _order_items(
    items: Sequence[ItemEngagement],
    states: Sequence[AllocationState],
    scores: np.ndarray,
    settings: Settings,
    seed: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of `items` by descending priority, and in the order of a draw by freshness.

    An item that is being probed counts as new until its allocation times out. Otherwise new arrivals would displace it
    before it is well exposed, and its impressions would be wasted.
    """
    dates = np.array([item.dated_at for item in items])
    log_freshness = compute_log_freshness(dates, np.array([item.exposures for item in items]), settings)
    random_order = sample_order(log_freshness, np.random.default_rng(None if seed is None else abs(seed)))
    timeout_ages = time.time() - np.array([state.expires_at for state in states], float)  # NaN with no allocation
    ages = np.fmin(compute_ages(dates), timeout_ages.clip(min=0))
    return sort_by_priority(scores, compute_log_decay(ages, settings), random_order), random_order


def _compute_scores(
    db: Connection, settings: Settings, items: Sequence[ItemEngagement], target: str | None, scene: str | None
) -> np.ndarray:
    """Return each item's estimate of `target` in `scene`, or its engagement score, or NaN if it has no estimate."""
    slot_factors = load_slot_factors(db)

    def compute_score(estimates: Mapping[str, float]) -> float:
        if target or not estimates:
            return estimates.get(target or "", np.nan)
        return engagement.compute_engagement_score(estimates, settings.action_weights)

    return np.array(
        [compute_score(estimate_in_scene(item.behaviour, item.probe, scene, slot_factors)) for item in items]
    )


def _validate_target(db: Connection, settings: Settings, target: str | None) -> None:
    """Raise `UserError` if no item has a rate of `target`, and the active probe model does not predict it."""
    predicted_measures = models.get_active_version(db, settings, "probe").directory.config.get("targets", ())
    if target and target not in predicted_measures and not engagement.has_rate(db, target):
        raise UserError(
            f"The target {target!r} was never logged, and no probe model predicts it; "
            f"load events that have {target!r}, or choose another target"
        )


def _split_budget(
    budget: int, ranked_indices: Sequence[int], shuffled_indices: Sequence[int], quotas: Sequence[int]
) -> dict[int, tuple[int, ProbeReason]]:
    """Return (impression count, reason) by item index: first for `ranked_indices`, and then for `shuffled_indices`."""
    phases: tuple[tuple[ProbeReason, Sequence[int], int], ...] = (
        ("promising", ranked_indices, round(budget * (1 - EXPLORATION_FRACTION))),
        ("exploring", shuffled_indices, budget),
    )
    counts_by_index: dict[int, tuple[int, ProbeReason]] = {}
    allocated_count = 0
    for reason, indices, cumulative_limit in phases:
        for index in indices:
            if allocated_count >= cumulative_limit:
                break
            if index not in counts_by_index and quotas[index] > 0:
                impression_count = min(quotas[index], cumulative_limit - allocated_count)
                counts_by_index[index] = impression_count, reason
                allocated_count += impression_count
    # With too few other items to explore, an item that the first phase cut short gets the rest of its quota.
    for index, (impression_count, reason) in counts_by_index.items():
        added_count = min(quotas[index] - impression_count, budget - allocated_count)
        counts_by_index[index] = impression_count + added_count, reason
        allocated_count += added_count
    return counts_by_index


def _report_unspent_budget(db: Connection, settings: Settings, budget: int, turns: Sequence[ProbeTurn]) -> None:
    if unspent_count := budget - sum(turn.exposures for turn in turns):
        log.warning(
            "%s of the budget of %s impressions cannot be spent. Items that were available: %s. "
            "Items that wait for the events of earlier allocations, for up to %g hours: %s",
            f"{unspent_count:,}",
            f"{budget:,}",
            f"{len(turns):,}",
            settings.probe_timeout_hours,
            f"{probe_queue.count_awaiting_items(db):,}",
        )
