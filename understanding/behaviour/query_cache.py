"""A cache of query results that expire by time, so that a busy store does not invalidate them on every write."""

import time
from collections.abc import Callable, Hashable, Iterable

QUERY_CACHE_SECONDS = 300


class QueryCache[Row]:
    """Keeps up to `max_size` results for `QUERY_CACHE_SECONDS` each. Not thread-safe."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._entries: dict[Hashable, tuple[float, list[Row]]] = {}

    def get_rows(self, key: Hashable, run_query: Callable[[], Iterable[Row]]) -> list[Row]:
        """Return the cached result for `key`, or else that of `run_query`. An empty result is cached too."""
        now = time.monotonic()
        if key not in self._entries or self._entries[key][0] < now:
            if len(self._entries) >= self._max_size:
                self._entries.clear()
            self._entries[key] = (now + QUERY_CACHE_SECONDS, list(run_query()))
        return self._entries[key][1]
