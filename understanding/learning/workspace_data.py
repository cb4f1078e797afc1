"""Loads a workspace's items and trained models as input for training."""

import logging
import re
from pathlib import Path

from sqlalchemy import select

from content_models.model_directory import ModelDirectory
from understanding.errors import Outage, UserError
from understanding.item import Item
from understanding.pipeline.task_registry import list_task_names, validate_task_name
from understanding.store import items, key_values, models
from understanding.store.schema import changes
from understanding.store.workspace import StoreNotFoundError, Workspace, open_workspace_or_empty

log = logging.getLogger(__name__)

_VERSION_NAME_PATTERN = re.compile(r"[\w-]+@\d+")


def load_recent_items(workspace: Workspace, limit: int) -> list[Item]:
    """Return at most `limit` of the most recently changed items, sorted by id."""
    with workspace.begin_read() as db:
        item_ids = db.scalars(select(changes.c.item_id).order_by(changes.c.sequence.desc()).limit(limit)).all()
        return sorted(items.load_items(db, item_ids).values(), key=lambda item: item.id)


def load_trained_models(workspace: Workspace) -> dict[str, ModelDirectory]:
    """Return the active model of each task that is not at its starter, in order of task name."""
    with workspace.begin_read() as db:
        versions = [models.get_active_version(db, workspace.settings, task) for task in sorted(list_task_names())]
    return {version.task: version.directory for version in versions if version.version != models.STARTER_VERSION}


def load_active_version(task: str) -> models.ModelVersion:
    """Return the version of `task` that the workspace serves, or the starter if there is no workspace."""
    try:
        workspace = Workspace(create=False)
    except StoreNotFoundError:
        return models.ModelVersion(task, models.STARTER_VERSION, models.get_starter_model(task), active=True)
    with workspace.begin_read() as db:
        return models.get_active_version(db, workspace.settings, task)


def open_model(model: Path | str) -> ModelDirectory:
    """Return the model in the directory `model`, or else the workspace's version that it names, such as category@2."""
    if not is_version_name(model):
        return models.open_model_directory(Path(model), list_task_names())
    version = load_named_version(str(model))
    if isinstance(version.directory, models.PlaceholderModel):
        raise UserError(f"{version} is a placeholder, since {version.task} has no starter; pass a trained version")
    return version.directory


def is_version_name(model: Path | str) -> bool:
    """Return whether `model` has the form TASK@NUMBER, and is not an existing path."""
    return bool(_VERSION_NAME_PATTERN.fullmatch(str(model))) and not Path(model).exists()


def load_named_version(name: str) -> models.ModelVersion:
    """Return the version that `name` gives as TASK@NUMBER, or the active version if `name` is only a task."""
    task, _, number = name.partition("@")
    validate_task_name(task)
    if number and not number.isdecimal():
        raise UserError(f"{name!r} is not a version; write a task name and a number, such as category@2")
    workspace = open_workspace_or_empty()
    with workspace.begin_read() as db:
        return models.get_version(db, workspace.settings, task, int(number) if number else None)


def load_promoted_class_ids() -> dict[str, str]:
    """Return the class id that each label had when a model was promoted. It is empty if no store can be read."""
    try:
        with Workspace(create=False).begin_read() as db:
            return key_values.get_value(db, "class ids") or {}
    except Outage as error:
        if not isinstance(error, StoreNotFoundError):
            log.warning("Former class names are not recognised, since the store cannot be read: %s", error)
        return {}
