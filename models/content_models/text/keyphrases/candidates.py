"""Finds the candidate keyphrases of a document."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from content_models.text.entities.model import Span
from content_models.text.keyphrases.patterns import (
    Offsets,
    find_column_names,
    find_dateline_offsets,
    find_hashtag_spans,
    find_japanese_phrase_spans,
    find_whole_name_spans,
)
from content_models.text.lexicon import Lexicon
from content_models.text.passage import ALPHABETIC_POS_TAG, NUMBER_POS_TAG, Passage, Word

MAX_CANDIDATES = 400
MAX_PHRASE_WORDS = 4
MIN_PHRASE_LENGTH = 2
MAX_CHINESE_PHRASE_LENGTH = 12
MAX_ALPHABETIC_PHRASE_LENGTH = 40
LEAD_LENGTH = 400
"""A plain phrase that occurs once is a candidate only if it starts within this many characters of its field."""

_NON_FINAL_POS_TAGS = frozenset("m q d f t".split())
"""A phrase does not end with a number, a measure word, an adverb, a direction or a time."""
_STOP_POS_TAGS = frozenset("x u uj ul uz ug uv ud c p r y e o".split())
"""Symbols, particles, conjunctions, prepositions, pronouns, interjections and onomatopoeia."""
STOP_WORDS = frozenset(
    """是 有 了 也 都 就 还 又 很 不 没 没有 将 要 会 能 可以 说 称 表示 认为 进行 已经 已 让 到 来 去 最
    更 太 记者 觉得 知道 看到 成为
    a about above after again against ago all also am among an and another any are as at be because been
    before being between billion bn both but by can could did do does doing don't down during each even ever
    every few for former from get got had has have having he her here hers him his how however i i'll i'm if
    in into is it it's its just last let like made make many may me might million more most mr mrs ms much
    must my new next no nor not now off on once one only or other our out over own people per percent really
    s said same say says she should since so some still such than that the their them then there these they
    thing things this those through to today told too two under until up upon us using very via was way we
    week well were what when where whether which while who whom why will with within without would year
    years yesterday yet you you're your""".split()
)


class DocumentField(NamedTuple):
    """One text of a document, such as its title or its body."""

    passage: Passage
    entities: Sequence[Span] = ()
    is_headline: bool = False
    known_tags: Lexicon | None = None
    is_japanese: bool = False


@dataclass(slots=True)
class Candidate:
    """A phrase, with the position of its first mention and statistics over all of its mentions."""

    text: str
    field_index: int
    start: int
    end: int
    first_word_index: int
    last_word_index: int
    field_indices: set[int] = field(default_factory=set)
    mention_count: int = 0
    entity_count: int = 0
    """The mentions that are entities."""
    has_markup: bool = False
    """Whether it is a hashtag, the title of a work or a technical name."""
    is_known_tag: bool = False
    left_contexts: set[str] = field(default_factory=set)
    """The distinct words before its mentions. Each stop word counts as a new one."""
    right_contexts: set[str] = field(default_factory=set)
    stop_boundary_count: int = 0
    """The sides of its mentions that have a stop word or the edge of the text."""
    last_mention_start: int = 0
    is_relaxed: bool = False
    """Whether only the rules of `relaxed_candidates` find it."""

    @property
    def has_phrase_evidence(self) -> bool:
        """Whether it recurs, or has markup, or is an entity or a known tag."""
        return self.mention_count > 1 or self.entity_count > 0 or self.has_markup or self.is_known_tag


class CandidateDocument(NamedTuple):
    """A document's candidates, with the fields that they refer to."""

    candidates: Sequence[Candidate]
    fields: Sequence[DocumentField]


class Mention(NamedTuple):
    """One occurrence of a candidate in a field."""

    start: int
    end: int
    first_word_index: int
    last_word_index: int
    is_entity: bool
    has_markup: bool
    is_known_tag: bool


def is_stop_word(word: Word) -> bool:
    """Return whether `word` is a function word or a symbol, which no n-gram candidate contains."""
    return word.pos_tag in _STOP_POS_TAGS or (word.text.lower() in STOP_WORDS and word.text != "US")


def extract_content_words(words: Sequence[Word]) -> list[str]:
    """Return `words` in lower case, without stop words, numbers and single characters."""
    return [
        word.text.lower()
        for word in words
        if len(word.text) > 1 and word.pos_tag != NUMBER_POS_TAG and not is_stop_word(word)
    ]


def extract_document_words(fields: Sequence[DocumentField]) -> list[str]:
    """Return the content words of all `fields`."""
    return [word for document_field in fields for word in extract_content_words(document_field.passage.words)]


def get_candidate_words(candidate: Candidate, fields: Sequence[DocumentField]) -> list[str]:
    """Return the lower-cased words of the first mention of `candidate`."""
    words = fields[candidate.field_index].passage.words
    return [word.text.lower() for word in words[candidate.first_word_index : candidate.last_word_index + 1]]


def find_candidates(fields: Sequence[DocumentField]) -> list[Candidate]:
    """Return the n-grams of content words, entities, hashtags, whole names and known tags in `fields`.

    The candidates of headlines come first, and then the frequent ones. There are at most MAX_CANDIDATES.
    """

    def get_sort_key(candidate: Candidate) -> tuple[bool, int]:
        return not fields[candidate.field_index].is_headline, -candidate.mention_count - candidate.entity_count

    candidates = [
        candidate
        for candidate in collect_candidates(fields, _find_mentions)
        if candidate.has_phrase_evidence or candidate.start < LEAD_LENGTH
    ]
    return sorted(candidates, key=get_sort_key)[:MAX_CANDIDATES]


def collect_candidates(
    fields: Sequence[DocumentField], find_mentions: Callable[[DocumentField, Sequence[bool]], Iterable[Mention]]
) -> list[Candidate]:
    """Group mentions by their lower-cased text, and omit the names of a publisher's columns.

    `find_mentions` takes a field that is not Japanese, and a flag for each of its words that is true for a stop word.
    """
    candidates_by_text: dict[str, Candidate] = {}
    for field_index, document_field in enumerate(fields):
        words = document_field.passage.words
        # The extra flag is read both at the index -1 and at len(words): the edges of the text count as stop words.
        stop_flags = [*(is_stop_word(word) for word in words), True]
        find_field_mentions = _find_japanese_mentions if document_field.is_japanese else find_mentions
        for mention in find_field_mentions(document_field, stop_flags):
            text = document_field.passage.text[mention.start : mention.end]
            key = text.lower()
            if key not in candidates_by_text:
                candidates_by_text[key] = Candidate(
                    text, field_index, mention.start, mention.end, mention.first_word_index, mention.last_word_index
                )
            candidates_by_text[key].field_indices.add(field_index)
            _record_mention(candidates_by_text[key], mention, words, stop_flags)
    column_names = {name for field in fields if field.is_headline for name in find_column_names(field.passage.text)}
    return [
        candidate
        for candidate in candidates_by_text.values()
        if candidate.is_known_tag or candidate.text not in column_names
    ]


def _record_mention(candidate: Candidate, mention: Mention, words: Sequence[Word], stop_flags: Sequence[bool]) -> None:
    left_index = mention.first_word_index - 1
    right_index = mention.last_word_index + 1
    candidate.mention_count += 1
    candidate.entity_count += int(mention.is_entity)
    candidate.is_known_tag |= mention.is_known_tag
    candidate.has_markup |= mention.has_markup
    candidate.left_contexts.add(str(mention.start) if stop_flags[left_index] else words[left_index].text)
    candidate.right_contexts.add(str(mention.start) if stop_flags[right_index] else words[right_index].text)
    candidate.stop_boundary_count += stop_flags[left_index] + stop_flags[right_index]
    candidate.last_mention_start = mention.start


def _find_mentions(document_field: DocumentField, stop_flags: Sequence[bool]) -> Iterator[Mention]:
    """Yield the mentions of candidates in `document_field`, in text order."""
    text = document_field.passage.text
    words = document_field.passage.words
    entity_spans = {(span.start, span.end) for span in document_field.entities if span.end - span.start > 1}
    name_spans = find_whole_name_spans(text)
    markup_spans = name_spans | find_hashtag_spans(text)
    tag_spans = _find_known_tag_spans(document_field)
    explicit_spans = entity_spans | markup_spans | tag_spans

    word_ranges_by_span = {
        (words[first_index].start, words[last_index].end): (first_index, last_index)
        for first_index, last_index in _find_content_ngrams(text, words, stop_flags)
    }
    word_ranges_by_span |= find_word_ranges(explicit_spans - word_ranges_by_span.keys(), words)

    # An n-gram that starts or ends inside an entity or a known tag comes from an error of the word segmenter.
    interior_offsets = find_interior_offsets(entity_spans | tag_spans)
    name_interior_offsets = find_interior_offsets(name_spans)
    dateline_offsets = find_dateline_offsets(text)
    for span, (first_index, last_index) in sorted(word_ranges_by_span.items()):
        start, end = span
        if start in dateline_offsets:
            continue
        if span not in name_spans and not name_interior_offsets.isdisjoint(span):
            continue
        if span not in explicit_spans and not interior_offsets.isdisjoint(span):
            continue
        yield Mention(
            start, end, first_index, last_index, span in entity_spans, span in markup_spans, span in tag_spans
        )


def _find_japanese_mentions(document_field: DocumentField, _stop_flags: Sequence[bool]) -> Iterator[Mention]:
    """Yield the mentions of candidates by script alone, since the segmenter and the entity tagger read Chinese."""
    passage = document_field.passage
    for span, word_range in find_word_ranges(find_japanese_phrase_spans(passage.text), passage.words).items():
        yield Mention(*span, *word_range, is_entity=False, has_markup=False, is_known_tag=False)


def find_word_ranges(spans: Iterable[Offsets], words: Sequence[Word]) -> dict[Offsets, tuple[int, int]]:
    """Return the indices of the first and the last of `words` that each of `spans` overlaps."""
    word_starts = [word.start for word in words]
    return {
        (start, end): (bisect_right(word_starts, start) - 1, bisect_right(word_starts, end - 1) - 1)
        for start, end in spans
    }


def find_interior_offsets(spans: Iterable[Offsets]) -> set[int]:
    """Return the offsets at which a boundary would split one of `spans`."""
    return {offset for start, end in spans for offset in range(start + 1, end)}


def _find_known_tag_spans(document_field: DocumentField) -> set[Offsets]:
    """Return the (start, end) of each known tag of several characters, including a plural "s"."""
    if not document_field.known_tags:
        return set()
    passage = document_field.passage
    spans = set()
    for tag, start in document_field.known_tags.find_terms(passage.text, passage.words):
        if len(tag) > 1:
            end = start + len(tag)
            spans.add((start, end + 1 if passage.text.startswith("s", end) else end))
    return spans


def _find_content_ngrams(text: str, words: Sequence[Word], stop_flags: Sequence[bool]) -> Iterator[tuple[int, int]]:
    """Yield the first and the last word index of each n-gram that has no stop word.

    Its words are adjacent, or are ASCII and separated by one space.
    """
    for first_index, first_word in enumerate(words):
        for last_index in range(first_index, min(first_index + MAX_PHRASE_WORDS, len(words))):
            if stop_flags[last_index]:
                break
            last_word = words[last_index]
            previous_word = words[last_index - 1]
            separator = text[previous_word.end : last_word.start] if last_index > first_index else ""
            if separator and not (separator == " " and (previous_word.text + last_word.text).isascii()):
                break
            is_alphabetic = bool(separator) or last_word.pos_tag == ALPHABETIC_POS_TAG
            max_length = MAX_ALPHABETIC_PHRASE_LENGTH if is_alphabetic else MAX_CHINESE_PHRASE_LENGTH
            length = last_word.end - first_word.start
            if last_word.pos_tag not in _NON_FINAL_POS_TAGS and MIN_PHRASE_LENGTH <= length <= max_length:
                yield first_index, last_index
