"""Builds the item features of the behaviour models from the profiles and vectors in the store."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import batched
from typing import Any

from sqlalchemy import Connection

from content_models.pretrained import (
    DIRECTORY_VERSION_PREFIX,
    get_model_reference,
    resolve_model_name,
    to_model_version,
)
from content_models.ranking.features import NUMERIC_FIELDS, ItemFeatures
from understanding.behaviour.event_columns import parse_non_negative_number
from understanding.components.embedding.encoders import find_text_encoder
from understanding.errors import UserError
from understanding.item import Item
from understanding.profile import Profile
from understanding.store import profiles, publishers, vectors
from understanding.store.facets import normalize_facet_value
from understanding.store.sql import split_into_chunks
from understanding.tables.cells import normalize_header

log = logging.getLogger(__name__)

MAX_TEXT_LENGTH = 300
"""How many characters of an item's body the models read."""
ENCODING_BATCH_SIZE = 512

type VectorVersions = Mapping[str, str]
"""The version of the model that computed the vectors, by vector space.

In a trained model's config, the version of an encoder in a directory also has its path: see `get_model_reference`.
"""

_NUMERIC_FIELD_BY_HEADER = {
    **{normalize_header(field): field for field in NUMERIC_FIELDS},
    **dict.fromkeys(("duration", "videoplayseconds", "时长"), "duration_s"),
    **dict.fromkeys(("followers", "粉丝数"), "author_followers"),
}


def extract_numeric_features(cells_by_header: Mapping[str, Any]) -> dict[str, float]:
    """Return the valid values of `NUMERIC_FIELDS` in `cells_by_header`.

    These fields are known before an item is shown. The item's own counts are excluded: they would leak its rates.
    """
    numeric_features = {}
    for header, cell in cells_by_header.items():
        field = _NUMERIC_FIELD_BY_HEADER.get(normalize_header(header))
        if field is None:
            continue
        try:
            number = parse_non_negative_number(cell)
        except UserError:
            continue
        if number is not None:
            numeric_features[field] = number
    return numeric_features


def normalize_tags(tags: Iterable[str]) -> list[str]:
    """Return the distinct normalized forms of `tags`, in order."""
    return list(dict.fromkeys(map(normalize_facet_value, tags)))


def build_item_features(db: Connection, item_profiles: Sequence[Profile]) -> list[ItemFeatures]:
    """Return the features of each of `item_profiles`, without vectors."""
    item_rates = publishers.load_item_rates(db, item_profiles)
    return list(map(_build_features, item_profiles, item_rates, strict=True))


def _build_features(profile: Profile, publisher_rates: Mapping[str, float]) -> ItemFeatures:
    category_path = profile.category.path if profile.category else []
    categorical_features = {
        "author": profile.author,
        "category": category_path[0] if category_path else None,
        "subcategory": "/".join(category_path) if len(category_path) > 1 else None,
        "source_category": profile.source_category,
        "kind": profile.kind,
    }
    numeric_features = extract_numeric_features(profile.extra) | dict(publisher_rates)
    if profile.video:
        numeric_features |= profile.video.model_dump(include={"duration_s", "width", "height"})
    ocr_topic = profile.video.ocr.topic if profile.video and profile.video.ocr else ""
    return ItemFeatures(
        id=profile.id,
        title=profile.title,
        text=f"{ocr_topic} {profile.body[:MAX_TEXT_LENGTH]}".strip(),
        names={field: value for field, value in categorical_features.items() if value},
        tags=normalize_tags([*profile.source_tags, *(tag.name for tag in profile.tags)]),
        numbers=numeric_features,
        entities=profile.nodes,
    )


def load_profiles_with_features(
    db: Connection, item_ids: Iterable[str], spaces: Iterable[str]
) -> Iterator[tuple[Profile, ItemFeatures]]:
    """Yield the profile and the features of each of `item_ids` that is in the store.

    The features include the item's serving vector in each of `spaces`, as float16.
    """
    spaces = list(spaces)
    for chunk_ids in split_into_chunks(item_ids):
        chunk_profiles = list(profiles.load_stored_profiles(db, chunk_ids))
        features_by_id = {features.id: features for features in build_item_features(db, chunk_profiles)}
        for space in spaces:
            for item_id, vector in vectors.load_serving_vectors(db, space, features_by_id).items():
                features_by_id[item_id].vectors[space] = vector
        for profile in chunk_profiles:
            yield profile, features_by_id[profile.id]


def get_vector_versions(db: Connection, spaces: Iterable[str]) -> dict[str, str]:
    """Return the serving version of each of `spaces` that has one, in the form that a model's config stores."""
    serving_versions = vectors.get_serving_versions(db)
    versions = {space: serving_versions[space] for space in spaces if space in serving_versions}
    text_version = versions.get("text", "")
    if text_version.startswith(DIRECTORY_VERSION_PREFIX) and (encoder_name := find_text_encoder(db, text_version)):
        versions["text"] = get_model_reference(encoder_name)
    return versions


def align_vector_versions(
    items: Sequence[ItemFeatures], current_versions: VectorVersions, required_versions: VectorVersions
) -> list[ItemFeatures]:
    """Return copies of `items`, whose vectors have `current_versions`, with only vectors of `required_versions`.

    Text vectors of another version are recomputed if the required encoder is available. Other vectors are dropped.
    """
    matching_spaces = find_matching_spaces(current_versions, required_versions)
    aligned_items = [
        replace(item, vectors={space: vector for space, vector in item.vectors.items() if space in matching_spaces})
        for item in items
    ]
    if "text" in required_versions and "text" not in matching_spaces:
        _add_text_vectors(aligned_items, required_versions["text"])
    return aligned_items


def find_matching_spaces(current_versions: VectorVersions, required_versions: VectorVersions) -> set[str]:
    """Return the spaces of `required_versions` that have the same version in `current_versions`."""
    return {
        space
        for space, version in required_versions.items()
        if current_versions.get(space) == to_model_version(version)
    }


def _add_text_vectors(items: Sequence[ItemFeatures], version: str) -> None:
    """Embed the title and the start of the text of each of `items` with the encoder of `version`."""
    # These modules load the tokenizers and the inference runtime, which most callers never need.
    from content_models.text.documents import compute_document_vector
    from understanding.pipeline.stage import Job
    from understanding.text.parts import encode_text_parts, to_weighted_document

    encoder_name = resolve_model_name(version)
    if not encoder_name:
        log.warning(
            "The encoder %s was changed or removed, so %s items get no text vector; retrain", version, len(items)
        )
        return
    for batch in batched(items, ENCODING_BATCH_SIZE, strict=False):
        jobs = [
            Job(Item(id="", updated_at=datetime.now(UTC), title=item.title, body=item.text or ", ".join(item.tags)), ())
            for item in batch
        ]
        for item, text_parts in zip(batch, encode_text_parts(jobs, encoder_name), strict=True):
            if text_parts:
                item.vectors["text"] = compute_document_vector(to_weighted_document(text_parts))


def load_item_features(
    db: Connection, item_ids: Sequence[str], required_versions: VectorVersions
) -> list[ItemFeatures]:
    """Return the features of each of `item_ids`, with vectors of `required_versions`.

    A version that is not serving is read from the retained vectors, and a text vector that those lack is recomputed.
    An item that is not in the store has its id as its only feature.
    """
    features_by_id = {profile.id: features for profile, features in load_profiles_with_features(db, item_ids, ())}
    for space, reference in required_versions.items():
        stored_vectors = vectors.load_version_vectors(db, space, to_model_version(reference), list(features_by_id))
        for item_id, vector in stored_vectors.items():
            features_by_id[item_id].vectors[space] = vector
    serving_spaces = find_matching_spaces(vectors.get_serving_versions(db), required_versions)
    items_without_vector = [item for item in features_by_id.values() if "text" not in item.vectors]
    if "text" in required_versions and "text" not in serving_spaces and items_without_vector:
        _add_text_vectors(items_without_vector, required_versions["text"])
    return [features_by_id.get(item_id) or ItemFeatures(item_id) for item_id in item_ids]
