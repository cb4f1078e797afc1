"""A sorted Parquet table with a small patch file, so that replacing a few keys' rows does not rewrite the table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from understanding.behaviour.archive_files import ArchiveFiles

ROWS_PER_GROUP = 16_384
"""A lookup by the first sort column decodes about this many rows for each key."""
MAX_PATCH_FRACTION = 0.1
MAX_PATCH_ROWS = 500_000
"""A patch that would exceed this count, or `MAX_PATCH_FRACTION` of its table, is merged into the table."""
DERIVED_METADATA = {"derived_from": "raw events"}
"""Parquet metadata that distinguishes a derived file from one that an earlier release stored as the only copy."""


def scan_parquet(paths: Path | list[Path], schema: Mapping[str, Any] | None = None) -> pl.LazyFrame:
    """Return the rows of `paths`. With `schema`, they have exactly its columns, and one that a file lacks is null."""
    if schema is None:
        return pl.scan_parquet(paths, glob=False, hive_partitioning=False)
    return pl.scan_parquet(
        paths,
        glob=False,
        hive_partitioning=False,
        schema=dict(schema),
        missing_columns="insert",
        extra_columns="ignore",
    )


def select_by_keys(rows: pl.LazyFrame, keys: pl.DataFrame) -> pl.LazyFrame:
    """Return the `rows` that match a row of `keys`. The filters let a Parquet scan skip the others."""
    conditions = [pl.col(column.name).is_in(column.unique().implode()) for column in keys]
    ranges = [pl.col(column.name).is_between(pl.lit(column.min()), pl.lit(column.max())) for column in keys]
    return rows.filter(*ranges, *conditions).join(keys.lazy(), keys.columns, "semi", maintain_order="left")


def sum_weights(*frames: pl.DataFrame) -> pl.DataFrame:
    """Return each distinct row of `frames` with the sum of its `weight`, unless that is 0."""
    rows = pl.concat(frames, how="diagonal")
    return rows.group_by(pl.exclude("weight")).agg(pl.col("weight").sum()).filter(pl.col("weight") != 0)


def add_weight(rows: pl.DataFrame, weight: int) -> pl.DataFrame:
    """Return `rows` with a `weight` column, which is 1 for a row that was added and -1 for one that was removed."""
    return rows.with_columns(weight=pl.lit(weight, pl.Int64))


@dataclass(frozen=True)
class PatchedTable:
    """The patch has all current rows of each key that it lists, and a row with `is_removed` for a key with none."""

    files: ArchiveFiles
    path: Path
    key: Sequence[str]
    order: Sequence[str]
    """The sort columns."""
    schema: Mapping[str, Any]
    has_optional_columns: bool = False
    """Whether the table has further columns than those of `schema`, which may differ between rows."""

    @property
    def patch_path(self) -> Path:
        return self.files.directory / "patches" / self.files.get_name(self.path)

    def get_change_token(self) -> str:
        """Return a value that changes when the rows do."""
        return self.files.get_change_token(self.path) + self.files.get_change_token(self.patch_path)

    def scan_rows(self, *, is_sorted: bool = True) -> pl.LazyFrame:
        """Return all rows. Without `is_sorted`, the patch's rows come last."""
        rows = self._scan_base()
        patch = self._read_patch()
        if patch is None:
            return rows
        patch_keys = patch.lazy().select(self.key)
        rows = rows.join(patch_keys, self.key, "anti", maintain_order="left" if is_sorted else None)
        patch_rows = patch.filter(~pl.col("is_removed")).drop("is_removed")
        if not is_sorted:
            return pl.concat([rows, patch_rows.lazy()], how="diagonal")
        empty_rows = pl.concat([rows.head(0).collect(), patch_rows.clear()], how="diagonal").lazy()
        rows = pl.concat([empty_rows, rows], how="diagonal")
        patch_rows = pl.concat([empty_rows.collect(), patch_rows], how="diagonal").sort(self.order)
        return rows.merge_sorted(patch_rows.lazy(), self.order)

    def read_rows(self, keys: pl.DataFrame) -> pl.DataFrame:
        """Return the rows that match a row of `keys`, which has some or all of the key columns."""
        if keys.is_empty():
            return pl.DataFrame(schema=dict(self.schema))
        rows = select_by_keys(self._scan_base(), keys).collect()
        patch = self._read_patch()
        if patch is None:
            return rows
        patch = patch.join(keys, keys.columns, "semi")
        patch_rows = patch.filter(~pl.col("is_removed")).drop("is_removed")
        return pl.concat([rows.join(patch, self.key, "anti"), patch_rows], how="diagonal")

    def replace_rows(self, keys: pl.DataFrame, rows: pl.DataFrame) -> None:
        """Replace the rows of the distinct `keys` with `rows`."""
        if keys.is_empty():
            return
        frames = [
            rows.with_columns(is_removed=False),
            keys.join(rows, self.key, "anti").with_columns(is_removed=True),
        ]
        if (old_patch := self._read_patch()) is not None:
            frames.append(old_patch.join(keys, self.key, "anti"))
        patch = pl.concat(frames, how="diagonal")
        with self.files.write_file(self.patch_path) as temporary_path:
            patch.write_parquet(temporary_path)
        base_row_count = self._scan_base().select(pl.len()).collect().item()
        if len(patch) > min(MAX_PATCH_FRACTION * base_row_count, MAX_PATCH_ROWS):
            self.merge_patch()

    def merge_patch(self) -> None:
        """Rewrite the table with its patch applied."""
        if self.files.has_file(self.patch_path):
            self.write_rows(self.scan_rows())

    def write_rows(self, rows: pl.LazyFrame) -> None:
        """Replace all rows with `rows`, which are sorted. A table with no rows has no file."""
        with self.files.write_file(self.path) as temporary_path:
            rows.sink_parquet(temporary_path, row_group_size=ROWS_PER_GROUP, metadata=DERIVED_METADATA)
        self.files.delete_file(self.patch_path)
        if not scan_parquet(self.path).select(pl.len()).collect().item():
            self.files.delete_file(self.path)

    def delete_rows(self) -> None:
        """Delete the table's files."""
        self.files.delete_file(self.path)
        self.files.delete_file(self.patch_path)

    def _scan_base(self) -> pl.LazyFrame:
        if not self.files.fetch_file(self.path):
            return pl.LazyFrame(schema=dict(self.schema))
        return scan_parquet(self.path, None if self.has_optional_columns else self.schema)

    def _read_patch(self) -> pl.DataFrame | None:
        return scan_parquet(self.patch_path).collect() if self.files.fetch_file(self.patch_path) else None
