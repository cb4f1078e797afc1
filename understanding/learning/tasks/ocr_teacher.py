"""Label the pictures and videos of an OCR training file with PP-OCR."""

import logging
from collections.abc import Iterator

import numpy as np

from content_models.ocr.attention.lines import LabelledCrop
from content_models.ocr.geometry import crop_line, measure_box
from content_models.ocr.ppocr import PpDetector, load_pp_recogniser
from content_models.ocr.psenet.crops import LabelledImage
from content_models.vision.faces.augmentation import CompressedImage
from understanding.image.loading import load_image
from understanding.image.tiled_ocr import detect_lines, read_lines
from understanding.item import Item
from understanding.learning.item_task import Examples
from understanding.learning.tasks.media_file import get_media_path, is_video, load_media_files, load_video_frames
from understanding.settings import load_settings

log = logging.getLogger(__name__)

MAX_FRAMES_PER_VIDEO = 8
MAX_FRAME_SIDE = 1280
MIN_LINE_SCORE = 0.95
"""A line that PP-OCR reads with a lower score is not trained on."""
BOX_MARGIN = 0.15
"""The margin that is trimmed from each side of PP-OCR's boxes, as a fraction of their thickness. It is their median
excess over the labelled boxes of MTWI's training images."""


def _load_bgr_images(item: Item) -> list[np.ndarray]:
    if is_video(item):
        images = load_video_frames(item, MAX_FRAMES_PER_VIDEO, MAX_FRAME_SIDE)
    else:
        images = [load_image(get_media_path(item))]
    return [np.ascontiguousarray(image[..., ::-1]) for image in images]


def trim_box(corners: np.ndarray) -> np.ndarray:
    """Move each side of the box `corners` [4, 2] inwards by BOX_MARGIN, to fit its text as a labelled box does."""
    size = measure_box(corners)
    horizontal_offset, vertical_offset = (corners[[1, 3]] - corners[0]) / size[:, None] * BOX_MARGIN * size.min()
    return corners + np.outer([1, -1, -1, 1], horizontal_offset) + np.outer([1, 1, -1, -1], vertical_offset)


def iter_teacher_images(examples: Examples) -> Iterator[LabelledImage]:
    """Yield the picture or the frames of each of `examples`, with the boxes that PP-OCR detects."""
    log.info("%s rows have no `boxes`, so PP-OCR labels them", f"{len(examples):,}")
    detector = PpDetector(load_settings().ocr_weights)
    for images, _ in load_media_files(examples, _load_bgr_images):
        for image in images:
            yield LabelledImage(image, [trim_box(corners) for corners in detect_lines(image, detector)])


def iter_teacher_crops(examples: Examples) -> Iterator[LabelledCrop]:
    """Yield the lines that PP-OCR reads with at least MIN_LINE_SCORE in `examples`, each text once per file."""
    log.info("%s rows have no `text`, so PP-OCR labels them", f"{len(examples):,}")
    weights = load_settings().ocr_weights
    detector = PpDetector(weights)
    recogniser = load_pp_recogniser(weights)
    for images, _ in load_media_files(examples, _load_bgr_images):
        crops_by_text = {
            line.text: crop_line(image, line.corners)
            for image in images
            for line in read_lines(image, detector, recogniser)
            if line.text and line.score >= MIN_LINE_SCORE
        }
        for text, crop in crops_by_text.items():
            yield LabelledCrop(CompressedImage(crop).decode_pixels, text)
