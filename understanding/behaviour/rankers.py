"""Scores items for a user with a trained model version, and maintains the state files of the click models.

A click model's features summarize recent impressions. A state file holds these history tables for one version.
"""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from content_models.durations import SECONDS_PER_DAY
from content_models.keys import flatten_tables, hash_name, restore_tables
from content_models.model_directory import ModelDirectory, serialize_arrays
from content_models.ranking.clicks.model import CLICK_METHODS, AnyClickModel, load_click_model
from content_models.ranking.features import Catalogue
from content_models.ranking.history import CONTEXT_FIELDS, HistoryTables, ImpressionLog
from content_models.ranking.ratings.model import RATING_METHODS, RatingModel
from understanding.behaviour.archive import EventArchive
from understanding.behaviour.archive_state import read_state, write_state
from understanding.behaviour.impressions import build_impression_log, get_age_band, list_item_ids
from understanding.behaviour.item_cache import CachedItem
from understanding.behaviour.item_features import (
    VectorVersions,
    align_vector_versions,
    find_matching_spaces,
    load_item_features,
)
from understanding.behaviour.recall_updates import MIN_PATCHED_EVENTS, is_refit_due
from understanding.behaviour.users import UserContext
from understanding.errors import UserError
from understanding.profile import Action
from understanding.settings import Settings
from understanding.store import models
from understanding.store.engagement import compute_engagement_score
from understanding.store.models import ModelVersion
from understanding.store.workspace import Workspace


def get_ranking_task(settings: Settings) -> str:
    """Return the task, "clicks" or "rating", that the method `settings.ranking_model` belongs to."""
    if settings.ranking_model in CLICK_METHODS:
        return "clicks"
    if settings.ranking_model in RATING_METHODS:
        return "rating"
    choices = ", ".join([*CLICK_METHODS, *RATING_METHODS])
    raise UserError(f"Setting ranking_model: there is no {settings.ranking_model!r}; the choices are {choices}")


def build_recent_state(model: AnyClickModel, workspace: Workspace, end_time: float | None = None) -> HistoryTables:
    """Build the history tables of `model` from the stored impressions in its window of days, before any `end_time`."""
    day_count = model.config["window_days"] or workspace.settings.history_days
    impressions = EventArchive(workspace.settings).scan_impressions(day_count, end_time).collect()
    item_ids = list_item_ids(impressions)
    with workspace.begin_read() as db:
        catalogue = model.transformer(load_item_features(db, item_ids, model.config["spaces"]))
    return model.build_history_tables(build_impression_log(impressions, item_ids, model.actions), catalogue)


def _get_state_path(settings: Settings, model_directory: ModelDirectory) -> Path:
    return EventArchive(settings).ranker_state_directory / f"{model_directory.path.name}.safetensors"


def _write_state_file(workspace: Workspace, model: AnyClickModel, state_path: Path) -> None:
    with EventArchive(workspace.settings).files.write_file(state_path) as temporary_path:
        history_tables = build_recent_state(model, workspace)
        temporary_path.write_bytes(serialize_arrays(flatten_tables(history_tables, "")))


def _list_serving_click_versions(workspace: Workspace) -> list[ModelVersion]:
    """Return the trained click model versions that are active or are an arm of the experiment."""
    settings = workspace.settings
    numbers: list[int | None] = [None] if get_ranking_task(settings) == "clicks" else []
    if settings.experiment and (numbers or not settings.experiment.versions):
        numbers += settings.experiment.list_version_numbers("clicks")
    with workspace.begin_read() as db:
        versions = [models.get_version(db, settings, "clicks", number) for number in numbers]
    return [version for version in versions if version.version != models.STARTER_VERSION]


def refresh_state_files(workspace: Workspace, archive: EventArchive) -> int:
    """Rewrite the state files of the serving versions that are due, and return their number. `archive` is locked.

    They are due daily, and when enough impressions have changed. Other versions' state files are deleted. `Ranker`
    rebuilds a missing one when its version serves again.
    """
    settings = workspace.settings
    directories = {version.directory for version in _list_serving_click_versions(workspace)}
    directories_by_path = {_get_state_path(settings, directory): directory for directory in directories}
    stored_paths = set(archive.files.list_files(archive.ranker_state_directory))
    for stale_path in stored_paths - directories_by_path.keys():
        archive.files.delete_file(stale_path)
    if not directories:
        return 0
    state = read_state(archive.files)
    impression_count = sum(state.impression_counts.values())
    is_due = (
        state.ranker_change_count is None
        or impression_count < MIN_PATCHED_EVENTS
        or is_refit_due(state.ranker_change_count, impression_count)
        or time.time() - state.ranker_refreshed_at >= SECONDS_PER_DAY
    )
    due_paths = [path for path in directories_by_path if is_due or path not in stored_paths]
    for path in due_paths:
        _write_state_file(workspace, load_click_model(directories_by_path[path]), path)
    if is_due:
        state.ranker_change_count = 0
        state.ranker_refreshed_at = time.time()
        write_state(archive.files, state)
    return len(due_paths)


class Ranker:
    """Scores items with one version of a click model or a rating model. Not thread-safe."""

    def __init__(self, workspace: Workspace, version: ModelVersion) -> None:
        self._workspace = workspace
        self._model_digest = version.directory.path.name
        self._state_path = _get_state_path(workspace.settings, version.directory)
        self._archive = EventArchive(workspace.settings)
        self._state_change_token = ""
        self._model: AnyClickModel | RatingModel
        if version.task == "clicks":
            self._model = load_click_model(version.directory)
        else:
            self._model = RatingModel(version.directory)

    def score_items(
        self,
        user: UserContext,
        items: Sequence[CachedItem],
        vector_versions: VectorVersions,
        action_weights: Mapping[Action, float],
        replay_cutoff: float | None,
    ) -> np.ndarray:
        """Return the score of each of `items`, whose vectors have `vector_versions`, for `user`.

        A rating model gives the expected rating. A click model gives the sum of the actions' probabilities, weighted
        by `action_weights`. With `replay_cutoff`, its history tables are as of that time.
        """
        if unencoded_items := [item for item in items if self._model_digest not in item.encodings]:
            self._encode_items(unencoded_items, vector_versions)
        encodings = [item.encodings[self._model_digest] for item in items]
        user_keys = np.full(len(items), hash_name("user", user.id))
        if isinstance(self._model, RatingModel):
            return self._model(user_keys, np.array(encodings))
        self._refresh_history_tables(self._model, replay_cutoff)
        probabilities = self._model(build_request_log(user, user_keys), Catalogue.from_parts(encodings))
        probabilities_by_action = dict(zip(self._model.actions, probabilities.T, strict=True))
        return np.asarray(compute_engagement_score(probabilities_by_action, action_weights))

    def _encode_items(self, items: Sequence[CachedItem], vector_versions: VectorVersions) -> None:
        """Cache on each item its latent factors for a rating model, or its catalogue row for a click model."""
        model = self._model
        required_versions = model.config["spaces"]
        if find_matching_spaces(vector_versions, required_versions) == required_versions.keys():
            features = align_vector_versions([item.features for item in items], vector_versions, required_versions)
        else:
            with self._workspace.begin_read() as db:
                features = load_item_features(db, [item.features.id for item in items], required_versions)
        if isinstance(model, RatingModel):
            for item, factors in zip(items, model.get_item_factors(features), strict=True):
                item.encodings[self._model_digest] = factors
        else:
            catalogue = model.transformer(features)
            for row_index, item in enumerate(items):
                item.encodings[self._model_digest] = catalogue.select_rows(slice(row_index, row_index + 1))

    def _refresh_history_tables(self, model: AnyClickModel, replay_cutoff: float | None) -> None:
        """Load the state file into `model` if it has changed, after building it if it is missing.

        A model that was trained from a file has history tables of its own, and uses them until the store has events.
        """
        if replay_cutoff is not None:
            if self._state_change_token != str(replay_cutoff):
                model.history_tables = build_recent_state(model, self._workspace, replay_cutoff)
                self._state_change_token = str(replay_cutoff)
            return
        files = self._archive.files
        if not files.has_file(self._state_path) and (not model.history_tables or self._archive.list_day_files()):
            _write_state_file(self._workspace, model, self._state_path)
        change_token = files.get_change_token(self._state_path)
        if change_token != self._state_change_token and files.fetch_file(self._state_path):
            model.history_tables = restore_tables(load_file(self._state_path), "")
            self._state_change_token = change_token


def build_request_log(user: UserContext, user_keys: np.ndarray) -> ImpressionLog:
    """Return a log with one impression of `user` for each row of a catalogue. Its days and outcomes are zeros."""
    item_count = len(user_keys)
    context_values = {"scene": user.scene, "gender": user.gender, "age": get_age_band(user.age)}
    context_keys = [hash_name(field, context_values.get(field)) for field in CONTEXT_FIELDS]
    zeros = np.zeros(item_count)
    return ImpressionLog(
        days=zeros,
        users=user_keys,
        items=np.arange(item_count),
        context=np.tile(context_keys, (item_count, 1)),
        outcomes=zeros,
        engaged=zeros,
    )
