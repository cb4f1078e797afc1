"""Finds a fixed set of terms in a text, with the Aho-Corasick algorithm."""

from collections.abc import Iterable, Iterator, Sequence

from ahocorasick_rs import AhoCorasick, Implementation

from content_models.text.passage import FIRST_HAN_CHARACTER, Word, to_aligned_lowercase


class Lexicon:
    """A case-insensitive matcher of whole words."""

    def __init__(self, terms: Iterable[str]) -> None:
        self.terms = list(dict.fromkeys(term.lower() for term in terms))
        # The default automaton takes several times as long to build, which the faster matching does not repay.
        self._matcher = AhoCorasick(self.terms, implementation=Implementation.NoncontiguousNFA)

    def find_terms(self, text: str, words: Sequence[Word]) -> Iterator[tuple[str, int]]:
        """Yield each match in `text` as (term, start offset). Matches may overlap.

        An alphabetic term must match whole `words`, with an optional plural "s". Chinese word segmentation is
        unreliable, so a Chinese term of two characters need only start at a word boundary, and a longer one matches
        anywhere.
        """
        word_starts = {word.start for word in words}
        word_ends = {word.end for word in words}
        lowercase_text = to_aligned_lowercase(text)
        for term_index, start, end in self._matcher.find_matches_as_indexes(lowercase_text, overlapping=True):
            term = self.terms[term_index]
            is_plural = end + 1 in word_ends and lowercase_text[end] == "s"
            is_valid_end = end in word_ends or is_plural or (len(term) > 1 and term[-1] >= FIRST_HAN_CHARACTER)
            is_valid_start = start in word_starts or (len(term) > 2 and term[0] >= FIRST_HAN_CHARACTER)
            if is_valid_start and is_valid_end:
                yield term, start
