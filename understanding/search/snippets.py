"""Chooses the passage of an item that best matches a query, and finds the matching spans in it."""

import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

from understanding.profile import Profile
from understanding.search.lexical_documents import list_body_texts, list_headlines
from understanding.search.terms import find_term_spans, fold_characters

SNIPPET_LENGTH = 120
LEADING_CONTEXT_LENGTH = 24
"""The characters of a snippet before its first match."""
MAX_SPANS_PER_TERM = 8
"""Only the first occurrences of a term are tried as the start of a snippet."""


class Snippet(NamedTuple):
    """Plain text, and the start and end offsets of each match in it."""

    text: str
    highlights: list[tuple[int, int]]


def build_snippet(profile: Profile, term_weights: Mapping[str, float]) -> Snippet:
    """Return the passage of the body or the video's text whose distinct terms have the highest total weight.

    If no term occurs there, the passage is the start of that text. An item with no such text gives its headline.
    """
    full_text = " ".join(list_body_texts(profile)).strip() or " ".join(list_headlines(profile))
    text = " ".join(unicodedata.normalize("NFC", full_text).split())
    folded_text = fold_characters(text)
    spans_by_term = {term: find_term_spans(folded_text, term, MAX_SPANS_PER_TERM) for term in term_weights}
    matches = sorted((start, end, term) for term, spans in spans_by_term.items() for start, end in spans)

    best_weight = 0.0
    snippet_start = 0
    for match_index, (first_start, _, _) in enumerate(matches):
        passage_end = first_start + SNIPPET_LENGTH - LEADING_CONTEXT_LENGTH
        passage_terms = {term for _, end, term in matches[match_index:] if end <= passage_end}
        weight = sum(term_weights[term] for term in sorted(passage_terms))
        if weight > best_weight:
            best_weight = weight
            snippet_start = max(0, min(first_start - LEADING_CONTEXT_LENGTH, len(text) - SNIPPET_LENGTH))

    snippet_range = slice(snippet_start, snippet_start + SNIPPET_LENGTH)
    spans = [
        span for term in term_weights for span in find_term_spans(folded_text[snippet_range], term, SNIPPET_LENGTH)
    ]
    return Snippet(text[snippet_range], _merge_spans(spans))


def _merge_spans(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged_spans: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged_spans and start <= merged_spans[-1][1]:
            previous_start, previous_end = merged_spans.pop()
            merged_spans.append((previous_start, max(end, previous_end)))
        else:
            merged_spans.append((start, end))
    return merged_spans
