"""Mines frequent tag sets by intersecting item lists (Eclat: Zaki, 2000), and clusters them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from content_models.text.event_periods import Event, EventDetector

MIN_SUPPORT = 3
"""The minimum number of items that have a tag set."""
ITEMS_PER_SUPPORT = 10_000
"""In a large catalogue, the minimum support is the item count divided by this."""
MIN_LIFT = 3
"""A pair's support is at least this multiple of the support that independent tags would have."""
ITEMS_PER_LIFT = 20
"""In a small catalogue, the minimum lift is the item count divided by this."""
MAX_TAG_SETS = 3000
MAX_CLUSTER_DISTANCE = 0.75
"""The cosine distance at which the dendrogram is cut."""
MIN_EVENT_ITEM_FRACTION = 0.5
"""A cluster is part of an event if this fraction of its items have the event's tag and lie within its period."""

type TagSet = tuple[str, ...]
"""Tags in sorted order."""


class TagCluster(NamedTuple):
    """Tag sets that occur on the same items."""

    tags: list[str]
    """Most frequent first."""
    tag_sets: list[TagSet]
    item_indices: set[int]


def find_frequent_tag_sets(item_tags: Sequence[Sequence[str]]) -> dict[TagSet, set[int]]:
    """Map each frequent tag set to the indices of its items in `item_tags`, by descending support.

    The sets are the pairs with enough support and lift, and the triples of such pairs with enough support.
    """
    item_count = len(item_tags)
    min_support = max(MIN_SUPPORT, item_count // ITEMS_PER_SUPPORT)
    min_lift = min(MIN_LIFT, item_count / ITEMS_PER_LIFT)
    items_by_tag = _index_items_by_tag(item_tags)

    items_by_pair = defaultdict(set)
    for item_index, tags in enumerate(item_tags):
        frequent_tags = {tag for tag in tags if len(items_by_tag[tag]) >= min_support}
        for pair in combinations(sorted(frequent_tags), 2):
            items_by_pair[pair].add(item_index)

    items_by_tag_set: dict[TagSet, set[int]] = {}
    for (first_tag, second_tag), item_indices in items_by_pair.items():
        support_at_min_lift = min_lift * len(items_by_tag[first_tag]) * len(items_by_tag[second_tag]) / item_count
        if len(item_indices) >= max(min_support, support_at_min_lift):
            items_by_tag_set[first_tag, second_tag] = item_indices
    items_by_tag_set = _select_top_tag_sets(items_by_tag_set)

    successors_by_tag = defaultdict(list)
    for first_tag, second_tag in sorted(items_by_tag_set):
        successors_by_tag[first_tag].append(second_tag)
    for first_tag, successors in successors_by_tag.items():
        for second_tag, third_tag in combinations(successors, 2):
            if (second_tag, third_tag) not in items_by_tag_set:
                continue
            item_indices = items_by_tag_set[first_tag, second_tag] & items_by_tag[third_tag]
            if len(item_indices) >= min_support:
                items_by_tag_set[first_tag, second_tag, third_tag] = item_indices
    return _select_top_tag_sets(items_by_tag_set)


def _index_items_by_tag(item_tags: Sequence[Sequence[str]]) -> dict[str, set[int]]:
    items_by_tag = defaultdict(set)
    for item_index, tags in enumerate(item_tags):
        for tag in tags:
            items_by_tag[tag].add(item_index)
    return items_by_tag


def _select_top_tag_sets(items_by_tag_set: Mapping[TagSet, set[int]]) -> dict[TagSet, set[int]]:
    ranked_sets = sorted(items_by_tag_set, key=lambda tag_set: (-len(items_by_tag_set[tag_set]), tag_set))
    return {tag_set: items_by_tag_set[tag_set] for tag_set in ranked_sets[:MAX_TAG_SETS]}


def cluster_tags(item_tags: Sequence[Sequence[str]], item_times: Sequence[float]) -> list[TagCluster]:
    """Cluster the frequent tag sets of `item_tags` by the overlap of their items. The largest cluster is first.

    The aspects of one event share few items, so clusters are then joined by event. `item_times` are Unix times.
    """
    items_by_tag_set = find_frequent_tag_sets(item_tags)
    if not items_by_tag_set:
        return []
    cluster_labels = _compute_cluster_labels(list(items_by_tag_set.values()))
    tag_sets_by_label = defaultdict(list)
    for label, tag_set in zip(cluster_labels, items_by_tag_set, strict=True):
        tag_sets_by_label[label].append(tag_set)
    clusters = [_build_cluster(tag_sets, items_by_tag_set) for tag_sets in tag_sets_by_label.values()]
    event_tag_sets = _group_tag_sets_by_event(clusters, item_tags, item_times)
    clusters = [_build_cluster(tag_sets, items_by_tag_set) for tag_sets in event_tag_sets]
    return sorted(clusters, key=lambda cluster: (-len(cluster.item_indices), cluster.tags))


def _group_tag_sets_by_event(
    clusters: Sequence[TagCluster], item_tags: Sequence[Sequence[str]], item_times: Sequence[float]
) -> list[list[TagSet]]:
    """Return the tag sets of each event's clusters, and those of each cluster that is part of no event.

    A cluster is part of only its most significant event, so that a general tag cannot chain two events together.
    """
    items_by_tag = _index_items_by_tag(item_tags)
    detector = EventDetector(item_times)

    @cache
    def find_event(tag: str) -> Event | None:
        return detector.find_event(items_by_tag[tag])

    tag_sets_by_key: defaultdict[str | int, list[TagSet]] = defaultdict(list)
    for cluster_index, cluster in enumerate(clusters):
        min_item_count = MIN_EVENT_ITEM_FRACTION * len(cluster.item_indices)
        tag_counts = Counter(tag for item_index in cluster.item_indices for tag in item_tags[item_index])
        scored_tags = []
        for tag, item_count in tag_counts.items():
            event = find_event(tag) if item_count >= min_item_count else None
            if event and len(event.item_indices & cluster.item_indices) >= min_item_count:
                scored_tags.append((event.log_likelihood_ratio, tag))
        key = max(scored_tags)[1] if scored_tags else cluster_index
        tag_sets_by_key[key] += cluster.tag_sets
    return list(tag_sets_by_key.values())


def _compute_cluster_labels(item_sets: Sequence[set[int]]) -> list[int]:
    """Label each of `item_sets` by average-linkage clustering on their cosine distances."""
    if len(item_sets) == 1:
        return [1]
    supports = np.array([len(item_indices) for item_indices in item_sets])
    row_indices = np.arange(len(item_sets)).repeat(supports)
    column_indices = np.fromiter(chain.from_iterable(item_sets), int)
    incidence = sparse.csr_array((np.ones(supports.sum(), np.float32), (row_indices, column_indices)))
    distances = 1 - (incidence @ incidence.T).toarray() / np.sqrt(supports[:, None] * supports)
    dendrogram = linkage(squareform(distances.clip(0), checks=False), "average")
    return fcluster(dendrogram, MAX_CLUSTER_DISTANCE, "distance").tolist()


def _build_cluster(tag_sets: list[TagSet], items_by_tag_set: Mapping[TagSet, set[int]]) -> TagCluster:
    items_by_tag: defaultdict[str, set[int]] = defaultdict(set)
    for tag_set in tag_sets:
        for tag in tag_set:
            items_by_tag[tag] |= items_by_tag_set[tag_set]
    ranked_tags = sorted(items_by_tag, key=lambda tag: (-len(items_by_tag[tag]), tag))
    return TagCluster(ranked_tags, tag_sets, set().union(*items_by_tag.values()))
