"""Derives the archive's impressions, withdrawals and users from the raw events, incrementally.

When a few events of a day change, only their pairs of user and item are merged again, and the day's table is patched.
Any machine that has the database and the storage can rebuild the archive.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from understanding.behaviour.archive import PAIR_KEY, EventArchive, extract_users, get_day
from understanding.behaviour.archive_files import DamagedFileError, is_truncated
from understanding.behaviour.archive_state import (
    MAX_LOGGED_ROWS,
    ArchiveState,
    ChangeLog,
    DayInput,
    TableName,
    read_state,
    write_state,
)
from understanding.behaviour.day_inputs import (
    InputsByDay,
    add_adjacent_days,
    estimate_event_counts,
    find_changed_inputs,
    list_day_inputs,
    scan_events,
    split_days,
)
from understanding.behaviour.event_merging import (
    DAY_EXPRESSION,
    ZERO_USER_PATTERN,
    annotate_events,
    extract_withdrawals,
    merge_events,
)
from understanding.behaviour.origins import USER_SCHEMA, OriginStore, add_missing_region
from understanding.behaviour.patched_table import PatchedTable, add_weight, select_by_keys, sum_weights
from understanding.behaviour.released_events import migrate_released_files
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

RULES_VERSION = 2
"""Increment this when the rules of `event_merging` change, so that every day is derived again."""
MAX_PATCHED_PAIRS = 300_000
"""If more pairs of user and item have changed events, their days are derived in full, in batches."""


def update_archive(workspace: Workspace, archive: EventArchive, store: OriginStore | None = None) -> int:
    """Bring the locked `archive` up to date with the origins, and return the change in the number of impressions.

    The files of an earlier release are migrated first. A truncated raw file is skipped. It is added to `store.errors`,
    or logged if there is no `store`.
    """
    logs_errors = store is None
    store = store or OriginStore(workspace, allows_local_only=True)
    state = read_state(archive.files)
    stored_state = state.model_copy(deep=True)
    migrate_released_files(workspace, archive, store, state)
    _discard_damaged_files(archive, state)
    derivation = _Derivation(archive, store, state)
    derivation.derive_days()
    derivation.derive_users()
    derivation.write_change_log()
    if derivation.has_started or (state != stored_state and archive.directory.exists()):
        write_state(archive.files, state)
    store.remove_local_garbage()
    if logs_errors:
        for error in store.errors:
            log.error("%s", error)
    return sum(state.impression_counts.values()) - sum(stored_state.impression_counts.values())


def _discard_damaged_files(archive: EventArchive, state: ArchiveState) -> None:
    """Delete each table that has a truncated or missing file, and mark it in `state` to be derived again."""
    files = archive.files
    for name in state.file_names:
        path = archive.directory / name
        if path.exists() and not is_truncated(path):
            continue
        if not path.exists() and files.has_file(path):
            continue  # It is downloaded when it is read.
        try:
            if files.fetch_file(path):
                continue
        except DamagedFileError:
            log.warning("%s is truncated, and is derived again from the raw events", path)
        files.delete_file(path)
        state.count_id = None
        if path.parent.name in (archive.impressions_directory.name, archive.withdrawals_directory.name):
            archive.get_impression_table(get_day(path)).delete_rows()
            archive.get_withdrawal_table(get_day(path)).delete_rows()
            state.impression_counts.pop(get_day(path), None)
        elif path in (archive.users.path, archive.users.patch_path):
            archive.users.delete_rows()
            state.users_segments = None


class _Derivation:
    """One update of the archive's tables. It changes `state`, which the caller stores."""

    def __init__(self, archive: EventArchive, store: OriginStore, state: ArchiveState) -> None:
        self.has_started = False
        self._archive = archive
        self._store = store
        self._state = state
        self._changes_by_table: defaultdict[TableName, list[pl.DataFrame]] = defaultdict(list)

    def derive_days(self) -> None:
        """Update the impressions and withdrawals of the days whose inputs, or an adjacent day's, have changed."""
        state = self._state
        if state.rules_version != RULES_VERSION:
            state.rules_version = RULES_VERSION
            state.impression_counts = {}
        inputs_by_day = self._list_readable_inputs()
        changed_inputs = find_changed_inputs(state.inputs_by_day, inputs_by_day)
        stale_days = self._find_stale_days(inputs_by_day)
        removed_days = {*self._archive.list_days(), *self._archive.list_withdrawal_days()} - inputs_by_day.keys()
        old_counts = state.impression_counts
        state.inputs_by_day = inputs_by_day
        state.impression_counts = {day: old_counts[day] for day in inputs_by_day.keys() - stale_days}
        if not stale_days and not removed_days:
            return
        self._start_writing()
        patched_days = sorted(stale_days & old_counts.keys())
        pairs = self._find_changed_pairs(patched_days, changed_inputs)
        if pairs is not None:
            state.impression_counts |= {day: old_counts[day] for day in patched_days}
            self._patch_days(patched_days, pairs)
        event_counts = estimate_event_counts(self._store.origins.values())
        for days in split_days(sorted(stale_days - state.impression_counts.keys()), event_counts):
            self._rewrite_days(days)
        for day in removed_days:
            self._rewrite_table("impressions", self._archive.get_impression_table(day), None)
            self._rewrite_table("withdrawals", self._archive.get_withdrawal_table(day), None)

    def derive_users(self) -> None:
        """Update each user's most recently loaded age, gender and region."""
        state = self._state
        names = sorted(origin.users_segment for origin in self._store.origins.values() if origin.users_segment)
        applied_names = state.users_segments
        if names == applied_names or not (names or self._archive.files.has_file(self._archive.users_path)):
            state.users_segments = names
            return
        state.users_segments = None
        self._start_writing()
        table = self._archive.users
        if applied_names and set(applied_names) < set(names):
            new_users = self._read_users(sorted(set(names).difference(applied_names)))
            old_users = table.read_rows(new_users.select("user").unique())
            self._patch_table("users", table, old_users, extract_users(pl.concat([old_users, new_users])))
        else:
            self._rewrite_table("users", table, extract_users(self._read_users(names)))
        state.users_segments = names

    def write_change_log(self) -> None:
        change_log = ChangeLog(self._archive.files)
        if self._state.count_id is None:
            change_log.clear()
            return
        for table_name, frames in self._changes_by_table.items():
            change_log.append_rows(table_name, frames)

    def _start_writing(self) -> None:
        """Store the state without `count_id`, because an interruption would lose the changes that are not logged."""
        self.has_started = True
        write_state(self._archive.files, self._state.model_copy(update={"count_id": None}))

    def _find_stale_days(self, inputs_by_day: InputsByDay) -> set[int]:
        changed_days = find_changed_inputs(self._state.inputs_by_day, inputs_by_day)
        underived_days = inputs_by_day.keys() - self._state.impression_counts.keys()
        return (add_adjacent_days(changed_days) & inputs_by_day.keys()) | underived_days

    def _list_readable_inputs(self) -> dict[int, list[DayInput]]:
        """Return each day's inputs, without the truncated segments among those that have to be read."""
        origins = list(self._store.origins.values())
        while True:
            inputs_by_day = list_day_inputs(origins)
            read_days = add_adjacent_days(self._find_stale_days(inputs_by_day))
            names = {day_input.segment_name for day in read_days for day_input in inputs_by_day.get(day, ())}
            truncated_names = self._store.find_truncated_segments(names)
            if not truncated_names:
                return inputs_by_day
            origins = [origin.omit_segments(truncated_names) for origin in origins]

    def _find_changed_pairs(self, days: Sequence[int], changed_inputs: InputsByDay) -> pl.DataFrame | None:
        """Return the pairs whose impressions on `days` may differ, or None if `days` are better derived in full."""
        input_days = add_adjacent_days(days) & changed_inputs.keys()
        names = {day_input.segment_name for day in input_days for day_input in changed_inputs[day]}
        if not days or not all(map(self._store.has_segment, names)):
            return None
        pairs = scan_events(self._store, input_days, changed_inputs).select(PAIR_KEY).head(MAX_PATCHED_PAIRS).collect()
        if len(pairs) == MAX_PATCHED_PAIRS:
            return None
        # Whether an id of zeros is shared depends on its events with all items.
        zero_ids = pairs.select("user").unique().filter(pl.col("user").str.contains(ZERO_USER_PATTERN))
        if not zero_ids.is_empty():
            events = scan_events(self._store, add_adjacent_days(days), self._state.inputs_by_day)
            pairs = pl.concat([pairs, select_by_keys(events, zero_ids).select(PAIR_KEY).collect()])
        return pairs.unique()

    def _patch_days(self, days: Sequence[int], pairs: pl.DataFrame) -> None:
        events = scan_events(self._store, add_adjacent_days(days), self._state.inputs_by_day)
        impressions_by_day, withdrawals_by_day = _merge_by_day(select_by_keys(events, pairs).collect())
        for day in days:
            table = self._archive.get_impression_table(day)
            added_count = self._patch_table("impressions", table, table.read_rows(pairs), impressions_by_day.get(day))
            self._state.impression_counts[day] += added_count
            table = self._archive.get_withdrawal_table(day)
            self._patch_table("withdrawals", table, table.read_rows(pairs), withdrawals_by_day.get(day))

    def _rewrite_days(self, days: Sequence[int]) -> None:
        inputs_by_day = self._state.inputs_by_day
        events = scan_events(self._store, days, inputs_by_day).collect()
        # On the adjacent days, only the events of the same pairs matter, and those that decide if an id is shared.
        adjacent_events = scan_events(self._store, add_adjacent_days(days).difference(days), inputs_by_day).collect()
        has_zero_id = pl.col("user").str.contains(ZERO_USER_PATTERN)
        related_events = adjacent_events.filter(~has_zero_id).join(events, PAIR_KEY, "semi")
        events = pl.concat([events, related_events, adjacent_events.filter(has_zero_id)])
        impressions_by_day, withdrawals_by_day = _merge_by_day(events)
        for day in days:
            impressions = impressions_by_day.get(day)
            self._rewrite_table("impressions", self._archive.get_impression_table(day), impressions)
            self._rewrite_table("withdrawals", self._archive.get_withdrawal_table(day), withdrawals_by_day.get(day))
            self._state.impression_counts[day] = 0 if impressions is None else len(impressions)

    def _patch_table(
        self, table_name: TableName, table: PatchedTable, old_rows: pl.DataFrame, new_rows: pl.DataFrame | None
    ) -> int:
        """Replace `old_rows`, which are all rows of their keys, and return the change in the table's row count."""
        new_rows = old_rows.clear() if new_rows is None else new_rows
        if old_rows.is_empty() and new_rows.is_empty():
            return 0
        changes = sum_weights(add_weight(old_rows, -1), add_weight(new_rows, 1))
        changed_keys = changes.select(table.key).unique()
        table.replace_rows(changed_keys, new_rows.join(changed_keys, table.key, "semi"))
        self._log_changes(table_name, changes)
        return len(new_rows) - len(old_rows)

    def _rewrite_table(self, table_name: TableName, table: PatchedTable, rows: pl.DataFrame | None) -> None:
        if self._state.count_id and (rows is not None or table.get_change_token()):
            frames = [add_weight(table.scan_rows(is_sorted=False).collect(), -1)]
            if rows is not None:
                frames.append(add_weight(rows, 1))
            self._log_changes(table_name, sum_weights(*frames))
        if rows is None:
            table.delete_rows()
        else:
            table.write_rows(rows.lazy())

    def _log_changes(self, table_name: TableName, changes: pl.DataFrame) -> None:
        if self._state.count_id and not changes.is_empty():
            self._changes_by_table[table_name].append(changes)
            if sum(map(len, self._changes_by_table[table_name])) > MAX_LOGGED_ROWS:
                self._state.count_id = None
                self._changes_by_table.clear()

    def _read_users(self, segment_names: Sequence[str]) -> pl.DataFrame:
        """Return the users of the readable `segment_names`, in the order in which they were loaded."""
        truncated_names = self._store.find_truncated_segments(segment_names)
        frames = [
            add_missing_region(self._store.scan_segment(name)).select(*USER_SCHEMA, "loaded_at")
            for name in segment_names
            if name not in truncated_names
        ]
        if not frames:
            return pl.DataFrame(schema=USER_SCHEMA)
        return pl.concat(frames).sort("loaded_at", maintain_order=True).select(*USER_SCHEMA).collect()


def _merge_by_day(events: pl.DataFrame) -> tuple[dict[int, pl.DataFrame], dict[int, pl.DataFrame]]:
    """Return the impressions and the withdrawals of the raw `events`, each by day."""
    impressions = merge_events(annotate_events(events))
    withdrawals = extract_withdrawals(events).with_columns(DAY_EXPRESSION)
    return _partition_by_day(impressions), _partition_by_day(withdrawals)


def _partition_by_day(rows: pl.DataFrame) -> dict[int, pl.DataFrame]:
    return {day: day_rows for (day,), day_rows in rows.partition_by("day", as_dict=True, include_key=False).items()}
