"""Bulk statements that work on both SQLite and PostgreSQL."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import batched, chain
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Table, bindparam

CHUNK_SIZE = 1000
"""The number of keys in one statement. It is well below both databases' limits on bound parameters."""
_KEYS_PARAMETER = "selected_keys"


def split_into_chunks[Value](values: Iterable[Value], size: int = CHUNK_SIZE) -> Iterator[list[Value]]:
    """Yield `values` in lists of `size`. The last list may be shorter."""
    return map(list, batched(values, size, strict=False))


def sanitize_text(text: str) -> str:
    """Return `text` as any database can store it: lone surrogates become `?`, and NUL characters are removed."""
    return text.encode(errors="replace").decode().replace("\0", "")


def compute_row_key(*values: str) -> int:
    """Return a signed 64-bit hash of `values`, by which `select_by_keys` finds a row that several texts identify."""
    return int.from_bytes(hashlib.blake2b("\0".join(values).encode(), digest_size=8).digest(), signed=True)


def select_by_keys(db: Connection, query: Select, column: ColumnElement, keys: Iterable[str | int]) -> Iterator[Any]:
    """Yield the rows of `query` whose `column` is in `keys`. Any ordering in `query` applies within each chunk."""
    chunk_query = _restrict_to_keys(query, column)
    for chunk in split_into_chunks(keys):
        yield from db.execute(chunk_query, {_KEYS_PARAMETER: chunk}).all()


@lru_cache(maxsize=64)
def _restrict_to_keys(query: Select, column: ColumnElement) -> Select:
    """Cached, so that a constant `query` is built and hashed only once."""
    return query.where(column.in_(bindparam(_KEYS_PARAMETER, expanding=True)))


def insert_rows(db: Connection, table: Table, rows: Sequence[dict[str, Any]]) -> None:
    """Insert `rows`, which may be empty."""
    if rows:
        db.execute(table.insert(), rows)


def upsert_tuples(db: Connection, table: Table, column_names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Insert `rows` of text and numbers, or update the rows with the same primary keys, which must be distinct.

    It is for tables with many rows per item. `insert_rows` converts each row's parameters in Python, and SQLite then
    releases and reacquires the global interpreter lock for each row.
    """
    placeholder = "?" if db.dialect.paramstyle == "qmark" else "%s"
    row_sql = f"({', '.join([placeholder] * len(column_names))})"
    key_names = table.primary_key.columns.keys()
    assignments = ", ".join(f"{name} = excluded.{name}" for name in column_names if name not in key_names)
    action = f"UPDATE SET {assignments}" if assignments else "NOTHING"
    for chunk in split_into_chunks(rows, CHUNK_SIZE // len(column_names)):
        statement = (
            f"INSERT INTO {table.name} ({', '.join(column_names)}) VALUES {', '.join([row_sql] * len(chunk))} "
            f"ON CONFLICT ({', '.join(key_names)}) DO {action}"
        )
        db.exec_driver_sql(statement, tuple(chain.from_iterable(chunk)))


def delete_item_rows(db: Connection, table: Table, item_ids: Iterable[str], *conditions: ColumnElement) -> None:
    """Delete the rows of `item_ids` that meet all `conditions`."""
    for chunk in split_into_chunks(item_ids):
        db.execute(table.delete().where(table.c.item_id.in_(chunk), *conditions))


def replace_item_rows(db: Connection, table: Table, rows: Sequence[dict[str, Any]], *conditions: ColumnElement) -> None:
    """Insert `rows`, after deleting the existing rows of the same items that meet all `conditions`."""
    delete_item_rows(db, table, {row["item_id"] for row in rows}, *conditions)
    insert_rows(db, table, rows)


def paginate_query(db: Connection, query: Select, key: ColumnElement) -> Iterator[Sequence[Any]]:
    """Yield the rows of `query` in pages, by keyset pagination. `key` must be unique, and the first selected column.

    The caller may write to the table between pages.
    """
    page_query = query.order_by(key).limit(CHUNK_SIZE)
    page = db.execute(page_query).all()
    while page:
        yield page
        if len(page) < CHUNK_SIZE:
            return
        page = db.execute(page_query.where(key > page[-1][0])).all()
