"""Serve the aesthetics head. Its mean rating is linear in its features, so it needs only NumPy."""

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.rbf_kernel import compute_similarities


class AestheticsModel:
    """Rate images from their SigLIP vectors with the head in `directory`.

    In its config, `origin` and `unit` map the head's output to the rating scale, and `mean` and `deviation` describe
    the training set's ratings. With a `gamma`, the features are the vector and its similarity to each stored anchor.
    """

    def __init__(self, directory: ModelDirectory) -> None:
        arrays = directory.load_arrays()
        self._config = directory.config
        self._weight = arrays["mean.weight"][0].astype(np.float32)
        self._bias = float(arrays["mean.bias"][0])
        self._anchors = arrays["anchors"].astype(np.float32) if "gamma" in self._config else None

    def predict_ratings(self, vectors: np.ndarray) -> np.ndarray:
        """Return the rating of each of `vectors`, on the scale of the training set."""
        features = vectors
        if self._anchors is not None:
            features = np.hstack([vectors, compute_similarities(vectors, self._anchors, self._config["gamma"])])
        return self._config["origin"] + self._config["unit"] * (features @ self._weight + self._bias)

    def predict_appeal(self, vectors: np.ndarray) -> np.ndarray:
        """Return the rating of each of `vectors` on a scale from 0 to 1, on which the training set's mean is 0.5."""
        return 1 / (1 + np.exp((self._config["mean"] - self.predict_ratings(vectors)) / self._config["deviation"]))
