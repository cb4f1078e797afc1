"""Serve PSENet, and turn its kernels into text lines by progressive scale expansion."""

from typing import Any

import cv2
import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.ocr.geometry import resize_for_detection, select_largest_boxes
from content_models.ocr.ppocr_backbones import has_ppocr_backbone, load_detection_backbone, verify_backbone
from content_models.runtime import ExportSpec, Network, load_network

MIN_KERNEL_AREA = 5
MIN_LINE_SCORE = 0.8
"""The minimum mean probability of a line's pixels."""


def expand_kernels(kernels: np.ndarray) -> np.ndarray:
    """Return the line label of each pixel, or 0, from the nested masks `kernels` [kernels, height, width].

    The smallest kernel comes first. All lines grow by one pixel per step, so a pixel goes to the nearest line.
    """
    _, labels, stats, _ = cv2.connectedComponentsWithStats(kernels[0].astype(np.uint8), connectivity=4)
    labels = np.where(stats[labels, cv2.CC_STAT_AREA] >= MIN_KERNEL_AREA, labels, 0).astype(np.float32)
    neighbourhood = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    for kernel in kernels[1:]:
        while True:
            dilated_labels = cv2.dilate(labels, neighbourhood)
            is_new = kernel & (labels == 0) & (dilated_labels > 0)
            if not is_new.any():
                break
            labels[is_new] = dilated_labels[is_new]
    return labels.astype(np.int64)


def load_input_network(config: dict[str, Any], ppocr_weights: str) -> Network:
    """Return the function from uint8 pixels [batch, height, width, 3] to the inputs of the PSENet of `config`."""
    if has_ppocr_backbone(config):
        return load_detection_backbone(ppocr_weights)
    return lambda *pixels: list(pixels)


class PseDetector:
    """A `Detector` that runs the PSENet in `directory`."""

    def __init__(self, directory: ModelDirectory, ppocr_weights: str = "") -> None:
        if has_ppocr_backbone(directory.config):
            verify_backbone(directory, ppocr_weights, "det")
        self._compute_inputs = load_input_network(directory.config, ppocr_weights)

        def build_spec() -> ExportSpec:
            from content_models.ocr.psenet.network import build_psenet

            example = self._compute_inputs(np.zeros((2, 64, 64, 3), np.uint8))
            return ExportSpec(directory.load_weights(build_psenet(directory.config)), tuple(example))

        self._network = load_network(f"psenet {directory.digest}", build_spec)

    def __call__(self, image: np.ndarray) -> list[np.ndarray]:
        [[logits]] = self._network(*self._compute_inputs(resize_for_detection(image)[None]))
        text_logits = logits[-1]
        labels = expand_kernels((logits > 0) & (text_logits > 0))
        rectangles = []
        for label in np.unique(labels[labels > 0]):
            is_line = labels == label
            probabilities = 0.5 + 0.5 * np.tanh(text_logits[is_line] / 2)  # the sigmoid, without overflow
            if np.mean(probabilities) >= MIN_LINE_SCORE:
                points = np.argwhere(is_line.T).astype(np.float32)
                (centre_x, centre_y), (width, height), angle = cv2.minAreaRect(points)
                rectangles.append(((centre_x + 0.5, centre_y + 0.5), (width + 1, height + 1), angle))
        return select_largest_boxes(rectangles, labels, image)
