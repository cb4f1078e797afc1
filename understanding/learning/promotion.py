"""Changes the active model of a task, and starts the backfill in the same transaction."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection

from understanding.errors import Conflict
from understanding.learning.evaluations import record_evaluation
from understanding.learning.label_validation import record_class_ids, validate_model_labels
from understanding.learning.lifecycle import TrainingOutcome
from understanding.pipeline.plan import create_plan
from understanding.pipeline.task_registry import list_task_names, validate_task_name
from understanding.store import actions, backfill, model_history, models, probe_scores, queue
from understanding.store.models import ModelVersion
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)


class PinnedVersionError(Conflict):
    """A retrained model cannot replace the active version, because a user chose that version."""


def add_models(workspace: Workspace, path: Path, *, promote: bool = False, by: str | None = None) -> list[ModelVersion]:
    """Register the model in `path`, or every head of a student. With `promote`, `by` activates and pins them."""
    settings = workspace.settings
    source_models = models.open_model_directories(path, list_task_names())
    with workspace.acquire_lock("models"):
        copied_models = [models.copy_to_workspace(workspace.artifacts, model) for model in source_models]
        with _begin_promotion(workspace) as db:
            versions = [models.register_version(db, settings, model) for model in copied_models]
            if promote:
                for version in versions:
                    models.promote_version(db, settings, version.task, version.version)
                tasks = [version.task for version in versions]
                models.set_pinned(db, tasks, is_pinned=True)
                _complete_promotion(workspace, db, tasks, by)
    return versions


def promote_versions(workspace: Workspace, versions_by_task: Mapping[str, int | None], by: str | None = None) -> None:
    """Activate and pin each task's version in `versions_by_task` as the user `by`. None means the newest version."""
    settings = workspace.settings
    with _begin_promotion(workspace) as db:
        for task, version in versions_by_task.items():
            validate_task_name(task)
            newest_version = models.list_versions(db, settings, task)[-1].version
            models.promote_version(db, settings, task, newest_version if version is None else version)
        models.set_pinned(db, versions_by_task, is_pinned=True)
        _complete_promotion(workspace, db, versions_by_task, by)


def promote_retrained_version(
    workspace: Workspace, task: str, version: int, compared_version: int, *, approved_by: str | None = None
) -> None:
    """Activate `version` of `task`, which the gate found better than `compared_version`. It is not pinned.

    Raise `Conflict` if `compared_version` is no longer active, and `PinnedVersionError` if it is pinned, unless a user
    has approved the promotion.
    """
    with _begin_promotion(workspace) as db:
        active_version = models.get_active_version(db, workspace.settings, task)
        if active_version.version != compared_version:
            raise Conflict(f"{active_version} has become active")
        if not approved_by and task in models.list_pinned_tasks(db):
            raise PinnedVersionError(
                f"{active_version} is pinned; run `understanding models promote {task}@{version}` to replace it, "
                f"or `understanding models unpin {task}` to let later retraining replace it"
            )
        models.promote_version(db, workspace.settings, task, version)
        models.set_pinned(db, [task], is_pinned=False)
        _complete_promotion(workspace, db, [task], approved_by)


def reject_version(workspace: Workspace, task: str, version: int, by: str | None) -> None:
    """Record that the user `by`, or else a timeout, rejected a candidate. One that is active already stays so."""
    with workspace.begin_write() as db:
        if models.get_active_version(db, workspace.settings, task).version != version:
            model_history.save_decision(db, task, version, by, is_promoted=False)
            if by:
                actions.record_action(db, "reject model", by, {"model": f"{task}@{version}"})


def add_retrained_model(
    workspace: Workspace, path: Path, outcome: TrainingOutcome, compared_version: ModelVersion
) -> str:
    """Register the model in `path`, promote it if the gate and the user allow that, and return a summary."""
    [version] = add_models(workspace, path)
    comparison = outcome.report.comparison
    record_evaluation(workspace, comparison, compared_version, version.version)
    if comparison is None:
        return f"{version} is added, and not promoted: there is too little held-out data to score it on"
    scores = comparison.describe_scores(str(compared_version))
    if not outcome.is_promotable:
        return f"{version} is added, and not promoted, since it is no better: {scores}"
    if not workspace.settings.promote_trained:
        return f"{version} is added, and not promoted, since `promote_trained` is off: {scores}"
    try:
        promote_retrained_version(workspace, version.task, version.version, compared_version.version)
    except Conflict as conflict:
        return f"{version} is added, and not promoted, since {conflict}. It scored {scores}"
    return f"{version} is active: {scores}"


def roll_back_tasks(workspace: Workspace, *tasks: str, by: str | None = None) -> None:
    """Activate the version that the active version of each of `tasks` replaced, and pin it, as the user `by`."""
    replaced_versions = []
    with _begin_promotion(workspace) as db:
        for task in dict.fromkeys(tasks):
            validate_task_name(task)
            replaced_versions.append(str(models.get_active_version(db, workspace.settings, task)))
            models.roll_back_version(db, workspace.settings, task)
        models.set_pinned(db, tasks, is_pinned=True)
        _complete_promotion(workspace, db, tasks, by, strict=False)
    log.info("To undo this: understanding models promote %s", " ".join(replaced_versions))


def unpin_tasks(workspace: Workspace, *tasks: str) -> None:
    """Let retraining replace the active version of each of `tasks`."""
    for task in tasks:
        validate_task_name(task)
    with workspace.begin_write() as db:
        models.set_pinned(db, tasks, is_pinned=False)


@contextmanager
def _begin_promotion(workspace: Workspace) -> Iterator[Connection]:
    """Yield a write transaction. After its commit, queue the rest of the backfill that it has started."""
    with workspace.begin_write() as db:
        yield db
        is_queued = backfill.load_progress(db) is None
    if not is_queued:
        create_plan(workspace).finish_backfill()
        with workspace.begin_read() as db:
            log.info("The whole backfill is queued: %s items wait for the next run", f"{queue.count_entries(db):,}")


def _complete_promotion(
    workspace: Workspace, db: Connection, tasks: Collection[str], user_name: str | None, *, strict: bool = True
) -> None:
    """Record who activated the models of `tasks`, and queue the stages that they affect.

    With `strict`, refuse a label that the taxonomy lacks.
    """
    plan = create_plan(workspace, db)
    for task in tasks:
        model_history.save_decision(db, task, plan.setup.models[task].version, user_name, is_promoted=True)
        if user_name:
            actions.record_action(db, "promote model", user_name, {"model": str(plan.setup.models[task])})
    if strict:
        validate_model_labels(db, plan.setup, tasks)
    record_class_ids(db, plan.setup, tasks)
    plan.queue_backfill(db)
    if plan.setup.models["probe"].version == models.STARTER_VERSION:
        probe_scores.delete_probe_scores(db)
    active_versions = ", ".join(str(plan.setup.models[task]) for task in tasks)
    log.info("Active: %s. %s items wait for the next run", active_versions, f"{queue.count_entries(db):,}")
