"""Kernel ridge regression, with the out-of-fold predictions that one Cholesky factorisation gives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from content_models.rbf_kernel import RbfKernel, standardize_features

MAX_ROW_COUNT = 16_000
"""The most rows that are fitted. Their kernel matrix takes 1 GB."""
PENALTY = 0.3
MIN_DEVIATION = 1e-3
"""The least standard deviation that a feature is divided by."""


class KernelRidgeFit(NamedTuple):
    """The result of `cross_fit_kernel_ridge`."""

    kernel: RbfKernel
    weights: np.ndarray
    """[landmarks, targets]"""
    out_of_fold: np.ndarray
    """[rows of the folds, targets]: each row's prediction by a fit without its fold."""


def cross_fit_kernel_ridge(features: np.ndarray, targets: np.ndarray, folds: Sequence[np.ndarray]) -> KernelRidgeFit:
    """Fit the centred `targets` [rows, targets] on the row indices in `folds`, and on the first of the other rows."""
    fold_indices = np.concatenate(folds)
    other_indices = np.setdiff1d(np.arange(len(features)), fold_indices)[: MAX_ROW_COUNT - len(fold_indices)]
    row_indices = np.concatenate([other_indices, fold_indices])
    features = features[row_indices].astype(np.float32)
    means = features.mean(axis=0)
    deviations = features.std(axis=0).clip(min=MIN_DEVIATION)
    kernel = RbfKernel(means, deviations, standardize_features(features, means, deviations))

    matrix = kernel.compare_with_landmarks(kernel.landmarks)
    matrix[np.diag_indices_from(matrix)] += PENALTY
    factor, _ = linalg.cho_factor(matrix.T, lower=True, overwrite_a=True)  # LAPACK overwrites only column-major input
    weights = linalg.cho_solve((factor, True), targets[row_indices])

    # The folds' rows come last, so the last block of the factor gives their block of the inverse. A fold's residuals
    # are its weights, multiplied by the inverse of its own block.
    start = len(other_indices)
    inverse = linalg.cho_solve((factor[start:, start:], True), np.eye(len(fold_indices), dtype=np.float32))
    blocks = np.split(np.arange(len(fold_indices)), np.cumsum(list(map(len, folds[:-1])), dtype=int))
    residuals = [np.linalg.solve(inverse[np.ix_(block, block)], weights[start + block]) for block in blocks]
    return KernelRidgeFit(kernel, weights, targets[fold_indices] - np.concatenate(residuals))
