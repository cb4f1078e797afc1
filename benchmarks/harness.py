"""Shared benchmark helpers: load the public data sets, write them as feeds, and time the CLI on them."""

import argparse
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import psutil

from understanding import Profile, Store

type Row = dict[str, Any]

SIMULATION_START_TIME = 1_700_006_400
"""The Unix time at which simulated events begin. It is a UTC midnight."""
SEARCH_QUERIES = "世界杯 房价 新能源汽车 高考志愿 tennis 手机芯片 农村养殖 航母 旅游攻略 股市 电影票房".split()
INITIAL_SAMPLE_INTERVAL_S = 0.03
"""The interval between memory samples in a command's first second, so that short commands are sampled too."""
SAMPLE_INTERVAL_S = 0.2
INBOX_FILE_AGE_S = 60
"""Longer than the default `settle_s`, so that ingestion does not wait for the file."""


class CommandResult(NamedTuple):
    """The wall time, peak resident memory and standard output of a subprocess."""

    seconds: float
    peak_mb: float
    output: str


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return an argument parser whose first positional argument is `data_directory`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data_directory", type=Path, help="the public data sets: text/, video/, behaviour/ and others")
    return parser


def create_work_directory(path: Path | None) -> Path:
    """Create and return `path`, or a new temporary directory if `path` is None."""
    work_directory = path or Path(tempfile.mkdtemp())
    work_directory.mkdir(parents=True, exist_ok=True)
    return work_directory


def create_parts_parser(description: str | None, part_names: Iterable[str], work_help: str) -> argparse.ArgumentParser:
    """Return the parser of `create_parser`, with `--part` and `--work` for `run_parts`."""
    parser = create_parser(description)
    parser.add_argument("--part", choices=list(part_names), action="append")
    parser.add_argument("--work", type=Path, help=work_help)
    return parser


def run_parts(parts: Mapping[str, Callable[..., Iterable[str]]], options: argparse.Namespace, **keywords: Any) -> None:
    """Call each selected part with the data directory, the work directory and `keywords`, and print its lines."""
    work_directory = create_work_directory(options.work)
    for part_name in options.part or parts:
        for line in parts[part_name](options.data_directory, work_directory, **keywords):
            print(line, flush=True)


def read_gzip_jsonl(path: Path) -> list[Row]:
    """Return the rows of a gzipped JSON Lines file."""
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def write_jsonl(path: Path, rows: Iterable[Row]) -> Path:
    """Write `rows` to `path` as JSON Lines, and return `path`."""
    lines = (json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows)
    path.write_text("".join(lines), encoding="utf-8")
    return path


def load_text_rows(data_directory: Path, dataset: str, split: str = "dev") -> list[Row]:
    """Return one split of a text data set."""
    return read_gzip_jsonl(data_directory / "text" / dataset / f"{split}.jsonl.gz")


def load_media_rows(data_directory: Path, dataset: str, split: str | None = None) -> list[Row]:
    """Return the rows of a video, image or audio data set. `video` is the file's path, whatever its media type."""
    candidates = (data_directory / media_type / dataset for media_type in ("video", "image", "audio"))
    [dataset_directory] = filter(Path.is_dir, candidates)
    rows = map(json.loads, (dataset_directory / "labels.jsonl").read_text(encoding="utf-8").splitlines())
    return [
        row | {"id": Path(row["path"]).name, "video": dataset_directory / row["path"]}
        for row in rows
        if split is None or row["split"] == split
    ]


def load_media_training_rows(data_directory: Path, dataset: str, split: str) -> list[Row]:
    """Return one split of a media data set as rows for `understanding train`, with the label also as a tag."""
    rows = load_media_rows(data_directory, dataset, split)
    for row in rows:
        row["path"] = str(row.pop("video").absolute())
        row["tags"] = [row.get("label")]
    return rows


def write_feed(feed_directory: Path, rows: Iterable[Row]) -> Path:
    """Write the content of `rows`, without labels, to `feed_directory` with their videos. Return the feed's path."""
    feed_directory.mkdir(parents=True, exist_ok=True)
    items = []
    for row in rows:
        item: Row = {key: row[key] for key in ("id", "title", "body", "comments") if key in row}
        if "video" in row:
            item["video"] = row["video"].name
            shutil.copyfile(row["video"], feed_directory / item["video"])
        items.append(item)
    return write_jsonl(feed_directory / "feed.jsonl", items)


def copy_to_inbox(feed_path: Path, home: Path, source: str) -> None:
    """Copy the directory of `feed_path` into the inbox of `source`, with modification times in the past."""
    source_directory = Path(shutil.copytree(feed_path.parent, home / "inbox" / source))
    modified_at = time.time() - INBOX_FILE_AGE_S
    for path in source_directory.iterdir():
        os.utime(path, (modified_at, modified_at))


def measure_seconds(function: Callable[..., object], *arguments: Any, **keywords: Any) -> float:
    """Return the wall time of one call of `function`."""
    start_time = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start_time


def measure_median_s(function: Callable[[Any], object], arguments: Iterable) -> float:
    """Call `function` once with each of `arguments`, and return the median wall time."""
    return median(measure_seconds(function, argument) for argument in arguments)


def run_timed(
    python_arguments: Sequence[object], home: Path | None = None, python: str = sys.executable
) -> CommandResult:
    """Run Python with `python_arguments`, and sample the memory of its process tree. Exit if the command fails."""
    environment = os.environ | ({"UNDERSTANDING_HOME": str(home)} if home else {})
    command = [python, *map(str, python_arguments)]
    peak_bytes = 0
    start_time = time.perf_counter()
    with psutil.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        while True:
            interval_s = INITIAL_SAMPLE_INTERVAL_S if time.perf_counter() - start_time < 1 else SAMPLE_INTERVAL_S
            try:
                output, _ = process.communicate(timeout=interval_s)
                break
            except subprocess.TimeoutExpired:
                with suppress(psutil.NoSuchProcess):
                    process_tree = [process, *process.children(recursive=True)]
                    peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
    if process.returncode:
        raise SystemExit(f"{command} exited with status {process.returncode}")
    return CommandResult(time.perf_counter() - start_time, peak_bytes / 2**20, output)


def run_cli(home: Path, *arguments: object) -> CommandResult:
    """Run `understanding` with `arguments` on the workspace at `home`."""
    return run_timed(["-m", "understanding", *arguments], home)


def run_training(home: Path, task: str, data_path: Path, model_directory: Path, *arguments: object) -> CommandResult:
    """Run `understanding train` for `task`, with any further `arguments`."""
    return run_cli(home, "train", task, "--data", data_path, "--out", model_directory, *arguments)


def get_active_model_directory(home: Path, task: str) -> Path:
    """Return the directory of the active model of `task` in the workspace at `home`."""
    versions = map(json.loads, run_cli(home, "models", "list", "--json").output.splitlines())
    [active_version] = (version for version in versions if version["task"] == task and version["active"])
    return Path(active_version["folder"])


def compute_profiles(directory: Path, rows: Sequence[Row], model_directories: Sequence[Path] = ()) -> list[Profile]:
    """Process `rows` in a new workspace under `directory` with these models promoted. Return profiles in row order."""
    home = directory / "home"
    for model_directory in model_directories:
        run_cli(home, "models", "add", model_directory, "--promote")
    run_cli(home, "run", write_feed(directory, rows))
    return Store(home).get_many(row["id"] for row in rows)
