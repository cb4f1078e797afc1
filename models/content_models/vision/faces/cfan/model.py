"""Serve C-FAN as a face quality score."""

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.runtime import ExportSpec, load_network
from content_models.vision.faces.embedder import CHIP_SIZE


class CfanScorer:
    """Score aligned faces with the C-FAN in `directory`. Thread-safe."""

    def __init__(self, directory: ModelDirectory) -> None:
        def build_spec() -> ExportSpec:
            from content_models.vision.faces.cfan.network import Cfan

            network = directory.load_weights(Cfan(directory.config["backbone"]))
            return ExportSpec(network, (np.zeros((1, CHIP_SIZE, CHIP_SIZE, 3), np.uint8),), fixed_row_shape=True)

        self._network = load_network(f"c-fan {directory.digest}", build_spec)

    def score_chip(self, chip: np.ndarray) -> float:
        """Return the mean quality logit of the components of the vector of `chip`. Higher is better."""
        [[logits]] = self._network(chip[None])
        return float(logits.mean())
