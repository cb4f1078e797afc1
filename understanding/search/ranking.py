"""Turns scored candidates into a ranked list that has one item of each duplicate group, and stable pages."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from sqlalchemy import Connection

from understanding.errors import UserError
from understanding.store import duplicate_groups

type ScoredId = tuple[str, float]
"""An item id and its score."""
type CandidateScorer = Callable[[int], Mapping[str, float]]
"""Scores at least the given number of the most promising items, or all items if there are fewer."""

FIRST_ROUND_SIZE = 20
ROUND_GROWTH_FACTOR = 5
SCORE_DIGITS = 4


def validate_page(limit: int, offset: int) -> None:
    """Raise `UserError` if `limit` or `offset` is negative."""
    if limit < 0 or offset < 0:
        raise UserError(f"limit and offset must not be negative, but got limit={limit} and offset={offset}")


def stream_ranking(
    db: Connection, score_candidates: CandidateScorer, excluded_ids: Iterable[str] = ()
) -> Iterator[ScoredId]:
    """Yield the best item of each duplicate group by descending score, leaving out the groups of `excluded_ids`.

    Each round scores more candidates and appends the best new ones. The rounds do not depend on how many items the
    caller takes, so consecutive pages neither repeat nor skip an item. An item that an earlier round missed has its
    score capped at that of the item before it. Among duplicates with equal scores, the canonical item is chosen.
    """
    excluded_ids = list(excluded_ids)
    canonical_ids = duplicate_groups.get_canonical_ids(db, excluded_ids)
    listed_group_ids = {canonical_ids.get(item_id, item_id) for item_id in excluded_ids}
    max_score = 1.0
    round_size = FIRST_ROUND_SIZE
    while True:
        scores_by_id = score_candidates(round_size)
        canonical_ids = duplicate_groups.get_canonical_ids(db, scores_by_id)
        ranked_ids = sorted(
            scores_by_id, key=lambda item_id: (-scores_by_id[item_id], item_id in canonical_ids, item_id)
        )
        for item_id in ranked_ids[:round_size]:
            group_id = canonical_ids.get(item_id, item_id)
            if group_id in listed_group_ids:
                continue
            listed_group_ids.add(group_id)
            max_score = min(max_score, scores_by_id[item_id])
            yield item_id, round(max_score, SCORE_DIGITS)
        if len(ranked_ids) < round_size:
            return
        round_size *= ROUND_GROWTH_FACTOR
