"""Build PSENet's training targets: each text polygon, shrunk to every kernel scale."""

from collections.abc import Sequence

import cv2
import numpy as np

from content_models.ocr.psenet.network import KERNEL_SCALES


def _compute_signed_distances(polygon: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the distance of each point (x, y) from the outline of `polygon` [corners, 2]. It is negative outside."""
    start_x, start_y = polygon.T[..., None, None]
    edge_x, edge_y = (np.roll(polygon, -1, axis=0) - polygon).T[..., None, None]
    offset_x = x - start_x
    offset_y = y - start_y
    fractions = ((offset_x * edge_x + offset_y * edge_y) / np.maximum(edge_x**2 + edge_y**2, 1e-9)).clip(0, 1)
    squared_distances = (offset_x - fractions * edge_x) ** 2 + (offset_y - fractions * edge_y) ** 2
    # A point is inside if a horizontal ray from it crosses an odd number of edges.
    is_beside_edge = (offset_y >= 0) != (offset_y >= edge_y)
    is_crossing = is_beside_edge & ((offset_x * edge_y < offset_y * edge_x) == (edge_y > 0))
    return np.sqrt(squared_distances.min(axis=0)) * np.where(is_crossing.sum(axis=0) % 2, 1, -1)


def build_kernel_masks(
    boxes: Sequence[np.ndarray], ignored_boxes: Sequence[np.ndarray], shape: tuple[int, int]
) -> np.ndarray:
    """Return [kernels + 1, *shape]: `boxes` shrunk to each of KERNEL_SCALES, and then the loss mask.

    Distances are computed exactly at pixel centres. Rasterizing a box first would distort the kernels of small print.
    """
    masks = np.zeros((len(KERNEL_SCALES) + 1, *shape), np.float32)
    masks[-1] = 1
    for box in ignored_boxes:
        cv2.fillPoly(masks[-1], [box.round().astype(np.int32)], 0)
    for box in boxes:
        polygon = box.astype(np.float32)
        left, top = np.floor(polygon.min(axis=0)).clip(0, shape[::-1]).astype(int)
        right, bottom = np.ceil(polygon.max(axis=0)).clip(0, shape[::-1]).astype(int)
        if left == right or top == bottom:
            continue
        x = np.arange(left, right, dtype=np.float32) + 0.5
        y = np.arange(top, bottom, dtype=np.float32)[:, None] + 0.5
        distances = _compute_signed_distances(polygon, x, y)
        area_per_length = cv2.contourArea(polygon) / max(cv2.arcLength(polygon, closed=True), 1e-9)
        for mask, scale in zip(masks[:-1], KERNEL_SCALES, strict=True):
            mask[top:bottom, left:right][distances > area_per_length * (1 - scale**2)] = 1
    return masks
