"""Writes the results of a batch whose fingerprints still hold, and releases its queue entries."""

from collections.abc import Sequence

from sqlalchemy import Connection

from understanding.pipeline.assembly import write_profiles
from understanding.pipeline.batch import LeasedItem
from understanding.pipeline.plan import Plan
from understanding.pipeline.stage import Stage
from understanding.store import items, queue, results, vectors
from understanding.store.results import StageFailure


def commit_results(
    db: Connection,
    plan: Plan,
    stages: Sequence[Stage],
    leased_items: Sequence[LeasedItem],
    worker_name: str,
    run_id: str,
) -> list[StageFailure]:
    """Save the results of `stages` for those of `leased_items` that the worker still holds. Return their failures."""
    entries = queue.load_entries(db, [leased_item.entry.item_id for leased_item in leased_items])
    held_items = []
    released_entries = []
    for leased_item in leased_items:
        entry = entries.get(leased_item.entry.item_id)
        if not entry or entry.worker != worker_name:
            continue
        held_items.append(leased_item)
        remaining_stage_names = set(entry.stages.split())
        if entry.ticket == leased_item.entry.ticket:
            remaining_stage_names -= {stage.name for stage in stages}
        else:
            _discard_stale_results(db, plan, stages, leased_item)
        released_entry = entry._replace(worker=None, leased_until=0, attempts=0)
        released_entries.append(plan.assign_stages(released_entry, remaining_stage_names))
    new_results = [
        (leased_item.entry.item_id, stage_name, leased_item.results[stage_name])
        for leased_item in held_items
        for stage_name in sorted(leased_item.updated_stages)
    ]
    results.save_results(db, new_results, run_id)
    failures = []
    for stage in stages:
        updated_items = [leased_item for leased_item in held_items if stage.name in leased_item.updated_stages]
        failures += _save_relations_and_vectors(db, stage, updated_items)
    queue.save_entries(db, released_entries)
    parsed_outputs = {leased_item.entry.item_id: leased_item.parsed_outputs for leased_item in held_items}
    write_profiles(db, plan, [leased_item.job.item for leased_item in held_items], parsed_outputs)
    return failures


def _discard_stale_results(db: Connection, plan: Plan, stages: Sequence[Stage], leased_item: LeasedItem) -> None:
    """Keep only the results that still hold for an item that was queued again while the worker had it."""
    item_id = leased_item.entry.item_id
    leased_item.job.item = items.load_items(db, [item_id])[item_id]
    valid_results = results.load_results(db, [item_id])[item_id]
    for stage in stages:
        if stage.name not in leased_item.updated_stages:
            continue
        new_result = leased_item.results[stage.name]
        if new_result.fingerprint == plan.compute_fingerprint(stage, leased_item.job.item, valid_results):
            valid_results[stage.name] = new_result
        else:
            leased_item.updated_stages.remove(stage.name)


def _save_relations_and_vectors(db: Connection, stage: Stage, leased_items: Sequence[LeasedItem]) -> list[StageFailure]:
    """Save one stage's relations and vectors, and return its failures."""
    items_by_id = {leased_item.entry.item_id: leased_item for leased_item in leased_items}
    results_by_id = {item_id: leased_item.results[stage.name] for item_id, leased_item in items_by_id.items()}
    outputs = {item_id: leased_item.job.outputs.get(stage.name) for item_id, leased_item in items_by_id.items()}
    stage.relate(db, outputs)
    if stage.space and leased_items:
        new_vectors = [
            (item_id, vector) for item_id, output in outputs.items() if output for vector in stage.vectors(output)
        ]
        backfilled_ids = {item_id for item_id, leased_item in items_by_id.items() if leased_item.job.is_backfill}
        vectors.replace_vectors(db, stage.space, stage.model(), outputs, backfilled_ids, new_vectors)
    return [
        StageFailure(item_id, stage.name, result.error, items_by_id[item_id].job.item.file)
        for item_id, result in results_by_id.items()
        if result.error
    ]
