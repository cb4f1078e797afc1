"""Train CBiLSTM-PMF+ and its baselines.

An item's prior mean is predicted from its content. In PMF+, a user's is predicted from the items that the user rated.
Both are out-of-fold predictions, because a model that has memorized the factors is not a valid prior for them. The
paper uses the text tower alone. Here it is blended with a ridge regression, which on thousands of items explains most.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from torch import Tensor, nn

from content_models.hybrid_matrix import HybridMatrix
from content_models.keys import KeyTable, flatten_tables, hash_names
from content_models.model_directory import ModelDirectory, extract_weights
from content_models.ranking.features import FeatureTransformer, ItemFeatures
from content_models.ranking.linear_features import LinearFeaturizer
from content_models.ranking.ratings.drift import estimate_bias_drifts
from content_models.ranking.ratings.factorisation import Factorisation, FactorPosterior
from content_models.ranking.ratings.model import FACTOR_COUNT, RATING_METHODS, TOWER_COUNT, ItemTexts
from content_models.ranking.ratings.network import CBiLstm, TowerEnsemble
from content_models.training.array_rows import fit_rows, predict_rows
from content_models.training.loop import to_tensors
from content_models.training.options import TrainingOptions, compute_epoch_count
from content_models.training.ridge import assign_folds, cross_fit_ridge

VECTOR_WIDTH = 64
BLEND_PENALTY = 5
"""The ridge penalty that keeps the blend of the regression and the towers near the regression alone."""
CONSTRAINT_ROUND_COUNT = 2


def _constrain_prior(posterior: FactorPosterior, base_means: np.ndarray | float, seed: int) -> None:
    """Set the prior means of `posterior` to `base_means`, plus a regression on which ratings each row has.

    These are the paper's W and Z: a user is expected to resemble the items that the user rated. Here it applies to
    items too.
    """
    ratings = posterior.ratings
    targets, reliability = posterior.estimate_from_ratings()
    rating_counts = np.diff(ratings.indptr)
    indicator_values = (2 / np.sqrt(rating_counts)).repeat(rating_counts)
    indicator = sparse.csr_array((indicator_values, ratings.indices, ratings.indptr), ratings.shape, np.float32)
    features = HybridMatrix(indicator, np.zeros((len(rating_counts), 0), np.float32))
    posterior.prior_means = cross_fit_ridge(features, targets - base_means, reliability, seed).out_of_fold + base_means


def _fit_towers(
    texts: ItemTexts, targets: np.ndarray, sample_weights: np.ndarray, options: TrainingOptions
) -> tuple[TowerEnsemble, np.ndarray]:
    """Return one tower for each fold of the items, and each item's output from the tower that was not trained on it."""
    item_count, output_width = targets.shape

    def build_tower() -> CBiLstm:
        return CBiLstm(RATING_METHODS[options.method].tower_branches, texts.vector_width, output_width)

    def compute_loss(tower: nn.Module, item_indices: np.ndarray) -> Tensor:
        padded_inputs = texts.get_inputs(item_indices)
        token_count = max(1, int(padded_inputs[1].sum(1).max()))
        word_vectors, mask = to_tensors([array[:, :token_count] for array in padded_inputs])
        batch_targets, batch_weights = to_tensors(
            [targets[item_indices].astype(np.float32), sample_weights[item_indices].astype(np.float32)]
        )
        return ((tower(word_vectors, mask).float() - batch_targets).square() * batch_weights).sum(1).mean()

    towers = []
    out_of_fold = np.zeros_like(targets)
    folds = assign_folds(item_count, TOWER_COUNT, options.seed)
    for fold in range(TOWER_COUNT):
        tower = fit_rows(
            build_tower,
            np.flatnonzero(folds != fold),
            compute_loss,
            options,
            default_epochs=compute_epoch_count(item_count, target_sample_count=6000, min_epochs=1, max_epochs=6),
            batch_size=32,
            learning_rate=1e-3,
        )
        towers.append(tower)
        out_of_fold[folds == fold] = predict_rows(tower, texts.get_inputs, np.flatnonzero(folds == fold))
    return TowerEnsemble(towers), out_of_fold


def _fit_blend(predictions: np.ndarray, residuals: np.ndarray, sample_weights: np.ndarray) -> np.ndarray:
    """Return the weights [models, outputs] with which `predictions` [items, outputs, models] explain `residuals`."""
    gram_matrices = np.einsum("io,iom,ion->omn", sample_weights, predictions, predictions)
    moments = np.einsum("io,iom,io->om", sample_weights, predictions, residuals)
    penalty = BLEND_PENALTY * np.eye(predictions.shape[2])
    return np.linalg.solve(gram_matrices + penalty, moments[..., None])[..., 0].T


def _fit_content_prior(
    posterior: FactorPosterior, items: Sequence[ItemFeatures], options: TrainingOptions
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Set the prior means of `posterior` from `items`. Return the config and the arrays that do so for a new item."""
    transformer = FeatureTransformer.fit(items, VECTOR_WIDTH)
    catalogue = transformer(items)
    featurizer = LinearFeaturizer.fit(items, catalogue)
    targets, reliability = posterior.estimate_from_ratings()
    ridge = cross_fit_ridge(featurizer(items, catalogue), targets, reliability, options.seed)
    posterior.prior_means = ridge.out_of_fold
    arrays = {"ridge": ridge.weights, "new_item": ridge.intercept} | featurizer.to_arrays() | transformer.arrays
    if not RATING_METHODS[options.method].tower_branches:
        return transformer.config, arrays

    deviations = np.sqrt(posterior.prior_variances)
    texts = ItemTexts(items, options.shared_encoder)
    towers, tower_outputs = _fit_towers(texts, (targets - ridge.intercept) / deviations, reliability, options)
    tower_mean = tower_outputs.mean(0)
    tower_outputs -= tower_mean
    ridge_outputs = (ridge.out_of_fold - ridge.intercept) / deviations
    residuals = (targets - ridge.out_of_fold) / deviations
    ridge_changes, tower_weights = _fit_blend(np.dstack([ridge_outputs, tower_outputs]), residuals, reliability)
    posterior.prior_means = ridge.out_of_fold + deviations * (
        ridge_outputs * ridge_changes + tower_outputs * tower_weights
    )
    arrays["ridge"] = ridge.weights * (1 + ridge_changes)
    arrays |= {"tower_centre": tower_mean, "tower_heed": tower_weights * deviations}
    return transformer.config, arrays | extract_weights(towers, "towers.")


def train_rating_model(
    user_keys: np.ndarray,
    item_indices: np.ndarray,
    ratings: np.ndarray,
    items: Sequence[ItemFeatures],
    config: dict[str, Any],
    options: TrainingOptions,
    output_directory: Path,
) -> ModelDirectory:
    """Train on `ratings`, each given by one of `user_keys` to the one of `items` at `item_indices`.

    The ratings are in time order, if they have one. Every item must have a rating, and no pair of a user and an item
    may occur twice.
    """
    method = RATING_METHODS[options.method]
    unique_user_keys, user_indices = np.unique(user_keys, return_inverse=True)
    mean = float(ratings.mean())
    deviation = float(ratings.std())
    shape = (len(unique_user_keys), len(items))
    standard_ratings = (ratings - mean) / deviation
    matrix = sparse.csr_array((standard_ratings, (user_indices, item_indices)), shape)
    model = Factorisation(matrix, FACTOR_COUNT, has_bias=method.is_constrained, seed=options.seed)
    model.run_sweeps(15)
    if method.is_constrained:
        _constrain_prior(model.users, 0, options.seed)
        model.run_sweeps(5)

    if method.reads_content:
        transformer_config, arrays = _fit_content_prior(model.items, items, options)
        config = config | transformer_config
        content_means = model.items.prior_means.copy()
    else:
        content_means = model.items.prior_means.mean(0)
        arrays = {"new_item": content_means}
    if method.is_constrained:
        for _ in range(CONSTRAINT_ROUND_COUNT):
            _constrain_prior(model.items, content_means, options.seed)
            model.run_sweeps(3)
            _constrain_prior(model.users, 0, options.seed)
    model.run_sweeps(5)
    if method.is_constrained:
        residuals = standard_ratings - model.predict_ratings(user_indices, item_indices)
        model.users.means[:, -1] += estimate_bias_drifts(user_indices, residuals)
    # Items with many ratings are better than average, and a rating of a new item is more likely to be of such an item.
    rating_counts = np.diff(model.items.ratings.indptr)
    arrays["new_item"] = arrays["new_item"] + np.average(model.items.means - content_means, 0, rating_counts)

    # Return to the scale of the ratings, by scaling the item factors and both biases.
    for key in arrays.keys() & {"new_item", "ridge", "tower_heed"}:
        arrays[key] = arrays[key] * deviation
    user_scales = np.append(np.ones(FACTOR_COUNT), deviation)
    item_keys = hash_names("item", (item.id for item in items))
    factor_tables = {
        "users": KeyTable(unique_user_keys, model.users.means * user_scales),
        "items": KeyTable.from_unsorted(item_keys, model.items.means * deviation),
    }
    arrays |= flatten_tables(factor_tables, "factors.")
    arrays["new_user"] = model.users.means.mean(0) * user_scales
    config = config | {
        "mean": mean,
        "range": [float(ratings.min()), float(ratings.max())],
        "method": options.method,
        "encoder": options.shared_encoder,
    }
    return ModelDirectory.write(output_directory, config, arrays)
