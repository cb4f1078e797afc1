"""Orders the stages, computes their fingerprints, and queues the work that a change of fingerprint calls for."""

import hashlib
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import lru_cache
from graphlib import TopologicalSorter
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection, select

from understanding.errors import UserError
from understanding.item import Item
from understanding.pipeline import PASSES, registry
from understanding.pipeline.filters import get_filter_fields
from understanding.pipeline.stage import Setup, Stage
from understanding.pipeline.task_registry import list_task_names
from understanding.pipeline.vector_spaces import update_space_versions
from understanding.store import backfill, corrections, items, key_values, models, queue, schema, vectors
from understanding.store.results import StageResult
from understanding.store.sql import insert_rows
from understanding.store.workspace import Workspace

_DIGEST_LENGTH = 20
_STAGE_STATES_KEY = "stage states"
_QUEUE_ORDER_STEP_S = 1e-6
"""Separates the `queued_at` of items that are queued together, so that they keep their order."""
_UNHASHED_FACETS = {("category", 1), ("tag", 1)}
"""The (name, version) of the facets that every existing store has, although its stored recipes do not name them."""


def _compute_digest(*values: object) -> str:
    return hashlib.sha256(to_json(values, fallback=str)).hexdigest()[:_DIGEST_LENGTH]


def get_upstream_stages(stage: Stage | type[Stage]) -> tuple[type[Stage], ...]:
    """Return the stages whose output `stage` reads."""
    return (*stage.needs, *stage.uses)


def load_setup(workspace: Workspace, db: Connection) -> Setup:
    """Return the settings of `workspace`, with the active models and the editors' decisions as `db` sees them."""
    return Setup(
        settings=workspace.settings,
        media=workspace.media,
        models=models.load_active_versions(db, workspace.settings, list_task_names()),
        serving=vectors.get_serving_versions(db),
        class_ids=key_values.get_value(db, "class ids") or {},
        decided_names=corrections.load_decided_names(db),
        stage_states=load_stage_states(db),
        retained=vectors.get_retained_versions(db),
    )


def load_stage_states(db: Connection) -> dict[str, Any]:
    """Return the last stored result of each stage's `build_state`, by stage name."""
    return key_values.get_value(db, _STAGE_STATES_KEY) or {}


def create_plan(workspace: Workspace, db: Connection | None = None) -> Plan:
    """Return the plan of all installed stages, with the models that are active in `db` if it is given."""
    return Plan(workspace, registry.load_stage_types(), db)


class Plan:
    """The stages in running order, bound to one snapshot of the workspace's settings and active models.

    A stage's *fingerprint* for an item covers all that its output depends on, and decides whether it runs again. Its
    *recipe* covers all that is common to the items, and a changed recipe queues a backfill.
    """

    def __init__(
        self, workspace: Workspace, stage_types: Sequence[type[Stage]], connection: Connection | None = None
    ) -> None:
        """Read the active models through `connection`, so as to see an uncommitted promotion, or in a new read."""
        self.workspace = workspace
        with nullcontext(connection) if connection else workspace.begin_read() as db:
            self.setup = load_setup(workspace, db)
        sorted_types = _sort_stage_types(tuple(stage_types))
        self.stages = {stage_type.name: stage_type(self.setup) for stage_type in sorted_types}
        self.filter_fields = tuple(get_filter_fields().values())
        self.stage_labels = {name: _format_stage_label(stage) for name, stage in self.stages.items()}
        self._method_hashes = {
            name: _compute_digest(self.stage_labels[name], [getattr(workspace.settings, key) for key in stage.settings])
            for name, stage in self.stages.items()
        }
        self._upstream_names = {
            name: {upstream.name for upstream in get_upstream_stages(stage)} for name, stage in self.stages.items()
        }
        facet_signatures = _get_facet_signatures()
        self.recipe_hashes = {
            name: _compute_digest(self._method_hashes[name], stage.watches(), *facet_signatures.get(name, ()))
            for name, stage in self.stages.items()
        }

    def compute_fingerprint(self, stage: Stage, item: Item, results: Mapping[str, StageResult]) -> str:
        """Return the fingerprint of `stage` for `item`, whose stored `results` are given by stage name.

        It covers the upstream outputs and not their fingerprints, so a change stops at the first unchanged output.
        """
        upstream_stages = get_upstream_stages(stage)
        field_values = [getattr(item, name) for name in stage.fields]
        upstream_outputs = [
            results[upstream.name].output if upstream.name in results else None for upstream in upstream_stages
        ]
        return _compute_digest(
            self._method_hashes[stage.name],
            stage.applies_to(item),
            field_values,
            upstream_outputs,
            _list_override_values(upstream_stages, item) if item.has_overrides else [],
            stage.reads(item),
        )

    def find_affected_stages(self, stage_names: Iterable[str], *revisions: Item) -> frozenset[str]:
        """Return `stage_names` and all stages downstream of them, among those that apply to any of `revisions`."""
        changed_names = set(stage_names)
        affected_names: set[str] = set()
        for name, stage in self.stages.items():
            is_stale = name in changed_names or not affected_names.isdisjoint(self._upstream_names[name])
            if is_stale and any(map(stage.applies_to, revisions)):
                affected_names.add(name)
        return frozenset(affected_names)

    def assign_stages(self, entry: queue.QueueEntry, stage_names: Collection[str]) -> queue.QueueEntry:
        """Return `entry` with exactly `stage_names` left to run."""
        stages = [stage for name, stage in self.stages.items() if name in stage_names]
        next_pass = min((stage.pass_name for stage in stages), key=PASSES.index, default="")
        return entry._replace(stages=" ".join(stage.name for stage in stages), next_pass=next_pass)

    def enqueue_items(
        self,
        db: Connection,
        stage_names_by_item: Mapping[str, Collection[str]],
        priority: int,
        *,
        at_front: bool = False,
    ) -> None:
        """Add stages to the items' queue entries.

        A worker that has leased an entry keeps it, and detects the change by the entry's new ticket.
        """
        existing_entries = queue.load_entries(db, stage_names_by_item)
        ticket = queue.create_ticket()
        start_time = 0 if at_front else time.time()
        entries = []
        for index, (item_id, stage_names) in enumerate(stage_names_by_item.items()):
            queued_at = start_time + index * _QUEUE_ORDER_STEP_S
            entry = existing_entries.get(item_id) or queue.QueueEntry(item_id, "", "", priority, queued_at, ticket)
            if priority < entry.priority:
                entry = entry._replace(priority=priority, queued_at=queued_at)
            entry = entry._replace(ticket=ticket, attempts=0)
            entries.append(self.assign_stages(entry, {*entry.stages.split(), *stage_names}))
        queue.save_entries(db, entries)

    def is_current(self, db: Connection) -> bool:
        """Return whether the store's work was last queued for this plan's recipes."""
        return _load_recipe_hashes(db) == self.recipe_hashes

    def queue_backfill(self, db: Connection) -> None:
        """Store the recipes, and queue the first page of items for the stages whose recipe is new or has changed.

        `finish_backfill` queues the other pages.
        """
        states = {name: state for name, stage in self.stages.items() if (state := stage.build_state()) is not None}
        if states != load_stage_states(db):
            key_values.set_value(db, _STAGE_STATES_KEY, states)
        stored_hashes = _load_recipe_hashes(db)
        if stored_hashes == self.recipe_hashes:
            return
        changed_names = [name for name, recipe in self.recipe_hashes.items() if stored_hashes.get(name) != recipe]
        if changed_names:
            progress = backfill.restart_backfill(db, changed_names)
            item_ids = backfill.list_next_ids(db, progress)
            self.enqueue_items(db, self._find_backfill_stages(db, progress, item_ids), queue.BACKFILL_PRIORITY)
            backfill.advance_progress(db, progress, item_ids)
        db.execute(schema.stage_recipes.delete())
        rows = [{"stage": name, "recipe": recipe} for name, recipe in self.recipe_hashes.items()]
        insert_rows(db, schema.stage_recipes, rows)

    def finish_backfill(self) -> None:
        """Queue the rest of a backfill, one page in each transaction. It stops if a newer plan has taken over.

        The items are read outside the write lock, which leaves time for other writers between the pages.
        """
        while True:
            with self.workspace.begin_read() as db:
                progress = backfill.load_progress(db)
                if not (progress and self.is_current(db)):
                    return
                item_ids = backfill.list_next_ids(db, progress)
                names_by_item = self._find_backfill_stages(db, progress, item_ids)
            with self.workspace.begin_write() as db:
                if backfill.load_progress(db) == progress and self.is_current(db):
                    remaining_ids = set(items.find_stored_ids(db, names_by_item))
                    names_by_item = {key: names for key, names in names_by_item.items() if key in remaining_ids}
                    self.enqueue_items(db, names_by_item, queue.BACKFILL_PRIORITY)
                    backfill.advance_progress(db, progress, item_ids)

    def _find_backfill_stages(
        self, db: Connection, progress: backfill.BackfillProgress, item_ids: Sequence[str]
    ) -> dict[str, frozenset[str]]:
        return {
            item.id: affected_names
            for item in items.stream_items(db, item_ids)
            if (affected_names := self.find_affected_stages(progress.stage_names, item))
        }

    def sync_store(self) -> None:
        """Queue any backfill, and switch each vector space to its newest version if that is complete."""
        with self.workspace.begin_write() as db:
            if not self.is_current(db):
                if self.workspace.is_outdated:
                    return  # The settings are newer than this plan, which must not revert them.
                stored_selections = load_setup(self.workspace, db).stored_selections
                if stored_selections != self.setup.stored_selections:
                    return  # A promotion or a name decision is newer than this plan, which must not revert it.
            self.queue_backfill(db)
        self.finish_backfill()
        with self.workspace.begin_write() as db:
            if self.is_current(db):
                self.switch_spaces(db)

    def switch_spaces(self, db: Connection) -> None:
        """Serve each vector space from its stage's model, once the switch would make no queued item unsearchable."""
        if backfill.load_progress(db):
            return
        for stage in self.stages.values():
            if stage.space:
                update_space_versions(db, self.workspace.settings, stage.space, stage.model())


def _list_override_values(stage_types: Sequence[type[Stage]], item: Item) -> list[object]:
    """Return the values of the corrections of `item` for `stage_types`, and then those of its generated labels."""
    values = [correction.value for stage_type in stage_types for correction in item.corrections_of(stage_type.corrects)]
    labels = [label for stage_type in stage_types if (label := item.get_generated_label(stage_type.corrects))]
    return [*values, *(label.value for label in labels)]


def _load_recipe_hashes(db: Connection) -> dict[str, str]:
    return dict(db.execute(select(schema.stage_recipes)).all())


def _format_stage_label(stage: Stage) -> str:
    if off_reason := stage.off():
        return f"off: {off_reason}"
    return f"v{stage.version} {stage.model()}".strip()


def _get_facet_signatures() -> dict[str, list[object]]:
    """Return what identifies each component's facets, by stage name.

    It is part of the recipe and not of the fingerprint. So a new or changed filter queues a backfill, which rewrites
    the profiles and their facets but runs no stage.
    """
    return {
        stage_type.name: [
            (field.name, type(field).__name__, field.path, field.version)
            for field in component.filters
            if field.is_facet and (field.name, field.version) not in _UNHASHED_FACETS
        ]
        for component in registry.load_components()
        if (stage_type := component.load_stage_type())
    }


@lru_cache(maxsize=8)
def _sort_stage_types(stage_types: tuple[type[Stage], ...]) -> list[type[Stage]]:
    """Validate `stage_types`, and return them with each one after all that it reads."""
    for stage_type in stage_types:
        _validate_stage_type(stage_type, stage_types)
    dependencies = {stage_type: get_upstream_stages(stage_type) for stage_type in stage_types}
    return list(TopologicalSorter(dependencies).static_order())


def _validate_stage_type(stage_type: type[Stage], stage_types: Sequence[type[Stage]]) -> None:
    name = stage_type.name
    if [other_type.name for other_type in stage_types].count(name) > 1 or not name.isidentifier():
        raise UserError(f"The stage name {name!r} must be unique, and made of letters, digits and underscores")
    if stage_type.pass_name not in PASSES:
        raise UserError(f"Stage {name} is in the pass {stage_type.pass_name!r}; the passes are {', '.join(PASSES)}")
    if unknown_fields := set(stage_type.fields) - set(Item.model_fields):
        raise UserError(f"Stage {name} reads {min(unknown_fields)!r}; the fields are {', '.join(Item.model_fields)}")
    for upstream in get_upstream_stages(stage_type):
        if upstream not in stage_types or PASSES.index(upstream.pass_name) > PASSES.index(stage_type.pass_name):
            raise UserError(f"Stage {name} reads {upstream.name}, which is not installed or runs in a later pass")
