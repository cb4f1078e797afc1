"""Retrains the probe and ranking models from the store's user events."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
from sqlalchemy import select

from content_models.ranking.clicks.model import CLICK_METHODS
from content_models.ranking.probing.model import PROBE_METHODS
from understanding.behaviour.archive import EventArchive
from understanding.behaviour.item_features import get_vector_versions
from understanding.behaviour.rankers import get_ranking_task
from understanding.behaviour.recall_updates import MIN_PATCHED_EVENTS, is_refit_due
from understanding.errors import InsufficientDataError, UserError
from understanding.learning import promotion
from understanding.learning.lifecycle import run_lifecycle
from understanding.learning.retraining.event_runs import ClicksRun, EventRun, RatingRun, StoredEvents
from understanding.learning.retraining.fusion_run import FusionRun
from understanding.learning.retraining.probe_run import ProbeRun
from understanding.learning.retraining.schedule import DataState, is_retraining_due
from understanding.learning.tasks.fusion import FUSION_METHOD
from understanding.store import key_values, models, profiles, schema
from understanding.store.items import load_tombstones
from understanding.store.workspace import Workspace

MAX_PENDING_SHARE = 0.05
"""The share of impressions that may be of pending items, since a live feed always has a few."""

_ATTEMPT_KEY_PREFIX = "insufficient events for "


def retrain_probe(workspace: Workspace, *, force: bool = False) -> str:
    """Retrain the `probe` model if that is due or `force` is set, and return a summary."""
    method = workspace.settings.probe_model
    if method not in PROBE_METHODS:
        raise UserError(f"Setting probe_model: there is no {method!r}; the choices are {', '.join(PROBE_METHODS)}")
    return _retrain_model(workspace, ProbeRun, method, workspace.settings.behaviour_spaces, force)


def retrain_ranker(workspace: Workspace, *, force: bool = False) -> str:
    """Retrain the `clicks` or `rating` model if that is due or `force` is set, and return a summary."""
    settings = workspace.settings
    method = settings.ranking_model
    is_click_model = get_ranking_task(settings) == "clicks"
    method_spaces = CLICK_METHODS[method].spaces if is_click_model else ("text",)
    spaces = [space for space in settings.behaviour_spaces if space in method_spaces]
    return _retrain_model(workspace, ClicksRun if is_click_model else RatingRun, method, spaces, force)


def retrain_fusion(workspace: Workspace, *, force: bool = False) -> str:
    """Retrain the `fusion` model if that is due or `force` is set, and return a summary."""
    return _retrain_model(workspace, FusionRun, FUSION_METHOD, ("text",), force)


def _retrain_model(
    workspace: Workspace, run_class: type[EventRun], method: str, spaces: Sequence[str], force: bool
) -> str:
    settings = workspace.settings
    task = run_class.task
    archive = EventArchive(settings)
    with workspace.acquire_lock(f"training {task}"):
        event_count, last_event_time = archive.summarize_period(settings.history_days)
        with workspace.begin_read() as db:
            versions = get_vector_versions(db, spaces)
            item_count = profiles.count_by_state(db).get("done", 0)
            last_config = models.get_last_retrained_config(db, settings, task)
            active_version = models.get_active_version(db, settings, task)
        data_summary = {
            "recipe": [method, versions, settings.window_days],
            "events": event_count,
            "items": item_count,
            "until": last_event_time,
        }
        previous_state = _to_data_state(last_config["learned_from"]) if last_config else None
        if not (force or is_retraining_due(_to_data_state(data_summary), previous_state, settings.retrain_hours)):
            return f"{task}: the last training is recent enough"
        conditions = [data_summary["recipe"], item_count, settings.well_exposed, settings.liked_rating]
        if not force and (summary := _load_failed_attempt(workspace, task, conditions, event_count)):
            return summary
        impressions = _scan_training_impressions(workspace, archive)
        events = StoredEvents(
            workspace, impressions, versions, data_summary, archive.get_change_token(), active_version
        )
        output_directory = archive.directory / "training" / task
        try:
            _require_processed_items(workspace, impressions)
            [outcome] = run_lifecycle(run_class(events, method), output_directory)
        except InsufficientDataError as error:
            summary = f"{task} is not trained: {error}"
            with workspace.begin_write() as db:
                key_values.set_value(db, _ATTEMPT_KEY_PREFIX + task, [repr(conditions), event_count, summary])
            return summary
        return promotion.add_retrained_model(workspace, output_directory, outcome, active_version)


def _load_failed_attempt(workspace: Workspace, task: str, conditions: list[object], event_count: int) -> str | None:
    """Return the summary of the last attempt with too little data, if it had `conditions` and about these events."""
    with workspace.begin_read() as db:
        attempt = key_values.get_value(db, _ATTEMPT_KEY_PREFIX + task)
    if not attempt or event_count < MIN_PATCHED_EVENTS:
        return None
    attempt_conditions, attempt_event_count, summary = attempt
    has_same_events = not is_refit_due(abs(event_count - attempt_event_count), event_count)
    return summary if attempt_conditions == repr(conditions) and has_same_events else None


def _require_processed_items(workspace: Workspace, impressions: pl.LazyFrame) -> None:
    """Raise `InsufficientDataError` if over `MAX_PENDING_SHARE` of `impressions` are of pending items."""
    with workspace.begin_read() as db:
        pending_ids = list(db.scalars(select(schema.profiles.c.item_id).filter_by(state="pending")))
    if not pending_ids:
        return
    pending_share = impressions.select(pl.col("item").is_in(pending_ids).mean()).collect().item() or 0
    if pending_share > MAX_PENDING_SHARE:
        raise InsufficientDataError(
            f"{pending_share:.0%} of the impressions are of pending items, whose features are incomplete; "
            "it is trained after `understanding run` or the profiles DAG has processed them"
        )


def _scan_training_impressions(workspace: Workspace, archive: EventArchive) -> pl.LazyFrame:
    """Return the recent impressions, without those of deleted items. Impressions of expired items are kept."""
    impressions = archive.scan_impressions(workspace.settings.history_days)
    item_ids = impressions.select(pl.col("item").unique()).collect()["item"]
    with workspace.begin_read() as db:
        tombstones = load_tombstones(db, item_ids)
    deleted_ids = [item_id for item_id, tombstone in tombstones.items() if tombstone.deleted_by != "expiry"]
    return impressions.filter(~pl.col("item").is_in(deleted_ids)) if deleted_ids else impressions


def _to_data_state(data_summary: Mapping[str, Any]) -> DataState:
    """Convert the `learned_from` entry of a model's config. The interval is measured in event time."""
    sizes = (data_summary["events"], data_summary["items"])
    last_event_time = data_summary["until"] or 0
    return DataState(data_summary["recipe"], (sizes, last_event_time), sizes, last_event_time)
