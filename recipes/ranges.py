"""Calibrate the int8 activation ranges of the two shared encoders: `python recipes/ranges.py DATA`.

Increment `EXPORT_FORMAT` afterwards, so that cached networks are compiled again.
"""

import logging
import random
from collections.abc import Callable
from itertools import batched
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.numpy import save
from torch import Tensor, nn

from content_models.model_names import SENTENCE_ENCODER, SIGLIP
from content_models.pretrained import SHIPPED_RANGES
from content_models.runtime.int8 import Int8Linear, is_transformer_block_layer, measure_ranges
from content_models.text.encoder.config import EncoderConfig
from content_models.text.encoder.network import Transformer
from content_models.text.encoder.tokenization import WindowTokenizer, split_passage_windows
from content_models.vision.image_text.network import ImageTower
from corpora import create_parser, load_rated_photos, load_rows
from understanding.image.loading import load_image, resize_for_siglip
from understanding.text.normalise import normalise_text

log = logging.getLogger("content_models")

CALIBRATION_ROW_COUNTS = {"toutiao": 300, "kuairec_captions": 300, "thucnews_articles": 40, "csl": 40, "kpcrowd": 20}
MAX_TEXT_LENGTH = 1000
TEXT_BATCH_SIZE = 16
CALIBRATION_IMAGE_COUNT = 120
IMAGE_BATCH_SIZE = 6
MAX_COSINE_LOSS = 5e-4
"""A layer stays in 16 bits if quantising only that layer lowers the outputs' mean cosine by more than this."""


def calibrate_layers(
    network: nn.Module, batches: list[list[Tensor]], compute_vectors: Callable[..., Tensor]
) -> dict[str, np.ndarray]:
    """Return the input ranges of the layers that are safe to quantise. The first batch is held out to test each."""
    validation_batch, *calibration_batches = batches
    ranges = measure_ranges(network, lambda: [network(*batch) for batch in calibration_batches])
    expected_vectors = compute_vectors(*validation_batch)
    accepted_ranges = {}
    for layer_name in filter(is_transformer_block_layer, ranges):
        layer = network.get_submodule(layer_name)
        network.set_submodule(layer_name, Int8Linear(layer, torch.tensor(ranges[layer_name])))
        cosines = torch.cosine_similarity(compute_vectors(*validation_batch), expected_vectors, dim=-1)
        cosine_loss = float(1 - cosines.mean())
        network.set_submodule(layer_name, layer)
        if cosine_loss <= MAX_COSINE_LOSS:
            accepted_ranges[layer_name] = ranges[layer_name]
        else:
            log.info("Layer %s stays in 16 bits: its cosine loss in int8 is %.4f", layer_name, cosine_loss)
    return accepted_ranges


def load_calibration_texts(data_directory: Path) -> list[str]:
    """Return normalised Chinese and English titles and bodies."""
    return [
        normalise_text(row[field][:MAX_TEXT_LENGTH]).text
        for dataset, row_count in CALIBRATION_ROW_COUNTS.items()
        for row in load_rows(data_directory, dataset)[:row_count]
        for field in ("title", "body")
        if row.get(field)
    ]


def calibrate_text_encoder(data_directory: Path) -> dict[str, np.ndarray]:
    """Return the ranges of the sentence encoder."""
    tokenizer = WindowTokenizer(EncoderConfig(SENTENCE_ENCODER))
    encoder = Transformer(SENTENCE_ENCODER).eval()
    texts = load_calibration_texts(data_directory)
    windows = [
        passage.ids[window.context_start : window.context_end]
        for passage in tokenizer.tokenize_texts(texts)
        for window in split_passage_windows(passage)
    ]
    random.Random(0).shuffle(windows)
    batches = [
        [torch.tensor(array) for array in tokenizer.pad_windows(batch)]
        for batch in batched(windows, TEXT_BATCH_SIZE, strict=False)
    ]

    def compute_token_vectors(token_ids: Tensor, mask: Tensor) -> Tensor:
        # The encoder concatenates the states of three layers, and each is compared separately.
        return encoder(token_ids, mask)[mask > 0].unflatten(1, (3, -1))

    return calibrate_layers(encoder, batches, compute_token_vectors)


def add_video_overlays(photo: np.ndarray, rng: random.Random) -> np.ndarray:
    """Return `photo` with random letterbox bars and captions, which cause larger early activations than photos do."""
    frame = photo.copy()
    bar_height = rng.randrange(1, 100)
    for bar_rows in (np.s_[:bar_height], np.s_[-bar_height:]):
        frame[bar_rows] = rng.choice([0, 0, 255, [rng.randrange(256) for _ in range(3)]])
    frame = np.ascontiguousarray(np.rot90(frame, rng.choice([0, 0, 1])))
    for baseline in rng.sample(range(20, 220), rng.randrange(4)):
        colour = rng.choice([(255, 255, 255), (255, 230, 0), (0, 0, 0)])
        caption = f"Caption {rng.random()}"
        cv2.putText(frame, caption, (9, baseline), cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.3, 0.9), colour)
    return frame


def calibrate_image_encoder(data_directory: Path) -> dict[str, np.ndarray]:
    """Return the ranges of SigLIP's image tower, from photos of which half have video overlays."""
    rng = random.Random(0)
    photo_paths = rng.sample(list(load_rated_photos(data_directory)), CALIBRATION_IMAGE_COUNT)
    photos = [resize_for_siglip(load_image(path, 480)) for path in photo_paths]
    images = np.stack([add_video_overlays(photo, rng) if index % 2 else photo for index, photo in enumerate(photos)])
    tower = ImageTower().eval()
    return calibrate_layers(tower, [[batch] for batch in torch.tensor(images).split(IMAGE_BATCH_SIZE)], tower)


def main() -> None:
    data_directory = create_parser("ranges", __doc__).parse_args().data_directory
    with torch.no_grad():
        SHIPPED_RANGES[SENTENCE_ENCODER].write_bytes(save(calibrate_text_encoder(data_directory)))
        SHIPPED_RANGES[SIGLIP].write_bytes(save(calibrate_image_encoder(data_directory)))


if __name__ == "__main__":
    main()
