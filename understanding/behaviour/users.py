"""Looks up a user's demographics when a recommendation is requested, and matches them with an item's audience."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from understanding.behaviour.archive import EventArchive
from understanding.store.recorded_events import EventValues

AGE_GAP_YEARS = 20
"""An item always suits a user whose age is within this many years of the mean age of those who acted on it."""
EXTRA_AGE_GAP_YEARS = 10
"""It also suits if that gap exceeds the user's gap from the mean age of all users by no more than this."""
MIN_GENDER_RATIO = 0.25
"""The minimum fraction of the user's gender in an item's audience, relative to its fraction among all users."""


class UserContext(NamedTuple):
    """The user of a request, and the scene in which the items will be shown."""

    id: str
    age: float | None
    gender: str | None
    regions: Sequence[str] = ()
    """The codes of the regions whose local items the user may see."""
    scene: str | None = None
    recent_events: Sequence[EventValues] = ()
    """The user's recorded events, newest first."""


class UserDirectory:
    """Reads users from an archive. It caches their demographics until the file changes. Not thread-safe."""

    def __init__(self, archive: EventArchive) -> None:
        self._archive = archive
        self._change_token: str | None = None

    def _reload_if_changed(self) -> None:
        change_token = self._archive.users.get_change_token()
        if change_token != self._change_token:
            self._users = self._archive.read_users()
            means = self._users.select(pl.col("age").mean(), (pl.col("gender") == "female").mean())
            self._mean_age, self._female_fraction = means.row(0)
            self._change_token = change_token

    def get_user(self, user_id: str) -> UserContext:
        """Return the stored age, gender and region of `user_id`, which an unknown user lacks."""
        self._reload_if_changed()
        sorted_ids = self._users["user"]
        row_index = sorted_ids.search_sorted(user_id)
        if row_index < len(sorted_ids) and sorted_ids[row_index] == user_id:
            _, age, gender, region = self._users.row(row_index)
            return UserContext(user_id, age, gender, (region,) if region else ())
        return UserContext(user_id, age=None, gender=None)

    def is_demographic_match(self, user: UserContext, estimates: dict[str, float]) -> bool:
        """Return whether an item suits `user`, given the `estimates` of its audience's `age` and `female` fraction.

        A value that is unknown for the user or for the item excludes nothing.
        """
        if self._change_token is None:
            self._reload_if_changed()
        is_age_match = self._is_age_match(user.age, estimates.get("age"))
        is_gender_match = self._is_gender_match(user.gender, estimates.get("female"))
        return is_age_match and is_gender_match

    def _is_age_match(self, user_age: float | None, item_mean_age: float | None) -> bool:
        if user_age is None or item_mean_age is None:
            return True
        population_gap = abs(self._mean_age - user_age) if self._mean_age else 0
        return abs(item_mean_age - user_age) <= max(AGE_GAP_YEARS, population_gap + EXTRA_AGE_GAP_YEARS)

    def _is_gender_match(self, user_gender: str | None, item_female_fraction: float | None) -> bool:
        if not user_gender or item_female_fraction is None:
            return True
        population_female_fraction = 0.5 if self._female_fraction is None else self._female_fraction
        if user_gender == "female":
            return item_female_fraction >= MIN_GENDER_RATIO * population_female_fraction
        return 1 - item_female_fraction >= MIN_GENDER_RATIO * (1 - population_female_fraction)
