"""Brings the sums, the rates and the recall index up to date with the impressions, from the log of their changes."""

import logging
import uuid
from collections.abc import Collection, Iterator, Mapping

import polars as pl

from content_models.durations import SECONDS_PER_DAY
from understanding.behaviour.archive import PAIR_KEY, EventArchive
from understanding.behaviour.archive_state import ArchiveState, ChangeLog, read_state, write_state
from understanding.behaviour.day_inputs import split_days
from understanding.behaviour.event_merging import DAY_EXPRESSION, IMPRESSION_SCHEMA, WITHDRAWAL_SCHEMA
from understanding.behaviour.measure_sums import (
    SumTable,
    aggregate_by_item,
    aggregate_by_user,
    open_item_sums,
    open_user_sums,
    rebuild_sums,
)
from understanding.behaviour.outlier_users import find_outlier_users, mask_outlier_users
from understanding.behaviour.patched_table import add_weight, select_by_keys, sum_weights
from understanding.behaviour.rate_updates import update_rates
from understanding.behaviour.recall_files import write_recall_index
from understanding.behaviour.recall_updates import update_recall_index
from understanding.store import key_values
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

_COUNTED_KEY = "events counted"
"""The `count_id` of the stored rates, and the settings that they were computed with."""


def update_counts(workspace: Workspace, archive: EventArchive, *, recount: bool = False) -> int | None:
    """Return the number of profiles whose rates changed, or None if nothing was new. `archive` is locked and current.

    With `recount`, or if an earlier update was interrupted, everything is computed from all impressions.
    """
    settings = workspace.settings
    state = read_state(archive.files)
    change_log = ChangeLog(archive.files)
    settings_key = repr([settings.action_weights, settings.liked_rating, settings.history_days])
    with workspace.begin_read() as db:
        is_continued = not recount and key_values.get_value(db, _COUNTED_KEY) == [state.count_id, settings_key]
    if is_continued and change_log.is_empty:
        return None
    previous_count_id = state.count_id if is_continued else None
    count_id = uuid.uuid4().hex
    state.count_id = None
    write_state(archive.files, state)
    with workspace.begin_write() as db:
        key_values.delete_value(db, _COUNTED_KEY)

    if previous_count_id:
        changes = _read_changes(archive, change_log)
        changed_count = update_rates(workspace, archive, _add_changes(archive, state, changes))
        update_recall_index(archive, changes, previous_count_id, count_id)
        if state.ranker_change_count is not None:
            state.ranker_change_count += len(changes)
    else:
        _rebuild_sums(archive, state)
        changed_count = update_rates(workspace, archive, None)
        write_recall_index(archive, count_id)
        state.ranker_change_count = None
    _log_outlier_users(state.outlier_ids)

    change_log.clear()
    state.count_id = count_id
    write_state(archive.files, state)
    with workspace.begin_write() as db:
        key_values.set_value(db, _COUNTED_KEY, [count_id, settings_key])
    return changed_count


def _rebuild_sums(archive: EventArchive, state: ArchiveState) -> None:
    def iter_impressions() -> Iterator[pl.DataFrame]:
        for days in split_days(archive.list_days(), archive.count_impressions()):
            yield archive.scan_days(days).drop("device", "request_id").collect()

    user_sums = open_user_sums(archive)
    rebuild_sums(user_sums, map(aggregate_by_user, iter_impressions()))
    state.outlier_ids = find_outlier_users(user_sums.scan_sums())
    masked_impressions = (mask_outlier_users(impressions, state.outlier_ids) for impressions in iter_impressions())
    rebuild_sums(open_item_sums(archive), map(aggregate_by_item, masked_impressions))


def _read_changes(archive: EventArchive, change_log: ChangeLog) -> pl.DataFrame:
    """Return the rows that `scan_impressions` has gained and lost, with their `weight`.

    A changed withdrawal or user also changes impressions that are stored as they were.
    """
    impression_changes = change_log.read_rows("impressions", IMPRESSION_SCHEMA)
    withdrawal_changes = change_log.read_rows("withdrawals", WITHDRAWAL_SCHEMA)
    user_changes = change_log.read_rows("users", archive.users.schema)
    pairs = withdrawal_changes.select(PAIR_KEY).unique()
    changed_users = sum_weights(user_changes.drop("region")).select("user").unique()
    changed_days = set(impression_changes.select(DAY_EXPRESSION.unique()).to_series())
    pair_days = _list_shown_days(open_user_sums(archive), pairs["user"])
    pair_days &= _list_shown_days(open_item_sums(archive), pairs["item"])
    user_days = _list_shown_days(open_user_sums(archive), changed_users["user"])
    pair_impressions = _read_impressions(archive, pair_days | changed_days, pairs).join(changed_users, "user", "anti")
    affected = pl.concat([pair_impressions, _read_impressions(archive, user_days | changed_days, changed_users)])

    user_ids = pl.concat([impression_changes["user"], affected["user"]]).unique().to_frame()
    users = archive.users.read_rows(user_ids)
    first_day = min(changed_days | pair_days | user_days, default=0)
    withdrawals = archive.scan_withdrawals(first_day).join(user_ids.lazy(), "user", "semi").collect()
    old_rows = pl.concat([impression_changes, add_weight(affected, -1)])
    old_context = (_revert_changes(withdrawals, withdrawal_changes), _revert_changes(users, user_changes))
    frames = [
        archive.complete_impressions(old_rows.lazy(), *old_context),
        archive.complete_impressions(add_weight(affected, 1).lazy(), withdrawals.lazy(), users.lazy()),
    ]
    return sum_weights(*pl.collect_all(frames))


def _revert_changes(rows: pl.DataFrame, changes: pl.DataFrame) -> pl.LazyFrame:
    """Return the distinct `rows` as they were before `changes`."""
    old_rows = sum_weights(add_weight(rows, 1), changes.with_columns(-pl.col("weight")))
    return old_rows.filter(pl.col("weight") > 0).drop("weight").lazy()


def _list_shown_days(sum_table: SumTable, keys: pl.Series) -> set[int]:
    """Return the days from the first to the last counted impression of each of the users or items `keys`."""
    spans = sum_table.read_sums(keys).select((pl.col("first_shown", "last_shown") // SECONDS_PER_DAY).cast(pl.Int64))
    return {day for first_day, last_day in spans.unique().iter_rows() for day in range(first_day, last_day + 1)}


def _read_impressions(archive: EventArchive, days: Collection[int], keys: pl.DataFrame) -> pl.DataFrame:
    """Return the stored impressions on `days` of the users or the pairs in `keys`."""
    if keys.is_empty():
        return pl.DataFrame(schema=IMPRESSION_SCHEMA)
    return select_by_keys(archive.scan_stored_impressions(sorted(days), is_sorted=False), keys).collect()


def _add_changes(archive: EventArchive, state: ArchiveState, changes: pl.DataFrame) -> pl.DataFrame:
    """Add the changed impressions to the sums, update the outlier users, and return the change in the items' sums."""
    user_sums = open_user_sums(archive)
    user_sums.add_changes(aggregate_by_user(changes))
    old_ids = state.outlier_ids
    new_ids = find_outlier_users(user_sums.scan_sums())
    state.outlier_ids = new_ids
    frames = [mask_outlier_users(changes, old_ids)]
    reclassified_ids = {
        user_id
        for measure in old_ids.keys() | new_ids.keys()
        for user_id in {*old_ids.get(measure, ())} ^ {*new_ids.get(measure, ())}
    }
    if reclassified_ids:
        impressions = archive.scan_impressions().filter(pl.col("user").is_in(reclassified_ids)).collect()
        frames.append(add_weight(mask_outlier_users(impressions, old_ids), -1))
        frames.append(add_weight(mask_outlier_users(impressions, new_ids), 1))
    item_changes = aggregate_by_item(pl.concat(frames, how="diagonal"))
    open_item_sums(archive).add_changes(item_changes)
    return item_changes


def _log_outlier_users(ids_by_measure: Mapping[str, list[str]]) -> None:
    if ids_by_measure:
        log.warning(
            "The rates of %s ignore users whose activity is far above all others', as a bot's is: %d",
            ", ".join(ids_by_measure),
            len(set().union(*ids_by_measure.values())),
        )
