"""Choose the crop of an image for an aspect ratio: one that keeps faces and text whole, and watermarks out.

Every term of a window's score is a sum of products of a row factor and a column factor, so all positions of one size
are scored by a few matrix products.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

SCALES = (1, 0.95, 0.9, 0.85, 0.8, 0.7, 0.6)
"""The sizes that are tried, relative to the largest window that fits."""
POSITION_COUNT = 97
"""The number of positions that are tried along each axis."""
GRID_SIDE = 48
"""The resolution of the detail map."""
BLACK_LEVEL = 24
"""A row or a column with no brighter grey level is part of a bar."""
EDGE_TOLERANCE = 0.02
"""The fraction of a box's side that may be on the other side of a window's edge."""
FOCUS_Y = 0.45
"""The preferred position of a window's centre in a photo, as a fraction from the top."""
PAGE_OFFSET_FACTOR = 2
"""In a page, the offset is the distance from the top in window heights, times this."""

# The weights in a window's score, in which all of the image's detail is worth 1.
SIZE_WEIGHT = 1.0
BAR_PENALTY = 1.5
OFFSET_PENALTY = 0.6
FACE_WEIGHT = 4.0
TEXT_REWARD = 0.1
TEXT_CUT_PENALTY = 1.2
WATERMARK_PENALTY = 1.0

type Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the image's width and height."""


class CropHints(NamedTuple):
    """The parts of an image that a crop must not cut through."""

    faces: Sequence[Box] = ()
    texts: Sequence[Box] = ()
    watermarks: Sequence[Box] = ()
    is_read_from_top: bool = False
    """Whether the image is a page, whose top matters most."""


def _compute_coverage(edges: np.ndarray, starts: np.ndarray, length: float) -> np.ndarray:
    """Return the fraction [intervals, starts] of each interval in `edges` [intervals, 2] that a window covers."""
    lower_edges, upper_edges = edges.T[:, :, None]
    overlaps = np.minimum(upper_edges, starts + length) - np.maximum(lower_edges, starts)
    return np.maximum(overlaps, 0) / np.maximum(upper_edges - lower_edges, 1e-6)


class Cropper:
    """Finds crops of one RGB `image`, which may be a scaled-down copy of an image of `size` (width, height)."""

    def __init__(self, image: np.ndarray, size: tuple[int, int], hints: CropHints) -> None:
        self._size = size
        self._is_read_from_top = hints.is_read_from_top
        grid = cv2.resize(image, (GRID_SIDE, GRID_SIDE), interpolation=cv2.INTER_AREA)
        # The square root keeps the edges of text and of bars from outweighing the subject.
        details = np.sqrt(np.linalg.norm(np.gradient(grid.astype(np.float32), axis=(0, 1)), axis=(0, 3))) + 1e-3
        self._details = details / details.sum()
        is_black = cv2.cvtColor(grid, cv2.COLOR_RGB2GRAY) <= BLACK_LEVEL
        self._bar_areas = np.logical_or.outer(is_black.all(axis=1), is_black.all(axis=0)) / GRID_SIDE**2
        self._boxes = np.clip([*hints.faces, *hints.texts, *hints.watermarks], 0, 1).reshape(-1, 4)

        # A face or a line counts by its height, relative to the largest one.
        face_heights = np.array([bottom - top for _, top, _, bottom in hints.faces])
        face_weights = FACE_WEIGHT * face_heights / face_heights.max(initial=0)
        text_heights = np.array([bottom - top for _, top, _, bottom in hints.texts])
        text_weights = text_heights / text_heights.max(initial=1e-6)
        watermark_penalties = np.full(len(hints.watermarks), WATERMARK_PENALTY)
        text_rewards = TEXT_REWARD * text_weights / text_weights.sum()
        self._whole_scores = np.concatenate([face_weights / 2, text_rewards, -watermark_penalties])
        self._cut_scores = -np.concatenate([face_weights / 2, TEXT_CUT_PENALTY * text_weights, watermark_penalties])
        # A face that is larger than the window is shown as fully as possible.
        self._coverage_scores = np.pad(face_weights, (0, len(self._boxes) - len(face_weights)))

    def find_crop(self, aspect_ratio: float) -> list[int]:
        """Return the left, top, width and height in pixels of the best window with `aspect_ratio`."""
        image_width, image_height = self._size
        max_width = min(image_width, image_height * aspect_ratio)
        crops_by_score = {}
        for scale in SCALES:
            width = max(1, round(scale * max_width))
            height = max(1, round(scale * max_width / aspect_ratio))
            lefts = np.unique(np.linspace(0, image_width - width, POSITION_COUNT).round())
            tops = np.unique(np.linspace(0, image_height - height, POSITION_COUNT).round())
            scores = self._score_windows(
                lefts / image_width, tops / image_height, width / image_width, height / image_height
            )
            row, column = np.unravel_index(scores.argmax(), scores.shape)
            crops_by_score[scores.max() + SIZE_WEIGHT * scale] = [int(lefts[column]), int(tops[row]), width, height]
        return crops_by_score[max(crops_by_score)]

    def _score_windows(self, lefts: np.ndarray, tops: np.ndarray, width: float, height: float) -> np.ndarray:
        """Return the scores [tops, lefts] of windows whose positions and size are fractions of the image's."""
        cell_edges = (np.arange(GRID_SIDE)[:, None] + [0, 1]) / GRID_SIDE
        cell_scores = self._details - BAR_PENALTY * self._bar_areas / (width * height)
        scores = (
            _compute_coverage(cell_edges, tops, height).T @ cell_scores @ _compute_coverage(cell_edges, lefts, width)
        )
        row_offsets = PAGE_OFFSET_FACTOR * tops / height if self._is_read_from_top else tops + height / 2 - FOCUS_Y
        scores -= OFFSET_PENALTY * np.add.outer(np.abs(row_offsets), np.abs(lefts + width / 2 - 0.5))

        rows = _compute_coverage(self._boxes[:, 1::2], tops, height).T
        columns = _compute_coverage(self._boxes[:, 0::2], lefts, width)
        scores += (rows > EDGE_TOLERANCE) * self._cut_scores @ (columns > EDGE_TOLERANCE)
        whole_gains = self._whole_scores - self._cut_scores
        scores += (rows > 1 - EDGE_TOLERANCE) * whole_gains @ (columns > 1 - EDGE_TOLERANCE)
        return scores + rows * self._coverage_scores @ columns
