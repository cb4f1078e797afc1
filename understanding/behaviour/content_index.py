"""The items' dates, restrictions and vectors in memory, so that a request scores candidates without their profiles."""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection, func, select

from understanding.behaviour.eligibility import Restriction
from understanding.store import engagement, vectors
from understanding.store.filters import Filter
from understanding.store.schema import items, profiles
from understanding.store.sql import select_by_keys

INITIAL_INDEX_SIZE = 100_000
"""The index starts with this many of the most recently changed items, which include those with new impressions."""
MAX_INDEX_SIZE = 2 * INITIAL_INDEX_SIZE
INDEXED_SPACES = ("text", "video")
GROWTH_FACTOR = 1.25
CODE_ALIGNMENT_BYTES = 32
"""Sign codes are padded with zeros to a multiple of this size. FAISS has faster kernels for 32 and 64 bytes."""


def _grow_rows(array: np.ndarray, row_count: int, fill_value: float = 0) -> np.ndarray:
    """Return `array` if it has at least `row_count` rows, and otherwise a copy that has spare rows of `fill_value`."""
    if len(array) >= row_count:
        return array
    grown_array = np.full((int(GROWTH_FACTOR * row_count), *array.shape[1:]), fill_value, array.dtype)
    grown_array[: len(array)] = array
    return grown_array


def _compute_sign_codes(matrix: np.ndarray) -> np.ndarray:
    """Return the sign bits of each row of `matrix`. Their Hamming distance approximates the angle between rows."""
    codes = np.packbits(matrix > 0, axis=1)
    return np.pad(codes, [(0, 0), (0, -codes.shape[1] % CODE_ALIGNMENT_BYTES)])


def _search_codes(query_codes: np.ndarray, codes: np.ndarray, limit: int) -> np.ndarray:
    """Return the rows [queries, up to `limit`] of `codes` with the lowest Hamming distances.

    It uses one thread, because waiting for a core that a BLAS thread spins on takes longer than the search.
    """
    import faiss

    thread_count = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        return np.asarray(faiss.knn_hamming(query_codes, codes, min(limit, len(codes)))[1])
    finally:
        faiss.omp_set_num_threads(thread_count)


class ContentIndex:
    """Has a row for each recently changed item, and for each other id that it is asked about. Not thread-safe."""

    def __init__(self, db: Connection) -> None:
        self.item_ids: list[str] = []
        self.restrictions: dict[str, Restriction] = {}
        """By item id, for the items that go stale or are local."""
        self._row_by_id: dict[str, int] = {}
        self._dates = np.zeros(0)
        self._vectors_by_space: dict[str, np.ndarray] = {}
        self._codes_by_space: dict[str, np.ndarray] = {}
        self._rows_by_date = np.zeros(0, np.int64)
        """The rows that have a finite date, oldest first."""
        self._sorted_dates = np.zeros(0)
        recent_ids = db.scalars(engagement.order_by_recency(Filter().select_ids()).limit(INITIAL_INDEX_SIZE))
        self.load_items(db, list(recent_ids))

    def __contains__(self, item_id: str) -> bool:
        return item_id in self._row_by_id

    def load_items(self, db: Connection, item_ids: Sequence[str]) -> None:
        """Insert or replace the rows of `item_ids`. An id that is not in the store has no date and zero vectors."""
        if not item_ids:
            return
        for item_id in item_ids:
            if item_id not in self._row_by_id:
                self._row_by_id[item_id] = len(self.item_ids)
                self.item_ids.append(item_id)
        rows = self._get_rows(item_ids)
        self._load_dates(db, item_ids, rows)
        self._load_restrictions(db, item_ids)
        for arrays_by_space in (self._vectors_by_space, self._codes_by_space):
            for space, array in arrays_by_space.items():
                arrays_by_space[space] = _grow_rows(array, len(self.item_ids))
                arrays_by_space[space][rows] = 0
        for space in INDEXED_SPACES:
            for page_ids, page_vectors in vectors.stream_item_vectors(db, space, Filter().select_ids(), item_ids):
                self._store_vectors(space, self._get_rows(page_ids), page_vectors)

    def _load_dates(self, db: Connection, item_ids: Sequence[str], rows: np.ndarray) -> None:
        """Set the dates of `rows`, and move those rows whose date has changed to their index in `_rows_by_date`."""
        query = select(items.c.item_id, func.coalesce(items.c.dated_at, 0))
        dates_by_id = dict(select_by_keys(db, query, items.c.item_id, item_ids))
        dates = np.array([dates_by_id.get(item_id, np.inf) for item_id in item_ids], float)
        self._dates = _grow_rows(self._dates, len(self.item_ids), np.inf)
        changed_rows = np.unique(rows[self._dates[rows] != dates])
        if not len(changed_rows):
            return
        self._dates[rows] = dates
        kept_rows = self._rows_by_date[~np.isin(self._rows_by_date, changed_rows)]
        dated_rows = np.concatenate([kept_rows, changed_rows[np.isfinite(self._dates[changed_rows])]])
        # The stable sort is Timsort, which merges the new rows into the sorted ones in linear time.
        self._rows_by_date = dated_rows[np.argsort(self._dates[dated_rows], kind="stable")]
        self._sorted_dates = self._dates[self._rows_by_date]

    def _load_restrictions(self, db: Connection, item_ids: Sequence[str]) -> None:
        for item_id in item_ids:
            self.restrictions.pop(item_id, None)
        query = select(profiles.c.item_id, profiles.c.stale_at, profiles.c.local_regions)
        query = query.where(profiles.c.stale_at.is_not(None) | profiles.c.local_regions.is_not(None))
        for item_id, stale_at, local_regions in select_by_keys(db, query, profiles.c.item_id, item_ids):
            self.restrictions[item_id] = Restriction(stale_at, tuple(local_regions.split()) if local_regions else ())

    def _store_vectors(self, space: str, rows: np.ndarray, matrix: np.ndarray) -> None:
        codes = _compute_sign_codes(matrix)
        if space not in self._vectors_by_space:
            self._vectors_by_space[space] = np.zeros((len(self._dates), matrix.shape[1]), np.float16)
            self._codes_by_space[space] = np.zeros((len(self._dates), codes.shape[1]), np.uint8)
        self._vectors_by_space[space][rows] = matrix
        self._codes_by_space[space][rows] = codes

    def _get_rows(self, item_ids: Sequence[str]) -> np.ndarray:
        return np.array([self._row_by_id[item_id] for item_id in item_ids], np.int64)

    def find_rows(self, db: Connection, item_ids: Sequence[str]) -> np.ndarray:
        """Return the row of each of `item_ids`, after loading those that have none."""
        if missing_ids := [item_id for item_id in item_ids if item_id not in self._row_by_id]:
            self.load_items(db, missing_ids)
        return self._get_rows(item_ids)

    def get_dates(self, rows: np.ndarray) -> np.ndarray:
        """Return the time of publication, or else of arrival, of `rows`. It is infinite for an unknown item."""
        return self._dates[rows]

    def get_vectors(self, space: str, rows: np.ndarray) -> np.ndarray:
        """Return float32 [rows, width], with zeros for an item that has no vector in `space`."""
        if space not in self._vectors_by_space:
            return np.zeros((len(rows), 1), np.float32)
        return self._vectors_by_space[space][rows].astype(np.float32)

    def list_newest_ids(self, end_time: float, limit: int) -> list[str]:
        """Return up to `limit` items that are dated before `end_time`, newest first."""
        end = np.searchsorted(self._sorted_dates, end_time)
        return [self.item_ids[row] for row in self._rows_by_date[:end][::-1][:limit].tolist()]

    def find_nearest(
        self, space: str, query_vectors: np.ndarray, min_cosine: float, limit_per_query: int
    ) -> list[tuple[str, int]]:
        """Return (item id, index of its nearest query) for the neighbours that reach `min_cosine`, nearest first.

        The search is approximate: it takes `limit_per_query` items by their sign codes, and then computes cosines.
        """
        codes = self._codes_by_space[space][: len(self.item_ids)]
        rows = np.unique(_search_codes(_compute_sign_codes(query_vectors), codes, limit_per_query))
        cosines = self.get_vectors(space, rows) @ query_vectors.T
        max_cosines = cosines.max(axis=1)
        order = np.argsort(-max_cosines, kind="stable")[: np.count_nonzero(max_cosines >= min_cosine)]
        query_indices = cosines.argmax(axis=1)
        return [(self.item_ids[rows[index]], int(query_indices[index])) for index in order]
