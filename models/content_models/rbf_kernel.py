"""A radial basis function (RBF) kernel between standardised feature vectors and a fixed set of landmarks."""

from typing import NamedTuple

import numpy as np

from content_models.vectors import l2_normalize

GAMMA = 1.0
"""The kernel is exp(-GAMMA * squared distance), between L2-normalised vectors."""


def compute_similarities(vectors: np.ndarray, landmarks: np.ndarray, gamma: float) -> np.ndarray:
    """Return exp(-gamma * squared distance) [vectors, landmarks] for unit `vectors` and `landmarks`."""
    values = vectors @ landmarks.T
    values -= 1
    values *= 2 * gamma
    return np.exp(values, out=values)


def standardize_features(features: np.ndarray, means: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Return the z-scores of `features` [rows, width], with each row L2-normalised."""
    return l2_normalize((features.astype(np.float32) - means) / deviations)


class RbfKernel(NamedTuple):
    """Maps features [rows, width] to their similarities [rows, landmarks]. The fields are keys of stored arrays."""

    means: np.ndarray
    deviations: np.ndarray
    landmarks: np.ndarray
    """Standardised feature vectors [landmarks, width]."""

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return self.compare_with_landmarks(standardize_features(features, self.means, self.deviations))

    def compare_with_landmarks(self, standardized_features: np.ndarray) -> np.ndarray:
        """Return the kernel values [rows, landmarks] of `standardized_features` [rows, width]."""
        return compute_similarities(standardized_features, self.landmarks, GAMMA)
