"""Decide which workflows have work, so that Airflow starts a DAG only then. Each check is a few reads.

A workflow's first task records a digest of its inputs. The workflow is due when that digest has changed, and also after
an interval that doubles while it has not, for the refits that wait for the clock and for runs that failed.
"""

import hashlib
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection

from content_models.durations import SECONDS_PER_DAY, SECONDS_PER_HOUR
from understanding.feed.files import FileStabilityCheck, find_input_files, get_change_token
from understanding.feed.ingest import find_due_addresses
from understanding.feed.sources import create_source_connectors
from understanding.pipeline import PASSES
from understanding.pipeline.takedown import COMPACTION_KEY
from understanding.services.events import has_new_bucket_events
from understanding.store import (
    backfill,
    changes,
    history,
    key_values,
    queue,
    recorded_events,
    schema,
    staleness,
    visibility_transitions,
)
from understanding.store.workspace import Workspace

MIN_FOLLOW_UP_S = SECONDS_PER_HOUR
MAX_FOLLOW_UP_S = SECONDS_PER_DAY
ANNOUNCEMENT_TIMEOUT_S = 60
"""Pending items are reported if no task has announced them for this long."""
FILE_QUIET_PERIOD_S = 1
"""A file that changed more recently is probably being copied. Ingestion waits for the rest of `settle_s`."""
VOLUME_ID_FILE = ".volume-id"
"""In the inbox. A machine that lacks the workers' inbox computes another digest, so ingestion is always due for it."""

_ANNOUNCEMENT_KEY = "pending work announced at"
_ONLINE_ITEM_COUNT_KEY = "unreported online items"


def _list_file_tokens(directory: Path) -> list[tuple[str, str]]:
    paths = [input_file.path for input_file in find_input_files(directory, None, directory)]
    return sorted((str(path.relative_to(directory.resolve())), get_change_token(path)) for path in paths)


def _list_ingest_inputs(workspace: Workspace, db: Connection) -> list[object]:
    """Feed files are not among them, because the store has a record of each."""
    settings = workspace.settings
    sections = (settings, *settings.sources.values())
    table_paths = [getattr(section, key, None) for section in sections for key in settings.TABLE_FILE_KEYS]
    table_sizes_and_times = [get_change_token(path).split(":")[:2] for path in table_paths if isinstance(path, Path)]
    return [(_read_file(settings.inbox / VOLUME_ID_FILE), table_sizes_and_times)]


def _list_behaviour_inputs(workspace: Workspace, db: Connection) -> list[object]:
    settings = workspace.settings
    pool_inputs = changes.get_last_sequence(db) if settings.pools else None
    return [_list_file_tokens(settings.event_inbox), recorded_events.get_last_serial(db), pool_inputs]


def _list_knowledge_inputs(workspace: Workspace, db: Connection) -> list[object]:
    return [_list_file_tokens(workspace.settings.graph_inbox), changes.get_last_sequence(db)]


def _list_profile_inputs(workspace: Workspace, db: Connection) -> list[object]:
    return [changes.get_last_sequence(db) and changes.get_latest_cursor(db, workspace)]


_INPUT_LISTERS: dict[str, Callable[[Workspace, Connection], list[object]]] = {
    "ingest": _list_ingest_inputs,
    "behaviour": _list_behaviour_inputs,
    "knowledge": _list_knowledge_inputs,
    "retraining": _list_profile_inputs,
    "publish": _list_profile_inputs,
    "changes": _list_profile_inputs,
}


def _read_file(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _compute_input_digest(workspace: Workspace, db: Connection, workflow: str) -> str:
    """Return a digest of the inputs of `workflow` and of the settings, or "" if it has no inputs."""
    inputs = _INPUT_LISTERS[workflow](workspace, db)
    if not any(inputs):
        return ""
    return hashlib.sha256(repr([inputs, _read_file(workspace.settings.home / "settings.toml")]).encode()).hexdigest()


def _get_start_key(workflow: str) -> str:
    return f"last start of {workflow}"


def _save_start(db: Connection, workflow: str, digest: str) -> None:
    now = time.time()
    last_start = key_values.get_value(db, _get_start_key(workflow))
    changed_at = last_start["changed_at"] if last_start and last_start["digest"] == digest else now
    key_values.set_value(db, _get_start_key(workflow), {"digest": digest, "changed_at": changed_at, "started_at": now})


def record_start(workspace: Workspace, workflow: str) -> None:
    """Record that a run of `workflow` is about to read its current inputs."""
    if workflow == "ingest":
        with suppress(OSError), (workspace.settings.inbox / VOLUME_ID_FILE).open("x") as volume_id_file:
            volume_id_file.write(uuid.uuid4().hex)
    with workspace.begin_read() as db:
        digest = _compute_input_digest(workspace, db, workflow)
    with workspace.begin_write() as db:
        _save_start(db, workflow, digest)


def reset_starts(workspace: Workspace) -> None:
    """Make every workflow that has inputs due, because a new release may compute other results from them."""
    with workspace.begin_write() as db:
        for workflow in _INPUT_LISTERS:
            _save_start(db, workflow, "")


def record_announcement(workspace: Workspace) -> None:
    """Record that a task is about to start the profiles DAG, so that the watcher does not start it too."""
    with workspace.begin_write() as db:
        key_values.set_value(db, _ANNOUNCEMENT_KEY, time.time())


def add_online_items(workspace: Workspace, item_count: int) -> None:
    """Record that an online worker has finished `item_count` items, whose derived data the profiles DAG updates."""
    with workspace.begin_write() as db:
        earlier_count = key_values.get_value(db, _ONLINE_ITEM_COUNT_KEY) or 0
        key_values.set_value(db, _ONLINE_ITEM_COUNT_KEY, earlier_count + item_count)


def pop_online_item_count(workspace: Workspace) -> int:
    """Return the number of items that online workers have finished since the last call."""
    with workspace.begin_write() as db:
        item_count = key_values.get_value(db, _ONLINE_ITEM_COUNT_KEY) or 0
        key_values.delete_value(db, _ONLINE_ITEM_COUNT_KEY)
    return item_count


def find_reasons(workspace: Workspace, workflow: str) -> list[str]:
    """Return why `workflow` is due, or an empty list. A reason's text stays the same while the reason holds."""
    if workflow == "profiles":
        return list(_find_profile_work(workspace))
    reasons = list(_compare_with_last_start(workspace, workflow))
    if workflow == "ingest":
        reasons += _find_timed_work(workspace)
        reasons += _find_due_files(workspace)
    if workflow == "behaviour" and has_new_bucket_events(workspace):
        reasons.append("the bucket has new event files")
    if workflow == "publish":
        reasons += _find_redis_work(workspace)
    return reasons


def _compare_with_last_start(workspace: Workspace, workflow: str) -> Iterator[str]:
    with workspace.begin_read() as db:
        last_start = key_values.get_value(db, _get_start_key(workflow))
        digest = _compute_input_digest(workspace, db, workflow)
    if not last_start or last_start["digest"] != digest:
        yield "the inputs have changed"
        return
    unchanged_s = last_start["started_at"] - last_start["changed_at"]
    if time.time() - last_start["started_at"] >= min(max(MIN_FOLLOW_UP_S, unchanged_s), MAX_FOLLOW_UP_S):
        yield "a periodic run is due"


def _find_profile_work(workspace: Workspace) -> Iterator[str]:
    """An item whose lease has expired counts, so the work of a lost machine is recovered."""
    with workspace.begin_read() as db:
        if time.time() - (key_values.get_value(db, _ANNOUNCEMENT_KEY) or 0) < ANNOUNCEMENT_TIMEOUT_S:
            return
        if key_values.get_value(db, _ONLINE_ITEM_COUNT_KEY):
            yield "the online worker has finished items"
        for pass_name in PASSES:
            if queue.list_unleased_entries(db, pass_name, 1):
                yield f"items wait for the {pass_name} pass"


def _find_timed_work(workspace: Workspace) -> Iterator[str]:
    settings = workspace.settings
    with workspace.begin_read() as db:
        if staleness.has_due_transitions(db) or visibility_transitions.has_due_transitions(db):
            yield "an item has gone stale or expired"
        if visibility_transitions.find_items_past_grace(db, settings.grace_days):
            yield "a grace period has ended"
        if db.scalar(schema.pending_purges.select().limit(1)) or key_values.get_value(db, COMPACTION_KEY):
            yield "a purge is unfinished"
        if backfill.load_progress(db):
            yield "a backfill is partly queued"
        # One run a day deletes that day's expired profiles, instead of one run for each.
        if history.has_expired_history(db, settings.history_days + 1):
            yield "past profiles have expired"
        if settings.max_backlog_hours and queue.get_backlog_age_s(db) > settings.max_backlog_hours * SECONDS_PER_HOUR:
            yield "the backlog is older than max_backlog_hours"


def _find_due_files(workspace: Workspace) -> Iterator[str]:
    settings = workspace.settings
    stability_check = FileStabilityCheck(min(FILE_QUIET_PERIOD_S, settings.settle_s))
    source_names = [name for name, source in settings.sources.items() if not source.has_dedicated_dag]
    for connector in create_source_connectors(workspace, source_names, include_inbox=True):
        for address in find_due_addresses(workspace, connector):
            if not stability_check.get_remaining_seconds(Path(address)):
                yield f"{address} ({connector.get_change_token(address)}) is new or has changed"


def _find_redis_work(workspace: Workspace) -> Iterator[str]:
    from understanding.store.redis_keys import connect_redis

    with connect_redis(workspace) as (client, keys), workspace.begin_read() as db:
        if client.get(keys.cursor) != changes.get_latest_cursor(db, workspace).encode():
            yield "Redis lacks changes"
        if workspace.settings.redis_neighbours and client.exists(keys.neighbour_queue):
            yield "items wait for their neighbours"
