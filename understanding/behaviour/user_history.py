"""A user's history: the items that the user was shown, and the feedback on each."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from content_models.keys import hash_name
from content_models.ranking.recall.event_index import Feedback
from understanding.behaviour.recall_index import IndexedLog

MAX_HISTORY_EVENTS = 10_000
MAX_LIKED_ITEMS = 30
MAX_DISLIKED_ITEMS = 100


class HistoryEvent(NamedTuple):
    """One impression of a user."""

    item_id: str
    time: float
    feedback: int
    """A value of `Feedback`."""


@dataclass(frozen=True)
class UserHistory:
    """A user's impressions, newest first."""

    events: list[HistoryEvent]

    @classmethod
    def from_log(cls, log: IndexedLog, user_id: str, end_time: float = np.inf) -> Self:
        """Return the last `MAX_HISTORY_EVENTS` impressions before `end_time`, less the skips before `history_days`."""
        events = log.index.get_user_events(hash_name("user", user_id))
        is_remembered = (events.times >= log.history_start) | (events.feedback != Feedback.SKIPPED)
        rows = np.flatnonzero(is_remembered & (events.times < end_time))[::-1][:MAX_HISTORY_EVENTS]
        events = events.select_rows(rows)
        item_ids = log.get_item_ids(events.items)
        return cls(list(map(HistoryEvent, item_ids, events.times.tolist(), events.feedback.tolist(), strict=True)))

    def add_events(self, events: Iterable[HistoryEvent]) -> Self:
        """Return this history with `events`, which the index does not have yet. Repeating an event is harmless."""
        return type(self)(sorted([*events, *self.events], key=attrgetter("time"), reverse=True))

    @cached_property
    def shown_ids(self) -> list[str]:
        """The distinct ids of all items in the history."""
        return list(dict.fromkeys(event.item_id for event in self.events))

    @cached_property
    def feedback_by_id(self) -> dict[str, int]:
        """The highest `Feedback` on each item that was not only skipped, newest first. A dislike overrides a like."""
        feedback_by_id: dict[str, int] = {}
        for item_id, _, feedback in self.events:
            if feedback:
                feedback_by_id[item_id] = max(feedback, feedback_by_id.get(item_id, feedback))
        return feedback_by_id

    @cached_property
    def liked_ids(self) -> list[str]:
        """The last `MAX_LIKED_ITEMS` items with a positive action and no negative one."""
        return self._list_item_ids(Feedback.ENGAGED)[:MAX_LIKED_ITEMS]

    @cached_property
    def disliked_ids(self) -> list[str]:
        """The last `MAX_DISLIKED_ITEMS` items with a negative action."""
        return self._list_item_ids(Feedback.DISLIKED)[:MAX_DISLIKED_ITEMS]

    def select_unseen_ids(self, item_ids: Iterable[str]) -> list[str]:
        """Return the distinct `item_ids` that are not in the history, in order."""
        shown_ids = set(self.shown_ids)
        return [item_id for item_id in dict.fromkeys(item_ids) if item_id not in shown_ids]

    def _list_item_ids(self, feedback: Feedback) -> list[str]:
        return [item_id for item_id, item_feedback in self.feedback_by_id.items() if item_feedback == feedback]
