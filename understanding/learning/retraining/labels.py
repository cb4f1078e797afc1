"""Loads corrected and model-labelled items for training, and unlabelled ones that preserve a model's predictions."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from understanding.pipeline.registry import load_stage_types
from understanding.pipeline.task import Row
from understanding.profile import MODEL_LABELLED, LabelTask, Profile
from understanding.store import corrections, engagement, generated_labels, items, profiles, vectors

MAX_CORRECTED_ITEMS = 20_000
MAX_MODEL_LABELLED_ITEMS = 10_000
MAX_UNLABELLED_ITEMS = 3000
HELD_OUT_MODULUS = 5
"""One item in this many is held out."""
MAX_COSINE_TO_CORRECTED = 0.8
"""An item that is more similar to a corrected one probably has the same error, in a generated label too."""

RetrainedTask = Literal[LabelTask, "quality"]
"""A task that is retrained on corrections."""


class TrainingProfiles(NamedTuple):
    """The input of one task's retraining: three disjoint lists, each sorted by id."""

    corrected: Sequence[Profile]
    model_labelled: Sequence[Profile]
    unlabelled: Sequence[Profile]


def is_held_out(item_id: str) -> bool:
    """Return whether `item_id` is held out. It depends only on the id, so no version is ever trained on the item."""
    return int.from_bytes(hashlib.sha256(item_id.encode()).digest()[:4]) % HELD_OUT_MODULUS == 0


def is_model_labelled(profile: Profile, task: RetrainedTask) -> bool:
    """Return whether a generated label has replaced the model's output for `task` in `profile`."""
    return any(MODEL_LABELLED in profile.provenance.get(stage_name, "") for stage_name in _list_stage_names(task))


@cache
def _list_stage_names(task: RetrainedTask) -> list[str]:
    """Return the stages whose output a label of `task` can override."""
    return [stage_type.name for stage_type in load_stage_types() if stage_type.corrects == task]


def load_corrected_profiles(db: Connection, task: RetrainedTask) -> list[Profile]:
    """Return the profiles with a correction of `task`, sorted by id, except those whose text has changed since."""
    corrected_revisions = dict(corrections.list_recently_corrected(db, task, MAX_CORRECTED_ITEMS))

    def has_unchanged_text(profile: Profile) -> bool:
        corrected_revision = corrected_revisions[profile.id]
        if profile.revision == corrected_revision:
            return True
        return any(
            item.revision == corrected_revision and item.title == profile.title and item.body == profile.body
            for item in items.load_earlier_revisions(db, profile.id)
        )

    corrected_profiles = [
        profile
        for profile in profiles.load_stored_profiles(db, corrected_revisions)
        if task in profile.corrected and profile.state != "pending" and has_unchanged_text(profile)
    ]
    return sorted(corrected_profiles, key=lambda profile: profile.id)


def list_correction_ids(db: Connection, task: RetrainedTask, corrected_profiles: Sequence[Profile]) -> list[int]:
    """Return the sorted ids of the active corrections of `task` in `corrected_profiles`."""
    active_corrections = corrections.load_active_corrections(db, [profile.id for profile in corrected_profiles])
    return sorted(correction.id for correction in active_corrections if correction.field == task)


def load_model_labelled_profiles(db: Connection, task: RetrainedTask) -> list[Profile]:
    """Return the profiles that show a generated label of `task` and have no correction of it, sorted by id."""
    item_ids = generated_labels.list_recent_labels(db, task, MAX_MODEL_LABELLED_ITEMS)
    labelled_profiles = [
        profile
        for profile in profiles.load_stored_profiles(db, item_ids)
        if is_model_labelled(profile, task) and task not in profile.corrected and profile.state != "pending"
    ]
    return sorted(labelled_profiles, key=lambda profile: profile.id)


def load_unlabelled_profiles(db: Connection, task: RetrainedTask) -> list[Profile]:
    """Return the most recently changed profiles that show the model's own output for `task`, sorted by id."""
    query = engagement.order_by_recency(engagement.select_recommendable_ids()).limit(
        MAX_UNLABELLED_ITEMS + MAX_MODEL_LABELLED_ITEMS
    )
    labelled_ids = generated_labels.list_recent_labels(db, task, MAX_MODEL_LABELLED_ITEMS)
    item_ids = [item_id for item_id in db.scalars(query) if item_id not in labelled_ids]
    unlabelled_profiles = [
        profile
        for profile in profiles.load_stored_profiles(db, item_ids[:MAX_UNLABELLED_ITEMS])
        if task not in profile.corrected and not is_model_labelled(profile, task)
    ]
    return sorted(unlabelled_profiles, key=lambda profile: profile.id)


def exclude_similar_profiles(
    db: Connection, candidates: Sequence[Profile], corrected_profiles: Sequence[Profile]
) -> list[Profile]:
    """Return the `candidates` whose text vector is not close to that of any of `corrected_profiles`."""
    item_ids, item_vectors = vectors.load_matrix(db, "text", [profile.id for profile in candidates])
    _, corrected_vectors = vectors.load_matrix(db, "text", [profile.id for profile in corrected_profiles])
    similar_ids = {
        item_id
        for item_id, vector in zip(item_ids, item_vectors, strict=True)
        if len(corrected_vectors) and (corrected_vectors @ vector).max() > MAX_COSINE_TO_CORRECTED
    }
    return [profile for profile in candidates if profile.id not in similar_ids]


def to_quality_row(profile: Profile) -> Row:
    """Return `profile` as a row for `train quality`, with its corrected labels, and its media's text in the body."""
    screen_lines = profile.video.ocr.lines if profile.video and profile.video.ocr else []
    texts = [profile.body, *(line.text for line in screen_lines), *(image.text for image in profile.images)]
    quality = profile.quality
    targets: Row = {label: quality.scores[label] for label in quality.corrected_labels} if quality else {}
    return {"id": profile.id, "title": profile.title, "body": "\n".join(filter(None, dict.fromkeys(texts))), **targets}


def to_training_rows(profile: Profile, task: RetrainedTask) -> Iterator[Row]:
    """Yield `profile` as rows of a training file for `task`. For `entities`, the title and the body are two rows."""
    if task == "entities":
        for field, text in (("title", profile.title), ("body", profile.body)):
            if text:
                entities = [entity for entity in profile.entities if entity.field == field]
                spans = [entity.model_dump(include={"start", "end", "type"}) for entity in entities]
                yield {"id": profile.id, "text": text, "entities": spans}
    elif task == "quality":
        quality_row = to_quality_row(profile)
        if quality_row["title"] or quality_row["body"]:
            yield quality_row
    elif profile.title or profile.body:
        row: Row = {"id": profile.id, "title": profile.title, "body": profile.body}
        if task == "category" and profile.category:
            yield row | {"label": profile.category.path}
        else:
            yield row | {"tags": [tag.name for tag in profile.tags]}
