"""Measure the rows of `features.py` for each training task's default method, and for the methods that have a peer."""

import gzip
import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from behaviour_speed import compare_with_deepctr, simulate_event_log
from content_models.training.options import compute_epoch_count
from harness import Row, load_media_training_rows, load_text_rows, run_training, write_jsonl
from result_table import ResultTable
from understanding.learning import training


class TaskInput(NamedTuple):
    """The training data of one task. `dataset` is a path under the data directory, or a media data set's name."""

    dataset: str
    small_size: int
    target: str | None = None


# The OCR tasks are omitted: they render a fixed number of crops from an input of any size.
TASK_INPUTS = {
    "category": TaskInput("text/thucnews_titles", 90),
    "sentiment": TaskInput("text/thucnews_titles", 90),
    "entities": TaskInput("text/cluener", 60),
    "tags": TaskInput("text/toutiao", 60),
    "tag-mapping": TaskInput("text/toutiao", 300),
    "tag-ranking": TaskInput("text/toutiao", 60),
    "relations": TaskInput("graph/people_relations_zh", 40),
    "video-category": TaskInput("ucf101-11", 10),
    "video-tags": TaskInput("ucf101-11", 10),
    "video-embedding": TaskInput("ucf101-11", 20),
    "audio-category": TaskInput("esc-10", 20),
    "faces": TaskInput("lfw-identities", 20),
    "aesthetics": TaskInput("oasis-beauty", 20, "beauty_mean"),
    "probe": TaskInput("behaviour/bilibili_popular", 300, "like/view"),
    "clicks": TaskInput("behaviour/kuairand_feedback", 3000),
    "rating": TaskInput("behaviour/movielens_100k", 7000),
    "links": TaskInput("graph/codex_s", 3000),
}
TRAIN_EVENTS_PER_USER = 225
"""Of the 250 simulated events of each user."""
FASTTEXT_FEATURE = "`train category --model fasttext`"
EPOCHS_FEATURE = "Three epochs of `{}`"


def _write_sample(data_directory: Path, dataset: str, row_count: int, output_directory: Path) -> Path:
    """Write `row_count` rows of the `train` split of `dataset`, and return the file's path."""
    rng = random.Random(0)
    if "/" not in dataset:
        rows = load_media_training_rows(data_directory, dataset, "train")
        # A face gallery needs all photos of each person, and they are adjacent.
        sampled_rows = rows[:row_count] if dataset == "lfw-identities" else rng.sample(rows, row_count)
        return write_jsonl(output_directory / "rows.jsonl", sampled_rows)
    [source_path] = (data_directory / dataset).glob("train.*.gz")
    lines = gzip.decompress(source_path.read_bytes()).decode().rstrip("\n").split("\n")
    header = [lines.pop(0)] if ".csv" in source_path.name else []
    output_path = output_directory / source_path.stem
    output_path.write_text("\n".join([*header, *rng.sample(lines, row_count)]) + "\n")
    return output_path


def measure_training_tasks(data_directory: Path, work_directory: Path, table: ResultTable) -> None:
    """Time the default method of each task, through the CLI and through Python.

    The CLI runs first, so its time includes importing torch and decoding videos that are not cached yet.
    """
    for task, (dataset, small_size, target) in TASK_INPUTS.items():
        feature = f"`train {task}`"
        if not table.is_selected(feature):
            continue
        item_paths = [data_directory / dataset / "items.jsonl.gz"] if task == "rating" else []
        arguments: list[object] = ["--target", target] if target else []
        if item_paths:
            arguments += ["--items", *item_paths]
        for row_count in table.list_sizes(small_size):
            directory = work_directory / f"{task}{row_count}"
            directory.mkdir()
            data_path = _write_sample(data_directory, dataset, row_count, directory)
            if task == "sentiment":
                rows = pl.read_ndjson(data_path).select("label", comment="title").to_dicts()
                data_path = write_jsonl(directory / "comments.jsonl", rows)
            table_row = table.add_input(feature, row_count, "rows")
            if "CLI" in table.interfaces:
                command_arguments = (work_directory, task, data_path, directory / "cli", *arguments)
                table_row.add_command_result(table.timer.measure_command(run_training, *command_arguments))
            if "Python" in table.interfaces and row_count == small_size:
                seconds = table.timer.measure_call(
                    training.train, task, data_path, directory / "python", target=target, items=item_paths
                )
                table_row.add_time("Python", seconds)


def _train_peer_fasttext(rows: Sequence[Row], corpus_path: Path) -> None:
    """Train fastText directly on jieba's words, with the hyperparameters of the `fasttext` method."""
    import fasttext
    import jieba

    corpus_path.write_text("".join(f"__label__{row['label']} {' '.join(jieba.cut(row['title']))}\n" for row in rows))
    epoch_count = compute_epoch_count(len(rows), target_sample_count=150_000, min_epochs=10, max_epochs=200)
    model = fasttext.train_supervised(str(corpus_path), dim=50, lr=0.7, epoch=epoch_count, verbose=0)
    model.save_model(str(corpus_path.with_suffix(".bin")))


def _measure_fasttext(rows: list[Row], work_directory: Path, table: ResultTable) -> None:
    def train_in_process(data_path: Path) -> None:
        training.train("category", data_path, work_directory / f"python-{data_path.stem}", method="fasttext")

    _train_peer_fasttext(rows[:50], work_directory / "warm-up.txt")
    train_in_process(write_jsonl(work_directory / "warm-up.jsonl", rows[::20]))
    for row_count in table.list_sizes(800):
        sampled_rows = random.Random(0).sample(rows, row_count)
        data_path = write_jsonl(work_directory / f"{row_count}.jsonl", sampled_rows)
        table_row = table.add_input(FASTTEXT_FEATURE, row_count, "rows")
        if "CLI" in table.interfaces:
            arguments = (work_directory, "category", data_path, work_directory / f"cli-{row_count}")
            table_row.add_command_result(table.timer.measure_command(run_training, *arguments, "--model", "fasttext"))
        if "Python" in table.interfaces:
            table_row.add_time("Python", table.timer.measure_call(train_in_process, data_path))
        if table.has_peers:
            peer_seconds = table.timer.measure_call(_train_peer_fasttext, sampled_rows, work_directory / "peer.txt")
            table_row.add_peer_time("jieba and fastText", peer_seconds)


def measure_training_peers(data_directory: Path, work_directory: Path, table: ResultTable) -> None:
    """Time the `fasttext` method beside fastText itself, and the click models beside DeepCTR-Torch, in wall time."""
    if table.is_selected(FASTTEXT_FEATURE):
        _measure_fasttext(load_text_rows(data_directory, "thucnews_titles", "train"), work_directory, table)
    if not (table.has_peers and table.is_selected(*map(EPOCHS_FEATURE.format, ("deepfm", "xdeepfm")))):
        return
    for row_count in table.list_sizes(45_000):
        events = simulate_event_log(work_directory, user_count=row_count // TRAIN_EVENTS_PER_USER)
        for comparison in compare_with_deepctr(events, row_count, is_simulated=True):
            table_row = table.add_input(EPOCHS_FEATURE.format(comparison.method), row_count, "rows")
            table_row.add_time("Python", comparison.result.seconds)
            table_row.add_peer_time("DeepCTR-Torch", comparison.peer_result.seconds)
