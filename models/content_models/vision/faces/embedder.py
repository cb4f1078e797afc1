"""Align and embed faces with dlib's pretrained five-point landmark predictor and ResNet (King, 2009)."""

import hashlib
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from content_models.pretrained import locate_weights
from content_models.runtime.cache import cache_loader, wrap_model_errors
from content_models.vision.faces.detection import to_rectangle

LANDMARKS_FILE = "shape_predictor_5_face_landmarks.dat"
RESNET_FILE = "dlib_face_recognition_resnet_model_v1.dat"
PUBLISHED_VERSION = "dlib-resnet-v1"
PUBLISHED_DIGEST = "55533b28a95800a5"
"""The start of the SHA-256 of RESNET_FILE in `face-recognition-models` 0.3."""
CHIP_SIZE = 150
CHIP_PADDING = 0.25
CHIP_INTERIOR = slice(19, 131)
"""The 112 rows and columns of a chip that the trained networks read."""
VECTOR_WIDTH = 128


def _locate_file(weights: str, file_name: str) -> Path:
    # The package is not imported: that needs `pkg_resources`, which setuptools no longer has.
    return locate_weights(
        weights, file_name, package="face-recognition-models", package_directory="face_recognition_models/models"
    )


def extract_chip(image: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Return the chip [CHIP_SIZE, CHIP_SIZE, 3] of `image` in which `landmarks` best fit dlib's template."""
    import dlib

    points = [dlib.point(round(x), round(y)) for x, y in landmarks]
    return dlib.get_face_chip(image, dlib.full_object_detection(dlib.rectangle(), points), CHIP_SIZE, CHIP_PADDING)


class FaceEmbedder:
    """Compute face landmarks and vectors. Thread-safe.

    `weights` is a directory or hub repository, or empty for the `face-recognition-models` package.
    """

    def __init__(self, weights: str) -> None:
        import dlib

        resnet_path = _locate_file(weights, RESNET_FILE)
        with wrap_model_errors(f"the face networks in {resnet_path.parent}"):
            self._predict_landmarks = dlib.shape_predictor(str(_locate_file(weights, LANDMARKS_FILE)))
            self._resnet = dlib.face_recognition_model_v1(str(resnet_path))
        self._resnet_lock = threading.Lock()  # dlib releases the GIL, and two threads in one network crash the process
        digest = hashlib.sha256(resnet_path.read_bytes()).hexdigest()[: len(PUBLISHED_DIGEST)]
        self.version = PUBLISHED_VERSION if digest == PUBLISHED_DIGEST else f"dlib-resnet-{digest}"
        """Identifies the ResNet by its content. Vectors of two versions are not comparable."""

    def predict_landmarks(self, image: np.ndarray, box: np.ndarray) -> np.ndarray:
        """Return the landmarks [LANDMARK_COUNT, 2] of the face in `box`, in pixels of the RGB `image`."""
        points = self._predict_landmarks(image, to_rectangle(box)).parts()
        return np.array([(point.x, point.y) for point in points], float)

    def embed_chips(self, chips: Sequence[np.ndarray]) -> np.ndarray:
        """Return vectors [chips, 128], to be compared by Euclidean distance."""
        with self._resnet_lock:
            return np.array([self._resnet.compute_face_descriptor(chip) for chip in chips], np.float32)

    @cached_property
    def blank_vector(self) -> np.ndarray:
        """The vector of a blank chip. All faces share this component, which would dominate a cosine."""
        return self.embed_chips([np.full((CHIP_SIZE, CHIP_SIZE, 3), 128, np.uint8)])[0]


load_face_embedder = cache_loader(FaceEmbedder)
