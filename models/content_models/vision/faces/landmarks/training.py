"""Train the landmark refiner on crops around perturbed face boxes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from content_models.model_directory import ModelDirectory, extract_weights
from content_models.model_names import MOBILENET_V2
from content_models.training.loop import CHECKPOINT_FILE, fit_network, spawn_rng, to_tensors
from content_models.training.options import TrainingOptions
from content_models.vision.faces.augmentation import LabelledImage, distort_pixels, sample_transform
from content_models.vision.faces.geometry import draw_image, get_box_centres, get_box_sizes
from content_models.vision.faces.landmarks.dimensions import CROP_SIZE, FACE_SIZE
from content_models.vision.faces.landmarks.network import LandmarkNetwork

MIN_CROPS_PER_EPOCH = 800
BOX_OFFSET_DEVIATION = 0.06
"""A detector's error in the position of a box, as a fraction of its side."""
BOX_LOG_SIZE_DEVIATION = 0.12


def _sample_crop(image: LabelledImage, face_index: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a distorted crop of the face at `face_index` of `image`, and its landmarks in that crop."""
    box = image.labels.boxes[face_index]
    scale = FACE_SIZE / get_box_sizes(box).mean() * rng.lognormal(0, BOX_LOG_SIZE_DEVIATION)
    target_point = rng.normal(CROP_SIZE / 2, BOX_OFFSET_DEVIATION * FACE_SIZE, 2)
    transform = sample_transform(get_box_centres(box), target_point, scale, rng)
    crop = draw_image(np.zeros((CROP_SIZE, CROP_SIZE, 3), np.uint8), image.image.decode_pixels(), transform)
    return distort_pixels(crop, rng), image.labels.apply_transform(transform).landmarks[face_index].astype(np.float32)


def train_landmarks(
    images: Sequence[LabelledImage], config: dict[str, Any], options: TrainingOptions, output_directory: Path
) -> ModelDirectory:
    """Train on the faces of `images` that have landmarks. An epoch is one crop per face, or MIN_CROPS_PER_EPOCH."""
    config = config | {"method": options.method, "backbone": options.encoder or MOBILENET_V2}
    faces = [(image, int(index)) for image in images for index in np.flatnonzero(image.labels.has_landmarks)]

    def compute_loss(network: LandmarkNetwork, crop_indices: list[int]) -> Tensor:
        examples = [_sample_crop(*faces[index % len(faces)], spawn_rng()) for index in crop_indices]
        crops, landmarks = to_tensors([np.stack(column) for column in zip(*examples, strict=True)])
        return (network(crops) - landmarks).abs().mean()

    schedule = options.build_schedule(default_epochs=30, batch_size=16, learning_rate=5e-3, encoder_learning_rate=2e-3)
    network = fit_network(
        lambda: LandmarkNetwork(config["backbone"]),
        range(max(MIN_CROPS_PER_EPOCH, len(faces))),
        compute_loss,
        schedule,
        checkpoint=output_directory / CHECKPOINT_FILE,
    )
    return ModelDirectory.write(output_directory, config, extract_weights(network))
