"""Derive further entity training sentences from labelled ones."""

import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from content_models.text.entities.model import Span, remove_overlaps
from content_models.text.entities.training import AnnotatedSentence

NAME_REPLACEMENT_RATE = 0.5
FOREIGN_NAME_RATE = 0.1
"""The share of replaced Chinese names of people that become a given name, a separator and a surname."""
NAME_SEPARATORS = "·····.-"
PUNCTUATION_REMOVAL_RATE = 0.3
PARAGRAPH_SENTENCE_COUNTS = (1, 1, 2, 3)
_PUNCTUATION_PATTERN = re.compile("[,。、!?:;“”《》#]")

rng = random.Random(0)


def replace_names(
    sentences: list[AnnotatedSentence], name_sources: list[AnnotatedSentence]
) -> Iterator[AnnotatedSentence]:
    """Yield copies of `sentences` with names replaced by others of their type and script from `name_sources`.

    This is the mention replacement of Dai and Adel (2020).
    """
    typed_names = {(span.type, source.text[span.start : span.end]) for source in name_sources for span in source.spans}
    names_by_kind = defaultdict(list)
    for entity_type, name in sorted(typed_names):
        names_by_kind[entity_type, name.isascii()].append(name)
    name_parts = [part for name in names_by_kind["person", False] if "·" in name for part in name.split("·") if part]

    def draw_name(entity_type: str, name: str) -> str:
        alternatives = names_by_kind[entity_type, name.isascii()]
        if len(name) == 1 or not alternatives or rng.random() >= NAME_REPLACEMENT_RATE:
            return name
        if entity_type == "person" and not name.isascii() and rng.random() < FOREIGN_NAME_RATE:
            return rng.choice(NAME_SEPARATORS).join(rng.sample(name_parts, 2))
        return rng.choice(alternatives)

    for sentence in sentences:
        if sentence.loose_spans:
            continue
        text = ""
        spans = []
        offset = 0
        for span in remove_overlaps(sentence.spans):
            text += sentence.text[offset : span.start]
            name = draw_name(span.type, sentence.text[span.start : span.end])
            spans.append(Span(len(text), len(text) + len(name), span.type))
            text += name
            offset = span.end
        yield AnnotatedSentence(text + sentence.text[offset:], spans, sentence.unlabelled_types)


def remove_punctuation(sentence: AnnotatedSentence) -> AnnotatedSentence:
    """Return `sentence`, which has no loose spans, without its punctuation at PUNCTUATION_REMOVAL_RATE."""
    if rng.random() >= PUNCTUATION_REMOVAL_RATE:
        return sentence

    def convert_offset(offset: int) -> int:
        return len(_PUNCTUATION_PATTERN.sub("", sentence.text[:offset]))

    spans = [span._replace(start=convert_offset(span.start), end=convert_offset(span.end)) for span in sentence.spans]
    text = _PUNCTUATION_PATTERN.sub("", sentence.text)
    return replace(sentence, text=text, spans=[span for span in spans if span.end > span.start])


def _shift_spans(spans: Iterable[Span], offset: int) -> list[Span]:
    return [span._replace(start=span.start + offset, end=span.end + offset) for span in spans]


def join_into_paragraphs(sentences: list[AnnotatedSentence], separator: str) -> Iterator[AnnotatedSentence]:
    """Yield random groups of `sentences`, because an encoder window of an article holds several sentences.

    The first character of `separator` is a full stop. It is omitted after a sentence that ends in punctuation.
    """
    remaining_sentences = rng.sample(sentences, len(sentences))
    while remaining_sentences:
        text = ""
        spans = []
        loose_spans = []
        for _ in range(min(len(remaining_sentences), rng.choice(PARAGRAPH_SENTENCE_COUNTS))):
            sentence = remaining_sentences.pop()
            if text:
                text += separator if text[-1].isalnum() else separator[1:]
            spans += _shift_spans(sentence.spans, len(text))
            loose_spans += _shift_spans(sentence.loose_spans, len(text))
            text += sentence.text
        yield AnnotatedSentence(text, spans, sentences[0].unlabelled_types, loose_spans)
