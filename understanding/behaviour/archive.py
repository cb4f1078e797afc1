"""Reads the impressions, withdrawals and users that `derivation` derives from the raw events."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from itertools import groupby
from pathlib import Path

import polars as pl

from content_models.durations import SECONDS_PER_DAY
from understanding.behaviour.archive_files import ArchiveFiles, DamagedFileError
from understanding.behaviour.archive_state import read_state
from understanding.behaviour.event_columns import WITHDRAWAL_COLUMNS
from understanding.behaviour.event_merging import (
    IMPRESSION_ORDER,
    IMPRESSION_SCHEMA,
    WITHDRAWAL_SCHEMA,
    annotate_events,
    apply_withdrawals,
    describe_file,
    extract_withdrawals,
    merge_events,
)
from understanding.behaviour.origins import HAS_USER_VALUE, USER_SCHEMA
from understanding.behaviour.patched_table import PatchedTable, scan_parquet
from understanding.profile import NEGATIVE_ACTIONS, POSITIVE_ACTIONS
from understanding.settings import Settings
from understanding.store.event_origins import INGEST_LOCK_NAME
from understanding.store.workspace import Workspace

PAIR_KEY = ("user", "item")
"""The impressions of one user and one item depend on no other events, so they are replaced together."""
_EPOCH = date(1970, 1, 1)

DISLIKED_EXPRESSION = pl.any_horizontal(pl.col(NEGATIVE_ACTIONS).fill_null(False)).alias("disliked")
"""Whether an impression led to a negative action."""
ENGAGED_EXPRESSION = (pl.any_horizontal(pl.col(POSITIVE_ACTIONS).fill_null(False)) & ~DISLIKED_EXPRESSION).alias(
    "engaged"
)
"""Whether an impression led to a positive action, and to no negative one."""


def merge_into_impressions(events: pl.DataFrame) -> pl.DataFrame:
    """Merge the `events` of one file into impressions sorted by time, by the rules that apply to stored events."""
    impressions = merge_events(annotate_events(events.with_columns(describe_file(0)))).drop("day")
    return apply_withdrawals(impressions.lazy(), extract_withdrawals(events).lazy()).collect()


def extract_users(events: pl.DataFrame) -> pl.DataFrame:
    """Return the last non-null age, gender and region of each user in `events` who has any, sorted by user id."""
    user_rows = events.select(*USER_SCHEMA).filter(HAS_USER_VALUE)
    return user_rows.group_by("user").agg(pl.all().drop_nulls().last()).sort("user")


def fill_likes_from_ratings(events: pl.LazyFrame, liked_rating: float) -> pl.LazyFrame:
    """Where `like` is null, set it to whether the rating is at least `liked_rating`."""
    return events.with_columns(pl.coalesce("like", pl.col("rating") >= liked_rating))


def get_day(path: Path) -> int:
    """Return the day of a file of impressions or withdrawals, as the number of days since the Unix epoch."""
    return (date.fromisoformat(path.stem) - _EPOCH).days


def _get_file_name(day: int) -> str:
    return f"{_EPOCH + timedelta(days=day)}.parquet"


class EventArchive:
    """The files in a workspace's `behaviour/` directory, as of this machine's last `open_archive`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.directory = settings.state_directory / "behaviour"
        self.files = ArchiveFiles(settings, self.directory)
        self.impressions_directory = self.directory / "events"
        self.withdrawals_directory = self.directory / "withdrawals"
        self.users_path = self.directory / "users.parquet"
        self.users = PatchedTable(self.files, self.users_path, ["user"], ["user"], USER_SCHEMA)
        self.recall_index_path = self.directory / "recall_index.arrow"
        self.ranker_state_directory = self.directory / "memory"

    def list_day_files(self) -> list[Path]:
        """Return the paths of the files of impressions, of which each UTC day has one, oldest first."""
        return self.files.list_files(self.impressions_directory)

    def list_days(self) -> list[int]:
        """Return the days that have impressions, oldest first."""
        return list(map(get_day, self.list_day_files()))

    def list_withdrawal_days(self) -> list[int]:
        """Return the days on which an action was withdrawn, oldest first."""
        return list(map(get_day, self.files.list_files(self.withdrawals_directory)))

    def get_impression_table(self, day: int) -> PatchedTable:
        path = self.impressions_directory / _get_file_name(day)
        return PatchedTable(self.files, path, PAIR_KEY, IMPRESSION_ORDER, IMPRESSION_SCHEMA)

    def get_withdrawal_table(self, day: int) -> PatchedTable:
        path = self.withdrawals_directory / _get_file_name(day)
        return PatchedTable(self.files, path, PAIR_KEY, list(WITHDRAWAL_SCHEMA), WITHDRAWAL_SCHEMA)

    def list_tables(self) -> list[PatchedTable]:
        """Return the tables of all impressions, withdrawals and users."""
        impression_tables = map(self.get_impression_table, self.list_days())
        return [*impression_tables, *map(self.get_withdrawal_table, self.list_withdrawal_days()), self.users]

    def get_period_start(self, day_count: int) -> float:
        """Return the Unix time at which the newest `day_count` days that have events start, or 0 if there are none."""
        days = self.list_days()[-day_count:]
        return float(days[0] * SECONDS_PER_DAY) if days else 0.0

    def count_impressions(self) -> dict[int, int]:
        """Return the number of impressions of each day. It is 0 for a released file that is not migrated yet."""
        return dict.fromkeys(self.list_days(), 0) | read_state(self.files).impression_counts

    def summarize_period(self, day_count: int) -> tuple[int, float | None]:
        """Return the impression count of the newest `day_count` days that have events, and the last one's time."""
        days = self.list_days()[-day_count:]
        impression_counts = self.count_impressions()
        last_time = self.scan_stored_impressions(days[-1:], is_sorted=False).select(pl.col("time").max()).collect()
        return sum(impression_counts[day] for day in days), last_time.item()

    def get_change_token(self) -> str:
        """Return a value that changes whenever the stored impressions or users change."""
        tokens = [table.get_change_token() for table in self.list_tables()]
        return hashlib.sha256(repr(tokens).encode()).hexdigest()[:16]

    def remove_ranker_state(self) -> None:
        """Delete the rankers' state files. A ranker rebuilds a missing one from the impressions."""
        for state_path in self.files.list_files(self.ranker_state_directory):
            self.files.delete_file(state_path)

    def read_users(self) -> pl.DataFrame:
        """Return the columns of `USER_SCHEMA`, sorted by user id."""
        return self.users.scan_rows().collect()

    def scan_withdrawals(self, first_day: int) -> pl.LazyFrame:
        """Return the withdrawals from `first_day` on."""
        days = [day for day in self.list_withdrawal_days() if day >= first_day]
        return self._scan_tables(map(self.get_withdrawal_table, days), WITHDRAWAL_SCHEMA, is_sorted=False)

    def scan_impressions(self, day_count: int | None = None, end_time: float | None = None) -> pl.LazyFrame:
        """Return the impressions in time order, with each user's age and gender, and with high ratings as likes.

        `day_count` limits them to that many of the newest days that have events, and `end_time` to earlier ones.
        """
        days = self.list_days()
        if end_time is not None:
            days = [day for day in days if day * SECONDS_PER_DAY < end_time]
        impressions = self.scan_days(days[-day_count:] if day_count else days)
        return impressions if end_time is None else impressions.filter(pl.col("time") < end_time)

    def scan_days(self, days: list[int]) -> pl.LazyFrame:
        """Return what `scan_impressions` does, for the ascending `days`."""
        impressions = self.scan_stored_impressions(days)
        withdrawals = self.scan_withdrawals(min(days, default=0))
        return self.complete_impressions(impressions, withdrawals, self.users.scan_rows(is_sorted=False))

    def scan_stored_impressions(self, days: list[int], *, is_sorted: bool = True) -> pl.LazyFrame:
        """Return the rows of the tables of `days`, before `complete_impressions`."""
        return self._scan_tables(map(self.get_impression_table, days), IMPRESSION_SCHEMA, is_sorted=is_sorted)

    def complete_impressions(
        self, impressions: pl.LazyFrame, withdrawals: pl.LazyFrame, users: pl.LazyFrame
    ) -> pl.LazyFrame:
        """Apply `withdrawals` to the stored `impressions`, add the ages and genders of `users`, and fill in likes."""
        impressions = (
            apply_withdrawals(impressions.with_columns(pl.col("is_shared").fill_null(False)), withdrawals)
            .drop(f"{action}_at" for action in WITHDRAWAL_COLUMNS)
            .join(users.select("user", "age", "gender"), "user", "left", maintain_order="left")
            .with_columns(pl.when(~pl.col("is_shared")).then(pl.col("age", "gender")).name.keep())
        )
        return fill_likes_from_ratings(impressions, self.settings.liked_rating)

    def _scan_tables(
        self, tables: Iterable[PatchedTable], schema: dict[str, type[pl.DataType]], *, is_sorted: bool
    ) -> pl.LazyFrame:
        """Concatenate `tables`. Adjacent ones with no patch share a scan, since a log can have thousands of days."""
        frames = []
        for has_patch, group in groupby(tables, lambda table: self.files.has_file(table.patch_path)):
            if has_patch:
                frames += [table.scan_rows(is_sorted=is_sorted) for table in group]
            elif paths := [table.path for table in group if self.files.fetch_file(table.path)]:
                frames.append(scan_parquet(paths, schema))
        return pl.concat(frames or [pl.LazyFrame(schema=schema)])


def open_archive(workspace: Workspace) -> EventArchive:
    """Return the archive of `workspace`, with the changes that other machines have published."""
    archive = EventArchive(workspace.settings)
    archive.files.refresh(workspace)
    return archive


@contextmanager
def lock_archive(workspace: Workspace) -> Iterator[EventArchive]:
    """Yield the archive while holding `INGEST_LOCK_NAME`, and then publish its changes to other machines."""
    with workspace.acquire_lock(INGEST_LOCK_NAME):
        archive = open_archive(workspace)
        try:
            yield archive
        except DamagedFileError as error:
            if error.derived_path:  # The next update finds it missing, and derives it again.
                archive.files.delete_file(error.derived_path)
                archive.files.publish(workspace)
            raise
        archive.files.publish(workspace)
