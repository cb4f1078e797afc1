"""Splits text into the terms of the lexical index. Items, queries and snippets all use these functions.

A *unit* is a number, a word of an alphabetic script, or one character of a script that needs a segmenter, such as
Chinese. A *bigram* is two consecutive units. No dictionary is used, so an unknown name is found like any other word.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

from content_models.text.inflection import singularize_phrase
from content_models.text.passage import HAN_RANGE
from understanding.text.normalise import to_simplified_chinese

MAX_UNIT_LENGTH = 60
"""A longer word or number is truncated to this many characters."""
BIGRAM_SEPARATOR = "_"
TRIGRAM_PREFIX = "~"
"""Keeps a trigram apart from a word of three letters."""

# Han with its supplementary planes, kana, Hangul, Thai, Lao, Burmese and Khmer.
_UNSEGMENTED_RANGES = (
    f"{HAN_RANGE}\U00020000-\U0003347f\u3041-\u30fa\u30fc-\u30ff\uac00-\ud7a3\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
)
# The vowel signs of Indic scripts and the points of Hebrew and Arabic, which `\w` does not match.
_COMBINING_MARKS = "".join(chr(code) for code in range(0x300, 0xE00) if unicodedata.category(chr(code))[0] == "M")
_LETTER = rf"[^\W\d_{_UNSEGMENTED_RANGES}]"
_UNIT_PATTERN = re.compile(
    rf"[{_UNSEGMENTED_RANGES}]|\d+|{_LETTER}(?:{_LETTER}|[{_COMBINING_MARKS}])*(?:\+\+|(?<=\b[cf])#)?"
)
"""The suffixes keep C++, C# and F# apart from the letters C and F."""
_UNSEGMENTED_PATTERN = re.compile(f"[{_UNSEGMENTED_RANGES}]")
_CLAUSE_BOUNDARY_PATTERN = re.compile(r"[\n,;!?。、]")
_LAST_LATIN_CODE_POINT = 0x24F


class _FoldingTable(dict[int, str]):
    """A table for `str.translate` that computes each character's replacement on first use."""

    def __missing__(self, code_point: int) -> str:
        character = unicodedata.normalize("NFKC", chr(code_point)).lower()
        base_character = unicodedata.normalize("NFD", character)[0]
        if len(character) != 1:
            character = chr(code_point)
        elif ord(base_character) <= _LAST_LATIN_CODE_POINT:
            character = base_character
        self[code_point] = to_simplified_chinese(character)
        return self[code_point]


_FOLDING_TABLE = _FoldingTable()


def fold_characters(text: str) -> str:
    """Return `text` in half-width, lower-case, simplified characters with no Latin accents. Offsets are preserved."""
    return text.translate(_FOLDING_TABLE)


@lru_cache(maxsize=2**16)
def _to_unit(folded_text: str) -> str:
    return singularize_phrase(folded_text[:MAX_UNIT_LENGTH])


def split_clauses(text: str) -> list[list[str]]:
    """Return the units of each clause of `text` that has any. A phrase never matches across two clauses."""
    clause_texts = _CLAUSE_BOUNDARY_PATTERN.split(fold_characters(unicodedata.normalize("NFC", text)))
    clauses = (list(map(_to_unit, _UNIT_PATTERN.findall(clause_text))) for clause_text in clause_texts)
    return [units for units in clauses if units]


def list_bigrams(units: Sequence[str]) -> list[str]:
    """Return the term of each pair of consecutive `units`."""
    return list(map(BIGRAM_SEPARATOR.join, pairwise(units)))


def list_trigrams(units: Iterable[str]) -> list[str]:
    """Return the term of every three consecutive characters in a word or number, to match it inside a longer one."""
    return [TRIGRAM_PREFIX + unit[start : start + 3] for unit in units for start in range(len(unit) - 2)]


def is_single_character(unit: str) -> bool:
    """Return whether `unit` is a character of an unsegmented script, which is usually only a part of a word."""
    return _UNSEGMENTED_PATTERN.fullmatch(unit) is not None


def find_term_spans(folded_text: str, term: str, limit: int) -> list[tuple[int, int]]:
    """Return the offsets in `folded_text` of the first `limit` occurrences of `term`.

    `term` is a word, a number, or consecutive characters of an unsegmented script.
    """
    is_word = not is_single_character(term[0])
    prefix = term.removesuffix("y") or term  # The plural of "city" starts with "cit".
    spans: list[tuple[int, int]] = []
    start = folded_text.find(prefix)
    while start >= 0 and len(spans) < limit:
        if not is_word:
            spans.append((start, start + len(term)))
        else:
            # The search begins one character earlier, so that the end of a longer word is not taken for a word.
            unit_matches = _UNIT_PATTERN.finditer(folded_text, max(0, start - 1))
            unit_match = next((match for match in unit_matches if match.end() > start), None)
            if unit_match and unit_match.start() == start and _to_unit(unit_match[0]) == term:
                spans.append(unit_match.span())
        start = folded_text.find(prefix, start + 1)
    return spans
