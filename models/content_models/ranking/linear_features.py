"""Convert items to the feature rows of a linear model: sparse words, names and tags, then dense numbers and vectors."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from content_models.hybrid_matrix import HybridMatrix
from content_models.keys import cross_keys, find_key_indices, hash_name, hash_names, select_frequent_keys
from content_models.ranking.features import CATEGORICAL_FIELDS, MAX_TAGS, NUMERIC_FIELDS, Catalogue, ItemFeatures

MAX_TERMS = 100_000
FOURIER_FEATURE_COUNT = 384
KEY_BITS = 64
MAX_AUTHOR_WORDS = 64
"""At most this many words of an item are crossed with its author: those with the lowest keys, as in MinHash."""
DURATION_BUCKETS_PER_DEVIATION = 1.5
UNIT_PATTERN = re.compile(r"[a-z]+|\d+|\S")

# The scale of each group of features. Under a ridge penalty, it is how much the group is expected to matter.
WORD_SCALE = 1.5
FIELD_SCALES = {**dict.fromkeys(CATEGORICAL_FIELDS[1:], 0.7), "author": 2.5}
CROSS_SCALES = {("author", "subcategory"): 1.0, ("subcategory", "duration"): 0.4}
AUTHOR_WORD_SCALE = 1.8
AUTHOR_DURATION_SCALE = 0.8
TAG_SCALE = 0.6
VECTOR_SCALE = 0.7
FOURIER_SCALE = 2.5
CATEGORICAL_SCALES = np.array([*FIELD_SCALES.values(), *CROSS_SCALES.values(), *[TAG_SCALE] * MAX_TAGS])


def split_units(text: str) -> list[str]:
    """Split the lowercased `text` into Latin words, numbers, and single characters of any other kind."""
    return UNIT_PATTERN.findall(text.lower())


def _compute_word_keys(item: ItemFeatures) -> np.ndarray:
    """Return the distinct keys of the title's units and bigrams, and of the text's units.

    A number in the title is also added without its last digit, which turns a year into its decade.
    """
    title_units = split_units(item.title)
    bigrams = [" ".join(pair) for pair in pairwise(title_units)]
    truncated_numbers = [f"{unit[:-1]}_" for unit in title_units if unit.isdecimal()]
    return np.unique(hash_names("word", [*title_units, *bigrams, *truncated_numbers, *split_units(item.text)]))


def _compute_categorical_keys(catalogue: Catalogue) -> np.ndarray:
    """Return the keys [items, CATEGORICAL_SCALES] of the fields, the crossed fields and the tags."""
    field_keys = [catalogue.get_field_keys(field_name) for field_name in FIELD_SCALES]
    crossed_keys = [cross_keys(*map(catalogue.get_field_keys, field_names)) for field_names in CROSS_SCALES]
    return np.column_stack([*field_keys, *crossed_keys, catalogue.tags])


def _compute_author_terms(
    catalogue: Catalogue, word_keys: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the item indices, keys and values of the terms that tell one author's items apart, such as a series.

    They cross the author with each of the item's `word_keys`, with a bucket of its duration, and with the duration.
    """
    item_indices = np.arange(len(word_keys))
    crossed_words = [keys[:MAX_AUTHOR_WORDS] for keys in word_keys]
    word_counts = np.array([len(keys) for keys in crossed_words])
    word_rows = item_indices.repeat(word_counts)
    durations = catalogue.numbers[:, NUMERIC_FIELDS.index("duration_s")]
    buckets = np.floor(DURATION_BUCKETS_PER_DEVIATION * durations).astype(np.int64)
    bucket_keys = (hash_name("duration", "bucket") + buckets) * (durations != 0)
    slope_keys = hash_name("duration", "slope") * (durations != 0)

    rows = np.concatenate([word_rows, item_indices, item_indices])
    keys = cross_keys(
        catalogue.get_field_keys("author")[rows], np.concatenate([*crossed_words, bucket_keys, slope_keys])
    )
    duration_values = AUTHOR_DURATION_SCALE * np.append(np.ones(len(durations)), durations)
    return rows, keys, np.append(AUTHOR_WORD_SCALE / np.sqrt(word_counts[word_rows]), duration_values)


def _compute_fourier_features(catalogue: Catalogue) -> np.ndarray:
    """Return random Fourier features (Rahimi and Recht, 2007) of the numbers and the category.

    With them, a linear model fits a nonlinear function of the numbers for each category. They are 0 for an item that
    has no numbers.
    """
    rng = np.random.RandomState(0)  # NumPy keeps this generator's stream fixed, which stored models depend on
    number_frequencies = rng.normal(0, 0.7, (catalogue.numbers.shape[1], FOURIER_FEATURE_COUNT))
    phases = rng.uniform(0, 2 * np.pi, FOURIER_FEATURE_COUNT)
    category_frequencies = rng.normal(0, 0.2, (KEY_BITS, FOURIER_FEATURE_COUNT))
    category_bits = np.unpackbits(catalogue.get_field_keys("category").astype("<i8")[:, None].view(np.uint8), axis=1)
    angles = catalogue.numbers @ number_frequencies + phases + category_bits @ category_frequencies
    has_numbers = catalogue.numbers.any(1, keepdims=True)
    return np.where(has_numbers, np.cos(angles) * FOURIER_SCALE * (2 / FOURIER_FEATURE_COUNT) ** 0.5, 0)


class LinearFeaturizer(NamedTuple):
    """A vocabulary of terms that maps items to a `HybridMatrix`."""

    term_keys: np.ndarray
    """The sorted keys of the sparse columns."""
    idf: np.ndarray
    """The inverse document frequency of each term."""

    @classmethod
    def fit(cls, items: Sequence[ItemFeatures], catalogue: Catalogue) -> Self:
        """Select the terms that occur at least twice in `items`, and all authors. `catalogue` has the same items."""
        word_keys = [_compute_word_keys(item) for item in items]
        _, crossed_keys, _ = _compute_author_terms(catalogue, word_keys)
        keys = np.concatenate([*word_keys, _compute_categorical_keys(catalogue).ravel(), crossed_keys])
        frequent_keys = select_frequent_keys(keys, min_count=2, max_size=MAX_TERMS)
        author_keys = select_frequent_keys(catalogue.get_field_keys("author"), min_count=1, max_size=MAX_TERMS)
        term_keys = np.union1d(frequent_keys, author_keys)
        counts = np.bincount(find_key_indices(term_keys, keys) + 1, minlength=len(term_keys) + 1)[1:]
        return cls(term_keys, (1 + np.log((1 + len(items)) / (1 + counts))).astype(np.float16))

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        return cls(arrays["terms.known"], arrays["terms.rarity"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"terms.known": self.term_keys, "terms.rarity": self.idf}

    def __call__(self, items: Sequence[ItemFeatures], catalogue: Catalogue) -> HybridMatrix:
        vectors = VECTOR_SCALE * catalogue.vectors.reshape(len(items), -1)
        dense_columns = np.hstack([catalogue.numbers, vectors, _compute_fourier_features(catalogue)], dtype=np.float32)
        return HybridMatrix(self._build_sparse_columns(items, catalogue), dense_columns)

    def _build_sparse_columns(self, items: Sequence[ItemFeatures], catalogue: Catalogue) -> sparse.csr_array:
        item_indices = np.arange(len(items))
        word_keys = [_compute_word_keys(item) for item in items]
        word_rows = item_indices.repeat([len(keys) for keys in word_keys])
        word_columns = find_key_indices(self.term_keys, np.concatenate(word_keys))
        word_idf = np.append(self.idf.astype(np.float64), 0)[word_columns]  # 0 for an unknown word, at index -1
        row_norms = np.sqrt(np.bincount(word_rows, word_idf**2, len(items)) + 1)
        word_values = WORD_SCALE * word_idf / row_norms[word_rows]

        crossed_rows, crossed_keys, crossed_values = _compute_author_terms(catalogue, word_keys)
        other_keys = np.append(_compute_categorical_keys(catalogue), crossed_keys)
        rows = np.concatenate([word_rows, item_indices.repeat(len(CATEGORICAL_SCALES)), crossed_rows])
        columns = np.append(word_columns, find_key_indices(self.term_keys, other_keys))
        values = np.concatenate([word_values, np.tile(CATEGORICAL_SCALES, len(items)), crossed_values])
        is_term = columns >= 0
        shape = (len(items), len(self.term_keys))
        return sparse.csr_array((values[is_term], (rows[is_term], columns[is_term])), shape, np.float32)
