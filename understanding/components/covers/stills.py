"""Describe an item's pictures and its supplied cover as cover candidates."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from content_models.vision.faces.detection import detect_faces
from content_models.vision.image_text import siglip
from content_models.vision.quality import ImageQuality, measure_quality
from understanding.components.covers.crops import ANALYSIS_MAX_SIDE, build_crop_hints, compute_crops
from understanding.components.frames.stage import BUFFER_MAX_SIDE, KeyFrame, compute_relative_quality
from understanding.components.images.output import ImageAnalysis
from understanding.errors import ItemError
from understanding.image.loading import decode_image, resize_for_siglip
from understanding.profile import CropRatio

MAX_QUALITY_RATIO = 1.25
"""A still is credited for quality measures up to this multiple of the reference quality."""
TYPICAL_PHOTO_QUALITY = ImageQuality(sharpness=12, brightness=140, contrast=35, colourfulness=25)
"""The reference for an article's pictures."""
DOCUMENT_QUALITY_FACTOR = 0.15
"""A page of text is sharp and bright, and yet a worse cover than a fair photo."""


class Still(NamedTuple):
    """A candidate that is a file of its own."""

    frame: KeyFrame
    """Its `quality` is 0 if it is blank."""
    crops: dict[CropRatio, list[int]]


def load_still(path: Path, reference: ImageQuality, analysis: ImageAnalysis | None = None) -> Still | None:
    """Measure the image at `path` against `reference`, reusing any `analysis` of it. Return None if it is damaged."""
    try:
        decoded = decode_image(path, ANALYSIS_MAX_SIDE)
    except ItemError:
        return None
    image = decoded.pixels
    # Sharpness depends on the scale, so it is measured at that of a video's frames.
    scale = min(1, BUFFER_MAX_SIDE / max(image.shape))
    small_size = (max(1, round(scale * image.shape[1])), max(1, round(scale * image.shape[0])))
    measures = measure_quality(cv2.resize(image, small_size, interpolation=cv2.INTER_AREA))
    quality = (
        0 if measures.is_blank else float(compute_relative_quality(np.array(measures), 0, reference, MAX_QUALITY_RATIO))
    )
    quality *= min(1, max(image.shape) / BUFFER_MAX_SIDE)
    is_document = analysis is not None and analysis.role == "document"
    if is_document:
        quality *= DOCUMENT_QUALITY_FACTOR

    faces = [] if is_document else detect_faces(image)
    face_score = max((face.compute_prominence(image.shape) for face in faces), default=0)
    vector = analysis.vector if analysis else None
    if vector is None:
        [vector] = siglip.embed_images([resize_for_siglip(image)])
    hints = build_crop_hints(image, faces, analysis.lines if analysis else [], is_document=is_document)
    return Still(
        KeyFrame(time_s=0, share=1, quality=quality, face=face_score, vector=vector),
        compute_crops(image, (decoded.width, decoded.height), hints),
    )
