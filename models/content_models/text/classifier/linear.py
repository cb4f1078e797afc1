"""A linear classifier on a document's embedding, its first tokens, and groups of cue words near its start.

It needs no word segmentation and no compiled network, so it adds almost nothing to the shared encoder pass.
"""

from collections.abc import Mapping, Sequence
from itertools import chain, islice

import numpy as np
from ahocorasick_rs import AhoCorasick

from content_models.model_directory import ModelDirectory
from content_models.text.documents import Document
from content_models.vectors import l2_normalize

MAX_TOKEN_COUNT = 64
MIN_TOKEN_NORM_COUNT = 8
"""The token features are scaled as if a shorter text had this many distinct tokens."""
CUE_WINDOWS = (50, 250)
"""A group of cue words has one feature for each of these numbers of leading characters."""
CUE_VALUE = 0.4
"""The value of a cue feature. The embedding and the token features each have a norm of about 1."""


def list_leading_tokens(document: Document) -> set[int]:
    """Return the distinct ids among the first `MAX_TOKEN_COUNT` tokens of `document`."""
    token_ids = chain.from_iterable(passage.ids[:MAX_TOKEN_COUNT].tolist() for passage, _ in document)
    return set(islice(token_ids, MAX_TOKEN_COUNT))


def compute_document_vectors(documents: Sequence[Document]) -> np.ndarray:
    """Return `compute_document_vector` of all `documents` as [documents, width]. None of them may be empty."""
    vectors = np.array([passage.vector for document in documents for passage, _ in document])
    weights = np.array([weight for document in documents for _, weight in document], np.float32)
    starts = np.cumsum([0, *map(len, documents[:-1])])
    return l2_normalize(np.add.reduceat(weights[:, None] * vectors, starts))


class SparseFeaturizer:
    """Maps a document to its token and cue features. `cue_groups` has the lower-case words of each group."""

    def __init__(self, token_ids: Sequence[int], cue_groups: Mapping[str, Sequence[str]]) -> None:
        self._columns_by_token = {token_id: column for column, token_id in enumerate(token_ids)}
        self._cue_matcher = AhoCorasick([word for words in cue_groups.values() for word in words])
        self._first_cue_columns = [
            len(token_ids) + len(CUE_WINDOWS) * group_index
            for group_index, words in enumerate(cue_groups.values())
            for _ in words
        ]
        self.column_count = len(token_ids) + len(CUE_WINDOWS) * len(cue_groups)

    def extract_features(self, document: Document) -> dict[int, float]:
        """Return the non-zero values by column."""
        token_ids = list_leading_tokens(document)
        token_columns = map(self._columns_by_token.__getitem__, self._columns_by_token.keys() & token_ids)
        features = dict.fromkeys(token_columns, max(len(token_ids), MIN_TOKEN_NORM_COUNT) ** -0.5)
        opening = " ".join(passage.text[: CUE_WINDOWS[-1]] for passage, _ in document).lower()
        for word_index, _, end in self._cue_matcher.find_matches_as_indexes(f" {opening} ", overlapping=True):
            for window_index, window in enumerate(CUE_WINDOWS):
                if end <= window:
                    features[self._first_cue_columns[word_index] + window_index] = CUE_VALUE
        return features


class LinearClassifier:
    """Serves the arrays `token_ids`, `sparse_weights` [features, classes], `dense_weights` and `bias`."""

    def __init__(self, model_directory: ModelDirectory) -> None:
        self._arrays = model_directory.load_arrays()
        self._featurizer = SparseFeaturizer(self._arrays["token_ids"].tolist(), model_directory.config["cues"])

    def __call__(self, documents: Sequence[Document]) -> np.ndarray:
        features = list(map(self._featurizer.extract_features, documents))
        rows = np.repeat(np.arange(len(documents)), list(map(len, features)))
        columns = np.fromiter(chain.from_iterable(features), np.int64)
        values = np.fromiter(chain.from_iterable(map(dict.values, features)), np.float32)
        logits = compute_document_vectors(documents) @ self._arrays["dense_weights"] + self._arrays["bias"]
        np.add.at(logits, rows, values[:, None] * self._arrays["sparse_weights"][columns])
        return logits
