"""Gives a share of each recommended list to items of the probing queue."""

import math
from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection

from content_models.keys import hash_name
from content_models.ranking.probing.model import ProbeModel
from understanding.behaviour.event_recording import is_anonymous_id
from understanding.behaviour.item_cache import ItemCache
from understanding.behaviour.item_features import load_item_features
from understanding.behaviour.probe_priority import (
    EXPLORATION_FRACTION,
    compute_log_freshness,
    sample_order,
    sort_by_priority,
)
from understanding.behaviour.probing import predict_probe_scores
from understanding.behaviour.scoring import ScoredCandidate, ScoringRequest, get_estimates
from understanding.profile import estimate_measures
from understanding.settings import Settings
from understanding.store import engagement
from understanding.store.models import STARTER_VERSION, ModelVersion

NEWEST_ITEM_COUNT = 1000
"""A request probes only among this many of the newest items."""
SAMPLES_PER_SLOT = 6
"""How many items are drawn by freshness for each slot, of which the one with the highest priority fills it."""
SEED_RANGE = 2**63


def create_request_rng(request: ScoringRequest) -> np.random.Generator:
    """Return a generator that gives a repeated request the same list, and the user's next page another draw.

    An anonymous id stands for many viewers, so each of its requests gets a new draw.
    """
    if is_anonymous_id(request.user.id):
        return np.random.default_rng()
    seen_count = len(request.history.shown_ids) + len(request.excluded_ids)
    return np.random.default_rng([hash_name("user", request.user.id) % SEED_RANGE, seen_count])


def draw_slot_count(probe_share: float, limit: int, rng: np.random.Generator) -> int:
    """Return `probe_share` × `limit`, rounded at random so that the mean over many lists is exact."""
    return math.floor(probe_share * limit + rng.random())


class ProbeSampler:
    """Selects the items that one request may probe, from memory. Not thread-safe."""

    def __init__(self, settings: Settings, item_cache: ItemCache) -> None:
        self._settings = settings
        self._item_cache = item_cache
        self._models_by_version: dict[int, ProbeModel] = {}

    def sample_items(
        self, db: Connection, request: ScoringRequest, slot_count: int, rng: np.random.Generator
    ) -> dict[str, float]:
        """Draw unseen items that have fewer than `well_exposed` impressions. Return their log freshness, by id."""
        snapshot = request.snapshot
        content = self._item_cache.get_content_index(db)
        end_time = np.inf if snapshot.replay_cutoff is None else snapshot.time
        newest_ids = content.list_newest_ids(end_time, NEWEST_ITEM_COUNT)
        eligible_ids = filter(request.build_eligibility(content).allows_item, newest_ids)
        item_ids = [item_id for item_id in eligible_ids if item_id not in request.seen_ids]
        if request.item_filter.conditions:
            item_ids = sorted(engagement.find_recommendable_ids(db, request.item_filter, item_ids))
        log = snapshot.log
        impression_counts = log.index.count_item_impressions(log.find_item_indices(item_ids), snapshot.time)
        dates = content.get_dates(content.find_rows(db, item_ids))
        log_freshness = compute_log_freshness(dates, impression_counts, self._settings)
        order = sample_order(log_freshness, rng)
        order = order[impression_counts[order] < self._settings.well_exposed][: SAMPLES_PER_SLOT * slot_count]
        return {item_ids[index]: float(log_freshness[index]) for index in order}

    def order_candidates(
        self,
        db: Connection,
        request: ScoringRequest,
        candidates: Sequence[ScoredCandidate],
        log_freshness_by_id: dict[str, float],
        probe_version: ModelVersion | None,
        rng: np.random.Generator,
    ) -> list[ScoredCandidate]:
        """Return the sampled items among `candidates` by priority or, when exploring, in the order of their draw.

        `probe_version`, if set, replaces the active probe model.
        """
        candidates_by_id = {candidate.item.profile.id: candidate for candidate in candidates}
        item_ids = [item_id for item_id in log_freshness_by_id if item_id in candidates_by_id]
        sampled = [candidates_by_id[item_id] for item_id in item_ids]
        if not sampled or rng.random() < EXPLORATION_FRACTION:
            return sampled
        if probe_version:
            item_estimates = self._estimate_with_version(db, sampled, probe_version)
        else:
            item_estimates = [get_estimates(request.snapshot, candidate.item) for candidate in sampled]
        weights = request.action_weights or self._settings.action_weights
        scores = [
            engagement.compute_engagement_score(values, weights) if values else np.nan for values in item_estimates
        ]
        log_freshness = np.array([log_freshness_by_id[item_id] for item_id in item_ids])
        order = sort_by_priority(np.array(scores), log_freshness, np.arange(len(sampled)))
        return [sampled[index] for index in order] or sampled

    def _estimate_with_version(
        self, db: Connection, candidates: Sequence[ScoredCandidate], version: ModelVersion
    ) -> list[dict[str, float]]:
        item_profiles = [candidate.item.profile for candidate in candidates]
        if version.version == STARTER_VERSION:
            return [estimate_measures(profile.behaviour, None) for profile in item_profiles]
        if version.version not in self._models_by_version:
            self._models_by_version[version.version] = ProbeModel(version.directory)
        features = load_item_features(db, [profile.id for profile in item_profiles], version.directory.config["spaces"])
        predictions = predict_probe_scores(self._models_by_version[version.version], version, features)
        return [
            estimate_measures(profile.behaviour, probe_scores)
            for profile, probe_scores in zip(item_profiles, predictions, strict=True)
        ]
