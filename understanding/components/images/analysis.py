"""Analyse one decoded picture: its QR codes, its text, its embedding and its role."""

from functools import cache

import cv2
import numpy as np

from content_models.ocr.geometry import Detector, Recogniser
from content_models.vectors import l2_normalize
from content_models.vision.image_text import siglip
from understanding.components.images.output import ImageAnalysis
from understanding.components.images.roles import ImageFeatures, assign_role, find_role_by_size, is_plain_outside_text
from understanding.components.ocr.stage import TextDetection
from understanding.image.background import create_grey_thumbnail
from understanding.image.loading import DecodedImage, resize_for_siglip
from understanding.image.qr_codes import find_qr_codes
from understanding.image.tiled_ocr import TextLine, read_lines
from understanding.profile import CONTENT_IMAGE_ROLES

MIN_LINE_SCORE = 0.8
MIN_SHORT_LINE_SCORE = 0.95
"""For a line of up to MAX_SHORT_LINE_LENGTH characters, because OCR misreads texture as a few letters."""
MAX_SHORT_LINE_LENGTH = 3
POSITION_DIGITS = 5
MAX_EMBEDDED_ASPECT_RATIO = 2.5
"""A taller picture is embedded as the mean of square crops, because it is unrecognisable when squeezed."""
MAX_CROP_COUNT = 3
MAX_PHOTO_LINE_COUNT = 10
"""A picture with more lines is embedded by its first crop alone, because the rest is text."""


def _is_legible(line: TextLine) -> bool:
    min_score = MIN_LINE_SCORE if len(line.text) > MAX_SHORT_LINE_LENGTH else MIN_SHORT_LINE_SCORE
    return line.score >= min_score and any(map(str.isalnum, line.text))


def _read_text(pixels: np.ndarray, detector: Detector, recogniser: Recogniser) -> list[TextDetection]:
    height, width = pixels.shape[:2]
    lines = read_lines(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), detector, recogniser)
    return [TextDetection.from_corners(*line, width, height, POSITION_DIGITS) for line in lines if _is_legible(line)]


def _embed_image(pixels: np.ndarray, max_crop_count: int) -> np.ndarray:
    height, width = pixels.shape[:2]
    crops = [pixels]
    if height > MAX_EMBEDDED_ASPECT_RATIO * width:
        crops = [pixels[top : top + width] for top in np.linspace(0, height - width, max_crop_count).astype(int)]
    return l2_normalize(siglip.embed_images([resize_for_siglip(crop) for crop in crops]).sum(axis=0))


def analyse_image(image: DecodedImage, key: str, detector: Detector, recogniser: Recogniser) -> ImageAnalysis:
    """Return the analysis of `image`, whose file has the media key `key`."""
    qr_codes = find_qr_codes(image.pixels)
    role = find_role_by_size(image.width, image.height)
    lines = []
    vector = None
    is_pictorial = False
    if role is None:
        lines = _read_text(image.pixels, detector, recogniser)
        crop_count = MAX_CROP_COUNT if len(lines) <= MAX_PHOTO_LINE_COUNT else 1
        get_vector = cache(lambda: _embed_image(image.pixels, crop_count))
        qr_code_area = sum(code.area_fraction for code in qr_codes)
        thumbnail = create_grey_thumbnail(image.pixels)
        features = ImageFeatures(image.width / image.height, thumbnail, lines, qr_code_area, get_vector)
        role = assign_role(features)
        is_pictorial = role == "photo" or (role == "document" and not is_plain_outside_text(features))
        vector = get_vector() if role in CONTENT_IMAGE_ROLES else None
    elif qr_codes:
        role = "qr_code"
    return ImageAnalysis(
        source_key=key,
        key=key,
        width=image.width,
        height=image.height,
        role=role,
        lines=lines,
        has_qr_code=bool(qr_codes) or role == "qr_code",
        qr_payloads=list(dict.fromkeys(code.payload for code in qr_codes if code.payload)),
        vector=vector,
        is_pictorial=is_pictorial,
    )
