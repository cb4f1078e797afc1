"""Reads a file of events or users, in any feed format, into one data frame."""

import logging
from collections.abc import Callable, Sequence
from datetime import tzinfo
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl

from understanding.behaviour.event_columns import (
    FLAG_COLUMNS,
    HEARTBEAT_BIT,
    IMPRESSION_BIT,
    WITHDRAWAL_COLUMNS,
    CellParser,
    build_column_parsers,
    is_event_header,
)
from understanding.errors import UserError
from understanding.profile import ACTIONS, AMOUNTS, NEGATIVE_ACTIONS
from understanding.store.file_records import FileLocation, RowError
from understanding.store.sql import sanitize_text, split_into_chunks
from understanding.tables.reader import read_rows
from understanding.tables.row import Row

log = logging.getLogger(__name__)

ROWS_PER_CHUNK = 20_000
MAX_HEADER_LIST_LENGTH = 500
"""How many characters of a file's headers an error message lists."""

EVENT_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(("user", "item", "scene", "device", "cover"), pl.String),
    "time": pl.Float64,  # Unix seconds
    **dict.fromkeys(AMOUNTS, pl.Float32),
    **dict.fromkeys(FLAG_COLUMNS, pl.Boolean),
    "request_id": pl.String,
    "position": pl.Int64,
    "is_follow_up": pl.Boolean,  # whether the file shows that the row is a reaction, and not an impression
    "age": pl.Float32,
    "gender": pl.String,
    "region": pl.String,  # a GB/T 2260 or ISO 3166-1 code
}
"""The columns of an event. The archive's files store them under these names."""
USER_COLUMNS = ("age", "gender", "region")
"""The columns that describe an event's user, and are stored apart from the events."""
_PARSED_SCHEMA = {
    **EVENT_SCHEMA,
    "actions": pl.Int32,  # a bitmask over `FLAG_COLUMNS`
    "line": pl.Int64,
    "sheet": pl.String,
    "problem": pl.String,  # the error message of an invalid row
    "warning": pl.String,  # the error message of an invalid cell in one of `_OPTIONAL_COLUMNS`
}
_OPTIONAL_COLUMNS = (*USER_COLUMNS, "request_id", "position", *NEGATIVE_ACTIONS, *WITHDRAWAL_COLUMNS.values())
"""An invalid cell in one of these columns is dropped with a warning, and its event is kept."""


def read_event_file(path: Path, timezone: tzinfo, on_progress: Callable[[int], object] | None = None) -> pl.DataFrame:
    """Return the columns of `EVENT_SCHEMA`, plus each row's `line`, `sheet` and `problem` (null for a valid row).

    A row with no item only describes its user. An action is null if the file does not log it; if the file does, an
    empty cell is false. `timezone` applies to times with no offset. `on_progress` receives each chunk's row count.
    """
    if not path.is_file():
        raise UserError(f"{path} is not a file")
    chunk_frames = [pl.DataFrame(schema=_PARSED_SCHEMA)]
    for rows in split_into_chunks(read_rows(path, is_event_header), ROWS_PER_CHUNK):
        chunk_frames.append(_parse_rows(rows, timezone))
        if on_progress:
            on_progress(len(rows))
    frame = _report_warnings(pl.concat(chunk_frames, rechunk=False), path)
    return _resolve_actions(frame)


def parse_event_rows(rows: Sequence[Row], timezone: tzinfo) -> pl.DataFrame:
    """Return what `read_event_file` does for a file of `rows`, and a `warning` for a row with an ignored cell."""
    return _resolve_actions(_parse_rows(rows, timezone))


def _resolve_actions(frame: pl.DataFrame) -> pl.DataFrame:
    return _mark_follow_ups(_expand_action_bitmask(frame)).drop("actions")


def _report_warnings(frame: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Log the invalid optional cells of events."""
    warnings = frame.filter(pl.col("warning").is_not_null(), pl.col("problem").is_null())
    if not warnings.is_empty():
        first_warning = RowError(path, *warnings.select("line", "warning", "sheet").row(0))
        log.warning("%s. Events that were kept without such a value: %s", first_warning, f"{len(warnings):,}")
    return frame.drop("warning")


def _mark_follow_ups(frame: pl.DataFrame) -> pl.DataFrame:
    """Set `is_follow_up` where `actions` names a reaction and no impression, or on all rows if each has an action."""
    bitmask = pl.col("actions").fill_null(0)
    names_reaction = ((bitmask & (HEARTBEAT_BIT | IMPRESSION_BIT - 1)) != 0) & ((bitmask & IMPRESSION_BIT) == 0)
    has_action = pl.any_horizontal(pl.col(FLAG_COLUMNS).fill_null(False))
    is_action_file = (has_action | pl.col("problem").is_not_null()).all() & (bitmask == 0)
    return frame.with_columns(is_follow_up=names_reaction | is_action_file)


def _expand_action_bitmask(frame: pl.DataFrame) -> pl.DataFrame:
    """Merge the bitmask `actions` into the action columns, and fill the nulls of each logged action with false."""
    has_action_lists = frame["actions"].null_count() < len(frame)
    bitmask = pl.col("actions").fill_null(0)
    action_columns = [
        pl.col(action).fill_null(False) | ((bitmask & (1 << bit)) > 0)
        for bit, action in enumerate(FLAG_COLUMNS)
        if has_action_lists or frame[action].null_count() < len(frame)
    ]
    return frame.with_columns(action_columns)


def _parse_rows(rows: Sequence[Row], timezone: tzinfo) -> pl.DataFrame:
    """Return `rows` as a frame with `_PARSED_SCHEMA`."""
    distinct_header_rows = dict.fromkeys(tuple(row.values) for row in rows)
    headers = list(dict.fromkeys(header for header_row in distinct_header_rows for header in header_row))
    row_errors = [row.error for row in rows]
    row_warnings: list[str | None] = [None] * len(rows)
    region_warnings: list[str | None] = [None] * len(rows)
    values_by_column: dict[str, list[Any]] = {}
    for column, header, parser in build_column_parsers(headers, timezone):
        messages = row_warnings if column in _OPTIONAL_COLUMNS else row_errors
        if column == "region":
            messages = region_warnings
        if column not in values_by_column:
            cells = [row.values.get(header) for row in rows]
            values_by_column[column] = _parse_cells(cells, header, parser, messages)
        elif None in values_by_column[column]:
            # A header of lower priority fills only the rows that have no value yet.
            values = values_by_column[column]
            empty_indices = [index for index, value in enumerate(values) if value is None]
            cells = [row.values.get(header) if value is None else None for row, value in zip(rows, values, strict=True)]
            fallback_values = _parse_cells(cells, header, parser, messages)
            for index in empty_indices:
                values[index] = fallback_values[index]
    parsed_columns = set(values_by_column)
    values_by_column["line"] = [row.line for row in rows]
    values_by_column["sheet"] = [row.sheet for row in rows]
    values_by_column["problem"] = row_errors
    values_by_column["warning"] = row_warnings
    schema = {column: _PARSED_SCHEMA[column] for column in values_by_column}
    frame = pl.DataFrame(values_by_column, schema, strict=False).select(
        column if column in schema else pl.lit(None, dtype).alias(column) for column, dtype in _PARSED_SCHEMA.items()
    )
    frame = _require_ids(frame, parsed_columns, headers)
    # In a row that only describes a user, an invalid optional cell is an error. An unknown region is not, because a
    # column of that name may hold the team's own zones.
    return frame.with_columns(
        pl.coalesce("problem", pl.when(pl.col("item").is_null()).then("warning")),
        pl.coalesce("warning", pl.Series(region_warnings, dtype=pl.String)),
    )


def _parse_cells(cells: Sequence[Any], header: str, parser: CellParser, row_errors: list[str | None]) -> list[Any]:
    """Return the value of each of `cells`. An invalid cell gives None, and sets its row's entry of `row_errors`.

    A row keeps its first error. A log repeats its values, so the parser's results are cached.
    """
    cached_parser = lru_cache(maxsize=None, typed=True)(parser)
    values = []
    for row_index, cell in enumerate(cells):
        try:
            values.append(parser(cell) if isinstance(cell, list | dict) else cached_parser(cell))
        except UserError as error:
            values.append(None)
            row_errors[row_index] = row_errors[row_index] or sanitize_text(f"{header}: {error}")
    return values


def _require_ids(frame: pl.DataFrame, parsed_columns: set[str], headers: Sequence[str]) -> pl.DataFrame:
    """Mark the rows with no user as invalid, and also those with no item unless the file only describes users."""
    has_demographics = not parsed_columns.isdisjoint(USER_COLUMNS)
    has_event_columns = not parsed_columns.isdisjoint({"item", "actions", *ACTIONS, *AMOUNTS})
    header_hint = sanitize_text(f"the headers seen are {', '.join(headers)[:MAX_HEADER_LIST_LENGTH] or 'none'}")
    errors = [pl.when(pl.col("user").is_null()).then(pl.lit(f"it has no `user_id`; {header_hint}"))]
    if has_event_columns or not has_demographics:
        errors.append(pl.when(pl.col("item").is_null()).then(pl.lit(f"it has no `item_id`; {header_hint}")))
    return frame.with_columns(pl.coalesce("problem", *errors))


def require_column(frame: pl.DataFrame, column: str, header: str) -> pl.DataFrame:
    """Mark each event of `frame` whose `column` is null as invalid, with a message that names `header`."""
    is_missing = pl.col("item").is_not_null() & pl.col(column).is_null()
    return frame.with_columns(pl.coalesce("problem", pl.when(is_missing).then(pl.lit(f"it has no `{header}`"))))


def collect_row_errors(frame: pl.DataFrame, path: FileLocation, max_errors: int) -> list[RowError]:
    """Return the errors of the first `max_errors` invalid rows of `frame`, and one more that counts any others."""
    invalid_rows = frame.filter(pl.col("problem").is_not_null()).select("line", "problem", "sheet")
    errors = [
        RowError(path, line, message, sheet) for line, message, sheet in invalid_rows.head(max_errors).iter_rows()
    ]
    if len(invalid_rows) > max_errors:
        errors.append(RowError(path, None, f"and {len(invalid_rows) - max_errors:,} more bad rows"))
    return errors
