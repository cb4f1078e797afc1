"""Corrects or takes down many items as one action, which one request undoes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection

from understanding.components.corrections import parse_correction_request
from understanding.errors import Message, NotFound, UserError
from understanding.pipeline.plan import create_plan
from understanding.results import EditorAction
from understanding.services.editing.corrections import close_undone_action, propagate_overrides, store_corrections
from understanding.services.takedowns import take_down_items, undo_takedowns
from understanding.store import actions, corrections, duplicate_groups, items, visibility, visibility_transitions
from understanding.store.sql import split_into_chunks
from understanding.store.workspace import Workspace
from understanding.taxonomy.label_schema import LabelSchema

MAX_ITEM_COUNT = 10_000
ITEMS_PER_TRANSACTION = 200
"""Other writers wait for each transaction, so it should last under a second."""


def correct_items(
    workspace: Workspace, item_ids: Sequence[str], values: Mapping[str, Any], editor_name: str
) -> EditorAction:
    """Give each visible item in `item_ids` the `values`, which are fields of `CorrectionRequest`.

    If it is interrupted, the action holds the items that were corrected so far, and can be undone.
    """
    plan = create_plan(workspace)
    label_schema = LabelSchema(plan.setup)
    with workspace.begin_read() as db:
        visible_ids = _require_item_ids(db, item_ids)
    action_id = 0
    for chunk in split_into_chunks(visible_ids, ITEMS_PER_TRANSACTION):
        with workspace.begin_write() as db:
            action_id = action_id or actions.record_action(db, actions.CORRECTION, editor_name)
            requests = [parse_correction_request(item_id, values) for item_id in _select_visible_ids(db, chunk)]
            store_corrections(db, plan, label_schema, requests, editor_name, action_id)
    return _require_action(workspace, action_id, actions.CORRECTION)


def undo_corrections(workspace: Workspace, action_id: int, editor_name: str) -> EditorAction:
    """Undo every correction of the action `action_id`. Later corrections of the same items still apply."""
    _require_action(workspace, action_id, actions.CORRECTION)
    plan = create_plan(workspace)
    with workspace.begin_read() as db:
        active_corrections = corrections.list_active_corrections_of_action(db, action_id)
    for chunk in split_into_chunks(active_corrections, ITEMS_PER_TRANSACTION):
        with workspace.begin_write() as db:
            corrections.undo_corrections(db, [correction.id for correction in chunk], editor_name)
            item_ids = items.find_stored_ids(db, {correction.item_id for correction in chunk})
            propagate_overrides(db, plan, item_ids, {correction.field for correction in chunk})
            close_undone_action(db, action_id, editor_name)
    return _require_action(workspace, action_id, actions.CORRECTION)


def hide_items(
    workspace: Workspace,
    item_ids: Sequence[str],
    editor_name: str,
    *,
    include_duplicates: bool = False,
    include_hidden: bool = False,
) -> EditorAction:
    """Take down `item_ids` reversibly, and with `include_duplicates` their duplicates too.

    Items that are already hidden are left out, unless `include_hidden` is set.
    """
    with workspace.begin_write() as db:
        target_ids = _require_item_ids(db, item_ids, include_hidden=include_hidden)
        if include_duplicates:
            target_ids = sorted({*target_ids, *add_duplicates(db, target_ids)})
        # The items are hidden before the action's timestamp, which tells this takedown from a later one. Both are
        # committed before Redis and the takedown log are updated, which may raise Outage.
        visibility_transitions.hide_items(db, target_ids)
        action_id = actions.record_action(db, actions.TAKEDOWN, editor_name, item_ids=target_ids)
    take_down_items(workspace, target_ids, purge=False)
    return _require_action(workspace, action_id, actions.TAKEDOWN)


def undo_hiding(workspace: Workspace, action_id: int, editor_name: str) -> EditorAction:
    """Restore the items that the action `action_id` took down, except those that were purged or taken down again."""
    action = _require_action(workspace, action_id, actions.TAKEDOWN)
    if action.undone_at:
        return action
    with workspace.begin_read() as db:
        item_ids = actions.find_restorable_ids(db, action_id)
    undo_takedowns(workspace, item_ids)
    with workspace.begin_write() as db:
        actions.mark_undone(db, action_id, editor_name)
    return _require_action(workspace, action_id, actions.TAKEDOWN)


def add_duplicates(db: Connection, item_ids: Collection[str]) -> list[str]:
    """Return the visible members of the duplicate groups of `item_ids`, in id order."""
    return sorted({member_id for item_id in item_ids for member_id in duplicate_groups.get_group_members(db, item_id)})


def _select_visible_ids(db: Connection, item_ids: Collection[str]) -> list[str]:
    return sorted(set(items.find_stored_ids(db, item_ids)) - visibility.find_hidden_ids(db, item_ids))


def _require_item_ids(db: Connection, item_ids: Collection[str], *, include_hidden: bool = False) -> list[str]:
    validate_item_count(len(item_ids))
    if found_ids := items.find_stored_ids(db, item_ids) if include_hidden else _select_visible_ids(db, item_ids):
        return sorted(found_ids)
    raise NotFound(Message("None of these items exists any more."))


def validate_item_count(item_count: int) -> None:
    """Raise `UserError` if one action cannot take `item_count` items."""
    if item_count > MAX_ITEM_COUNT:
        raise UserError(
            Message("One action takes up to %(limit)s items. Narrow the filter.", limit=format(MAX_ITEM_COUNT, ","))
        )


def _require_action(workspace: Workspace, action_id: int, kind: str) -> EditorAction:
    with workspace.begin_read() as db:
        action = actions.get_action(db, action_id)
    if not action or action.kind != kind:
        raise NotFound(Message("There is no action %(id)d of the kind %(kind)r", id=action_id, kind=kind))
    return action
