"""Boxes and landmarks of faces, as arrays. A box is (left, top, right, bottom) in pixels."""

from typing import NamedTuple, Self

import cv2
import numpy as np

LANDMARK_COUNT = 5
"""In dlib's order: the outer and inner corners of the eye on the image's right, of the other eye, and the nose base."""
MIRRORED_LANDMARK_ORDER = [2, 3, 0, 1, 4]


class FaceLabels(NamedTuple):
    """The faces of one image."""

    boxes: np.ndarray
    """[faces, 4]."""
    landmarks: np.ndarray
    """[faces, LANDMARK_COUNT, 2]. They are NaN for a face that has only a box."""

    def apply_transform(self, transform: np.ndarray) -> Self:
        """Return the labels after the similarity `transform` [2, 3]. A box moves and scales, but does not rotate."""
        determinant = np.linalg.det(transform[:, :2])
        centres = transform_points(get_box_centres(self.boxes), transform)
        half_sizes = get_box_sizes(self.boxes) * np.sqrt(abs(determinant)) / 2
        landmarks = transform_points(self.landmarks, transform)
        if determinant < 0:
            landmarks = landmarks[:, MIRRORED_LANDMARK_ORDER]
        return type(self)(np.hstack([centres - half_sizes, centres + half_sizes]), landmarks)

    def select_faces(self, mask: np.ndarray) -> Self:
        """Return the faces for which `mask` [faces] is true."""
        return type(self)(self.boxes[mask], self.landmarks[mask])

    @property
    def has_landmarks(self) -> np.ndarray:
        """A mask [faces]."""
        return np.isfinite(self.landmarks[:, 0, 0])


def get_box_centres(boxes: np.ndarray) -> np.ndarray:
    """Return (x, y) [..., 2] for `boxes` [..., 4]."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def get_box_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return (width, height) [..., 2] for `boxes` [..., 4]."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_iou_matrix(first_boxes: np.ndarray, second_boxes: np.ndarray) -> np.ndarray:
    """Return the intersection over union [len(first_boxes), len(second_boxes)] of each pair."""
    top_left = np.maximum(first_boxes[:, None, :2], second_boxes[:, :2])
    bottom_right = np.minimum(first_boxes[:, None, 2:], second_boxes[:, 2:])
    intersections = (bottom_right - top_left).clip(0).prod(2)
    total_areas = get_box_sizes(first_boxes).prod(1)[:, None] + get_box_sizes(second_boxes).prod(1)
    return intersections / (total_areas - intersections)


def transform_points(points: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Apply the affine `transform` [2, 3] to `points` [..., 2]."""
    return points @ transform[:, :2].T + transform[:, 2]


def build_transform(
    source_point: np.ndarray, target_point: np.ndarray, scale: float, degrees: float = 0, *, mirror: bool = False
) -> np.ndarray:
    """Return the similarity transform [2, 3] that maps `source_point` to `target_point`."""
    transform = cv2.getRotationMatrix2D((0, 0), degrees, scale)
    if mirror:
        transform[:, 0] *= -1
    transform[:, 2] = target_point - transform[:, :2] @ source_point
    return transform


def draw_image(canvas: np.ndarray, image: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Draw `image` on `canvas` with the similarity `transform`, without aliasing, and return `canvas`."""
    transform = transform.copy()
    while abs(np.linalg.det(transform[:, :2])) < 0.5**2:
        image = cv2.pyrDown(image)
        transform[:, :2] *= 2
    return cv2.warpAffine(image, transform, canvas.shape[1::-1], canvas, borderMode=cv2.BORDER_TRANSPARENT)
