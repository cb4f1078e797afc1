"""Sample and augment the training lines of both recognisers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

MAX_RENDERED_LENGTH = 14
"""In ASCII characters. Any other character counts as two."""
FULL_LENGTH_PROBABILITY = 0.8
RANDOM_TEXT_PROBABILITY = 0.5
"""The fraction of rendered lines that are random characters, so that rare characters are learned."""
INVERSION_PROBABILITY = 0.3
SHEAR_DEVIATION = 0.12
TILT_DEVIATION = 0.08
"""Of the vertical offset between a line's ends, as a fraction of its height."""


class LabelledCrop(NamedTuple):
    """A BGR image of one line, read by calling `load`, and its text."""

    load: Callable[[], np.ndarray]
    text: str


def sample_text(texts: Sequence[str], alphabet: str, rng: np.random.Generator) -> str:
    """Return a random substring of `texts`, or random characters of `alphabet`."""
    text = texts[int(rng.integers(len(texts)))]
    text = text[rng.integers(max(1, len(text) - 4)) :]
    if rng.random() < RANDOM_TEXT_PROBABILITY:
        text = "".join(alphabet[index] for index in rng.integers(len(alphabet), size=MAX_RENDERED_LENGTH))
    prefix_lengths = np.cumsum([1 if character.isascii() else 2 for character in text])
    max_length = MAX_RENDERED_LENGTH
    if rng.random() >= FULL_LENGTH_PROBABILITY:
        max_length = int(rng.integers(2, MAX_RENDERED_LENGTH))
    text = text[: np.searchsorted(prefix_lengths, max_length, side="right")]
    return " ".join(text.split()) or alphabet[-1]


def augment_line(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `image` with permuted channels and a stretched width, and sometimes inverted."""
    image = cv2.resize(image[..., rng.permutation(3)], None, fx=rng.uniform(0.8, 1.2), fy=1)
    return 255 - image if rng.random() < INVERSION_PROBABILITY else image


def skew_line(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `image` with a random shear and tilt about its centre."""
    height, width = image.shape[:2]
    shear = rng.normal(0, SHEAR_DEVIATION)
    slope = rng.normal(0, TILT_DEVIATION) * height / width
    transform = np.array([[1, shear, -shear * height / 2], [slope, 1, -slope * width / 2]])
    return cv2.warpAffine(image, transform, (width, height), borderMode=cv2.BORDER_REPLICATE)
