"""Trains a tiny model of every method, and stores an output of every stage, with release 49a7e3a.

Run it with the interpreter of a checkout of that commit, whose test helpers supply the training rows.
docs/development.md has the commands.
"""

import argparse
import json
import os
import re
import shutil
import sys
import tarfile
import time
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from PIL import Image
from transformers import BertConfig, BertModel

import understanding
from content_models.runtime.pretrained import RESNET_18, SENTENCES, download
from content_models.training import text_detection
from understanding.behaviour.simulation import Simulated, simulate
from understanding.learning import training
from understanding.learning.distillation import distil
from understanding.video.decoder.messages import SoundRequest
from understanding.video.decoding import decoder

RELEASE_TESTS = Path(understanding.__file__).parent.parent / "tests"
sys.path.insert(0, str(RELEASE_TESTS))

import support  # noqa: E402
from behaviour import test_methods as behaviour_tests  # noqa: E402
from knowledge import test_graph as graph_tests  # noqa: E402
from labelled import CODES, CONCERTS, TITLES  # noqa: E402
from learning import test_media_methods as media_tests  # noqa: E402
from learning import test_text_methods as text_tests  # noqa: E402

FINE_TUNING_METHODS = ("bert", "bert-crf", "ensemble")
GRAPH_METHODS = ("graph", "tag2tag", "ripplenet", "ripplenet-alternate", "kgcn", "kgcn-alternate")
EPOCH_COUNTS = {
    "category": 20,
    "sentiment": 10,
    "relations": 10,
    "entities": 20,
    "tags": 10,
    "audio-category": 5,
    "text-detection": 1,
    "text-recognition": 1,
    "rating": 1,
    "clicks": 4,
    "links": 20,
}
TARGET_COLUMNS = {"probe": "share/view"}
# The stages of these tasks are off until a model is promoted.
PROMOTED_MODELS = ("faces.gallery", "video-category.head", "video-tags.neighbours", "audio-category.vggish")
ARCHIVED_MODELS = r"(clicks|links|probe)\..*|\w+\.(fasttext|lexicon|pmf)|(category|sentiment|relations)\.head"
PREDICTION_ROW_COUNT = 12
NEW_ITEMS = [{"id": f"new{count}", "title": "Film", "plot": "tennis match serve " * count} for count in (1, 5, 30)]

Rows = list[dict[str, Any]]


def write_rows(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")


def create_text_rows() -> dict[str, Rows]:
    comments = {
        "催更": ["快更新", "下一集呢", "怎么还不更", "等更新"],
        "问价": ["多少钱", "什么价格", "贵不贵", "怎么卖"],
    }
    sentences = {"夫妻": "{}与{}结婚了", "师生": "{}拜{}为师", "unknown": "名单上有{}以及{}"}
    return {
        "category": TITLES,
        "entities": CODES,
        "tags": CONCERTS,
        "tag-mapping": [row | {"source_tags": [*row["source_tags"], "钓鱼人"]} for row in text_tests.FISHING],
        "tag-ranking": [row | {"source_tags": ["点击关注"], "tags": [row["title"][:3]]} for row in CONCERTS],
        "sentiment": [
            {"comment": text + suffix, "label": label}
            for label, texts in comments.items()
            for text, suffix in product(texts, "啊呀")
        ],
        "relations": [
            {
                "text": sentence.format(f"甲{index}", f"乙{name}"),
                "head": f"甲{index}",
                "tail": f"乙{name}",
                "relation": name,
            }
            for name, sentence in sentences.items()
            for index in range(16)
        ],
    }


def create_media_rows(data_directory: Path) -> dict[str, Rows]:
    """Write the videos and images into data_directory, and return the rows that name them."""
    video_rows = []
    image_rows = []
    for (name, label), index in product(media_tests.SUBJECTS.items(), range(4)):
        image = np.rot90(support.photo(name, (160, 160)), index)
        support.make_video(data_directory / f"{name}{index}.mp4", support.panning(image, 4))
        video_rows.append({"path": f"{name}{index}.mp4", "label": label})
        Image.fromarray(image).save(data_directory / f"{name}{index}.jpg")
        image_rows.append({"path": f"{name}{index}.jpg", "score": len(name)})

    audio_rows = []
    for label, seed in product(("tone", "noise"), range(6)):
        frames = [support.photo("cat", (32, 32))]
        support.make_video(data_directory / f"{label}{seed}.mp4", frames, sound=media_tests.sound(label, seed))
        audio_rows.append({"path": f"{label}{seed}.mp4", "label": label})

    shutil.copy(support.DATA / "portrait.jpg", data_directory)
    rng = np.random.default_rng(0)
    caption_rows = [{"text": "".join(rng.choice(list("AHOT"), rng.integers(4, 10)))} for _ in range(40)]
    return {
        "video-category": video_rows,
        "video-embedding": video_rows,
        "video-tags": [{"path": row["path"], "tags": [">".join(row["label"])]} for row in video_rows],
        "audio-category": audio_rows,
        "aesthetics": image_rows,
        "faces": [{"path": "portrait.jpg", "label": "柯林斯"}],
        "text-detection": caption_rows,
        "text-recognition": caption_rows,
    }


def create_table_rows(data_directory: Path) -> dict[str, Rows]:
    """Write items.jsonl and the graph files into data_directory, and return the rows of the table tasks."""
    plots = list(behaviour_tests.SUBJECTS.values())
    items = [
        {"id": str(index), "title": f"Film {index}", "plot": plots[index % 4], "tags": plots[index % 4].split()}
        for index in range(60)
    ]
    write_rows(data_directory / "items.jsonl", items)
    write_rows(data_directory / "new-items.jsonl", NEW_ITEMS)
    facts = [(f"film{index}", "directed_by", f"director{index % 4}") for index in range(60)]
    facts += [("捕鱼", "is_a", "钓鱼"), ("街机", "is_a", "游戏")]
    (data_directory / "facts.tsv").write_text(graph_tests.tsv(facts), encoding="utf-8")
    item_entities = [(str(index), f"film{index}") for index in range(60)]
    (data_directory / "films.tsv").write_text(graph_tests.tsv(item_entities), encoding="utf-8")

    pairs = np.argwhere(np.random.default_rng(0).random((60, 60)) < 0.4).tolist()
    events = simulate([Simulated(str(index), str(index % 4)) for index in range(60)], 60, 4, 10, 1_700_006_400)
    town_facts, citizen_facts = graph_tests.towns()
    return {
        "probe": behaviour_tests.videos(200, 0),
        "clicks": events.select("user_id", "item_id", pl.col("time").cast(int), "click", "like").to_dicts(),
        "rating": [
            {"user_id": user, "item_id": item, "rating": 2 + 2.5 * (user % 4 == item % 4)} for user, item in pairs
        ],
        "links": [{"head": head, "relation": name, "tail": tail} for head, name, tail in town_facts + citizen_facts],
    }


def select_prediction_rows(task: str, rows: Rows) -> Rows:
    """Return some training rows, and rows of other lengths or new items, which need the networks' dynamic axes."""
    selected_rows = rows[:: max(1, len(rows) // PREDICTION_ROW_COUNT)]
    for field in rows[0].keys() & {"title", "text", "comment"}:
        texts = [row[field] for row in rows]
        selected_rows += [rows[0] | {field: "。".join(texts[:count])} for count in (3, 12, 30)]
    if task in ("clicks", "rating"):
        selected_rows += [rows[0] | {"item_id": item["id"]} for item in NEW_ITEMS]
    return selected_rows


def create_data(data_directory: Path) -> None:
    data_directory.mkdir(parents=True)
    rows_by_task = create_text_rows() | create_media_rows(data_directory) | create_table_rows(data_directory)
    for task, rows in rows_by_task.items():
        write_rows(data_directory / f"{task}.train.jsonl", rows)
        write_rows(data_directory / f"{task}.predict.jsonl", select_prediction_rows(task, rows))

    # The OCR tasks train on text alone, and predict on images.
    background = np.full((64, 256, 3), 90, np.uint8)
    Image.fromarray(support.captioned(background, ("TOOTHHAT", 0.5, 0.5, 40))).save(data_directory / "line.png")
    frame = support.captioned(np.tile(background, (4, 2, 1)), ("TOOTHHAT", 0.5, 0.2, 34))
    Image.fromarray(frame).save(data_directory / "frame.png")
    write_rows(data_directory / "text-recognition.predict.jsonl", [{"path": "line.png"}])
    write_rows(data_directory / "text-detection.predict.jsonl", [{"path": "frame.png"}])


def create_tiny_encoder(encoder_directory: Path) -> None:
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=250037, hidden_size=16, num_hidden_layers=3, num_attention_heads=2, intermediate_size=16
    )
    BertModel(config).save_pretrained(encoder_directory)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(download(SENTENCES) / name, encoder_directory)


def train_model(root: Path, task: str, method: str) -> None:
    data_directory = root / "data"
    options: dict[str, Any] = {"method": method, "epochs": EPOCH_COUNTS.get(task), "target": TARGET_COLUMNS.get(task)}
    if method in FINE_TUNING_METHODS:
        options["encoder"] = str(root / "tiny-encoder")
    if method.startswith("tsn"):
        options |= {"encoder": RESNET_18, "epochs": 1}
    if task in ("clicks", "rating"):
        options["items"] = [data_directory / "items.jsonl"]
    if method in GRAPH_METHODS:
        options["graph"] = [data_directory / "facts.tsv", data_directory / "films.tsv"]
    training.train(task, data_directory / f"{task}.train.jsonl", root / "models" / f"{task}.{method}", **options)


def train_student(root: Path) -> None:
    teachers = [root / "models" / name for name in ("category.fasttext", "entities.lexicon", "tags.crf")]
    data_files = [root / "data" / f"{task}.train.jsonl" for task in ("category", "entities", "tags")]
    distil(root / "models" / "student", teachers, data_files, encoder=str(root / "tiny-encoder"), epochs=20)


def save_predictions(root: Path, name: str, task: str) -> None:
    model_directory = root / "models" / name
    item_files = [root / "data" / "new-items.jsonl"] if task in ("clicks", "rating") else []
    predictions = list(training.predict(model_directory, root / "data" / f"{task}.predict.jsonl", items=item_files))
    output_path = root / "predictions" / f"{name}.jsonl"
    output_path.parent.mkdir(parents=True, exist_ok=True)
    write_rows(output_path, predictions)


def create_workspace(root: Path) -> None:
    """Run the sample feed, and a video with a face and speech, with every optional stage on."""
    feed_directory = shutil.copytree(support.SAMPLE, root / "feed", dirs_exist_ok=True)
    [(_, samples)] = decoder().listen(SoundRequest(support.DATA / "spoken.ogg", 60, 60))
    portrait = np.array(Image.open(support.DATA / "portrait.jpg"))
    support.make_video(feed_directory / "videos" / "speaker.mp4", [portrait] * 45, sound=samples)
    write_rows(feed_directory / "speaker.jsonl", [{"id": "speaker", "video": "videos/speaker.mp4"}])

    home = root / "workspace"
    home.mkdir()
    (home / "settings.toml").write_text("speech_model = 'openai/whisper-tiny'\n")
    for name in PROMOTED_MODELS:
        support.cli("models", "add", root / "models" / name, "--promote", home=home)
    support.cli("run", feed_directory / "feed.jsonl", feed_directory / "speaker.jsonl", home=home)


def write_test_archive(root: Path) -> None:
    """Write reference-models.tar.xz, with the small models that the repository keeps and their prediction rows."""
    with tarfile.open(root / "reference-models.tar.xz", "w:xz") as archive:
        archive.add(root / "data" / "new-items.jsonl", "data/new-items.jsonl")
        names = [path.name for path in sorted((root / "models").iterdir()) if re.fullmatch(ARCHIVED_MODELS, path.name)]
        paths = {f"data/{name.partition('.')[0]}.predict.jsonl" for name in names}
        paths |= {f"models/{name}" for name in names} | {f"predictions/{name}.jsonl" for name in names}
        for path in sorted(paths):
            archive.add(root / path, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, help="a run that was interrupted continues in its directory")
    root = parser.parse_args().output_directory.absolute()
    os.environ["UNDERSTANDING_HOME"] = str(root / "empty-workspace")
    text_detection.CROPS_AN_EPOCH = 480  # the default takes minutes
    if not (root / "tiny-encoder").exists():
        create_data(root / "data")
        create_tiny_encoder(root / "tiny-encoder")

    for task, methods in training.METHODS.items():
        for method in methods:
            name = f"{task}.{method}"
            if not (root / "predictions" / f"{name}.jsonl").exists():
                start_time = time.monotonic()
                train_model(root, task, method)
                save_predictions(root, name, task)
                print(f"{name}: {time.monotonic() - start_time:.0f} s", flush=True)

    if not (root / "predictions" / "student").exists():
        train_student(root)
        for task in ("category", "entities", "tags"):
            save_predictions(root, f"student/{task}", task)
    if not (root / "workspace").exists():
        create_workspace(root)
    write_test_archive(root)


if __name__ == "__main__":
    main()
