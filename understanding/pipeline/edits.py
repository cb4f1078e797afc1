"""Applies edits and deletions to the store, and queues the work that they cause in the same transaction."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from sqlalchemy import Connection

from understanding.item import MEDIA_FIELDS, Edit, Item
from understanding.pipeline.assembly import write_profiles
from understanding.pipeline.edit_rules import EditOutcome, build_tombstone, list_changed_fields, resolve_edit
from understanding.pipeline.plan import Plan
from understanding.pipeline.takedown import propagate_feed_purge, purge_items, purge_media
from understanding.pipeline.timestamps import clamp_future_timestamps
from understanding.store import comments, items, queue, results
from understanding.store.items import Tombstone
from understanding.store.sql import split_into_chunks
from understanding.store.workspace import Workspace


def apply_edits(
    plan: Plan, edits: Sequence[Edit], record_outcomes: Callable[[Connection, list[EditOutcome]], None]
) -> None:
    """Apply `edits` in order, in one transaction, in which `record_outcomes` is called with the outcome of each."""
    now = datetime.now(UTC)
    item_ids = {edit.id for edit in edits}
    outcomes: list[EditOutcome] = []
    new_tombstones: dict[str, Tombstone] = {}
    replaced_revisions: list[Item] = []
    with plan.workspace.begin_write() as db:
        stored_items = items.load_items(db, item_ids)
        tombstones = items.load_tombstones(db, item_ids)
        current_items = dict(stored_items)
        edits, arrival_times = clamp_future_timestamps(db, edits, current_items, now)
        new_comments = {
            (edit.id, edit.comment.id): edit.comment for edit in edits if edit.comment and edit.id not in tombstones
        }
        comments.save_comments(db, new_comments)
        joined_comments = comments.load_comment_texts(db, item_ids)
        for edit in edits:
            old_item = current_items.get(edit.id)
            outcome, new_item = resolve_edit(
                edit, old_item, tombstones.get(edit.id), now, arrival_times[edit.id], joined_comments.get(edit.id, ())
            )
            # A comment that precedes its item is stored, and is joined when the item arrives.
            outcomes.append("comment" if edit.comment and outcome != "taken down" else outcome)
            if outcome == "deleted":
                new_tombstones[edit.id] = build_tombstone(edit, old_item, now)
                tombstones[edit.id] = new_tombstones[edit.id]
                replaced_revisions = [item for item in replaced_revisions if item.id != edit.id]
                joined_comments.pop(edit.id, None)
                current_items.pop(edit.id, None)
                stored_items.pop(edit.id, None)
            elif new_item:
                current_items[edit.id] = new_item
                tombstones.pop(edit.id, None)
                if old_item and outcome == "edited":
                    replaced_revisions.append(old_item)

        purge_items(db, new_tombstones)
        changed_items = [item for item in current_items.values() if item != stored_items.get(item.id)]
        items.delete_tombstones(db, [item.id for item in changed_items])
        items.save_items(db, changed_items, replaced_revisions)
        stale_stages = {item.id: _find_stale_stages(plan, stored_items.get(item.id), item) for item in changed_items}
        plan.enqueue_items(db, stale_stages, queue.FRESH_PRIORITY)
        write_profiles(db, plan, changed_items)
        # Media is stored before its row is applied, so a rejected row leaves files that no item refers to.
        orphan_ids = {edit.id for edit in edits if any(map(edit.values.get, MEDIA_FIELDS))} - current_items.keys()
        items.mark_for_purge(db, orphan_ids)
        record_outcomes(db, outcomes)
    propagate_feed_purge(plan.workspace, new_tombstones)
    purge_media(plan.workspace, orphan_ids)  # what an outage leaves stays queued, and the end of ingestion reports it


def apply_deletions(workspace: Workspace, edits: Sequence[Edit]) -> int:
    """Apply `deleted` rows without a plan, and return the number of stored items that they purged."""
    now = datetime.now(UTC)
    tombstones = {}
    with workspace.begin_write() as db:
        stored_items = items.load_items(db, {edit.id for edit in edits})
        edits, arrival_times = clamp_future_timestamps(db, edits, stored_items, now)
        for edit in edits:
            if item := stored_items.get(edit.id):
                outcome, _ = resolve_edit(edit, item, None, now, arrival_times[edit.id])
                if outcome == "deleted":
                    tombstones[edit.id] = build_tombstone(edit, item, now)
        purge_items(db, tombstones)
    propagate_feed_purge(workspace, tombstones)
    return len(tombstones)


def _find_stale_stages(plan: Plan, old_item: Item | None, new_item: Item) -> frozenset[str]:
    if old_item is None:
        return plan.find_affected_stages(plan.stages, new_item)
    if old_item.kind != new_item.kind:
        return plan.find_affected_stages(plan.stages, old_item, new_item)
    changed_fields = set(list_changed_fields(old_item, new_item))
    stage_names = [
        name
        for name, stage in plan.stages.items()
        if changed_fields.intersection(stage.fields) or stage.applies_to(old_item) != stage.applies_to(new_item)
    ]
    # A stage that no longer applies is queued once more, which removes its result.
    return plan.find_affected_stages(stage_names, old_item, new_item)


def retry_failures(plan: Plan, ids: Sequence[str] = ()) -> int:
    """Queue the failed stages of the items in `ids`, or of all items if it is empty. Return the number of items."""
    failed_stages: dict[str, list[str]] = {}
    with plan.workspace.begin_write() as db:
        for failure in results.stream_failures(db):
            if not ids or failure.item_id in ids:
                failed_stages.setdefault(failure.item_id, []).append(failure.stage)
        for item_ids in split_into_chunks(failed_stages):
            results.delete_failures(db, item_ids)
            failed_items = list(items.load_items(db, item_ids).values())
            stale_stages = {item.id: plan.find_affected_stages(failed_stages[item.id], item) for item in failed_items}
            plan.enqueue_items(db, stale_stages, queue.FRESH_PRIORITY)
            write_profiles(db, plan, failed_items)
    return len(failed_stages)
