"""Train the aesthetics head: by earth mover's distance on rows with votes, and by squared error on the others."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from content_models.model_directory import ModelDirectory, extract_weights
from content_models.training.loop import fit_network, to_tensors
from content_models.training.options import TrainingOptions
from content_models.vision.aesthetics.kernel import fit_kernel_features
from content_models.vision.aesthetics.network import AestheticsHead
from content_models.vision.image_text import siglip

MAX_DEGRADED_IMAGES_BY_METHOD = {"kernel": 40, "head": 150}
DEGRADED_ROW_WEIGHT_BY_METHOD = {"kernel": 0.03, "head": 0.3}
"""A higher weight penalizes defects more, and ranks undamaged photos less accurately."""
DEGRADED_RATING_DROP = 0.8
"""A degraded copy is rated this many standard deviations below its original."""
VOTE_LOSS_WEIGHT = 4
RIDGE_PENALTIES = np.geomspace(0.03, 10, 12)


class RatedImage(NamedTuple):
    """A training image and its mean rating."""

    image: np.ndarray
    """RGB [siglip.IMAGE_SIZE, siglip.IMAGE_SIZE, 3]."""
    score: float
    votes: tuple[float, ...] = ()
    """The number of votes for each rating, starting at 1."""


class _TrainingRow(NamedTuple):
    vector: np.ndarray
    score: float
    votes: tuple[float, ...]
    is_difference: bool = False
    """Whether `vector` and `score` are differences between a degraded copy and its original."""
    loss_weight: float = 1


def _degrade_image(image: np.ndarray, other_image: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Return `image` blurred, darkened, and dissolving into `other_image`: defects that rated photos do not have."""
    blurred_image = cv2.GaussianBlur(image, (0, 0), rng.uniform(1, 4))
    blend_weight = rng.uniform(0.35, 0.5)
    dark_image = cv2.convertScaleAbs(image, alpha=rng.uniform(0.12, 0.4))
    return [blurred_image, dark_image, cv2.addWeighted(image, 1 - blend_weight, other_image, blend_weight, 0)]


def _embed_rated_images(
    rated_images: Iterable[RatedImage], options: TrainingOptions
) -> tuple[list[_TrainingRow], list[tuple[np.ndarray, np.ndarray]]]:
    """Return a row for each of `rated_images`, and the vector of each degraded copy with that of its original."""
    rng = np.random.default_rng(options.seed)
    rows = []
    degraded_pairs = []
    previous_image = None
    for index, (image, score, votes) in enumerate(rated_images):
        degraded_images: list[np.ndarray] = []
        if previous_image is not None and index <= MAX_DEGRADED_IMAGES_BY_METHOD[options.method]:
            degraded_images = _degrade_image(image, previous_image, rng)
        vector, *degraded_vectors = siglip.embed_images([image, *degraded_images])
        rows.append(_TrainingRow(vector, score, votes))
        degraded_pairs += [(degraded_vector, vector) for degraded_vector in degraded_vectors]
        previous_image = image
    return rows, degraded_pairs


def compute_earth_movers_distance(predicted: Tensor, expected: Tensor) -> Tensor:
    """Return the squared earth mover's distance [rows] between two distributions [rows, ratings]."""
    return (predicted - expected).cumsum(1).square().sum(1)


def train_aesthetics(
    rated_images: Iterable[RatedImage], config: dict[str, Any], options: TrainingOptions, output_directory: Path
) -> ModelDirectory:
    """Train the head on `rated_images` and on degraded copies of them, starting from a ridge regression.

    The method `head` reads an image's vector. `kernel` also reads its `KernelFeatures`.
    """
    rated_rows, degraded_pairs = _embed_rated_images(rated_images, options)
    kernel = fit_kernel_features(np.array([row.vector for row in rated_rows])) if options.method == "kernel" else None

    def compute_features(vector: np.ndarray) -> np.ndarray:
        return np.concatenate([vector, kernel.transform_vectors(vector)], dtype=np.float32) if kernel else vector

    differences = [compute_features(degraded) - compute_features(original) for degraded, original in degraded_pairs]
    mean = float(np.mean([row.score for row in rated_rows]))
    deviation = float(np.std([row.score for row in rated_rows]))
    # Scores are standardized so that float16 can store the weights for any scale. Votes define their own scale.
    has_votes = any(row.votes for row in rated_rows)
    origin = 0.0 if has_votes else mean
    unit = 1.0 if has_votes else deviation
    rows = [_TrainingRow(compute_features(row.vector), (row.score - origin) / unit, row.votes) for row in rated_rows]
    score_difference = -DEGRADED_RATING_DROP * deviation / unit
    loss_weight = DEGRADED_ROW_WEIGHT_BY_METHOD[options.method]
    rows += [
        _TrainingRow(difference, score_difference, (), is_difference=True, loss_weight=loss_weight)
        for difference in differences
    ]
    weight, bias, penalty = _fit_ridge(rows)

    def build_head() -> AestheticsHead:
        head = AestheticsHead(len(weight))
        head.mean.load_state_dict({"weight": torch.tensor(weight[None]), "bias": torch.tensor([bias])})
        return head

    def compute_loss(head: AestheticsHead, batch: list[_TrainingRow]) -> Tensor:
        return _compute_row_losses(head, batch).mean() + penalty * head.mean.weight.square().sum() / len(rows)

    schedule = options.build_schedule(
        default_epochs=60, batch_size=1024, learning_rate=1e-2, weight_decay=0, mixed_precision=False
    )
    head = fit_network(build_head, rows, compute_loss, schedule)
    config = config | {"method": options.method, "origin": origin, "unit": unit, "mean": mean, "deviation": deviation}
    arrays = extract_weights(head)
    if kernel:
        config["gamma"] = kernel.gamma
        arrays["anchors"] = kernel.anchors
        # The whitening is folded into the weights, so that the stored model reads plain similarities.
        for key in ("mean.weight", "spread.weight"):
            vector_weights, kernel_weights = np.split(arrays[key], [kernel.anchors.shape[1]], axis=1)
            arrays[key] = np.hstack([vector_weights, kernel_weights @ kernel.whitening.T])
    return ModelDirectory.write(output_directory, config, arrays)


def _compute_row_losses(head: AestheticsHead, batch: list[_TrainingRow]) -> Tensor:
    vectors, scores, is_difference, loss_weights = to_tensors(
        [
            np.array([row.vector for row in batch], np.float32),
            np.array([row.score for row in batch], np.float32),
            np.array([row.is_difference for row in batch], np.float32),
            np.array([row.loss_weight for row in batch], np.float32),
        ]
    )
    predictions = head(vectors) - is_difference * head.mean.bias  # the bias cancels in a difference
    losses = (predictions - scores).square() * loss_weights
    voted_indices = [index for index, row in enumerate(batch) if row.votes]
    if voted_indices:
        [votes] = to_tensors([np.array([batch[index].votes for index in voted_indices], np.float32)])
        predicted = head.predict_distribution(vectors[voted_indices], votes.shape[1])
        expected = votes / votes.sum(1, keepdim=True)
        losses[voted_indices] = VOTE_LOSS_WEIGHT * compute_earth_movers_distance(predicted, expected)
    return losses


def _fit_ridge(rows: list[_TrainingRow]) -> tuple[np.ndarray, float, float]:
    """Return the weights, bias and penalty of the ridge fit with the lowest leave-one-out error on rated rows."""
    vectors = np.array([row.vector for row in rows], np.float64)
    scores = np.array([row.score for row in rows])
    is_rated = np.array([not row.is_difference for row in rows])
    mean_vector = vectors[is_rated].mean(axis=0)
    mean_score = scores[is_rated].mean()
    row_scales = np.sqrt([row.loss_weight for row in rows])
    targets = row_scales * np.where(is_rated, scores - mean_score, scores)
    features = row_scales[:, None] * np.where(is_rated[:, None], vectors - mean_vector, vectors)
    left_vectors, singular_values, right_vectors = np.linalg.svd(features, full_matrices=False)
    projected_targets = left_vectors.T @ targets

    def compute_leave_one_out_error(penalty: float) -> float:
        shrinkage = singular_values**2 / (singular_values**2 + penalty)
        residuals = targets - left_vectors @ (shrinkage * projected_targets)
        leverages = left_vectors**2 @ shrinkage
        return np.square(residuals / (1 - leverages))[is_rated].mean()

    penalty = float(min(RIDGE_PENALTIES, key=compute_leave_one_out_error))
    weight = right_vectors.T @ (singular_values / (singular_values**2 + penalty) * projected_targets)
    return weight.astype(np.float32), float(mean_score - weight @ mean_vector), penalty
