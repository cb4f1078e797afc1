"""Encode an item's author and category by the mean targets of other items that have them (Micci-Barreca, 2001).

Most authors have only a few items, so a network that learns an embedding for each memorizes those items.
"""

import numpy as np

from content_models.keys import KeyTable
from content_models.ranking.features import Catalogue

PRIOR_ITEM_COUNTS = {"author": 1, "category": 10, "subcategory": 10}
"""The encoded fields. A mean is smoothed with this many items at the global mean, which is 0."""


def fit_encodings(catalogue: Catalogue, ranks: np.ndarray, is_observed: np.ndarray) -> dict[str, KeyTable]:
    """Return a table for each encoded field: a value's log item count, then its smoothed mean of each of `ranks`.

    `ranks` [items, targets] is 0 where `is_observed` is false.
    """
    tables = {}
    for field_name, prior_count in PRIOR_ITEM_COUNTS.items():
        keys = catalogue.get_field_keys(field_name)
        has_value = keys != 0
        unique_keys, key_indices = np.unique(keys[has_value], return_inverse=True)
        columns = [np.log1p(np.bincount(key_indices)) / np.sqrt(prior_count)]
        for target_ranks, weights in zip(ranks[has_value].T, is_observed[has_value].T, strict=True):
            columns.append(np.bincount(key_indices, target_ranks) / (np.bincount(key_indices, weights) + prior_count))
        tables[field_name] = KeyTable(unique_keys, np.column_stack(columns))
    return tables


def encode_items(tables: dict[str, KeyTable], catalogue: Catalogue) -> np.ndarray:
    """Return the rows of `tables` for each item of `catalogue`, side by side. An unknown value has zeros."""
    rows = [tables[field_name].lookup_rows(catalogue.get_field_keys(field_name)) for field_name in sorted(tables)]
    return np.hstack([np.empty((len(catalogue.keys), 0), np.float32), *rows])


def encode_out_of_fold(
    catalogue: Catalogue, ranks: np.ndarray, is_observed: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Return `encode_items` for the training items, each by tables that were fitted on the other `folds`."""
    encodings = np.empty((len(ranks), len(PRIOR_ITEM_COUNTS) * (1 + ranks.shape[1])), np.float32)
    for fold in np.unique(folds):
        is_other = folds != fold
        tables = fit_encodings(catalogue.select_rows(is_other), ranks[is_other], is_observed[is_other])
        encodings[~is_other] = encode_items(tables, catalogue.select_rows(~is_other))
    return encodings
