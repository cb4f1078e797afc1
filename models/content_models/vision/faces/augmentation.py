"""Hold the training images of the face networks in memory, and distort them as video frames are distorted."""

from typing import NamedTuple

import cv2
import numpy as np

from content_models.vision.faces.geometry import FaceLabels, build_transform

JPEG_QUALITY = 95
ROTATION_DEVIATION_DEGREES = 18
CHIP_ROTATION_DEVIATION_DEGREES = 4
CHIP_OFFSET_DEVIATION = 0.02
"""Of the position and the scale of a chip, as a fraction of its side."""
DISTORTION_PROBABILITY = 0.3
"""Of each of downsampling and noise."""
MAX_NOISE_DEVIATION = 6


class CompressedImage:
    """An image that is held as a JPEG, in about a tenth of the memory."""

    def __init__(self, image: np.ndarray) -> None:
        _, self._buffer = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])

    def decode_pixels(self) -> np.ndarray:
        """Return the image [height, width, 3]."""
        return np.asarray(cv2.imdecode(self._buffer, cv2.IMREAD_COLOR))


class LabelledImage(NamedTuple):
    """An RGB image and all of its faces."""

    image: CompressedImage
    labels: FaceLabels


class LabelledChip(NamedTuple):
    """An aligned RGB face and the name of its person."""

    chip: CompressedImage
    name: str


def sample_transform(
    source_point: np.ndarray, target_point: np.ndarray, scale: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the result of `build_transform` with a random rotation and mirroring."""
    degrees = rng.normal(0, ROTATION_DEVIATION_DEGREES)
    return build_transform(source_point, target_point, scale, degrees, mirror=rng.random() < 0.5)


def distort_pixels(image: np.ndarray, rng: np.random.Generator, strength: float = 1) -> np.ndarray:
    """Return `image` with a random exposure and colour cast, and sometimes with a lower resolution or noise.

    `strength` multiplies the probability and the magnitude of the last two.
    """
    if rng.random() < DISTORTION_PROBABILITY * strength:
        scale = 1 / rng.uniform(1, 1 + 2 * strength)
        small_image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        image = cv2.resize(small_image, image.shape[1::-1])
    gains = rng.uniform(0.55, 1.25) * rng.uniform(0.9, 1.1, 3)
    pixels = image * gains.astype(np.float32) + rng.uniform(-20, 20)
    if rng.random() < DISTORTION_PROBABILITY * strength:
        pixels += rng.uniform(0, MAX_NOISE_DEVIATION * strength) * rng.standard_normal(image.shape, np.float32)
    return pixels.clip(0, 255).astype(np.uint8)


def distort_chip(chip: np.ndarray, rng: np.random.Generator, strength: float = 1) -> np.ndarray:
    """Return `chip` with `distort_pixels`, random mirroring, and an alignment error in proportion to `strength`."""
    side = len(chip)
    centre = np.full(2, side / 2)
    offsets = rng.normal(0, CHIP_OFFSET_DEVIATION * strength, 3)
    degrees = rng.normal(0, CHIP_ROTATION_DEVIATION_DEGREES * strength)
    transform = build_transform(centre, centre + side * offsets[:2], 1 + offsets[2], degrees, mirror=rng.random() < 0.5)
    return distort_pixels(cv2.warpAffine(chip, transform, (side, side)), rng, strength)
