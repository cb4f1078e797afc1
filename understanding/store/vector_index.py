"""Nearest-neighbour search over a vector space.

A FAISS index covers a large space up to some serial number, and newer vectors are searched exhaustively. The index only
proposes candidates: each is looked up in the store, so an edit or a takedown takes effect at once.

An index's state is the key-value entry `index SPACE`, with these keys:

- `version`: the model version of the indexed vectors.
- `file`: the artifact name of the index, or None if the space is too small to have one.
- `serial`: the highest indexed serial number.
- `trained_on`: the number of vectors in the space when the centroids were trained.
- `probes`: the number of inverted lists that a search visits by default.
- `made_at`: when the file was written.
- `purge_sequence`: the latest purge when the file was written.
- `epoch`: the store's epoch, which makes a process reload its vectors after a restore.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, Select, bindparam, func, select

from content_models.durations import SECONDS_PER_DAY
from understanding.store import items, key_values
from understanding.store.filters import Filter
from understanding.store.schema import profiles, vectors
from understanding.store.sql import paginate_query, select_by_keys, split_into_chunks
from understanding.store.vectors import decode_vectors, get_serving_versions, stream_vectors
from understanding.store.visibility import is_live
from understanding.store.workspace import Workspace

type IndexState = dict[str, Any]

MIN_UNINDEXED_VECTORS = 20_000
"""An exhaustive search over fewer vectors takes a few milliseconds, so they are not indexed yet."""
RETRAINING_GROWTH_FACTOR = 4
"""The centroids are trained again when the space has grown by this factor."""
MAX_INDEX_AGE_S = SECONDS_PER_DAY
"""After a purge, an older index is rewritten without its deleted vectors."""
PAGES_PER_BATCH = 32
"""The number of query pages that are added to an index in one call."""
CALIBRATION_QUERY_COUNT = 100
EXTRA_CANDIDATES = 10
MAX_CANDIDATES = 20_000
MIN_EXTRA_MATCHES = 5
"""A search accepts its candidates when this many more than the requested count pass the filter."""


class _SearchAttempt(NamedTuple):
    candidate_factor: int
    """Multiplies the requested count."""
    probe_factor: int
    """Multiplies the index's default number of probes."""


_SEARCH_ATTEMPTS = (_SearchAttempt(2, 1), _SearchAttempt(16, 2), _SearchAttempt(256, 6))


def _select_vectors(space: str, version: str | None, *columns: Any) -> Select:
    return select(*columns).where(vectors.c.space == space, vectors.c.version == version)


@lru_cache(maxsize=64)
def _select_matching_ids(space: str, version: str, where: Filter) -> Select:
    """Cached, because building the statement takes longer than running it."""
    query = _select_vectors(space, version, vectors.c.item_id)
    if where == Filter():
        return query.where(is_live(vectors.c.item_id))
    return query.where(where.select_served_ids(correlated=True).where(profiles.c.item_id == vectors.c.item_id).exists())


@lru_cache(maxsize=64)
def _select_next_serial(space: str, version: str) -> Select:
    """Select the first serial number after the parameter `last_serial`."""
    query = _select_vectors(space, version, vectors.c.serial).where(vectors.c.serial > bindparam("last_serial"))
    return query.order_by(vectors.c.serial).limit(1)


def _stream_vectors_after(db: Connection, query: Select, serial: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield pages of (serial numbers, matrix) for the vectors of `query` that were written after `serial`."""
    query = query.with_only_columns(vectors.c.serial, vectors.c.vector).where(vectors.c.serial > serial)
    for page in paginate_query(db, query, vectors.c.serial):
        serials, blobs = zip(*page, strict=True)
        yield np.array(serials), decode_vectors(blobs)


def _load_vectors_by_serial(db: Connection, query: Select, serials: np.ndarray) -> np.ndarray:
    rows = select_by_keys(db, query.with_only_columns(vectors.c.vector), vectors.c.serial, serials.tolist())
    return decode_vectors([row.vector for row in rows])


def _load_state(db: Connection, space: str, version: str | None) -> IndexState:
    """Return the stored index state of `space`, or an empty state if there is none for `version`."""
    state = key_values.get_value(db, f"index {space}")
    if state and state["version"] == version:
        return state
    return {"version": version, "file": None, "serial": 0, "epoch": key_values.get_value(db, "epoch")}


class LoadedIndex:
    """One space's index in this process, with a growable buffer of the vectors written after it. Thread-safe."""

    def __init__(self, workspace: Workspace, state: IndexState) -> None:
        self.state = state
        self._lock = threading.Lock()
        self._last_serial = state["serial"]
        self._buffer_size = 0
        self._buffer_serials = np.zeros(0, int)
        self._buffer_vectors = np.zeros((0, 0), np.float32)
        self._index = None
        if state["file"]:
            from content_models.runtime.ivf_index import IvfIndex

            self._index = IvfIndex.open(workspace.artifacts.fetch_artifact(state["file"]))

    def load_new_vectors(self, db: Connection, space: str, version: str) -> None:
        """Append the vectors of `version` of `space` that are in neither the index nor the buffer."""
        with self._lock:
            if db.scalar(_select_next_serial(space, version), {"last_serial": self._last_serial}) is None:
                return
            query = _select_vectors(space, version, vectors.c.item_id)
            for serials, matrix in _stream_vectors_after(db, query, self._last_serial):
                new_size = self._buffer_size + len(serials)
                if new_size > len(self._buffer_serials):
                    self._buffer_serials = np.resize(self._buffer_serials, 2 * new_size)
                    self._buffer_vectors = np.resize(self._buffer_vectors, (2 * new_size, matrix.shape[1]))
                self._buffer_serials[self._buffer_size : new_size] = serials
                self._buffer_vectors[self._buffer_size : new_size] = matrix
                self._buffer_size = new_size
                self._last_serial = int(serials[-1])

    def find_candidates(self, query_vector: np.ndarray, count: int, probe_factor: int) -> list[int]:
        """Return the serial numbers of the `count` vectors with the highest inner product, in no particular order."""
        with self._lock:
            serials = self._buffer_serials[: self._buffer_size]
            matrix = self._buffer_vectors[: self._buffer_size]
        scores = matrix @ query_vector if len(matrix) else np.zeros(0)
        if self._index:
            index_serials, index_scores = self._index.search(query_vector, count, probe_factor * self.state["probes"])
            serials = np.concatenate([serials, index_serials])
            scores = np.concatenate([scores, index_scores])
        if len(scores) > count:
            serials = serials[np.argpartition(-scores, count)[:count]]
        return serials.tolist()


def find_nearest(
    db: Connection, workspace: Workspace, space: str, version: str, query_vector: np.ndarray, count: int, where: Filter
) -> list[str]:
    """Return candidate ids that almost always include the `count` nearest served items that match `where`.

    `version` is the serving version of `space`. The result is unordered, and may have more than `count` ids.
    """
    state = _load_state(db, space, version)
    index = workspace.loaded_indexes.get(space)
    if index is None or index.state != state:
        index = LoadedIndex(workspace, state)
        workspace.loaded_indexes[space] = index
    index.load_new_vectors(db, space, version)

    query = _select_matching_ids(space, version, where)
    # A filter would reject too many of the first attempt's candidates, unless it only admits quarantined items too.
    is_filtered = any(condition.field.column is not profiles.c.moderation for condition in where.conditions)
    for attempt in _SEARCH_ATTEMPTS[1:] if is_filtered else _SEARCH_ATTEMPTS:
        candidate_count = min(attempt.candidate_factor * count + EXTRA_CANDIDATES, MAX_CANDIDATES)
        serials = index.find_candidates(query_vector, candidate_count, attempt.probe_factor)
        item_ids = [row.item_id for row in select_by_keys(db, query, vectors.c.serial, serials)]
        has_searched_all = len(serials) < candidate_count and not state["file"]
        if len(item_ids) >= count + MIN_EXTRA_MATCHES or has_searched_all:
            return item_ids
    # Few items match the filter, or none of them is near the query.
    return _search_exhaustively(db, space, query_vector, count, where.select_served_ids())


def _search_exhaustively(
    db: Connection, space: str, query_vector: np.ndarray, count: int, id_query: Select
) -> list[str]:
    nearest_pairs: list[tuple[float, str]] = []
    for item_ids, matrix in stream_vectors(db, space, id_query):
        negated_scores = (-matrix @ query_vector).tolist()
        nearest_pairs = sorted([*nearest_pairs, *zip(negated_scores, item_ids, strict=True)])[:count]
    return [item_id for _, item_id in nearest_pairs]


def update_indexes(workspace: Workspace, *, rebuild: bool = False) -> list[str]:
    """Update each index that is due or, with `rebuild`, train all again. Return a summary line for each."""
    with workspace.begin_read() as db:
        versions = get_serving_versions(db)
        due_spaces = [space for space, version in versions.items() if rebuild or _is_update_due(db, space, version)]
    if not due_spaces:
        return []
    with workspace.acquire_lock("indexes"):
        summaries = [_update_index(workspace, space, rebuild=rebuild) for space in due_spaces]
    return [summary for summary in summaries if summary]


def _is_update_due(db: Connection, space: str, version: str) -> bool:
    state = _load_state(db, space, version)
    unindexed_serials = _select_vectors(space, version, vectors.c.serial).where(vectors.c.serial > state["serial"])
    unindexed_count = db.scalar(
        select(func.count()).select_from(unindexed_serials.limit(MIN_UNINDEXED_VECTORS).subquery())
    )
    if unindexed_count == MIN_UNINDEXED_VECTORS:
        return True
    is_old = bool(state["file"]) and time.time() - state["made_at"] > MAX_INDEX_AGE_S
    return is_old and state.get("purge_sequence") != items.get_purge_sequence(db)


def _update_index(workspace: Workspace, space: str, *, rebuild: bool) -> str | None:
    """Update the index of `space`, and return a summary. Return None if another process has just updated it."""
    with workspace.begin_read() as db:
        version = get_serving_versions(db)[space]
        if not (rebuild or _is_update_due(db, space, version)):
            return None
        old_state = _load_state(db, space, version)
        query = _select_vectors(space, version, vectors.c.serial).order_by(vectors.c.serial)
        serials = np.fromiter(db.scalars(query), np.int64)
        new_state: IndexState = {}
        if len(serials) >= MIN_UNINDEXED_VECTORS:
            new_state = _write_index(db, workspace, space, serials, old_state, rebuild=rebuild)
    with workspace.begin_write() as db:
        key_values.set_value(db, f"index {space}", new_state)
    # The previous file is retained for readers that have just loaded the previous state.
    workspace.artifacts.remove_unreferenced([f"indexes/{space}-*"], [old_state["file"], new_state.get("file")])
    summary = f"Index of {space}: {len(serials):,} vectors"
    return summary if new_state else f"{summary}, too few to need one"


def _write_index(
    db: Connection, workspace: Workspace, space: str, serials: np.ndarray, old_state: IndexState, *, rebuild: bool
) -> IndexState:
    """Write and upload an index of the vectors with `serials`, reusing the old index if possible. Return its state."""
    from content_models.runtime.ivf_index import IvfIndex

    query = _select_vectors(space, old_state["version"], vectors.c.serial)
    state = dict(old_state)
    old_path = None
    if state["file"] and not rebuild:
        old_path = workspace.artifacts.fetch_artifact(state["file"], missing_ok=True)
    if old_path and len(serials) < RETRAINING_GROWTH_FACTOR * state["trained_on"]:
        index = IvfIndex.open(old_path, writable=True)
        index.retain_ids(serials)
    else:
        sample_serials = np.random.default_rng(0).permutation(serials)[: IvfIndex.compute_sample_size(len(serials))]
        index = IvfIndex.from_sample(_load_vectors_by_serial(db, query, sample_serials), len(serials))
        state["serial"] = 0
        state["trained_on"] = len(serials)
    for pages in split_into_chunks(_stream_vectors_after(db, query, state["serial"]), PAGES_PER_BATCH):
        serial_arrays, matrices = zip(*pages, strict=True)
        index.add(np.concatenate(serial_arrays), np.concatenate(matrices))

    calibration_serials = np.random.default_rng(1).choice(serials, CALIBRATION_QUERY_COUNT)
    state["probes"] = index.estimate_probe_count(_load_vectors_by_serial(db, query, calibration_serials))
    state["serial"] = max(state["serial"], int(serials[-1]))
    state["file"] = f"indexes/{space}-{uuid.uuid4().hex}.faiss"
    state["made_at"] = time.time()
    state["purge_sequence"] = items.get_purge_sequence(db)
    with workspace.artifacts.stage_artifact(state["file"]) as temporary_path:
        index.save(temporary_path)
    workspace.artifacts.upload_artifact(state["file"])
    return state
