"""Train each network of the face chain on 28 people of `lfw-identities`, and score it beside dlib on other people.

The photos have no boxes or landmarks. dlib labels each unchanged photo, and the labels are transformed with the photo,
so dlib is right on the unchanged photos by definition.
"""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from content_models.vision.faces.chain import FaceChain, FaceModels
from content_models.vision.faces.geometry import FaceLabels, build_transform, draw_image
from harness import Row, create_parser, create_work_directory, load_media_rows, write_jsonl
from understanding.image.loading import load_image
from understanding.learning import training

TRAINING_PERSON_COUNT = 28
BACKGROUND_COUNT = 80
"""The number of photos of `oasis-beauty` without people that the detector is also trained on."""
FRAME_COUNT = 40
FRAME_SHAPE = (288, 512, 3)
# Each is the scale and the rotation, in degrees, of a photo in its frame. A face is about 110 pixels wide at scale 1.
CONDITIONS = {"unchanged": (1, 0), "tilted": (1, 35), "small": (0.35, 0)}
EPOCHS_BY_TASK = {"face-detection": 8, "face-landmarks": 1, "face-embedding": 2, "face-quality": None}


def split_photos(data_directory: Path) -> tuple[list[Row], list[Row], list[Row]]:
    """Return the rows of the training people, of the other people with several photos, and of those with one."""
    rows = [
        {"path": str(row["video"].absolute()), "label": row["id"].rpartition("_")[0], "known": row["known"]}
        for row in load_media_rows(data_directory, "lfw-identities")
    ]
    training_names = sorted({row["label"] for row in rows if row["known"]})[:TRAINING_PERSON_COUNT]
    return (
        [row for row in rows if row["label"] in training_names],
        [row for row in rows if row["known"] and row["label"] not in training_names],
        [row for row in rows if not row["known"]],
    )


def list_backgrounds(data_directory: Path, split: str) -> list[Row]:
    """Return rows for photos that are not of people."""
    rows = [row for row in load_media_rows(data_directory, "oasis-beauty", split) if row["category"] != "Person"]
    return [{"path": str(row["video"].absolute())} for row in rows[:: max(1, len(rows) // BACKGROUND_COUNT)]]


def write_frames(photo_rows: list[Row], background_rows: list[Row], condition: str, work_directory: Path) -> Path:
    """Draw each photo on a background under `condition`, and return the file that lists the frames and their faces."""
    rows_path = work_directory / f"{condition}.jsonl"
    if rows_path.exists():
        return rows_path
    teacher = FaceChain("", FaceModels())
    scale, degrees = CONDITIONS[condition]
    rng = np.random.default_rng(0)
    rows = []
    for index, photo_row in enumerate(photo_rows[:FRAME_COUNT]):
        photo = load_image(photo_row["path"])
        boxes = np.reshape([face.edges for face in teacher.detect_faces(photo)], (-1, 4))
        landmarks = np.reshape([teacher.refiner.predict_landmarks(photo, box) for box in boxes], (-1, 5, 2))
        position = rng.uniform(0.4, 0.6, 2) * FRAME_SHAPE[1::-1]
        transform = build_transform(np.full(2, len(photo) / 2), position, scale, degrees * (-1) ** index)
        background = load_image(background_rows[index % len(background_rows)]["path"])
        frame_path = work_directory / f"{condition}-{index}.jpg"
        Image.fromarray(draw_image(cv2.resize(background, FRAME_SHAPE[1::-1]), photo, transform)).save(frame_path)
        labels = FaceLabels(boxes, landmarks).apply_transform(transform)
        faces = [{"box": box.tolist(), "landmarks": points.tolist()} for box, points in zip(*labels, strict=True)]
        rows.append({"path": frame_path.name, "faces": faces})
    return write_jsonl(rows_path, rows)


def write_degraded_photos(photo_rows: list[Row], work_directory: Path) -> Path:
    """Give the photos random motion blur and JPEG compression, neither of which C-FAN is trained on."""
    rng = np.random.default_rng(0)
    rows = []
    for index, row in enumerate(photo_rows):
        path = work_directory / f"degraded-{index}.jpg"
        blurred_photo = cv2.blur(load_image(row["path"]), (int(rng.integers(1, 14)), 1))
        Image.fromarray(blurred_photo).save(path, quality=int(rng.choice([8, 15, 40, 90])))
        rows.append(row | {"path": path.name})
    return write_jsonl(work_directory / "degraded.jsonl", rows)


def iter_evaluation_files(task: str, data_directory: Path, work_directory: Path) -> Iterator[Path]:
    """Yield the files that `task` is scored on."""
    _, held_out_rows, stranger_rows = split_photos(data_directory)
    if task in ("face-detection", "face-landmarks"):
        for condition in CONDITIONS:
            yield write_frames(stranger_rows, list_backgrounds(data_directory, "dev"), condition, work_directory)
        return
    yield write_jsonl(work_directory / "held-out.jsonl", held_out_rows)
    if task == "face-quality":
        yield write_degraded_photos(held_out_rows, work_directory)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--task", choices=list(EPOCHS_BY_TASK), action="append")
    parser.add_argument("--work", type=Path, help="the directory for the trained models, which a later run reuses")
    options = parser.parse_args()
    work_directory = create_work_directory(options.work)
    os.environ["UNDERSTANDING_HOME"] = str(work_directory / "home")

    for task in options.task or EPOCHS_BY_TASK:
        model_directory = work_directory / task
        if not (model_directory / "config.json").exists():
            rows, *_ = split_photos(options.data_directory)
            if task == "face-detection":
                rows += list_backgrounds(options.data_directory, "train")
            start_time = time.process_time()
            data_path = write_jsonl(work_directory / f"{task}.jsonl", rows)
            training.train(task, data_path, model_directory, epochs=EPOCHS_BY_TASK[task])
            print(f"{task}: trained in {time.process_time() - start_time:.0f} s of CPU time", flush=True)
        for path in iter_evaluation_files(task, options.data_directory, work_directory):
            comparison = training.compare(model_directory, path).comparison
            default_metrics = comparison.active and comparison.active.metrics
            print(
                f"| {task} | {path.stem} | {json.dumps(comparison.metrics)} | {json.dumps(default_metrics)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
