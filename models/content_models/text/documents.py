"""A document as the classifiers read it: an embedding, a weighted bag of words, or weighted token windows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from content_models.runtime.batches import pad_rows
from content_models.text.encoder.tokenization import compute_window_weights, split_passage_windows
from content_models.text.passage import ALPHABETIC_POS_TAG, Passage
from content_models.vectors import l2_normalize

MAX_VOCABULARY_SIZE = 60_000
MIN_PASSAGE_FREQUENCY = 2
MIN_PADDED_LENGTH = 16
BATCH_WORD_COUNT = 8192
"""The padded words of all bags in one call of a network."""
NORM_OFFSET = 2
NORM_EXPONENT = 0.75
"""A passage's word weights are divided by (their sum + NORM_OFFSET) to this power, so a long one weighs more."""

_FUNCTION_POS_INITIALS = "xmupcdr"
"""Symbols, numbers, particles, prepositions, conjunctions, adverbs and pronouns."""

type Document = Sequence[tuple[Passage, float]]
"""The text fields of an item, each with its weight."""


class WordBag(NamedTuple):
    """The distinct words of a document, with their weights. The id 0 is padding."""

    ids: np.ndarray
    weights: np.ndarray

    @property
    def padded_length(self) -> int:
        """The next power of two above the length, and at least MIN_PADDED_LENGTH."""
        return max(MIN_PADDED_LENGTH, 1 << len(self.ids).bit_length())


def compute_document_vector(document: Document) -> np.ndarray:
    """Return the L2-normalised weighted sum of the embeddings of `document`'s passages."""
    return l2_normalize(reduce(np.add, [weight * passage.vector for passage, weight in document]))


def get_weighted_windows(document: Document) -> list[tuple[np.ndarray, float]]:
    """Return the token ids and the weight of each window of `document`. The weights sum to 1."""
    total_weight = sum(weight for _, weight in document)
    weighted_windows = []
    for passage, passage_weight in document:
        windows = split_passage_windows(passage)
        window_weights = np.array(compute_window_weights(windows))
        window_weights = window_weights / window_weights.sum() * passage_weight / total_weight
        for window, window_weight in zip(windows, window_weights.tolist(), strict=True):
            weighted_windows.append((window.get_token_ids(passage), window_weight))
    return weighted_windows


def _extract_terms(passage: Passage) -> list[str]:
    """Return the content words, and the character bigrams of long Chinese ones, which generalise to unseen words."""
    words = [word for word in passage.words if word.pos_tag[0] not in _FUNCTION_POS_INITIALS]
    long_words = [word.text for word in words if word.pos_tag != ALPHABETIC_POS_TAG and len(word.text) > 2]
    bigrams = [text[start : start + 2] for text in long_words for start in range(len(text) - 1)]
    return [word.text.lower() for word in words] + bigrams


def build_word_vocabulary(passages: Iterable[Passage], max_size: int = MAX_VOCABULARY_SIZE) -> list[str]:
    """Return, sorted, the `max_size` most frequent terms that occur in at least MIN_PASSAGE_FREQUENCY `passages`."""
    frequencies = Counter(term for passage in passages for term in dict.fromkeys(_extract_terms(passage)))
    return sorted(term for term, frequency in frequencies.most_common(max_size) if frequency >= MIN_PASSAGE_FREQUENCY)


class WordBagVectorizer:
    """Converts a document to a `WordBag` over `vocabulary`, with square-root term frequencies."""

    def __init__(self, vocabulary: Sequence[str]) -> None:
        self._word_ids = {word: word_id for word_id, word in enumerate(vocabulary, start=1)}

    def __call__(self, document: Document) -> WordBag:
        if not self._word_ids:  # skips word segmentation
            return WordBag(np.zeros(0, np.int64), np.zeros(0, np.float32))
        weights_by_id: defaultdict[int, float] = defaultdict(float)
        total_weight = sum(weight for _, weight in document)
        for passage, passage_weight in document:
            counts = Counter(self._word_ids[term] for term in _extract_terms(passage) if term in self._word_ids)
            norm = sum(count**0.5 for count in counts.values()) + NORM_OFFSET
            for word_id, count in counts.items():
                weights_by_id[word_id] += passage_weight / total_weight * count**0.5 / norm**NORM_EXPONENT
        return WordBag(np.fromiter(weights_by_id, np.int64), np.fromiter(weights_by_id.values(), np.float32))


def pad_bags(bags: Sequence[WordBag]) -> tuple[np.ndarray, np.ndarray]:
    """Return the word ids and the weights of `bags`, each as [documents, words]."""
    length = max(bag.padded_length for bag in bags)
    return pad_rows([bag.ids for bag in bags], length), pad_rows([bag.weights for bag in bags], length)
