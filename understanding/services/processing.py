"""Runs the pending stages, for the CLI, Python and the Airflow tasks, and updates what is derived from profiles."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from content_models.runtime.machine import set_process_count
from understanding.errors import InternalError, Outage, UserError
from understanding.pipeline import PASSES
from understanding.pipeline.plan import Plan
from understanding.pipeline.runner import PassReport, PassRunner, ProgressCallback, ignore_progress
from understanding.pipeline.stage_errors import MemoryShortageError
from understanding.search.lexical_index import update_lexical_index
from understanding.store import models, queue, vector_index
from understanding.store.results import StageFailure
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

ITEMS_PER_SHARD = {"video": 4, "text": 2000}
"""With less work than this, another shard spends longer loading models than it saves."""
POLL_INTERVAL_S = 0.5

type ProgressBarFactory = Callable[[str, int], AbstractContextManager[ProgressCallback]]
"""Called with a bar's title and its total."""


def _create_silent_progress_bar(title: str, total: int) -> AbstractContextManager[ProgressCallback]:
    return nullcontext(ignore_progress)


def count_pending_items(plan: Plan, pass_name: str | None = None) -> int:
    """Return the number of items that wait for the pass `pass_name`, or for any pass."""
    with plan.workspace.begin_read() as db:
        return queue.count_entries(db, pass_name)


def count_shards(plan: Plan, pass_name: str) -> int:
    """Queue any backfill, and return how many shards are worth starting for `pass_name`."""
    plan.sync_store()
    useful_shard_count = math.ceil(count_pending_items(plan, pass_name) / ITEMS_PER_SHARD[pass_name])
    return min(plan.workspace.settings.shards, useful_shard_count)


def run_pass(
    plan: Plan,
    pass_name: str,
    run_id: str,
    *,
    shard_count: int = 0,
    budget_s: float = math.inf,
    progress: ProgressCallback = ignore_progress,
) -> PassReport:
    """Run one pass as one of `shard_count` shards or, if that is 0, with all of the machine's cores.

    Shards lease from one queue, so none is idle while work is left.
    """
    if shard_count:
        set_process_count(plan.workspace.settings.airflow.tasks_per_machine or shard_count)
    else:
        set_process_count(1)
    return PassRunner(plan, pass_name, run_id).process_pending(budget_s=budget_s, progress=progress)


def process_pending(
    plan: Plan, interface_name: str, create_progress_bar: ProgressBarFactory = _create_silent_progress_bar
) -> list[StageFailure]:
    """Run every pass until nothing is pending, waiting for items that other workers hold. Return the failures."""
    run_id = time.strftime(f"{interface_name}__%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    plan.sync_store()
    failures: list[StageFailure] = []
    deferred_error: Outage | None = None
    while count_pending_items(plan) and not deferred_error:
        with plan.workspace.begin_read() as db:
            if not plan.is_current(db):
                raise UserError("Another process changed the models or settings during this run; run it again")
        processed_count = 0
        for pass_name in PASSES:
            pending_count = count_pending_items(plan, pass_name)
            if not pending_count:
                continue
            try:
                with create_progress_bar(f"Understanding {pass_name}", pending_count) as progress:
                    report = run_pass(plan, pass_name, run_id, progress=progress)
            except (InternalError, MemoryShortageError) as error:
                deferred_error = error
                continue
            if report.item_count:
                log.info("%s: %s", pass_name.capitalize(), report)
            failures += report.failures
            processed_count += report.item_count
        if not processed_count:
            time.sleep(POLL_INTERVAL_S)
    update_derived_data(plan.workspace)
    publish_changes(plan.workspace)
    if deferred_error:
        raise deferred_error
    return failures


def update_probe_scores(workspace: Workspace) -> int:
    """Score the new and changed items with the active probe model, and return how many profiles changed."""
    with workspace.begin_read() as db:
        if models.get_active_version(db, workspace.settings, "probe").version == models.STARTER_VERSION:
            return 0
    from understanding.behaviour import probing  # slow to import, so only when there is a model

    return probing.score_items(workspace)


def update_search_indexes(workspace: Workspace, *, rebuild: bool = False) -> list[str]:
    """Update the vector and lexical indexes that are due or, with `rebuild`, build all again. Return summary lines."""
    return vector_index.update_indexes(workspace, rebuild=rebuild) + update_lexical_index(workspace, rebuild=rebuild)


def update_derived_data(workspace: Workspace) -> None:
    """Update the probe scores and the search indexes after profiles have changed."""
    if scored_count := update_probe_scores(workspace):
        log.info("Probe: %s items scored", f"{scored_count:,}")
    for summary in update_search_indexes(workspace):
        log.info("%s", summary)


def publish_changes(workspace: Workspace) -> None:
    """Publish changed profiles to Redis, if `redis_url` is set."""
    if workspace.settings.redis_url:
        from understanding.services.export.redis_publisher import publish_to_redis

        log.info("%s", publish_to_redis(workspace))
