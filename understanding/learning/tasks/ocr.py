"""Defines the OCR tasks. A row has the `path` of a labelled image, or only a `text`, which is rendered as a caption.

PP-OCR labels a row that has the `path` of a picture or a video and no label. Such a row is trained on, but not scored.
The `title` of a row's item is the text to render, and is empty if the row has a file.
"""

import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from content_models.model_directory import ModelDirectory
from content_models.ocr.geometry import compute_iou, resize_to_height
from content_models.ocr.loading import load_detector, load_recogniser
from content_models.ocr.rendering import TextRenderer, render_background
from content_models.training.options import TrainingOptions
from understanding.components.screen_text.watermark import normalise_ocr_text
from understanding.errors import ItemError, UserError
from understanding.image.loading import load_image
from understanding.item import Item
from understanding.learning.item_task import Examples
from understanding.learning.tasks.media_file import (
    MediaFileTask,
    Predictor,
    get_media_path,
    load_media_files,
    prefix_item_errors,
)
from understanding.pipeline.task import Example, Metrics, Row, Split
from understanding.settings import load_settings
from understanding.tables.cells import decode_list_literal, parse_text

EFFICIENTNET_METHOD = "attention-efficientnet"
UNLABELLED_KEY = "is_unlabelled"
"""The key in an item's `extra` that marks a row for PP-OCR to label."""
MAX_TEXT_LENGTH = 200
FRAME_SHAPE = (360, 640)
"""The height and width of a rendered frame."""
MAX_REPORTED_GLYPHS = 20
MIN_MATCH_IOU = 0.5
"""The intersection over union at which a predicted box matches a labelled one."""


class TextBox(NamedTuple):
    """The outline of one line of text. An ignored box counts neither as a miss nor as a false detection."""

    corners: np.ndarray
    is_ignored: bool = False


def _create_renderer() -> TextRenderer:
    return TextRenderer(load_settings().fonts)


def _load_bgr_image(item: Item) -> np.ndarray:
    return np.ascontiguousarray(load_image(get_media_path(item))[..., ::-1])


def _load_training_image(item: Item) -> np.ndarray:
    with prefix_item_errors(item):
        return _load_bgr_image(item)


def _create_rng(item: Item) -> np.random.Generator:
    """Return a generator that is seeded by the text, so that a row is rendered identically in every evaluation."""
    return np.random.default_rng(zlib.crc32(item.title.encode()))


def _render_frame(item: Item, renderer: TextRenderer) -> tuple[np.ndarray, list]:
    rng = _create_rng(item)
    return renderer.render_frame(render_background(*FRAME_SHAPE, rng), [item.title], rng)


def _parse_line(value: Any) -> str:
    return " ".join(parse_text(value).split())


def _is_unlabelled(item: Item) -> bool:
    return UNLABELLED_KEY in item.extra


class _OcrTask[Label](MediaFileTask[Label]):
    """A task whose rows are images, or texts that the configured fonts can render."""

    min_row_count = 1
    fits_with_held_out = False

    def read_item(self, fields: Row, row: Row) -> Row:
        text = "" if row.get("path") else _parse_line(row.get("text"))
        if not text:
            label = row.get(self.label_column)
            is_unlabelled = label is None or (isinstance(label, str) and not label.strip())
            return super().read_item(fields, row) | ({"extra": {UNLABELLED_KEY: True}} if is_unlabelled else {})
        if len(text) > MAX_TEXT_LENGTH:
            raise UserError(f"its text is longer than {MAX_TEXT_LENGTH} characters; put one line in each row")
        return {"title": text}

    def is_label_required(self, item: Item) -> bool:
        return not _is_unlabelled(item)

    def split_for_trial(self, examples: Examples[Label], options: TrainingOptions) -> Split[Examples[Label]] | None:
        """Skip the trial model if there is no row to score it on."""
        if all(_is_unlabelled(example.item) for example in examples):
            return None
        return super().split_for_trial(examples, options)

    def validate_examples(self, examples: Examples[Label], method: str) -> None:
        _validate_glyphs(examples)

    def prepare_evaluation_examples(self, examples: Examples[Label], model: ModelDirectory) -> Examples[Label]:
        _validate_glyphs(examples)
        return [example for example in examples if not _is_unlabelled(example.item)]


def _validate_glyphs(examples: Examples) -> None:
    characters = sorted({character for example in examples for character in example.item.title})
    try:
        missing_glyphs = _create_renderer().find_missing_glyphs(characters)
    except OSError as error:
        raise UserError(f"a file in the setting `fonts` is not a font ({error})") from None
    if missing_glyphs:
        glyphs = "".join(missing_glyphs[:MAX_REPORTED_GLYPHS])
        raise UserError(f"{glyphs!r} cannot be drawn; every font in the setting `fonts` must have these characters")


class RecognitionTask(_OcrTask[str]):
    """Recognises the text in an image of one line."""

    name = "text-recognition"
    methods = ("attention", EFFICIENTNET_METHOD)
    label_column = "text"

    def read_label(self, value: Any, item: Item) -> str:
        text = _parse_line(value)
        if not text:
            raise UserError("its text is empty")
        return text

    def fit_model(
        self,
        examples: Examples[str],
        validation_examples: Examples[str],
        options: TrainingOptions,
        output_directory: Path,
    ) -> ModelDirectory:
        from content_models.ocr.attention.lines import LabelledCrop
        from content_models.ocr.attention.training import train_recogniser
        from content_models.ocr.attention.transfer_training import train_transfer_recogniser
        from understanding.learning.tasks.ocr_teacher import iter_teacher_crops

        rows = [
            example.item.title or LabelledCrop(partial(_load_training_image, example.item), example.label)
            for example in examples
            if not _is_unlabelled(example.item)
        ]
        if unlabelled_examples := [example for example in examples if _is_unlabelled(example.item)]:
            rows += iter_teacher_crops(unlabelled_examples)
        if not rows:
            raise ItemError("no row has a `text`, and PP-OCR read no line in the files")
        config = {"task": self.name}
        if options.method == EFFICIENTNET_METHOD:
            return train_recogniser(rows, _create_renderer(), config, options, output_directory)
        weights = load_settings().ocr_weights
        return train_transfer_recogniser(rows, _create_renderer(), weights, config, options, output_directory)

    def load_predictor(self, model: ModelDirectory) -> Predictor:
        recognise_line = load_recogniser(model, load_settings().ocr_weights)
        renderer = _create_renderer()

        def predict_item(item: Item) -> Row:
            image = renderer.render_line(item.title, _create_rng(item))[0] if item.title else _load_bgr_image(item)
            text, score = recognise_line(resize_to_height(np.ascontiguousarray(image)))
            return {"text": text, "score": round(score, 3)}

        return predict_item

    def compute_metrics(self, labels: Sequence[str], predictions: Sequence[Row]) -> Metrics:
        """Return line accuracy and edit similarity, ignoring spaces, letter case and full-width forms."""
        text_pairs = [
            (normalise_ocr_text(label), normalise_ocr_text(prediction["text"]))
            for label, prediction in zip(labels, predictions, strict=True)
        ]
        return {
            "accuracy": mean(expected == predicted for expected, predicted in text_pairs),
            "similarity": mean(Levenshtein.normalized_similarity(*text_pair) for text_pair in text_pairs),
        }


class DetectionTask(_OcrTask[list[TextBox]]):
    """Locates the lines of text in an image."""

    name = "text-detection"
    methods = ("psenet",)
    label_column = "boxes"

    def is_label_required(self, item: Item) -> bool:
        return not item.title and super().is_label_required(item)

    def read_label(self, value: Any, item: Item) -> list[TextBox]:
        message = "its boxes must be a list of objects, each with three or more `points` as [x, y]"
        try:
            boxes = [
                TextBox(np.array(box["points"], np.float32).reshape(-1, 2), bool(box.get("ignore")))
                for box in decode_list_literal(value)
            ]
        except KeyError, TypeError, ValueError:
            raise UserError(message) from None
        if not all(len(box.corners) >= 3 and np.isfinite(box.corners).all() for box in boxes):
            raise UserError(message)
        return boxes

    def fit_model(
        self,
        examples: Examples[list[TextBox]],
        validation_examples: Examples[list[TextBox]],
        options: TrainingOptions,
        output_directory: Path,
    ) -> ModelDirectory:
        from content_models.ocr.psenet.crops import CropSampler, LabelledImage
        from content_models.ocr.psenet.training import train_detector
        from understanding.learning.tasks.ocr_teacher import iter_teacher_images

        def iter_images() -> Iterator[LabelledImage]:
            labelled_examples = [example for example in examples if self.is_label_required(example.item)]
            for image, example in load_media_files(labelled_examples, _load_bgr_image):
                text_boxes = [box.corners for box in example.label if not box.is_ignored]
                yield LabelledImage(image, text_boxes, [box.corners for box in example.label if box.is_ignored])
            if unlabelled_examples := [example for example in examples if _is_unlabelled(example.item)]:
                yield from iter_teacher_images(unlabelled_examples)

        texts = [example.item.title for example in examples if example.item.title]
        sampler = CropSampler(iter_images(), texts, _create_renderer())
        if not texts and not sampler.box_count:
            raise ItemError("no row lists a box, and PP-OCR detected no text in a row without `boxes`")
        return train_detector(sampler, load_settings().ocr_weights, {"task": self.name}, options, output_directory)

    def prepare_evaluation_examples(
        self, examples: Examples[list[TextBox]], model: ModelDirectory
    ) -> Examples[list[TextBox]]:
        """Label each text-only row with the boxes of its rendered frame."""
        examples = super().prepare_evaluation_examples(examples, model)
        renderer = _create_renderer()

        def label_rendered_frame(item: Item) -> Example[list[TextBox]]:
            _, rendered_lines = _render_frame(item, renderer)
            return Example(item, [TextBox(corners) for corners, _ in rendered_lines])

        return [label_rendered_frame(example.item) if example.item.title else example for example in examples]

    def load_predictor(self, model: ModelDirectory) -> Predictor:
        detect_lines = load_detector(model, load_settings().ocr_weights)
        renderer = _create_renderer()

        def predict_item(item: Item) -> Row:
            image = _render_frame(item, renderer)[0] if item.title else _load_bgr_image(item)
            return {"boxes": [{"points": box.astype(float).round(1).tolist()} for box in detect_lines(np.array(image))]}

        return predict_item

    def compute_metrics(self, labels: Sequence[list[TextBox]], predictions: Sequence[Row]) -> Metrics:
        """Return F1, precision and recall. Each labelled box matches at most one predicted box, at `MIN_MATCH_IOU`."""
        match_count = 0
        expected_count = 0
        false_detection_count = 0
        for boxes, prediction in zip(labels, predictions, strict=True):
            unmatched_boxes = [np.array(box["points"]) for box in prediction["boxes"]]
            for box in sorted(boxes, key=lambda box: box.is_ignored):
                is_matched = _remove_matching_box(unmatched_boxes, box.corners)
                if not box.is_ignored:
                    expected_count += 1
                    match_count += is_matched
            false_detection_count += len(unmatched_boxes)
        predicted_count = match_count + false_detection_count
        return {
            "f1": 2 * match_count / max(1, expected_count + predicted_count),
            "precision": match_count / max(1, predicted_count),
            "recall": match_count / max(1, expected_count),
        }


def _remove_matching_box(predicted_boxes: list[np.ndarray], corners: np.ndarray) -> bool:
    """Remove the first of `predicted_boxes` that matches `corners`, and return whether there was one."""
    for index, predicted_box in enumerate(predicted_boxes):
        if compute_iou(predicted_box, corners) >= MIN_MATCH_IOU:
            del predicted_boxes[index]
            return True
    return False
