"""Estimate how far each user's bias has drifted by the time of the user's last rating (Koren, 2009)."""

import numpy as np

HALF_LIFE_RATINGS = 6
"""The weight of a rating halves after this many later ratings by the same user."""
PRIOR_RATING_COUNT = 6
"""A drift is shrunk as if the user had this many more recent ratings with no drift."""
VALIDATION_RATING_COUNT = 8
"""How many of each user's last ratings test whether drifts persist."""


def estimate_bias_drifts(user_indices: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return the correction to each user's bias for future ratings, from the `residuals` of ratings in time order.

    The corrections are scaled by how well they would have predicted each user's last ratings. They are therefore
    near 0 if the order of the ratings is arbitrary.
    """
    rating_counts = np.bincount(user_indices)
    order = np.argsort(user_indices, kind="stable")
    users = user_indices[order]
    residuals = residuals[order]
    later_rating_counts = rating_counts.cumsum()[users] - 1 - np.arange(len(users))

    def compute_drifts(skipped_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the drifts without each user's last `skipped_count` ratings, and the residuals centred on the rest."""
        is_used = later_rating_counts >= skipped_count
        means = np.bincount(users, residuals * is_used) / np.bincount(users, is_used).clip(1)
        centred_residuals = residuals - means[users]
        weights = is_used * 0.5 ** ((later_rating_counts - skipped_count) / HALF_LIFE_RATINGS)
        weight_sums = np.bincount(users, weights) + PRIOR_RATING_COUNT
        return np.bincount(users, weights * centred_residuals) / weight_sums, centred_residuals

    earlier_drifts, centred_residuals = compute_drifts(VALIDATION_RATING_COUNT)
    predictions = earlier_drifts[users] * (later_rating_counts < VALIDATION_RATING_COUNT)
    persistence = (predictions @ centred_residuals / (predictions @ predictions + 1)).clip(0, 1)
    drifts, _ = compute_drifts(0)
    return persistence * drifts
