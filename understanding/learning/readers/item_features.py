"""Loads the features of the items that events refer to, from `--items` files or else from the store."""

from collections.abc import Sequence
from pathlib import Path

from content_models.pretrained import get_model_reference
from content_models.ranking.features import ItemFeatures
from understanding.behaviour.item_features import (
    VectorVersions,
    align_vector_versions,
    get_vector_versions,
    load_item_features,
)
from understanding.behaviour.item_files import FILE_VECTOR_VERSIONS, read_item_features
from understanding.errors import UserError
from understanding.settings import load_settings
from understanding.store.workspace import open_workspace_or_empty


def get_file_vector_versions(
    features: Sequence[ItemFeatures], spaces: Sequence[str], encoder: str | None
) -> dict[str, str]:
    """Return the version of each of `spaces` that `features` from files have a vector or a text for."""
    versions = {space: FILE_VECTOR_VERSIONS[space] for item in features for space in item.vectors}
    if any(item.title or item.text for item in features):
        versions["text"] = get_model_reference(encoder or load_settings().embedding_encoder)
    return {space: versions[space] for space in spaces if space in versions}


def load_training_features(
    item_ids: Sequence[str], item_files: Sequence[Path], spaces: Sequence[str], encoder: str | None
) -> tuple[list[ItemFeatures], VectorVersions]:
    """Return the features of `item_ids`, followed by those of any other items in `item_files`, and their versions."""
    if not item_files:
        with open_workspace_or_empty().begin_read() as db:
            versions = get_vector_versions(db, spaces)
            if encoder and "text" in spaces:
                versions |= {"text": get_model_reference(encoder)}
            return load_item_features(db, item_ids, versions), versions
    features_by_id = read_item_features(item_files)
    if features_by_id.keys().isdisjoint(item_ids):
        raise UserError(f"--items {item_files[0]} describes none of the events' items, such as {item_ids[0]!r}")
    all_ids = [*item_ids, *sorted(features_by_id.keys() - set(item_ids))]
    features = [features_by_id.get(item_id) or ItemFeatures(item_id) for item_id in all_ids]
    versions = get_file_vector_versions(features, spaces, encoder)
    return align_vector_versions(features, FILE_VECTOR_VERSIONS, versions), versions


def load_prediction_features(
    item_ids: Sequence[str], item_files: Sequence[Path], versions: VectorVersions
) -> dict[str, ItemFeatures]:
    """Return features with the vector `versions` of a trained model, by item id. Unknown items are omitted."""
    if not item_ids:
        return {}
    if item_files:
        features_by_id = read_item_features(item_files)
        file_features = [features_by_id[item_id] for item_id in item_ids if item_id in features_by_id]
        return {item.id: item for item in align_vector_versions(file_features, FILE_VECTOR_VERSIONS, versions)}
    with open_workspace_or_empty().begin_read() as db:
        return {item.id: item for item in load_item_features(db, item_ids, versions) if item.names}
