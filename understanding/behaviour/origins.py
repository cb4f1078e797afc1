"""Stores raw events by origin. An origin is whatever supplied them: usually one file name, with its source.

An origin's events are in segments, which are immutable Parquet artifacts and so are also under `storage_url`. The
database lists each origin's segments, and writing that list commits a change. Writers hold `INGEST_LOCK_NAME`.
"""

import logging
import time
import uuid
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import polars as pl
from sqlalchemy import Connection

from understanding.behaviour.archive_files import DamagedFileError, get_storage_location, is_truncated
from understanding.behaviour.event_files import EVENT_SCHEMA, USER_COLUMNS
from understanding.behaviour.event_merging import DAY_EXPRESSION
from understanding.errors import ForeignStoreError
from understanding.profile import ACTIONS
from understanding.store import event_origins, key_values
from understanding.store.event_origins import (
    RECORDED_ORIGIN_NAME,
    RELEASED_ORIGIN_NAME,
    SEGMENT_DIRECTORY,
    Origin,
    Segment,
)
from understanding.store.file_records import RowError
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

RAW_SCHEMA = {column: dtype for column, dtype in EVENT_SCHEMA.items() if column not in USER_COLUMNS}
USER_SCHEMA = {column: EVENT_SCHEMA[column] for column in ("user", *USER_COLUMNS)}
HAS_USER_VALUE = pl.any_horizontal(pl.col(USER_COLUMNS).is_not_null())
EVENT_KEY = ["user", "item", "time"]
"""An event that its origin gives again with this key replaces the earlier one, unless their request ids differ."""
MAX_EXTENDED_SEGMENT_ROWS = 200_000
"""`append_events` starts a new segment when the last has this many rows."""
ROWS_PER_GROUP = 65_536
"""A read of one day skips the row groups of a segment's other days."""

_UPLOADED_KEY = "event segments uploaded"
"""Its value names the storage and the store for which every segment is known to be uploaded."""

type FrameTransform = Callable[[pl.DataFrame], pl.DataFrame]


class OriginStore:
    """Reads and changes the origins of one workspace.

    Storage that another store owns is never changed. That raises ForeignStoreError, unless `allows_local_only` is set:
    then the change is made in this workspace alone, and is uploaded after a takeover.
    """

    def __init__(self, workspace: Workspace, *, allows_local_only: bool = False) -> None:
        self._workspace = workspace
        self._allows_local_only = allows_local_only
        self.errors: list[RowError] = []
        """The truncated files that were found."""
        with workspace.begin_read() as db:
            self.origins = {(origin.name, origin.source): origin for origin in event_origins.list_origins(db)}
            # With the identity in each name, a workspace that is opened on the wrong database deletes no segment.
            self._name_prefix = f"{SEGMENT_DIRECTORY}/{key_values.get_value(db, 'identity')}-"

    def get_origin(self, name: str, source: str | None) -> Origin:
        """Return the origin with `name` and `source`, which is empty if it has not been saved."""
        return self.origins.get((name, source)) or Origin(name=name, source=source)

    def scan_segment(self, name: str) -> pl.LazyFrame:
        """Return the rows of the segment `name`, after downloading it if necessary."""
        if self.find_truncated_segments([name]):
            raise DamagedFileError(str(self._describe_truncation(name)))
        return pl.scan_parquet(self._workspace.artifacts.fetch_artifact(name), glob=False, hive_partitioning=False)

    def has_segment(self, name: str) -> bool:
        """Return whether the segment `name`, which no origin may list any more, can still be read."""
        path = self._workspace.artifacts.fetch_artifact(name, missing_ok=True)
        return path is not None and not is_truncated(path)

    def find_truncated_segments(self, names: Iterable[str]) -> set[str]:
        """Return those of `names` that are truncated, both here and in the storage, and add them to `errors`."""
        artifacts = self._workspace.artifacts
        truncated_names = set()
        for name in names:
            path = artifacts.fetch_artifact(name)
            if not is_truncated(path):
                continue
            if self._workspace.settings.storage_url:
                path.unlink()
                if self.has_segment(name):
                    continue
                path.touch()  # If the storage lacks it too, it is still reported as truncated.
            truncated_names.add(name)
            if (error := self._describe_truncation(name)) not in self.errors:
                self.errors.append(error)
        return truncated_names

    def _describe_truncation(self, name: str) -> RowError:
        [origin] = (origin for origin in self.origins.values() if name in event_origins.list_segment_names([origin]))
        message = "the file is truncated, so its events are ignored. Restore it from a backup"
        if origin.name not in (RECORDED_ORIGIN_NAME, RELEASED_ORIGIN_NAME):
            source_path = self._workspace.settings.home / origin.name
            message += f", or run `understanding events --remove {source_path}` and load that file again"
        return RowError(self._workspace.artifacts.home / name, None, message)

    def add_events(self, origin: Origin, events: pl.DataFrame) -> None:
        """Add `events` to `origin`, in place of its earlier events with the same key."""
        if events.is_empty():
            return
        events = events.select(*RAW_SCHEMA).sort("time", maintain_order=True)
        day_digests = _compute_day_digests(events)
        if any(segment.day_digests == day_digests for segment in origin.segments):
            return
        keys = events.select(*EVENT_KEY, "request_id")

        def drop_replaced_events(stored_events: pl.DataFrame) -> pl.DataFrame:
            has_request = pl.col("request_id").is_not_null()
            remaining_events = [
                stored_events.filter(~has_request).join(keys, EVENT_KEY, "anti"),
                stored_events.filter(has_request)
                .join(keys, keys.columns, "anti")
                .join(keys.filter(~has_request), EVENT_KEY, "anti"),
            ]
            return pl.concat(remaining_events)

        self.rewrite_events(origin, drop_replaced_events, day_digests.keys())
        origin.segments.append(self._write_event_segment(events, _list_implied_actions(events)))

    def append_events(self, origin: Origin, events: pl.DataFrame) -> None:
        """Add `events` to `origin` as further rows of one file. They replace no earlier event.

        They join the origin's last segment while that is small. An action that any row of the segment logs is false
        where it is missing.
        """
        if events.is_empty():
            return
        events = events.select(*RAW_SCHEMA)
        if origin.segments and origin.segments[-1].row_count < MAX_EXTENDED_SEGMENT_ROWS:
            events = pl.concat([self.scan_segment(origin.segments[-1].name).collect(), events], how="diagonal")
            origin.segments = origin.segments[:-1]
        logged_actions = [action for action in ACTIONS if events[action].is_not_null().any()]
        events = events.with_columns(pl.col(logged_actions).fill_null(False)).sort("time", maintain_order=True)
        origin.segments.append(self._write_event_segment(events, _list_implied_actions(events)))

    def rewrite_events(self, origin: Origin, transform: FrameTransform, days: Collection[int] | None = None) -> None:
        """Apply `transform` to each segment of `origin` that has events on any of `days`, or to all if that is None."""
        segments = []
        for segment in origin.segments:
            if days is not None and segment.day_digests.keys().isdisjoint(days):
                segments.append(segment)
                continue
            events = transform(self.scan_segment(segment.name).collect())
            if _compute_day_digests(events) == segment.day_digests:
                segments.append(segment)
            elif not events.is_empty():
                segments.append(self._write_event_segment(events.sort("time"), segment.implied_actions))
        origin.segments = segments

    def add_users(self, origin: Origin, rows: pl.DataFrame, *, loaded_at: float | None = None) -> None:
        """Add the `USER_COLUMNS` of `rows` to `origin`. The last one with the latest `loaded_at` is current.

        A value's `valid_from` is its row's `time`, or else `loaded_at`. Of each user's rows, only those are stored that
        change a value or that repeat one for the last time.
        """
        loaded_at_column = pl.lit(time.time() if loaded_at is None else loaded_at, pl.Float64)
        users = rows.filter(HAS_USER_VALUE).select(
            *USER_SCHEMA, loaded_at=loaded_at_column, valid_from=pl.coalesce(pl.col("^time$"), loaded_at_column)
        )
        if users.is_empty():
            return
        if origin.users_segment:
            users = pl.concat([self.read_users(origin), users])
        values = pl.struct(*USER_SCHEMA)
        users = users.with_row_index("load_order").with_columns(is_last=values.is_last_distinct())
        users = users.sort("user", "valid_from", "load_order").filter(
            values.ne_missing(values.shift()) | pl.col("is_last")
        )
        origin.users_segment = self._write_segment(users.sort("load_order").drop("load_order", "is_last"))

    def read_users(self, origin: Origin) -> pl.DataFrame:
        """Return the columns of `USER_SCHEMA`, `loaded_at` and `valid_from`. `origin` must have a `users_segment`."""
        users = add_missing_region(self.scan_segment(str(origin.users_segment)))
        # A segment of an earlier release has no `valid_from`.
        return users.select(*USER_SCHEMA, "loaded_at", valid_from=pl.coalesce("^valid_from$", "loaded_at")).collect()

    def rewrite_users(self, origin: Origin, transform: FrameTransform) -> None:
        """Apply `transform` to the user rows of `origin`."""
        if origin.users_segment:
            stored_users = self.scan_segment(origin.users_segment).collect()
            users = transform(stored_users)
            if not users.equals(stored_users):
                origin.users_segment = None if users.is_empty() else self._write_segment(users)

    def save_origin(self, db: Connection, origin: Origin) -> None:
        """Commit the changes to `origin` with the transaction of `db`."""
        event_origins.save_origin(db, origin)
        self.origins[origin.name, origin.source] = origin

    def remove_local_garbage(self) -> None:
        """Delete this machine's copies of the segments that no origin lists."""
        home = self._workspace.artifacts.home
        names = event_origins.list_segment_names(self.origins.values())
        for path in home.glob(f"{self._name_prefix}*"):
            if path.relative_to(home).as_posix() not in names:
                path.unlink(missing_ok=True)

    def synchronize_storage(self) -> None:
        """Delete the segments that no origin lists, and upload all others if the storage or its owner is new."""
        self.remove_local_garbage()
        workspace = self._workspace
        if not workspace.settings.storage_url:
            return
        names = event_origins.list_segment_names(self.origins.values())
        location = get_storage_location(workspace)
        try:
            workspace.check_owner("storage_url")
        except ForeignStoreError as error:
            log.warning("%s", error)
            return
        with workspace.begin_read() as db:
            is_uploaded = key_values.get_value(db, _UPLOADED_KEY) == location
        if not is_uploaded:
            self._upload_segments(names)
            with workspace.begin_write() as db:
                key_values.set_value(db, _UPLOADED_KEY, location)
        workspace.artifacts.remove_unreferenced([f"{self._name_prefix}*"], names)

    def _write_event_segment(self, events: pl.DataFrame, implied_actions: list[str]) -> Segment:
        return Segment(
            name=self._write_segment(events),
            row_count=len(events),
            day_digests=_compute_day_digests(events),
            implied_actions=implied_actions,
            complete_actions=[action for action in ACTIONS if not events[action].has_nulls()],
            logs_actions=any(events[action].is_not_null().any() for action in ACTIONS),
        )

    def _write_segment(self, rows: pl.DataFrame) -> str:
        name = f"{self._name_prefix}{uuid.uuid4().hex}.parquet"
        with self._workspace.artifacts.stage_artifact(name) as temporary_path:
            rows.write_parquet(temporary_path, row_group_size=ROWS_PER_GROUP)
        try:
            self._upload_segments([name])
        except ForeignStoreError:
            if not self._allows_local_only:
                raise
            with self._workspace.begin_write() as db:
                key_values.delete_value(db, _UPLOADED_KEY)
        return name

    def _upload_segments(self, names: Iterable[str]) -> None:
        for name in names:
            self._workspace.artifacts.upload_artifact(name)


def add_missing_region(users: pl.LazyFrame) -> pl.LazyFrame:
    """Return `users` with a `region` column, which the files of an earlier release lack."""
    return users.with_columns(region=pl.coalesce("^region$", pl.lit(None, pl.String)))


def get_origin_name(path: Path, home: Path) -> str:
    """Return the origin name of the file at `path`. Inside `home` it is relative, so that the workspace can move."""
    path = path.resolve()
    for directory in (home.resolve(), (home / "events").resolve()):  # events/ may be a link to another volume
        if path.is_relative_to(directory):
            prefix = Path() if directory == home.resolve() else Path("events")
            path = prefix / path.relative_to(directory)
            break
    return path.as_posix().encode(errors="backslashreplace").decode()


def _compute_day_digests(events: pl.DataFrame) -> dict[int, int]:
    """Return a hash of each day's events that ignores their order. Another version of Polars may give other hashes."""
    hashed_rows = events.select(DAY_EXPRESSION).with_columns(digest=events.hash_rows() // (1 << 24))
    return dict(hashed_rows.group_by("day").agg(pl.col("digest").sum()).sort("day").iter_rows())


def _list_implied_actions(events: pl.DataFrame) -> list[str]:
    """Return the actions that `events` log only where they occurred, as a file of clicks does."""
    logged_actions = [action for action in ACTIONS if events[action].is_not_null().any()]
    is_reaction = pl.any_horizontal(pl.col(*ACTIONS, "is_follow_up").fill_null(False))
    if events.group_by("user", "item").agg(has_reaction=is_reaction.any())["has_reaction"].all():
        return logged_actions
    return [action for action in logged_actions if events[action].all()]
