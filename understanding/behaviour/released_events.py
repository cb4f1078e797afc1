"""Migrates the impressions and users of a release that kept no raw events, and so has no other copy of them."""

from pathlib import Path

import polars as pl
from sqlalchemy import select

from understanding.behaviour.archive import EventArchive, get_day
from understanding.behaviour.archive_files import is_truncated
from understanding.behaviour.archive_state import ArchiveState
from understanding.behaviour.day_inputs import ROWS_PER_BATCH
from understanding.behaviour.origins import RAW_SCHEMA, OriginStore
from understanding.behaviour.patched_table import DERIVED_METADATA
from understanding.store import schema
from understanding.store.event_origins import RELEASED_ORIGIN_NAME
from understanding.store.file_records import EVENTS_SOURCE_PREFIX, RowError
from understanding.store.workspace import Workspace

DAMAGED_DIRECTORY_NAME = "damaged"


def migrate_released_files(
    workspace: Workspace, archive: EventArchive, store: OriginStore, state: ArchiveState
) -> None:
    """Store the released files as one origin. This can be repeated. A truncated one is moved to `damaged/`."""
    paths = [path for path in archive.list_day_files() if get_day(path) not in state.inputs_by_day]
    if not state.users_segments:
        paths.append(archive.users_path)
    paths = [path for path in paths if path.exists()]
    for path in [path for path in paths if is_truncated(path)]:
        store.errors.append(_move_truncated_file(archive, path))
        paths.remove(path)
    day_paths = [path for path in paths if path != archive.users_path and not _is_derived(path)]
    has_users = archive.users_path in paths and not _is_derived(archive.users_path)
    if not day_paths and not has_users:
        return
    origin = store.get_origin(RELEASED_ORIGIN_NAME, None)
    frames = []
    for path in day_paths:
        frames.append(pl.read_parquet(path, glob=False))
        if path == day_paths[-1] or sum(map(len, frames)) >= ROWS_PER_BATCH:
            store.add_events(origin, pl.concat([pl.DataFrame(schema=RAW_SCHEMA), *frames], how="diagonal"))
            frames = []
    if has_users:
        store.add_users(origin, archive.read_users(), loaded_at=0)
    with workspace.begin_write() as db:
        if (origin.name, None) not in store.origins:
            is_event_file = schema.files.c.source.startswith(EVENTS_SOURCE_PREFIX)
            for uri, change_token in db.execute(select(schema.files.c.path, schema.files.c.stamp).where(is_event_file)):
                origin.file_versions.setdefault(uri.rpartition("/")[2], []).append(change_token.rpartition(":")[0])
            # A file that is still there is read again, since its rows say more than the merged impressions.
            db.execute(schema.files.update().where(is_event_file).values(stamp=""))
        store.save_origin(db, origin)


def _move_truncated_file(archive: EventArchive, path: Path) -> RowError:
    damaged_path = archive.directory / DAMAGED_DIRECTORY_NAME / path.name
    damaged_path.parent.mkdir(exist_ok=True)
    path.replace(damaged_path)
    archive.files.delete_file(path)
    message = (
        f"the file is truncated, and was moved to {damaged_path.parent}. The other days are intact. Load the event "
        "files that it was made from again"
    )
    return RowError(path, None, message)


def _is_derived(path: Path) -> bool:
    return DERIVED_METADATA.keys() <= pl.read_parquet_metadata(path).keys()
