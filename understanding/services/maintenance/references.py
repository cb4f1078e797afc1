"""Finds the media files and model artifacts that the database refers to."""

from sqlalchemy import Connection, select

from understanding.settings import Settings
from understanding.store import models, schema
from understanding.store.media import MEDIA_KEY_PATTERN


def find_referenced_media(db: Connection) -> set[str]:
    """Return the media keys in all items, revisions, corrections and profiles, and in the stage outputs."""
    document_queries = [
        select(schema.items.c.content),
        select(schema.revisions.c.content),
        select(schema.corrections.c.value),
        select(schema.profiles.c.document),
        select(schema.past_profiles.c.document),
        select(schema.results.c.output),
    ]
    keys = set()
    for query in document_queries:
        for document in db.scalars(query, execution_options={"yield_per": 500}):
            keys.update(MEDIA_KEY_PATTERN.findall(document or ""))
    return keys


def find_referenced_models(db: Connection, settings: Settings) -> set[str]:
    """Return the artifact names of all stored model versions and of their fine-tuned encoders."""
    names = set()
    for task in models.list_stored_task_names(db):
        _starter, *stored_versions = models.list_versions(db, settings, task)
        for version in stored_versions:
            names.add(f"models/{version.directory.path.name}")
            if encoder_name := version.directory.config.get("own_encoder"):
                names.add(f"models/{encoder_name}")
    return names
