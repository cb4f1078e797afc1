"""Claims whose names have been resolved to nodes. Facts are computed from them."""

from collections.abc import Collection, Iterable, Set
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, select

from understanding.store.schema import linked_claims
from understanding.store.sql import compute_row_key, insert_rows, select_by_keys

TAXONOMY_ORIGIN = "taxonomy"


class LinkedClaim(NamedTuple):
    """A claim about nodes. The fields are columns of `linked_claims`."""

    head: str
    relation: str
    tail: str
    claim_id: int
    """0 for a claim of the taxonomy."""
    confidence: float
    item_id: str | None
    origin: str

    @property
    def triple(self) -> tuple[str, str, str]:
        return self.head, self.relation, self.tail


_CLAIMS_QUERY = select(*linked_claims.c[LinkedClaim._fields])


def _load_claims(
    db: Connection, column: ColumnElement, keys: Iterable[str | int], *conditions: ColumnElement[bool]
) -> set[LinkedClaim]:
    query = _CLAIMS_QUERY.where(*conditions) if conditions else _CLAIMS_QUERY
    return {LinkedClaim(*row) for row in select_by_keys(db, query, column, keys)}


def load_item_claims(db: Connection, item_ids: Iterable[str]) -> set[LinkedClaim]:
    """Return the claims that `item_ids` make."""
    return _load_claims(db, linked_claims.c.item_id, item_ids)


def load_curated_claims(db: Connection) -> set[LinkedClaim]:
    """Return the claims of the triple files and of the taxonomy."""
    return {LinkedClaim(*row) for row in db.execute(_CLAIMS_QUERY.where(linked_claims.c.item_id.is_(None)))}


def load_triple_claims(db: Connection, triples: Iterable[tuple[str, str, str]]) -> set[LinkedClaim]:
    """Return the claims of `triples`."""
    return _load_claims(db, linked_claims.c.triple_key, [compute_row_key(*triple) for triple in triples])


def load_head_claims(db: Connection, heads: Iterable[str], relation: str) -> set[LinkedClaim]:
    """Return the claims of `relation` that have one of `heads`."""
    return _load_claims(db, linked_claims.c.head, heads, linked_claims.c.relation == relation)


def load_tail_claims(db: Connection, tails: Iterable[str], relation: str) -> set[LinkedClaim]:
    """Return the claims of `relation` that have one of `tails`."""
    return _load_claims(db, linked_claims.c.tail, tails, linked_claims.c.relation == relation)


def load_file_claims_about(db: Connection, nodes: Collection[str]) -> set[LinkedClaim]:
    """Return the claims of triple files whose head or tail is in `nodes`."""
    is_from_file = linked_claims.c.origin.not_in(["", TAXONOMY_ORIGIN])
    head_claims = _load_claims(db, linked_claims.c.head, nodes, is_from_file)
    return head_claims | _load_claims(db, linked_claims.c.tail, nodes, is_from_file)


def replace_claims(db: Connection, old_claims: Set[LinkedClaim], new_claims: Set[LinkedClaim]) -> None:
    """Delete the stored `old_claims`, and insert `new_claims`."""
    if old_claims:
        statement = linked_claims.delete().filter_by(triple_key=bindparam("old_key"), claim_id=bindparam("old_id"))
        keys = [{"old_key": compute_row_key(*claim.triple), "old_id": claim.claim_id} for claim in old_claims]
        db.execute(statement, keys)
    rows = [{"triple_key": compute_row_key(*claim.triple), **claim._asdict()} for claim in new_claims]
    insert_rows(db, linked_claims, rows)
