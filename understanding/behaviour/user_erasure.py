"""Removes erased users from the raw events, here and under `storage_url`, and from all that is derived from them."""

import shutil
from functools import partial

import polars as pl

from understanding.behaviour.archive import lock_archive
from understanding.behaviour.counting import update_counts
from understanding.behaviour.derivation import update_archive
from understanding.behaviour.origins import OriginStore
from understanding.behaviour.released_events import DAMAGED_DIRECTORY_NAME
from understanding.store import erased_users
from understanding.store.event_origins import list_segment_names
from understanding.store.workspace import Workspace


def drop_erased_users(workspace: Workspace, events: pl.DataFrame) -> pl.DataFrame:
    """Return `events` without the rows of erased users."""
    with workspace.begin_read() as db:
        erased_ids = erased_users.find_erased_ids(db, events["user"].unique())
    return events.filter(~pl.col("user").is_in(erased_ids)) if erased_ids else events


def complete_user_erasures(workspace: Workspace) -> int:
    """Apply the pending erasures, and return how many stored impressions that removed.

    An erasure stays pending until every file has been rewritten, so the next call finishes an interrupted one.
    """
    with workspace.begin_read() as db:
        pending_digests = erased_users.list_pending_digests(db)
    if not pending_digests:
        return 0
    drop_rows = partial(drop_erased_users, workspace)
    with lock_archive(workspace) as archive:
        update_archive(workspace, archive)
        store = OriginStore(workspace, allows_local_only=True)
        for origin in list(store.origins.values()):
            stored_names = list_segment_names([origin])
            store.rewrite_events(origin, drop_rows)
            store.rewrite_users(origin, drop_rows)
            if list_segment_names([origin]) != stored_names:
                with workspace.begin_write() as db:
                    store.save_origin(db, origin)
        removed_count = -update_archive(workspace, archive, store)
        if archive.directory.exists():
            for table in archive.list_tables():
                table.merge_patch()  # A patch only hides the rows that it replaces.
            shutil.rmtree(archive.directory / DAMAGED_DIRECTORY_NAME, ignore_errors=True)
            archive.remove_ranker_state()
            update_counts(workspace, archive, recount=True)
            archive.files.publish(workspace)
        if store.origins:
            store.synchronize_storage()
        with workspace.begin_write() as db:
            erased_users.mark_complete(db, pending_digests)
    return removed_count
