"""Detect faces with dlib's pretrained HOG detector (King, 2009), score their quality and cluster them."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from content_models.runtime.cache import get_or_create_directory

MAX_CLUSTER_DISTANCE = 0.5
"""The distance within which two faces of one video are the same person."""
DETECTOR_FILE = "hog.svm"
CHIP_MARGIN = 30
"""The border of a chip, in pixels, that is excluded from its sharpness."""

# dlib releases the GIL and mutates a detector during a call, so two threads in one detector crash the process.
_thread_state = threading.local()


class Face(NamedTuple):
    """A detected face."""

    box: Any
    """A `dlib.rectangle`."""
    confidence: float
    """dlib's margin or RetinaFace's probability. Both are largest for a clear frontal face."""
    landmarks: np.ndarray | None = None
    """RetinaFace's estimate [LANDMARK_COUNT, 2]."""

    @property
    def edges(self) -> np.ndarray:
        """The left, top, right and bottom of `box`."""
        return np.array([self.box.left(), self.box.top(), self.box.right(), self.box.bottom()], float)

    def compute_prominence(self, image_shape: Sequence[int]) -> float:
        """Return a score from 0 to 1, which is high if the face is large, central and frontal in its image."""
        height, width = image_shape[:2]
        centre = self.box.center()
        offset = np.hypot(centre.x / width - 0.5, centre.y / height - 0.45)
        size_score = min(1, 4 * self.box.width() / min(height, width))
        position_score = max(0, 1 - 1.5 * offset)
        pose_score = min(1, 0.4 + self.confidence / 2)
        return float(size_score * position_score * pose_score)


def to_rectangle(edges: np.ndarray) -> Any:
    """Return the `dlib.rectangle` with the left, top, right and bottom in `edges`."""
    import dlib

    return dlib.rectangle(*map(round, edges))


def _get_thread_detector() -> Any:
    """Return this thread's detector. It is read from the cache, since dlib takes 0.3 s to unpack its built-in one."""
    if not hasattr(_thread_state, "detector"):
        import dlib

        def save_detector(directory: Path) -> None:
            dlib.get_frontal_face_detector().save(str(directory / DETECTOR_FILE))

        cache_directory = get_or_create_directory(f"face detector dlib-{dlib.__version__}", save_detector)
        _thread_state.detector = dlib.fhog_object_detector(str(cache_directory / DETECTOR_FILE))
    return _thread_state.detector


def detect_faces(image: np.ndarray, *, upsample: bool = False) -> list[Face]:
    """Return the faces in the RGB `image` that are at least about 70 pixels wide, or 35 with `upsample`."""
    boxes, confidences, _ = _get_thread_detector().run(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), int(upsample))
    return list(map(Face, boxes, confidences, strict=True))


def score_face_quality(face: Face, chip: np.ndarray) -> float:
    """Return a score that is high for a sharp, frontal face. A small face is upscaled into `chip`, so it scores low."""
    green_channel = chip[CHIP_MARGIN:-CHIP_MARGIN, CHIP_MARGIN:-CHIP_MARGIN, 1]
    return float((0.5 + face.confidence) * np.sqrt(cv2.Laplacian(green_channel, cv2.CV_32F).std()))


def cluster_faces(vectors: np.ndarray) -> list[list[int]]:
    """Return the row indices of each person in `vectors`, which must be in descending order of quality.

    Each face joins the cluster with the nearest mean, or starts a new one if none is within MAX_CLUSTER_DISTANCE.
    """
    clusters: list[list[int]] = []
    for row_index, vector in enumerate(vectors):
        distances = [float(np.linalg.norm(vectors[cluster].mean(axis=0) - vector)) for cluster in clusters]
        if min(distances, default=np.inf) < MAX_CLUSTER_DISTANCE:
            clusters[int(np.argmin(distances))].append(row_index)
        else:
            clusters.append([row_index])
    return clusters
