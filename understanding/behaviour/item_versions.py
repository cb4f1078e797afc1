"""Finds the content that each item had at the time of an impression."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import Connection, select

from content_models.ranking.features import ItemFeatures
from understanding.behaviour.impressions import list_item_ids
from understanding.behaviour.item_features import (
    VectorVersions,
    align_vector_versions,
    build_item_features,
    load_item_features,
)
from understanding.profile import Profile
from understanding.store import vectors
from understanding.store.schema import past_profiles, profiles
from understanding.store.sql import select_by_keys, split_into_chunks
from understanding.store.visibility import is_visible


class _PastVersion(NamedTuple):
    features: ItemFeatures
    revision: int
    saved_at: float


def load_item_versions(
    db: Connection, impressions: pl.DataFrame, vector_versions: VectorVersions
) -> tuple[list[ItemFeatures], np.ndarray]:
    """Return the features of the items' versions, and the index of the version of each of `impressions`.

    An impression has the latest finished profile at its `time`, or the earliest that is still stored. `impressions`
    are in time order.
    """
    item_ids = list_item_ids(impressions)
    past_versions = _load_past_versions(db, item_ids, vector_versions)
    edited_ids = {version.features.id for version in past_versions}
    # A pending profile is incomplete, so it never replaces a finished one.
    query = select(profiles.c.item_id, profiles.c.saved_at).where(profiles.c.state != "pending")
    saved_at_by_id = dict(select_by_keys(db, query, profiles.c.item_id, edited_ids))
    features = [*load_item_features(db, item_ids, vector_versions), *(version.features for version in past_versions)]
    start_times = [
        *(saved_at_by_id.get(item_id, np.inf) for item_id in item_ids),
        *(version.saved_at for version in past_versions),
    ]
    versions = pl.DataFrame(
        {"item": [item.id for item in features], "time": start_times}, schema={"item": pl.String, "time": pl.Float64}
    )
    is_earliest = pl.col("item").is_first_distinct()
    versions = versions.with_row_index("version_index").sort("time")
    versions = versions.with_columns(time=pl.when(is_earliest).then(-np.inf).otherwise("time")).sort("time")
    joined_rows = impressions.select("item", "time").join_asof(versions, on="time", by="item", check_sortedness=False)
    return features, joined_rows["version_index"].cast(pl.Int32).to_numpy()


def _load_past_versions(db: Connection, item_ids: Sequence[str], vector_versions: VectorVersions) -> list[_PastVersion]:
    query = select(past_profiles).where(is_visible(past_profiles.c.item_id))
    versions = []
    for rows in split_into_chunks(select_by_keys(db, query, past_profiles.c.item_id, item_ids)):
        row_features = build_item_features(db, [Profile.model_validate_json(row.document) for row in rows])
        for row, features in zip(rows, row_features, strict=True):
            versions.append(_PastVersion(features, row.revision, row.saved_at))
    features_by_revision: defaultdict[int, defaultdict[str, list[ItemFeatures]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for version in versions:
        features_by_revision[version.revision][version.features.id].append(version.features)
    for revision, features_by_id in features_by_revision.items():
        for space in vector_versions:
            for page_ids, matrix in vectors.stream_past_vectors(db, space, dict.fromkeys(features_by_id, revision)):
                for item_id, vector in zip(page_ids, matrix.astype(np.float16), strict=True):
                    for features in features_by_id[item_id]:
                        features.vectors[space] = vector
    all_features = [version.features for version in versions]
    aligned_features = align_vector_versions(all_features, vectors.get_serving_versions(db), vector_versions)
    return [version._replace(features=features) for version, features in zip(versions, aligned_features, strict=True)]
