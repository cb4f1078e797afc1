"""Builds rows of features for a team's own ranker. The training file and `Store.features` share this code."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl
from sqlalchemy import Connection

from content_models.durations import SECONDS_PER_DAY
from content_models.keys import hash_name, restore_tables
from content_models.ranking.clicks.model import CLICK_METHODS, VECTOR_WIDTH
from content_models.ranking.features import Catalogue, FeatureTransformer, ItemFeatures
from content_models.ranking.history import HistoryTables, ImpressionLog, aggregate_history, compute_history_features
from content_models.ranking.recall.event_index import WINDOW_NAMES
from content_models.ranking.replay import LogReplay
from understanding.behaviour.archive import EventArchive
from understanding.behaviour.feature_predictions import load_current_predictions, load_past_predictions
from understanding.behaviour.feature_schema import (
    CATEGORICAL_COLUMNS,
    COUNT_WINDOWS,
    FEATURE_SCHEMA,
    KEY_SCHEMA,
    NUMERIC_COLUMNS,
    RATE_KEYS,
    RATE_STATISTICS,
)
from understanding.behaviour.impressions import build_impression_log, list_item_ids
from understanding.behaviour.item_features import load_item_features
from understanding.behaviour.item_versions import load_item_versions
from understanding.behaviour.rankers import build_request_log
from understanding.behaviour.recall_index import IndexedLog, LogSnapshot
from understanding.behaviour.users import UserContext
from understanding.profile import ACTIONS
from understanding.settings import Settings
from understanding.store.models import ModelVersion

MICROSECONDS_PER_SECOND = 1e6


class FeatureBuilder:
    """Computes the features of one click model version. Not thread-safe.

    The model supplies the principal components and the skip-gram vectors. Version 1 and the graph methods have
    neither, and those columns are then zeros.
    """

    def __init__(self, settings: Settings, version: ModelVersion) -> None:
        config = version.directory.config
        self.version = version
        self._archive = EventArchive(settings)
        self._history_key: object = None
        if "features" in config:
            arrays = version.directory.load_arrays()
            self.vector_versions = config["spaces"]
            self.window_days = config["window_days"]
            self._transformer = FeatureTransformer(config, arrays)
            self._skip_grams = restore_tables(arrays, "skip_grams.")
            self._uses_sequences = CLICK_METHODS[config["method"]].uses_sequences
        else:
            self.vector_versions = {}
            self.window_days = settings.window_days
            self._transformer = FeatureTransformer.fit([ItemFeatures("")], VECTOR_WIDTH)
            self._skip_grams = {}
            self._uses_sequences = False

    def iter_past_rows(
        self, db: Connection, impressions: pl.DataFrame, indexed_log: IndexedLog
    ) -> Iterator[tuple[slice, pl.DataFrame]]:
        """Return an iterator over (rows of `impressions`, their keys and features). It does not use `db`."""
        items, catalogue, impression_log = self._load_log(db, impressions)
        item_columns = self._build_item_columns(items, catalogue)
        predictions = load_past_predictions(db, impressions)
        indexed_items = indexed_log.find_item_indices(item.id for item in items)
        seed = self.version.directory.config.get("seed", 0)

        def iterate_batches() -> Iterator[tuple[slice, pl.DataFrame]]:
            for rows, features in LogReplay(impression_log, catalogue, self.window_days, self._uses_sequences, seed):
                item_rows = impression_log.items[rows]
                count_columns = _build_count_columns(indexed_log, indexed_items[item_rows], impressions[rows])
                row_columns = item_columns[item_rows].hstack(predictions[rows])
                yield rows, self._join_columns(impressions[rows], row_columns, features, count_columns)

        return iterate_batches()

    def build_current_rows(
        self, db: Connection, user: UserContext, device: str | None, item_ids: Sequence[str], snapshot: LogSnapshot
    ) -> pl.DataFrame:
        """Return the keys and features that impressions of `item_ids` would have at the time of `snapshot`."""
        if not item_ids:
            return pl.DataFrame(schema=KEY_SCHEMA | FEATURE_SCHEMA)
        items = load_item_features(db, item_ids, self.vector_versions)
        catalogue = self._transformer(items)
        request_log = build_request_log(user, np.full(len(items), hash_name("user", user.id)))
        tables = self._get_history_tables(db, snapshot.time // SECONDS_PER_DAY * SECONDS_PER_DAY)
        features = compute_history_features(tables, self._skip_grams, request_log, catalogue)
        context = {"user": user.id, "time": snapshot.time, "scene": user.scene, "device": device}
        impressions = pl.DataFrame({"item": item_ids, "age": user.age, "gender": user.gender, **context})
        count_columns = _build_count_columns(snapshot.log, snapshot.log.find_item_indices(item_ids), impressions)
        item_columns = self._build_item_columns(items, catalogue).hstack(load_current_predictions(db, item_ids))
        return self._join_columns(impressions, item_columns, features, count_columns)

    def _load_log(
        self, db: Connection, impressions: pl.DataFrame
    ) -> tuple[list[ItemFeatures], Catalogue, ImpressionLog]:
        """Return the items' versions, their catalogue, and a log in which each impression refers to its version."""
        items, version_indices = load_item_versions(db, impressions, self.vector_versions)
        impression_log = build_impression_log(impressions, list_item_ids(impressions), ACTIONS)
        return items, self._transformer(items), impression_log._replace(items=version_indices)

    def _get_history_tables(self, db: Connection, day_start: float) -> HistoryTables:
        """Return the tables of the `window_days` before `day_start`. They are rebuilt if those days' files change."""
        first_time = day_start - self.window_days * SECONDS_PER_DAY
        past_days = [day for day in self._archive.list_days() if day * SECONDS_PER_DAY < day_start][-self.window_days :]
        history_key = (day_start, [self._archive.get_impression_table(day).get_change_token() for day in past_days])
        if history_key != self._history_key:
            impressions = self._archive.scan_impressions(self.window_days, day_start)
            _, catalogue, impression_log = self._load_log(
                db, impressions.filter(pl.col("time") >= first_time).collect()
            )
            self._history_tables = aggregate_history(impression_log, catalogue, self._skip_grams)
            self._history_key = history_key
        return self._history_tables

    def _build_item_columns(self, items: Sequence[ItemFeatures], catalogue: Catalogue) -> pl.DataFrame:
        """Return the content features of `items`, with one row for each item."""
        columns = [
            pl.Series(field, [item.names.get(field) for item in items], pl.String) for field in CATEGORICAL_COLUMNS
        ]
        columns.append(pl.Series("tags", [item.tags for item in items], pl.List(pl.String)))
        for field in NUMERIC_COLUMNS:
            columns.append(pl.Series(field, [item.numbers.get(field) for item in items], pl.Float32))
        for space_index, space in enumerate(self._transformer.spaces):
            columns.append(pl.Series(f"{space}_vector", catalogue.vectors[:, space_index]))
        return pl.DataFrame(columns)

    def _join_columns(
        self,
        impressions: pl.DataFrame,
        item_columns: pl.DataFrame,
        history_features: Mapping[str, np.ndarray],
        count_columns: Mapping[str, np.ndarray],
    ) -> pl.DataFrame:
        """Return the columns of `KEY_SCHEMA` and `FEATURE_SCHEMA`. One that the model does not supply is zeros."""
        arrays = dict(count_columns)
        for key in RATE_KEYS:
            arrays |= zip((f"{key}_{name}" for name in RATE_STATISTICS), history_features[key].T, strict=True)
        for name, values in history_features.items():
            if name.endswith("_sequence"):
                arrays[name] = values
            elif name.endswith("_sequence_match"):
                arrays[name] = values[:, 0]
        for space_index, space in enumerate(self._transformer.spaces):
            arrays[f"{space}_match"] = history_features[f"space_{space_index}_match"][:, 0]
        context_columns = impressions.select(
            pl.col("user").alias("user_id"),
            pl.col("item").alias("item_id"),
            (pl.col("time") * MICROSECONDS_PER_SECOND).round().cast(pl.Int64),
            pl.col("scene", "device", "age", "gender"),
        )
        for name in FEATURE_SCHEMA.keys() - {*arrays, *item_columns.columns, *context_columns.columns}:
            arrays[name] = np.zeros((len(impressions), *getattr(FEATURE_SCHEMA[name], "shape", ())), np.float32)
        rows = pl.concat([context_columns, item_columns, pl.DataFrame(arrays)], how="horizontal")
        schema = KEY_SCHEMA | FEATURE_SCHEMA
        return rows.select(*schema).cast(pl.Schema(schema))


def _build_count_columns(
    indexed_log: IndexedLog, items: np.ndarray, impressions: pl.DataFrame
) -> dict[str, np.ndarray]:
    """Return the windowed counts of `items`, each as of the `time` of its row of `impressions`."""
    counts = indexed_log.index.count_item_events(items, impressions["time"].to_numpy())
    return {
        f"item_{count_name}_{window}": values[:, WINDOW_NAMES.index(window)].astype(np.float32)
        for count_name, values in counts._asdict().items()
        for window in COUNT_WINDOWS
    }
