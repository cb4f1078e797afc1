"""A tokenized text, in the three granularities that the models read: tokens, words and units.

A unit is the smallest span on which an entity can start or end: a Han character, an alphabetic word, a number or a
symbol.
"""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from content_models.file_backed_array import FileBackedArray

FIRST_HAN_CHARACTER = "\u3400"
HAN_RANGE = f"{FIRST_HAN_CHARACTER}-\u9fff"
"""The Han characters, for use inside a character class of a regular expression."""
MAX_NGRAM_WORDS = 4

_COMBINING_MARKS = "".join(chr(code) for code in range(0x300, 0x1E00) if unicodedata.category(chr(code))[0] == "M")
"""The vowel signs and accents that are part of a word in Indic and other scripts, and that `\\w` does not match."""
_LETTER = rf"(?:[^\W\d_{HAN_RANGE}\u3040-\u30ff]|[{_COMBINING_MARKS}])"
UNSEGMENTED_SCRIPT_PATTERN = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")
"""Thai, Lao, Burmese and Khmer, which have no spaces between words, and for which there is no segmenter here."""
_UNIT_PATTERN = re.compile(rf"{_LETTER}+|\d+|\S")
_WORD_PATTERN = re.compile(rf"(?P<han>[{HAN_RANGE}]+)|(?:{_LETTER}|\d)+(?:\.\d+|[-'.&](?:{_LETTER}|\d){{2,}})*|\S")

# Stored embeddings are indexed in this order.
POS_TAGS = (
    "other x eng m n nr nrt nrfg ns nt nz ng v vn vd vg a an ad ag b c d e f g h i j k "
    "l mq o p q r s t tg u uj ul uz ug uv ud y z zg"
).split()
POS_TAG_INDICES = {pos_tag: index for index, pos_tag in enumerate(POS_TAGS)}
SYMBOL_POS_TAG = "x"
ALPHABETIC_POS_TAG = "eng"
NUMBER_POS_TAG = "m"


class Word(NamedTuple):
    """A word with its character offsets."""

    text: str
    start: int
    end: int
    pos_tag: str
    """The part of speech in the ICTCLAS tag set. `eng` is any alphabetic word, and `x` any symbol."""

    @property
    def pos_tag_index(self) -> int:
        """The index of `pos_tag` in POS_TAGS, or that of `other`."""
        return POS_TAG_INDICES.get(self.pos_tag, 0)


def split_words(text: str) -> list[Word]:
    """Segment `text` into words: runs of Han characters with Jieba, and all else with a regular expression."""
    import rjieba  # takes 150 ms, which commands that only read profiles must not pay

    words = []
    for match in _WORD_PATTERN.finditer(text):
        start = match.start()
        if match["han"]:
            for word_text, pos_tag in rjieba.tag(match[0]):
                words.append(Word(word_text, start, start + len(word_text), pos_tag))
                start += len(word_text)
        else:
            words.append(Word(match[0], start, match.end(), _infer_pos_tag(match[0])))
    return words


def _infer_pos_tag(word_text: str) -> str:
    """Return the tag of a word that has no Han character."""
    if not word_text[0].isalnum() or UNSEGMENTED_SCRIPT_PATTERN.search(word_text):
        return SYMBOL_POS_TAG
    return ALPHABETIC_POS_TAG if any(map(str.isalpha, word_text)) else NUMBER_POS_TAG


def extract_word_ngrams(text: str, words: list[Word]) -> set[str]:
    """Return every substring of `text` that spans 1 to MAX_NGRAM_WORDS consecutive `words`."""
    return {
        text[first_word.start : last_word.end]
        for index, first_word in enumerate(words)
        for last_word in words[index : index + MAX_NGRAM_WORDS]
    }


def to_aligned_lowercase(text: str) -> str:
    """Lower-case `text` without changing its length. "İ" is the one letter that `str.lower` lengthens."""
    return text.replace("İ", "I").lower()


@dataclass(frozen=True)
class Passage:
    """A text with its tokens and, once it is encoded, the encoder's output."""

    text: str
    ids: np.ndarray
    """The token ids [tokens]."""
    offsets: np.ndarray
    """The start and end character of each token [tokens, 2]."""
    states: np.ndarray | FileBackedArray = field(default_factory=lambda: np.empty(0))
    """The hidden states [tokens, state_width] in float16, with the last layer in the last `width` columns."""
    vector: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The L2-normalised embedding of the whole text [width]."""

    @cached_property
    def words(self) -> list[Word]:
        return split_words(self.text)

    @cached_property
    def word_starts(self) -> set[int]:
        return {word.start for word in self.words}

    @cached_property
    def units(self) -> np.ndarray:
        """The start and end character of each unit [units, 2]."""
        return np.array([match.span() for match in _UNIT_PATTERN.finditer(self.text)], np.int64).reshape(-1, 2)

    def get_unit_texts(self) -> list[str]:
        """Return the substring of each unit."""
        return [self.text[start:end] for start, end in self.units.tolist()]

    def find_token_indices(self, character_offsets: np.ndarray) -> np.ndarray:
        """Return the index of the token that covers each of `character_offsets`.

        If several tokens do, it is the last, because the first can be a bare word-start marker.
        """
        return np.maximum(np.searchsorted(self.offsets[:, 0], character_offsets, side="right") - 1, 0)
