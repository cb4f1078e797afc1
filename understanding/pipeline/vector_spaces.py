"""Switches a vector space to a new version, and retains an older version while a serving model reads it."""

from sqlalchemy import Connection

from content_models.pretrained import to_model_version
from understanding.settings import Settings
from understanding.store import models, vectors

VECTOR_READING_TASKS = ("probe", "clicks", "rating")
"""The tasks whose models read stored vectors. Their configs have the version of each space under `spaces`."""


def update_space_versions(db: Connection, settings: Settings, space: str, latest_version: str) -> None:
    """Serve `space` from `latest_version` if that is complete, and delete the versions that nothing reads any more."""
    serving_version = vectors.get_serving_versions(db).get(space, latest_version)
    retained_versions = vectors.get_retained_versions(db).get(space, [])
    is_switching = serving_version != latest_version
    if is_switching and vectors.has_unreplaced_vectors(db, space, serving_version, latest_version):
        return
    older_versions = {serving_version, *retained_versions} - {latest_version}
    read_versions = sorted(older_versions & _list_read_versions(db, settings, space)) if older_versions else []
    if vectors.get_serving_versions(db).get(space) != latest_version or read_versions != retained_versions:
        vectors.set_serving_version(db, space, latest_version, read_versions)


def _list_read_versions(db: Connection, settings: Settings, space: str) -> set[str]:
    """Return the versions of `space` that the active models and the experiment's models were trained on."""
    experiment = settings.experiment
    return {
        to_model_version(reference)
        for task in VECTOR_READING_TASKS
        for model in models.list_versions(db, settings, task)
        if model.active or (experiment and model.version in experiment.list_version_numbers(task))
        if (reference := model.directory.config.get("spaces", {}).get(space))
    }
