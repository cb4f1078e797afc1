"""Defines the `face-detection` and `face-landmarks` tasks.

A row has the `path` of a photo or a video, and a photo may list its `faces`. dlib labels the other rows. An item's
`extra` has the row's `faces` cell. Labels and predictions are in pixels of the full-size photo.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.text.metrics import compute_precision_recall_f1
from content_models.training.options import TrainingOptions
from content_models.vision.faces.augmentation import CompressedImage, LabelledImage
from content_models.vision.faces.chain import MAX_IMAGE_SIDE, FaceChain
from content_models.vision.faces.geometry import LANDMARK_COUNT, FaceLabels, compute_iou_matrix, get_box_sizes
from understanding.components.faces.loading import DETECTION_TASK, LANDMARKS_TASK, load_face_chain
from understanding.errors import ItemError, UserError
from understanding.feed.file_formats import VIDEO_FORMATS
from understanding.image.loading import decode_image
from understanding.item import Item
from understanding.learning.item_task import Examples
from understanding.learning.tasks.face_models import load_active_chain
from understanding.learning.tasks.media_file import (
    MediaFileTask,
    Predictor,
    get_media_path,
    is_video,
    load_media_files,
    load_video_frames,
)
from understanding.pipeline.task import Example, Metrics, Row
from understanding.settings import load_settings
from understanding.tables.cells import decode_list_literal

MAX_FRAMES_PER_VIDEO = 8
MIN_MATCH_IOU = 0.5
LANDMARK_FAILURE_ERROR = 0.05
"""The mean landmark distance, as a fraction of the box's side, above which an alignment counts as failed."""


class _ScaledImage(NamedTuple):
    pixels: np.ndarray
    scale: float = 1
    """The size of `pixels` relative to the file's."""


def _load_images(item: Item) -> list[_ScaledImage]:
    """Return the photo of `item`, or evenly spaced frames of its video."""
    if is_video(item):
        return [_ScaledImage(frame) for frame in load_video_frames(item, MAX_FRAMES_PER_VIDEO, MAX_IMAGE_SIDE)]
    try:
        image = decode_image(get_media_path(item), MAX_IMAGE_SIDE)
    except ItemError as error:
        raise ItemError(f"it {error}") from None
    return [_ScaledImage(image.pixels, max(image.pixels.shape[:2]) / max(image.width, image.height))]


def _load_middle_image(item: Item) -> _ScaledImage:
    images = _load_images(item)
    return images[len(images) // 2]


def _scale_labels(labels: FaceLabels, scale: float) -> FaceLabels:
    return FaceLabels(labels.boxes * scale, labels.landmarks * scale)


def _parse_faces(value: Any) -> FaceLabels:
    message = (
        "its `faces` must be a list of objects, each with a `box` as [left, top, right, bottom], and optionally "
        f"{LANDMARK_COUNT} `landmarks` as [x, y]"
    )
    faces = decode_list_literal(value)
    missing_landmarks = np.full((LANDMARK_COUNT, 2), np.nan)
    try:
        boxes = np.array([face["box"] for face in faces], float).reshape(len(faces), 4)
        landmarks = np.array([face.get("landmarks") or missing_landmarks for face in faces], float)
        labels = FaceLabels(boxes, landmarks.reshape(len(faces), LANDMARK_COUNT, 2))
    except KeyError, IndexError, TypeError, ValueError:
        raise UserError(message) from None
    is_finite = np.isfinite(boxes).all() and np.isfinite(labels.landmarks[labels.has_landmarks]).all()
    if not is_finite or (get_box_sizes(boxes) <= 0).any():
        raise UserError(message)
    return labels


def _locate_faces(chain: FaceChain, image: _ScaledImage, boxes: np.ndarray | None = None) -> FaceLabels:
    """Return the landmarks that `chain` predicts in each of `boxes`, or in each box that it detects."""
    if boxes is None:
        boxes = np.reshape([face.edges for face in chain.detect_faces(image.pixels)], (-1, 4)) / image.scale
    landmarks = [chain.refiner.predict_landmarks(image.pixels, box * image.scale) for box in boxes]
    return FaceLabels(boxes, np.reshape(landmarks, (-1, LANDMARK_COUNT, 2)) / image.scale)


def _load_teacher() -> FaceChain:
    return load_face_chain(load_settings().face_weights, {})


def _iter_training_images(examples: Examples[FaceLabels | None]) -> Iterator[LabelledImage]:
    teacher = _load_teacher()
    for images, example in load_media_files(examples, _load_images):
        for image in images:
            labels = example.label or _locate_faces(teacher, image)
            yield LabelledImage(CompressedImage(image.pixels), _scale_labels(labels, image.scale))


def _round_pixels(coordinates: np.ndarray) -> list:
    return coordinates.astype(float).round(1).tolist()


class _FaceLocationTask(MediaFileTask[Any]):
    """A task whose label is `FaceLabels`, or None until dlib has labelled the row."""

    label_column = "faces"
    min_row_count = 1
    holds_out_rows = False
    fits_with_held_out = False
    predicts_without_model = True

    def read_item(self, fields: Row, row: Row) -> Row:
        item_fields = super().read_item(fields, row)
        if row.get("faces") in (None, ""):
            return item_fields
        if row["path"].suffix.lower() in VIDEO_FORMATS:
            raise UserError("it has `faces`, but its `path` is a video; only a photo can list its faces")
        return item_fields | {"extra": {"faces": row["faces"]}}

    def is_label_required(self, item: Item) -> bool:
        return "faces" in item.extra

    def read_label(self, value: Any, item: Item) -> FaceLabels:
        return _parse_faces(value)

    def validate_examples(self, examples: Examples[FaceLabels | None], method: str) -> None:
        """Accept any rows. Whether they have faces is known only after dlib has labelled them."""

    def prepare_evaluation_examples(
        self, examples: Examples[FaceLabels | None], model: ModelDirectory
    ) -> Examples[FaceLabels]:
        """Label the rows that have no `faces` with dlib's faces, in the middle frame if the row is a video."""
        teacher = _load_teacher()
        unlabelled_examples = [example for example in examples if example.label is None]
        teacher_labels = (
            _locate_faces(teacher, image) for image, _ in load_media_files(unlabelled_examples, _load_middle_image)
        )
        labelled_examples = []
        for example in examples:
            labels = example.label or next(teacher_labels)
            faces = [{"box": box} for box in labels.boxes.tolist()]
            labelled_examples.append(Example(example.item.model_copy(update={"extra": {"faces": faces}}), labels))
        return labelled_examples


class FaceDetectionTask(_FaceLocationTask):
    """Locates the faces in an image."""

    name = DETECTION_TASK
    methods = ("retinaface",)

    def fit_model(
        self, examples: Examples, validation_examples: Examples, options: TrainingOptions, output_directory: Path
    ) -> ModelDirectory:
        from content_models.vision.faces.retinaface.training import train_retinaface

        images = list(_iter_training_images(examples))
        if not any(len(image.labels.boxes) for image in images):
            raise ItemError("no row lists a face, and dlib detected none")
        return train_retinaface(images, {"task": self.name}, options, output_directory)

    def load_predictor(self, model: ModelDirectory) -> Predictor:
        chain = load_active_chain(model)

        def predict_item(item: Item) -> Row:
            image = _load_middle_image(item)
            faces = []
            for face in chain.detect_faces(image.pixels):
                prediction = {"box": _round_pixels(face.edges / image.scale), "score": round(face.confidence, 3)}
                if face.landmarks is not None:
                    prediction["landmarks"] = _round_pixels(face.landmarks / image.scale)
                faces.append(prediction)
            return {"faces": faces}

        return predict_item

    def compute_metrics(self, labels: Sequence[FaceLabels], predictions: Sequence[Row]) -> Metrics:
        """Return F1, precision and recall. Each labelled box matches at most one predicted box, at `MIN_MATCH_IOU`."""
        from scipy.optimize import linear_sum_assignment

        label_sets = []
        for face_labels, prediction in zip(labels, predictions, strict=True):
            predicted_boxes = np.reshape([face["box"] for face in prediction["faces"]], (-1, 4))
            is_match = compute_iou_matrix(face_labels.boxes, predicted_boxes) >= MIN_MATCH_IOU
            match_count = is_match[linear_sum_assignment(is_match, maximize=True)].sum()
            # Only the matched boxes share an id, since the ids of false detections are negative.
            predicted_ids = set(range(match_count - len(predicted_boxes), match_count))
            label_sets.append((set(range(len(face_labels.boxes))), predicted_ids))
        return compute_precision_recall_f1(label_sets)


class FaceLandmarksTask(_FaceLocationTask):
    """Locates five landmarks in each of a row's boxes, or in each detected box if the row has no `faces`."""

    name = LANDMARKS_TASK
    methods = ("mobilenetv2-se",)

    def fit_model(
        self, examples: Examples, validation_examples: Examples, options: TrainingOptions, output_directory: Path
    ) -> ModelDirectory:
        from content_models.vision.faces.landmarks.training import train_landmarks

        images = [image for image in _iter_training_images(examples) if image.labels.has_landmarks.any()]
        if not images:
            raise ItemError("no row lists a face with `landmarks`, and dlib detected no face in a row without `faces`")
        return train_landmarks(images, {"task": self.name}, options, output_directory)

    def load_predictor(self, model: ModelDirectory) -> Predictor:
        chain = load_active_chain(model)

        def predict_item(item: Item) -> Row:
            try:
                boxes = _parse_faces(item.extra["faces"]).boxes if "faces" in item.extra else None
            except UserError as error:
                raise ItemError(str(error)) from None
            faces = zip(*map(_round_pixels, _locate_faces(chain, _load_middle_image(item), boxes)), strict=True)
            return {"faces": [{"box": box, "landmarks": landmarks} for box, landmarks in faces]}

        return predict_item

    def compute_metrics(self, labels: Sequence[FaceLabels], predictions: Sequence[Row]) -> Metrics:
        """Return the mean landmark distance as a fraction of the box's side, and the fraction of failed faces."""
        errors = []
        for face_labels, prediction in zip(labels, predictions, strict=True):
            for index in np.flatnonzero(face_labels.has_landmarks):
                offsets = face_labels.landmarks[index] - prediction["faces"][index]["landmarks"]
                box_side = get_box_sizes(face_labels.boxes[index]).mean()
                errors.append(float(np.linalg.norm(offsets, axis=1).mean() / box_side))
        if not errors:
            raise UserError("no row has a face with landmarks")
        return {"landmark_mae": mean(errors), "failure_rate": mean(error > LANDMARK_FAILURE_ERROR for error in errors)}
