"""The knowledge graph: the extracted claims, the facts fused from them, and the items that mention each node."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, Row, bindparam, func, select

from understanding.results import Evidence, Fact
from understanding.store import items
from understanding.store.profiles import mark_existing_changed
from understanding.store.schema import claims, duplicate_groups, facts, item_spellings, lexicon, mentions, node_names
from understanding.store.sql import CHUNK_SIZE, insert_rows, select_by_keys, split_into_chunks
from understanding.store.visibility import is_live

CLAIM_BATCH_SIZE = 20_000
CHECKSUM_MODULUS = 1_000_003
"""Reduces each claim id before summing, so that the sum cannot overflow a 64-bit integer."""
_CLAIMS_QUERY = select(*(column for column in claims.c if column.name != "evidence"))

type NodeName = tuple[str, str, str | None]
"""A normalized name, its node, and the node's entity type."""


class Claim(NamedTuple):
    """A triple that one item or one triple file asserts. The fields are columns of `claims`."""

    head: str
    relation: str
    tail: str
    confidence: float
    evidence: str
    item_id: str | None = None
    origin: str = ""
    """The triple file, or empty for a claim from an item."""

    @property
    def id(self) -> int:
        """A 56-bit hash of all fields."""
        return int.from_bytes(hashlib.blake2b(repr(tuple(self)).encode(), digest_size=7).digest())


class FusedFact(NamedTuple):
    """A triple with the combined confidence of its claims. The fields are the columns of `facts`, in order."""

    head: str
    relation: str
    tail: str
    confidence: float
    support: int
    state: str
    claims: str
    """The ids of the strongest claims, separated by spaces."""


def add_claims(db: Connection, new_claims: Iterable[Claim]) -> None:
    """Store the distinct claims in `new_claims`."""
    for batch in split_into_chunks(dict.fromkeys(new_claims), CLAIM_BATCH_SIZE):
        insert_rows(db, claims, [{"claim_id": claim.id, **claim._asdict()} for claim in batch])


def delete_file_claims(db: Connection, origin: str) -> None:
    """Delete the claims of the triple file `origin`."""
    db.execute(claims.delete().where(claims.c.origin == origin))


def list_file_origins(db: Connection) -> list[str]:
    """Return the origin of each triple file that has claims."""
    return list(db.scalars(select(claims.c.origin).where(claims.c.origin > "").distinct()))


def load_file_triples(db: Connection, origin: str) -> set[tuple[str, str, str]]:
    """Return the triples that the file `origin` claims."""
    query = select(claims.c.head, claims.c.relation, claims.c.tail).where(claims.c.origin == origin)
    return {(head, relation, tail) for head, relation, tail in db.execute(query)}


def load_evidence(db: Connection, claim_ids: Iterable[int]) -> dict[int, str]:
    """Return the evidence of each claim in `claim_ids`. That of a file's claim is the file's name and line."""
    return dict(select_by_keys(db, select(claims.c.claim_id, claims.c.evidence), claims.c.claim_id, claim_ids))


def delete_unsupported_facts(db: Connection, item_ids: Collection[str]) -> None:
    """Delete the facts whose only claims come from `item_ids`. The next update rescores the other facts."""
    claim_rows = list(select_by_keys(db, select(claims.c.claim_id, claims.c.head), claims.c.item_id, item_ids))
    if not claim_rows:
        return
    removed_claim_ids = {str(row.claim_id) for row in claim_rows}
    heads = {row.head for row in claim_rows}
    heads.update(row.node for row in select_by_keys(db, select(mentions.c.node), mentions.c.item_id, item_ids))
    for fact in list(select_by_keys(db, select(facts).where(facts.c.claims != ""), facts.c.head, heads)):
        claim_ids = fact.claims.split()
        if removed_claim_ids.issuperset(claim_ids) and fact.support <= len(claim_ids):
            db.execute(facts.delete().filter_by(head=fact.head, relation=fact.relation, tail=fact.tail))


def is_duplicate(item_id_column: ColumnElement) -> ColumnElement[bool]:
    """Return the SQL condition that the item in `item_id_column` is a duplicate, from which nothing is learned."""
    groups = duplicate_groups
    return select(groups).where(groups.c.item_id == item_id_column, groups.c.kept_id != groups.c.item_id).exists()


def _parse_claim(row: Row) -> tuple[int, Claim]:
    return row.claim_id, Claim(row.head, row.relation, row.tail, row.confidence, "", row.item_id, row.origin)


def load_file_claims(db: Connection) -> list[tuple[int, Claim]]:
    """Return (claim id, claim) for each claim of a triple file in id order, with `evidence` left empty."""
    return sorted(map(_parse_claim, db.execute(_CLAIMS_QUERY.where(claims.c.origin > ""))))


def load_item_claims(db: Connection, item_ids: Iterable[str]) -> list[tuple[int, Claim]]:
    """Return (claim id, claim) for each claim of `item_ids`, with `evidence` left empty."""
    return list(map(_parse_claim, select_by_keys(db, _CLAIMS_QUERY, claims.c.item_id, item_ids)))


def stream_item_claims(db: Connection) -> Iterator[tuple[int, Claim]]:
    """Yield (claim id, claim) for each claim of a live canonical item, with `evidence` left empty."""
    query = _CLAIMS_QUERY.where(claims.c.origin == "", is_live(claims.c.item_id), ~is_duplicate(claims.c.item_id))
    yield from map(_parse_claim, db.execute(query, execution_options={"yield_per": CHUNK_SIZE}))


def get_file_claims_token(db: Connection) -> list[int]:
    """Return the count and a checksum of the claims from triple files, as a change token."""
    query = select(func.count(), func.sum(claims.c.claim_id % CHECKSUM_MODULUS)).where(claims.c.origin > "")
    return [int(value or 0) for value in db.execute(query).one()]


def _sync_rows(
    db: Connection, column: Column, keys: Iterable[str], new_rows: Set[tuple[Any, ...]]
) -> set[tuple[Any, ...]]:
    """Make the rows whose `column` is in `keys` equal to `new_rows`. Return the deleted and the inserted rows."""
    table = column.table
    column_names = table.c.keys()
    old_rows = set(map(tuple, select_by_keys(db, select(table), column, keys)))
    if deleted_rows := old_rows - new_rows:
        parameter_names = [f"old_{name}" for name in column_names]
        statement = table.delete().where(*(key == bindparam(f"old_{key.name}") for key in table.primary_key))
        db.execute(statement, [dict(zip(parameter_names, row, strict=True)) for row in deleted_rows])
    insert_rows(db, table, [dict(zip(column_names, row, strict=True)) for row in new_rows - old_rows])
    return old_rows.symmetric_difference(new_rows)


def replace_facts(db: Connection, triples: Collection[tuple[str, str, str]], new_facts: Iterable[FusedFact]) -> None:
    """Delete the facts of `triples`, and insert `new_facts`."""
    if triples:
        names = ("head", "relation", "tail")
        statement = facts.delete().where(*(facts.c[name] == bindparam(name) for name in names))
        db.execute(statement, [dict(zip(names, triple, strict=True)) for triple in triples])
    insert_rows(db, facts, [fact._asdict() for fact in new_facts])


def replace_node_names(db: Connection, nodes: Iterable[str], new_names: Set[NodeName]) -> set[NodeName]:
    """Make `new_names` the only names of `nodes`, and return the deleted and the inserted names."""
    return _sync_rows(db, node_names.c.node, nodes, new_names)


def replace_item_spellings(db: Connection, item_ids: Iterable[str], spellings_by_item: Mapping[str, Set[str]]) -> None:
    """Make `spellings_by_item` the only spellings of `item_ids`."""
    rows = {(spelling, item_id) for item_id, spellings in spellings_by_item.items() for spelling in spellings}
    _sync_rows(db, item_spellings.c.item_id, item_ids, rows)


def replace_mentions(db: Connection, nodes_by_item: Mapping[str, Sequence[str]]) -> None:
    """Replace the mentions of the items in `nodes_by_item`. An item whose nodes differ gets a change."""
    tombstones = items.load_tombstones(db, nodes_by_item)
    mention_rows = {
        (node, item_id, salience_rank)
        for item_id, nodes in nodes_by_item.items()
        if item_id not in tombstones
        for salience_rank, node in enumerate(nodes)
    }
    changed_rows = _sync_rows(db, mentions.c.item_id, nodes_by_item, mention_rows)
    mark_existing_changed(db, {item_id for _, item_id, _ in changed_rows})


def find_nodes(db: Connection, nodes: Iterable[str]) -> set[str]:
    """Return those of `nodes` that are in the graph."""
    return {node for (node,) in select_by_keys(db, select(node_names.c.node), node_names.c.node, nodes)}


def list_nodes_outside_lexicon(db: Connection) -> list[str]:
    """Return the nodes that the lexicon lacks, as it may after an upgrade."""
    is_in_lexicon = select(lexicon).filter_by(node=node_names.c.node).exists()
    return list(db.scalars(select(node_names.c.node).where(~is_in_lexicon).distinct()))


def list_orphaned_spellings(db: Connection) -> list[str]:
    """Return the lexicon's spellings that no item and no node has, such as those of an item's earlier revision."""
    is_in_item = select(item_spellings).filter_by(spelling=lexicon.c.spelling).exists()
    is_in_graph = select(node_names).filter_by(spelling=lexicon.c.spelling).exists()
    return list(db.scalars(select(lexicon.c.spelling).where(~is_in_item, ~is_in_graph)))


def count_nodes_and_facts(db: Connection) -> tuple[int, int, int]:
    """Return the numbers of nodes, of accepted facts, and of the other facts."""
    node_count = db.execute(select(func.count(node_names.c.node.distinct()))).scalar_one()
    accepted_count, fact_count = db.execute(
        select(func.count().filter(facts.c.state == "accepted"), func.count())
    ).one()
    return node_count, accepted_count, fact_count - accepted_count


def list_accepted_triples(db: Connection, relations: Collection[str] | None = None) -> list[tuple[str, str, str]]:
    """Return (head, relation, tail) for each accepted fact, restricted to `relations` if there are any."""
    query = select(facts.c.head, facts.c.relation, facts.c.tail).where(facts.c.state == "accepted")
    if relations:
        query = query.where(facts.c.relation.in_(relations))
    return [(head, relation, tail) for head, relation, tail in db.execute(query)]


def load_item_nodes(db: Connection) -> dict[str, list[str]]:
    """Return the nodes that each live item mentions, with the most salient first."""
    query = select(mentions.c.item_id, mentions.c.node).where(is_live(mentions.c.item_id))
    nodes_by_item: dict[str, list[str]] = {}
    for item_id, node in db.execute(query.order_by(mentions.c.place)):
        nodes_by_item.setdefault(item_id, []).append(node)
    return nodes_by_item


def list_spellings(db: Connection) -> list[tuple[str, str]]:
    """Return (folded spelling, node) for every name of every node."""
    return [(spelling, node) for spelling, node in db.execute(select(node_names.c.spelling, node_names.c.node))]


def list_node_facts(db: Connection, node: str, limit: int, *, include_unaccepted: bool = False) -> list[FusedFact]:
    """Return up to `limit` facts with `node` as head or tail, by descending confidence, with `co_occurs` last."""
    query = select(facts).where((facts.c.head == node) | (facts.c.tail == node))
    if not include_unaccepted:
        query = query.where(facts.c.state == "accepted")
    query = query.order_by(
        facts.c.relation == "co_occurs", facts.c.confidence.desc(), facts.c.head, facts.c.relation, facts.c.tail
    )
    return [FusedFact(*row) for row in db.execute(query.limit(limit))]


def attach_evidence(db: Connection, fused_facts: Sequence[FusedFact]) -> list[Fact]:
    """Return `fused_facts` with the evidence of their claims, omitting a fact whose claims were all taken down."""
    claim_ids = {int(claim_id) for fact in fused_facts for claim_id in fact.claims.split()}
    query = select(claims.c.claim_id, claims.c.item_id, claims.c.evidence).where(is_live(claims.c.item_id))
    evidence_by_claim = {
        str(row.claim_id): Evidence(item_id=row.item_id, text=row.evidence)
        for row in select_by_keys(db, query, claims.c.claim_id, claim_ids)
    }
    supported_facts = []
    for fact in fused_facts:
        evidence = [evidence_by_claim[claim_id] for claim_id in fact.claims.split() if claim_id in evidence_by_claim]
        if evidence or not fact.claims:
            supported_facts.append(Fact.model_validate(fact._asdict() | {"evidence": evidence}))
    return supported_facts
