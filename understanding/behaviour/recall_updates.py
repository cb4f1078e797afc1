"""Applies changed impressions to the stored recall index, by patching it."""

import time
from dataclasses import replace

import numpy as np
import polars as pl

from content_models.durations import SECONDS_PER_DAY
from content_models.keys import find_key_indices
from content_models.ranking.recall.collaborative import MAX_TRAINING_EVENTS, CollaborativeModel
from content_models.ranking.recall.event_index import PREFERENCE_BY_FEEDBACK, EventIndex, Events
from content_models.ranking.recall.patched_index import PatchedEventIndex
from understanding.behaviour.archive import EventArchive
from understanding.behaviour.impressions import hash_column
from understanding.behaviour.patched_table import MAX_PATCH_FRACTION, MAX_PATCH_ROWS, add_weight, sum_weights
from understanding.behaviour.recall_files import (
    IndexPatch,
    StoredIndex,
    read_recall_index,
    write_models,
    write_patch,
    write_recall_index,
)
from understanding.behaviour.recall_index import (
    filter_indexed_events,
    find_end_time,
    rank_well_received_items,
    select_indexed_columns,
)

MIN_PATCHED_EVENTS = 20_000
"""A smaller index is rebuilt at every change, with its models, which takes about as long as patching it."""
REFIT_FRACTION = 0.02
MAX_UNFITTED_COUNT = 2000
"""A model is refitted when this many of its events, or `REFIT_FRACTION` of them, have changed."""

_DAY = (pl.col("times") // SECONDS_PER_DAY).alias("day")


def is_refit_due(changed_count: int, event_count: int) -> bool:
    """Return whether to refit a model of `event_count` events, of which `changed_count` changed since its fit."""
    return changed_count >= min(MAX_UNFITTED_COUNT, REFIT_FRACTION * event_count)


def update_recall_index(archive: EventArchive, changes: pl.DataFrame, previous_count_id: str, count_id: str) -> None:
    """Apply `changes` to the index of the locked `archive`. They are impressions with a `weight`.

    The index is rebuilt if it does not have the impressions of `previous_count_id`, or if a patch would be too large.
    """
    stored_index = read_recall_index(archive)
    patch = None
    if stored_index and stored_index.patch.header.count_id == previous_count_id:
        patch = _extend_patch(stored_index, changes)
    if stored_index is None or patch is None:
        write_recall_index(archive, count_id)
        return
    header = patch.header
    header.count_id = count_id
    header.history_start = archive.get_period_start(archive.settings.history_days)
    index = replace(stored_index, patch=patch).apply_patch()
    header.end_time = find_end_time(index, time.time())
    needs_refit = is_refit_due(header.unfitted_count, len(index.engagement_rows))
    if needs_refit:
        header.unfitted_count = 0
    write_patch(archive, patch)
    if needs_refit:
        model = CollaborativeModel.fit(_index_latest_preferences(index), header.end_time)
        write_models(archive, header.build_id, model, rank_well_received_items(index, header.end_time))


def _extend_patch(stored_index: StoredIndex, impressions: pl.DataFrame) -> IndexPatch | None:
    """Return the stored patch with the changed `impressions` applied, or None if the index has to be rebuilt."""
    base = stored_index.base
    header, removed_rows, added_events, new_item_ids = stored_index.patch
    max_row_count = min(MAX_PATCH_FRACTION * len(base.times), MAX_PATCH_ROWS)
    indexed_columns = select_indexed_columns(impressions.lazy(), "weight")
    changes = sum_weights(filter_indexed_events(indexed_columns, header.skip_start).collect())
    top_position = np.inf if header.top_position is None else header.top_position
    is_too_large = len(added_events.times) + len(changes) > max_row_count
    if len(base.times) < MIN_PATCHED_EVENTS or is_too_large or (changes["position"] < top_position).any():
        return None

    item_ids = pl.concat([pl.Series(stored_index.base_item_ids), pl.Series(new_item_ids, dtype=pl.String)])
    known_items = item_ids.to_frame("item").with_row_index().join(changes, "item", "semi")
    unknown_ids = changes.join(known_items, "item", "anti")["item"].unique().sort().to_list()
    index_by_id = dict(known_items.select("item", "index").iter_rows())
    index_by_id |= {item_id: index for index, item_id in enumerate(unknown_ids, len(item_ids))}
    changed_events = Events(
        times=changes["time"].to_numpy(),
        user_keys=hash_column("user", changes["user"]),
        items=changes["item"].replace_strict(index_by_id, return_dtype=pl.Int32).cast(pl.Int32).to_numpy(),
        feedback=changes["feedback"].to_numpy(),
        positions=changes["position"].cast(pl.Float32).to_numpy(),
    )
    change_rows = _to_frame(changed_events).with_columns(changes["weight"])

    # The rows that the changes may replace move from the log to the patch.
    moved_rows = np.setdiff1d(_find_affected_rows(base, change_rows), removed_rows)
    old_rows = _to_frame(added_events.merge(base.select_events(moved_rows)))
    is_affected = pl.col("user_keys").is_in(change_rows["user_keys"].implode())
    affected_rows = sum_weights(add_weight(old_rows.filter(is_affected), 1), change_rows).filter(pl.col("weight") > 0)
    affected_rows = affected_rows.drop("weight")[np.repeat(np.arange(len(affected_rows)), affected_rows["weight"])]
    # The log orders a user's simultaneous events by item id, which decides their discounts.
    item_ids = item_ids.append(pl.Series(unknown_ids, dtype=pl.String))
    affected_rows = affected_rows.sort("times", item_ids.gather(affected_rows["items"]))
    new_rows = pl.concat([old_rows.filter(~is_affected), affected_rows]).sort("times", maintain_order=True)
    if _loses_first_event(base, change_rows, new_rows):
        return None

    preference_count = np.count_nonzero(PREFERENCE_BY_FEEDBACK[changed_events.feedback])
    return IndexPatch(
        header=header.model_copy(update={"unfitted_count": header.unfitted_count + int(preference_count)}),
        removed_rows=np.union1d(removed_rows, moved_rows),
        added_events=Events._make(new_rows[name].to_numpy() for name in Events._fields),
        new_item_ids=new_item_ids + unknown_ids,
    )


def _to_frame(events: Events) -> pl.DataFrame:
    return pl.DataFrame(events._asdict())


def _expand_ranges(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the concatenation of range(start, end) over the pairs of `starts` and `ends`."""
    lengths = ends - starts
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def _find_affected_rows(base: EventIndex, changes: pl.DataFrame) -> np.ndarray:
    """Return the changed users' rows on the changed days, and the unidentified users' rows at the removed times."""
    user_days = changes.filter(pl.col("user_keys") != 0).select("user_keys", _DAY).unique()
    user_indices = find_key_indices(base.user_keys, user_days["user_keys"].unique().to_numpy())
    user_indices = user_indices[user_indices >= 0]
    rows = base.rows_by_user[_expand_ranges(base.user_offsets[user_indices], base.user_offsets[user_indices + 1])]
    first_day = user_days["day"].to_numpy().min(initial=np.inf)
    rows = rows[rows >= np.searchsorted(base.times, first_day * SECONDS_PER_DAY)]
    user_rows = (
        _to_frame(base.select_events(rows)).with_columns(_DAY, row=rows).join(user_days, user_days.columns, "semi")
    )

    times = changes.filter(pl.col("user_keys") == 0, pl.col("weight") < 0)["times"].unique().to_numpy()
    rows = _expand_ranges(np.searchsorted(base.times, times), np.searchsorted(base.times, times, side="right"))
    return np.union1d(user_rows["row"].to_numpy(), rows[base.select_events(rows).user_keys == 0]).astype(np.int64)


def _loses_first_event(base: EventIndex, changes: pl.DataFrame, patch_rows: pl.DataFrame) -> bool:
    """Return whether an item's first time may have become later, which `PatchedEventIndex` cannot represent."""
    patch_times = patch_rows.group_by("items").agg(first_time=pl.col("times").min())
    removals = changes.filter(pl.col("weight") < 0).join(patch_times, "items", "left")
    removals = removals.filter(pl.col("times") < pl.col("first_time").fill_null(np.inf))
    items = removals["items"].to_numpy()
    if (items >= base.item_count).any():
        return True
    return bool((removals["times"].to_numpy() <= base.first_times[items]).any())


def _index_latest_preferences(index: PatchedEventIndex) -> EventIndex:
    """Return an index of at least the last `MAX_TRAINING_EVENTS` events that express a preference."""
    has_preference = PREFERENCE_BY_FEEDBACK > 0
    rows = np.flatnonzero(has_preference[index.feedback])[-MAX_TRAINING_EVENTS - len(index.removed_rows) :]
    added_rows = np.flatnonzero(has_preference[index.added.feedback])
    return EventIndex.from_events(*index.select_current_events(rows, added_rows))
