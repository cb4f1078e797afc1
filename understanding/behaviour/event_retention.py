"""Deletes the events that are older than the setting `event_retention_days`."""

import time

import polars as pl

from content_models.durations import SECONDS_PER_DAY
from understanding.behaviour.event_merging import DAY_EXPRESSION
from understanding.behaviour.origins import OriginStore
from understanding.store.workspace import Workspace


def prune_events(workspace: Workspace, store: OriginStore, retention_days: int) -> int:
    """Remove the raw events of the UTC days that ended over `retention_days` ago, and return their number.

    The caller holds `INGEST_LOCK_NAME`, and then updates the archive and synchronizes the storage.
    """
    first_kept_day = int(time.time() // SECONDS_PER_DAY) - retention_days

    def drop_old_events(events: pl.DataFrame) -> pl.DataFrame:
        return events.filter(first_kept_day <= DAY_EXPRESSION)

    pruned_count = 0
    for origin in list(store.origins.values()):
        old_days = {day for segment in origin.segments for day in segment.day_digests if day < first_kept_day}
        if not old_days:
            continue
        expired_names = {segment.name for segment in origin.segments if max(segment.day_digests) < first_kept_day}
        pruned_origin = origin.omit_segments(expired_names)
        store.rewrite_events(pruned_origin, drop_old_events, old_days)
        with workspace.begin_write() as db:
            store.save_origin(db, pruned_origin)
        pruned_count += origin.count_events() - pruned_origin.count_events()
    return pruned_count
