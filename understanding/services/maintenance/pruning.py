"""Deletes the media files and model versions that nothing refers to, and the old entries of the editors' log."""

import time
from collections.abc import Mapping
from contextlib import ExitStack

from sqlalchemy import Connection, func, select

from content_models.durations import SECONDS_PER_DAY
from understanding.pipeline.takedown import COMPACTION_KEY
from understanding.services.maintenance.references import find_referenced_media, find_referenced_models
from understanding.services.takedowns import erase_residue
from understanding.settings import Settings
from understanding.store import actions, browsing, items, key_values, model_history, models
from understanding.store.changes import get_last_sequence
from understanding.store.media import get_item_directory
from understanding.store.schema import changes, erased_users, model_versions, queue
from understanding.store.workspace import Workspace

MEDIA_GRACE_S = SECONDS_PER_DAY
"""A media file is written before the row that refers to it, so a newer file is never pruned."""
MIN_MEDIA_CHANGES = 10_000
"""A scheduled pruning reads the media once this many items have changed, or after MAX_MEDIA_INTERVAL_S."""
MAX_MEDIA_INTERVAL_S = 30 * SECONDS_PER_DAY
MODEL_GRACE_S = 7 * SECONDS_PER_DAY
RETAINED_ROLLBACK_COUNT = 3
# The artifact names of model versions, which are 16 hexadecimal digits, and of their fine-tuned encoders.
MODEL_ARTIFACT_PATTERNS = ("models/" + "[0-9a-f]" * 16, "models/encoder-*")
_MEDIA_PRUNING_KEY = "media pruning"
_COMPACTED_ERASURES_KEY = "compacted erasures"


def prune_workspace(workspace: Workspace, *, dry_run: bool = False) -> list[str]:
    """Prune media and models, and return a summary line for each. With `dry_run`, delete nothing."""
    summaries = [_prune_media(workspace, dry_run=dry_run), _prune_models(workspace, dry_run=dry_run)]
    if not dry_run:
        _prune_database(workspace, force_compaction=True)
    return summaries


def prune_due_parts(workspace: Workspace) -> list[str]:
    """Prune on a schedule, and return a summary line for each part that ran.

    Two parts read the whole store, so they wait: the media for enough changes, and the compaction for an erasure.
    """
    with workspace.begin_read() as db:
        is_media_due = _is_media_due(db)
        is_compaction_due = key_values.get_value(db, _COMPACTED_ERASURES_KEY) != _get_erasure_token(db)
    summaries = [_prune_media(workspace, dry_run=False)] if is_media_due else []
    summaries.append(_prune_models(workspace, dry_run=False))
    _prune_database(workspace, force_compaction=is_compaction_due)
    return summaries


def _is_media_due(db: Connection) -> bool:
    last_pruning = key_values.get_value(db, _MEDIA_PRUNING_KEY)
    if not last_pruning or time.time() - last_pruning["pruned_at"] >= MAX_MEDIA_INTERVAL_S:
        return True
    sequence = last_pruning["sequence"]
    changed_ids = select(changes.c.item_id).where(changes.c.sequence > sequence, changes.c.content_sequence > sequence)
    changed_count = db.scalar(select(func.count()).select_from(changed_ids.limit(MIN_MEDIA_CHANGES).subquery()))
    return changed_count == MIN_MEDIA_CHANGES


def _get_erasure_token(db: Connection) -> list[int]:
    """Return a value that changes with each purge of an item and each erasure of a user."""
    return [items.get_purge_sequence(db), db.execute(select(func.count()).select_from(erased_users)).scalar_one()]


def _prune_database(workspace: Workspace, *, force_compaction: bool) -> None:
    with workspace.begin_write() as db:
        actions.delete_old_actions(db)
        erasure_token = _get_erasure_token(db)
    erase_residue(workspace, force_compaction=force_compaction)
    with workspace.begin_write() as db:
        if force_compaction and key_values.get_value(db, COMPACTION_KEY) is None:
            key_values.set_value(db, _COMPACTED_ERASURES_KEY, erasure_token)


def _select_unreferenced_media(db: Connection, sizes_by_key: Mapping[str, int]) -> dict[str, int]:
    """Return the entries of `sizes_by_key` that no row refers to, except those of items with queued work."""
    if not sizes_by_key:
        return {}
    referenced_keys = find_referenced_media(db)
    queued_directories = {get_item_directory(item_id) for item_id in db.scalars(select(queue.c.item_id))}
    return {
        key: size
        for key, size in sizes_by_key.items()
        if key not in referenced_keys and key.rpartition("/")[0] not in queued_directories
    }


def _prune_media(workspace: Workspace, *, dry_run: bool) -> str:
    cutoff = time.time() - MEDIA_GRACE_S
    sizes_by_key = {key: size for key, size, modified_at in workspace.media.list_files() if modified_at < cutoff}
    with workspace.begin_read() as db:
        sizes_by_key = _select_unreferenced_media(db, sizes_by_key)
        sources = {"", *browsing.list_sources(db), *workspace.settings.sources}
        sequence = get_last_sequence(db)
    if sizes_by_key and not dry_run:
        # Ingestion can add a reference to an old file, so check again while holding every ingestion lock.
        with ExitStack() as locks:
            for lock_name in ("submit", *(f"ingest {source}" for source in sorted(sources))):
                locks.enter_context(workspace.acquire_lock(lock_name))
            with workspace.begin_read() as db:
                sizes_by_key = _select_unreferenced_media(db, sizes_by_key)
            workspace.media.remove_files(sizes_by_key)
    if not dry_run:
        with workspace.begin_write() as db:
            key_values.set_value(db, _MEDIA_PRUNING_KEY, {"sequence": sequence, "pruned_at": time.time()})
    return f"Media files: {len(sizes_by_key):,}, of {sum(sizes_by_key.values()) / 2**20:,.1f} MB"


def _find_prunable_versions(db: Connection, settings: Settings, task: str) -> list[int]:
    """Return the task's versions except the active, rollback, last replaced, newest, experiment and recent ones."""
    rows_by_version = {row.version: row for row in db.execute(select(model_versions).filter_by(task=task))}
    version = models.get_active_version(db, settings, task).version
    retained_versions = {version, max(rows_by_version, default=0)}
    for _ in range(RETAINED_ROLLBACK_COUNT):
        if version not in rows_by_version:
            break
        version = rows_by_version[version].replaced
        retained_versions.add(version)
    retained_versions.update(models.list_served_numbers(db, task)[:1])
    if settings.experiment:
        retained_versions.update(settings.experiment.list_version_numbers(task))
    cutoff = time.time() - MODEL_GRACE_S
    return [
        row.version
        for row in rows_by_version.values()
        if row.version not in retained_versions and row.added_at < cutoff
    ]


def _prune_models(workspace: Workspace, *, dry_run: bool) -> str:
    with workspace.acquire_lock("models"):
        with workspace.begin_write() as db:
            pruned_versions = [
                (task, version)
                for task in models.list_stored_task_names(db)
                for version in _find_prunable_versions(db, workspace.settings, task)
            ]
            if not dry_run:
                for task, version in pruned_versions:
                    db.execute(model_versions.delete().filter_by(task=task, version=version))
                    model_history.delete_version_history(db, task, version)
                    db.execute(model_versions.update().filter_by(task=task, replaced=version).values(replaced=None))
        if not dry_run:
            with workspace.begin_read() as db:
                referenced_names = find_referenced_models(db, workspace.settings)
            workspace.artifacts.remove_unreferenced(MODEL_ARTIFACT_PATTERNS, referenced_names)
    version_names = ", ".join(f"{task}@{version}" for task, version in pruned_versions)
    return f"Model versions: {version_names or 0}"
