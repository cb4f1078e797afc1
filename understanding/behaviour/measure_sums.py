"""Additive statistics of impressions by item and by user. Adding rows with the weight -1 removes impressions."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import polars as pl

from understanding.behaviour.archive import ENGAGED_EXPRESSION, EventArchive
from understanding.behaviour.patched_table import ROWS_PER_GROUP, PatchedTable, scan_parquet
from understanding.behaviour.slot_factors import POSITION_BUCKET
from understanding.profile import ACTIONS, AMOUNTS, MEASURES

ITEM_GROUP = ("item", "scene", "position", "cover")
USER_MEASURES = (*ACTIONS, "watch_s", "follow_on")
"""The measures in which a user can be an outlier."""
VALUE_DECIMALS = 3
SUM_DECIMALS = 2 * VALUE_DECIMALS
"""Values and sums are rounded to these, so that a sum does not depend on the order of its terms."""
ROWS_PER_RANGE = 3_000_000
"""`rebuild_sums` holds about this many partial sums in memory."""
BOUNDARY_SAMPLE_INTERVAL = 1000

_BINARY_MEASURES = (*ACTIONS, "female")
"""Their sums of squares equal their sums, and are not stored."""
_TIME_COLUMNS = ("first_shown", "last_shown")
"""Bounds on the impressions' times. Removing an impression does not narrow them."""
_COMMON_SCHEMA = {"exposures": pl.Int64, **dict.fromkeys(_TIME_COLUMNS, pl.Float64)}

# Each measure's value for one impression. The demographic measures count only the users who acted on the item.
_VALUE_EXPRESSIONS = {
    **{measure: pl.col(measure) for measure in (*ACTIONS, *AMOUNTS)},
    "age": pl.when(ENGAGED_EXPRESSION).then("age"),
    "female": pl.when(ENGAGED_EXPRESSION).then(pl.col("gender") == "female"),
}


def aggregate_by_item(impressions: pl.DataFrame) -> pl.DataFrame:
    """Return one row for each `ITEM_GROUP`, in which `position` is a bucket. `impressions` may have a `weight`.

    The columns are `exposures`, `first_shown` and `last_shown`, and those of `fill_missing_sums` that have data.
    """
    return _aggregate(impressions.with_columns(POSITION_BUCKET), ITEM_GROUP, MEASURES, "squares")


def aggregate_by_user(impressions: pl.DataFrame) -> pl.DataFrame:
    """Return one row for each identified user. An amount has `MEASURE_events`, the count of its positive values."""
    return _aggregate(impressions.filter(~pl.col("is_shared")), ["user"], USER_MEASURES, "events")


def _aggregate(
    impressions: pl.DataFrame, group: Sequence[str], measures: Sequence[str], extra_sum: str
) -> pl.DataFrame:
    weight = pl.col("weight") if "weight" in impressions.columns else pl.lit(1, pl.Int64)
    values = impressions.with_columns(**{measure: _VALUE_EXPRESSIONS[measure] for measure in measures})
    terms = {"exposures": weight, **dict.fromkeys(_TIME_COLUMNS, pl.col("time"))}
    for measure in measures:
        if values[measure].null_count() == len(values):
            continue
        value = pl.col(measure).cast(pl.Float64).round(VALUE_DECIMALS)
        terms[f"{measure}_count"] = value.is_not_null() * weight
        terms[f"{measure}_sum"] = value * weight
        if measure not in _BINARY_MEASURES:
            terms[f"{measure}_{extra_sum}"] = (value**2 if extra_sum == "squares" else value > 0) * weight
    return _reduce_rows(values.select(*group, **terms), group)


def _reduce_rows(rows: pl.DataFrame, group: Sequence[str]) -> pl.DataFrame:
    sums = rows.group_by(group).agg(
        pl.exclude(*group, *_TIME_COLUMNS).sum(), pl.col("first_shown").min(), pl.col("last_shown").max()
    )
    return sums.with_columns(pl.col("^.*_(sum|squares)$").round(SUM_DECIMALS))


def add_sums(frames: Iterable[pl.DataFrame], group: Sequence[str]) -> pl.DataFrame:
    """Add up `frames` by the columns `group`, and drop the groups that have no impressions left."""
    return _reduce_rows(pl.concat(frames, how="diagonal"), group).filter(pl.col("exposures") != 0)


def fill_missing_sums(sums: pl.DataFrame) -> pl.DataFrame:
    """Return `sums` with `MEASURE_count`, `MEASURE_sum` and `MEASURE_squares` of every measure, 0 where missing."""

    def get_column(name: str, dtype: type[pl.DataType]) -> pl.Expr:
        return pl.col(name).fill_null(0) if name in sums.columns else pl.lit(0, dtype)

    columns = {}
    for measure in MEASURES:
        columns[f"{measure}_count"] = get_column(f"{measure}_count", pl.Int64)
        columns[f"{measure}_sum"] = get_column(f"{measure}_sum", pl.Float64)
        squares_name = f"{measure}_sum" if measure in _BINARY_MEASURES else f"{measure}_squares"
        columns[f"{measure}_squares"] = get_column(squares_name, pl.Float64)
    return sums.with_columns(**columns)


@dataclass(frozen=True)
class SumTable:
    """Stored sums, with one row for each `group`. Its first column is the table's key."""

    table: PatchedTable
    group: Sequence[str]

    def read_sums(self, keys: pl.Series) -> pl.DataFrame:
        """Return the rows of the items or the users `keys`."""
        return self.table.read_rows(keys.unique().to_frame(self.group[0]))

    def scan_sums(self) -> pl.LazyFrame:
        """Return all rows, in no particular order."""
        return self.table.scan_rows(is_sorted=False)

    def add_changes(self, changes: pl.DataFrame) -> None:
        """Add the sums `changes` to the stored ones."""
        keys = changes[self.group[0]].unique()
        self.table.replace_rows(keys.to_frame(), add_sums([self.read_sums(keys), changes], self.group))


def open_item_sums(archive: EventArchive) -> SumTable:
    """Return the stored result of `aggregate_by_item`, in which the outlier users' values are masked."""
    schema = {"item": pl.String, "scene": pl.String, "position": pl.Int64, "cover": pl.String, **_COMMON_SCHEMA}
    path = archive.directory / "item_sums.parquet"
    return SumTable(PatchedTable(archive.files, path, ["item"], ["item"], schema, True), ITEM_GROUP)


def open_user_sums(archive: EventArchive) -> SumTable:
    """Return the stored result of `aggregate_by_user`."""
    schema = {"user": pl.String, **_COMMON_SCHEMA}
    path = archive.directory / "user_sums.parquet"
    return SumTable(PatchedTable(archive.files, path, ["user"], ["user"], schema, True), ["user"])


def rebuild_sums(sum_table: SumTable, partial_sums: Iterable[pl.DataFrame]) -> None:
    """Replace the table with the total of `partial_sums`, which are spilled to disk and added by key range."""
    key = sum_table.group[0]
    sum_table.table.files.directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".sums.", sum_table.table.files.directory) as directory:
        spilled_frames = [pl.LazyFrame(schema=dict(sum_table.table.schema))]
        sampled_keys = []
        for index, sums in enumerate(partial_sums):
            sums = sums.sort(key)
            spilled_frames.append(_spill_rows(sums, Path(directory, f"part-{index}")))
            sampled_keys += sums[key].gather_every(BOUNDARY_SAMPLE_INTERVAL).to_list()
        keys_per_range = ROWS_PER_RANGE // BOUNDARY_SAMPLE_INTERVAL
        boundaries = ["", *sorted(sampled_keys)[keys_per_range::keys_per_range], None]
        ranges = []
        for index, (start, end) in enumerate(pairwise(boundaries)):
            conditions = [pl.col(key) >= start] if end is None else [pl.col(key) >= start, pl.col(key) < end]
            frames = pl.collect_all(frame.filter(conditions) for frame in spilled_frames)
            ranges.append(_spill_rows(add_sums(frames, sum_table.group).sort(key), Path(directory, f"range-{index}")))
        sum_table.table.write_rows(pl.concat(ranges))


def _spill_rows(rows: pl.DataFrame, path: Path) -> pl.LazyFrame:
    rows.write_parquet(path, compression="lz4", row_group_size=ROWS_PER_GROUP)
    return scan_parquet(path)
