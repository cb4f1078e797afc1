"""Train the attention recogniser with its own EfficientNet backbone, from random weights."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy

from content_models.model_directory import ModelDirectory, extract_weights
from content_models.ocr.attention.dimensions import INPUT_HEIGHT, PIXELS_PER_STEP
from content_models.ocr.attention.lines import MAX_RENDERED_LENGTH, LabelledCrop, augment_line, sample_text
from content_models.ocr.attention.network import AttentionRecogniser
from content_models.ocr.attention.objective import compute_recognition_loss
from content_models.ocr.geometry import MIN_LINE_WIDTH, pad_width, resize_to_height
from content_models.ocr.rendering import TextRenderer
from content_models.runtime.batches import pad_rows
from content_models.training.loop import CHECKPOINT_FILE, fit_network, spawn_rng, to_tensors
from content_models.training.options import TrainingOptions

LINES_PER_EPOCH = 6400
MAX_RENDERED_WIDTH = 16 * MAX_RENDERED_LENGTH
MIN_LABELLED_FRACTION = 0.1
"""The minimum fraction of batches that are labelled crops, if there are any."""
MIN_EPOCHS = 4
MAX_EPOCHS = 50
CHARACTERS_PER_EXTRA_EPOCH = 150


class _TrainingLine(NamedTuple):
    image: np.ndarray
    text: str
    centre_steps: np.ndarray
    """The encoder step at the centre of each character. It is empty for a labelled crop."""


def _sample_rendered_line(
    texts: Sequence[str], alphabet: str, renderer: TextRenderer, rng: np.random.Generator
) -> _TrainingLine:
    """Render a random substring of `texts`, or random characters of `alphabet`."""
    text = sample_text(texts, alphabet, rng)
    image, centres = renderer.render_line(text, rng)
    stretched_width = INPUT_HEIGHT * image.shape[1] / len(image) * rng.uniform(0.85, 1.15)
    width = int(np.clip(stretched_width, MIN_LINE_WIDTH, MAX_RENDERED_WIDTH))
    centre_steps = (centres * width / PIXELS_PER_STEP).astype(np.int64)
    return _TrainingLine(cv2.resize(image, (width, INPUT_HEIGHT)), text, centre_steps)


def _sample_labelled_line(crops: Sequence[LabelledCrop], rng: np.random.Generator) -> _TrainingLine:
    crop = crops[int(rng.integers(len(crops)))]
    image = augment_line(resize_to_height(crop.load(), INPUT_HEIGHT), rng)
    return _TrainingLine(image, crop.text, np.zeros(0, np.int64))


def _compute_line_loss(
    network: AttentionRecogniser, lines: Sequence[_TrainingLine], label_by_character: dict[str, int]
) -> Tensor:
    """Return the recognition loss plus an alignment loss.

    The alignment loss trains the CTC head at the known centre of each rendered character, which shortens its initial
    search for an alignment.
    """
    max_width = max(line.image.shape[1] for line in lines)
    max_length = max(len(line.text) for line in lines)
    padded_width = max_width + -max_width % 32
    pixels, targets, centre_steps = to_tensors(
        [
            np.stack([pad_width(line.image, padded_width) for line in lines]),
            pad_rows([np.array([label_by_character[letter] for letter in line.text]) for line in lines], max_length),
            pad_rows([line.centre_steps + 1 for line in lines], max_length) - 1,  # pads with -1
        ]
    )
    states, ctc_logits = network.encode(pixels)
    rows, columns = (centre_steps >= 0).nonzero(as_tuple=True)
    centre_logits = ctc_logits[rows, centre_steps[rows, columns]].float()
    alignment_loss = cross_entropy(centre_logits, targets[rows, columns], reduction="sum") / max(1, len(rows))
    return compute_recognition_loss(ctc_logits, partial(network.decode, states), targets) + alignment_loss


def train_recogniser(
    examples: Sequence[LabelledCrop | str],
    renderer: TextRenderer,
    config: dict[str, Any],
    options: TrainingOptions,
    output_directory: Path,
) -> ModelDirectory:
    """Train the recogniser on `examples`, in which a string is a text to render.

    The alphabet is the characters of `examples`. The default number of epochs grows with its size.
    """
    crops = [example for example in examples if not isinstance(example, str)]
    texts = [example for example in examples if isinstance(example, str)]
    rendered_alphabet = "".join(sorted({character for text in texts for character in text}))
    alphabet = "".join(sorted({*rendered_alphabet, *(character for crop in crops for character in crop.text)}))
    config = config | {"method": options.method, "alphabet": alphabet}
    label_by_character = {character: label for label, character in enumerate(alphabet, start=1)}
    labelled_fraction = max(MIN_LABELLED_FRACTION, len(crops) / len(examples)) if crops else 0

    def compute_loss(network: AttentionRecogniser, batch: list[int]) -> Tensor:
        rng = spawn_rng()
        if rng.random() < labelled_fraction:
            lines = [_sample_labelled_line(crops, rng) for _ in batch]
        else:
            lines = [_sample_rendered_line(texts, rendered_alphabet, renderer, rng) for _ in batch]
        return _compute_line_loss(network, lines, label_by_character)

    epochs = min(MAX_EPOCHS, MIN_EPOCHS + len(alphabet) // CHARACTERS_PER_EXTRA_EPOCH)
    network = fit_network(
        lambda: AttentionRecogniser(config),
        range(LINES_PER_EPOCH),
        compute_loss,
        options.build_schedule(epochs, batch_size=32, learning_rate=3e-3),
        checkpoint=output_directory / CHECKPOINT_FILE,
    )
    return ModelDirectory.write(output_directory, config, extract_weights(network))
