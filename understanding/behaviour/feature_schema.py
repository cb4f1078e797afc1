"""The columns of the feature file and of `Store.features`. They are public, and depend on neither data nor model."""

from typing import Any

import polars as pl

from content_models.ranking.clicks.model import VECTOR_WIDTH
from content_models.ranking.features import NUMERIC_FIELDS, PUBLISHER_RATE_FIELDS
from content_models.ranking.history import SEQUENCE_FIELDS
from content_models.ranking.recall.event_index import WINDOW_NAMES
from content_models.ranking.skip_grams import WIDTH as SKIP_GRAM_WIDTH
from understanding.behaviour.event_merging import IMPRESSION_SCHEMA
from understanding.behaviour.item_cache import VECTOR_SPACES
from understanding.behaviour.origins import USER_SCHEMA
from understanding.profile import ACTIONS, AMOUNTS, MEASURES

SCHEMA_VERSION = 1
"""Increment this when a column is removed, or changes its type or its meaning."""
RATE_KEYS = ("user", "item", "author", "user_author", "user_category", "user_tag")
RATE_STATISTICS = ("showings", *ACTIONS, "watch")
COUNT_WINDOWS = tuple(name for name in WINDOW_NAMES if name != "all")
CATEGORICAL_COLUMNS = ("author", "category", "subcategory")
NUMERIC_COLUMNS = (*NUMERIC_FIELDS, *PUBLISHER_RATE_FIELDS)

KEY_SCHEMA: dict[str, Any] = {"user_id": pl.String, "item_id": pl.String, "time": pl.Datetime("us", "UTC")}
PREDICTION_SCHEMA: dict[str, Any] = {f"probe_{measure}": pl.Float32 for measure in MEASURES}
FEATURE_SCHEMA: dict[str, Any] = {
    "scene": pl.String,
    "device": pl.String,
    "age": USER_SCHEMA["age"],
    "gender": USER_SCHEMA["gender"],
    **dict.fromkeys(CATEGORICAL_COLUMNS, pl.String),
    "tags": pl.List(pl.String),
    **dict.fromkeys(NUMERIC_COLUMNS, pl.Float32),
    **{f"{space}_vector": pl.Array(pl.Float32, VECTOR_WIDTH) for space in VECTOR_SPACES},
    **{f"{key}_{statistic}": pl.Float32 for key in RATE_KEYS for statistic in RATE_STATISTICS},
    **{f"{field}_sequence": pl.Array(pl.Float32, 2 * SKIP_GRAM_WIDTH) for field in SEQUENCE_FIELDS},
    **{f"{field}_sequence_match": pl.Float32 for field in SEQUENCE_FIELDS},
    **{f"{space}_match": pl.Float32 for space in VECTOR_SPACES},
    **{f"item_{count}_{window}": pl.Float32 for count in ("engagements", "exposures") for window in COUNT_WINDOWS},
    **PREDICTION_SCHEMA,
}
LABEL_SCHEMA: dict[str, Any] = {f"label_{measure}": IMPRESSION_SCHEMA[measure] for measure in (*ACTIONS, *AMOUNTS)}
LOGGING_SCHEMA: dict[str, Any] = {
    "request_id": IMPRESSION_SCHEMA["request_id"],
    "position": IMPRESSION_SCHEMA["position"],
    "arm": pl.String,
    "model": pl.String,
}
"""Columns that describe how an impression was served or exported. They are not available at serving time."""
SCHEMAS_BY_ROLE = {"key": KEY_SCHEMA, "feature": FEATURE_SCHEMA, "label": LABEL_SCHEMA, "logging": LOGGING_SCHEMA}
