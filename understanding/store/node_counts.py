"""How many canonical items mention each node and each pair of nodes. Each item's nodes are kept, to subtract them."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations

from sqlalchemy import Connection, select

from understanding.store.schema import linked_items, node_counts
from understanding.store.sql import compute_row_key, delete_item_rows, insert_rows, select_by_keys, split_into_chunks

SALIENT_NODE_COUNT = 8
"""Only this many of an item's most salient nodes count as co-occurring."""

type CountKey = tuple[str, str]
"""`(a, b)`, with `a <= b`, counts the items in which both are salient, and `(a, "")` the items that mention `a`."""
ALL_ITEMS_KEY: CountKey = ("", "")

_COUNTS_QUERY = select(node_counts.c.head, node_counts.c.tail, node_counts.c.item_count)


def load_counts(db: Connection, keys: Iterable[CountKey]) -> Counter[CountKey]:
    """Return the counts of `keys`."""
    rows = select_by_keys(db, _COUNTS_QUERY, node_counts.c.pair_key, {compute_row_key(*key) for key in keys})
    return Counter({(head, tail): item_count for head, tail, item_count in rows})


def replace_item_nodes(
    db: Connection, item_ids: Collection[str], nodes_by_item: Mapping[str, Sequence[str]]
) -> dict[CountKey, tuple[int, int]]:
    """Count `nodes_by_item` in place of the stored nodes of `item_ids`. Return each changed count's old and new value.

    An item's nodes are those of its entities, the most salient first.
    """
    differences = Counter(key for nodes in nodes_by_item.values() for key in _iter_keys(nodes))
    for (document,) in select_by_keys(db, select(linked_items.c.nodes), linked_items.c.item_id, item_ids):
        differences.subtract(_iter_keys(json.loads(document)))
    delete_item_rows(db, linked_items, item_ids)
    item_rows = [
        {"item_id": item_id, "nodes": json.dumps(nodes, ensure_ascii=False)} for item_id, nodes in nodes_by_item.items()
    ]
    insert_rows(db, linked_items, item_rows)

    changed_keys = [key for key, difference in differences.items() if difference]
    old_counts = load_counts(db, changed_keys)
    for chunk in split_into_chunks(compute_row_key(*key) for key in old_counts):
        db.execute(node_counts.delete().where(node_counts.c.pair_key.in_(chunk)))
    count_changes = {key: (old_counts[key], old_counts[key] + differences[key]) for key in changed_keys}
    count_rows = [
        {"pair_key": compute_row_key(head, tail), "head": head, "tail": tail, "item_count": new_count}
        for (head, tail), (_, new_count) in count_changes.items()
        if new_count
    ]
    insert_rows(db, node_counts, count_rows)
    return count_changes


def _iter_keys(nodes: Sequence[str]) -> Iterator[CountKey]:
    salient_nodes = sorted(nodes[:SALIENT_NODE_COUNT])
    yield ALL_ITEMS_KEY
    yield from ((node, "") for node in nodes)
    yield from ((node, node) for node in salient_nodes)
    yield from combinations(salient_nodes, 2)


def list_frequent_pairs(db: Connection, nodes: Collection[str], min_count: int) -> set[CountKey]:
    """Return the pairs of two nodes, one of them in `nodes`, that are salient in at least `min_count` items."""
    query = _COUNTS_QUERY.where(node_counts.c.item_count >= min_count, node_counts.c.head < node_counts.c.tail)
    return {
        (row.head, row.tail)
        for column in (node_counts.c.head, node_counts.c.tail)
        for row in select_by_keys(db, query, column, nodes)
    }
