"""Stores and undoes corrections. The profile changes at once, and the stages that read the value are queued."""

import pkgutil
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection

from understanding.components.corrections import CorrectionContext, CorrectionParser, CorrectionRequest, CorrectionValue
from understanding.components.entities.correction import find_superseded_ids
from understanding.errors import Conflict, Message, NotFound, UserError
from understanding.item import Item
from understanding.pipeline import registry
from understanding.pipeline.assembly import parse_stored_output, write_profiles
from understanding.pipeline.plan import Plan, create_plan, get_upstream_stages
from understanding.profile import Correction
from understanding.services.editing.frame_cover import create_cover_from_frame
from understanding.services.vocabulary import reject_blocked_tags
from understanding.store import actions, corrections, items, profiles, queue, results, visibility
from understanding.store.duplicate_decisions import load_keep_correction_ids
from understanding.store.duplicate_groups import get_group_members
from understanding.store.workspace import Workspace
from understanding.taxonomy.label_schema import LabelSchema
from understanding.text.normalise import fold_text

MAX_CORRECTIONS_PER_ITEM = 2000
_SUBJECT_KEY_BY_FIELD = {"tags": "name", "entities": "text", "quality": "label", "images": "of"}
"""The fields that hold several independent values, and the key that tells their corrections apart."""


def correct_item(workspace: Workspace, request: CorrectionRequest, editor_name: str) -> list[Correction]:
    """Store the corrections in `request` under `editor_name`, update the profile, and return them."""
    plan = create_plan(workspace)
    label_schema = LabelSchema(plan.setup)
    # Decoding a frame is slow, so it happens before the write lock is taken.
    rendered_values: list[CorrectionValue] = []
    if request.cover_at_s is not None:
        rendered_values.append(("cover", create_cover_from_frame(plan, request.id, request.cover_at_s)))
    with workspace.begin_write() as db:
        if not items.find_stored_ids(db, [request.id]) or visibility.find_hidden_ids(db, [request.id]):
            raise NotFound(Message("There is no item %(id)r", id=request.id))
        action_id = actions.record_action(db, actions.CORRECTION, editor_name)
        return store_corrections(db, plan, label_schema, [request], editor_name, action_id, rendered_values)


def store_corrections(
    db: Connection,
    plan: Plan,
    label_schema: LabelSchema,
    requests: Sequence[CorrectionRequest],
    editor_name: str,
    action_id: int,
    rendered_values: Sequence[CorrectionValue] = (),
) -> list[Correction]:
    """Apply `requests`, which are for distinct visible items, and `rendered_values` as part of `action_id`."""
    item_ids = [request.id for request in requests]
    items_by_id = items.load_items(db, item_ids)
    profiles_by_id = {profile.id: profile for profile in profiles.load_stored_profiles(db, item_ids)}
    new_corrections = []
    for request in requests:
        item = items_by_id[request.id]
        if request.revision not in (None, item.revision):
            message = Message(
                "Item %(id)r has been edited, and is at revision %(revision)d. Look at it again.",
                id=item.id,
                revision=item.revision,
            )
            raise Conflict(message)
        context = CorrectionContext(
            item,
            profiles_by_id[item.id],
            label_schema,
            partial(get_group_members, db, item.id),
            partial(results.load_output, db, item.id),
            plan.setup.media,
        )
        values = [*_parse_request(request, context), *rendered_values]
        _validate_values(request, item, values)
        _reject_stale_keep(db, request)
        reject_blocked_tags(db, values)
        new_corrections += corrections.add_corrections(db, item, values, editor_name, action_id)
        corrections.undo_corrections(db, find_superseded_ids(request, context), editor_name)
    actions.add_items(db, action_id, item_ids)
    propagate_overrides(db, plan, item_ids, {correction.field for correction in new_corrections})
    return new_corrections


def _validate_values(request: CorrectionRequest, item: Item, values: Sequence[CorrectionValue]) -> None:
    """Raise `UserError` if `values` are none or too many, or would replace a correction that was not seen."""
    if not values:
        raise UserError(Message("Give a category, a tag, an entity or another field to correct"))
    if len(item.corrections) + len(values) > MAX_CORRECTIONS_PER_ITEM:
        raise UserError(Message("An item may have %(limit)s corrections", limit=format(MAX_CORRECTIONS_PER_ITEM, ",")))
    if request.last_correction is None:
        return
    subjects = {_get_subject(field, value) for field, value in values}
    for correction in reversed(item.corrections):
        if correction.id > request.last_correction and _get_subject(correction.field, correction.value) in subjects:
            raise Conflict(_describe_conflict(correction))


def _reject_stale_keep(db: Connection, request: CorrectionRequest) -> None:
    """Raise `Conflict` if `request.keep` would override an unseen choice of any member of the item's group."""
    if not request.keep or request.last_correction is None:
        return
    newest_id = max(load_keep_correction_ids(db, get_group_members(db, request.id)).values(), default=0)
    if newest_id > request.last_correction and (correction := corrections.get_correction(db, newest_id)):
        raise Conflict(_describe_conflict(correction))


def _get_subject(field: str, value: Mapping[str, Any]) -> tuple[str, str]:
    """Return a key that is equal for two corrections if the later one overrides the earlier one."""
    key = _SUBJECT_KEY_BY_FIELD.get(field)
    return field, fold_text(value[key]) if key else ""


def _describe_conflict(correction: Correction) -> Message:
    if correction.field == "category":
        return Message(
            "%(editor)s has already answered %(path)s, so your answer was not saved.",
            editor=correction.made_by,
            path=" / ".join(correction.value["path"]),
        )
    return _describe_earlier_answer(correction.made_by)


def _describe_earlier_answer(editor_name: str) -> Message:
    return Message("%(editor)s has already answered, so your answer was not saved.", editor=editor_name)


def undo_correction(workspace: Workspace, correction_id: int, editor_name: str) -> Correction:
    """Mark the correction `correction_id` as undone by `editor_name`, update the profile, and return it."""
    plan = create_plan(workspace)
    with workspace.begin_write() as db:
        corrections.undo_corrections(db, [correction_id], editor_name)
        correction = corrections.get_correction(db, correction_id)
        if not correction or visibility.find_hidden_ids(db, [correction.item_id]):
            raise NotFound(Message("There is no correction %(id)d", id=correction_id))
        propagate_overrides(db, plan, [correction.item_id], {correction.field})
        if correction.action_id:
            close_undone_action(db, correction.action_id, editor_name)
    return correction


def close_undone_action(db: Connection, action_id: int, editor_name: str) -> None:
    """Mark the action `action_id` as undone by `editor_name`, if all its corrections are."""
    if not corrections.list_active_corrections_of_action(db, action_id, limit=1):
        actions.mark_undone(db, action_id, editor_name)


def decide_name(
    workspace: Workspace, text: str, entity_type: str | None, editor_name: str, last_editor: str | None = None
) -> None:
    """Give `text` the type `entity_type` in every item from the next run on. None removes the decision.

    Unless `last_editor` is None, raise `Conflict` if the current decision is another editor's.
    """
    with workspace.begin_write() as db:
        # A key from an earlier release may contain text that `fold_text` removes as noise.
        folded_name = text if text in corrections.load_decided_names(db) else fold_text(text)
        if not folded_name:
            raise UserError(Message("%(text)r holds no name", text=text))
        current_editor = corrections.get_decision_editor(db, folded_name)
        if current_editor is not None and last_editor not in (None, current_editor):
            raise Conflict(_describe_earlier_answer(current_editor))
        corrections.save_name_decision(db, folded_name, entity_type, editor_name)
        if entity_type:
            actions.record_action(db, "decide name", editor_name, {"name": folded_name, "type": entity_type})
        else:
            actions.record_action(db, "withdraw name", editor_name, {"name": folded_name})


def _parse_request(request: CorrectionRequest, context: CorrectionContext) -> list[CorrectionValue]:
    """Return the (field, value) pairs that the components' parsers find in `request`."""
    parsers: list[CorrectionParser] = [
        pkgutil.resolve_name(component.correction)
        for component in registry.sort_by_profile_field(registry.load_built_in_components())
        if component.correction
    ]
    return [value for parse_corrections in parsers for value in parse_corrections(request, context)]


def propagate_overrides(db: Connection, plan: Plan, item_ids: Collection[str], fields: Collection[str]) -> None:
    """Rewrite the profiles, and queue the stages that read `fields` ahead of other backfill. Each item stays `done`."""
    changed_items = list(items.load_items(db, item_ids).values())
    reader_names = [
        name
        for name, stage in plan.stages.items()
        if any(upstream.corrects in fields for upstream in get_upstream_stages(stage))
    ]
    stages_by_item = {item.id: plan.find_affected_stages(reader_names, item) for item in changed_items}
    plan.enqueue_items(db, stages_by_item, queue.BACKFILL_PRIORITY, at_front=True)
    _update_relations(db, plan, item_ids, fields)
    write_profiles(db, plan, changed_items)


def _update_relations(db: Connection, plan: Plan, item_ids: Collection[str], fields: Collection[str]) -> None:
    """Have the stages that `fields` correct relate `item_ids` to other items again, from their stored outputs."""
    results_by_item = results.load_results(db, item_ids)
    for name, stage in plan.stages.items():
        if stage.corrects in fields:
            outputs = {item_id: parse_stored_output(stage, results_by_item[item_id].get(name)) for item_id in item_ids}
            stage.relate(db, outputs)
