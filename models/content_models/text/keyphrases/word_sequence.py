"""A document as one sequence of words, and the mentions of phrases in that sequence."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from ahocorasick_rs import AhoCorasick, Implementation

from content_models.text.keyphrases.candidates import Candidate, DocumentField, is_stop_word
from content_models.text.keyphrases.mentions import FIELD_SEPARATOR
from content_models.text.passage import to_aligned_lowercase

MAX_FIELD_WORDS = 1500
"""The words of each field that are in the sequence."""

_INSIDE_WORD_PATTERN = re.compile("(?<=[a-z])[a-z]")


class Mentions(NamedTuple):
    """The occurrences of several phrases. Each array is [mentions]."""

    phrase_indices: np.ndarray
    first_word_indices: np.ndarray
    last_word_indices: np.ndarray
    is_aligned: np.ndarray
    """Whether the mention starts and ends at word boundaries."""


class WordSequence:
    """The words of all `fields`, in lower case. Offsets refer to `text`, and each array has a row for each word."""

    def __init__(self, fields: Sequence[DocumentField]) -> None:
        self.fields = fields
        self.words_by_field = [field.passage.words[:MAX_FIELD_WORDS] for field in fields]
        field_texts = [
            field.passage.text[: words[-1].end] for field, words in zip(fields, self.words_by_field, strict=True)
        ]
        self.text = to_aligned_lowercase(FIELD_SEPARATOR.join(field_texts))
        self.field_starts = np.cumsum([0, *(len(text) + len(FIELD_SEPARATOR) for text in field_texts)])

        words = [word for field_words in self.words_by_field for word in field_words]
        self.word_texts = [word.text.lower() for word in words]
        self.word_ids = np.unique_inverse(self.word_texts).inverse_indices
        """Equal words have equal ids."""
        self.field_indices = np.repeat(np.arange(len(fields)), [len(words) for words in self.words_by_field])
        self.starts = self.field_starts[self.field_indices] + [word.start for word in words]
        self.ends = self.field_starts[self.field_indices] + [word.end for word in words]
        self.pos_ids = np.array([word.pos_tag_index for word in words])
        self.is_stop_word = np.array([is_stop_word(word) for word in words])
        self.is_headline = np.array([field.is_headline for field in fields])[self.field_indices]

    def __len__(self) -> int:
        return len(self.word_texts)

    def find_phrase_mentions(self, phrases: Sequence[str]) -> Mentions:
        """Return the mentions of the lower-case `phrases`, which may overlap and may split a Chinese word."""
        return self._build_mentions(self._match_phrases(phrases))

    def find_candidate_mentions(self, candidates: Sequence[Candidate]) -> Mentions:
        """Return the mentions of `candidates`, with at least one for each."""
        matches = self._match_phrases([to_aligned_lowercase(candidate.text) for candidate in candidates])
        field_starts = self.field_starts.tolist()
        for index, candidate in enumerate(candidates):
            field_start = field_starts[candidate.field_index]
            matches.add((index, field_start + candidate.start, field_start + candidate.end))
        return self._build_mentions(matches)

    def _match_phrases(self, phrases: Sequence[str]) -> set[tuple[int, int, int]]:
        """Return the (phrase index, start, end) of each match that splits no English word."""
        matcher = AhoCorasick(phrases, implementation=Implementation.NoncontiguousNFA)
        inside_offsets = {match.start() for match in _INSIDE_WORD_PATTERN.finditer(self.text)}
        return {
            (index, start, end)
            for index, start, end in matcher.find_matches_as_indexes(self.text, overlapping=True)
            if start not in inside_offsets and end not in inside_offsets
        }

    def _build_mentions(self, matches: Iterable[tuple[int, int, int]]) -> Mentions:
        phrase_indices, starts, ends = np.array(sorted(matches), np.int64).reshape(-1, 3).T
        first_indices, last_indices = np.searchsorted(self.starts, [starts, ends - 1], side="right").clip(1) - 1
        is_aligned = (self.starts[first_indices] == starts) & (self.ends[last_indices] == ends)
        return Mentions(phrase_indices, first_indices, last_indices, is_aligned)

    def gather_word_states(self) -> np.ndarray:
        """Return the mean of the encoder's states of each word's first and last token [words, state_width]."""
        word_states = []
        for field, words in zip(self.fields, self.words_by_field, strict=True):
            token_indices = field.passage.find_token_indices(np.array([(word.start, word.end - 1) for word in words]))
            word_states.append(field.passage.states[token_indices].mean(axis=1, dtype=np.float32))
        return np.concatenate(word_states)


def compute_phrase_maxima(mentions: Mentions, values: np.ndarray) -> np.ndarray:
    """Return each phrase's highest of the non-negative `values` [mentions]."""
    maxima = np.zeros(mentions.phrase_indices.max() + 1)
    np.maximum.at(maxima, mentions.phrase_indices, values.astype(float))
    return maxima
