"""The function behind each Airflow task: it opens the workspace, calls a service, and logs the result.

Arguments and return values are JSON values, because a thin install calls these functions in a subprocess.
Services are imported inside the functions, because the DAG processor imports this module.
A bad row or a failed item is logged and does not fail its task.
"""

import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from understanding.errors import InvalidSettingsError, Outage, UserError
from understanding.orchestration.binding import DagRun, WorkspaceBinding, open_workspace
from understanding.services import events, knowledge
from understanding.services.gc_control import reduce_gc_frequency

if TYPE_CHECKING:
    from understanding.feed.ingest import IngestReport
    from understanding.store.changes import ChangeSummary
    from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

_STEPS_BY_TASK_ID = {step.task_id: step for step in (*events.BEHAVIOUR_STEPS, *knowledge.KNOWLEDGE_STEPS)}


@reduce_gc_frequency()
def ingest_feeds(
    binding: WorkspaceBinding,
    source_name: str | None,
    dag_run: DagRun,
    *,
    force: bool = False,
    since: str | None = None,
    until: str | None = None,
    include_due: bool = False,
) -> tuple[int, int]:
    """Ingest `source_name`, or else all that has no dedicated DAG. Return the counts of pending items and bad rows.

    The keyword arguments need a source, and are those of `ingest_source` and of its time range.
    If the settings or the taxonomy are invalid, the feeds' takedowns are applied before the error is raised.
    """
    from understanding.pipeline.plan import create_plan
    from understanding.services import ingest

    time_range = ingest.build_time_range(since, until, source_name)
    if force and not source_name:
        raise UserError("`again` needs a source; trigger its DAG, or use `understanding run --again`")
    try:
        workspace = open_workspace(binding)
    except InvalidSettingsError:
        _apply_takedowns(binding, source_name)
        raise
    if not source_name:
        _record_start(workspace, "ingest")
    try:
        plan = create_plan(workspace)
    except UserError:
        _apply_takedowns(binding, source_name)
        raise
    started_at = time.monotonic()
    if source_name:
        report = ingest.ingest_source(
            plan, source_name, watching=True, force=force, time_range=time_range, include_due=include_due
        )
    else:
        report = ingest.ingest_watched(plan, scheduled=True)
    bad_row_count = _record_report(workspace, dag_run, "Rows", report, started_at)
    return _count_items_to_announce(workspace), bad_row_count


def find_due_work(binding: WorkspaceBinding) -> dict[str, str]:
    """Return a reason for each watched DAG that has work, by the DAG's name."""
    from understanding.orchestration.watcher import WorkWatcher

    watcher = WorkWatcher(binding)
    return watcher.select_unreported(watcher.find_reasons())


def check_backlog(binding: WorkspaceBinding) -> None:
    """Raise Outage if a new or edited item has waited longer than the setting `max_backlog_hours`."""
    from understanding.services.monitoring import check_backlog_age

    check_backlog_age(open_workspace(binding))


@reduce_gc_frequency()
def count_shards(binding: WorkspaceBinding, pass_name: str) -> int:
    """Return how many parallel tasks the items that are pending for `pass_name` need."""
    from understanding.pipeline.plan import create_plan
    from understanding.services import processing

    plan = create_plan(open_workspace(binding))
    shard_count = processing.count_shards(plan, pass_name)
    item_count = _count_pending_items(plan.workspace, pass_name)
    log.info("%d items are pending for the %s pass, in %d shards", item_count, pass_name, shard_count)
    return shard_count


@reduce_gc_frequency()
def run_shard(binding: WorkspaceBinding, pass_name: str, shard_count: int, run_id: str) -> int:
    """Run one of the `shard_count` shards of `pass_name`, and return the number of items that it processed."""
    from understanding.pipeline.plan import create_plan
    from understanding.services import processing

    workspace = open_workspace(binding)
    plan = create_plan(workspace)
    budget_s = workspace.settings.task_budget_s
    report = processing.run_pass(plan, pass_name, run_id, shard_count=shard_count, budget_s=budget_s)
    log.info("%s: %s", pass_name.capitalize(), report)
    for failure in report.failures:
        log.error("Failed: %s", failure)
    return report.item_count


def report_online_items(binding: WorkspaceBinding) -> int:
    """Log and return the number of items that online workers have finished since the last call."""
    from understanding.services import due_work

    item_count = due_work.pop_online_item_count(open_workspace(binding))
    if item_count:
        log.info("Online worker: %d items", item_count)
    return item_count


@reduce_gc_frequency()
def finish_profiles(binding: WorkspaceBinding) -> int:
    """Update the probe scores, the indexes and Redis, and return the number of pending items."""
    from understanding.services import processing

    workspace = open_workspace(binding)
    processing.update_derived_data(workspace)
    try:
        processing.publish_changes(workspace)
    except (Outage, UserError) as error:
        # The profiles are stored, so their consumers must start. The publishing DAG retries, and fails visibly.
        log.error("%s", error)
    return _count_items_to_announce(workspace)


def summarize_changes(binding: WorkspaceBinding, since: str) -> ChangeSummary:
    """Count the changes after the cursor `since` or, if that is of another store or precedes a restore, all changes."""
    from understanding.store import changes

    workspace = open_workspace(binding)
    _record_start(workspace, "changes")
    with workspace.begin_read() as db:
        try:
            summary = changes.summarize_changes(db, workspace, since)
        except UserError as error:
            log.warning("%s", error)
            summary = changes.summarize_changes(db, workspace, changes.INITIAL_CURSOR)
    log.info("Changes: %s", summary)
    return summary


@reduce_gc_frequency()
def queue_reprocessing(
    binding: WorkspaceBinding, item_ids: list[str] | None, stage_names: list[str], filters: dict[str, Any]
) -> int:
    """Call `Store.reprocess`, and return the number of pending items."""
    from understanding.client import Store

    workspace = open_workspace(binding)
    log.info("Queued %d items", Store(workspace).reprocess(item_ids, stages=stage_names, **filters))
    return _count_items_to_announce(workspace)


@reduce_gc_frequency()
def ingest_events(binding: WorkspaceBinding, dag_run: DagRun) -> tuple[bool, int]:
    """Ingest the new event files. Return whether the workspace has any events, and the number of bad rows."""
    workspace = open_workspace(binding)
    _record_start(workspace, "behaviour")
    started_at = time.monotonic()
    bad_row_count = _record_report(workspace, dag_run, "Events", events.ingest_events(workspace), started_at)
    return events.has_events(workspace), bad_row_count


@reduce_gc_frequency()
def ingest_triples(binding: WorkspaceBinding, dag_run: DagRun) -> int:
    """Ingest the new and changed triple files, and return the number of bad rows."""
    workspace = open_workspace(binding)
    _record_start(workspace, "knowledge")
    started_at = time.monotonic()
    return _record_report(workspace, dag_run, "Files", knowledge.ingest_triples(workspace), started_at)


@reduce_gc_frequency()
def run_step(binding: WorkspaceBinding, task_id: str) -> None:
    """Run the behaviour or knowledge step that has `task_id`."""
    log.info("%s", _STEPS_BY_TASK_ID[task_id].run(open_workspace(binding)))


@reduce_gc_frequency()
def generate_labels(binding: WorkspaceBinding) -> int:
    """Have the language model label items for its `scheduled_tasks`, and return the number of pending items."""
    from understanding.services.labelling.generation import generate_scheduled_labels

    workspace = open_workspace(binding)
    for report in generate_scheduled_labels(workspace):
        log.info("%s", report)
        for item_id, cause in report.errors.items():
            log.error("Failed: %s: %s", item_id, cause)
    return _count_items_to_announce(workspace)


@reduce_gc_frequency()
def train_candidates(binding: WorkspaceBinding) -> list[dict[str, Any]]:
    """Train models on corrections and generated labels, and return the candidates that beat the active models."""
    from understanding.learning.retraining import corrections

    workspace = open_workspace(binding)
    _record_start(workspace, "retraining")
    results = corrections.train_candidates(workspace)
    for result in results:
        log.info("%s", result.summary)
    return [result._asdict() for result in results if result.version]


@reduce_gc_frequency()
def promote_candidates(binding: WorkspaceBinding, candidates: list[dict[str, Any]], approved_by: str | None) -> int:
    """Promote the `candidates` that `train_candidates` returned, and return the number of pending items."""
    from understanding.learning.retraining import corrections

    workspace = open_workspace(binding)
    for candidate in candidates:
        result = corrections.RetrainingResult(**candidate)
        log.info("%s", corrections.promote_candidate(workspace, result, approved_by=approved_by))
    return _count_items_to_announce(workspace)


@reduce_gc_frequency()
def reject_candidates(binding: WorkspaceBinding, candidates: list[dict[str, Any]], rejected_by: str | None) -> None:
    """Record the rejection of the `candidates` that `train_candidates` returned. `rejected_by` is None on a timeout."""
    from understanding.learning import promotion

    workspace = open_workspace(binding)
    for candidate in candidates:
        promotion.reject_version(workspace, candidate["task"], candidate["version"], rejected_by)


@reduce_gc_frequency()
def publish_profiles(binding: WorkspaceBinding) -> None:
    """Publish the changed profiles to Redis."""
    from understanding.services.export import redis_publisher

    workspace = open_workspace(binding)
    _record_start(workspace, "publish")
    log.info("%s", redis_publisher.publish_to_redis(workspace))


@reduce_gc_frequency()
def prune_workspace(binding: WorkspaceBinding) -> None:
    """Remove the stored data that nothing refers to."""
    from understanding.services.maintenance import pruning

    log.info("Removed: %s", "; ".join(pruning.prune_due_parts(open_workspace(binding))))


def clean_airflow(database_url: str, log_directory: str, dag_tag: str) -> None:
    """Delete the old runs and logs of the DAGs that have `dag_tag`, and the unused compiled networks."""
    from understanding.orchestration import cleanup

    excluded_dag_ids = cleanup.list_untagged_dags(database_url, dag_tag)
    log.info("Deleted %d log files", cleanup.delete_old_logs(Path(log_directory), excluded_dag_ids))
    log.info("Deleted %d compiled networks", cleanup.delete_unused_networks())
    cleanup.delete_old_runs(database_url, excluded_dag_ids)


def _record_start(workspace: Workspace, dag_name: str) -> None:
    from understanding.services import due_work

    due_work.record_start(workspace, dag_name)


def _count_items_to_announce(workspace: Workspace) -> int:
    """Return the number of pending items, for which the next task starts the profiles DAG."""
    from understanding.services import due_work

    pending_count = _count_pending_items(workspace)
    if pending_count:
        due_work.record_announcement(workspace)
    return pending_count


def _apply_takedowns(binding: WorkspaceBinding, source_name: str | None) -> None:
    from understanding.services import ingest

    ingest.apply_feed_takedowns(binding["home"], source=source_name, scheduled=True)


def _count_pending_items(workspace: Workspace, pass_name: str | None = None) -> int:
    from understanding.store import queue

    with workspace.begin_read() as connection:
        return queue.count_entries(connection, pass_name)


def _record_report(workspace: Workspace, dag_run: DagRun, title: str, report: IngestReport, started_at: float) -> int:
    """Log `report`, and store that `dag_run` found its errors. Then raise Outage if a source was unreachable.

    Return the number of bad rows of `dag_run`, which includes those of the task's earlier tries.
    """
    from understanding.store import bad_rows

    log.info("%s: %s, in %.1f s", title, report, time.monotonic() - started_at)
    for error in report.errors:
        log.error("Bad row: %s", error)
    if report.errors:
        with workspace.begin_write() as db:
            bad_rows.assign_run(db, [error.path for error in report.errors], **dag_run)
    report.raise_outages()
    with workspace.begin_read() as db:
        return bad_rows.count_bad_rows(db, dag_id=dag_run["dag_id"], run_id=dag_run["run_id"])
