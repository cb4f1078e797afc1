"""Train a probing model on items whose engagement rates are known."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import rankdata
from torch import Tensor, nn

from content_models.keys import flatten_tables, select_frequent_keys
from content_models.model_directory import ModelDirectory, extract_weights
from content_models.ranking.features import CATEGORICAL_FIELDS, FeatureTransformer, ItemFeatures
from content_models.ranking.fields.initialization import initialize_tag_embeddings
from content_models.ranking.linear_features import LinearFeaturizer
from content_models.ranking.objectives import mask_as_unknown
from content_models.ranking.probing.model import RANK_RANGE, TargetScale, build_network_inputs, compute_word_keys
from content_models.ranking.probing.network import ProbeNetwork
from content_models.ranking.probing.target_encoding import encode_out_of_fold, fit_encodings
from content_models.ranking.vocabulary import Vocabulary
from content_models.training.array_rows import fit_rows, predict_rows
from content_models.training.loop import to_tensors
from content_models.training.options import TrainingOptions, compute_epoch_count
from content_models.training.ridge import FOLD_COUNT, assign_folds, cross_fit_ridge

VECTOR_WIDTH = 64
HIDDEN_SIZES = (128, 64)
VECTOR_SCALE = 0.4
"""The network reads the vectors at this scale, so that it fits the numbers and the target encodings first."""
MIN_WORD_COUNT = 300
"""The CNN would memorize the items that have a rarer word. The regression reads those words."""
MAX_WORDS = 20_000
MASK_PROBABILITY = 0.2
OLDEST_ITEM_WEIGHT = 0.5
HIGH_RATE_QUANTILE = 0.8
MIN_SKEWNESS = 0.1
"""A target is skewed if its mean exceeds its median by this many standard deviations."""
MAX_VALIDATION_SIZE = 2000
SCALE_QUANTILES = np.linspace(0.002, 0.998, 101)


def _oversample_high_rates(row_indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Repeat those of `row_indices` that have a high value for a skewed target. They are rare, and they matter most."""
    is_skewed = np.nanmean(values, 0) - np.nanmedian(values, 0) > MIN_SKEWNESS * np.nanstd(values, 0)
    if not is_skewed.any():
        return row_indices
    skewed_values = values[:, is_skewed]
    is_high = (skewed_values[row_indices] > np.nanquantile(skewed_values, HIGH_RATE_QUANTILE, axis=0)).any(1)
    return np.concatenate([row_indices, row_indices[is_high]])


def _fit_blend(
    corrections: np.ndarray, residuals: np.ndarray, is_observed: np.ndarray, residual_variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of the network's `corrections`, and the weights from 0 to 1 with which they predict `residuals`.

    All are on validation items. The corrections are centred because oversampling biases them.
    """
    correction_mean = corrections.mean(0)
    centred_corrections = (corrections - correction_mean) * is_observed
    denominator = (centred_corrections**2).sum(0) + 2 * residual_variance + 1e-9
    return correction_mean, ((centred_corrections * residuals).sum(0) / denominator).clip(0, 1)


def _fit_scales(values: np.ndarray, residuals: np.ndarray, is_observed: np.ndarray) -> list[TargetScale]:
    quantiles = np.nanquantile(values, SCALE_QUANTILES, axis=0).T.tolist()
    residual_deviations = np.sqrt((residuals**2).sum(0) / is_observed.sum(0)).tolist()
    return list(map(TargetScale, quantiles, residual_deviations, strict=True))


def train_probe(
    items: Sequence[ItemFeatures],
    values: np.ndarray,
    config: dict[str, Any],
    options: TrainingOptions,
    output_directory: Path,
) -> ModelDirectory:
    """Train on `values` [items, targets], in which NaN is an unknown value.

    `items` must be in time order: the weight of an item in the regression rises from OLDEST_ITEM_WEIGHT to 1.
    """
    is_observed = ~np.isnan(values)
    percentiles = (rankdata(values, axis=0, nan_policy="omit") - 0.5) / is_observed.sum(0)
    ranks = np.nan_to_num(RANK_RANGE * (percentiles - 0.5))
    transformer = FeatureTransformer.fit(items, VECTOR_WIDTH)
    catalogue = transformer(items)
    featurizer = LinearFeaturizer.fit(items, catalogue)
    sample_weights = is_observed * np.linspace(OLDEST_ITEM_WEIGHT, 1, len(items))[:, None]
    ridge = cross_fit_ridge(featurizer(items, catalogue), ranks, sample_weights, options.seed)
    residuals = (ranks - ridge.out_of_fold) * is_observed

    # The network reads an author's target encodings in place of an embedding.
    embedded_keys = catalogue.keys * (np.array(CATEGORICAL_FIELDS) != "author")
    vocabulary = Vocabulary.fit(list(embedded_keys.T), catalogue.tags)
    encodings = encode_out_of_fold(catalogue, ranks, is_observed, assign_folds(len(items), FOLD_COUNT, options.seed))
    word_vocabulary = select_frequent_keys(compute_word_keys(items), MIN_WORD_COUNT, MAX_WORDS)
    all_rows, all_dense, all_word_ids = build_network_inputs(
        items, catalogue, encodings, vocabulary, word_vocabulary, VECTOR_SCALE
    )
    sizes = vocabulary.sizes | {
        "body": options.method,
        "hidden": HIDDEN_SIZES,
        "spaces": len(transformer.spaces),
        "vector_width": VECTOR_WIDTH,
        "dense": all_dense.shape[1],
        "outputs": values.shape[1],
        "words": len(word_vocabulary) + 1,
    }
    unknown_rows, mask_probability = to_tensors([vocabulary.unknown_rows, np.array(MASK_PROBABILITY)])

    def get_inputs(item_indices: np.ndarray) -> list[np.ndarray]:
        return [all_rows[item_indices], all_dense[item_indices], all_word_ids[item_indices]]

    def build_network() -> ProbeNetwork:
        network = ProbeNetwork(sizes)
        initialize_tag_embeddings(network.fields, vocabulary, catalogue.tags, options.seed)
        return network

    def compute_loss(network: nn.Module, item_indices: np.ndarray) -> Tensor:
        rows, dense, word_ids = to_tensors(get_inputs(item_indices))
        targets, loss_mask = to_tensors([ranks[item_indices].astype(np.float32), is_observed[item_indices]])
        predictions = network(mask_as_unknown(rows, unknown_rows, mask_probability), dense, word_ids).float()
        return ((predictions - targets).square() * loss_mask).mean()

    shuffled_indices = np.random.default_rng(options.seed).permutation(len(items))
    validation_size = max(2, min(MAX_VALIDATION_SIZE, len(items) // 7))
    validation_indices, train_indices = np.split(shuffled_indices, [validation_size])
    network = fit_rows(
        build_network,
        _oversample_high_rates(train_indices, values),
        compute_loss,
        options,
        default_epochs=compute_epoch_count(len(train_indices), target_sample_count=60_000, min_epochs=2, max_epochs=12),
        batch_size=256,
        learning_rate=8e-3,
    )
    corrections = predict_rows(network, get_inputs, validation_indices) - ridge.out_of_fold[validation_indices]
    correction_mean, blend_weights = _fit_blend(
        corrections, residuals[validation_indices], is_observed[validation_indices], residuals.var(0)
    )

    arrays = extract_weights(network, "network.") | transformer.arrays | vocabulary.to_arrays() | featurizer.to_arrays()
    arrays |= {
        "words": word_vocabulary,
        "ridge": ridge.weights,
        "intercept": ridge.intercept,
        "centre": correction_mean,
        "heed": blend_weights,
    }
    arrays |= flatten_tables(fit_encodings(catalogue, ranks, is_observed), "encodings.")
    scales = _fit_scales(values, residuals, is_observed)
    config = (
        config
        | transformer.config
        | {"method": options.method, "scales": scales, "sizes": sizes, "vector_scale": VECTOR_SCALE}
    )
    return ModelDirectory.write(output_directory, config, arrays)
