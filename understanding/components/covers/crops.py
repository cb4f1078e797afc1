"""Compute the crops of a cover for each aspect ratio that feeds show."""

import io
import re
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from content_models.vision.cropping import Box, CropHints, Cropper
from content_models.vision.faces.detection import Face, detect_faces
from understanding.components.images.layout import select_subject_lines
from understanding.components.ocr.stage import OcrOutput, TextDetection
from understanding.profile import CropRatio
from understanding.video.decoder.messages import WatermarkRegion

ASPECT_RATIOS: dict[CropRatio, float] = {"16:9": 16 / 9, "4:3": 4 / 3, "1:1": 1, "3:4": 3 / 4}
ANALYSIS_MAX_SIDE = 720
"""At this size, the detector finds faces of a tenth of the longer side."""
FRAME_ANALYSIS_SIDE = 1024
"""A frame is scaled up or down to this, because the people in a video are often small."""
HEAD_MARGINS = (-0.15, -0.45, 0.15, 0.15)
"""From a detector's box to the whole head, relative to the box's side: left, top, right and bottom."""
FEATURE_MARGINS = (0.15, 0.15, -0.15, -0.1)
"""The same for the eyes and the mouth, which a crop keeps if the whole head does not fit."""
MIN_TEXT_SCORE = 0.8
CORNER_WIDTH = 0.35
CORNER_HEIGHT = 0.15
"""Text that lies wholly within a corner of this size is a logo or a signature."""
_COPYRIGHT_PATTERN = re.compile(r"©|copyright|版权|www\.", re.IGNORECASE)


def _get_box(region: TextDetection | WatermarkRegion) -> Box:
    return region.left, region.top, region.right, region.bottom


def _get_face_box(face: Face, margins: Box, image: np.ndarray) -> Box:
    height, width = image.shape[:2]
    edges = np.array([face.box.left(), face.box.top(), face.box.right(), face.box.bottom()])
    left, top, right, bottom = (edges + face.box.width() * np.array(margins)) / (width, height, width, height)
    return left, top, right, bottom


def _is_signature(line: TextDetection) -> bool:
    if _COPYRIGHT_PATTERN.search(line.text):
        return True
    return min(line.right, 1 - line.left) < CORNER_WIDTH and min(line.bottom, 1 - line.top) < CORNER_HEIGHT


def build_crop_hints(
    image: np.ndarray, faces: Sequence[Face], lines: Sequence[TextDetection], *, is_document: bool = False
) -> CropHints:
    """Return the hints for `image`. Account names and credits are watermarks, and so is a photo's corner text."""
    lines = [line for line in lines if line.score >= MIN_TEXT_SCORE and len(line.text) > 1]
    uncredited_lines = select_subject_lines(lines, image.shape[1] / image.shape[0], "document")
    text_lines = [line for line in uncredited_lines if is_document or not _is_signature(line)]
    return CropHints(
        faces=[_get_face_box(face, margins, image) for face in faces for margins in (HEAD_MARGINS, FEATURE_MARGINS)],
        texts=list(map(_get_box, text_lines)),
        watermarks=[_get_box(line) for line in lines if line not in text_lines],
        is_read_from_top=is_document,
    )


def compute_crops(image: np.ndarray, size: tuple[int, int], hints: CropHints) -> dict[CropRatio, list[int]]:
    """Return `Cover.crops` for an image of `size`, of which `image` may be a smaller copy."""
    cropper = Cropper(image, size, hints)
    return {name: cropper.find_crop(aspect_ratio) for name, aspect_ratio in ASPECT_RATIOS.items()}


def compute_frame_crops(
    jpeg: bytes, time_s: float, ocr_output: OcrOutput | None, watermark_regions: Sequence[WatermarkRegion]
) -> dict[CropRatio, list[int]]:
    """Return `Cover.crops` for the rendered frame at `time_s`, with the text of the nearest frame that was read."""
    frame = Image.open(io.BytesIO(jpeg))
    image = np.array(ImageOps.contain(frame, (FRAME_ANALYSIS_SIDE, FRAME_ANALYSIS_SIDE), Image.Resampling.BILINEAR))
    lines = min(ocr_output.frames, key=lambda sample: abs(sample.time_s - time_s)).lines if ocr_output else []
    hints = build_crop_hints(image, detect_faces(image), lines)
    inpainted_boxes = [_get_box(region) for region in watermark_regions if region.start_s <= time_s <= region.end_s]
    return compute_crops(image, frame.size, hints._replace(watermarks=[*hints.watermarks, *inpainted_boxes]))
