"""A Gaussian kernel on image vectors, which makes the rating a non-linear function of the vector."""

from typing import NamedTuple

import numpy as np

from content_models.rbf_kernel import compute_similarities

MAX_ANCHOR_COUNT = 1000
RELATIVE_GAMMA = 0.8
"""The kernel's coefficient of the squared distance, multiplied by the total variance of the anchors."""
MIN_VARIANCE = 0.1
"""The lower bound of that variance, so that nearly identical anchors do not give a very narrow kernel."""
FEATURE_NORM = 2
"""The norm of an anchor's features. They are fitted beside its unit vector, so this is their relative weight."""
EIGENVALUE_OFFSET = 1e-3
"""Added to the eigenvalues of the anchors' kernel matrix, which duplicate images make singular."""


class KernelFeatures(NamedTuple):
    """The Nyström feature map (Williams and Seeger, 2001). Ridge regression on it is kernel ridge regression."""

    anchors: np.ndarray
    """[anchors, width]"""
    gamma: float
    whitening: np.ndarray
    """[anchors, anchors]"""

    def transform_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Return the features [..., anchors] of `vectors` [..., width]."""
        return compute_similarities(vectors, self.anchors, self.gamma) @ self.whitening


def fit_kernel_features(vectors: np.ndarray) -> KernelFeatures:
    """Return the feature map whose anchors are the first MAX_ANCHOR_COUNT of the shuffled `vectors`."""
    anchors = vectors[:MAX_ANCHOR_COUNT].astype(np.float16).astype(np.float64)  # as a model directory stores them
    gamma = RELATIVE_GAMMA / max(MIN_VARIANCE, float(anchors.var(axis=0).sum()))
    eigenvalues, eigenvectors = np.linalg.eigh(compute_similarities(anchors, anchors, gamma))
    return KernelFeatures(
        anchors, gamma, FEATURE_NORM * eigenvectors / np.sqrt(eigenvalues.clip(0) + EIGENVALUE_OFFSET)
    )
