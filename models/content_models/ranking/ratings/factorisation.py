"""Probabilistic matrix factorization (Salakhutdinov and Mnih, 2007) by variational Bayes (Lim and Teh, 2007).

The CBiLSTM-PMF+ paper uses gradient descent, and finds its penalties by search. Here the update of the users and that
of the items have a closed form, and the prior variances are learned, so a new catalogue needs no tuning.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

MIN_PRIOR_VARIANCE = 1e-8
INITIAL_PRIOR_VARIANCE = 0.1
INITIAL_FACTOR_DEVIATION = 0.3
MIN_NOISE_VARIANCE = 1e-3
INITIAL_NOISE_VARIANCE = 0.5
MIN_RELIABILITY = 0.05


@dataclass
class FactorPosterior:
    """The Gaussian posteriors of either all users or all items. Each row has the factors, followed by a bias."""

    ratings: sparse.csr_array
    """[rows, rows of the other posterior], centred on the mean of all ratings."""
    means: np.ndarray
    """[rows, factors + 1]"""
    covariances: np.ndarray
    """[rows, factors + 1, factors + 1]"""
    prior_means: np.ndarray
    """[rows, factors + 1]. The text model and the constraint of PMF+ act by setting these."""
    prior_variances: np.ndarray
    """[factors + 1]"""

    @property
    def variances(self) -> np.ndarray:
        """[rows, factors + 1]: the diagonals of `covariances`."""
        return self.covariances.diagonal(axis1=1, axis2=2)

    def update(self, other: FactorPosterior, noise_variance: float, *, has_bias: bool) -> float:
        """Update the posteriors and then the prior, with `other` fixed. Return the expected sum of squared errors."""
        ratings = self.ratings
        row_width = self.means.shape[1]
        indicator = sparse.csr_array((np.ones_like(ratings.data), ratings.indices, ratings.indptr), ratings.shape)
        # Each row is a regression of (rating - other's bias) on the other's factors and a constant 1.
        regressors = np.hstack([other.means[:, :-1], np.ones_like(other.means[:, :1])])
        other_biases = other.means[:, -1]
        second_moments = regressors[:, :, None] * regressors[:, None]
        second_moments[:, :-1, :-1] += other.covariances[:, :-1, :-1]
        bias_moments = regressors * other_biases[:, None]
        bias_moments[:, :-1] += other.covariances[:, :-1, -1]
        gram_matrices = (indicator @ second_moments.reshape(len(regressors), -1)).reshape(-1, row_width, row_width)
        target_moments = ratings @ regressors - indicator @ bias_moments

        if not has_bias:
            self.prior_variances[-1] = MIN_PRIOR_VARIANCE
            self.prior_means[:, -1] = 0
        self.covariances = np.linalg.inv(gram_matrices / noise_variance + np.diag(1 / self.prior_variances))
        natural_means = target_moments / noise_variance + self.prior_means / self.prior_variances
        self.means = np.einsum("nij,nj->ni", self.covariances, natural_means)
        self.prior_means = self.prior_means + (self.means - self.prior_means).mean(0)
        self.prior_variances = ((self.means - self.prior_means) ** 2 + self.variances).mean(0).clip(MIN_PRIOR_VARIANCE)

        target_squares = ((ratings.data - other_biases[ratings.indices]) ** 2).sum()
        target_squares += (indicator @ other.covariances[:, -1, -1]).sum()
        prediction_squares = (gram_matrices * self.covariances).sum()
        prediction_squares += np.einsum("ni,nij,nj->", self.means, gram_matrices, self.means)
        return float(target_squares + prediction_squares - 2 * (target_moments * self.means).sum())

    def estimate_from_ratings(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the means without their shrinkage towards the prior, and the reliability of each, from 0 to 1."""
        reliability = (1 - self.variances / self.prior_variances).clip(0, 1)
        return self.prior_means + (self.means - self.prior_means) / reliability.clip(MIN_RELIABILITY), reliability


class Factorisation:
    """The posteriors `users` and `items` of `ratings` [users, items], which must have mean 0 and variance 1."""

    def __init__(self, ratings: sparse.csr_array, factor_count: int, *, has_bias: bool, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._has_bias = has_bias
        self._noise_variance = INITIAL_NOISE_VARIANCE
        self.users = _initialize_posterior(ratings, factor_count, rng)
        self.items = _initialize_posterior(ratings.T.tocsr(), factor_count, rng)

    def run_sweeps(self, sweep_count: int) -> None:
        """Update the users, the items and the noise variance in turn, `sweep_count` times."""
        for _ in range(sweep_count):
            self.users.update(self.items, self._noise_variance, has_bias=self._has_bias)
            squared_error = self.items.update(self.users, self._noise_variance, has_bias=self._has_bias)
            self._noise_variance = max(MIN_NOISE_VARIANCE, squared_error / self.items.ratings.nnz)

    def predict_ratings(self, user_indices: np.ndarray, item_indices: np.ndarray) -> np.ndarray:
        """Return the standardized rating of each pair of `user_indices` and `item_indices`."""
        predictions = self.users.means[user_indices, -1] + self.items.means[item_indices, -1]
        # One factor at a time, so that no array has a row of factors for each rating.
        for user_factor, item_factor in zip(self.users.means.T[:-1], self.items.means.T[:-1], strict=True):
            predictions += user_factor[user_indices] * item_factor[item_indices]
        return predictions


def _initialize_posterior(ratings: sparse.csr_array, factor_count: int, rng: np.random.Generator) -> FactorPosterior:
    row_width = factor_count + 1
    shape = (ratings.shape[0], row_width)
    means = rng.normal(0, INITIAL_FACTOR_DEVIATION, shape)
    means[:, -1] = 0
    return FactorPosterior(
        ratings,
        means,
        covariances=np.zeros((*shape, row_width)),
        prior_means=np.zeros(shape),
        prior_variances=np.full(row_width, INITIAL_PRIOR_VARIANCE),
    )
