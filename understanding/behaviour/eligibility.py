"""Decides whether an item may be recommended at a request's time, and to a user in its regions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from understanding.store.filter_fields import ANY_VALUE
from understanding.taxonomy.regions import are_nested

FETCH_FACTORS = (1, 8, 64)
"""A source that returns mostly ineligible items is asked again for this many times as many."""


class Restriction(NamedTuple):
    """When and where one item may be recommended."""

    stale_at: float | None
    local_codes: Sequence[str]
    """If not empty, the item is only for users in these regions."""


@dataclass(frozen=True)
class Eligibility:
    """Applies `restrictions`, which are by item id, to one request. An item that has none is always eligible."""

    restrictions: Mapping[str, Restriction]
    request_time: float
    user_regions: Sequence[str]

    def allows_item(self, item_id: str) -> bool:
        """Return whether the item is not stale, and is not local to another region.

        A user who is known only by a city or a province is local to all of its districts.
        """
        restriction = self.restrictions.get(item_id)
        if restriction is None:
            return True
        if restriction.stale_at is not None and restriction.stale_at <= self.request_time:
            return False
        if not restriction.local_codes or ANY_VALUE in self.user_regions:
            return True
        return any(are_nested(code, region) for code in restriction.local_codes for region in self.user_regions)

    def fetch_eligible[Value](
        self, fetch_top: Callable[[int], Sequence[tuple[str, Value]]], count: int
    ) -> list[tuple[str, Value]]:
        """Return the eligible rows of `fetch_top(count)`, or of a larger count if most of them are not eligible."""
        for factor in FETCH_FACTORS:
            rows = fetch_top(factor * count)
            eligible_rows = [row for row in rows if self.allows_item(row[0])]
            if 2 * len(eligible_rows) >= min(count, len(rows)):
                break
        return eligible_rows
