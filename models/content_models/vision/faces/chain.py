"""Detect, align, score and embed faces. Each step uses a trained network if there is one, and otherwise dlib."""

from typing import NamedTuple

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.vision.faces.cfan.model import CfanScorer
from content_models.vision.faces.detection import Face, detect_faces, score_face_quality
from content_models.vision.faces.embedder import extract_chip, load_face_embedder
from content_models.vision.faces.landmarks.model import LandmarkRefiner
from content_models.vision.faces.retinaface.model import RetinaFaceDetector
from content_models.vision.faces.se_resnet.model import SeResNetEmbedder

MAX_IMAGE_SIDE = 800
"""Callers downscale photos and frames to this side."""


class FaceModels(NamedTuple):
    """The trained model of each step, or None for dlib's."""

    detector: ModelDirectory | None = None
    refiner: ModelDirectory | None = None
    embedder: ModelDirectory | None = None
    scorer: ModelDirectory | None = None


class FaceChain:
    """The steps from an RGB image to face vectors. Thread-safe. `dlib_weights` is the argument of `FaceEmbedder`."""

    def __init__(self, dlib_weights: str, models: FaceModels) -> None:
        dlib_networks = load_face_embedder(dlib_weights)
        self._detector = RetinaFaceDetector(models.detector) if models.detector else None
        self._scorer = CfanScorer(models.scorer) if models.scorer else None
        self.refiner = LandmarkRefiner(models.refiner) if models.refiner else dlib_networks
        self.embedder = SeResNetEmbedder(models.embedder) if models.embedder else dlib_networks

    def detect_faces(self, image: np.ndarray) -> list[Face]:
        """Return the faces in `image`."""
        if self._detector:
            return self._detector.detect_faces(image)
        return detect_faces(image, upsample=max(image.shape) <= MAX_IMAGE_SIDE // 2)

    def detect_main_face(self, image: np.ndarray) -> Face | None:
        """Return the most prominent face in `image`, or None if it has no face."""
        if self._detector:
            faces = self._detector.detect_faces(image)
        else:
            faces = detect_faces(image) or detect_faces(image, upsample=True)
        return max(faces, key=lambda face: face.compute_prominence(image.shape), default=None)

    def align_face(self, image: np.ndarray, face: Face) -> np.ndarray:
        """Return the chip [CHIP_SIZE, CHIP_SIZE, 3] of `face`."""
        return extract_chip(image, self.refiner.predict_landmarks(image, face.edges))

    def score_face(self, face: Face, chip: np.ndarray) -> float:
        """Return a score that is higher if `face` is more suitable for identification."""
        return self._scorer.score_chip(chip) if self._scorer else score_face_quality(face, chip)

    def embed_main_face(self, image: np.ndarray) -> np.ndarray | None:
        """Return the vector of the most prominent face in `image`, or None if it has no face."""
        face = self.detect_main_face(image)
        return self.embedder.embed_chips([self.align_face(image, face)])[0] if face else None
