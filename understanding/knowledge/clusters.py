"""Builds the tag clusters: groups of co-occurring tags. A cluster's id is the MD5 hash of its title."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

from content_models.text.tag_clusters import MIN_SUPPORT, TagCluster, cluster_tags
from understanding.knowledge.annotations import (
    AnnotatedItem,
    build_fit_record,
    get_annotation_progress,
    is_rebuild_due,
    list_changed_ids,
    load_annotations,
    load_newest_annotations,
)
from understanding.knowledge.families import replace_all_memberships
from understanding.knowledge.ontology import Ontology
from understanding.knowledge.vocabulary import HYPERNYM_RELATIONS, normalize_name
from understanding.results import Topic
from understanding.store import graph, topics
from understanding.store.sql import compute_row_key, split_into_chunks
from understanding.store.workspace import Workspace

MAX_ITEMS = 200_000
"""Only this many of the newest items are clustered."""
CORE_TAG_COUNT = 8
"""How many of a cluster's most frequent tags determine its title and its identity."""
TITLE_TAG_COUNT = 2
MIN_CORE_JACCARD = 0.5
"""A cluster keeps the title of a previous cluster if their core tags have at least this Jaccard similarity."""
HYPERNYM_DEPTH_DECAY = 0.6
"""A tag's vote for a hypernym is multiplied by this factor for each step between them."""
TAG_RANK_SCALE = 4
"""The tag at this rank has half the vote of the first."""
CATEGORY_DEPTH_DECAY = 0.7
"""An item's vote for a category is multiplied by this factor for each level above its leaf category."""
TAG_SET_SIZES = (2, 3)
FAMILY = "cluster"
SNAPSHOT_NAME = "clusters"

type TagSet = tuple[str, ...]


def update_clusters(workspace: Workspace, *, refit: bool = False) -> str:
    """Rebuild the clusters if that is due or `refit` is set, or else assign the changed items. Return a summary."""
    with workspace.begin_read() as db:
        state = topics.load_snapshot_state(db, SNAPSHOT_NAME)
        is_due = refit or "tag_sets" not in state or is_rebuild_due(db, state["fitted"])
    return _rebuild_clusters(workspace) if is_due else _assign_changed_items(workspace, state)


def _rebuild_clusters(workspace: Workspace) -> str:
    with workspace.begin_read() as db:
        progress = get_annotation_progress(db)
        annotated_items = load_newest_annotations(db, MAX_ITEMS)
        previous_clusters = topics.load_family_topics(db, FAMILY)
        ontology = Ontology(graph.list_accepted_triples(db, HYPERNYM_RELATIONS))
    canonical_items = [item for item in annotated_items if not item.is_duplicate]
    clusters_by_id, cluster_id_by_tag_set = _build_clusters(canonical_items, previous_clusters, ontology)
    memberships = {}
    for item in annotated_items:
        if scores := _score_memberships(item.annotations.tags, clusters_by_id, cluster_id_by_tag_set.get):
            memberships[item.item_id] = scores
    state = {
        "fitted": build_fit_record(progress),
        "serial": progress["serial"],
        "tag_sets": {_hash_tag_set(tag_set): cluster_id for tag_set, cluster_id in cluster_id_by_tag_set.items()},
    }
    with workspace.begin_write() as db:
        topics.replace_topics(db, FAMILY, list(clusters_by_id.values()))
        replace_all_memberships(db, FAMILY, memberships)
        topics.save_snapshot(db, SNAPSHOT_NAME, state)
    if not clusters_by_id:
        return f"Tag clusters: none, since no two tags go together in {MIN_SUPPORT} items"
    return f"Tag clusters: {len(clusters_by_id):,}, which hold {len(memberships):,} items"


def _assign_changed_items(workspace: Workspace, state: Mapping[str, Any]) -> str:
    """Replace the memberships of the items that have changed after the `serial` in `state`."""
    with workspace.begin_read() as db:
        serial = get_annotation_progress(db)["serial"]
        changed_ids = list_changed_ids(db, state["serial"])
        if not changed_ids:
            return "Tag clusters: they are up to date"
        clusters_by_id = {cluster.id: cluster for cluster in topics.load_family_topics(db, FAMILY)}

    def find_cluster_id(tag_set: TagSet) -> str | None:
        return state["tag_sets"].get(_hash_tag_set(tag_set))

    for item_ids in split_into_chunks(changed_ids):
        memberships: dict[str, dict[str, float]] = {item_id: {} for item_id in item_ids}
        with workspace.begin_write() as db:
            for item in load_annotations(db, item_ids):
                memberships[item.item_id] = _score_memberships(item.annotations.tags, clusters_by_id, find_cluster_id)
            topics.replace_memberships(db, FAMILY, memberships)
    with workspace.begin_write() as db:
        topics.save_snapshot(db, SNAPSHOT_NAME, {**state, "serial": serial})
    return f"Tag clusters: {len(changed_ids):,} new or changed items were assigned"


def _hash_tag_set(tag_set: TagSet) -> str:
    """Return the key of `tag_set` in the snapshot, which then holds no tag that a purge would have to erase."""
    return str(compute_row_key(*tag_set))


def _build_clusters(
    items: Sequence[AnnotatedItem], previous_clusters: Iterable[Topic], ontology: Ontology
) -> tuple[dict[str, Topic], dict[TagSet, str]]:
    """Return the clusters by id, and the cluster id of each frequent tag set. Clusters with one title are merged."""
    previous_clusters_by_tag = defaultdict(list)
    for previous_cluster in previous_clusters:
        for tag in previous_cluster.words[:TITLE_TAG_COUNT]:
            previous_clusters_by_tag[tag].append(previous_cluster)
    item_tags = [[normalize_name(tag) for tag in item.annotations.tags] for item in items]
    clusters_by_id: dict[str, Topic] = {}
    cluster_id_by_tag_set: dict[TagSet, str] = {}
    for cluster in cluster_tags(item_tags, [item.published_at for item in items]):
        title = _find_previous_title(cluster, previous_clusters_by_tag)
        if not title:
            category_paths = [items[index].annotations.category for index in cluster.item_indices]
            title = _generate_title(cluster.tags, category_paths, ontology)
        cluster_id = hashlib.md5(title.encode(), usedforsecurity=False).hexdigest()
        topic = clusters_by_id.setdefault(cluster_id, Topic(id=cluster_id, kind="cluster", title=title, words=[]))
        topic.words = list(dict.fromkeys(topic.words + cluster.tags))
        cluster_id_by_tag_set |= dict.fromkeys(cluster.tag_sets, cluster_id)
    return clusters_by_id, cluster_id_by_tag_set


def _find_previous_title(cluster: TagCluster, previous_clusters_by_tag: Mapping[str, Sequence[Topic]]) -> str | None:
    """Return the title of the previous cluster most similar to `cluster`, if it reaches `MIN_CORE_JACCARD`."""
    core_tags = set(cluster.tags[:CORE_TAG_COUNT])
    scored_titles = []
    for tag in core_tags:
        for previous_cluster in previous_clusters_by_tag.get(tag, ()):
            previous_core_tags = set(previous_cluster.words[:CORE_TAG_COUNT])
            jaccard = len(core_tags & previous_core_tags) / len(core_tags | previous_core_tags)
            scored_titles.append((jaccard, previous_cluster.title))
    best_jaccard, best_title = max(scored_titles, default=(0, ""))
    return best_title if best_jaccard >= MIN_CORE_JACCARD else None


def _generate_title(tags: Sequence[str], category_paths: Sequence[Sequence[str]], ontology: Ontology) -> str:
    """Return "HYPERNYM: TAG, TAG" for a cluster with `tags`, most frequent first.

    The hypernym wins a vote of the core tags' ancestors in `ontology` and the items' `category_paths`.
    """
    votes: defaultdict[str, float] = defaultdict(float)
    for rank, tag in enumerate(tags[:CORE_TAG_COUNT]):
        for name, depth in ontology.find_hypernyms(tag).items():
            votes[name] += HYPERNYM_DEPTH_DECAY**depth / (1 + rank / TAG_RANK_SCALE)
    for category_path in category_paths:
        for depth, name in enumerate(reversed(category_path)):
            votes[name] += CATEGORY_DEPTH_DECAY**depth / len(category_paths)
    hypernym = min(votes, key=lambda name: (-votes[name], name), default="")
    title_tags = [tag for tag in tags if tag != normalize_name(hypernym)][:TITLE_TAG_COUNT]
    tag_list = ", ".join(sorted(title_tags))
    return f"{hypernym}: {tag_list}" if hypernym else tag_list


def _score_memberships(
    item_tags: Iterable[str], clusters_by_id: Mapping[str, Topic], find_cluster_id: Callable[[TagSet], str | None]
) -> dict[str, float]:
    """Return, for each cluster that has a tag set within `item_tags`, the fraction of these tags that it contains."""
    tags = sorted({normalize_name(tag) for tag in item_tags})
    tag_sets = (tag_set for size in TAG_SET_SIZES for tag_set in combinations(tags, size))
    scores = {}
    for cluster_id in clusters_by_id.keys() & map(find_cluster_id, tag_sets):
        shared_tags = set(clusters_by_id[cluster_id].words).intersection(tags)
        scores[cluster_id] = round(len(shared_tags) / len(tags), 2)
    return scores
