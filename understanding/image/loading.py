"""Load still images as RGB arrays, as a viewer shows them, and resize them for SigLIP."""

import io
import math
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageSequence, ImageStat
from PIL.Image import Transpose

from content_models.vision.image_text import siglip
from understanding.errors import ItemError
from understanding.image.formats import DECODING_ERRORS, open_image

ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
"""The further frames of other formats are previews and depth maps."""
MAX_ANIMATION_FRAMES = 40
MAX_ANIMATION_PIXELS = 8_000_000
"""The frames of an animation are decoded up to this many pixels in all."""
MIN_DETAIL_GAIN = 1.2
"""A later frame replaces an earlier one if its entropy is greater by this factor."""
MAX_LUMINANCE_ON_WHITE = 235
"""Transparent images whose visible pixels are lighter than this, such as white text, are composited on black."""
JPEG_QUALITY = 90
WEB_FORMATS = ("JPEG", "MPO", "PNG", "WEBP", "GIF", "AVIF")
# `ImageOps.exif_transpose` also rewrites the EXIF data, which fails if any of its tags is malformed.
_TRANSPOSITIONS_BY_ORIENTATION = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
_AXIS_SWAPS = (Transpose.TRANSPOSE, Transpose.ROTATE_270, Transpose.TRANSVERSE, Transpose.ROTATE_90)


class DecodedImage(NamedTuple):
    """An image's pixels, which may be scaled down, and its full size after the EXIF rotation."""

    pixels: np.ndarray
    """uint8 RGB [height, width, 3]."""
    width: int
    height: int
    is_web_ready: bool
    """Whether every browser and library shows the file like `pixels`: it is upright, not CMYK, and in WEB_FORMATS."""


def decode_image(path: Path | str, max_side: float = math.inf, min_short_side: float = math.inf) -> DecodedImage:
    """Decode the image at `path`, scaled down to fit `max_side`, or raise ItemError.

    It is also divided by the largest integer that keeps `min_short_side`, which a JPEG decoder does at no cost.
    The EXIF orientation is applied, and transparency is flattened. An animation gives its most detailed early frame.
    """
    with open_image(path) as image:
        width, height = image.size
        scale = min(max_side / max(width, height), 1 / max(1, min(width, height) // min_short_side))
        size = (max(1, round(width * scale)), max(1, round(height * scale)))
        image.draft(None, size)
        transposition = _read_transposition(image)
        is_web_ready = image.format in WEB_FORMATS and image.mode != "CMYK" and transposition is None
        frame = _select_frame(image) if image.format in ANIMATED_FORMATS else image
        rgb_image = _convert_to_rgb(frame).resize(size, Image.Resampling.HAMMING)
    if transposition is not None:
        rgb_image = rgb_image.transpose(transposition)
    if transposition in _AXIS_SWAPS:
        width, height = height, width
    return DecodedImage(np.array(rgb_image), width, height, is_web_ready)


def load_image(path: Path | str, max_side: int | None = None) -> np.ndarray:
    """Return the pixels that `decode_image` gives for `path`, with no side longer than `max_side`."""
    try:
        return decode_image(path, max_side or math.inf).pixels
    except ItemError as error:
        raise ItemError(f"it {error}") from None


def _read_transposition(image: Image.Image) -> Transpose | None:
    """Return what turns `image` upright, or None if it is upright or its EXIF data is malformed."""
    with suppress(*DECODING_ERRORS):
        return _TRANSPOSITIONS_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _select_frame(image: Image.Image) -> Image.Image:
    """Return the first frame of `image`, unless a later one has much more detail, as after a fade-in."""
    if not getattr(image, "is_animated", False):
        return image
    frame_count = min(MAX_ANIMATION_FRAMES, MAX_ANIMATION_PIXELS // (image.width * image.height))
    best_frame = image.copy()
    best_entropy = best_frame.convert("L").entropy()
    for frame in islice(ImageSequence.Iterator(image), frame_count):
        entropy = frame.convert("L").entropy()
        if entropy > MIN_DETAIL_GAIN * best_entropy:
            best_frame = frame.copy()
            best_entropy = entropy
    return best_frame


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow's conversion clips 16-bit values at 255.
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)).convert("RGB")
    if image.mode == "CMYK" and (icc_profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # Viewers ignore an invalid profile too.
            transform = ImageCms.buildTransform(io.BytesIO(icc_profile), ImageCms.createProfile("sRGB"), "CMYK", "RGB")
            return transform.apply(image)
    if not image.has_transparency_data:
        return image.convert("RGB")
    foreground = image.convert("RGBA")
    [luminance] = ImageStat.Stat(foreground.convert("L"), foreground.getchannel("A")).mean
    background = Image.new("RGB", image.size, "black" if luminance > MAX_LUMINANCE_ON_WHITE else "white")
    background.paste(foreground, mask=foreground)
    return background


def encode_jpeg(pixels: np.ndarray) -> bytes:
    """Return the RGB `pixels` as a JPEG file with no metadata."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()


def resize_for_siglip(image: np.ndarray) -> np.ndarray:
    """Resize `image` to SigLIP's square input, without preserving its aspect ratio."""
    return cv2.resize(image, (siglip.IMAGE_SIZE, siglip.IMAGE_SIZE), interpolation=cv2.INTER_AREA)
