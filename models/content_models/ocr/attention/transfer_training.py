"""Train the attention recogniser on PP-OCR's frozen backbone, whose features are computed once for each line."""

import logging
import math
import string
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from content_models.file_backed_array import FileBackedArray
from content_models.model_directory import ModelDirectory, extract_weights
from content_models.ocr.attention.lines import LabelledCrop, augment_line, sample_text, skew_line
from content_models.ocr.attention.objective import compute_recognition_loss
from content_models.ocr.attention.transfer_network import TransferRecogniser
from content_models.ocr.geometry import resize_to_height
from content_models.ocr.ppocr_backbones import (
    VISUAL_CHANNELS,
    CtcProjection,
    RecognitionBackbone,
    build_backbone_config,
    read_ctc_projection,
)
from content_models.ocr.rendering import TextRenderer
from content_models.runtime.batches import pad_rows
from content_models.training.loop import CHECKPOINT_FILE, PROGRESS_INTERVAL_S, fit_network, to_tensors
from content_models.training.options import TrainingOptions, compute_epoch_count
from content_models.vision.faces.augmentation import distort_pixels

log = logging.getLogger(__name__)

MIN_LINE_COUNT = 800
"""At least this many lines are rendered, and fewer labelled crops than this are repeated with augmentation."""
RENDERED_LINES_PER_NEW_CHARACTER = 30
MAX_RENDERED_LINE_COUNT = 50_000
CANDIDATES_PER_STEP = 4
"""The softmax of a batch is over its targets and this many of PP-OCR's best labels at each step, not all 18,710."""
TARGET_SAMPLE_COUNT = 6400
MIN_EPOCHS = 3
MAX_EPOCHS = 8
LEARNING_RATE = 2e-3


class _CachedLine(NamedTuple):
    rows: slice
    """The line's steps in the feature cache."""
    targets: np.ndarray
    candidates: np.ndarray
    """The labels of PP-OCR that the softmax includes for this line."""


def _distort_line(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return distort_pixels(augment_line(skew_line(image, rng), rng), rng)


def _iter_labelled_lines(crops: Sequence[LabelledCrop], rng: np.random.Generator) -> Iterator[tuple[np.ndarray, str]]:
    for crop in crops:
        image = resize_to_height(crop.load())
        yield image, crop.text
        for _ in range(1, math.ceil(MIN_LINE_COUNT / len(crops))):
            yield _distort_line(image, rng), crop.text


def _iter_rendered_lines(
    texts: Sequence[str], new_characters: Iterable[str], renderer: TextRenderer, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, str]]:
    if not texts:
        return
    characters = {character for text in texts for character in text}
    line_count = MIN_LINE_COUNT + RENDERED_LINES_PER_NEW_CHARACTER * len(characters.intersection(new_characters))
    alphabet = "".join(sorted(characters))
    for _ in range(min(line_count, MAX_RENDERED_LINE_COUNT)):
        text = sample_text(texts, alphabet, rng)
        image, _ = renderer.render_line(text, rng)
        yield _distort_line(resize_to_height(image), rng), text


def _cache_features(
    lines: Iterable[tuple[np.ndarray, str]], alphabet: Sequence[str], projection: CtcProjection, ppocr_weights: str
) -> tuple[FileBackedArray, list[_CachedLine]]:
    """Return the features [steps, channels] of all `lines`, concatenated, and each line's rows and labels."""
    backbone = RecognitionBackbone(ppocr_weights)
    label_by_character = {character: label for label, character in enumerate(alphabet, start=1)}
    feature_cache = FileBackedArray(np.float16)
    cached_lines = []
    last_log_time = time.monotonic()
    for image, text in lines:
        features = backbone(image)
        logits = torch.from_numpy(features[:, VISUAL_CHANNELS:] @ projection.weight.T + projection.bias)
        candidates = np.unique(logits.topk(CANDIDATES_PER_STEP).indices.numpy())
        targets = np.array([label_by_character[character] for character in text])
        first_row = feature_cache.shape[0]
        feature_cache.append_rows(features)
        cached_lines.append(_CachedLine(slice(first_row, feature_cache.shape[0]), targets, candidates))
        if time.monotonic() - last_log_time > PROGRESS_INTERVAL_S:
            last_log_time = time.monotonic()
            log.info("Computed PP-OCR's features for %s lines", f"{len(cached_lines):,}")
    return feature_cache, cached_lines


def _compute_batch_loss(
    feature_cache: FileBackedArray, network: TransferRecogniser, lines: list[_CachedLine]
) -> Tensor:
    line_features = [feature_cache[line.rows].astype(np.float32) for line in lines]
    step_count = max(map(len, line_features))
    # CTC merges repeated steps, so a line that is padded with its last step keeps its text.
    padded_features = [np.pad(rows, ((0, step_count - len(rows)), (0, 0)), "edge") for rows in line_features]
    full_targets = pad_rows([line.targets for line in lines], max(len(line.targets) for line in lines))

    first_new_label = network.projection.out_features
    is_new = full_targets >= first_new_label
    batch_labels = np.unique(np.concatenate([[0], full_targets[~is_new], *(line.candidates for line in lines)]))
    batch_targets = np.searchsorted(batch_labels, full_targets) + np.maximum(full_targets - first_new_label, 0)

    features, labels, targets = to_tensors([np.stack(padded_features), batch_labels, batch_targets])
    states = network.encode(features)
    decode = partial(network.decode, features, states, labels=labels)
    return compute_recognition_loss(network.classify(features, states, labels), decode, targets)


def build_initial_network(config: dict[str, Any], projection: CtcProjection) -> TransferRecogniser:
    """Return the untrained network of `config`, with `projection` as its output layer."""
    network = TransferRecogniser(config)
    network.projection.load_state_dict(
        {"weight": torch.tensor(projection.weight), "bias": torch.tensor(projection.bias)}
    )
    return network


def train_transfer_recogniser(
    examples: Sequence[LabelledCrop | str],
    renderer: TextRenderer,
    ppocr_weights: str,
    config: dict[str, Any],
    options: TrainingOptions,
    output_directory: Path,
) -> ModelDirectory:
    """Train the recogniser on `examples`, in which a string is a text to render.

    The alphabet is PP-OCR's, followed by the other characters of `examples`.
    """
    crops = [example for example in examples if not isinstance(example, str)]
    texts = [example for example in examples if isinstance(example, str)]
    projection = read_ctc_projection(ppocr_weights)
    characters = {character for text in (*texts, *(crop.text for crop in crops)) for character in text}
    new_characters = sorted(characters.difference(projection.alphabet))
    if new_characters and not texts:
        # Without counterexamples, the network predicts a new character for any letter that the crops lack.
        texts = [string.ascii_letters + string.digits]
        renderer = TextRenderer([])
    alphabet = projection.alphabet + new_characters
    config = config | build_backbone_config(ppocr_weights, "rec")
    config |= {"method": options.method, "alphabet": alphabet, "new_character_count": len(new_characters)}

    rng = np.random.default_rng(options.seed)
    lines = chain(_iter_labelled_lines(crops, rng), _iter_rendered_lines(texts, new_characters, renderer, rng))
    feature_cache, cached_lines = _cache_features(lines, alphabet, projection, ppocr_weights)
    epochs = compute_epoch_count(len(cached_lines), TARGET_SAMPLE_COUNT, MIN_EPOCHS, MAX_EPOCHS)
    network = fit_network(
        lambda: build_initial_network(config, projection),
        cached_lines,
        partial(_compute_batch_loss, feature_cache),
        options.build_schedule(epochs, batch_size=16, learning_rate=LEARNING_RATE),
        length=lambda line: line.rows.stop - line.rows.start,
        checkpoint=output_directory / CHECKPOINT_FILE,
    )
    return ModelDirectory.write(output_directory, config, extract_weights(network))
