"""Extracts claims from the sentences of items, by lexical patterns and by the trained relation classifier."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from content_models.graph.relations import NO_RELATION_LABELS, EntityPair, RelationClassifier
from understanding.knowledge.patterns import Mention, find_claims
from understanding.knowledge.vocabulary import MAX_NAME_LENGTH, collapse_whitespace, normalize_relation
from understanding.profile import Profile
from understanding.store.graph import Claim
from understanding.text.normalise import normalise_text

MAX_EVIDENCE_LENGTH = 200
"""How many characters of its sentence a claim keeps."""
MAX_PEOPLE_PER_SENTENCE = 4
"""The classifier skips a sentence that names more people than this."""
MAX_PAIRS_PER_ITEM = 20
MIN_RELATION_PROBABILITY = 0.5
CLASSIFIER_CONFIDENCE_FACTOR = 0.75
"""The confidence of a classifier's claim is its probability multiplied by this factor."""

_SENTENCE_PATTERN = re.compile(r"[^。!?;\n]+?(?:[。!?;\n]|(?<=[a-z\d]{3})\. |$)")
_NAME_SEPARATOR_PATTERN = re.compile("[ ·]")


class Sentence(NamedTuple):
    """A sentence of normalised text, with the entity mentions in it."""

    text: str
    mentions: list[Mention]


class _PersonPair(NamedTuple):
    item_id: str
    sentence_text: str
    head: Mention
    tail: Mention

    def to_entity_pair(self) -> EntityPair:
        return EntityPair(self.sentence_text, (self.head.start, self.head.end), (self.tail.start, self.tail.end))


def _map_surnames_to_full_names(profile: Profile) -> dict[str, str]:
    """Return the full name for each surname that exactly one person in `profile` has."""
    person_names = {collapse_whitespace(entity.text) for entity in profile.entities if entity.type == "person"}
    surname_by_full_name = {
        name: _NAME_SEPARATOR_PATTERN.split(name)[-1] for name in person_names if _NAME_SEPARATOR_PATTERN.search(name)
    }
    surname_counts = Counter(surname_by_full_name.values())
    return {surname: full_name for full_name, surname in surname_by_full_name.items() if surname_counts[surname] == 1}


def split_entity_sentences(profile: Profile) -> Iterator[Sentence]:
    """Yield the sentences of `profile` that mention an entity. An unambiguous surname is resolved to its full name."""
    full_name_by_surname = _map_surnames_to_full_names(profile)
    for field, original_text in profile.get_text_fields().items():
        entities = [
            entity for entity in profile.entities if entity.field == field and 1 < len(entity.text) <= MAX_NAME_LENGTH
        ]
        if not entities:
            continue
        normalised = normalise_text(original_text)
        sentence_matches = list(_SENTENCE_PATTERN.finditer(normalised.text))
        sentence_starts = [match.start() for match in sentence_matches]
        mentions_by_sentence_index = defaultdict(list)
        for entity in entities:
            start, end = normalised.to_normalised_span(entity.start, entity.end)
            sentence_index = bisect_right(sentence_starts, start) - 1
            if sentence_index < 0:
                continue
            name = collapse_whitespace(entity.text)
            if entity.type == "person":
                name = full_name_by_surname.get(name, name)
            offset = sentence_starts[sentence_index]
            mentions_by_sentence_index[sentence_index].append(Mention(name, entity.type, start - offset, end - offset))
        for sentence_index, mentions in mentions_by_sentence_index.items():
            yield Sentence(sentence_matches[sentence_index].group(), mentions)


def extract_claims(
    sentences_by_item_id: Mapping[str, Sequence[Sentence]], classifier: RelationClassifier | None
) -> list[Claim]:
    """Return the claims that the patterns find, followed by those of `classifier` about pairs of people."""
    claims = []
    person_pairs = []
    for item_id, sentences in sentences_by_item_id.items():
        for sentence in sentences:
            evidence = _truncate_evidence(sentence.text)
            for head, relation, tail, confidence in find_claims(sentence.text, sentence.mentions):
                claims.append(Claim(head, relation, tail, confidence, evidence, item_id))
        person_pairs += _list_person_pairs(item_id, sentences)
    if classifier and person_pairs:
        claims += _classify_pairs(classifier, person_pairs)
    return claims


def _truncate_evidence(sentence_text: str) -> str:
    return sentence_text[:MAX_EVIDENCE_LENGTH].strip()


def _list_person_pairs(item_id: str, sentences: Sequence[Sentence]) -> list[_PersonPair]:
    """Return the first `MAX_PAIRS_PER_ITEM` pairs of different people who are named in the same sentence."""
    pairs = []
    for sentence in sentences:
        mentions_by_name = {mention.name: mention for mention in sentence.mentions if mention.type == "person"}
        if len(mentions_by_name) <= MAX_PEOPLE_PER_SENTENCE:
            for head, tail in combinations(mentions_by_name.values(), 2):
                pairs.append(_PersonPair(item_id, sentence.text, head, tail))
    return pairs[:MAX_PAIRS_PER_ITEM]


def _classify_pairs(classifier: RelationClassifier, pairs: Sequence[_PersonPair]) -> Iterator[Claim]:
    pair_probabilities = classifier.predict_probabilities([pair.to_entity_pair() for pair in pairs])
    for pair, probabilities in zip(pairs, pair_probabilities, strict=True):
        label = classifier.relation_names[probabilities.argmax()]
        probability = float(probabilities.max())
        if probability >= MIN_RELATION_PROBABILITY and label.lower() not in NO_RELATION_LABELS:
            yield Claim(
                head=pair.head.name,
                relation=normalize_relation(label),
                tail=pair.tail.name,
                confidence=round(CLASSIFIER_CONFIDENCE_FACTOR * probability, 3),
                evidence=_truncate_evidence(pair.sentence_text),
                item_id=pair.item_id,
            )
