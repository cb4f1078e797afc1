"""Carries a change of the lexicon, of the linked claims or of the counts to the graph's facts and nodes."""

from collections.abc import Collection, Iterable, Set

from sqlalchemy import Connection, literal, or_, select, union

from content_models.graph.triples import Triple
from understanding.knowledge.facts import MIN_CO_OCCURRENCE_COUNT, ScoringRules, build_scoring_rules, compute_facts
from understanding.knowledge.vocabulary import CO_OCCURS, ITEM_LINK
from understanding.store import graph, graph_queue, key_values, lexicon, linked_claims, node_counts, schema
from understanding.store.lexicon import LexiconEntry
from understanding.store.linked_claims import LinkedClaim
from understanding.store.sql import CHUNK_SIZE, select_by_keys, split_into_chunks
from understanding.store.workspace import Workspace

MIN_NODE_ITEM_COUNT = 2
"""An entity that is in no claim becomes a node if this many items mention it."""
_RULES_KEY = "graph scoring rules"

_CLAIMS = schema.linked_claims
_CLAIMED_NODES_QUERY = select(schema.lexicon.c.node).where(
    or_(
        select(_CLAIMS.c.head).where(_CLAIMS.c.head == schema.lexicon.c.node, _CLAIMS.c.relation != ITEM_LINK).exists(),
        select(_CLAIMS.c.tail).where(_CLAIMS.c.tail == schema.lexicon.c.node).exists(),
    )
)


def replace_lexicon_entries(db: Connection, spellings: Collection[str], new_entries: Collection[LexiconEntry]) -> None:
    """Replace the entries of `spellings`, update their nodes, and queue the items that have these spellings."""
    old_entries = lexicon.load_entries(db, spellings)
    lexicon.replace_entries(db, spellings, new_entries)
    graph_queue.enqueue_by_spellings(db, spellings)
    sync_nodes(db, {entry.node for entry in (*old_entries, *new_entries)})


def replace_linked_claims(db: Connection, old_claims: Set[LinkedClaim], new_claims: Set[LinkedClaim]) -> None:
    """Store `new_claims` in place of `old_claims`, and update the facts and nodes of those that differ."""
    linked_claims.replace_claims(db, old_claims - new_claims, new_claims - old_claims)
    changed_claims = old_claims ^ new_claims
    graph_queue.enqueue_items(db, (claim.head for claim in changed_claims if claim.relation == ITEM_LINK))
    update_facts(db, {claim.triple for claim in changed_claims})
    sync_nodes(db, {name for claim in changed_claims for name in (claim.head, claim.tail)})


def sync_nodes(db: Connection, nodes: Collection[str]) -> None:
    """Add each of `nodes` to the graph or remove it, and queue the items whose mentions that changes.

    A node is in the graph if a claim names it, or if MIN_NODE_ITEM_COUNT items mention it.
    """
    item_counts = node_counts.load_counts(db, [(node, "") for node in nodes])
    graph_nodes = {node for node in nodes if item_counts[node, ""] >= MIN_NODE_ITEM_COUNT}
    claimed_rows = select_by_keys(db, _CLAIMED_NODES_QUERY, schema.lexicon.c.node, set(nodes) - graph_nodes)
    graph_nodes.update(node for (node,) in list(claimed_rows))
    names = {(entry.spelling, entry.node, entry.type) for entry in lexicon.load_node_entries(db, graph_nodes)}
    changed_names = graph.replace_node_names(db, nodes, names)
    graph_queue.enqueue_by_spellings(db, {spelling for spelling, _, _ in changed_names})


def _load_rules(db: Connection) -> ScoringRules | None:
    """Return the rules by which the stored facts were scored, or None if all facts must be computed again."""
    values = key_values.get_value(db, _RULES_KEY)
    return ScoringRules(*values) if values else None


def invalidate_facts(db: Connection) -> None:
    """Make the next call of `apply_scoring_rules` compute every fact. Until then, no fact is updated."""
    key_values.delete_value(db, _RULES_KEY)


def update_facts(db: Connection, triples: Iterable[Triple]) -> None:
    """Compute the facts of `triples` again, and those that compete with them."""
    if rules := _load_rules(db):
        graph.replace_facts(db, *compute_facts(db, triples, rules))


def apply_scoring_rules(workspace: Workspace) -> None:
    """Compute every fact again if the settings or the rounded number of items have changed."""
    with workspace.begin_write() as db:
        rules = build_scoring_rules(db, workspace.settings)
        if rules == _load_rules(db):
            return
        invalidate_facts(db)
    counts = schema.node_counts
    is_frequent_pair = (counts.c.item_count >= MIN_CO_OCCURRENCE_COUNT) & (counts.c.head < counts.c.tail)
    query = union(
        select(*schema.facts.c["head", "relation", "tail"]),
        select(*_CLAIMS.c["head", "relation", "tail"]),
        select(counts.c.head, literal(CO_OCCURS), counts.c.tail).where(is_frequent_pair),
    )
    with workspace.begin_read() as reader:
        for rows in split_into_chunks(reader.execute(query, execution_options={"yield_per": CHUNK_SIZE})):
            with workspace.begin_write() as db:
                graph.replace_facts(db, *compute_facts(db, map(tuple, rows), rules))
    with workspace.begin_write() as db:
        key_values.set_value(db, _RULES_KEY, rules)
