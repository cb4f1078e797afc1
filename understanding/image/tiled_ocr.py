"""Read the text of a still image of any shape.

A detector scales its input to a fixed area, at which the text of a tall screenshot is illegible. So lines are detected
in overlapping tiles, merged across the tiles' edges, and then recognised in the whole image.
"""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from content_models.ocr.geometry import DETECTION_PIXELS, Detector, Recogniser, crop_line, measure_box
from understanding.image.background import estimate_glyph_height

MAX_TILE_ASPECT_RATIO = 1.8
"""An image up to this elongation, as 16:9 is, is first read as one tile."""
TILE_OVERLAP = 0.15
"""The fraction of a tile's length that it shares with the next."""
EDGE_MARGIN = 0.01
"""A box that comes within this fraction of the tile's length of an inner edge may be cut by it."""
MIN_SHARED_FRACTION = 0.5
"""Two tiles' boxes are one line if, in the area that both tiles see, this much of the smaller lies in the larger."""
MIN_SCALED_GLYPH_HEIGHT = 10
"""In pixels at the detector's scale. It misses smaller print, or merges its lines."""
MIN_LINE_THICKNESS = 11
"""If most lines are thinner than this at the detector's scale, in pixels, they are detected again in smaller tiles."""
MIN_SMALL_LINE_COUNT = 3
"""Fewer small lines than this are a watermark or a credit, which is not worth more tiles."""
MAX_REFINED_SCALE = 0.75
"""Text that the detector has seen at this scale gains nothing from smaller tiles."""
MAX_TILE_COUNT = 120
MAX_LINE_COUNT = 1000


class TextLine(NamedTuple):
    """A recognised line. `corners` is [4, 2] in pixels, clockwise from the top left."""

    text: str
    score: float
    corners: np.ndarray


class _Bounds(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def area(self) -> float:
        return max(0, self.right - self.left) * max(0, self.bottom - self.top)

    def intersect(self, other: _Bounds) -> _Bounds:
        return _Bounds(
            max(self.left, other.left),
            max(self.top, other.top),
            min(self.right, other.right),
            min(self.bottom, other.bottom),
        )

    def unite(self, other: _Bounds) -> _Bounds:
        return _Bounds(
            min(self.left, other.left),
            min(self.top, other.top),
            max(self.right, other.right),
            max(self.bottom, other.bottom),
        )


class _Box(NamedTuple):
    corners: np.ndarray
    bounds: _Bounds
    tile: _Bounds
    """The area in which it was detected."""
    is_cut: bool


class _Span(NamedTuple):
    """A tile's range on one axis, and the end of the previous tile and the start of the next."""

    start: int
    end: int
    previous_end: float
    next_start: float

    def is_cutting(self, low: float, high: float) -> bool:
        """Return whether the range from `low` to `high` reaches an edge that another tile continues."""
        margin = EDGE_MARGIN * (self.end - self.start)
        is_cut_at_start = low < self.start + margin and self.previous_end > self.start
        return is_cut_at_start or (high > self.end - margin and self.next_start < self.end)

    def is_fragment(self, low: float, high: float) -> bool:
        """Return whether the range is cut here, while a neighbouring tile sees all of it."""
        margin = 2 * EDGE_MARGIN * (self.end - self.start)
        return self.is_cutting(low, high) and (high < self.previous_end - margin or low > self.next_start + margin)


def _split_axis(length: int, tile_length: float) -> list[_Span]:
    """Return the fewest equal, overlapping spans of about `tile_length` that cover `length`."""
    count = max(1, math.ceil((length / tile_length - TILE_OVERLAP) / (1 - TILE_OVERLAP) - 0.1))
    span_length = math.ceil(length / (count - (count - 1) * TILE_OVERLAP))
    starts = np.linspace(0, length - span_length, count).round().astype(int).tolist()
    ends = [start + span_length for start in starts]
    return list(map(_Span, starts, ends, [-math.inf, *ends[:-1]], [*starts[1:], math.inf], strict=True))


def _plan_tiles(width: int, height: int, tile_area: float) -> list[tuple[_Span, _Span]]:
    """Return the (columns, rows) of each tile. A tile spans the short side unless it would be too elongated."""
    if width * height <= tile_area:
        tile_width, tile_height = float(width), float(height)
    else:
        # Wide tiles cut fewer horizontal lines.
        tile_width = min(width, max(math.sqrt(tile_area * MAX_TILE_ASPECT_RATIO), tile_area / height))
        tile_height = tile_area / tile_width
    return list(product(_split_axis(width, tile_width), _split_axis(height, tile_height)))


def _detect_in_tile(image: np.ndarray, detector: Detector, columns: _Span, rows: _Span) -> Iterator[_Box]:
    tile = _Bounds(columns.start, rows.start, columns.end, rows.end)
    for tile_corners in detector(image[rows.start : rows.end, columns.start : columns.end]):
        corners = tile_corners + np.array(tile[:2], np.float32)
        left, top, right, bottom = bounds = _Bounds(*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist())
        if not (columns.is_fragment(left, right) or rows.is_fragment(top, bottom)):
            yield _Box(corners, bounds, tile, columns.is_cutting(left, right) or rows.is_cutting(top, bottom))


def _is_same_line(first: _Box, second: _Box) -> bool:
    shared_area = first.tile.intersect(second.tile)
    first_part = first.bounds.intersect(shared_area)
    second_part = second.bounds.intersect(shared_area)
    return first_part.intersect(second_part).area > MIN_SHARED_FRACTION * min(first_part.area, second_part.area)


def _merge_boxes(first: _Box, second: _Box) -> _Box:
    """Return one box for two detections of a line: the larger if neither is cut, and otherwise their union."""
    tile = first.tile.unite(second.tile)
    if not (first.is_cut or second.is_cut):
        return max(first, second, key=lambda box: box.bounds.area)._replace(tile=tile)
    left, top, right, bottom = bounds = first.bounds.unite(second.bounds)
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]], np.float32)
    return _Box(corners, bounds, tile, is_cut=True)


def _detect_in_tiles(image: np.ndarray, detector: Detector, tiles: list[tuple[_Span, _Span]]) -> list[np.ndarray]:
    boxes: list[_Box] = []
    for columns, rows in tiles:
        tile = _Bounds(columns.start, rows.start, columns.end, rows.end)
        visible_boxes = [box for box in boxes if box.bounds.intersect(tile).area]
        boxes = [box for box in boxes if not box.bounds.intersect(tile).area]
        for box in _detect_in_tile(image, detector, columns, rows):
            same_boxes = [other for other in visible_boxes if _is_same_line(box, other)]
            if not same_boxes:
                boxes.append(box)
                continue
            visible_boxes = [other for other in visible_boxes if not _is_same_line(box, other)]
            visible_boxes.append(reduce(_merge_boxes, same_boxes, box))
        boxes += visible_boxes
    return [box.corners for box in boxes]


def _choose_tile_area(image: np.ndarray) -> float:
    height, width = image.shape[:2]
    tile_area = MAX_TILE_ASPECT_RATIO * min(width, height) ** 2
    if glyph_height := estimate_glyph_height(image):
        tile_area = min(tile_area, DETECTION_PIXELS * (glyph_height / MIN_SCALED_GLYPH_HEIGHT) ** 2)
    return max(tile_area, DETECTION_PIXELS, width * height / MAX_TILE_COUNT)


def detect_lines(image: np.ndarray, detector: Detector) -> list[np.ndarray]:
    """Return the corners of each text line in the BGR `image`. Small print is detected again at twice the scale."""
    height, width = image.shape[:2]
    tile_area = _choose_tile_area(image)
    while True:
        tiles = _plan_tiles(width, height, tile_area)
        boxes = _detect_in_tiles(image, detector, tiles)
        columns, rows = tiles[0]
        tile_area = (columns.end - columns.start) * (rows.end - rows.start)
        scale = math.sqrt(DETECTION_PIXELS / tile_area)
        small_count = sum(scale * measure_box(corners).min() < MIN_LINE_THICKNESS for corners in boxes)
        has_small_print = small_count >= max(MIN_SMALL_LINE_COUNT, len(boxes) / 2)
        if not has_small_print or scale > MAX_REFINED_SCALE or 4 * len(tiles) > MAX_TILE_COUNT:
            return boxes
        tile_area = max(DETECTION_PIXELS, tile_area / 4)


def read_lines(image: np.ndarray, detector: Detector, recogniser: Recogniser) -> list[TextLine]:
    """Return the first MAX_LINE_COUNT text lines of the BGR `image`, from the top."""
    boxes = sorted(detect_lines(image, detector), key=lambda corners: corners[0, 1])[:MAX_LINE_COUNT]
    return [TextLine(*recogniser(crop_line(image, corners)), corners) for corners in boxes]
