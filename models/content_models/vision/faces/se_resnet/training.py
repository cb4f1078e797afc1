"""Train the face embedder with AdaCos, and calibrate its distances on people that it was not trained on."""

import math
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from content_models.model_directory import ModelDirectory, extract_weights
from content_models.model_names import RESNET_50
from content_models.training.loop import CHECKPOINT_FILE, fit_network, spawn_rng, to_tensors
from content_models.training.options import TrainingOptions
from content_models.vision.faces.augmentation import LabelledChip, distort_chip
from content_models.vision.faces.embedder import VECTOR_WIDTH
from content_models.vision.faces.gallery import MATCH_DISTANCE
from content_models.vision.faces.se_resnet.network import SeResNet
from content_models.vision.fusion.training import AdaCos

BATCH_SIZE = 16
PEOPLE_PER_CALIBRATION_PERSON = 6
MIN_CALIBRATION_PERSON_COUNT = 2
MAX_CALIBRATION_PERSON_COUNT = 100
MAX_CALIBRATION_CHIP_COUNT = 1000
FALSE_MATCH_RATE = 0.001
"""The fraction of pairs of different people whose distance is below MATCH_DISTANCE."""


def compute_vector_scale(vectors: np.ndarray, names: np.ndarray) -> float:
    """Return the factor that gives the unit `vectors` of the people `names` the FALSE_MATCH_RATE."""
    cosine_threshold = np.quantile((vectors @ vectors.T)[names[:, None] != names], 1 - FALSE_MATCH_RATE)
    # The lower bound is for a photo that is listed under two names.
    return MATCH_DISTANCE / math.sqrt(max(2 - 2 * cosine_threshold, np.finfo(np.float16).eps))


def _split_people(chips: Sequence[LabelledChip], seed: int) -> tuple[list[LabelledChip], list[LabelledChip]]:
    """Return the training chips and the calibration chips, which have no person in common."""
    rng = np.random.default_rng(seed)
    names = rng.permutation(sorted({chip.name for chip in chips}))
    person_count = np.clip(
        len(names) // PEOPLE_PER_CALIBRATION_PERSON, MIN_CALIBRATION_PERSON_COUNT, MAX_CALIBRATION_PERSON_COUNT
    )
    calibration_names = set(names[:person_count])
    calibration_chips = [
        chip
        for name in names[:person_count]
        for chip in [chip for chip in chips if chip.name == name][: MAX_CALIBRATION_CHIP_COUNT // person_count]
    ]
    return [chip for chip in chips if chip.name not in calibration_names], calibration_chips


@torch.no_grad()
def _embed_chips(network: nn.Module, chips: Sequence[LabelledChip]) -> np.ndarray:
    batches = (
        np.stack([chip.decode_pixels() for chip, _ in batch]) for batch in batched(chips, BATCH_SIZE, strict=False)
    )
    return torch.cat([network(*to_tensors([batch])) for batch in batches]).cpu().numpy()


def train_embedder(
    chips: Sequence[LabelledChip], config: dict[str, Any], options: TrainingOptions, output_directory: Path
) -> ModelDirectory:
    """Train on `chips`, which show at least MIN_CALIBRATION_PERSON_COUNT + 2 people."""
    config = config | {"method": options.method, "backbone": options.encoder or RESNET_50}
    training_chips, calibration_chips = _split_people(chips, options.seed)
    names, labels = np.unique([chip.name for chip in training_chips], return_inverse=True)

    def build_network() -> SeResNet:
        network = SeResNet(config["backbone"])
        network.add_module("loss", AdaCos(torch.randn(len(names), VECTOR_WIDTH) / VECTOR_WIDTH**0.5))
        return network

    def compute_loss(network: SeResNet, chip_indices: list[int]) -> Tensor:
        images = [distort_chip(training_chips[index].chip.decode_pixels(), spawn_rng()) for index in chip_indices]
        inputs, batch_labels = to_tensors([np.stack(images), labels[chip_indices]])
        return network.get_submodule("loss")(network(inputs), batch_labels)

    # Some chips are repeated to fill the last batch, since batch normalisation fails on a single row.
    sample_count = math.ceil(len(training_chips) / BATCH_SIZE) * BATCH_SIZE
    chip_indices = [index % len(training_chips) for index in range(sample_count)]
    schedule = options.build_schedule(20, BATCH_SIZE, learning_rate=3e-3, encoder_learning_rate=5e-4)
    checkpoint = output_directory / CHECKPOINT_FILE
    network = fit_network(build_network, chip_indices, compute_loss, schedule, checkpoint=checkpoint)
    delattr(network, "loss")
    calibration_names = np.array([chip.name for chip in calibration_chips])
    scale = compute_vector_scale(_embed_chips(network, calibration_chips), calibration_names)
    return ModelDirectory.write(output_directory, config | {"scale": scale}, extract_weights(network))
