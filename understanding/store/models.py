"""Stores the model versions of each task.

Version 1 is the shipped starter, or a placeholder if the task has none. Later versions are model directories that
were copied into the workspace.
"""

import shutil
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, bindparam, select

from content_models.model_directory import CONFIG_FILE, STARTERS_DIRECTORY, ModelDirectory, compute_encoder_name
from content_models.text.encoder.head_encoder import describe_encoder_mismatch
from understanding.errors import Outage, UserError
from understanding.settings import Settings
from understanding.store import key_values
from understanding.store.artifacts import ArtifactStore
from understanding.store.schema import model_versions

STARTER_VERSION = 1
UNTRAINED_METHOD = "none"
"""The `method` in the config of a placeholder."""
MAX_SERVED_VERSIONS = 100
"""The number of formerly active versions that are remembered for each task."""
_PINNED_TASKS_KEY = "pinned models"
_SERVED_VERSIONS_KEY = "served versions"
_VERSIONS_QUERY = select(model_versions).filter_by(task=bindparam("task")).order_by(model_versions.c.version)
_ACTIVE_VERSIONS_QUERY = select(model_versions).where(model_versions.c.active)


class ModelVersion(NamedTuple):
    """A numbered model of a task. Its string form is, for example, `category@2`."""

    task: str
    version: int
    directory: ModelDirectory
    active: bool

    def __str__(self) -> str:
        return f"{self.task}@{self.version}"


class PlaceholderModel(ModelDirectory):
    """Version 1 of a task that has no starter. Its `path` does not exist.

    The digest of its config is part of stage fingerprints and vector versions, so the config must not change.
    """

    @cached_property
    def config(self) -> dict[str, Any]:
        return {"weights": [], "task": self.path.name, "method": UNTRAINED_METHOD}


@dataclass(frozen=True)
class _WorkspaceModel(ModelDirectory):
    """A stored model, whose directory name is its digest.

    Another machine may have added it, so its files are downloaded on the first access to `config`. They are hashed
    only when weights are loaded, so a command that runs no model is neither slowed nor stopped by damaged weights.
    """

    artifacts: ArtifactStore = field(compare=False)

    @cached_property
    def config(self) -> dict[str, Any]:
        try:
            config = ModelDirectory(self.artifacts.fetch_artifact(f"models/{self.path.name}")).config
        except FileNotFoundError, ValueError:
            raise _build_damage_error(self.path) from None
        if encoder_name := config.get("own_encoder"):
            self.artifacts.fetch_artifact(f"models/{encoder_name}")
        return config

    @cached_property
    def digest(self) -> str:
        return self.path.name

    @cached_property
    def members(self) -> list[ModelDirectory]:
        if self.config.get("members"):
            self.verify_files()
        return super().members

    @property
    def encoder(self) -> str:
        _validate_encoder(self)
        return super().encoder

    @cached_property
    def _damaged_path(self) -> Path | None:
        encoder_path = self.tuned_encoder_path  # reading `config` also downloads the files
        if not _is_model_intact(self.path):
            return self.path
        if encoder_path and not _is_encoder_intact(encoder_path):
            return encoder_path
        return None

    def verify_files(self) -> None:
        """Raise `Outage` if the files do not have the digest that they were added with."""
        if self._damaged_path:
            raise _build_damage_error(self._damaged_path)


def _validate_encoder(model: ModelDirectory) -> None:
    if mismatch := describe_encoder_mismatch(model):
        raise UserError(mismatch)


def _build_damage_error(path: Path) -> Outage:
    return Outage(
        f"{path} is damaged: its files do not match its digest. Repair it with `understanding models add` of the "
        "directory that it was added from or of a backup's copy, or select another version with `models rollback`"
    )


def _is_model_intact(path: Path) -> bool:
    """Return whether the stored model in `path` has the digest in its name, and its members' encoders are intact."""
    model = ModelDirectory(path)
    try:
        encoder_paths = [member.tuned_encoder_path for member in model.list_models()[1:]]
        return model.digest == path.name and all(map(_is_encoder_intact, filter(None, encoder_paths)))
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return False


def _is_encoder_intact(path: Path) -> bool:
    """Return whether the weights of the fine-tuned encoder in `path` have the digest in its name."""
    try:
        return compute_encoder_name(path) == path.name
    except FileNotFoundError:
        return False


def open_model_directory(path: Path, task_names: Collection[str]) -> ModelDirectory:
    """Return the model in `path`. Raise `UserError` if it is incomplete, or its task is not in `task_names`."""
    model = ModelDirectory(path)
    try:
        task = model.config["task"]
        _ = model.digest  # reads every weights file
    except OSError, ValueError, KeyError, TypeError:
        head_paths = ", ".join(map(str, _list_head_paths(path, task_names)))
        hint = f"pass one of its heads, {head_paths}" if head_paths else "`understanding train` creates one"
        raise UserError(f"{path} is not a complete model directory: {hint}") from None
    for member in model.list_models():
        encoder_path = member.tuned_encoder_path
        if encoder_path and not encoder_path.is_dir():
            raise UserError(f"{path} needs its encoder directory, {encoder_path.name}, inside it or beside it")
    _validate_encoder(model)
    if task not in task_names:
        raise UserError(f"{path} holds a model for the unknown task {task!r}; the tasks are {', '.join(task_names)}")
    return model


def open_model_directories(path: Path, task_names: Collection[str]) -> list[ModelDirectory]:
    """Return the model in `path`, or each head if `path` holds a distilled student."""
    head_paths = [] if (path / CONFIG_FILE).exists() else _list_head_paths(path, task_names)
    return [open_model_directory(model_path, task_names) for model_path in head_paths or [path]]


def _list_head_paths(path: Path, task_names: Collection[str]) -> list[Path]:
    return [path / task for task in sorted(task_names) if (path / task / CONFIG_FILE).exists()]


@cache
def get_starter_model(task: str) -> ModelDirectory:
    """Return version 1 of `task`. The result is cached, so a process hashes a starter's weights only once."""
    path = STARTERS_DIRECTORY / task
    return ModelDirectory(path) if (path / CONFIG_FILE).exists() else PlaceholderModel(path)


def list_stored_task_names(db: Connection) -> list[str]:
    """Return the tasks that have an added version, including tasks whose package is no longer installed."""
    return sorted(db.scalars(select(model_versions.c.task).distinct()))


def list_versions(db: Connection, settings: Settings, task: str) -> list[ModelVersion]:
    """Return every version of `task` in ascending order, starting with version 1."""
    rows = db.execute(_VERSIONS_QUERY, {"task": task})
    artifacts = ArtifactStore(settings)
    added_versions = [_to_model_version(row, artifacts) for row in rows]
    is_starter_active = not any(version.active for version in added_versions)
    return [ModelVersion(task, STARTER_VERSION, get_starter_model(task), is_starter_active), *added_versions]


def _to_model_version(row: Row, artifacts: ArtifactStore) -> ModelVersion:
    directory = _WorkspaceModel(artifacts.home / "models" / row.digest, artifacts)
    return ModelVersion(row.task, row.version, directory, row.active)


def load_active_versions(db: Connection, settings: Settings, task_names: Iterable[str]) -> dict[str, ModelVersion]:
    """Return the result of `get_active_version` for each of `task_names`, with one query."""
    artifacts = ArtifactStore(settings)
    added_versions = {row.task: _to_model_version(row, artifacts) for row in db.execute(_ACTIVE_VERSIONS_QUERY)}
    return {
        task: added_versions.get(task) or ModelVersion(task, STARTER_VERSION, get_starter_model(task), active=True)
        for task in task_names
    }


def load_addition_times(db: Connection, task: str) -> dict[int, float]:
    """Return the time at which each version of `task` was added, except version 1."""
    return {row.version: row.added_at for row in db.execute(_VERSIONS_QUERY, {"task": task})}


def get_version(db: Connection, settings: Settings, task: str, number: int | None) -> ModelVersion:
    """Return version `number` of `task`, or the active version if `number` is None."""
    versions = list_versions(db, settings, task)
    for version in versions:
        if version.version == number or (number is None and version.active):
            return version
    raise UserError(f"There is no {task}@{number}; the versions are {', '.join(map(str, versions))}")


def get_active_version(db: Connection, settings: Settings, task: str) -> ModelVersion:
    """Return the version of `task` that the pipeline uses."""
    return get_version(db, settings, task, None)


def get_last_retrained_config(db: Connection, settings: Settings, task: str) -> dict[str, Any] | None:
    """Return the config of the newest version of `task` that was trained from the store."""
    for version in reversed(list_versions(db, settings, task)):
        if "learned_from" in version.directory.config:
            return version.directory.config
    return None


def copy_to_workspace(artifacts: ArtifactStore, model: ModelDirectory) -> ModelDirectory:
    """Copy `model` into the workspace and the shared storage, and return the copy.

    A fine-tuned encoder is stored beside the models, so that heads can share it. Models and encoders are named by
    their digests. An existing copy is replaced only if it is damaged.
    """
    models_directory = artifacts.home / "models"
    if model.path.resolve().parent == models_directory.resolve() and not _is_model_intact(model.path.resolve()):
        raise UserError(f"{model.path} is damaged; pass the directory that it was added from, or a backup's copy")
    for member in model.list_models():
        if member.tuned_encoder_path and not _is_encoder_intact(member.tuned_encoder_path):
            raise UserError(f"{member.tuned_encoder_path} is damaged: its weights do not match the digest in its name")
    if encoder_path := model.tuned_encoder_path:
        _store_directory(artifacts, encoder_path.name, partial(shutil.copytree, encoder_path), _is_encoder_intact)
    _store_directory(artifacts, model.digest, partial(model.copy_to, include_tuned_encoder=False), _is_model_intact)
    return ModelDirectory(models_directory / model.digest)


def _store_directory(
    artifacts: ArtifactStore, name: str, copy_files: Callable[[Path], object], is_intact: Callable[[Path], bool]
) -> None:
    """Create the artifact `models/NAME` with `copy_files` unless it exists and `is_intact`, and upload it."""
    artifact_name = f"models/{name}"
    local_path = artifacts.home / artifact_name
    is_damaged = local_path.exists() and not is_intact(local_path)
    if is_damaged or not local_path.exists():
        with artifacts.stage_artifact(artifact_name) as staging_path:
            copy_files(staging_path)
            if is_damaged:
                shutil.rmtree(local_path)
    # A damaged local copy may have been downloaded from the storage.
    artifacts.upload_artifact(artifact_name, overwrite=is_damaged)


def register_version(db: Connection, settings: Settings, model: ModelDirectory) -> ModelVersion:
    """Give a version number to a `model` from `copy_to_workspace`. A model that is added again keeps its number."""
    task = model.config["task"]
    versions = list_versions(db, settings, task)
    for version in versions:
        if version.directory.path == model.path:
            return version
    number = versions[-1].version + 1
    row = {"task": task, "version": number, "digest": model.digest, "active": False, "added_at": time.time()}
    db.execute(model_versions.insert().values(row))
    return ModelVersion(task, number, ModelDirectory(model.path), active=False)


def promote_version(db: Connection, settings: Settings, task: str, version: int) -> None:
    """Activate `version` of `task`, and record which version it replaces."""
    if get_version(db, settings, task, version).active:
        return
    replaced_number = get_active_version(db, settings, task).version
    db.execute(model_versions.update().filter_by(task=task, version=version).values(replaced=replaced_number))
    _activate_version(db, task, version, replaced_number)


def roll_back_version(db: Connection, settings: Settings, task: str) -> None:
    """Activate the version that the active version of `task` replaced."""
    active_number = get_active_version(db, settings, task).version
    if active_number == STARTER_VERSION:
        raise UserError(f"{task} is at its starter, so there is nothing to roll back; promote a version by its number")
    replaced_number = db.scalar(select(model_versions.c.replaced).filter_by(task=task, version=active_number))
    _activate_version(db, task, replaced_number or STARTER_VERSION, active_number)
    db.execute(model_versions.update().filter_by(task=task, version=active_number).values(replaced=None))


def list_pinned_tasks(db: Connection) -> list[str]:
    """Return the tasks whose active version a user chose. Retraining does not replace such a version."""
    return key_values.get_value(db, _PINNED_TASKS_KEY) or []


def set_pinned(db: Connection, tasks: Collection[str], *, is_pinned: bool) -> None:
    """Pin or unpin the active version of each of `tasks`."""
    pinned_tasks = set(list_pinned_tasks(db))
    updated_tasks = pinned_tasks.union(tasks) if is_pinned else pinned_tasks.difference(tasks)
    key_values.set_value(db, _PINNED_TASKS_KEY, sorted(updated_tasks))


def list_served_numbers(db: Connection, task: str) -> list[int]:
    """Return the versions of `task` that were active and were replaced, the most recently replaced one first."""
    return key_values.get_value(db, f"{_SERVED_VERSIONS_KEY} {task}") or []


def _activate_version(db: Connection, task: str, version: int, previous_version: int) -> None:
    served_numbers = list(dict.fromkeys([previous_version, *list_served_numbers(db, task)]))
    key_values.set_value(db, f"{_SERVED_VERSIONS_KEY} {task}", served_numbers[:MAX_SERVED_VERSIONS])
    db.execute(model_versions.update().filter_by(task=task).values(active=model_versions.c.version == version))
