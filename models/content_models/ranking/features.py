"""The content features of an item, which are available before any user has seen it, and their array form."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np

from content_models.keys import hash_name, hash_names
from content_models.vectors import l2_normalize

CATEGORICAL_FIELDS = (
    "item",
    "author",
    "category",
    "subcategory",
    "source_category",
    "song",
    "singer",
    "kind",
    "duration",
)
NUMERIC_FIELDS = ("duration_s", "author_followers", "width", "height", "original")
PUBLISHER_RATE_FIELDS = tuple(
    f"{kind}_{flag}_rate" for kind in ("author", "source") for flag in ("quarantined", "duplicate", "clickbait")
)
"""Numeric fields that a model reads only if they varied among its training items."""
MIN_DEVIATION = 1e-3
"""A numeric field whose logarithm has a smaller standard deviation is constant, and is set to 0."""
MAX_TAGS = 12
MAX_PCA_SAMPLE_SIZE = 20_000
MAX_STANDARD_SCORE = 5


@dataclass
class ItemFeatures:
    """What the ranking models read of one item."""

    id: str
    title: str = ""
    text: str = ""
    """The start of the item's body, or its screen text."""
    names: dict[str, str] = field(default_factory=dict)
    """Categorical values, by a name in CATEGORICAL_FIELDS."""
    tags: list[str] = field(default_factory=list)
    numbers: dict[str, float] = field(default_factory=dict)
    """Non-negative values, by a name in NUMERIC_FIELDS or PUBLISHER_RATE_FIELDS."""
    vectors: dict[str, np.ndarray] = field(default_factory=dict)
    """Embeddings, by the name of their vector space."""
    entities: list[str] = field(default_factory=list)
    """The item's nodes in the knowledge graph, the most salient first."""

    def compute_keys(self) -> list[int]:
        """Return a key for each of CATEGORICAL_FIELDS.

        The duration is bucketed by powers of sqrt(2), so that it can be crossed with the other fields.
        """
        duration_s = self.numbers.get("duration_s")
        duration_bucket = str(int(2 * math.log2(1 + duration_s))) if duration_s else ""
        values = {**self.names, "item": self.id, "duration": duration_bucket}
        return [hash_name(field_name, values.get(field_name)) for field_name in CATEGORICAL_FIELDS]


class Catalogue(NamedTuple):
    """The features of many items as arrays. The field names are stored array keys."""

    keys: np.ndarray
    """[items, CATEGORICAL_FIELDS]"""
    tags: np.ndarray
    """Keys [items, MAX_TAGS]."""
    numbers: np.ndarray
    """[items, numeric fields], standardized, with 0 for a missing value."""
    vectors: np.ndarray
    """[items, spaces, width]: unit vectors, with zeros for a missing one."""

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the items of `parts`."""
        return cls._make(np.concatenate(arrays) for arrays in zip(*parts, strict=True))

    def select_rows(self, rows: np.ndarray | slice) -> Self:
        return type(self)._make(array[rows] for array in self)

    def get_field_keys(self, field_name: str) -> np.ndarray:
        """Return each item's key for `field_name`, which is one of CATEGORICAL_FIELDS."""
        return self.keys[:, CATEGORICAL_FIELDS.index(field_name)]


def _compute_log_numbers(items: Sequence[ItemFeatures], field_names: Sequence[str]) -> np.ndarray:
    """Return log(1 + value) [items, field_names], with NaN for a missing value."""
    numbers = [[item.numbers.get(field_name, np.nan) for field_name in field_names] for item in items]
    return np.log1p(np.array(numbers, np.float32).reshape(-1, len(field_names)))


def _select_numeric_fields(items: Sequence[ItemFeatures]) -> list[str]:
    deviations = np.ma.masked_invalid(_compute_log_numbers(items, PUBLISHER_RATE_FIELDS)).std(0).filled(0)
    return [*NUMERIC_FIELDS, *compress(PUBLISHER_RATE_FIELDS, deviations > MIN_DEVIATION)]


def _fit_pca(vectors: Sequence[np.ndarray], width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of `vectors` and their `width` principal axes as columns. An axis without variance is zeros."""
    sample = np.array(vectors[:: 1 + len(vectors) // MAX_PCA_SAMPLE_SIZE], np.float32)
    mean = sample.mean(0)
    centred_sample = sample - mean
    eigenvalues, eigenvectors = np.linalg.eigh(centred_sample.T @ centred_sample)
    variances = eigenvalues[::-1][:width]
    axes = eigenvectors[:, ::-1][:, :width]
    has_variance = variances > 1e-5 * variances[0] + 1e-9
    return mean, np.pad(axes * has_variance, ((0, 0), (0, width - axes.shape[1])))


class FeatureTransformer:
    """Convert `ItemFeatures` to a `Catalogue`: hash the names, standardize the numbers and reduce the vectors by PCA.

    `config` and `arrays` are its part of a model directory. The keys of its arrays start with `layout.`.
    """

    def __init__(self, config: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.spaces: list[str] = config["reduced_spaces"]
        self.width: int = config["reduced_width"]
        self.numeric_fields: Sequence[str] = config.get("numeric_fields", NUMERIC_FIELDS)
        self.config = {
            "reduced_spaces": self.spaces,
            "reduced_width": self.width,
            "numeric_fields": self.numeric_fields,
        }
        # Rounded as a model directory stores them, so that training and serving compute the same features.
        self.arrays = {
            key: array.astype(np.float16).astype(np.float32)
            for key, array in arrays.items()
            if key.startswith("layout.")
        }

    @classmethod
    def fit(cls, items: Sequence[ItemFeatures], width: int) -> Self:
        """Fit the transformer on `items`, reducing each vector space to `width` components."""
        numeric_fields = _select_numeric_fields(items)
        numbers = np.ma.masked_invalid(_compute_log_numbers(items, numeric_fields))
        deviations = numbers.std(0).filled(0)
        scales = np.where(deviations > MIN_DEVIATION, 1 / np.maximum(deviations, 0.05), 0)
        arrays = {"layout.mean": numbers.mean(0).filled(0), "layout.scale": scales}
        spaces = sorted({space for item in items for space in item.vectors})
        for space in spaces:
            mean, axes = _fit_pca([item.vectors[space] for item in items if space in item.vectors], width)
            arrays |= {f"layout.{space}.mean": mean, f"layout.{space}.axes": axes}
        return cls({"reduced_spaces": spaces, "reduced_width": width, "numeric_fields": numeric_fields}, arrays)

    def __call__(self, items: Sequence[ItemFeatures]) -> Catalogue:
        keys = np.array([item.compute_keys() for item in items], np.int64).reshape(-1, len(CATEGORICAL_FIELDS))
        tags = np.zeros((len(items), MAX_TAGS), np.int64)
        for row_index, item in enumerate(items):
            tags[row_index, : len(item.tags)] = hash_names("tag", item.tags[:MAX_TAGS])
        log_numbers = _compute_log_numbers(items, self.numeric_fields)
        standard_scores = (log_numbers - self.arrays["layout.mean"]) * self.arrays["layout.scale"]
        numbers = np.nan_to_num(standard_scores).clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
        return Catalogue(keys, tags, numbers, self._reduce_vectors(items))

    def _reduce_vectors(self, items: Sequence[ItemFeatures]) -> np.ndarray:
        """Return [items, spaces, width]. A vector of another width than the fitted one counts as missing."""
        reduced_vectors = np.zeros((len(items), len(self.spaces), self.width), np.float32)
        for space_index, space in enumerate(self.spaces):
            mean = self.arrays[f"layout.{space}.mean"]
            axes = self.arrays[f"layout.{space}.axes"]
            row_indices = [index for index, item in enumerate(items) if len(item.vectors.get(space, ())) == len(mean)]
            if row_indices:
                vectors = np.array([items[index].vectors[space] for index in row_indices])
                reduced_vectors[row_indices, space_index] = l2_normalize((vectors - mean) @ axes)
        return reduced_vectors
