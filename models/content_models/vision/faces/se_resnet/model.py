"""Serve the SE-ResNet face embedder."""

from collections.abc import Sequence

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.runtime import ExportSpec, load_network
from content_models.vision.faces.embedder import CHIP_SIZE, VECTOR_WIDTH


class SeResNetEmbedder:
    """Compute face vectors with the network in `directory`. Thread-safe.

    The unit vectors are multiplied by the config's `scale`, so that the distance thresholds of dlib's vectors apply.
    """

    def __init__(self, directory: ModelDirectory) -> None:
        def build_spec() -> ExportSpec:
            from content_models.vision.faces.se_resnet.network import SeResNet

            network = directory.load_weights(SeResNet(directory.config["backbone"]))
            return ExportSpec(network, (np.zeros((1, CHIP_SIZE, CHIP_SIZE, 3), np.uint8),), fixed_row_shape=True)

        self.version = f"se-resnet-{directory.digest}"
        self.blank_vector = np.zeros(VECTOR_WIDTH, np.float32)
        """The component that all faces share. The network's last normalisation removes it."""
        self._scale = directory.config["scale"]
        self._network = load_network(self.version, build_spec)

    def embed_chips(self, chips: Sequence[np.ndarray]) -> np.ndarray:
        """Return vectors [chips, VECTOR_WIDTH], to be compared by Euclidean distance."""
        return self._scale * np.concatenate([self._network(chip[None])[0] for chip in chips])
