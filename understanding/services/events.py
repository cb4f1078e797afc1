"""The behaviour workflow: ingests events, and derives rates, models, probe scores and pools from them.

Each step returns a summary for the log. Imports are deferred, because Airflow imports `BEHAVIOUR_STEPS` whenever it
parses the DAGs.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from understanding.services.gc_control import reduce_gc_frequency
from understanding.services.steps import Step, run_steps

if TYPE_CHECKING:
    from understanding.feed.ingest import IngestReport
    from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)


def ingest_events(
    workspace: Workspace,
    paths: Sequence[Path] = (),
    source: str | None = None,
    on_progress: Callable[[int], object] | None = None,
) -> IngestReport:
    """Store the events in the files and directories `paths`. `source` prefixes their item ids with "SOURCE:".

    With no `paths`, it reads the files in the workspace's `events/` that are no longer being written, and those
    under `STORAGE_URL/events`.
    `on_progress` receives the number of rows in each chunk that has been read.
    """
    from understanding.behaviour.event_ingestion import ingest_event_files
    from understanding.feed.files import find_input_files

    inbox = workspace.settings.event_inbox
    input_files = [input_file for path in paths or [inbox] for input_file in find_input_files(path, source, inbox)]
    return ingest_event_files(workspace, input_files, watch_mode=not paths, on_progress=on_progress)


def remove_events(workspace: Workspace, paths: Sequence[Path], source: str | None = None) -> int:
    """Unload the events of the files and directories `paths`, and return the number of removed impressions.

    With `source`, only what was loaded for that source is unloaded. The rates and the pools are updated.
    """
    from understanding.behaviour.archive import lock_archive
    from understanding.behaviour.event_ingestion import unload_event_files

    removed_count = unload_event_files(workspace, paths, source)
    with lock_archive(workspace) as archive:
        archive.remove_ranker_state()
    update_rates(workspace)
    update_pools(workspace)
    return removed_count


def _update_archive(workspace: Workspace) -> None:
    """Bring this machine's view of the impressions up to date with the raw events."""
    from understanding.behaviour.archive import lock_archive
    from understanding.behaviour.derivation import update_archive

    with lock_archive(workspace) as archive:
        update_archive(workspace, archive)


def has_events(workspace: Workspace) -> bool:
    """Return whether `workspace` has stored any event, on this machine or on another."""
    from understanding.behaviour.archive import open_archive
    from understanding.store.event_origins import list_origins

    if open_archive(workspace).list_day_files():
        return True
    with workspace.begin_read() as db:
        return any(origin.segments for origin in list_origins(db))


def has_new_bucket_events(workspace: Workspace) -> bool:
    """Return whether a file under `STORAGE_URL/events` is new or has changed since it was loaded."""
    if not workspace.settings.storage_url:
        return False
    from understanding.behaviour.bucket_inbox import BucketInbox

    return bool(BucketInbox(workspace).list_changed_files())


def update_rates(workspace: Workspace) -> str:
    """Prune old events, update the rates and the recall index, and delete the recorded events that those include."""
    from understanding.behaviour.archive import lock_archive
    from understanding.behaviour.counting import update_counts
    from understanding.behaviour.derivation import update_archive
    from understanding.behaviour.event_retention import prune_events
    from understanding.behaviour.origins import OriginStore
    from understanding.store import recorded_events

    with lock_archive(workspace) as archive:
        with workspace.begin_read() as db:
            compacted_serial = recorded_events.get_compacted_serial(db)
        update_archive(workspace, archive)
        if retention_days := workspace.settings.event_retention_days:
            store = OriginStore(workspace, allows_local_only=True)
            if pruned_count := prune_events(workspace, store, retention_days):
                log.info("Events: %s were pruned, as older than event_retention_days", f"{pruned_count:,}")
                update_archive(workspace, archive, store)
                store.synchronize_storage()
        changed_count = update_counts(workspace, archive)
    if compacted_serial:
        with workspace.begin_write() as db:
            recorded_events.delete_events(db, compacted_serial)
    return "Rates: no events are new" if changed_count is None else f"Rates: {changed_count:,} profiles changed"


def train_probe(workspace: Workspace, *, force: bool = False) -> str:
    """Retrain the probe model if that is due or `force` is set."""
    from understanding.learning.retraining.events import retrain_probe

    _update_archive(workspace)
    return retrain_probe(workspace, force=force)


def train_ranker(workspace: Workspace, *, force: bool = False) -> str:
    """Retrain the ranking model if that is due or `force` is set."""
    from understanding.learning.retraining.events import retrain_ranker

    _update_archive(workspace)
    return retrain_ranker(workspace, force=force)


def train_fusion(workspace: Workspace, *, force: bool = False) -> str:
    """Retrain the fusion ranker if that is due or `force` is set."""
    from understanding.learning.retraining.events import retrain_fusion

    _update_archive(workspace)
    return retrain_fusion(workspace, force=force)


def update_probe_scores(workspace: Workspace) -> str:
    """Compute the probe scores that are missing or stale."""
    from understanding.behaviour.probing import score_items

    return f"Probe: {score_items(workspace):,} profiles changed"


@reduce_gc_frequency()
def update_pools(workspace: Workspace) -> str:
    """Update the pools that the settings declare, and the candidates of the probing queue."""
    from understanding.behaviour.pools import build_pools
    from understanding.behaviour.probe_queue import update_candidates

    update_candidates(workspace)
    pool_summaries = [f"{name} has {size:,}" for name, size in build_pools(workspace).items()]
    return f"Pools: {', '.join(pool_summaries) or 'none is declared'}"


def refresh_ranker_state(workspace: Workspace) -> str:
    """Rebuild the history tables of the serving click models from the latest impressions, if that is due."""
    from understanding.behaviour.archive import lock_archive
    from understanding.behaviour.derivation import update_archive
    from understanding.behaviour.experiment import validate_experiment
    from understanding.behaviour.rankers import refresh_state_files

    with workspace.begin_read() as db:
        validate_experiment(db, workspace.settings)
    with lock_archive(workspace) as archive:
        update_archive(workspace, archive)
        return f"Ranking: the history tables of {refresh_state_files(workspace, archive)} models were refreshed"


BEHAVIOUR_STEPS = (
    Step("count", update_rates),
    Step("train_probe", train_probe, ("count",), force_run=partial(train_probe, force=True), is_training=True),
    Step("train_fusion", train_fusion, ("count",), force_run=partial(train_fusion, force=True), is_training=True),
    Step("train_ranker", train_ranker, ("count",), force_run=partial(train_ranker, force=True), is_training=True),
    Step("score", update_probe_scores, ("train_probe",)),
    Step("fill_pools", update_pools, ("score",)),
    Step("remember", refresh_ranker_state, ("train_ranker",)),
)
"""The steps that follow `ingest_events`."""


def run_behaviour_steps(workspace: Workspace, *, train: bool | None = None) -> Iterator[str]:
    """Run `BEHAVIOUR_STEPS` in order, and yield each one's summary.

    `train` is True to force the training steps, False to skip them, and None to train when it is due. With no stored
    events, the rates and the training are skipped; a model that was trained from a file can still score the items.
    """
    steps = list(BEHAVIOUR_STEPS)
    if not has_events(workspace):
        steps = [step for step in steps if not step.is_training and step.run is not update_rates]
    elif train is False:
        steps = [step for step in steps if not step.is_training]
    yield from run_steps(workspace, steps, force=bool(train))
