"""Train the OCR networks as `understanding train` does, and score them on `dev` as they are served, beside PP-OCR."""

import json
import os
import random
import re
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from content_models.model_directory import STARTERS_DIRECTORY, ModelDirectory
from content_models.ocr.geometry import crop_line
from content_models.ocr.loading import load_detector
from content_models.ocr.ppocr import load_pp_recogniser
from harness import (
    Row,
    create_parser,
    create_work_directory,
    load_media_rows,
    load_media_training_rows,
    load_text_rows,
    write_jsonl,
)
from understanding.components.screen_text.watermark import normalise_ocr_text
from understanding.learning import training
from understanding.learning.tasks.ocr import RecognitionTask

DETECTION_TASK = "text-detection"
RECOGNITION_TASK = "text-recognition"
WEB_IMAGES = "mtwi-web-images"
VIDEOS = "short-video-feed"
CROP_DATASETS = ("chinese-line-crops", "english-word-crops")
CAPTIONS = "rendered captions"
SYMBOL_CAPTIONS = "rendered captions with symbols"
ALPHABET_SIZE = 1000
SYMBOLS = "ㄅㄆㄇㄈㄉㄊㄋㄌㄍㄎㄏㄐㄑㄒㄓㄔㄕㄖㄗㄘ"
"""Bopomofo letters, which PP-OCR's alphabet lacks."""
SYMBOL_PROBABILITY = 0.25
SYMBOL_ROW_COUNT = 200


def _load_clauses(data_directory: Path, split: str) -> list[str]:
    rows = load_text_rows(data_directory, "toutiao", split)
    return sorted({clause for row in rows for clause in re.findall(r"\w{4,16}", row["title"])})


def load_captions(data_directory: Path, split: str) -> list[str]:
    """Return headline clauses that use only the ALPHABET_SIZE most frequent characters. No clause is in both splits."""
    train_clauses = _load_clauses(data_directory, "train")
    alphabet = {character for character, _ in Counter("".join(train_clauses)).most_common(ALPHABET_SIZE)}
    if split == "train":
        return [clause for clause in train_clauses if alphabet.issuperset(clause)]
    dev_clauses = sorted(set(_load_clauses(data_directory, "dev")) - set(train_clauses))
    return [clause for clause in dev_clauses if alphabet.issuperset(clause)][::2]


def load_symbol_captions(data_directory: Path, split: str) -> list[str]:
    """Return SYMBOL_ROW_COUNT captions in which random characters are replaced by SYMBOLS."""
    rng = random.Random(split)
    return [
        "".join(rng.choice(SYMBOLS) if rng.random() < SYMBOL_PROBABILITY else character for character in caption)
        for caption in rng.sample(load_captions(data_directory, split), SYMBOL_ROW_COUNT)
    ]


def load_rows(data_directory: Path, dataset: str, split: str) -> list[Row]:
    """Return one split of `dataset` as training rows."""
    caption_loaders: dict[str, Callable[[Path, str], list[str]]] = {
        CAPTIONS: load_captions,
        SYMBOL_CAPTIONS: load_symbol_captions,
    }
    if dataset in caption_loaders:
        return [{"text": caption} for caption in caption_loaders[dataset](data_directory, split)]
    return load_media_training_rows(data_directory, dataset, split)


class Run(NamedTuple):
    """One trained model. It is scored on the `dev` rows of `dev_datasets`."""

    task: str
    method: str
    train_datasets: tuple[str, ...]
    dev_datasets: tuple[str, ...]
    unlabelled_datasets: tuple[str, ...] = ()
    """Training sets whose labels are removed, so that PP-OCR labels them."""

    def load_training_rows(self, data_directory: Path) -> list[Row]:
        rows = [row for dataset in self.train_datasets for row in load_rows(data_directory, dataset, "train")]
        for dataset in self.unlabelled_datasets:
            rows += [{"path": row["path"]} for row in load_rows(data_directory, dataset, "train")]
        return rows


RUNS = {
    "psenet-labelled": Run(DETECTION_TASK, "psenet", (WEB_IMAGES,), (WEB_IMAGES,)),
    "psenet-unlabelled": Run(DETECTION_TASK, "psenet", (CAPTIONS,), (WEB_IMAGES,), (WEB_IMAGES, VIDEOS)),
    "attention-labelled": Run(RECOGNITION_TASK, "attention", CROP_DATASETS, CROP_DATASETS),
    "attention-symbols": Run(RECOGNITION_TASK, "attention", (SYMBOL_CAPTIONS,), (SYMBOL_CAPTIONS, *CROP_DATASETS)),
    "efficientnet": Run(RECOGNITION_TASK, "attention-efficientnet", (CAPTIONS,), (CAPTIONS, *CROP_DATASETS)),
}


def compute_rapidocr_accuracy(data_directory: Path, dataset: str) -> float:
    """Return the accuracy of RapidOCR's recogniser on the `dev` crops of `dataset`."""
    from rapidocr import RapidOCR

    engine = RapidOCR()
    rows = load_media_rows(data_directory, dataset, "dev")
    predictions = [{"text": "".join(engine(row["video"], use_det=False, use_cls=False).txts)} for row in rows]
    return RecognitionTask().compute_metrics([row["text"] for row in rows], predictions)["accuracy"]


def compute_reading_recall(data_directory: Path, detector_directory: Path) -> float:
    """Return the fraction of labelled `dev` lines whose text is in what PP-OCR recognises in the detector's boxes.

    Unlike F1, this does not depend on how tight a box is, or on whether it holds a word or a whole line.
    """
    detector = load_detector(ModelDirectory(detector_directory))
    recogniser = load_pp_recogniser()
    hits = []
    for row in load_media_rows(data_directory, WEB_IMAGES, "dev"):
        image = np.asarray(cv2.imread(row["video"]))
        texts = [normalise_ocr_text(recogniser(crop_line(image, corners))[0]) for corners in detector(image)]
        expected_texts = [normalise_ocr_text(box["text"]) for box in row["boxes"] if not box["ignore"]]
        hits += [any(expected_text in text for text in texts) for expected_text in expected_texts if expected_text]
    return float(np.mean(hits))


def print_scores(name: str, model_directory: Path, dataset: str, data_directory: Path, work_directory: Path) -> None:
    """Print the metrics of a model on the `dev` rows of `dataset`, and its CPU time per row after compilation."""
    rows = load_rows(data_directory, dataset, "dev")
    training.evaluate(model_directory, write_jsonl(work_directory / "dev.jsonl", rows[:1]))
    start_time = time.process_time()
    metrics = training.evaluate(model_directory, write_jsonl(work_directory / "dev.jsonl", rows))
    row_time_ms = 1000 * (time.process_time() - start_time) / metrics.pop("rows")
    if dataset == WEB_IMAGES:
        metrics["lines read"] = compute_reading_recall(data_directory, model_directory)
    scores = ", ".join(f"{metric} {value:.3f}" for metric, value in metrics.items())
    print(f"| {name} | {dataset} | {scores} | {row_time_ms:.0f} ms of CPU time per row |", flush=True)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--font", type=Path, action="append", required=True, help="a Chinese font; may be repeated")
    parser.add_argument("--only", default="", help=f"a regular expression for {', '.join(RUNS)}, pp-ocr, rapidocr")
    parser.add_argument("--work", type=Path, help="the directory for the trained models, which are reused")
    options = parser.parse_args()
    data_directory = options.data_directory
    work_directory = create_work_directory(options.work)
    os.environ["UNDERSTANDING_HOME"] = str(work_directory / "home")
    os.environ["UNDERSTANDING_FONTS"] = json.dumps([str(path.absolute()) for path in options.font])

    for name, run in RUNS.items():
        if not re.search(options.only, name):
            continue
        model_directory = work_directory / name
        if not model_directory.exists():
            train_path = write_jsonl(work_directory / "train.jsonl", run.load_training_rows(data_directory))
            # Neither task fits on `dev`. Without it, `train` would also fit a trial model, which doubles the time.
            dev_rows = load_rows(data_directory, run.dev_datasets[0], "dev")[:1]
            dev_path = write_jsonl(work_directory / "dev.jsonl", dev_rows)
            start_time = time.process_time()
            training.train(run.task, train_path, model_directory, dev=dev_path, method=run.method)
            print(f"{name}: trained in {time.process_time() - start_time:.0f} s of CPU time", flush=True)
        for dataset in run.dev_datasets:
            print_scores(name, model_directory, dataset, data_directory, work_directory)

    if re.search(options.only, "pp-ocr"):
        for dataset in (WEB_IMAGES, *CROP_DATASETS, SYMBOL_CAPTIONS):
            task = DETECTION_TASK if dataset == WEB_IMAGES else RECOGNITION_TASK
            print_scores("pp-ocr", STARTERS_DIRECTORY / task, dataset, data_directory, work_directory)
    if re.search(options.only, "rapidocr"):
        for dataset in CROP_DATASETS:
            print(f"| rapidocr | {dataset} | accuracy {compute_rapidocr_accuracy(data_directory, dataset):.3f} | |")


if __name__ == "__main__":
    main()
