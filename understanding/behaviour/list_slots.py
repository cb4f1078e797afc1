"""The positions of one recommended list, which are filled from several queues within the limits of the cap rules."""

from collections import Counter
from collections.abc import Iterable, Sequence

from understanding.behaviour.rules import Rule
from understanding.behaviour.scoring import ScoredCandidate
from understanding.store.filters import Condition

type CappedGroup = tuple[Rule, tuple[Condition, ...]]
"""A cap, and the conditions of the items that share its limit."""


class ListSlots:
    """Holds one candidate for each filled index of a list of `size` items. No item is added twice."""

    def __init__(self, size: int, caps: Sequence[Rule]) -> None:
        self.size = size
        self.item_ids: set[str] = set()
        self._caps = caps
        self._candidates_by_index: dict[int, ScoredCandidate] = {}
        self._group_sizes: Counter[CappedGroup] = Counter()

    def list_free_indices(self) -> list[int]:
        """Return the indices that have no candidate, in ascending order."""
        return [index for index in range(self.size) if index not in self._candidates_by_index]

    def list_candidates(self) -> list[ScoredCandidate]:
        """Return the list, without gaps for the free indices."""
        return [self._candidates_by_index[index] for index in sorted(self._candidates_by_index)]

    def list_full_groups(self) -> list[tuple[Condition, ...]]:
        """Return the conditions of each group of items that has reached the limit of its cap."""
        return [conditions for (cap, conditions), size in self._group_sizes.items() if size >= cap.settings.limit]

    def fill_index(self, index: int, candidates: Iterable[ScoredCandidate], *, obeys_caps: bool = True) -> bool:
        """Put the first of `candidates` that may be added at `index`, and return whether there was one.

        An iterator is consumed up to that candidate. Without `obeys_caps`, the candidate still counts towards the caps.
        """
        for candidate in candidates:
            if candidate.item.profile.id in self.item_ids:
                continue
            groups = [(cap, conditions) for cap in self._caps if (conditions := cap.get_capped_group(candidate.item))]
            if obeys_caps and any(self._group_sizes[cap, group] >= cap.settings.limit for cap, group in groups):
                continue
            self._candidates_by_index[index] = candidate
            self.item_ids.add(candidate.item.profile.id)
            self._group_sizes.update(groups)
            return True
        return False
