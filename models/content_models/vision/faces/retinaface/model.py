"""Serve RetinaFace."""

import cv2
import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.runtime import ExportSpec, load_network
from content_models.vision.faces.detection import Face, to_rectangle
from content_models.vision.faces.geometry import get_box_sizes
from content_models.vision.faces.retinaface.anchors import (
    MAX_FACE_SIZE,
    MAX_STRIDE,
    OUTPUT_WIDTH,
    build_anchors,
    decode_faces,
)

MIN_FACE_PROBABILITY = 0.7
"""Training samples only a few negatives for each positive, so the probabilities are too high for a threshold of 0.5."""
MAX_OVERLAP_IOU = 0.3
PYRAMID_FACTOR = 4
"""Faces larger than MAX_FACE_SIZE are detected in copies of the image that are smaller by powers of this factor."""


class RetinaFaceDetector:
    """Detect faces with the RetinaFace in `directory`. Thread-safe."""

    def __init__(self, directory: ModelDirectory) -> None:
        def build_spec() -> ExportSpec:
            from content_models.vision.faces.retinaface.network import RetinaFace

            network = directory.load_weights(RetinaFace(directory.config["backbone"]))
            return ExportSpec(network, (np.zeros((1, 2 * MAX_STRIDE, 2 * MAX_STRIDE, 3), np.uint8),))

        self._network = load_network(f"retinaface {directory.digest}", build_spec)

    def detect_faces(self, image: np.ndarray) -> list[Face]:
        """Return the faces in the RGB `image`, by descending probability."""
        candidates = [self._detect_candidates(image, 1)]
        while min(image.shape[:2]) > MAX_FACE_SIZE:
            image = cv2.resize(image, None, fx=1 / PYRAMID_FACTOR, fy=1 / PYRAMID_FACTOR, interpolation=cv2.INTER_AREA)
            candidates.append(self._detect_candidates(image, PYRAMID_FACTOR ** len(candidates)))
        boxes, landmarks, probabilities = map(np.concatenate, zip(*candidates, strict=True))
        rectangles = np.hstack([boxes[:, :2], get_box_sizes(boxes)])
        indices = cv2.dnn.NMSBoxes(rectangles.tolist(), probabilities.tolist(), 0, MAX_OVERLAP_IOU)
        return [Face(to_rectangle(boxes[index]), float(probabilities[index]), landmarks[index]) for index in indices]

    def _detect_candidates(self, image: np.ndarray, scale: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the boxes and landmarks, multiplied by `scale`, and the probabilities of the anchors with a face."""
        height, width = image.shape[:2]
        padded_image = np.pad(image, [(0, -height % MAX_STRIDE), (0, -width % MAX_STRIDE), (0, 0)])
        outputs = np.concatenate([level.reshape(-1, OUTPUT_WIDTH) for level in self._network(padded_image[None])])
        probabilities = 0.5 + 0.5 * np.tanh(outputs[:, 0] / 2)  # the sigmoid, without overflow
        is_face = probabilities >= MIN_FACE_PROBABILITY
        faces = decode_faces(outputs[is_face, 1:], build_anchors(*padded_image.shape[:2])[is_face])
        return faces.boxes * scale, faces.landmarks * scale, probabilities[is_face]
