"""Item vectors by space and model version. One version of a space serves queries until the next is complete."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from functools import cache
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, Select, select

from understanding.errors import UserError
from understanding.store import key_values
from understanding.store.schema import past_vectors, profiles, queue, vector_spaces, vectors
from understanding.store.sql import (
    delete_item_rows,
    insert_rows,
    paginate_query,
    select_by_keys,
    split_into_chunks,
)
from understanding.store.visibility import is_visible

STORED_DTYPE = "<f2"
"""Little-endian float16."""
_RETAINED_VERSIONS_KEY = "retained vector versions"
_SERVING_VERSIONS_QUERY = select(vector_spaces)

type VectorPage = tuple[list[str], np.ndarray]
"""Item ids, and their float32 unit vectors [items, width]."""


class Vector(NamedTuple):
    """An item's unit vector in one version of one space."""

    space: str
    version: str
    values: np.ndarray


def replace_vectors(
    db: Connection,
    space: str,
    latest_version: str,
    item_ids: Collection[str],
    unchanged_ids: Set[str],
    new_vectors: Sequence[tuple[str, Vector]],
) -> None:
    """Replace the vectors of `item_ids` in `space` with the (item id, vector) pairs in `new_vectors`.

    The items in `unchanged_ids` have unchanged content, so they keep their vectors of versions other than
    `latest_version`, one of which may still be serving.
    """
    is_in_space = vectors.c.space == space
    delete_item_rows(db, vectors, set(item_ids) - unchanged_ids, is_in_space)
    delete_item_rows(db, vectors, unchanged_ids, is_in_space, vectors.c.version == latest_version)
    if not new_vectors:
        return
    for version in {vector.version for _, vector in new_vectors} - {latest_version}:
        replaced_ids = [item_id for item_id, vector in new_vectors if vector.version == version]
        delete_item_rows(db, vectors, replaced_ids, is_in_space, vectors.c.version == version)
    serials = key_values.allocate_numbers(db, "vector serial", len(new_vectors))
    rows = [
        {
            "item_id": item_id,
            "space": vector.space,
            "version": vector.version,
            "vector": vector.values.astype(STORED_DTYPE).tobytes(),
            "serial": serial,
        }
        for (item_id, vector), serial in zip(new_vectors, serials, strict=True)
    ]
    insert_rows(db, vectors, rows)


def get_serving_versions(db: Connection) -> dict[str, str]:
    """Return the model version that answers queries in each space."""
    return dict(db.execute(_SERVING_VERSIONS_QUERY).all())


def get_retained_versions(db: Connection) -> dict[str, list[str]]:
    """Return, by space, the versions that no longer answer queries but are kept because a trained model reads them."""
    return key_values.get_value(db, _RETAINED_VERSIONS_KEY) or {}


def set_serving_version(db: Connection, space: str, version: str, retained_versions: Sequence[str] = ()) -> None:
    """Make `version` answer the queries of `space`, and delete its other versions except `retained_versions`."""
    db.execute(vector_spaces.delete().where(vector_spaces.c.space == space))
    db.execute(vector_spaces.insert().values(space=space, version=version))
    key_values.set_value(db, _RETAINED_VERSIONS_KEY, {**get_retained_versions(db), space: list(retained_versions)})
    stored_versions = [version, *retained_versions]
    db.execute(vectors.delete().where(vectors.c.space == space, vectors.c.version.not_in(stored_versions)))


def has_unreplaced_vectors(db: Connection, space: str, old_version: str, new_version: str) -> bool:
    """Return whether a visible item in the queue has a vector of `old_version` and none of `new_version`."""
    item_vectors = select(vectors.c.item_id).filter_by(item_id=queue.c.item_id, space=space)
    query = select(queue.c.item_id).where(
        item_vectors.filter_by(version=old_version).exists(),
        ~item_vectors.filter_by(version=new_version).exists(),
        is_visible(queue.c.item_id),
    )
    return db.scalar(query.limit(1)) is not None


def load_version_vectors(db: Connection, space: str, version: str, item_ids: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the stored float16 vectors of `version`, which need not be serving, by item id."""
    query = select(vectors.c.item_id, vectors.c.vector).filter_by(space=space, version=version)
    rows = select_by_keys(db, query.where(is_visible(vectors.c.item_id)), vectors.c.item_id, item_ids)
    return {item_id: np.frombuffer(blob, STORED_DTYPE) for item_id, blob in rows}


def decode_vectors(blobs: Sequence[bytes]) -> np.ndarray:
    """Return stored vectors of equal width as a float32 matrix [len(blobs), width]."""
    return np.frombuffer(b"".join(blobs), STORED_DTYPE).reshape(len(blobs), -1).astype(np.float32)


@cache
def _select_serving_vectors(space: str) -> Select:
    version = select(vector_spaces.c.version).where(vector_spaces.c.space == space).scalar_subquery()
    query = select(vectors.c.item_id, vectors.c.vector).where(vectors.c.space == space, vectors.c.version == version)
    return query.where(is_visible(vectors.c.item_id))


@cache
def _select_ordered_serving_vectors(space: str) -> Select:
    return _select_serving_vectors(space).order_by(vectors.c.item_id)


@cache
def _select_any_serving_vector(space: str) -> Select:
    return _select_serving_vectors(space).with_only_columns(vectors.c.item_id).limit(1)


def load_serving_vectors(db: Connection, space: str, item_ids: Iterable[str]) -> dict[str, np.ndarray]:
    """Return the stored float16 vectors of the serving version, by the id of each visible item that has one."""
    rows = select_by_keys(db, _select_serving_vectors(space), vectors.c.item_id, item_ids)
    return {item_id: np.frombuffer(blob, STORED_DTYPE) for item_id, blob in rows}


def stream_vectors(db: Connection, space: str, item_ids: Select | Sequence[str] | None = None) -> Iterator[VectorPage]:
    """Yield the serving vectors of visible items in id order. `item_ids` is a query, or at most one chunk of ids."""
    query = _select_serving_vectors(space)
    if item_ids is not None:
        query = query.where(vectors.c.item_id.in_(item_ids))
    for page in paginate_query(db, query, vectors.c.item_id):
        page_ids, blobs = zip(*page, strict=True)
        yield list(page_ids), decode_vectors(blobs)


def stream_item_vectors(
    db: Connection, space: str, id_query: Select, item_ids: Sequence[str] | None
) -> Iterator[VectorPage]:
    """Yield the serving vectors of the items in `id_query`, restricted to any number of `item_ids` if given."""
    if item_ids is None:
        yield from stream_vectors(db, space, id_query)
        return
    for chunk in split_into_chunks(item_ids):
        yield from stream_vectors(db, space, id_query.where(id_query.selected_columns[0].in_(chunk)))


def load_matrix(db: Connection, space: str, item_ids: Sequence[str]) -> VectorPage:
    """Return those of `item_ids` that have a serving vector, and the matrix of those vectors."""
    rows = list(select_by_keys(db, _select_ordered_serving_vectors(space), vectors.c.item_id, item_ids))
    if not rows:
        return [], np.zeros((0, 0))
    found_ids, blobs = zip(*rows, strict=True)
    return list(found_ids), decode_vectors(blobs)


def has_vectors(db: Connection, space: str) -> bool:
    """Return whether the serving version of `space` has a vector of any visible item."""
    return db.scalar(_select_any_serving_vector(space)) is not None


def validate_space(db: Connection, space: str) -> str:
    """Return `space`, or raise UserError if the store has spaces and that is not one of them."""
    versions = get_serving_versions(db)
    if versions and space not in versions:
        raise UserError(f"There is no vector space {space!r}; the spaces are {', '.join(sorted(versions))}")
    return space


def stream_past_vectors(db: Connection, space: str, revisions: Mapping[str, int]) -> Iterator[VectorPage]:
    """Yield each item's vector at its revision in `revisions`. An earlier revision of an outdated version has none."""
    revision_query = select(profiles.c.item_id, profiles.c.revision)
    current_revisions = dict(select_by_keys(db, revision_query, profiles.c.item_id, revisions))
    current_ids = [item_id for item_id, revision in revisions.items() if current_revisions[item_id] == revision]
    yield from stream_vectors(db, space, current_ids)
    past_query = select(past_vectors).filter_by(space=space, version=get_serving_versions(db).get(space))
    for row in select_by_keys(db, past_query, past_vectors.c.item_id, revisions):
        if row.revision == revisions[row.item_id]:
            yield [row.item_id], decode_vectors([row.vector])
