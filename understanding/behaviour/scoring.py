"""Scores candidates for a user: retrieves them, ranks them by their signals, and rescores a shortlist with a model."""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from content_models.ranking.recall.fusion import compute_fusion_logits
from understanding.behaviour.candidates import QUERY_ITEM_COUNT, Candidate, CandidateRetriever
from understanding.behaviour.content_index import ContentIndex
from understanding.behaviour.dislikes import demote_scores, find_avoided_items
from understanding.behaviour.eligibility import Eligibility
from understanding.behaviour.item_cache import CachedItem, ItemCache
from understanding.behaviour.query_cache import QueryCache
from understanding.behaviour.rankers import Ranker, get_ranking_task
from understanding.behaviour.recall_index import LogSnapshot
from understanding.behaviour.signals import DEFAULT_WEIGHTS, UserSignals
from understanding.behaviour.user_history import UserHistory
from understanding.behaviour.users import UserContext, UserDirectory
from understanding.profile import Action, estimate_measures
from understanding.settings import Settings
from understanding.store import duplicate_groups, engagement, models
from understanding.store.filters import Filter
from understanding.store.models import STARTER_VERSION, ModelVersion
from understanding.store.sql import split_into_chunks
from understanding.store.workspace import Workspace

CANDIDATES_PER_SOURCE = 60
"""How many candidates each source supplies, unless the request's limit is higher."""
MATCHING_CANDIDATE_COUNT = 500
"""How many more candidates the request's filter supplies, since few of the others may match it."""
SHORTLIST_MARGIN = 20
"""The shortlist has this many more items than the request's limit, for the model and for diversity to choose from."""
RESERVED_SOURCES = ("tags", "graph", "embedding", "promising", "well_received", "fresh")
"""The best `RESERVED_COUNT` candidates of these sources reach a model of impressions, however unpopular they are."""
RESERVED_COUNT = 4
IMPRESSION_MODEL_EXPONENT = 0.25
"""The exponent of the fusion score beside a model that was trained on a log with skipped impressions.

That model predicts the response to a shown item, so it decides the order. Without skips, a model only compares items
that users chose, and the fusion score has the exponent 1.
"""
MIN_MODEL_SCORE = 1e-6
"""Replaces an expected rating that is not positive, before it is multiplied by the fusion score."""
MAX_CACHED_QUERIES = 20_000
MAX_LOADED_RANKERS = 2
"""One for each arm of an experiment."""


class RankingVersions(NamedTuple):
    """The model versions that serve a request. Version 1 of `fusion` has default weights; that of `ranker` is none."""

    fusion: ModelVersion
    ranker: ModelVersion
    """A click model or a rating model."""

    @property
    def label(self) -> str | None:
        """The name of the last trained model that a score passes through, if there is one."""
        trained_versions = [version for version in self if version.version != STARTER_VERSION]
        return str(trained_versions[-1]) if trained_versions else None


def load_ranking_versions(
    db: Connection, settings: Settings, ranker_number: int | None = None, fusion_number: int | None = None
) -> RankingVersions:
    """Return the versions with these numbers. None selects the active version."""
    return RankingVersions(
        fusion=models.get_version(db, settings, "fusion", fusion_number),
        ranker=models.get_version(db, settings, get_ranking_task(settings), ranker_number),
    )


@dataclass(frozen=True)
class ScoringRequest:
    """Everything that the scores of one request depend on, besides the items."""

    user: UserContext
    history: UserHistory
    snapshot: LogSnapshot
    versions: RankingVersions
    item_filter: Filter = field(default_factory=Filter)
    excluded_ids: Set[str] = frozenset()
    """Items to omit, with their duplicates, besides those in `history`."""
    extra_candidates: Mapping[str, str] = field(default_factory=dict)
    """The reason by id of further items to score. They are shortlisted unless they are seen or filtered out."""
    action_weights: Mapping[Action, float] | None = None
    """Replaces the setting of this name."""
    live_time: float | None = None
    """The clock's time in a live request. Any other request takes place at the time of `snapshot`."""

    def build_eligibility(self, content: ContentIndex) -> Eligibility:
        """Return the test of which items are fresh at this request's time, and not local to other regions."""
        request_time = self.snapshot.time if self.live_time is None else self.live_time
        return Eligibility(content.restrictions, request_time, self.user.regions)

    @cached_property
    def seen_ids(self) -> Set[str]:
        """The items of `history` and `excluded_ids`, without their duplicates."""
        return {*self.history.shown_ids, *self.excluded_ids}


class ScoredCandidate(NamedTuple):
    """An item that may be recommended to the user."""

    item: CachedItem
    score: float
    """Positive, and comparable only within one request."""
    reason: str
    is_avoided: bool
    """Whether the item resembles what the user disliked. Its score is already lowered."""


class CandidatePool(NamedTuple):
    """The retrieved candidates of a request, before any is checked or loaded."""

    item_ids: list[str]
    signals: dict[str, np.ndarray]
    reasons_by_source: dict[str, dict[str, str]]
    """The reason by item id, for each source."""

    def get_reason(self, item_id: str) -> str:
        """Return the reason of the first source that retrieved `item_id`."""
        return next(reasons[item_id] for reasons in self.reasons_by_source.values() if item_id in reasons)


class ScoringResult(NamedTuple):
    """The shortlist of a request, and the pool that it was selected from."""

    candidates: list[ScoredCandidate]
    """By descending score."""
    pool: CandidatePool
    rejected_ids: set[str]
    """The items of `pool` that were checked for the shortlist, and that a filter removed."""


class CandidateScorer:
    """Scores items from cached profiles and models. Call `item_cache.apply_changes` first. Not thread-safe."""

    def __init__(self, workspace: Workspace, item_cache: ItemCache, users: UserDirectory) -> None:
        self._workspace = workspace
        self._item_cache = item_cache
        self._users = users
        self._query_cache = QueryCache[Candidate](MAX_CACHED_QUERIES)
        self._rankers_by_version: dict[str, Ranker] = {}

    def build_signals(self, db: Connection, request: ScoringRequest) -> UserSignals:
        """Return the object that computes the signals of any item for `request`."""
        return UserSignals(db, self._item_cache.get_content_index(db), request.snapshot, request.history)

    def retrieve_pool(
        self, db: Connection, request: ScoringRequest, limit: int, *, includes_matching: bool = False
    ) -> CandidatePool:
        """Retrieve the candidates for a list of `limit` items. `includes_matching` adds the filter's newest items."""
        signals = self.build_signals(db, request)
        content = self._item_cache.get_content_index(db)
        retriever = CandidateRetriever(
            db=db,
            content=content,
            query_cache=self._query_cache,
            signals=signals,
            query_items=self._item_cache.get_items(db, request.history.liked_ids[:QUERY_ITEM_COUNT]),
            excluded_ids=request.seen_ids,
            eligibility=request.build_eligibility(content),
            source_limit=max(CANDIDATES_PER_SOURCE, limit),
        )
        reasons_by_source = retriever.retrieve_candidates(self._workspace.settings.well_exposed)
        if request.extra_candidates:
            extra_ids = [item_id for item_id in request.extra_candidates if item_id not in retriever.excluded_ids]
            reasons_by_source["requested"] = {item_id: request.extra_candidates[item_id] for item_id in extra_ids}
        if includes_matching:
            reasons_by_source["matching"] = retriever.retrieve_matching(
                request.item_filter, MATCHING_CANDIDATE_COUNT + limit
            )
        item_ids = list(dict.fromkeys(item_id for reasons in reasons_by_source.values() for item_id in reasons))
        if request.snapshot.replay_cutoff is not None:
            existing_indices = np.flatnonzero(signals.get_creation_times(item_ids) < request.snapshot.time)
            item_ids = [item_ids[index] for index in existing_indices]
        return CandidatePool(item_ids, signals.compute_signals(item_ids), reasons_by_source)

    def score_candidates(self, db: Connection, request: ScoringRequest, limit: int) -> ScoringResult:
        """Return about `limit` + `SHORTLIST_MARGIN` unseen items that match the request's filter and suit its user."""
        has_filter = bool(request.item_filter.conditions)  # exclusions alone leave most candidates
        pool = self.retrieve_pool(db, request, limit, includes_matching=has_filter)
        result = self._score_shortlist(db, request, pool, limit)
        if len(result.candidates) < limit and not has_filter:
            pool = self.retrieve_pool(db, request, limit, includes_matching=True)
            result = self._score_shortlist(db, request, pool, limit)
        return result

    def score_items(self, db: Connection, request: ScoringRequest, items: Sequence[CachedItem]) -> np.ndarray:
        """Return the score of each of `items`: that of the request's ranker, or else that of a recommendation."""
        if not items:
            return np.zeros(0)
        has_ranker = request.versions.ranker.version != STARTER_VERSION
        scores = self._compute_model_scores(request, items)
        if has_ranker and not request.history.disliked_ids:
            return scores
        signals = self.build_signals(db, request).compute_signals([item.profile.id for item in items])
        if not has_ranker:
            logits = _compute_logits(request, signals)
            scores = scores * np.exp(logits - logits.max())
        return demote_scores(scores, self._find_avoided_items(db, request.history, items, signals))

    def _score_shortlist(
        self, db: Connection, request: ScoringRequest, pool: CandidatePool, limit: int
    ) -> ScoringResult:
        """Load candidates by descending fusion score until there are enough, and multiply in the model's scores."""
        logits = _compute_logits(request, pool.signals)
        order = np.argsort(-logits, kind="stable").tolist()
        reserved_indices = [index for index in order if pool.item_ids[index] in request.extra_candidates]
        if request.versions.ranker.version != STARTER_VERSION and request.snapshot.log.has_skips:
            logits *= IMPRESSION_MODEL_EXPONENT
            reserved_indices += _select_reserved_indices(pool, order)
        order = list(dict.fromkeys([*reserved_indices, *order]))
        batch_size = len(reserved_indices) + limit + SHORTLIST_MARGIN
        items: list[CachedItem] = []
        indices: list[int] = []
        avoided_flags: list[bool] = []
        rejected_ids: set[str] = set()
        for batch_indices in split_into_chunks(order, batch_size):
            index_by_id = {pool.item_ids[index]: index for index in batch_indices}
            batch_items = self._load_eligible_items(db, request, index_by_id)
            kept_indices = [index_by_id.pop(item.profile.id) for item in batch_items]
            batch_signals = {name: values[kept_indices] for name, values in pool.signals.items()}
            avoided_flags += self._find_avoided_items(db, request.history, batch_items, batch_signals).tolist()
            items += batch_items
            indices += kept_indices
            rejected_ids.update(index_by_id)
            if avoided_flags.count(False) >= limit + SHORTLIST_MARGIN // 2:
                break
        if not items:
            return ScoringResult([], pool, rejected_ids)
        model_scores = np.maximum(self._compute_model_scores(request, items), MIN_MODEL_SCORE)
        fusion_scores = np.exp(logits[indices] - logits[indices].max())
        scores = demote_scores(model_scores * fusion_scores, np.array(avoided_flags))
        candidates = [
            ScoredCandidate(items[row], float(scores[row]), pool.get_reason(items[row].profile.id), avoided_flags[row])
            for row in np.argsort(-scores, kind="stable")
        ]
        return ScoringResult(candidates, pool, rejected_ids)

    def _load_eligible_items(
        self, db: Connection, request: ScoringRequest, item_ids: Collection[str]
    ) -> list[CachedItem]:
        """Return those of `item_ids` that may be recommended, match the request's filter and suit its user.

        An item is omitted if the user has seen one of its duplicates.
        """
        # The index has every item of the pool, because it has computed their signals.
        eligibility = request.build_eligibility(self._item_cache.get_content_index(db))
        allowed_ids = filter(eligibility.allows_item, item_ids)
        eligible_ids = engagement.find_recommendable_ids(db, request.item_filter, allowed_ids)
        canonical_ids = duplicate_groups.find_duplicates(db, eligible_ids)
        eligible_ids -= {canonical_ids[item_id] for item_id in canonical_ids if item_id in request.seen_ids}
        items = self._item_cache.get_items(db, (item_id for item_id in item_ids if item_id in eligible_ids))
        return [
            item
            for item in items
            if self._users.is_demographic_match(request.user, get_estimates(request.snapshot, item))
        ]

    def _find_avoided_items(
        self, db: Connection, history: UserHistory, items: Sequence[CachedItem], signals: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        if not history.disliked_ids:
            return np.zeros(len(items), bool)
        liked_items = self._item_cache.get_items(db, history.liked_ids)
        return find_avoided_items(items, signals, liked_items, self._item_cache.get_items(db, history.disliked_ids))

    def _compute_model_scores(self, request: ScoringRequest, items: Sequence[CachedItem]) -> np.ndarray:
        """Return the scores of the request's ranker, or with no ranker the engagement scores of the estimates."""
        version = request.versions.ranker
        snapshot = request.snapshot
        weights = request.action_weights or self._workspace.settings.action_weights
        if version.version != STARTER_VERSION:
            return self._get_ranker(version).score_items(
                request.user, items, self._item_cache.vector_versions, weights, snapshot.replay_cutoff
            )
        # An item with no positive engagement score is given the mean of the others, less its negative feedback.
        item_estimates = [get_estimates(snapshot, item) for item in items]
        scores = np.array([engagement.compute_engagement_score(estimates, weights) for estimates in item_estimates])
        factors = [engagement.compute_negative_feedback_factor(estimates, weights) for estimates in item_estimates]
        has_score = scores > 0
        default_score = scores[has_score].mean() if has_score.any() else 1
        return np.where(has_score, scores, default_score * np.array(factors))

    def _get_ranker(self, version: ModelVersion) -> Ranker:
        """Return the ranker of `version`. Loading one beyond `MAX_LOADED_RANKERS` evicts the earliest loaded."""
        version_label = str(version)
        if version_label not in self._rankers_by_version:
            self._rankers_by_version[version_label] = Ranker(self._workspace, version)
            if len(self._rankers_by_version) > MAX_LOADED_RANKERS:
                del self._rankers_by_version[next(iter(self._rankers_by_version))]
        return self._rankers_by_version[version_label]


def _compute_logits(request: ScoringRequest, signals: Mapping[str, np.ndarray]) -> np.ndarray:
    weights = request.versions.fusion.directory.config.get("signal_weights", DEFAULT_WEIGHTS)
    return compute_fusion_logits(signals, weights)


def get_estimates(snapshot: LogSnapshot, item: CachedItem) -> dict[str, float]:
    """Return the estimates of `item`, which in a replay use its rates of that time."""
    if snapshot.past_behaviours is None:
        return item.estimates
    return estimate_measures(snapshot.past_behaviours.get(item.profile.id), item.profile.probe)


def _select_reserved_indices(pool: CandidatePool, order: Sequence[int]) -> list[int]:
    """Return the first `RESERVED_COUNT` indices in `order` that each of `RESERVED_SOURCES` retrieved."""
    reserved_indices = []
    for source in RESERVED_SOURCES:
        reasons = pool.reasons_by_source[source]
        reserved_indices += [index for index in order if pool.item_ids[index] in reasons][:RESERVED_COUNT]
    return reserved_indices
