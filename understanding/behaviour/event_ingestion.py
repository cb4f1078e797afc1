"""Loads and unloads event files. A file is read once, and again whenever it changes."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

import polars as pl

from understanding.behaviour.archive import lock_archive
from understanding.behaviour.bucket_inbox import BucketInbox
from understanding.behaviour.derivation import update_archive
from understanding.behaviour.event_files import collect_row_errors, read_event_file, require_column
from understanding.behaviour.event_merging import DAY_EXPRESSION
from understanding.behaviour.event_recording import compact_recorded_events
from understanding.behaviour.origins import EVENT_KEY, OriginStore, get_origin_name
from understanding.behaviour.user_erasure import complete_user_erasures, drop_erased_users
from understanding.errors import UserError
from understanding.feed.changed_files import MAX_STORED_ERRORS, load_changed_files
from understanding.feed.files import InputFile, get_change_token
from understanding.feed.ingest import IngestReport
from understanding.feed.media import MediaUnavailableError
from understanding.profile import ACTIONS, AMOUNTS
from understanding.store import file_records
from understanding.store.event_origins import RECORDED_ORIGIN_NAME, RELEASED_ORIGIN_NAME, Origin
from understanding.store.file_records import EVENTS_SOURCE_PREFIX, FileRecord, RowError
from understanding.store.media import compute_file_digest
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

_MERGED_OUTCOME = "known or merged"


def ingest_event_files(
    workspace: Workspace,
    input_files: Sequence[InputFile],
    *,
    watch_mode: bool = False,
    on_progress: Callable[[int], object] | None = None,
) -> IngestReport:
    """Store the newly recorded events, and the events of those `input_files` that are new or changed.

    `watch_mode` skips the files that are still being copied, and those that were unloaded and have not changed since.
    It also reads the files under `STORAGE_URL/events`.
    The oldest file is read first, so that the newest age, gender and region of a user are kept.
    """
    complete_user_erasures(workspace)
    with lock_archive(workspace) as archive:
        if recorded_count := compact_recorded_events(workspace, OriginStore(workspace)):
            log.info("Events: %s that were recorded through the API were stored", f"{recorded_count:,}")
        migration_store = OriginStore(workspace, allows_local_only=True)
        update_archive(workspace, archive, migration_store)
        store = OriginStore(workspace)
        file_sources = {
            (input_file.path, EVENTS_SOURCE_PREFIX + (input_file.source or ""))
            for input_file in input_files
            if input_file.is_table and not (watch_mode and _is_unloaded(workspace, store, input_file))
        }
        report = load_changed_files(
            workspace,
            sorted(file_sources, key=_get_age_sort_key),
            partial(_read_rows, workspace, on_progress=on_progress),
            partial(_save_rows, workspace, store),
            watch_mode=watch_mode,
        )
        if watch_mode and workspace.settings.storage_url:
            _load_bucket_files(workspace, store, report, on_progress)
        added_count = max(0, update_archive(workspace, archive, store))
        report.errors += dict.fromkeys([*migration_store.errors, *store.errors])
        if store.origins:
            store.synchronize_storage()
    if _MERGED_OUTCOME in report.counts:
        report.counts["new"] = added_count
        report.counts[_MERGED_OUTCOME] = max(0, report.counts[_MERGED_OUTCOME] - added_count)
    return report


def _load_bucket_files(
    workspace: Workspace, store: OriginStore, report: IngestReport, on_progress: Callable[[int], object] | None
) -> None:
    """Store the events of the bucket's new and changed files, and add their counts and errors to `report`."""
    inbox = BucketInbox(workspace)
    for record in inbox.list_changed_files():
        try:
            with inbox.open_local_copy(record) as local_path:
                rows = _read_rows(workspace, local_path, on_progress)
        except MediaUnavailableError as error:
            report.errors.append(RowError(record.path, None, str(error)))
            continue
        report.counts.update(_save_rows(workspace, store, rows, record, inbox.get_inbox_path(str(record.path))))
        report.errors += record.errors


def _is_unloaded(workspace: Workspace, store: OriginStore, input_file: InputFile) -> bool:
    origin = store.get_origin(get_origin_name(input_file.path, workspace.settings.home), input_file.source)
    return origin.removed_digest is not None and origin.removed_digest == _compute_digest(input_file.path)


def _compute_digest(path: Path) -> str | None:
    try:
        return compute_file_digest(path)
    except OSError:
        return None


def _get_age_sort_key(file_source: tuple[Path, str]) -> tuple[list[str], Path, str]:
    path, source = file_source
    _size, *timestamps = get_change_token(path).split(":")
    return timestamps, path, source


def _read_rows(workspace: Workspace, path: Path, on_progress: Callable[[int], object] | None = None) -> pl.DataFrame:
    return require_column(read_event_file(path, workspace.settings.timezone, on_progress), "time", "time")


def _select_valid_rows(workspace: Workspace, rows: pl.DataFrame, source: str | None) -> pl.DataFrame:
    """Return the `rows` that have no error and no erased user, with the prefix of `source` on their item ids."""
    rows = drop_erased_users(workspace, rows.filter(pl.col("problem").is_null()))
    return rows.with_columns(item=pl.lit(f"{source}:") + pl.col("item")) if source else rows


def _save_rows(
    workspace: Workspace, store: OriginStore, rows: pl.DataFrame, record: FileRecord, path: Path | None = None
) -> dict[str, int]:
    """Store the valid `rows`, save `record` with the errors of the others, and return the report's counts.

    `path` names the origin, and defaults to that of `record`.
    """
    path = path or Path(record.path)
    source = (record.source or "").removeprefix(EVENTS_SOURCE_PREFIX) or None
    record.errors = collect_row_errors(rows, record.path, MAX_STORED_ERRORS)
    rows = _select_valid_rows(workspace, rows, source)
    events = rows.filter(pl.col("item").is_not_null())
    origin = store.get_origin(get_origin_name(path, workspace.settings.home), source)
    origin.removed_digest = None
    store.add_events(origin, events)
    store.add_users(origin, rows)
    changed_origins = [origin]
    released_origin = store.get_origin(RELEASED_ORIGIN_NAME, None)
    released_versions = _get_released_versions(released_origin, path)
    if released_versions and record.change_token.rpartition(":")[0] not in released_versions:
        store.rewrite_events(released_origin, partial(_clear_corrected_values, events), _list_days(events))
        changed_origins.append(released_origin)
    with workspace.begin_write() as db:
        for changed_origin in changed_origins:
            store.save_origin(db, changed_origin)
        file_records.save_record(db, record)
    return {"new": 0, _MERGED_OUTCOME: len(events), "of users": len(rows) - len(events)}


def _get_released_versions(released_origin: Origin, path: Path) -> list[str]:
    """Return the versions of the file at `path` that an earlier release loaded. It may have been moved since."""
    return released_origin.file_versions.get(path.as_uri().rpartition("/")[2], [])


def _list_days(events: pl.DataFrame) -> set[int]:
    return set(events.select(DAY_EXPRESSION.unique()).to_series())


def _clear_corrected_values(events: pl.DataFrame, impressions: pl.DataFrame) -> pl.DataFrame:
    """Set to null those values of the released `impressions` that the corrected `events` give again.

    An action that never occurs in `events` is kept, because the release may have merged it in from another file.
    """
    columns = [column for column in (*ACTIONS, *AMOUNTS) if events[column].cast(pl.Boolean).any()]
    corrected_impressions = impressions.join(events, EVENT_KEY, "semi").with_columns(
        pl.lit(None, impressions.schema[column]).alias(column) for column in columns
    )
    return pl.concat([impressions.join(events, EVENT_KEY, "anti"), corrected_impressions])


def unload_event_files(workspace: Workspace, paths: Sequence[Path], source: str | None = None) -> int:
    """Remove the events that came from the files or directories `paths`, and return the number of removed impressions.

    The files need not exist. With `source`, only what was loaded for that source is removed. If nothing was loaded
    from one of `paths`, this raises UserError and removes nothing.
    """
    home = workspace.settings.home
    with lock_archive(workspace) as archive:
        workspace.check_owner("storage_url")
        update_archive(workspace, archive)
        store = OriginStore(workspace)
        origins = {
            (origin.name, origin.source): origin
            for path in paths
            for origin in _find_origins(workspace, store, path.resolve(), source)
        }
        released_origin = store.get_origin(RELEASED_ORIGIN_NAME, None)
        for origin in origins.values():
            if _get_released_versions(released_origin, home / origin.name):
                for segment in origin.segments:
                    keys = store.scan_segment(segment.name).select(EVENT_KEY).collect()
                    drop_events = partial(pl.DataFrame.join, other=keys, on=EVENT_KEY, how="anti")
                    store.rewrite_events(released_origin, drop_events, segment.day_digests.keys())
            origin.segments = []
            origin.users_segment = None
            origin.removed_digest = _compute_digest(home / origin.name)
        with workspace.begin_write() as db:
            if released_origin.file_versions:
                store.save_origin(db, released_origin)
            for origin in origins.values():
                store.save_origin(db, origin)
                # An empty change token clears the file's errors, and lets it be loaded again.
                record_source = EVENTS_SOURCE_PREFIX + (origin.source or "")
                file_records.save_record(db, FileRecord((home / origin.name).resolve(), record_source, ""))
        removed_count = -update_archive(workspace, archive, store)
        store.synchronize_storage()
    return max(0, removed_count)


def _find_origins(workspace: Workspace, store: OriginStore, path: Path, source: str | None) -> list[Origin]:
    """Return the origins at or under `path`. A file that only an earlier release loaded is read into a new one."""
    name = get_origin_name(path, workspace.settings.home)
    origins = [
        origin
        for origin in store.origins.values()
        if origin.name not in (RELEASED_ORIGIN_NAME, RECORDED_ORIGIN_NAME)
        and PurePosixPath(origin.name).is_relative_to(name)
        and source in (None, origin.source)
    ]
    if origins:
        return origins
    if not _get_released_versions(store.get_origin(RELEASED_ORIGIN_NAME, None), path):
        raise UserError(f"No events were loaded from {path}" + (f" for the source {source}" if source else ""))
    if not path.is_file():
        raise UserError(f"{path} was loaded by an earlier release, so the file is needed to identify its events")
    origin = store.get_origin(name, source)
    store.add_events(origin, _select_valid_rows(workspace, _read_rows(workspace, path), source).drop_nulls("item"))
    return [origin]
