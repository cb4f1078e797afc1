"""Weighted ridge regression on sparse and dense features, with cross-validated penalties and predictions."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from content_models.hybrid_matrix import HybridMatrix

FOLD_COUNT = 5
PENALTY_SEQUENCES = ((6, 12, 30, 100, 1000), (3, 1, 0.3, 0.1))
"""The search goes up from 6 and then down from 3. Each sequence ends at the first penalty that improves no target."""
SPARSE_PENALTY = 1.0
MAX_SOLVER_STEPS = 60
SOLVER_TOLERANCE = 1e-6
"""The solver stops when the preconditioned squared residual has fallen to this fraction of its initial value."""


class RidgeFit(NamedTuple):
    """The result of `cross_fit_ridge`."""

    weights: np.ndarray
    """[features, targets]"""
    intercept: np.ndarray
    """[targets]"""
    out_of_fold: np.ndarray
    """[rows, targets]: each row's prediction by a fit that excluded that row."""


def assign_folds(row_count: int, fold_count: int, seed: int) -> np.ndarray:
    """Return a random fold index for each row. The sizes of the folds differ by at most 1."""
    return np.random.default_rng(seed).permutation(row_count) % fold_count


def cross_fit_ridge(features: HybridMatrix, targets: np.ndarray, sample_weights: np.ndarray, seed: int = 0) -> RidgeFit:
    """Fit `targets` [rows, targets], each with the penalty that has the lowest cross-validated error for it.

    `sample_weights` has a weight from 0 to 1 for each element of `targets`.
    """
    sample_weights = sample_weights.astype(np.float32)
    row_count, target_count = targets.shape
    intercept = (sample_weights * targets).sum(0) / (sample_weights.sum(0) + 1e-9)
    centred_targets = (targets - intercept).astype(np.float32)
    folds = assign_folds(row_count, FOLD_COUNT, seed)
    # All folds are solved together: each gets a copy of the target columns in which its rows have weight 0.
    fold_targets = np.tile(centred_targets, FOLD_COUNT)
    fold_weights = np.hstack([sample_weights * (folds != fold)[:, None] for fold in range(FOLD_COUNT)])

    best_errors = np.full(target_count, np.inf)
    best_penalties = np.zeros(target_count, np.float32)
    out_of_fold = np.zeros_like(centred_targets)
    for penalties in PENALTY_SEQUENCES:
        for penalty in penalties:
            fold_predictions = features @ _solve_ridge(features, fold_targets, fold_weights, np.float32(penalty))
            predictions = fold_predictions.reshape(row_count, FOLD_COUNT, target_count)[np.arange(row_count), folds]
            errors = (sample_weights * (predictions - centred_targets) ** 2).sum(0)
            is_better = errors < best_errors
            if not is_better.any():
                break
            best_errors[is_better] = errors[is_better]
            best_penalties[is_better] = penalty
            out_of_fold[:, is_better] = predictions[:, is_better]
    weights = _solve_ridge(features, centred_targets, sample_weights, best_penalties)
    return RidgeFit(weights, intercept, out_of_fold + intercept)


def compute_class_targets(allowed_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return centred class indicators [rows, classes] for a regression, and the smoothed row count of each class.

    A row for which `allowed_mask` has several classes is divided among them by their counts.
    """
    class_counts = 1 + (allowed_mask / allowed_mask.sum(axis=1, keepdims=True)).sum(axis=0)
    targets = allowed_mask * class_counts / (allowed_mask @ class_counts)[:, None]
    return (targets - targets.mean(axis=0)).astype(np.float32), class_counts


def fit_sparse_ridge(
    features: sparse.csr_array, targets: np.ndarray, excluded_rows: np.ndarray | None = None
) -> np.ndarray:
    """Return the weights [features, targets] that map L2-normalised `features` to the centred `targets`."""
    sample_weights = np.ones((len(targets), 1), np.float32)
    if excluded_rows is not None:
        sample_weights[excluded_rows] = 0
    matrix = HybridMatrix(features, np.zeros((len(targets), 0), np.float32))
    return _solve_ridge(matrix, targets, sample_weights, np.float32(SPARSE_PENALTY))


def _solve_ridge(
    features: HybridMatrix, targets: np.ndarray, sample_weights: np.ndarray, penalty: np.ndarray | np.float32
) -> np.ndarray:
    """Solve the normal equations of all columns of `targets` by conjugate gradients, with a Jacobi preconditioner."""
    diagonal = features.square_elements().multiply_transposed(sample_weights) + penalty
    residual = features.multiply_transposed(sample_weights * targets)
    weights = np.zeros_like(residual)
    direction = residual / diagonal
    residual_norm = (residual * direction).sum(0)
    target_norm = SOLVER_TOLERANCE * residual_norm
    for _ in range(MAX_SOLVER_STEPS):
        if (residual_norm <= target_norm).all():
            break
        product = features.multiply_transposed(sample_weights * (features @ direction)) + penalty * direction
        step_size = residual_norm / ((direction * product).sum(0) + 1e-20)
        weights += step_size * direction
        residual -= step_size * product
        preconditioned_residual = residual / diagonal
        previous_norm = residual_norm
        residual_norm = (residual * preconditioned_residual).sum(0)
        direction = preconditioned_residual + residual_norm / (previous_norm + 1e-20) * direction
    return weights
