"""Serve the landmark refiner."""

import cv2
import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.runtime import ExportSpec, load_network
from content_models.vision.faces.geometry import (
    build_transform,
    draw_image,
    get_box_centres,
    get_box_sizes,
    transform_points,
)
from content_models.vision.faces.landmarks.dimensions import CROP_SIZE, FACE_SIZE


class LandmarkRefiner:
    """Locate the landmarks of a detected face with the network in `directory`. Thread-safe."""

    def __init__(self, directory: ModelDirectory) -> None:
        def build_spec() -> ExportSpec:
            from content_models.vision.faces.landmarks.network import LandmarkNetwork

            network = directory.load_weights(LandmarkNetwork(directory.config["backbone"]))
            return ExportSpec(network, (np.zeros((1, CROP_SIZE, CROP_SIZE, 3), np.uint8),), fixed_row_shape=True)

        self._network = load_network(f"face landmarks {directory.digest}", build_spec, exact=True)

    def predict_landmarks(self, image: np.ndarray, box: np.ndarray) -> np.ndarray:
        """Return the landmarks [LANDMARK_COUNT, 2] of the face in `box`, in pixels of the RGB `image`."""
        scale = FACE_SIZE / get_box_sizes(box).mean()
        transform = build_transform(get_box_centres(box), np.full(2, CROP_SIZE / 2), scale)
        crop = draw_image(np.zeros((CROP_SIZE, CROP_SIZE, 3), np.uint8), image, transform)
        [[landmarks]] = self._network(crop[None])
        return transform_points(landmarks, cv2.invertAffineTransform(transform))
