"""Train C-FAN with a triplet loss on aggregated sets of faces. It needs identities, but no quality labels."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from content_models.model_directory import ModelDirectory, extract_weights
from content_models.model_names import MOBILENET_V2
from content_models.runtime.machine import get_device
from content_models.training.loop import fit_network, spawn_rng, to_tensors
from content_models.training.options import TrainingOptions, compute_epoch_count
from content_models.vision.faces.augmentation import LabelledChip, distort_chip
from content_models.vision.faces.cfan.network import Cfan, aggregate_vectors, build_quality_head
from content_models.vision.fusion.training import compute_triplet_loss

DISTORTION_STRENGTHS = (2, 3)
"""Each chip is also trained on with these distortions, since a video's faces are worse than most photos."""
FACES_PER_SET = 3
SETS_PER_PERSON = 2


def fit_quality_head(
    features: np.ndarray, vectors: np.ndarray, names: Sequence[str], options: TrainingOptions
) -> nn.Sequential:
    """Fit the head that weights the face `vectors` by their `features`. `names` has the person of each row."""
    _, labels = np.unique(names, return_inverse=True)
    indices_by_label = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    centred_vectors = vectors - vectors.mean(axis=0)

    def compute_loss(head: nn.Sequential, person_labels: list[int]) -> Tensor:
        rng = spawn_rng()
        set_labels = np.repeat(person_labels, SETS_PER_PERSON)
        indices = np.stack([rng.choice(indices_by_label[label], FACES_PER_SET) for label in set_labels])
        set_features, set_vectors, targets = to_tensors([features[indices], centred_vectors[indices], set_labels])
        logits = head(set_features.flatten(0, 1)).view_as(set_vectors)
        return compute_triplet_loss(aggregate_vectors(set_vectors, logits), targets)

    epochs = compute_epoch_count(len(labels), target_sample_count=20_000, min_epochs=3, max_epochs=100)
    schedule = options.build_schedule(epochs, batch_size=64, learning_rate=3e-3, mixed_precision=False)
    return fit_network(lambda: build_quality_head(features.shape[1]), labels.tolist(), compute_loss, schedule)


def train_cfan(
    chips: Sequence[LabelledChip],
    embed_chips: Callable[[Sequence[np.ndarray]], np.ndarray],
    config: dict[str, Any],
    options: TrainingOptions,
    output_directory: Path,
) -> ModelDirectory:
    """Train on `chips` and distorted copies of them. The embedder `embed_chips` and the backbone are frozen."""
    config = config | {"method": options.method, "backbone": options.encoder or MOBILENET_V2}
    network = Cfan(config["backbone"]).to(get_device()).eval()
    rng = np.random.default_rng(options.seed)
    features = []
    vectors = []
    names = []
    for chip, name in chips:
        pixels = chip.decode_pixels()
        views = [pixels, *(distort_chip(pixels, rng, strength) for strength in DISTORTION_STRENGTHS)]
        with torch.no_grad():
            features.append(network.extract_features(*to_tensors([np.stack(views)])).cpu().numpy())
        vectors.append(embed_chips(views))
        names += [name] * len(views)
    network.head = fit_quality_head(np.concatenate(features), np.concatenate(vectors), names, options)
    return ModelDirectory.write(output_directory, config, extract_weights(network))
