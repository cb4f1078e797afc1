"""Candidate retrieval: finds a few hundred items for a user, each with the reason for recommending it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
from sqlalchemy import Connection, bindparam, select

from understanding.behaviour.content_index import ContentIndex
from understanding.behaviour.eligibility import Eligibility
from understanding.behaviour.item_cache import CachedItem
from understanding.behaviour.query_cache import QueryCache
from understanding.behaviour.recall_index import RANKING_LENGTH
from understanding.behaviour.signals import UserSignals
from understanding.knowledge.paths import find_paths
from understanding.store import engagement
from understanding.store.facets import normalize_facet_value
from understanding.store.filters import Filter
from understanding.store.schema import facets, mentions, profiles
from understanding.store.staleness import is_fresh

QUERY_ITEM_COUNT = 5
"""How many of the most recently liked items are queries by tag, by graph path and by embedding."""
QUERY_TAG_COUNT = 5
"""How many of the most frequent tags of those items are searched for."""
TAGS_PER_ITEM = 6
"""How many of a liked item's highest-ranked tags are counted."""
START_NODE_COUNT = 3
"""How many of the most frequent graph nodes of those items start a path."""
SALIENT_NODE_COUNT = 3
"""An item is considered to be about its first nodes only."""
MAX_PATH_COUNT = 200
"""How many paths are followed from one node."""
MIN_COSINE_BY_SPACE = {"video": 0.7, "text": 0.45}
"""The minimum cosine at which two items count as similar."""
NEIGHBOURS_PER_QUERY = 25
QUERY_RESULT_LENGTH = 100
"""The number of items that are cached for one tag or graph node."""

COLLABORATIVE_REASONS = {
    "sequence": "often chosen right after what you chose last",
    "neighbours": "often chosen with items that you chose",
    "factors": "liked by people who like what you chose",
}
WINDOW_SOURCES = {
    "trending_10m": ("10m", "trending in the last minutes"),
    "trending_1h": ("1h", "trending in the last hour"),
    "trending_6h": ("6h", "trending in the last hours"),
    "popular_1d": ("1d", "popular today"),
    "popular_7d": ("7d", "popular this week"),
    "popular": ("all", "popular"),
}
"""The counting window and the reason of each source that ranks items by their engagements."""

_TAG_QUERY = engagement.order_by_date(
    select(facets.c.item_id)
    .filter_by(facet="tag", value=bindparam("tag"))
    .join(profiles, profiles.c.item_id == facets.c.item_id)
    .where(is_fresh(bindparam("request_time")))
).limit(QUERY_RESULT_LENGTH)

type Candidate = tuple[str, str]
"""An item id, and the reason that is shown with it."""


@dataclass
class CandidateRetriever:
    """Retrieves the candidates of one request. Of the reasons not to recommend one, it checks only `eligibility`."""

    db: Connection
    content: ContentIndex
    query_cache: QueryCache[Candidate]
    signals: UserSignals
    query_items: Sequence[CachedItem]
    """The user's last `QUERY_ITEM_COUNT` liked items, newest first."""
    excluded_ids: Set[str]
    eligibility: Eligibility
    source_limit: int
    """The maximum number of candidates from each source."""

    def retrieve_candidates(self, well_exposed: int) -> dict[str, dict[str, str]]:
        """Return the reason by item id, best first, for each source. The most specific source comes first.

        An item with fewer than `well_exposed` impressions counts as new.
        """
        candidates_by_source: dict[str, Iterable[Candidate]] = {
            "tags": self._retrieve_by_tag(),
            "graph": self._retrieve_by_graph(),
            "embedding": self._retrieve_by_embedding(),
            **{source: self._retrieve_collaborative(source) for source in COLLABORATIVE_REASONS},
            **{source: self._retrieve_by_window(source) for source in WINDOW_SOURCES},
            "promising": self.query_cache.get_rows("promising", partial(self._query_promising, well_exposed)),
            "well_received": self._retrieve_well_received(),
            "fresh": self._retrieve_fresh(),
        }
        return {
            source: dict(self._select_unseen(candidates, self.source_limit))
            for source, candidates in candidates_by_source.items()
        }

    def retrieve_matching(self, item_filter: Filter, limit: int) -> dict[str, str]:
        """Return the reason by item id for the `limit` most recently changed items that match `item_filter`."""
        id_query = engagement.select_recommendable_ids(item_filter).where(is_fresh(self.eligibility.request_time))
        query = engagement.order_by_recency(id_query)

        def fetch_recent(count: int) -> list[Candidate]:
            return [(item_id, "recent") for item_id in self.db.scalars(query.limit(count))]

        candidates = self.eligibility.fetch_eligible(fetch_recent, limit + len(self.excluded_ids))
        return dict(self._select_unseen(candidates, limit))

    def _select_unseen(self, candidates: Iterable[Candidate], limit: int) -> Iterator[Candidate]:
        unseen_candidates = (candidate for candidate in candidates if candidate[0] not in self.excluded_ids)
        return islice(
            (candidate for candidate in unseen_candidates if self.eligibility.allows_item(candidate[0])), limit
        )

    def _retrieve_by_tag(self) -> Iterator[Candidate]:
        tag_counts = Counter(tag.name for item in self.query_items for tag in item.profile.tags[:TAGS_PER_ITEM])
        for tag, liked_count in tag_counts.most_common(QUERY_TAG_COUNT):
            candidates = self.query_cache.get_rows(("tag", tag), partial(self._query_tag, tag))
            for item_id, reason in self._select_unseen(candidates, self.source_limit // QUERY_TAG_COUNT):
                yield item_id, f"{reason}, like {liked_count} that you chose"

    def _query_tag(self, tag: str) -> Iterator[Candidate]:
        parameters = {"tag": normalize_facet_value(tag), "request_time": self.eligibility.request_time}
        for item_id in self.db.scalars(_TAG_QUERY, parameters).all():
            yield item_id, f"tagged {tag}"

    def _retrieve_by_graph(self) -> Iterator[Candidate]:
        node_counts = Counter(node for item in self.query_items for node in item.profile.nodes[:SALIENT_NODE_COUNT])
        for node, _ in node_counts.most_common(START_NODE_COUNT):
            candidates = self.query_cache.get_rows(("node", node), partial(self._query_graph, node))
            yield from self._select_unseen(candidates, self.source_limit // min(START_NODE_COUNT, len(node_counts)))

    def _query_graph(self, start_node: str) -> Iterator[Candidate]:
        """Yield items about a node that is one or two hops from `start_node`. The reason is the path."""
        paths_by_node = dict(islice(find_paths(self.db, [start_node]), MAX_PATH_COUNT))
        if not paths_by_node:
            return
        query = select(mentions.c.item_id, mentions.c.node).where(
            mentions.c.place < SALIENT_NODE_COUNT, mentions.c.node.in_(paths_by_node)
        )
        rank_by_node = {node: rank for rank, node in enumerate(paths_by_node)}
        rows = self.db.execute(query.limit(QUERY_RESULT_LENGTH)).all()
        for item_id, node in sorted(rows, key=lambda row: rank_by_node[row.node]):
            yield item_id, f"you chose items about {paths_by_node[node]}"

    def _retrieve_by_embedding(self) -> Iterator[Candidate]:
        for space, min_cosine in MIN_COSINE_BY_SPACE.items():
            query_profiles = [item.profile for item in self.query_items if space in item.features.vectors]
            if not query_profiles:
                continue
            query_vectors = self.signals.get_vectors(space, [profile.id for profile in query_profiles])
            limit_per_query = max(NEIGHBOURS_PER_QUERY, self.source_limit // len(query_profiles))
            find_nearest = partial(self.content.find_nearest, space, query_vectors, min_cosine)
            for item_id, query_index in self.eligibility.fetch_eligible(find_nearest, limit_per_query):
                liked_profile = query_profiles[query_index]
                yield item_id, f"like “{liked_profile.headline or liked_profile.id}”, which you chose"

    def _retrieve_collaborative(self, source: str) -> list[Candidate]:
        def fetch_top(count: int) -> list[Candidate]:
            items = self.signals.collaborative_scores[source].select_top_items(count)
            return [
                (item_id, COLLABORATIVE_REASONS[source]) for item_id in self.signals.snapshot.log.get_item_ids(items)
            ]

        return self.eligibility.fetch_eligible(fetch_top, self.source_limit + len(self.excluded_ids))

    def _retrieve_by_window(self, source: str) -> Iterator[Candidate]:
        window_name, reason = WINDOW_SOURCES[source]
        return ((item_id, reason) for item_id, _ in self.signals.snapshot.iter_trending_items(window_name))

    def _query_promising(self, well_exposed: int) -> Iterator[Candidate]:
        id_query = select(profiles.c.item_id).where(is_fresh(self.eligibility.request_time))
        query = engagement.order_by_probe_score(id_query, well_exposed)
        for item_id in self.db.scalars(query.limit(RANKING_LENGTH)).all():
            yield item_id, "new and promising"

    def _retrieve_well_received(self) -> Iterator[Candidate]:
        snapshot = self.signals.snapshot
        for item_index in snapshot.well_received_items:
            yield snapshot.log.item_ids[item_index], "well received"

    def _retrieve_fresh(self) -> list[Candidate]:
        snapshot = self.signals.snapshot
        end_time = np.inf if snapshot.replay_cutoff is None else snapshot.time

        def fetch_newest(count: int) -> list[Candidate]:
            return [(item_id, "new") for item_id in self.content.list_newest_ids(end_time, count)]

        return self.eligibility.fetch_eligible(fetch_newest, self.source_limit + len(self.excluded_ids))
