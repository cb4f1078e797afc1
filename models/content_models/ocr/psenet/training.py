"""Train PSENet, on PP-OCR's frozen backbone or on a ResNet."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from content_models.model_directory import ModelDirectory, extract_weights
from content_models.ocr.ppocr_backbones import build_backbone_config
from content_models.ocr.psenet.crops import CropSampler
from content_models.ocr.psenet.model import load_input_network
from content_models.ocr.psenet.network import build_psenet
from content_models.training.loop import CHECKPOINT_FILE, fit_network, spawn_rng, to_tensors
from content_models.training.options import TrainingOptions

CROPS_PER_EPOCH = 800
NEGATIVES_PER_POSITIVE = 3
MIN_NEGATIVE_COUNT = 1000


def _compute_segmentation_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Return the paper's dice losses, plus cross-entropy on text and hard negatives, which speeds up early training."""
    targets = masks[:, :-1]
    loss_mask = masks[:, -1:]
    probabilities = logits.sigmoid() * loss_mask
    intersections = (probabilities * targets).sum((0, 2, 3))
    dice_losses = 1 - (2 * intersections + 1) / ((probabilities.square() + targets).sum((0, 2, 3)) + 1)
    cross_entropy = nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    pixel_losses = cross_entropy.mul(loss_mask).mean(1)
    is_text = targets[:, -1] > 0
    negative_count = min(int((~is_text).sum()), NEGATIVES_PER_POSITIVE * int(is_text.sum()) + MIN_NEGATIVE_COUNT)
    hard_negative_losses = pixel_losses[~is_text].topk(negative_count).values
    return dice_losses.mean() + torch.cat([pixel_losses[is_text], hard_negative_losses]).mean()


def train_detector(
    sampler: CropSampler, ppocr_weights: str, config: dict[str, Any], options: TrainingOptions, output_directory: Path
) -> ModelDirectory:
    """Train PSENet on CROPS_PER_EPOCH crops of `sampler` per epoch. `options.encoder` selects a ResNet backbone."""
    backbone_config = {"backbone": options.encoder} if options.encoder else build_backbone_config(ppocr_weights, "det")
    config = config | backbone_config | {"method": options.method}
    compute_inputs = load_input_network(config, ppocr_weights)

    def compute_loss(network: nn.Module, crop_indices: list[int]) -> Tensor:
        rng = spawn_rng()
        crops = [sampler.sample_crop(rng) for _ in crop_indices]
        inputs = compute_inputs(np.stack([crop.pixels for crop in crops]))
        [masks] = to_tensors([np.stack([crop.masks for crop in crops])])
        return _compute_segmentation_loss(network(*to_tensors(inputs)).float(), masks)

    if options.encoder:
        schedule = options.build_schedule(
            default_epochs=8, batch_size=8, learning_rate=3e-3, encoder_learning_rate=8e-4
        )
    else:
        schedule = options.build_schedule(default_epochs=4, batch_size=8, learning_rate=6e-3)
    checkpoint = output_directory / CHECKPOINT_FILE
    network = fit_network(
        lambda: build_psenet(config), range(CROPS_PER_EPOCH), compute_loss, schedule, checkpoint=checkpoint
    )
    return ModelDirectory.write(output_directory, config, extract_weights(network))
