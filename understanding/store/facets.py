"""The `facets` table, which indexes profile values by filter name. A new filter needs no migration.

The table has one text column for values. A number is stored as digits that sort in numeric order, so that a range is
one scan of the index.
"""

import struct
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from understanding.profile import Profile
from understanding.store.filter_fields import FilterField
from understanding.store.schema import facets
from understanding.store.sql import delete_item_rows, sanitize_text, upsert_tuples
from understanding.store.visibility import HIDDEN_QUERY

MAX_FACET_LENGTH = 500
"""In characters. Longer text is matched by this prefix, because a PostgreSQL index entry holds about 2,700 bytes."""
_SIGN_BIT = 1 << 63
_ALL_BITS = (1 << 64) - 1


class ValueCount(NamedTuple):
    """One stored value of a facet, with the number of its items and the id of one of them."""

    value: str
    item_count: int
    example_id: str


def normalize_facet_value(name: str) -> str:
    """Return `name` without differences of case, character width and surrounding space."""
    return unicodedata.normalize("NFKC", name).casefold().strip()


def encode_facet_value(value: str | float) -> str:
    """Return the text that stands for `value` in the table.

    A number becomes its IEEE 754 bits as 20 decimal digits, with the sign bit set if it is positive and every bit
    inverted if it is negative. Decimal digits have the same order in every collation.
    """
    if isinstance(value, str):
        return sanitize_text(normalize_facet_value(value))[:MAX_FACET_LENGTH]
    bits = int.from_bytes(struct.pack(">d", abs(value)))
    sortable_bits = bits | _SIGN_BIT if value >= 0 else (bits | _SIGN_BIT) ^ _ALL_BITS
    return f"{sortable_bits:020}"


def replace_facets(db: Connection, profiles: Sequence[Profile], fields: Sequence[FilterField]) -> None:
    """Replace all facets of `profiles` by their values for those of `fields` that the table holds."""
    rows = [
        (profile.id, field.name, encoded_value)
        for field in fields
        if field.is_facet
        for profile in profiles
        for encoded_value in set(map(encode_facet_value, field.get_profile_values(profile)))
    ]
    delete_item_rows(db, facets, [profile.id for profile in profiles])
    upsert_tuples(db, facets, ("item_id", "facet", "value"), rows)


def find_item_ids(db: Connection, facet: str, values: Sequence[str]) -> list[str]:
    """Return the ids of the items, hidden ones included, that have any of `values` for `facet`."""
    query = select(facets.c.item_id).filter_by(facet=facet).where(facets.c.value.in_(map(encode_facet_value, values)))
    return list(db.scalars(query.distinct()))


def count_values(db: Connection, facet: str, text: str, limit: int) -> list[ValueCount]:
    """Return the `limit` most frequent values of `facet` that contain `text`. They are counted in visible items."""
    query = select(facets.c.value, func.count(), func.max(facets.c.item_id)).filter_by(facet=facet)
    query = query.where(facets.c.item_id.not_in(HIDDEN_QUERY))
    if text:
        query = query.where(facets.c.value.contains(encode_facet_value(text), autoescape=True))
    query = query.group_by(facets.c.value).order_by(func.count().desc(), facets.c.value)
    return [ValueCount(*row) for row in db.execute(query.limit(limit))]
