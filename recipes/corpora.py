"""Shared recipe helpers: parse the command line, and load the public data sets and the model-labelled examples."""

import argparse
import gzip
import json
import logging
import re
import tomllib
from pathlib import Path
from typing import Any

from content_models.model_directory import STARTERS_DIRECTORY
from content_models.runtime.machine import get_cache_directory

type Row = dict[str, Any]


def create_parser(task: str, description: str | None) -> argparse.ArgumentParser:
    """Enable logging, and return a parser of the options that every recipe has. `task` names the starter."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("content_models").setLevel(logging.INFO)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data_directory", type=Path, help="the public data sets: text/, image/ and others")
    parser.add_argument(
        "--out", dest="output_directory", type=Path, default=STARTERS_DIRECTORY / task, help="by default, the starter's"
    )
    parser.add_argument(
        "--work",
        dest="work_directory",
        type=Path,
        default=get_cache_directory() / "recipes",
        help="the directory for intermediate models",
    )
    return parser


def load_rows(data_directory: Path, dataset: str, split: str = "train") -> list[Row]:
    """Return one split of a JSON Lines data set."""
    [path] = data_directory.glob(f"*/{dataset}/{split}.jsonl.gz")
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def load_image_rows(data_directory: Path, dataset: str) -> dict[Path, dict[str, Any]]:
    """Return the row of each image in the `train` split of `dataset`."""
    dataset_directory = data_directory / "image" / dataset
    rows = map(json.loads, (dataset_directory / "labels.jsonl").read_text(encoding="utf-8").splitlines())
    return {dataset_directory / row["path"]: row for row in rows if row["split"] == "train"}


def load_rated_photos(data_directory: Path) -> dict[Path, float]:
    """Return the mean beauty rating of each photo in the `train` split of OASIS."""
    return {path: row["beauty_mean"] for path, row in load_image_rows(data_directory, "oasis-beauty").items()}


def load_toml(file_name: str) -> dict[str, Any]:
    """Return the content of a TOML file in the recipes directory."""
    return tomllib.loads(Path(__file__).with_name(file_name).read_text(encoding="utf-8"))


def split_examples(text: str) -> list[str]:
    """Split `text` at each `|` and line break."""
    return re.split(r"[|\n]", text)


def load_class_examples(file_name: str) -> dict[str, list[str]]:
    """Return the model-labelled texts of each class in a TOML file."""
    return {class_name: split_examples(text.strip()) for class_name, text in load_toml(file_name).items()}
