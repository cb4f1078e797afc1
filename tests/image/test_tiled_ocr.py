"""Tiles lose and double no line. The lines are black bars, and the detector finds them at a fixed resolution."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from content_models.ocr.geometry import compute_detection_scale
from understanding.image.tiled_ocr import detect_lines

MIN_DETECTED_THICKNESS = 3


def to_corners(left, top, width, height):
    return np.array([[left, top], [left + width, top], [left + width, top + height], [left, top + height]], np.float32)


def detect_bars(tile):
    contours, _ = cv2.findContours(255 - tile[..., 0], cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    rectangles = map(cv2.boundingRect, contours)
    min_thickness = MIN_DETECTED_THICKNESS / compute_detection_scale(tile)
    return [to_corners(*rectangle) for rectangle in rectangles if min(rectangle[2:]) >= min_thickness]


def find_rectangles(size, rectangles):
    image = np.full((size[1], size[0], 3), 255, np.uint8)
    for left, top, width, height in rectangles:
        image[top : top + height, left : left + width] = 0
    boxes = detect_lines(image, detect_bars)
    return sorted((*corners[0].astype(int), *(corners[2] - corners[0]).astype(int)) for corners in boxes)


@given(
    width=st.integers(400, 1500),
    height=st.integers(300, 5000),
    thickness=st.integers(18, 90),
    gap=st.integers(2, 200),
    seed=st.integers(0, 1000),
)
def test_each_row_is_found_once(width, height, thickness, gap, seed):
    rng = np.random.default_rng(seed)
    rectangles = []
    for top in range(int(rng.integers(20)), height - thickness, thickness + gap):
        left = int(rng.integers(width // 2))
        rectangles.append((left, top, int(rng.integers(100, width - left)), thickness))
    assert find_rectangles((width, height), rectangles) == sorted(rectangles)


@pytest.mark.parametrize(
    ("size", "rectangles"),
    [((500, 4000), [(100, 50, 40, 3000), (300, 700, 40, 400)]), ((5000, 200), [(30, 20, 4500, 50)])],
    ids=["columns", "panorama"],
)
def test_a_line_that_crosses_several_tiles_is_whole(size, rectangles):
    assert find_rectangles(size, rectangles) == rectangles


def test_small_print_is_read_in_smaller_tiles():
    glyphs = [(left, top, 8, 9) for left in range(20, 1900, 45) for top in range(20, 3000, 400)]
    assert find_rectangles((1920, 3000), glyphs) == glyphs


def test_a_photo_is_one_tile():
    tile_shapes = []
    detect_lines(np.zeros((1920, 1080, 3), np.uint8), lambda tile: tile_shapes.append(tile.shape) or [])
    assert tile_shapes == [(1920, 1080, 3)]
