"""Measure the plain background that screenshots and graphics have, and the size of the print on it."""

from typing import NamedTuple

import cv2
import numpy as np

BACKGROUND_TOLERANCE = 6
"""Grey levels within this distance of the background's count as the background."""
MIN_PLAIN_FRACTION = 0.45
THUMBNAIL_PIXELS = 256 * 256
MIN_INK_CONTRAST = 50
"""In grey levels."""
MIN_GLYPH_HEIGHT = 5
MIN_GLYPH_COUNT = 100
GLYPH_HEIGHT_PERCENTILE = 75
"""A high percentile, because many Chinese characters have several disconnected parts."""


class Background(NamedTuple):
    """The most frequent grey level of an image, and the fraction of the pixels that have it."""

    grey_level: int
    fraction: float

    @property
    def is_plain(self) -> bool:
        """Whether the image may be a graphic or a document."""
        return self.fraction >= MIN_PLAIN_FRACTION


def create_grey_thumbnail(image: np.ndarray) -> np.ndarray:
    """Return a regular sample of about THUMBNAIL_PIXELS of the colour `image`, in grey."""
    stride = max(1, round((image.shape[0] * image.shape[1] / THUMBNAIL_PIXELS) ** 0.5))
    return cv2.cvtColor(np.ascontiguousarray(image[::stride, ::stride]), cv2.COLOR_RGB2GRAY)


def find_background(grey_levels: np.ndarray) -> Background:
    """Return the background of the uint8 `grey_levels`, which may have any shape."""
    histogram = np.bincount(grey_levels.ravel(), minlength=256)
    counts = np.convolve(histogram, np.ones(2 * BACKGROUND_TOLERANCE + 1), "same")
    return Background(int(counts.argmax()), float(counts.max() / max(1, grey_levels.size)))


def estimate_glyph_height(image: np.ndarray) -> float | None:
    """Return the typical height in pixels of the marks on a plain background, or None if `image` has few."""
    background = find_background(create_grey_thumbnail(image))
    if not background.is_plain:
        return None
    is_ink = np.abs(np.arange(256) - background.grey_level) > MIN_INK_CONTRAST
    ink_mask = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), is_ink.astype(np.uint8))
    heights = cv2.connectedComponentsWithStats(ink_mask)[2][1:, cv2.CC_STAT_HEIGHT]
    heights = heights[heights >= MIN_GLYPH_HEIGHT]
    return float(np.percentile(heights, GLYPH_HEIGHT_PERCENTILE)) if len(heights) >= MIN_GLYPH_COUNT else None
