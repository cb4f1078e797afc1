"""Split the behaviour datasets, and train and score methods on a split, for `behaviour.py`."""

import random
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from understanding.learning import training

FOLD_COUNT = 5
SPARSE_RATING_COUNT = 5
"""The number of training ratings that a sparse user keeps."""


class SplitPaths(NamedTuple):
    """The training file and the evaluation file of one experiment, and any named subsets of the latter."""

    train: Path
    dev: Path
    slices: Mapping[str, Path] = {}


@dataclass(frozen=True)
class Benchmark:
    """The command-line options, and the steps that the parts share."""

    data_directory: Path
    work_directory: Path
    method_pattern: str
    seed_count: int

    def get_split_paths(self, dataset: str, file_format: str = "csv") -> SplitPaths:
        """Return the paths of the `train` and `dev` splits of `dataset`."""
        directory = self.data_directory / "behaviour" / dataset
        return SplitPaths(directory / f"train.{file_format}.gz", directory / f"dev.{file_format}.gz")

    def get_items_path(self, dataset: str) -> Path:
        """Return the path of the item table of `dataset`."""
        return self.data_directory / "behaviour" / dataset / "items.jsonl.gz"

    def save_frame(self, name: str, frame: pl.DataFrame) -> Path:
        """Write `frame` to `name`.parquet in the work directory, and return the path."""
        path = self.work_directory / f"{name}.parquet"
        frame.write_parquet(path)
        return path

    def save_split(self, train: pl.DataFrame, dev: pl.DataFrame, slices: Mapping[str, pl.Expr]) -> SplitPaths:
        """Write `train`, `dev`, and the rows of `dev` that match each of `slices`."""
        slice_frames = {name: dev.filter(condition) for name, condition in slices.items()}
        slice_paths = {
            f"{name} ({len(frame):,} rows)": self.save_frame(name, frame) for name, frame in slice_frames.items()
        }
        return SplitPaths(self.save_frame("train", train), self.save_frame("dev", dev), slice_paths)

    def score_methods(
        self, label: str, task: str, methods: Sequence[str], paths: SplitPaths, metric_pattern: str, **options: Any
    ) -> Iterator[str]:
        """Yield rows for each selected method: the mean over seeds of the metrics that match `metric_pattern`.

        `options` are those of `training.train`. The time is its CPU time.
        """
        for method in methods:
            if not re.search(self.method_pattern, method):
                continue
            model_directory = self.work_directory / f"{task}-{method}"
            runs = []
            for seed in range(self.seed_count):
                start_time = time.process_time()
                training.train(task, paths.train, model_directory, method=method, seed=seed, **options)
                seconds = time.process_time() - start_time
                for slice_name, path in {"all": paths.dev, **paths.slices}.items():
                    runs.append(training.evaluate(model_directory, path) | {"slice": slice_name, "seconds": seconds})
            slice_means = pl.DataFrame(runs).group_by("slice", maintain_order=True).mean()
            for means in slice_means.iter_rows(named=True):
                metrics = [f"{name} {value:.4f}" for name, value in means.items() if re.fullmatch(metric_pattern, name)]
                yield f"| {label}, {means['slice']} | {method} | {means['seconds']:.0f} s | {', '.join(metrics)} |"

    def create_sparse_split(self, dataset: str) -> SplitPaths:
        """Remove a fifth of the items from `train`, and all but the last ratings of a fifth of the users."""
        _, held_out_ids = self.create_cold_start_split(dataset)
        is_new_item = pl.col("item_id").is_in(held_out_ids)
        is_sparse_user = pl.col("user_id") % FOLD_COUNT == 0
        is_recent = pl.col("timestamp").rank("ordinal", descending=True).over("user_id") <= SPARSE_RATING_COUNT
        paths = self.get_split_paths(dataset)
        train = pl.read_csv(paths.train).filter(~is_new_item).filter(~is_sparse_user | is_recent)
        slices = {
            "long histories": ~is_new_item & ~is_sparse_user,
            "sparse users": ~is_new_item & is_sparse_user,
            "new films": is_new_item & ~is_sparse_user,
        }
        return self.save_split(train, pl.read_csv(paths.dev), slices)

    def create_cold_start_split(self, dataset: str, fold_index: int = 0) -> tuple[SplitPaths, list[int]]:
        """Remove one fold of the items from `train`, and keep only them in `dev`. Return the paths and their ids."""
        remaining_ids = pl.read_ndjson(self.get_items_path(dataset))["id"].sort().to_list()
        fold_size = len(remaining_ids) // FOLD_COUNT
        rng = random.Random(0)
        for _ in range(fold_index + 1):
            held_out_ids = rng.sample(remaining_ids, fold_size)
            remaining_ids = sorted(set(remaining_ids) - set(held_out_ids))
        is_held_out = pl.col("item_id").is_in(held_out_ids)
        paths = self.get_split_paths(dataset)
        train_path = self.save_frame("train", pl.read_csv(paths.train).filter(~is_held_out))
        dev_path = self.save_frame("dev", pl.read_csv(paths.dev).filter(is_held_out))
        return SplitPaths(train_path, dev_path), held_out_ids
