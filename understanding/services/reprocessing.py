"""Queues stages to run again on chosen items, although their fingerprints have not changed."""

from collections.abc import Sequence

from understanding.errors import UserError
from understanding.pipeline.plan import Plan
from understanding.store import items, queue, results
from understanding.store.filters import Filter
from understanding.store.schema import profiles
from understanding.store.sql import select_by_keys, split_into_chunks


def queue_reprocessing(
    plan: Plan, item_ids: Sequence[str] | None, stage_names: Sequence[str], item_filter: Filter
) -> int:
    """Queue `stage_names`, or all stages if it is empty, for the matching items. Return the number of queued items.

    With `item_ids`, only those items can match, and they precede any other backfill. Profiles keep their results until
    the new ones are stored, and a downstream stage runs only if its input changes.
    """
    if unknown_names := [name for name in stage_names if name not in plan.stages]:
        raise UserError(f"There is no stage {unknown_names[0]!r}; the stages are {', '.join(plan.stages)}")
    stage_names = stage_names or list(plan.stages)
    with plan.workspace.begin_read() as db:
        if item_ids is None:
            matching_ids = list(db.scalars(item_filter.select_ids()))
        else:
            rows = select_by_keys(db, item_filter.select_ids_correlated(), profiles.c.item_id, dict.fromkeys(item_ids))
            matching_ids = [row.item_id for row in rows]
    queued_count = 0
    for chunk in split_into_chunks(matching_ids):  # One transaction each, so that ingestion does not wait for all.
        with plan.workspace.begin_write() as db:
            stage_names_by_item = {
                item.id: affected_names
                for item in items.load_items(db, chunk).values()
                if (affected_names := plan.find_affected_stages(stage_names, item))
            }
            results.invalidate_results(db, list(stage_names_by_item), stage_names)
            plan.enqueue_items(db, stage_names_by_item, queue.BACKFILL_PRIORITY, at_front=item_ids is not None)
        queued_count += len(stage_names_by_item)
    return queued_count
