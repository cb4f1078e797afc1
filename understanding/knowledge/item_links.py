"""Links a batch of items to the graph, and updates the counts, facts, nodes and mentions that depend on them.

An item's earlier contribution is subtracted first, so linking it again is harmless and the order does not matter.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set

from sqlalchemy import Connection

from understanding.knowledge.annotations import AnnotatedItem, load_annotations
from understanding.knowledge.facts import StoredClaim, iter_outdated_pair_triples
from understanding.knowledge.graph_updates import replace_linked_claims, sync_nodes, update_facts
from understanding.knowledge.linking import EntityLinker, LexiconBuilder, TypedName, link_claim
from understanding.knowledge.vocabulary import ALIAS, ITEM_LINK, MAX_NAME_LENGTH, normalize_name
from understanding.store import graph, graph_queue, lexicon, linked_claims, node_counts

MAX_NODES_PER_ITEM = 100

type LinkedNames = Mapping[str, Mapping[str, str]]
"""The node of each linked name, by item id and then by name."""


def link_items(db: Connection, item_ids: Collection[str]) -> None:
    """Bring the graph up to date with `item_ids`, which may be hidden or purged, and remove them from its queue."""
    live_items = load_annotations(db, item_ids)
    canonical_items = [item for item in live_items if not item.is_duplicate]
    claims = graph.load_item_claims(db, [item.item_id for item in canonical_items])
    spellings_by_item = _collect_spellings(live_items, claims)
    graph.replace_item_spellings(db, item_ids, spellings_by_item)
    linker = _load_linker(db, set().union(*spellings_by_item.values()), live_items, claims)
    linked_names = _link_names(db, linker, live_items)

    entity_nodes = {item.item_id: _list_entity_nodes(item, linked_names[item.item_id]) for item in canonical_items}
    count_changes = node_counts.replace_item_nodes(db, item_ids, entity_nodes)
    new_claims = {
        linked_claim
        for claim_id, claim in claims
        for linked_claim in link_claim(claim_id, claim, linker.resolve_nodes, linked_names[claim.item_id or ""])
    }
    old_claims = linked_claims.load_item_claims(db, item_ids)
    replace_linked_claims(db, old_claims, new_claims)
    # A purge deletes facts at once, and the item may have been ingested again with the same claims.
    update_facts(db, {claim.triple for claim in old_claims & new_claims})
    update_facts(db, iter_outdated_pair_triples(db, count_changes))
    sync_nodes(db, {node for node, other_node in count_changes if node and not other_node})

    graph.replace_mentions(db, _collect_item_nodes(db, item_ids, linked_names))
    graph_queue.dequeue_items(db, item_ids)


def _collect_spellings(items: Iterable[AnnotatedItem], claims: Iterable[StoredClaim]) -> dict[str, set[str]]:
    """Return the normalized form of each item's entities, tags and claimed names."""
    names_by_item = {item.item_id: [*dict(item.annotations.names), *item.annotations.tags] for item in items}
    for _, claim in claims:
        names_by_item[claim.item_id or ""] += [claim.head, claim.tail]
    return {
        item_id: {normalize_name(name) for name in names if len(name) <= MAX_NAME_LENGTH}
        for item_id, names in names_by_item.items()
    }


def _load_linker(
    db: Connection, spellings: Set[str], items: Iterable[AnnotatedItem], claims: Iterable[StoredClaim]
) -> EntityLinker:
    """Return a linker for `spellings`. A name that the lexicon lacks is added to it, as `items` spell and type it."""
    entries = lexicon.load_entries(db, spellings)
    new_spellings = spellings - {entry.spelling for entry in entries}
    mentions: list[TypedName] = [name for item in items for name in item.annotations.names]
    mentions += [(name, None) for _, claim in claims for name in (claim.head, claim.tail)]
    new_mentions = Counter(mention for mention in mentions if normalize_name(mention[0]) in new_spellings)
    new_entries = list(LexiconBuilder([], new_mentions, []).iter_entries())
    lexicon.replace_entries(db, [], new_entries)
    return EntityLinker(entries + new_entries)


def _link_names(db: Connection, linker: EntityLinker, items: Iterable[AnnotatedItem]) -> LinkedNames:
    """Link the entities and tags of each item. The files' claims supply the edges that disambiguate an alias."""
    neighbours_by_node = defaultdict(set)
    for claim in linked_claims.load_file_claims_about(db, linker.list_ambiguous_nodes()):
        if claim.relation not in (ALIAS, ITEM_LINK):
            neighbours_by_node[claim.head].add(claim.tail)
            neighbours_by_node[claim.tail].add(claim.head)
    linked_names = {}
    for item in items:
        untyped_tags = [(tag, None) for tag in item.annotations.tags]
        linked_names[item.item_id] = linker.link_names([*item.annotations.names, *untyped_tags], neighbours_by_node)
    return linked_names


def _list_entity_nodes(item: AnnotatedItem, node_by_name: Mapping[str, str]) -> list[str]:
    """Return the distinct nodes of an item's entities, the most salient first."""
    return list(dict.fromkeys(node_by_name[name] for name, _ in item.annotations.names if name in node_by_name))


def _collect_item_nodes(
    db: Connection, item_ids: Collection[str], linked_names: LinkedNames
) -> dict[str, Sequence[str]]:
    """Return each item's nodes: first those that a file links it to, and then those of its entities and tags."""
    nodes_by_item: dict[str, list[str]] = {item_id: [] for item_id in item_ids}
    for claim in sorted(linked_claims.load_head_claims(db, item_ids, ITEM_LINK), key=lambda claim: claim.claim_id):
        nodes_by_item[claim.head].append(claim.tail)
    linked_nodes = {node for node_by_name in linked_names.values() for node in node_by_name.values()}
    graph_nodes = graph.find_nodes(db, linked_nodes)
    for item_id, node_by_name in linked_names.items():
        nodes_by_item[item_id] += [node for node in node_by_name.values() if node in graph_nodes]
    return {item_id: list(dict.fromkeys(nodes))[:MAX_NODES_PER_ITEM] for item_id, nodes in nodes_by_item.items()}
