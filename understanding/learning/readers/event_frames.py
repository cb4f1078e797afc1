"""Reads a training or prediction file whose rows are user events into a data frame."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import polars as pl

from understanding.behaviour.archive import extract_users, fill_likes_from_ratings, merge_into_impressions
from understanding.behaviour.event_files import collect_row_errors, read_event_file, require_column
from understanding.errors import UserError
from understanding.pipeline.task import Row
from understanding.settings import Settings, load_settings
from understanding.store.file_records import MAX_REPORTED_ERRORS, RowError

MIN_EVENT_COUNT = 100
"""The fewest impressions or ratings that a model is fitted on."""
MAX_HELD_OUT_COUNT = 100_000


def _read_event_rows(path: Path, settings: Settings) -> pl.DataFrame:
    """Return every row in file order. The `problem` column is null for a valid row."""
    frame = read_event_file(path, settings.timezone)
    missing_item_error = pl.when(pl.col("item").is_null()).then(pl.lit("it has no `item_id`"))
    return frame.with_columns(pl.coalesce("problem", missing_item_error))


def read_impressions(path: Path, required_column: str | None = None, settings: Settings | None = None) -> pl.DataFrame:
    """Return the impressions in `path` in time order. Raise `UserError` if any row is invalid."""
    settings = settings or load_settings()
    frame = _read_event_rows(path, settings)
    if required_column:
        frame = require_column(frame, required_column, required_column)
    if frame["time"].null_count() < len(frame):
        frame = require_column(frame, "time", "time")
    if errors := collect_row_errors(frame, path, MAX_REPORTED_ERRORS):
        raise UserError("\n".join(map(str, errors)))
    if frame.is_empty():
        raise UserError(f"{path} holds no rows")
    impressions = merge_into_impressions(frame).join(extract_users(frame), "user", "left", maintain_order="left")
    return fill_likes_from_ratings(impressions.lazy(), settings.liked_rating).collect()


def predict_event_file(path: Path, predict_rows: Callable[[pl.DataFrame], Iterable[Row]]) -> Iterator[Row]:
    """Yield the prediction or the error of each row in `path`. `predict_rows` receives only the valid rows."""
    frame = _read_event_rows(path, load_settings())
    valid_rows = frame.filter(pl.col("problem").is_null())
    predictions = iter(() if valid_rows.is_empty() else predict_rows(valid_rows))
    for user_id, item_id, line, error, sheet in frame.select("user", "item", "line", "problem", "sheet").iter_rows():
        if error:
            yield {"error": str(RowError(path, line, error, sheet))}
        else:
            yield {"user_id": user_id, "item_id": item_id, **next(predictions)}


def find_temporal_split(events: pl.DataFrame) -> int:
    """Return the index of the first held-out row: the latest tenth of `events`, at most `MAX_HELD_OUT_COUNT` rows.

    Rows with the same time stay on one side, and at least half of the rows are for training.
    """
    times = events["time"].fill_null(0)
    held_out_count = max(1, min(len(times) // 10, MAX_HELD_OUT_COUNT))
    split_time = times[len(times) - held_out_count]
    for side in ("left", "right"):
        split_index = int(times.search_sorted(split_time, side))
        if split_index >= len(times) / 2:
            return split_index
    return len(times)
