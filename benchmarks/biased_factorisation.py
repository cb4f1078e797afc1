"""The baseline of the rating methods: biased matrix factorisation."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import polars as pl

ALS_ITERATION_COUNT = 12


def solve_als_factors(
    fixed_factors: np.ndarray, mask: np.ndarray, residuals: np.ndarray, penalties: Sequence[float]
) -> np.ndarray:
    """Return the ridge solution for each row of `residuals`, given `fixed_factors`. The last column is the bias."""
    design = np.hstack([fixed_factors[:, :-1], np.ones((len(fixed_factors), 1))])
    width = design.shape[1]
    outer_products = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
    gram_matrices = (mask @ outer_products).reshape(-1, width, width)
    targets = (residuals - mask * fixed_factors[:, -1]) @ design
    return np.linalg.solve(gram_matrices + np.diag(penalties), targets[..., None])[..., 0]


def compute_baseline_rmse(train: pl.DataFrame, dev: pl.DataFrame) -> float:
    """Return the lowest RMSE of biased matrix factorisation (Koren) by ALS, over a grid tuned on `dev` itself."""
    train_users, train_items, train_ratings = train.select("user_id", "item_id", "rating").to_numpy().T
    dev_users, dev_items, dev_ratings = dev.select("user_id", "item_id", "rating").to_numpy().T
    user_count = max(train_users.max(), dev_users.max()) + 1
    item_count = max(train_items.max(), dev_items.max()) + 1
    mask = np.zeros((user_count, item_count))
    mask[train_users, train_items] = 1
    residuals = np.zeros((user_count, item_count))
    residuals[train_users, train_items] = train_ratings - train_ratings.mean()
    errors = []
    for factor_count, factor_penalty, bias_penalty in product((8, 24), (10, 14, 18, 24), (2, 5, 10)):
        penalties = [factor_penalty] * factor_count + [bias_penalty]
        item_factors = np.random.default_rng(0).normal(0, 0.1, (item_count, factor_count + 1))
        for _ in range(ALS_ITERATION_COUNT):
            user_factors = solve_als_factors(item_factors, mask, residuals, penalties)
            item_factors = solve_als_factors(user_factors, mask.T, residuals.T, penalties)
        users = user_factors[dev_users]
        items = item_factors[dev_items]
        predictions = train_ratings.mean() + (users[:, :-1] * items[:, :-1]).sum(1) + users[:, -1] + items[:, -1]
        errors.append(float(np.sqrt(((predictions.clip(1, 5) - dev_ratings) ** 2).mean())))
    return min(errors)
