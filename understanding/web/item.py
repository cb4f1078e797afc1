"""Builds the context of an item's page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jinja2 import Template
from sqlalchemy import Row

from understanding.components.entities.types import list_entity_types
from understanding.pipeline import registry
from understanding.pipeline.component import Component
from understanding.pipeline.plan import load_setup
from understanding.profile import Correction, Entity, Profile
from understanding.services.editing.class_choices import load_alternative_classes
from understanding.store import corrections, duplicate_groups, items, results
from understanding.taxonomy.label_schema import LabelSchema
from understanding.web.airflow_runs import get_run_path
from understanding.web.app_state import AppState
from understanding.web.rendering import compile_fragment

MAX_SIMILAR_ITEMS = 6
MAX_DUPLICATES = 12


class StageProvenance(NamedTuple):
    """The model and the run that produced one stage's result."""

    stage: str
    state: str
    model: str
    run_id: str
    run_path: str
    """The path of the run in Airflow's UI. It is empty for a run outside Airflow."""
    finished_at: float


class Fragment(NamedTuple):
    """A component's part of the page. `template` is a compiled template, or the name of the default one."""

    component: Component
    template: Template | str


def split_at_entities(text: str, entities: Sequence[Entity], field: str) -> Iterator[tuple[str, Entity | None]]:
    """Yield the consecutive segments of `text`, each with the entity of `field` that it is, or with None."""
    offset = 0
    for entity in entities:
        if entity.field == field and entity.start >= offset:
            yield text[offset : entity.start], None
            yield text[entity.start : entity.end], entity
            offset = entity.end
    yield text[offset:], None


def build_correction_target(profile: Profile, last_correction_ids: Mapping[str, int]) -> dict[str, object]:
    """Return the fields of a correction request that make it fail if the item has changed since `profile` was read."""
    return {"id": profile.id, "revision": profile.revision, "last_correction": last_correction_ids.get(profile.id, 0)}


def build_item_context(app_state: AppState, label_schema: LabelSchema, item_id: str) -> dict[str, Any]:
    """Return the variables of `item.html` and of the components' fragments."""
    store = app_state.store
    workspace = app_state.workspace
    # These are read before the profile, so that a correction in between counts as unseen.
    with workspace.begin_read() as db:
        last_correction_ids = corrections.get_last_correction_ids(db, duplicate_groups.get_group_members(db, item_id))
    profile = store.require(item_id)
    with workspace.begin_read() as db:
        item = items.load_items(db, [item_id]).get(item_id)
        result_rows = results.load_provenance(db, item_id)
        group_ids = duplicate_groups.get_group_members(db, item_id)
        alternative_classes = load_alternative_classes(db, label_schema, [profile])[item_id]
        entity_types = list_entity_types(load_setup(workspace, db))
    listed_ids = dict.fromkeys(filter(None, [profile.original_id, group_ids[0], item_id, *group_ids]))
    similar_matches = store.similar(item_id, MAX_SIMILAR_ITEMS)
    return {
        "profile": profile,
        "fragments": _list_fragments(),
        "correction_target": build_correction_target(profile, last_correction_ids),
        "alternative_classes": alternative_classes,
        "video_key": item.video if item else None,
        "provenance": _build_provenance(profile, result_rows, workspace.settings.airflow.get_dag_id("profiles")),
        "split_at_entities": split_at_entities,
        "entity_types": list(dict.fromkeys([*entity_types, *(entity.type for entity in profile.entities)])),
        "group_ids": group_ids,
        "last_group_correction_id": max(last_correction_ids.values(), default=0),
        "group_profiles": store.get_many(list(listed_ids)[:MAX_DUPLICATES]) if len(group_ids) > 1 else [],
        "grace_days": workspace.settings.grace_days,
        "similar_profiles": store.get_many(match.id for match in similar_matches),
        "similarity_scores": {match.id: match.score for match in similar_matches},
        "correction_groups": _group_corrections(store.corrections(item_id)),
    }


def _group_corrections(item_corrections: Sequence[Correction]) -> list[list[Correction]]:
    """Group the mentions of an entity that one action corrected. Every other correction is a group of its own."""
    groups: dict[object, list[Correction]] = {}
    for correction in item_corrections:
        is_mention = correction.field == "entities" and correction.action_id
        key = (correction.action_id, bool(correction.undone_at)) if is_mention else correction.id
        groups.setdefault(key, []).append(correction)
    return list(groups.values())


def _list_fragments() -> list[Fragment]:
    return [
        Fragment(component, compile_fragment(component.template) if component.template else "extension.html")
        for component in registry.sort_by_profile_field(registry.load_components())
        if component.template or component.extension_name
    ]


def _build_provenance(profile: Profile, result_rows: dict[str, Row], dag_id: str) -> dict[str, StageProvenance]:
    """Return the provenance of the stages that ran, by name: the finished ones in running order, then the others."""
    provenance = {}
    for stage_name in dict.fromkeys([*profile.provenance, *result_rows]):
        row = result_rows.get(stage_name)
        if row is None or row.state == "skipped":
            continue
        run_path = get_run_path(dag_id, row.run_id)
        label = profile.provenance.get(stage_name, row.label)
        provenance[stage_name] = StageProvenance(stage_name, row.state, label, row.run_id, run_path, row.finished_at)
    return provenance
