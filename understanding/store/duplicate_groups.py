"""Groups of duplicate items: the connected components of the duplicate edges. See `group_leaders` for their leaders."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple, Protocol

from sqlalchemy import Connection, Row, select

from understanding.store import duplicate_decisions, profiles
from understanding.store.group_leaders import GroupLeaders, choose_leaders, load_ranked_members
from understanding.store.schema import duplicate_edges, duplicate_groups, duplicate_keys
from understanding.store.sql import (
    delete_item_rows,
    insert_rows,
    replace_item_rows,
    select_by_keys,
    split_into_chunks,
)

MAX_ITEMS_PER_KEY = 100
"""A hash key that this many items have does not discriminate, and indexes no further items."""
MAX_CANDIDATES = 24
"""The number of items, by count of shared keys, that a new item is compared with."""
MAX_EDGES_PER_GROUP = 4
"""A new item is compared with no further members of a group once it has matched this many."""
RECHECKED_MEMBER_COUNT = 5
"""The number of members from each of two disconnected parts of a group that are compared before it is split."""
MAX_IMMEDIATE_REWRITES = 32
"""When new items change the leaders of more duplicates than this, `add_items` leaves their profiles stale."""
_MEMBERS_QUERY = select(duplicate_groups.c.item_id, duplicate_groups.c.kept_id, duplicate_groups.c.original_id)
_DUPLICATES_QUERY = select(duplicate_groups.c.item_id, duplicate_groups.c.kept_id).where(
    duplicate_groups.c.kept_id != duplicate_groups.c.item_id
)


class IndexEntry(NamedTuple):
    """The hash keys by which an item is found, and the values by which it is ordered in its group."""

    key_sets: Sequence[Sequence[int]]
    """Each gives candidates of its own, so that many picture keys do not outvote a few text keys."""
    rank: Sequence[float]
    first_seen_at: float


class ItemComparer(Protocol):
    """Reads the stored signatures of items."""

    def is_duplicate(self, item_id: str, other_id: str) -> bool: ...

    def load_keys(self, item_id: str) -> Sequence[int]: ...


def add_items(db: Connection, new_items: Mapping[str, IndexEntry], comparer: ItemComparer) -> set[str]:
    """Index `new_items`, and merge each into the groups of its duplicates, unless an editor has separated them.

    Return the ids whose profiles the caller must rebuild: duplicates that still name their previous leaders.
    Deferring that keeps the profile history linear when every batch brings a better member of a large group.
    """
    all_keys = {key for entry in new_items.values() for keys in entry.key_sets for key in keys}
    item_ids_by_key: defaultdict[int, list[str]] = defaultdict(list)
    for key, item_id in select_by_keys(db, select(duplicate_keys), duplicate_keys.c.key, all_keys):
        item_ids_by_key[key].append(item_id)
    group_rows = [
        {"item_id": item_id, "rank": json.dumps(entry.rank), "kept_id": item_id, "first_seen_at": entry.first_seen_at}
        for item_id, entry in new_items.items()
    ]
    insert_rows(db, duplicate_groups, group_rows)

    # A union-find forest. Its roots are new items and the canonical items from before this call.
    indexed_ids = set().union(*item_ids_by_key.values())
    parent_ids = get_canonical_ids(db, indexed_ids)
    distinct_pairs = duplicate_decisions.load_distinct_pairs(db, {*new_items, *indexed_ids, *parent_ids.values()})
    parent_ids |= get_canonical_ids(db, {item_id for pair in distinct_pairs for item_id in pair})
    key_rows = []
    edge_rows = []
    for item_id, entry in new_items.items():
        candidate_ids = [other_id for keys in entry.key_sets for other_id in _find_candidate_ids(keys, item_ids_by_key)]
        edge_counts: Counter[str] = Counter()
        for other_id in dict.fromkeys(candidate_ids):
            root_id = _find_root_id(parent_ids, other_id)
            if edge_counts[root_id] >= MAX_EDGES_PER_GROUP or not comparer.is_duplicate(item_id, other_id):
                continue
            merged_ids = {item_id, root_id, *edge_counts}
            if not any({_find_root_id(parent_ids, end_id) for end_id in pair} <= merged_ids for pair in distinct_pairs):
                edge_counts[root_id] += 1
                edge_rows.append({"item_id": item_id, "other_id": other_id})
        if edge_counts:
            merged_root_id, *other_root_ids = edge_counts
            parent_ids |= dict.fromkeys([item_id, *other_root_ids], merged_root_id)
        for key in set().union(*entry.key_sets):
            if len(item_ids_by_key[key]) < MAX_ITEMS_PER_KEY:
                item_ids_by_key[key].append(item_id)
                key_rows.append({"key": key, "item_id": item_id})
    insert_rows(db, duplicate_keys, key_rows)
    insert_rows(db, duplicate_edges, edge_rows)

    linked_ids = {item_id for row in edge_rows for item_id in row.values()}
    leaders_by_root = defaultdict(set)
    for row in _load_item_rows(db, linked_ids):
        leaders_by_root[_find_root_id(parent_ids, row.kept_id)].add(GroupLeaders(row.kept_id, row.original_id))
    stale_ids: set[str] = set()
    for old_leaders in leaders_by_root.values():
        stale_ids |= _merge_groups(db, old_leaders)
    return stale_ids


def remove_items(db: Connection, item_ids: Iterable[str]) -> set[str]:
    """Remove items, and return the previous canonical ids of the groups that remain. Pass those to `split_groups`."""
    removed_rows = _load_item_rows(db, item_ids)
    if not removed_rows:
        return set()
    removed_ids = {row.item_id for row in removed_rows}
    for table in (duplicate_groups, duplicate_keys, duplicate_edges):
        delete_item_rows(db, table, removed_ids)
    for chunk in split_into_chunks(removed_ids):
        db.execute(duplicate_edges.delete().where(duplicate_edges.c.other_id.in_(chunk)))
    return {row.kept_id for row in _load_member_rows(db, {row.kept_id for row in removed_rows})}


def list_canonical_ids(db: Connection) -> list[str]:
    """Return the canonical id of every group that has more than one member."""
    query = select(duplicate_groups.c.kept_id).where(duplicate_groups.c.kept_id != duplicate_groups.c.item_id)
    return list(db.scalars(query.distinct()))


def verify_group(db: Connection, canonical_id: str, comparer: ItemComparer) -> None:
    """Compare the linked members of a group again, and split it where they are not duplicates."""
    member_ids = [row.item_id for row in _load_member_rows(db, [canonical_id])]
    for item_id, other_id in select_by_keys(db, select(duplicate_edges), duplicate_edges.c.item_id, member_ids):
        if not comparer.is_duplicate(item_id, other_id):
            db.execute(duplicate_edges.delete().filter_by(item_id=item_id, other_id=other_id))
    split_groups(db, [canonical_id], comparer)


def split_groups(db: Connection, canonical_ids: Iterable[str], comparer: ItemComparer) -> None:
    """Divide the groups of `canonical_ids`, which have lost edges, into the parts that are still duplicates."""
    for old_leaders, remaining_ids in _load_groups(db, canonical_ids).items():
        for member_ids in _reconnect_components(db, _find_connected_components(db, remaining_ids), comparer):
            canonical_id = _update_leaders(db, member_ids, old_leaders).canonical_id
            # The removed items may have been the only members that were indexed, because of MAX_ITEMS_PER_KEY.
            key_rows = [{"key": key, "item_id": canonical_id} for key in set(comparer.load_keys(canonical_id))]
            replace_item_rows(db, duplicate_keys, key_rows)


def choose_canonical_items(db: Connection, item_ids: Iterable[str]) -> None:
    """Choose the leaders of each group of `item_ids` again, after the visibility of those items changed."""
    canonical_ids = {row.kept_id for row in _load_item_rows(db, item_ids)}
    for old_leaders, member_ids in _load_groups(db, canonical_ids).items():
        if len(member_ids) > 1:
            _update_leaders(db, member_ids, old_leaders)


def load_leaders(db: Connection, item_ids: Iterable[str]) -> dict[str, GroupLeaders]:
    """Return the leaders of the group of each of `item_ids` that is indexed."""
    return {row.item_id: GroupLeaders(row.kept_id, row.original_id) for row in _load_item_rows(db, item_ids)}


def get_canonical_ids(db: Connection, item_ids: Iterable[str]) -> dict[str, str]:
    """Return the canonical id of each of `item_ids` that is a duplicate of another item."""
    return dict(select_by_keys(db, _DUPLICATES_QUERY, duplicate_groups.c.item_id, item_ids))


def find_duplicates(db: Connection, canonical_ids: Iterable[str]) -> dict[str, str]:
    """Return the canonical id of each item that is a duplicate of one of `canonical_ids`."""
    return dict(select_by_keys(db, _DUPLICATES_QUERY, duplicate_groups.c.kept_id, canonical_ids))


def get_group_members(db: Connection, item_id: str, *, include_hidden: bool = False) -> list[str]:
    """Return the ids in the group of `item_id` in rank order, so that the canonical item is first.

    Hidden members are omitted unless `include_hidden`. If that leaves none, the result is `item_id` alone.
    """
    canonical_id = get_canonical_ids(db, [item_id]).get(item_id, item_id)
    members = load_ranked_members(db, [row.item_id for row in _load_member_rows(db, [canonical_id])])
    member_ids = [member.item_id for member in members if include_hidden or member.is_visible]
    return sorted(member_ids, key=lambda member_id: member_id != canonical_id) or [item_id]


def _find_candidate_ids(keys: Sequence[int], item_ids_by_key: Mapping[int, list[str]]) -> list[str]:
    """Return the `MAX_CANDIDATES` items that have most of `keys`."""
    shared_key_counts = Counter(item_id for key in set(keys) for item_id in item_ids_by_key[key])
    return sorted(shared_key_counts, key=lambda item_id: (-shared_key_counts[item_id], item_id))[:MAX_CANDIDATES]


def _load_item_rows(db: Connection, item_ids: Iterable[str]) -> list[Row]:
    return list(select_by_keys(db, _MEMBERS_QUERY, duplicate_groups.c.item_id, item_ids))


def _load_member_rows(db: Connection, canonical_ids: Iterable[str]) -> list[Row]:
    return list(select_by_keys(db, _MEMBERS_QUERY, duplicate_groups.c.kept_id, canonical_ids))


def _load_groups(db: Connection, canonical_ids: Iterable[str]) -> dict[GroupLeaders, set[str]]:
    """Return the member ids of the groups of `canonical_ids`, by their stored leaders."""
    groups = defaultdict(set)
    for row in _load_member_rows(db, canonical_ids):
        groups[GroupLeaders(row.kept_id, row.original_id)].add(row.item_id)
    return groups


def _find_connected_components(db: Connection, item_ids: set[str]) -> Iterator[list[str]]:
    """Yield the connected components of `item_ids` under the stored edges, by breadth-first search."""
    neighbours = defaultdict(list)
    for item_id, other_id in select_by_keys(db, select(duplicate_edges), duplicate_edges.c.item_id, item_ids):
        neighbours[item_id].append(other_id)
        neighbours[other_id].append(item_id)
    unvisited_ids = set(item_ids)
    for start_id in sorted(item_ids):
        if start_id not in unvisited_ids:
            continue
        unvisited_ids.remove(start_id)
        component = [start_id]
        for member_id in component:  # The list grows while it is iterated.
            reached_ids = unvisited_ids.intersection(neighbours[member_id])
            component += sorted(reached_ids)
            unvisited_ids -= reached_ids
        yield component


def _reconnect_components(db: Connection, components: Iterable[list[str]], comparer: ItemComparer) -> list[list[str]]:
    """Join those of `components` that have duplicates in each other, store the new edges, and return the groups.

    Most pairs in a large group were never compared, so the lack of an edge does not show that two items differ.
    """
    groups: list[list[str]] = []
    edge_rows = []
    for component in sorted(components, key=lambda member_ids: (-len(member_ids), min(member_ids))):
        checked_ids = component[:RECHECKED_MEMBER_COUNT]
        matched_groups = []
        for group in groups[:MAX_CANDIDATES]:
            pairs = product(checked_ids, reversed(group[-RECHECKED_MEMBER_COUNT:]))
            if pair := next((pair for pair in pairs if comparer.is_duplicate(*pair)), None):
                edge_rows.append({"item_id": pair[0], "other_id": pair[1]})
                matched_groups.append(group)
        if not matched_groups:
            groups.append(component)
            continue
        merged_group, *other_groups = matched_groups
        for group in other_groups:
            groups.remove(group)
            merged_group += group
        merged_group += component
    insert_rows(db, duplicate_edges, edge_rows)
    return groups


def _find_root_id(parent_ids: dict[str, str], item_id: str) -> str:
    while item_id in parent_ids:
        item_id = parent_ids[item_id]
    return item_id


def _merge_groups(db: Connection, old_leaders: set[GroupLeaders]) -> set[str]:
    """Merge the groups that have `old_leaders`, and return the members whose profiles were not rewritten."""
    leader_ids = {item_id for leaders in old_leaders for item_id in leaders if item_id}
    new_leaders = choose_leaders(db, leader_ids)
    changed_rows = _load_member_rows(db, {leaders.canonical_id for leaders in old_leaders - {new_leaders}})
    changed_ids = {row.item_id for row in changed_rows}
    follower_ids = changed_ids - leader_ids
    stale_ids = follower_ids if len(follower_ids) > MAX_IMMEDIATE_REWRITES else set()
    _save_leaders(db, changed_ids, new_leaders, stale_ids)
    return stale_ids


def _update_leaders(db: Connection, member_ids: Collection[str], old_leaders: GroupLeaders) -> GroupLeaders:
    """Choose and return the leaders of the group `member_ids`, and store them unless they are `old_leaders`."""
    new_leaders = choose_leaders(db, member_ids)
    if new_leaders != old_leaders:
        _save_leaders(db, set(member_ids), new_leaders, stale_ids=set())
    return new_leaders


def _save_leaders(db: Connection, item_ids: set[str], leaders: GroupLeaders, stale_ids: set[str]) -> None:
    """Store `leaders` for `item_ids`, and in the profiles of those that are not in `stale_ids`."""
    statement = duplicate_groups.update().values(kept_id=leaders.canonical_id, original_id=leaders.original_id)
    for chunk in split_into_chunks(item_ids):
        db.execute(statement.where(duplicate_groups.c.item_id.in_(chunk)))
    for chunk in split_into_chunks(item_ids - stale_ids):
        profiles.update_profiles(db, chunk, leaders.publish)
