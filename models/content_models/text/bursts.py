"""Burst detection: finds stories, which are groups of recent documents that share suddenly frequent words.

A story starts from the documents of one bursting word, its seed. It then alternates between selecting the words of its
documents and the documents of its words, so it reaches the headlines that use other words for the same event.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import binom

MIN_STORY_DOCUMENTS = 5
SIGNIFICANCE_LEVEL = 0.05
"""A story's p-value is at most this divided by the number of words that are frequent enough to be a seed."""
MIN_HEAT = 3
MAX_SIGNIFICANCE = 300
"""Caps -log10(p), which is infinite when p underflows."""
MIN_MULTI_WORD_FRACTION = 0.5
"""This fraction of a story's documents has several of its words. The titles of a series often share only one."""

MIN_SEED_DOCUMENTS = 3
MAX_SEED_WORDS = 2000
MAX_SEED_P_VALUE = 0.01
MIN_GROWTH_RATIO = 4
"""A seed's recent document frequency is at least this multiple of the one that the baseline predicts."""
MAX_EXPANSION_ROUNDS = 5

# A word's precision is the fraction of its uses that are in the story. Its coverage is the fraction of the story's
# documents that have it.
MAX_STORY_WORDS = 30
MIN_WORD_DOCUMENTS = 2
MIN_WORD_PRECISION = 0.2
MIN_WORD_COVERAGE = 0.1
MIN_PRECISION_SUM = 0.6
"""A document is in a story if the precisions of its words add up to this, and their coverages to `MIN_COVERAGE_SUM`."""
MIN_COVERAGE_SUM = 0.3
PRIOR_USE_COUNT = 0.5
"""Added to the uses of each word, so that a rare word does not get a precision of 1 from one document."""

MIN_SUBWORD_LENGTH = 2


class StoryMatcher(NamedTuple):
    """Tests whether a further document belongs to a story. Its lists have a value for each of the story's words."""

    member_counts: list[float]
    """How many of the story's `document_count` recent documents have the word."""
    use_counts: list[float]
    document_count: int
    max_score: float

    def score_document(self, has_words: Sequence[bool]) -> float:
        """Return how typical a document with these of the story's words is, up to 1, or 0 if it does not belong."""
        columns = np.array([has_words], float)
        counts = np.array(self.member_counts)
        use_counts = np.array(self.use_counts)
        if not _match_documents(columns, counts, use_counts, self.document_count)[0]:
            return 0
        return min(1, float(_score_documents(columns, counts, use_counts)[0]) / self.max_score)


class Story(NamedTuple):
    """The words and the documents of one burst."""

    words: list[str]
    """The most characteristic first."""
    heat: float
    """-log10 of the p-value of the number of its documents that are recent."""
    scores: dict[int, float]
    """How typical each of its documents is, from 0 to 1, by document index. Baseline documents are included."""
    matcher: StoryMatcher


def find_stories(documents: Iterable[Iterable[str]], recent_count: int, baseline_start: int) -> list[Story]:
    """Return the stories that burst in the first `recent_count` of `documents`, by descending heat.

    `documents` are sequences of words, newest first. Those from the index `baseline_start` on give the usual
    frequencies. Those in between can join a story but are not counted, so its first day does not hide its second.
    """
    words, incidence = _build_incidence_matrix(documents)
    return _StoryFinder(words, incidence, recent_count, baseline_start).find_stories()


def _build_incidence_matrix(documents: Iterable[Iterable[str]]) -> tuple[list[str], csr_array]:
    """Return the vocabulary, and a matrix [documents, words] with 1 where a document has a word or a compound of it."""
    index_by_word = defaultdict[str, int](count().__next__)
    word_indices = array("i")
    row_offsets = array("i", [0])
    for document in documents:
        word_indices.extend(index_by_word[word] for word in dict.fromkeys(document))
        row_offsets.append(len(word_indices))
    words = list(index_by_word)
    shape = (len(row_offsets) - 1, len(words))
    incidence = csr_array((np.ones(len(word_indices), np.float32), word_indices, row_offsets), shape)

    frequencies = dict(zip(words, incidence.sum(axis=0).tolist(), strict=True))
    pairs = [
        (index_by_word[word], index_by_word[subword]) for word in words for subword in _find_subwords(word, frequencies)
    ]
    compound_indices, subword_indices = np.array(pairs, np.int32).reshape(-1, 2).T
    subwords = csr_array(
        (np.ones(len(pairs), np.float32), (compound_indices, subword_indices)), (len(words), len(words))
    )
    return words, (incidence + incidence @ subwords).sign()


def _find_subwords(word: str, frequencies: Mapping[str, float]) -> Iterator[str]:
    """Yield the more frequent words that the rare Chinese `word` starts or ends with.

    The segmenter's dictionary lacks the new names of a breaking story, so it often joins one to its neighbour.
    """
    if frequencies[word] >= MIN_STORY_DOCUMENTS or not "一" <= word[0] <= "鿿":
        return
    for length in range(MIN_SUBWORD_LENGTH, len(word)):
        for subword in (word[:length], word[-length:]):
            if frequencies.get(subword, 0) > frequencies[word]:
                yield subword


class _StoryFinder:
    """Extracts stories, the most significant seed first. A recent document is in at most one story."""

    def __init__(self, words: list[str], incidence: csr_array, recent_count: int, baseline_start: int) -> None:
        recent_frequencies = incidence[:recent_count].sum(axis=0)
        baseline_frequencies = incidence[baseline_start:].sum(axis=0)
        baseline_count = incidence.shape[0] - baseline_start
        self._recent_fraction = recent_count / (recent_count + baseline_count)
        smallest_p_values = self._recent_fraction ** (recent_frequencies + baseline_frequencies)
        testable_word_count = int(np.count_nonzero(smallest_p_values <= MAX_SEED_P_VALUE))
        self._min_heat = max(MIN_HEAT, np.log10(max(1, testable_word_count) / SIGNIFICANCE_LEVEL))

        repeated_indices = np.flatnonzero(recent_frequencies >= MIN_WORD_DOCUMENTS)
        incidence = incidence[:, repeated_indices]
        self._words = [words[index] for index in repeated_indices]
        self._columns = incidence.tocsc()
        self._recent_rows = incidence[:recent_count]
        self._recent_columns = self._recent_rows.tocsc()
        self._recent_count = recent_count
        self._baseline_start = baseline_start
        self._recent_frequencies = recent_frequencies[repeated_indices]
        self._baseline_frequencies = baseline_frequencies[repeated_indices]
        self._expected_frequencies = self._baseline_frequencies * recent_count / baseline_count
        self._use_counts = self._recent_frequencies + self._expected_frequencies + PRIOR_USE_COUNT
        self._is_unassigned = np.ones(recent_count, bool)

    def find_stories(self) -> list[Story]:
        """Return the stories by descending heat."""
        stories = []
        for seed_index in self._select_seeds():
            is_member = (self._recent_columns[:, [seed_index]].sum(axis=1) > 0) & self._is_unassigned
            if is_member.sum() < max(MIN_SEED_DOCUMENTS, self._recent_frequencies[seed_index] / 2):
                continue
            is_member = self._expand_members(is_member)
            if story := self._build_story(is_member):
                stories.append(story)
                self._is_unassigned &= ~is_member
        return sorted(stories, key=lambda story: -story.heat)

    def _compute_significance(self, recent_count: np.ndarray | int, baseline_count: np.ndarray | int) -> np.ndarray:
        """Return -log10 of the p-value of a one-sided binomial test of `recent_count`."""
        log_p_value = binom.logsf(recent_count - 1, recent_count + baseline_count, self._recent_fraction)
        return np.minimum(MAX_SIGNIFICANCE, -log_p_value / np.log(10))

    def _select_seeds(self) -> np.ndarray:
        """Return the indices of the words that burst, most significant first."""
        min_frequencies = np.maximum(MIN_SEED_DOCUMENTS, MIN_GROWTH_RATIO * self._expected_frequencies)
        indices = np.flatnonzero(self._recent_frequencies >= min_frequencies)
        significances = self._compute_significance(
            self._recent_frequencies[indices], self._baseline_frequencies[indices]
        )
        seed_count = np.count_nonzero(significances >= -np.log10(MAX_SEED_P_VALUE))
        return indices[np.argsort(-significances, kind="stable")[: min(seed_count, MAX_SEED_WORDS)]]

    def _select_words(self, is_member: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the members' characteristic words, best first, and how many members have each."""
        counts = self._recent_rows[is_member].sum(axis=0)
        precisions = counts / self._use_counts
        min_count = max(MIN_WORD_DOCUMENTS, MIN_WORD_COVERAGE * is_member.sum())
        indices = np.flatnonzero((counts >= min_count) & (precisions >= MIN_WORD_PRECISION))
        indices = indices[np.argsort(-(precisions * counts)[indices], kind="stable")[:MAX_STORY_WORDS]]
        return indices, counts[indices]

    def _expand_members(self, is_member: np.ndarray) -> np.ndarray:
        """Return the mask of recent documents at which the selection that starts from `is_member` converges."""
        for _ in range(MAX_EXPANSION_ROUNDS):
            word_indices, counts = self._select_words(is_member)
            columns = self._recent_columns[:, word_indices]
            # A document's own use of a word is left out, so that no document keeps itself in the story.
            use_counts = self._use_counts[word_indices] - 1
            can_stay = _match_documents(columns, counts - 1, use_counts, is_member.sum() - 1)
            can_join = _match_documents(columns, counts, use_counts, is_member.sum())
            is_selected = np.where(is_member, can_stay, can_join) & self._is_unassigned
            if np.array_equal(is_selected, is_member):
                break
            is_member = is_selected
        return is_member

    def _build_story(self, is_member: np.ndarray) -> Story | None:
        """Return the story of the recent documents in `is_member`, or None if they are not a significant event."""
        member_count = int(is_member.sum())
        if member_count < MIN_STORY_DOCUMENTS:
            return None
        word_indices, counts = self._select_words(is_member)
        member_word_counts = self._recent_columns[:, word_indices].sum(axis=1)[is_member]
        if np.mean(member_word_counts > 1) < MIN_MULTI_WORD_FRACTION:
            return None
        columns = self._columns[:, word_indices]
        use_counts = self._use_counts[word_indices]
        is_match = _match_documents(columns, counts, use_counts, member_count)
        is_match[: self._recent_count] = is_member
        heat = float(self._compute_significance(member_count, is_match[self._baseline_start :].sum()))
        if heat < self._min_heat:
            return None
        document_indices = np.flatnonzero(is_match)
        scores = _score_documents(columns, counts, use_counts)[document_indices]
        return Story(
            words=[self._words[index] for index in word_indices],
            heat=round(heat, 1),
            scores=dict(zip(document_indices.tolist(), (scores / scores.max()).tolist(), strict=True)),
            matcher=StoryMatcher(counts.tolist(), use_counts.tolist(), member_count, float(scores.max())),
        )


def _score_documents(columns: csr_array | np.ndarray, counts: np.ndarray, use_counts: np.ndarray) -> np.ndarray:
    return columns @ (counts**2 / use_counts)


def _match_documents(
    columns: csr_array | np.ndarray, counts: np.ndarray, use_counts: np.ndarray, member_count: int
) -> np.ndarray:
    """Return the mask of the rows of `columns` [documents, story words] that belong to a story.

    Each word is in `counts` of the story's `member_count` documents, and has `use_counts` uses in all.
    """
    is_precise = columns @ (counts / use_counts) >= MIN_PRECISION_SUM
    return is_precise & (columns @ counts >= MIN_COVERAGE_SUM * member_count)
