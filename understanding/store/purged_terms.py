"""The words and names of purged items, kept only until they have been erased from the topics and the graph."""

import json
from collections.abc import Collection, Iterable
from typing import Literal

from sqlalchemy import Connection, select

from understanding.store.schema import claims, item_annotations, purged_terms
from understanding.store.sql import insert_rows, select_by_keys, split_into_chunks

TermKind = Literal["word", "name"]
MAX_TERM_LENGTH = 500
"""PostgreSQL limits the size of an index entry. No name in the graph is as long."""


def list_names(annotation_document: str) -> list[str]:
    """Return the tags and entity names in an `item_annotations.document` value."""
    tags, _, typed_names, *_ = json.loads(annotation_document)
    return [*tags, *(name for name, _ in typed_names)]


def collect_terms(db: Connection, item_ids: Collection[str]) -> None:
    """Record the terms of items that are about to be purged."""
    words: set[str] = set()
    names: set[str] = set()
    annotation_query = select(item_annotations.c.words, item_annotations.c.document)
    for row in select_by_keys(db, annotation_query, item_annotations.c.item_id, item_ids):
        words.update(row.words.split())
        names.update(list_names(row.document))
    for row in select_by_keys(db, select(claims.c.head, claims.c.tail), claims.c.item_id, item_ids):
        names.update(row)
    terms_by_kind: dict[TermKind, set[str]] = {"word": words, "name": names}
    for kind, terms in terms_by_kind.items():
        storable_terms = [term for term in terms if len(term) <= MAX_TERM_LENGTH]
        delete_terms(db, kind, storable_terms)
        insert_rows(db, purged_terms, [{"kind": kind, "term": term} for term in storable_terms])


def load_terms(db: Connection, kind: TermKind) -> set[str]:
    """Return the recorded terms of one kind."""
    return set(db.scalars(select(purged_terms.c.term).where(purged_terms.c.kind == kind)))


def delete_terms(db: Connection, kind: TermKind, terms: Iterable[str]) -> None:
    """Remove recorded terms."""
    for chunk in split_into_chunks(terms):
        db.execute(purged_terms.delete().where(purged_terms.c.kind == kind, purged_terms.c.term.in_(chunk)))
