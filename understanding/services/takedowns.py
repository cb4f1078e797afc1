"""Takedowns by command, and the erasure of users. They need only the store, and work with invalid settings."""

import logging
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from understanding.errors import InvalidSettingsError, NotFound, Outage, UserError
from understanding.pipeline.takedown import (
    COMPACTION_KEY,
    collect_outage,
    propagate_purge,
    propagate_takedown,
    purge_hidden_items,
    purge_items,
    purge_media,
)
from understanding.store import (
    duplicate_groups,
    erased_users,
    items,
    key_values,
    recorded_events,
    visibility_transitions,
)
from understanding.store.items import Tombstone
from understanding.store.partial_settings import load_partial_settings
from understanding.store.takedown_log import LogEntry
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TakedownResult:
    """What a takedown did."""

    removed_ids: list[str]
    unknown_ids: list[str]
    remaining_duplicate_ids: list[str]
    """The duplicates of the removed items that are still live. The best of each group is now its canonical item."""


def open_takedown_workspace(home: Path | str | None = None) -> Workspace:
    """Open the existing store at `home`. If some settings are invalid, log that and use the others."""
    try:
        return Workspace(home, create=False)
    except InvalidSettingsError as error:
        log.warning("%s. The takedown uses the valid settings", error)
        return Workspace(load_partial_settings(home), create=False)


def take_down_items(
    workspace: Workspace, item_ids: Sequence[str], *, purge: bool, include_duplicates: bool = False
) -> TakedownResult:
    """Purge items or, without `purge`, hide them until their grace period ends.

    If Redis or the media store is unavailable, the store and the other of the two are updated before Outage is raised.
    """
    with workspace.begin_write() as db:
        stored_ids = set(items.find_stored_ids(db, item_ids))
        known_ids = stored_ids | items.load_tombstones(db, item_ids).keys()
        duplicate_ids = {
            member_id
            for item_id in stored_ids
            for member_id in duplicate_groups.get_group_members(
                db, item_id, include_hidden=purge and include_duplicates
            )
        } - stored_ids
        removed_ids = known_ids | duplicate_ids if include_duplicates else known_ids
        tombstones = dict.fromkeys(removed_ids, Tombstone(time.time(), "command"))
        if purge:
            purge_items(db, tombstones)
        else:
            visibility_transitions.hide_items(db, removed_ids & (stored_ids | duplicate_ids))
    if purge:
        outages = propagate_purge(workspace, tombstones)
        with collect_outage(outages):
            erase_residue(workspace)
    else:
        entries = [LogEntry(action="hide", id=item_id) for item_id in removed_ids]
        outages = propagate_takedown(workspace, removed_ids, entries)
    _raise_outages(outages, f"{len(removed_ids):,} item(s) were taken down in the store")
    return TakedownResult(
        removed_ids=sorted(removed_ids),
        unknown_ids=[item_id for item_id in item_ids if item_id not in known_ids],
        remaining_duplicate_ids=sorted(duplicate_ids - removed_ids),
    )


def undo_takedowns(workspace: Workspace, item_ids: Collection[str]) -> tuple[list[str], list[str]]:
    """Return the ids that were hidden and are restored, and those that were purged and may now be ingested again."""
    with workspace.begin_write() as db:
        restored_ids = visibility_transitions.unhide_items(db, item_ids)
        readmitted_ids = list(items.load_tombstones(db, item_ids))
        items.delete_tombstones(db, readmitted_ids)
    entries = [LogEntry(action="undo", id=item_id) for item_id in (*restored_ids, *readmitted_ids)]
    _raise_outages(propagate_takedown(workspace, (), entries), "The takedowns were undone in the store")
    return restored_ids, readmitted_ids


def unhide_item(workspace: Workspace, item_id: str) -> None:
    """Undo the reversible takedown of one item."""
    with workspace.begin_read() as db:
        if not items.find_stored_ids(db, [item_id]):
            raise NotFound(f"There is no hidden item {item_id!r}; it may have been purged")
    undo_takedowns(workspace, [item_id])


def delete_users(workspace: Workspace, user_ids: Iterable[str]) -> int:
    """Erase users' events and attributes, and keep them from loading again. Return the removed impressions' count."""
    from understanding.behaviour.user_erasure import complete_user_erasures
    from understanding.tables.cells import parse_id

    normalized_ids = [parse_id(user_id) for user_id in user_ids]
    if not all(normalized_ids):
        raise UserError("A user id is empty")
    with workspace.begin_write() as db:
        digests = erased_users.compute_digests(db, normalized_ids)
        erased_users.add_digests(db, digests)
        if recorded_events.has_recorded_events(db):  # the database's files may hold the bytes of their deleted rows
            key_values.set_value(db, COMPACTION_KEY, time.time())
    outages = propagate_takedown(workspace, (), [LogEntry(action="erase_user", id=digest) for digest in digests])
    removed_count = complete_user_erasures(workspace)
    erase_residue(workspace)
    _raise_outages(outages, "The users were erased in the store")
    return removed_count


def erase_residue(workspace: Workspace, *, force_compaction: bool = False) -> None:
    """Erase purged items' terms from the topics and the graph, the database's files, and the lexical index."""
    with workspace.begin_read() as db:
        purged_at = key_values.get_value(db, COMPACTION_KEY)
    if purged_at is None and not force_compaction:
        return
    from understanding.knowledge.erasure import erase_purged_terms
    from understanding.search.lexical_index import erase_purged_items

    if erase_purged_terms(workspace) and workspace.compact(force=force_compaction):
        with workspace.begin_write() as db:
            if key_values.get_value(db, COMPACTION_KEY) == purged_at:
                key_values.delete_value(db, COMPACTION_KEY)
    if not workspace.settings.is_partial:  # `storage_url` may be the setting that was misspelled
        erase_purged_items(workspace, force=force_compaction)


def complete_takedowns(workspace: Workspace) -> tuple[int, list[str]]:
    """Record expiries, purge items past their grace period, and finish earlier purges.

    Return the number of newly expired items, and a message for each outage.
    """
    expired_count = workspace.record_due_transitions()
    if not workspace.settings.is_partial:  # `grace_days` or `expire_days` may be the setting that was misspelled
        purge_hidden_items(workspace)
    outages = purge_media(workspace)
    with collect_outage(outages):
        erase_residue(workspace)
    return expired_count, outages


def _raise_outages(outages: Sequence[str], outcome: str) -> None:
    if outages:
        raise Outage("\n".join([f"{outcome}, but:", *dict.fromkeys(outages)]))
