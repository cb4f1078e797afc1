"""Assembles profiles from items and their stored stage results."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection

from understanding.item import Item
from understanding.pipeline.plan import Plan
from understanding.pipeline.stage import Stage
from understanding.pipeline.tag_rules import TagRuleSet
from understanding.profile import MODEL_LABELLED, Profile, StageError, State
from understanding.store import (
    duplicate_groups,
    facets,
    profiles,
    queue,
    results,
    tag_rules,
    visibility,
    visibility_transitions,
)
from understanding.store.results import StageResult

type ParsedOutputs = dict[tuple[str, str], BaseModel]
"""Results of `parse_stored_output` for one item, by stage name and JSON."""


def parse_stored_output(stage: Stage, result: StageResult | None) -> BaseModel | None:
    """Return the output in `result`, or None if it has none or the output does not fit `stage.output`."""
    if result is None or not result.output:
        return None
    try:
        return stage.output.model_validate_json(result.output)
    except ValidationError:
        return None


def is_output_unreadable(stage: Stage, result: StageResult | None) -> bool:
    """Return whether `result` has an output that does not fit `stage.output`, so that the stage must run again."""
    return bool(result and result.output) and parse_stored_output(stage, result) is None


def apply_overrides(stage: Stage, output: BaseModel | None, item: Item) -> BaseModel | None:
    """Return `output` with the generated label of `item` for `stage`, and then with its corrections."""
    if not item.has_overrides:
        return output
    return _apply_corrections(stage, _apply_generated_label(stage, output, item) or output, item)


def _apply_corrections(stage: Stage, output: BaseModel | None, item: Item) -> BaseModel | None:
    return stage.corrected(output, item) if item.corrections_of(stage.corrects) else output


def _apply_generated_label(stage: Stage, output: BaseModel | None, item: Item) -> BaseModel | None:
    label = item.get_generated_label(stage.corrects)
    return stage.apply_generated_label(output, label.value) if label and output else None


def write_profiles(
    db: Connection, plan: Plan, changed_items: Sequence[Item], parsed_outputs: Mapping[str, ParsedOutputs] | None = None
) -> None:
    """Assemble and store the profiles and facets of `changed_items`, and requeue each stage with an unreadable output.

    An output is unreadable if its class was changed incompatibly without a new stage `version`. An item that waits only
    for backfill is not pending, because its results are those of its current content.

    `parsed_outputs` has, by item id, outputs that need not be parsed again. They become parts of the profiles.
    """
    item_ids = [item.id for item in changed_items]
    results_by_item = results.load_results(db, item_ids)
    queue_entries = queue.load_entries(db, item_ids)
    leaders_by_item = duplicate_groups.load_leaders(db, item_ids)
    rule_set = TagRuleSet(tag_rules.list_rules(db))
    previously_quarantined_ids = visibility.find_quarantined_ids(db, item_ids)
    rule_ids_by_item = {}
    new_profiles = []
    requeued_stages = {}
    for item in changed_items:
        item_results = results_by_item[item.id]
        outputs = _parse_outputs(plan, item, item_results, parsed_outputs[item.id] if parsed_outputs else {})
        if unreadable_names := [name for name, output in outputs.items() if output is None]:
            requeued_stages[item.id] = plan.find_affected_stages(unreadable_names, item)
        is_pending = item.id in queue_entries and queue_entries[item.id].priority == queue.FRESH_PRIORITY
        profile = _assemble_profile(plan, item, item_results, outputs, is_pending=is_pending)
        if leaders := leaders_by_item.get(item.id):
            leaders.publish(profile)
        rule_ids_by_item[item.id] = rule_set.apply_rules(profile, item)
        new_profiles.append(profile)
    for stage in plan.stages.values():
        stage.complete_profiles(db, new_profiles)
    plan.enqueue_items(db, requeued_stages, queue.BACKFILL_PRIORITY)
    profiles.save_profiles(db, new_profiles)
    facets.replace_facets(db, new_profiles, plan.filter_fields)
    quarantined_ids = {profile.id for profile in new_profiles if profile.is_quarantined}
    visibility_transitions.propagate_transition(db, quarantined_ids ^ previously_quarantined_ids)
    tag_rules.index_applied_rules(db, rule_ids_by_item)


def assemble_unstored_profile(
    plan: Plan, item: Item, item_results: Mapping[str, StageResult], parsed_outputs: ParsedOutputs
) -> Profile:
    """Return the profile that `write_profiles` would store for `item`, if it were new and had no duplicates."""
    outputs = _parse_outputs(plan, item, item_results, parsed_outputs)
    profile = _assemble_profile(plan, item, item_results, outputs, is_pending=False)
    with plan.workspace.begin_read() as db:
        TagRuleSet(tag_rules.list_rules(db)).apply_rules(profile, item)
        for stage in plan.stages.values():
            stage.complete_profiles(db, [profile])
    return profile


def _parse_outputs(
    plan: Plan, item: Item, item_results: Mapping[str, StageResult], parsed_outputs: ParsedOutputs
) -> dict[str, BaseModel | None]:
    """Return the output of each stage that applies to `item` and has stored one. An unreadable one is None."""
    return {
        name: parsed_outputs.get((name, result.output)) or parse_stored_output(stage, result)
        for name, stage in plan.stages.items()
        if (result := item_results.get(name)) and result.output and stage.applies_to(item)
    }


def _assemble_profile(
    plan: Plan,
    item: Item,
    item_results: Mapping[str, StageResult],
    outputs: Mapping[str, BaseModel | None],
    *,
    is_pending: bool,
) -> Profile:
    errors = [
        StageError(stage=name, message=item_results[name].error or "")
        for name in plan.stages
        if name in item_results and item_results[name].state == "failed"
    ]
    finished_state: State = "failed" if errors else "done"
    profile = Profile(
        id=item.id,
        kind=item.kind,
        title=item.title,
        body=item.body,
        revision=item.revision,
        state="pending" if is_pending else finished_state,
        updated_at=item.updated_at,
        arrived_at=item.arrived_at,
        errors=errors,
        source=item.source,
        file=item.file,
        author=item.author,
        published_at=item.published_at,
        expires_at=item.expires_at,
        cover=item.cover,
        source_category=item.category,
        source_tags=item.tags,
        extra=item.extra,
    )
    has_overrides = item.has_overrides
    for name, stage in plan.stages.items():
        if not ((has_overrides or name in item_results) and stage.applies_to(item)):
            continue
        labelled_output = _apply_generated_label(stage, outputs.get(name), item)
        if name in item_results and item_results[name].state == "done":
            profile.provenance[name] = item_results[name].label
            if labelled_output and (label := item.get_generated_label(stage.corrects)):
                profile.provenance[name] += f"; {MODEL_LABELLED} by {label.model}"
        if stage.published:
            _publish_output(stage, labelled_output or outputs.get(name), item, profile)
    applied_corrections = [
        correction for correction in item.corrections if correction.id not in profile.lost_corrections
    ]
    profile.corrected = sorted({correction.field for correction in applied_corrections})
    return profile


def _publish_output(stage: Stage, output: BaseModel | None, item: Item, profile: Profile) -> None:
    """Write `output` to `profile` with its corrections, which apply even if the stage has not run."""
    corrected_output = _apply_corrections(stage, output, item)
    if corrected_output is not None:
        stage.publish(corrected_output, profile)
    if item.corrections_of(stage.corrects):
        profile.lost_corrections += stage.lost(item)
