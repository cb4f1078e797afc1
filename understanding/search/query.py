"""Parses a search text. It has no syntax except quotation marks, so no text is an error."""

import re
from dataclasses import dataclass
from typing import Self

from content_models.text.passage import split_words
from understanding.search.terms import fold_characters, is_single_character, list_bigrams, list_trigrams, split_clauses

MAX_SCORED_TERMS = 100
"""Only this many of a query's first terms of each kind are scored. Phrases are matched whole."""

type Phrase = list[str]
"""Units that must be consecutive."""

_QUOTED_PATTERN = re.compile(r'"([^"]+)"|“([^”]+)”|「([^」]+)」|『([^』]+)』')
_ALPHANUMERIC_PATTERN = re.compile(r"[a-z0-9]+(?:[-_./][a-z0-9]+)*")
_CODE_PATTERN = re.compile(r"[a-z][-_./]?\d{3}|\d{3}[-_./]?[a-z]|\d{6}")
"""Occurs in a model or order number: three digits beside a letter, or six digits."""


def _select_scored_terms(terms: list[str]) -> list[str]:
    return list(dict.fromkeys(terms))[:MAX_SCORED_TERMS]


@dataclass(frozen=True)
class ParsedQuery:
    """The terms and phrases of a search text."""

    text: str
    units: list[str]
    bigrams: list[str]
    trigrams: list[str]
    required_phrases: list[Phrase]
    """The quoted phrases and the codes."""
    exact_phrases: list[Phrase]
    """An item that has all of these is an exact match. If the list is empty, no item is."""

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse `text`. If it has no quoted phrase or code, an exact match has the whole text."""
        clauses = split_clauses(text)
        units = [unit for clause in clauses for unit in clause]
        bigrams = [bigram for clause in clauses for bigram in list_bigrams(clause)]
        folded_text = fold_characters(text)
        quoted_texts = ["".join(groups) for groups in _QUOTED_PATTERN.findall(folded_text)]
        codes = filter(_CODE_PATTERN.search, _ALPHANUMERIC_PATTERN.findall(folded_text))
        required_phrases = split_clauses("\n".join([*quoted_texts, *codes]))
        # One Chinese character occurs in too many unrelated words.
        is_one_character = len(units) == 1 and is_single_character(units[0])
        exact_phrases = required_phrases or ([] if is_one_character else clauses)
        return cls(
            text,
            _select_scored_terms(units),
            _select_scored_terms(bigrams),
            _select_scored_terms(list_trigrams(units)),
            required_phrases,
            exact_phrases,
        )

    def list_word_phrases(self) -> list[Phrase]:
        """Return each word of the text as a phrase, and the required phrases."""
        words = split_words(fold_characters(self.text))
        return split_clauses("\n".join(word.text for word in words)) + self.required_phrases
