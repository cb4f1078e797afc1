"""Records what the archive's files were derived from, and their changes that the rates do not include yet."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl

from understanding.behaviour.archive_files import STATE_FILE_NAME, ArchiveFiles, DamagedFileError
from understanding.behaviour.patched_table import scan_parquet, sum_weights
from understanding.profile import Record

MAX_LOGGED_ROWS = 2_000_000
"""After more changed rows than this, the statistics are recomputed from all impressions, in bounded memory."""

type TableName = Literal["impressions", "withdrawals", "users"]


class DayInput(NamedTuple):
    """The events of one segment on one day."""

    digest: int
    implied_actions: tuple[str, ...]
    """The actions that are false, and not unknown, where the segment does not log them."""
    is_merged: bool
    """Whether the rows are impressions that an earlier release stored."""
    segment_name: str


class ArchiveState(Record):
    """The content of `derived.json`. A writer first clears what it is about to change, so an interruption is safe."""

    rules_version: int = 0
    inputs_by_day: dict[int, list[DayInput]] = {}
    impression_counts: dict[int, int] = {}
    """A day that is absent has to be derived in full."""
    users_segments: list[str] | None = None
    """None if the users have to be derived in full."""
    file_names: list[str] = []
    """The derived files, so that a lost one is noticed."""
    count_id: str | None = None
    """Identifies the last update of the statistics, if `ChangeLog` has every change since."""
    outlier_ids: dict[str, list[str]] = {}
    """The users whose values the statistics ignore, by measure."""
    ranker_change_count: int | None = None
    """The number of impressions that changed since the rankers' history tables were built, if that is known."""
    ranker_refreshed_at: float = 0


def read_state(files: ArchiveFiles) -> ArchiveState:
    """Return the stored state. If that is damaged, return an empty one, with which everything is derived again."""
    try:
        path = files.fetch_file(files.directory / STATE_FILE_NAME)
    except DamagedFileError:
        return ArchiveState()
    return ArchiveState.model_validate_json(path.read_bytes()) if path else ArchiveState()


def write_state(files: ArchiveFiles, state: ArchiveState) -> None:
    """Store `state`, with the names of the files that exist now."""
    state.file_names = [name for name in files.list_names() if name.endswith((".parquet", ".arrow"))]
    with files.write_file(files.directory / STATE_FILE_NAME) as temporary_path:
        temporary_path.write_text(state.model_dump_json(), encoding="utf-8")


class ChangeLog:
    """The rows that each table gained or lost since the statistics were updated, with the `weight` 1 or -1."""

    def __init__(self, files: ArchiveFiles) -> None:
        self._files = files
        self._directory = files.directory / "changes"

    @property
    def is_empty(self) -> bool:
        return not self._files.list_files(self._directory)

    def read_rows(self, table_name: TableName, schema: Mapping[str, Any]) -> pl.DataFrame:
        """Return the logged rows of a table that has `schema`."""
        path = self._files.fetch_file(self._get_path(table_name))
        schema = {**schema, "weight": pl.Int64}
        return scan_parquet(path, schema).collect() if path else pl.DataFrame(schema=schema)

    def append_rows(self, table_name: TableName, frames: list[pl.DataFrame]) -> None:
        frames = [self.read_rows(table_name, frames[0].schema), *frames]
        with self._files.write_file(self._get_path(table_name)) as temporary_path:
            sum_weights(*frames).write_parquet(temporary_path)

    def clear(self) -> None:
        for path in self._files.list_files(self._directory):
            self._files.delete_file(path)

    def _get_path(self, table_name: TableName) -> Path:
        return self._directory / f"{table_name}.parquet"
