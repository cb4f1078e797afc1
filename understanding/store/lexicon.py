"""The lexicon: the nodes that each normalized name may refer to, whether or not they are in the graph."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import Connection, select

from understanding.store.schema import lexicon
from understanding.store.sql import CHUNK_SIZE, insert_rows, select_by_keys, split_into_chunks

_ENTRIES_QUERY = select(lexicon)


class LexiconEntry(NamedTuple):
    """One node that a name may refer to. The fields are the columns of `lexicon`, in order."""

    spelling: str
    """The normalized name."""
    node: str
    type: str | None
    """The node's entity type."""
    is_organization: bool = False
    """Whether a mention of this name that is typed as a person counts as an organisation."""


def load_entries(db: Connection, spellings: Iterable[str]) -> list[LexiconEntry]:
    """Return the entries of `spellings`."""
    return [LexiconEntry(*row) for row in select_by_keys(db, _ENTRIES_QUERY, lexicon.c.spelling, spellings)]


def load_node_entries(db: Connection, nodes: Iterable[str]) -> list[LexiconEntry]:
    """Return the entries that refer to `nodes`."""
    return [LexiconEntry(*row) for row in select_by_keys(db, _ENTRIES_QUERY, lexicon.c.node, nodes)]


def stream_entries(db: Connection) -> Iterator[LexiconEntry]:
    """Yield every entry."""
    return (LexiconEntry(*row) for row in db.execute(_ENTRIES_QUERY, execution_options={"yield_per": CHUNK_SIZE}))


def replace_entries(db: Connection, spellings: Collection[str], new_entries: Iterable[LexiconEntry]) -> None:
    """Delete the entries of `spellings`, and insert `new_entries`."""
    for chunk in split_into_chunks(spellings):
        db.execute(lexicon.delete().where(lexicon.c.spelling.in_(chunk)))
    insert_rows(db, lexicon, [entry._asdict() for entry in new_entries])
