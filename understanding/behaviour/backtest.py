"""Scores the final lists of `recommend` on replayed requests, beside simple baselines."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
import polars as pl
from sqlalchemy import Connection

from content_models.durations import SECONDS_PER_DAY
from understanding.behaviour.archive import open_archive
from understanding.behaviour.backtest_report import BacktestReport, ListMetrics, SourceContribution
from understanding.behaviour.baseline_lists import BASELINE_NAMES, BaselineRecommender
from understanding.behaviour.recall_index import build_snapshot, select_indexed_columns
from understanding.behaviour.recommender import Recommender
from understanding.behaviour.replay import EventReplay, ReplayedRequest, iter_held_out_requests
from understanding.behaviour.scoring import RankingVersions, ScoringRequest, ScoringResult, load_ranking_versions
from understanding.errors import UserError
from understanding.store import engagement
from understanding.store.models import STARTER_VERSION
from understanding.store.workspace import Workspace

SERVED_METHOD = "recommend"
UNTRAINED_METHOD = "recommend, untrained"
DEFAULT_LIMIT = 10
DEFAULT_REQUEST_COUNT = 1000
REPLAYED_FRACTION = 0.1
"""By default, this latest part of the engagements is replayed."""
METRIC_DECIMALS = 4


def compute_ndcg(item_ids: Sequence[str], target_ids: Sequence[str], limit: int) -> float:
    """Return the normalized discounted cumulative gain of a list of up to `limit` items, with binary relevance."""
    discounts = 1 / np.log2(2 + np.arange(limit))
    gain = sum(discount for discount, item_id in zip(discounts, item_ids, strict=False) if item_id in target_ids)
    return float(gain / discounts[: len(target_ids)].sum())


def _compute_share(count: float, total: float) -> float:
    return round(count / total, METRIC_DECIMALS) if total else 0.0


@dataclass
class MethodResults:
    """The lists of one method."""

    ndcgs: list[float] = field(default_factory=list)
    """One for each request."""
    listed_ids: list[str] = field(default_factory=list)
    new_item_count: int = 0

    def compute_metrics(self, eligible_count: int) -> ListMetrics:
        """Return the metrics, for a store with `eligible_count` recommendable items."""
        return ListMetrics(
            hit_rate=_compute_share(int(np.count_nonzero(self.ndcgs)), len(self.ndcgs)),
            ndcg=_compute_share(sum(self.ndcgs), len(self.ndcgs)),
            coverage=_compute_share(len(set(self.listed_ids)), eligible_count),
            new_item_share=_compute_share(self.new_item_count, len(self.listed_ids)),
        )


class Backtest:
    """Serves `requests` with each of `versions_by_method` and with the baselines, and holds the results.

    The stages and the sources are analysed for the first method.
    """

    def __init__(
        self,
        workspace: Workspace,
        requests: Iterable[ReplayedRequest],
        versions_by_method: Mapping[str, RankingVersions],
        limit: int = DEFAULT_LIMIT,
    ) -> None:
        self.results_by_method = {method: MethodResults() for method in (*versions_by_method, *BASELINE_NAMES)}
        self.request_count = 0
        self._limit = limit
        self._versions_by_method = versions_by_method
        self._stage_hit_counts: Counter[str] = Counter()
        self._counts_by_source: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._hit_count = 0
        self._recommender = Recommender(workspace)
        with workspace.begin_read() as db:
            self._eligible_ids = set(db.scalars(engagement.select_recommendable_ids()))
        self._baselines = BaselineRecommender(self._eligible_ids)
        for replayed in requests:
            user = self._recommender.get_user_context(replayed.user_id, None, None, None)
            with self._recommender.begin_request() as db:
                requests_by_method = {
                    method: ScoringRequest(user, replayed.history, replayed.snapshot, versions)
                    for method, versions in versions_by_method.items()
                }
                self._serve_request(db, requests_by_method, replayed.target_ids)

    def _serve_request(
        self, db: Connection, requests_by_method: Mapping[str, ScoringRequest], target_ids: Sequence[str]
    ) -> None:
        self.request_count += 1
        first_request = next(iter(requests_by_method.values()))
        snapshot = first_request.snapshot
        signals = self._recommender.scorer.build_signals(db, first_request)
        is_existing = signals.get_creation_times(target_ids) < (snapshot.time if snapshot.replay_cutoff else np.inf)
        existing_ids = np.array(target_ids)[is_existing].tolist()
        self._stage_hit_counts["in the store"] += not self._eligible_ids.isdisjoint(existing_ids)
        eligibility = first_request.build_eligibility(self._recommender.item_cache.get_content_index(db))
        lists_by_method = self._baselines.build_lists(snapshot, first_request.history, eligibility, self._limit)
        for method, request in requests_by_method.items():
            selected, result = self._recommender.build_list(db, request, self._limit)
            lists_by_method[method] = [candidate.item.profile.id for candidate in selected]
            if request is first_request:
                self._count_contributions(result, lists_by_method[method], set(target_ids))
        for method, item_ids in lists_by_method.items():
            results = self.results_by_method[method]
            results.ndcgs.append(compute_ndcg(item_ids, target_ids, self._limit))
            results.listed_ids += item_ids
            ages_s = snapshot.time - signals.get_creation_times(item_ids)
            results.new_item_count += int((ages_s < SECONDS_PER_DAY).sum())

    def _count_contributions(self, result: ScoringResult, listed_ids: Sequence[str], target_ids: set[str]) -> None:
        retrieved_ids = target_ids.intersection(result.pool.item_ids)
        shortlisted_ids = [candidate.item.profile.id for candidate in result.candidates]
        ids_by_stage = {
            "recall": retrieved_ids,
            "filters": (retrieved_ids & self._eligible_ids) - result.rejected_ids,
            "shortlist": shortlisted_ids,
            "ranking": shortlisted_ids[: self._limit],
            "final list": listed_ids,
        }
        for stage, item_ids in ids_by_stage.items():
            self._stage_hit_counts[stage] += not target_ids.isdisjoint(item_ids)
        hit_ids = target_ids.intersection(listed_ids)
        self._hit_count += len(hit_ids)
        reasons_by_source = result.pool.reasons_by_source
        exclusive_ids = [
            item_id for item_id in hit_ids if sum(item_id in reasons for reasons in reasons_by_source.values()) == 1
        ]
        for source, reasons in reasons_by_source.items():
            self._counts_by_source[source].update(
                recalled=int(not retrieved_ids.isdisjoint(reasons)),
                listed=len(reasons.keys() & listed_ids),
                hits=len(reasons.keys() & hit_ids),
                exclusive_hits=len(reasons.keys() & exclusive_ids),
            )

    def get_best_baseline(self) -> str:
        """Return the name of the baseline with the highest NDCG."""
        return max(BASELINE_NAMES, key=lambda name: sum(self.results_by_method[name].ndcgs))

    def compute_metrics(self, method: str) -> ListMetrics:
        """Return the metrics of the lists of `method`."""
        return self.results_by_method[method].compute_metrics(len(self._eligible_ids))

    def build_report(self, start_time: float | None) -> BacktestReport:
        """Return the report of a replay from `start_time`, or of held-out events if that is None."""
        if not self.request_count:
            raise UserError("There is nothing to backtest: no identified user engaged with an unseen item")
        method, versions = next(iter(self._versions_by_method.items()))
        trained_versions = [version for version in versions if version.version != STARTER_VERSION]
        listed_count = len(self.results_by_method[method].listed_ids)
        return BacktestReport(
            request_count=self.request_count,
            limit=self._limit,
            start=None if start_time is None else datetime.fromtimestamp(start_time, UTC),
            models=list(map(str, trained_versions)),
            methods={name: self.compute_metrics(name) for name in self.results_by_method},
            stages={
                stage: _compute_share(count, self.request_count) for stage, count in self._stage_hit_counts.items()
            },
            sources={
                source: SourceContribution(
                    recall=_compute_share(counts["recalled"], self.request_count),
                    list_share=_compute_share(counts["listed"], listed_count),
                    hit_share=_compute_share(counts["hits"], self._hit_count),
                    exclusive_hit_share=_compute_share(counts["exclusive_hits"], self._hit_count),
                )
                for source, counts in self._counts_by_source.items()
            },
            warnings=[
                f"{version} was trained on replayed events, so the row `{method}` may be too high; "
                f"start the replay after {datetime.fromtimestamp(end_time, UTC):%Y-%m-%dT%H:%M:%SZ} to avoid that"
                for version in trained_versions
                if (end_time := version.directory.config.get("learned_from", {}).get("until"))
                and start_time is not None
                and end_time >= start_time
            ],
        )


def _load_versions_by_method(workspace: Workspace) -> dict[str, RankingVersions]:
    with workspace.begin_read() as db:
        active_versions = load_ranking_versions(db, workspace.settings)
        untrained_versions = load_ranking_versions(db, workspace.settings, STARTER_VERSION, STARTER_VERSION)
    if active_versions.label is None:
        return {SERVED_METHOD: active_versions}
    return {SERVED_METHOD: active_versions, UNTRAINED_METHOD: untrained_versions}


def backtest_stored_events(
    workspace: Workspace, start_time: float | None, limit: int, request_count: int
) -> BacktestReport:
    """Replay the stored events from `start_time`, by default the latest `REPLAYED_FRACTION` of the engagements."""
    replay = EventReplay.from_archive(open_archive(workspace))
    index = replay.log.index
    if not len(index.engagement_rows):
        raise UserError("A backtest needs events with a positive action; load some with `understanding events FILE`")
    if start_time is None:
        first_row = index.engagement_rows[int((1 - REPLAYED_FRACTION) * len(index.engagement_rows))]
        start_time = float(index.times[first_row])
    requests = replay.iter_requests(start_time, np.inf, request_count)
    return Backtest(workspace, requests, _load_versions_by_method(workspace), limit).build_report(start_time)


def backtest_held_out_events(
    workspace: Workspace,
    impressions: pl.DataFrame,
    limit: int,
    request_count: int,
    versions: RankingVersions | None = None,
) -> BacktestReport:
    """Score today's lists against `impressions` that the store does not have. `versions` replace the active ones."""
    events = select_indexed_columns(impressions.lazy()).collect()
    requests = iter_held_out_requests(build_snapshot(open_archive(workspace)), events, request_count)
    versions_by_method = {SERVED_METHOD: versions} if versions else _load_versions_by_method(workspace)
    return Backtest(workspace, requests, versions_by_method, limit).build_report(None)
