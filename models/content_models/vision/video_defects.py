"""Detect blur, black bars and a still image in a video, from a few frames and its grey thumbnails."""

from collections.abc import Sequence

import numpy as np

MAX_BAR_LUMA = 24
MIN_BAR_FRACTION = 0.04
"""Each of two opposite bars covers at least this fraction of the frame."""
MIN_UNIFORM_FRACTION = 0.7
"""This fraction of a bar is black, which leaves room for text, and this fraction of the picture's edge is not."""
MIN_PIXEL_CHANGE = 8
"""In grey levels. Compression changes a still image by less."""
MAX_STILL_CHANGED_FRACTION = 0.002
MIN_STILL_STEP_FRACTION = 0.75
"""The rest of a still video may be a fade or an end card."""
TILE_COUNT = 4
"""Sharpness is measured in this many tiles along each side."""
MIN_TILE_GRADIENT = 2
"""A flatter tile, such as one of sky, has no edges to judge."""
NOISE_VARIANCE = 3
"""Of the Laplacian of a smooth image, from rounding and compression. It would make a heavy blur look sharp."""
SHARPNESS_PERCENTILE = 75
"""High, so that an unfocused background does not count, but lower than the few tiles that hold a watermark."""


def _has_bars_above_and_below(is_lit: np.ndarray) -> bool:
    """Return whether the lit rows around the middle of `is_lit` [rows, columns] end abruptly at two black bars."""
    lit_fractions = is_lit.mean(axis=1)
    middle = len(lit_fractions) // 2
    for outward_fractions in (lit_fractions[middle::-1], lit_fractions[middle:]):
        bar_start = int(np.argmax(outward_fractions < 1 - MIN_UNIFORM_FRACTION))
        bar_fractions = outward_fractions[bar_start:]
        # The row next to the bar may be a blend of both.
        has_edge = bar_start > 1 and outward_fractions[bar_start - 2] >= MIN_UNIFORM_FRACTION
        is_black = bar_fractions.mean() < 1 - MIN_UNIFORM_FRACTION
        if not (has_edge and is_black and len(bar_fractions) >= MIN_BAR_FRACTION * len(lit_fractions)):
            return False
    return True


def has_black_bars(thumbnails: np.ndarray) -> bool:
    """Return whether the video of `thumbnails` [steps, side, side] is letterboxed or pillarboxed most of the time."""
    is_lit = (thumbnails > MAX_BAR_LUMA).mean(axis=0) > 1 - MIN_UNIFORM_FRACTION
    return _has_bars_above_and_below(is_lit) or _has_bars_above_and_below(is_lit.T)


def is_still_image(thumbnails: np.ndarray) -> bool:
    """Return whether most of `thumbnails` [steps, side, side] show the same picture as the middle one."""
    differences = np.abs(thumbnails.astype(np.int16) - thumbnails[len(thumbnails) // 2])
    changed_fractions = (differences > MIN_PIXEL_CHANGE).mean(axis=(1, 2))
    return bool((changed_fractions <= MAX_STILL_CHANGED_FRACTION).mean() >= MIN_STILL_STEP_FRACTION)


def measure_edge_sharpness(images: Sequence[np.ndarray]) -> float | None:
    """Return the ratio of the second to the first derivative in the RGB `images`, or None if they have no edges.

    The ratio falls with the width of an edge and, unlike the Laplacian alone, does not depend on the contrast.
    """
    import cv2

    def compute_tile_rms(*derivatives: np.ndarray) -> np.ndarray:
        energy = sum(derivative**2 for derivative in derivatives)
        return np.sqrt(cv2.resize(np.asarray(energy), (TILE_COUNT, TILE_COUNT), interpolation=cv2.INTER_AREA))

    ratios = []
    for image in images:
        grey_image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        gradients = compute_tile_rms(*(cv2.Sobel(grey_image, cv2.CV_32F, dx, 1 - dx, ksize=1) for dx in (0, 1)))
        laplacians = compute_tile_rms(cv2.Laplacian(grey_image, cv2.CV_32F))
        laplacians = np.sqrt(np.maximum(0, laplacians**2 - NOISE_VARIANCE))
        has_edges = gradients >= MIN_TILE_GRADIENT
        ratios += (laplacians[has_edges] / gradients[has_edges]).tolist()
    return float(np.percentile(ratios, SHARPNESS_PERCENTILE)) if ratios else None
