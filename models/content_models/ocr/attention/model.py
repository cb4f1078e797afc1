"""Serve a trained attention recogniser."""

from collections.abc import Callable

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.ocr.attention.dimensions import INPUT_HEIGHT
from content_models.ocr.geometry import LINE_HEIGHT, pad_width, resize_to_height
from content_models.ocr.ppocr_backbones import RecognitionBackbone, has_ppocr_backbone, verify_backbone
from content_models.runtime import ExportSpec, load_network


def _resize_crop(crop: np.ndarray) -> np.ndarray:
    return pad_width(resize_to_height(crop, INPUT_HEIGHT))


class AttentionReader:
    """A `Recogniser` that runs the network in `directory`."""

    def __init__(self, directory: ModelDirectory, ppocr_weights: str = "") -> None:
        config = directory.config
        self._compute_input: Callable[[np.ndarray], np.ndarray] = _resize_crop
        if has_ppocr_backbone(config):
            verify_backbone(directory, ppocr_weights, "rec")
            self._compute_input = RecognitionBackbone(ppocr_weights)

        def build_spec() -> ExportSpec:
            from content_models.ocr.attention.network import AttentionRecogniser
            from content_models.ocr.attention.transfer_network import TransferRecogniser

            network = TransferRecogniser(config) if has_ppocr_backbone(config) else AttentionRecogniser(config)
            line_input = self._compute_input(np.zeros((LINE_HEIGHT, 2 * LINE_HEIGHT, 3), np.uint8))
            return ExportSpec(directory.load_weights(network), (np.stack([line_input, line_input]),))

        self._alphabet = config["alphabet"]
        self._network = load_network(f"recogniser {directory.digest}", build_spec, exact=True)

    def __call__(self, crop: np.ndarray) -> tuple[str, float]:
        [logits], [character_count] = self._network(self._compute_input(crop)[None])
        logits = logits[:character_count, 1:]  # without the CTC blank
        probabilities = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
        text = "".join(self._alphabet[index] for index in logits.argmax(axis=1)).strip()
        return text, float(probabilities.sum() / max(1, character_count))
