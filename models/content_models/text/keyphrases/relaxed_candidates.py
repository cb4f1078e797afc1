"""Finds the candidates that `find_candidates` misses, mainly through errors in segmentation and parts of speech.

Most of them are not phrases, so they are only for the models that learn phrase boundaries.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from content_models.text.keyphrases.candidates import (
    MAX_ALPHABETIC_PHRASE_LENGTH,
    MIN_PHRASE_LENGTH,
    STOP_WORDS,
    Candidate,
    DocumentField,
    Mention,
    collect_candidates,
    find_candidates,
    find_interior_offsets,
    find_word_ranges,
)
from content_models.text.keyphrases.patterns import Offsets, find_dateline_offsets, find_whole_name_spans
from content_models.text.keyphrases.word_sequence import MAX_FIELD_WORDS
from content_models.text.passage import HAN_RANGE, NUMBER_POS_TAG, Passage, Word

MAX_RELAXED_CANDIDATES = 300
SEARCH_LENGTH = 2000
"""The characters of each field that are searched."""
MAX_NGRAM_WORDS = 6
MAX_CHINESE_NGRAM_LENGTH = 14
MAX_SINGLE_MENTION_LENGTH = 8
"""A longer Chinese n-gram is a candidate only if it recurs or is in a headline."""
MAX_REPEAT_LENGTH = 10

_FUNCTION_WORDS = STOP_WORDS | frozenset(
    "的 和 与 及 或 在 对 为 以 从 其 等 并 而 于 由 被 把 该 这 此 但 以及 通过 对于 由于".split()
)
_CONNECTORS = frozenset("-/")
"""The symbols that can be inside a phrase, as in β-胡萝卜素 and TCP/IP."""
_HAN_RUN_PATTERN = re.compile(rf"(?:(?!的)[{HAN_RANGE}]){{2,}}")
_NON_INITIAL_CHARACTERS = frozenset("和与及在了")
_NON_FINAL_CHARACTERS = frozenset("和与及在了对")


def find_relaxed_candidates(fields: Sequence[DocumentField]) -> list[Candidate]:
    """Return the result of `find_candidates`, then n-grams of any part of speech and repeated Chinese strings.

    Each candidate first occurs within MAX_FIELD_WORDS words of its field.
    """
    candidates = find_candidates(fields)
    strict_texts = {candidate.text.lower() for candidate in candidates}
    repeats = _find_maximal_repeats(fields)

    def find_mentions(field: DocumentField, _stop_flags: Sequence[bool]) -> Iterator[Mention]:
        text = field.passage.text[:SEARCH_LENGTH]
        spans = {*_iter_ngrams(field.passage)}
        spans.update((start, end) for start, end in _iter_han_substrings(text) if text[start:end] in repeats)
        name_offsets = find_interior_offsets(find_whole_name_spans(text))
        dateline_offsets = find_dateline_offsets(text)
        for span, word_range in sorted(find_word_ranges(spans, field.passage.words).items()):
            if name_offsets.isdisjoint(span) and span[0] not in dateline_offsets:
                yield Mention(*span, *word_range, is_entity=False, has_markup=False, is_known_tag=False)

    relaxed_candidates = []
    for candidate in collect_candidates(fields, find_mentions):
        is_prominent = candidate.mention_count > 1 or fields[candidate.field_index].is_headline
        is_short = len(candidate.text) <= MAX_SINGLE_MENTION_LENGTH or candidate.text.isascii()
        if (is_prominent or is_short) and candidate.text.lower() not in strict_texts:
            candidate.is_relaxed = True
            relaxed_candidates.append(candidate)
    relaxed_candidates.sort(key=lambda candidate: -candidate.mention_count)
    candidates += relaxed_candidates[:MAX_RELAXED_CANDIDATES]
    return [candidate for candidate in candidates if candidate.last_word_index < MAX_FIELD_WORDS]


def _is_content_word(word: Word) -> bool:
    is_number = word.pos_tag == NUMBER_POS_TAG and word.text[0].isdigit()
    return word.text[0].isalnum() and not is_number and word.text.lower() not in _FUNCTION_WORDS


def _iter_ngrams(passage: Passage) -> Iterator[Offsets]:
    """Yield the n-grams of content words, whatever their parts of speech. Only an ASCII one may contain a space."""
    words = [word for word in passage.words if word.end <= SEARCH_LENGTH]
    content_flags = [_is_content_word(word) for word in words]
    for first_index, first_word in enumerate(words):
        if not content_flags[first_index]:
            continue
        for last_index in range(first_index, min(first_index + MAX_NGRAM_WORDS, len(words))):
            last_word = words[last_index]
            if last_word.text in _CONNECTORS:
                continue
            text = passage.text[first_word.start : last_word.end]
            if not content_flags[last_index] or "\n" in text or (" " in text and not text.isascii()):
                break
            max_length = MAX_ALPHABETIC_PHRASE_LENGTH if text.isascii() else MAX_CHINESE_NGRAM_LENGTH
            if MIN_PHRASE_LENGTH <= len(text) <= max_length:
                yield first_word.start, last_word.end


def _iter_han_substrings(text: str) -> Iterator[Offsets]:
    for run in _HAN_RUN_PATTERN.finditer(text):
        run_start, run_end = run.span()
        for start in range(run_start, run_end - 1):
            for end in range(start + MIN_PHRASE_LENGTH, min(start + MAX_REPEAT_LENGTH, run_end) + 1):
                yield start, end


def _find_maximal_repeats(fields: Sequence[DocumentField]) -> set[str]:
    """Return the Chinese strings that occur after several different characters, and also before several."""
    text = "\n".join(field.passage.text[:SEARCH_LENGTH] for field in fields)
    # A symbol or an edge of the text differs from every other neighbour, so its offset represents it.
    neighbours = [character if character.isalpha() else offset for offset, character in enumerate(f"{text}\n")]
    starts_by_string = defaultdict(list)
    for start, end in _iter_han_substrings(text):
        starts_by_string[text[start:end]].append(start)
    return {
        string
        for string, starts in starts_by_string.items()
        if len(starts) > 1
        and len({neighbours[start - 1] for start in starts}) > 1
        and len({neighbours[start + len(string)] for start in starts}) > 1
        and string not in _FUNCTION_WORDS
        and string[0] not in _NON_INITIAL_CHARACTERS
        and string[-1] not in _NON_FINAL_CHARACTERS
    }
