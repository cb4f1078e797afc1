"""Train RetinaFace on mosaics of labelled images, with the paper's multi-task loss."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from content_models.model_directory import ModelDirectory, extract_weights
from content_models.model_names import MOBILENET_V2
from content_models.training.loop import CHECKPOINT_FILE, fit_network, spawn_rng, to_tensors
from content_models.training.options import TrainingOptions
from content_models.vision.faces.augmentation import LabelledImage, distort_pixels, sample_transform
from content_models.vision.faces.geometry import (
    LANDMARK_COUNT,
    FaceLabels,
    compute_iou_matrix,
    draw_image,
    get_box_centres,
    get_box_sizes,
    transform_points,
)
from content_models.vision.faces.retinaface.anchors import (
    BOX_WIDTH,
    MAX_FACE_SIZE,
    MIN_FACE_SIZE,
    OUTPUT_WIDTH,
    build_anchors,
    encode_faces,
)
from content_models.vision.faces.retinaface.network import RetinaFace

CROP_SIZE = 192
MIN_CROPS_PER_EPOCH = 400
FACE_LAYER_COUNT = 2
"""The number of images with a face that are drawn over the background of a mosaic."""
FACE_LAYER_PROBABILITY = 0.8
MIN_POSITIVE_IOU = 0.5
MAX_NEGATIVE_IOU = 0.3
NEGATIVES_PER_POSITIVE = 3
MIN_NEGATIVE_COUNT = 16
BOX_LOSS_WEIGHT = 0.25
LANDMARK_LOSS_WEIGHT = 0.1

# The classes of an anchor.
POSITIVE = 1
NEGATIVE = 0
IGNORED = -1


def _is_inside(points: np.ndarray, image: np.ndarray) -> np.ndarray:
    return ((points >= 0) & (points < image.shape[1::-1])).all(1)


def _sample_mosaic(
    images: Sequence[LabelledImage], face_images: Sequence[LabelledImage], rng: np.random.Generator
) -> tuple[np.ndarray, FaceLabels]:
    """Draw some of `face_images`, each with a face at a random size, over a crop of one of `images`."""
    background = images[int(rng.integers(len(images)))]
    pixels = background.image.decode_pixels()
    source_point = rng.uniform(0.3, 0.7, 2) * pixels.shape[1::-1]
    scale = CROP_SIZE / min(pixels.shape[:2]) * rng.uniform(1, 2.5)
    transform = sample_transform(source_point, np.full(2, CROP_SIZE / 2), scale, rng)
    canvas = draw_image(np.zeros((CROP_SIZE, CROP_SIZE, 3), np.uint8), pixels, transform)
    labels = background.labels.apply_transform(transform)

    face_sizes = np.exp(rng.uniform(np.log(MIN_FACE_SIZE), np.log(MAX_FACE_SIZE), FACE_LAYER_COUNT))
    for face_size in sorted(face_sizes[rng.random(FACE_LAYER_COUNT) < FACE_LAYER_PROBABILITY], reverse=True):
        layer = face_images[int(rng.integers(len(face_images)))]
        pixels = layer.image.decode_pixels()
        box = rng.choice(layer.labels.boxes)
        target_point = rng.uniform(face_size / 3, CROP_SIZE - face_size / 3, 2)
        transform = sample_transform(get_box_centres(box), target_point, face_size / get_box_sizes(box).mean(), rng)
        draw_image(canvas, pixels, transform)
        inverse_transform = np.linalg.inv(np.vstack([transform, [0, 0, 1]]))[:2]
        is_covered = _is_inside(transform_points(get_box_centres(labels.boxes), inverse_transform), pixels)
        label_parts = zip(labels.select_faces(~is_covered), layer.labels.apply_transform(transform), strict=True)
        labels = FaceLabels(*map(np.concatenate, label_parts))
    return distort_pixels(canvas, rng), labels.select_faces(_is_inside(get_box_centres(labels.boxes), canvas))


def assign_anchors(labels: FaceLabels, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the class [anchors] and the regression target [anchors, OUTPUT_WIDTH - 1] of each of `anchors`."""
    classes = np.full(len(anchors), NEGATIVE)
    targets = np.full((len(anchors), 2 * LANDMARK_COUNT + BOX_WIDTH), np.nan, np.float32)
    if len(labels.boxes):
        ious = compute_iou_matrix(anchors, labels.boxes)
        is_positive = ious.max(1) >= MIN_POSITIVE_IOU
        is_positive[ious.argmax(0)[ious.max(0) >= MAX_NEGATIVE_IOU]] = True
        classes[ious.max(1) >= MAX_NEGATIVE_IOU] = IGNORED
        classes[is_positive] = POSITIVE
        targets[is_positive] = encode_faces(labels.select_faces(ious.argmax(1)[is_positive]), anchors[is_positive])
    return classes, targets


def compute_detection_loss(outputs: Tensor, classes: Tensor, targets: Tensor) -> Tensor:
    """Return cross-entropy on positives and the hardest negatives, plus smooth L1 on the `targets` that are not NaN."""
    positive_logits = outputs[..., 0][classes == POSITIVE]
    negative_count = max(MIN_NEGATIVE_COUNT, NEGATIVES_PER_POSITIVE * len(positive_logits))
    negative_logits = outputs[..., 0][classes == NEGATIVE].topk(negative_count).values
    class_loss = nn.functional.softplus(torch.cat([-positive_logits, negative_logits])).sum()
    errors = nn.functional.smooth_l1_loss(outputs[..., 1:], targets.nan_to_num(), reduction="none") * ~targets.isnan()
    box_loss = BOX_LOSS_WEIGHT * errors[..., :BOX_WIDTH].sum()
    landmark_loss = LANDMARK_LOSS_WEIGHT * errors[..., BOX_WIDTH:].sum()
    return (class_loss + box_loss + landmark_loss) / max(1, len(positive_logits))


def train_retinaface(
    images: Sequence[LabelledImage], config: dict[str, Any], options: TrainingOptions, output_directory: Path
) -> ModelDirectory:
    """Train on `images`, of which at least one has a face. An epoch is one mosaic per image, or MIN_CROPS_PER_EPOCH."""
    config = config | {"method": options.method, "backbone": options.encoder or MOBILENET_V2}
    face_images = [image for image in images if len(image.labels.boxes)]
    anchors = build_anchors(CROP_SIZE, CROP_SIZE)

    def sample_example(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        mosaic, labels = _sample_mosaic(images, face_images, rng)
        return mosaic, *assign_anchors(labels, anchors)

    def compute_loss(network: RetinaFace, crop_indices: list[int]) -> Tensor:
        examples = [sample_example(spawn_rng()) for _ in crop_indices]
        mosaics, classes, targets = to_tensors([np.stack(column) for column in zip(*examples, strict=True)])
        outputs = torch.cat([level.reshape(len(mosaics), -1, OUTPUT_WIDTH) for level in network(mosaics)], dim=1)
        return compute_detection_loss(outputs.float(), classes, targets)

    schedule = options.build_schedule(default_epochs=30, batch_size=8, learning_rate=4e-3, encoder_learning_rate=6e-4)
    network = fit_network(
        lambda: RetinaFace(config["backbone"]),
        range(max(MIN_CROPS_PER_EPOCH, len(images))),
        compute_loss,
        schedule,
        checkpoint=output_directory / CHECKPOINT_FILE,
    )
    return ModelDirectory.write(output_directory, config, extract_weights(network))
