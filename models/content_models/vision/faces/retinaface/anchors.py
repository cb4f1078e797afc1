"""RetinaFace's anchors, and the encoding of boxes and landmarks relative to them."""

from functools import lru_cache

import numpy as np

from content_models.vision.faces.geometry import LANDMARK_COUNT, FaceLabels, get_box_centres, get_box_sizes

ANCHOR_SIZES_BY_STRIDE = {8: (18, 28), 16: (44, 68), 32: (106, 164)}
"""Neighbouring sizes differ by a factor of 1.55, so a centred square always has an IoU over 0.6 with one of them."""
ANCHORS_PER_CELL = 2
MAX_STRIDE = 32
MIN_FACE_SIZE = 16
MAX_FACE_SIZE = 190
BOX_WIDTH = 4
OUTPUT_WIDTH = 1 + BOX_WIDTH + 2 * LANDMARK_COUNT
"""An anchor's output is its face logit, followed by the result of `encode_faces`."""
POSITION_UNIT = 0.1
"""The unit of an encoded position, as a fraction of the anchor's side."""
LOG_SIZE_UNIT = 0.2


@lru_cache(maxsize=8)
def build_anchors(height: int, width: int) -> np.ndarray:
    """Return the anchor boxes [anchors, 4] of an image, ordered by level, row, column and size."""
    levels = []
    for stride, sizes in ANCHOR_SIZES_BY_STRIDE.items():
        rows, columns, half_sizes = np.meshgrid(
            np.arange(0, height, stride), np.arange(0, width, stride), np.array(sizes) / 2, indexing="ij"
        )
        edges = [columns - half_sizes, rows - half_sizes, columns + half_sizes, rows + half_sizes]
        levels.append(np.stack(edges, axis=-1).reshape(-1, BOX_WIDTH))
    return np.concatenate(levels)


def encode_faces(faces: FaceLabels, anchors: np.ndarray) -> np.ndarray:
    """Return the centre, log size and landmarks [anchors, OUTPUT_WIDTH - 1] of each face, relative to its anchor."""
    centres = get_box_centres(anchors)
    sizes = get_box_sizes(anchors)
    centre_offsets = (get_box_centres(faces.boxes) - centres) / sizes / POSITION_UNIT
    log_sizes = np.log(get_box_sizes(faces.boxes) / sizes) / LOG_SIZE_UNIT
    landmark_offsets = (faces.landmarks - centres[:, None]) / sizes[:, None] / POSITION_UNIT
    return np.hstack([centre_offsets, log_sizes, landmark_offsets.reshape(-1, 2 * LANDMARK_COUNT)])


def decode_faces(offsets: np.ndarray, anchors: np.ndarray) -> FaceLabels:
    """Invert `encode_faces`."""
    centres = get_box_centres(anchors)
    sizes = get_box_sizes(anchors)
    face_centres = centres + offsets[:, :2] * POSITION_UNIT * sizes
    half_sizes = np.exp(offsets[:, 2:BOX_WIDTH] * LOG_SIZE_UNIT) * sizes / 2
    landmark_offsets = offsets[:, BOX_WIDTH:].reshape(-1, LANDMARK_COUNT, 2) * POSITION_UNIT * sizes[:, None]
    boxes = np.hstack([face_centres - half_sizes, face_centres + half_sizes])
    return FaceLabels(boxes, centres[:, None] + landmark_offsets)
