"""Infers from the items which names are short and full forms of one name, and which are surely organisations."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import permutations
from typing import NamedTuple

from content_models.text.passage import split_words
from understanding.knowledge.annotations import ItemAnnotations
from understanding.knowledge.vocabulary import normalize_name, select_most_frequent

MIN_EVIDENCE_ITEMS = 2
MIN_NAME_LENGTH = 2
MIN_CUE_FRACTION = 0.05
"""A name is an organisation if this fraction of its items, and `MIN_EVIDENCE_ITEMS`, have it before a cue word."""
MIN_CO_MENTION_FRACTION = 0.3
"""A contraction is in this fraction of the items of its full name."""

_AFFIX_PATTERNS_BY_TYPE = {
    "organization": (
        re.compile(r"(.{2,}?)(?:集团)?(?:集团|(?:股份)?(?:有限(?:责任)?)?公司)"),
        re.compile(r"(.{2,}?),? (?:inc|corp|corporation|ltd|plc|group)\.?"),
        re.compile(r"中国(.{3,})"),
    ),
    "place": (re.compile(r"(.{2,})[省市]"),),
}
"""Each pattern matches a normalized name with an affix that does not change what it names, and captures the rest."""
_PROPER_NAME_POS_TAGS = frozenset("nr nrt nrfg ns nz".split())

type NamePair = tuple[str, str]
"""A short name and a full name, both normalized."""


class InferredNames(NamedTuple):
    """What the items show about their entities' names. All names are normalized."""

    aliases: list[tuple[str, str]]
    """Pairs of a node's name and its alias."""
    organizations: set[str]
    """Names that are organisations even where the entity model found a person."""


def infer_names(item_annotations: Iterable[ItemAnnotations], curated_names: Set[str]) -> InferredNames:
    """Return the aliases and the organisations that `item_annotations` support.

    The normalized `curated_names` are defined by a file or by a stated alias, so none of them becomes an alias.
    """
    type_votes = Counter[tuple[str, str]]()
    co_mention_counts = Counter[NamePair]()
    item_counts = Counter[str]()
    cue_counts = Counter[str]()
    for annotations in item_annotations:
        for name, entity_type in annotations.names:
            type_votes[normalize_name(name), entity_type] += 1
        co_mention_counts.update(_iter_contraction_pairs(annotations))
        item_counts.update({normalize_name(name) for name in (*annotations.tags, *dict(annotations.names))})
        cue_counts.update(set(map(normalize_name, annotations.organizations)))
    organizations = {
        name
        for name, cue_count in cue_counts.items()
        if cue_count >= max(MIN_EVIDENCE_ITEMS, MIN_CUE_FRACTION * item_counts[name])
    }
    types = select_most_frequent(type_votes)
    types |= dict.fromkeys(organizations, "organization")

    base_names = {full_name: base_name for base_name, full_name in _select_unambiguous(_find_affixed_names(types))}
    expansions = [*_find_truncations(types, item_counts), *_find_contractions(co_mention_counts, types, item_counts)]
    abbreviations = _select_unambiguous(
        (short_name, base_names.get(full_name, full_name)) for short_name, full_name in expansions
    )
    abbreviations = [pair for pair in abbreviations if pair[0] not in curated_names]
    aliases = [(full_name, short_name) for short_name, full_name in abbreviations]
    for full_name, base_name in base_names.items():
        if base_name not in curated_names:
            aliases.append((full_name, base_name) if full_name in curated_names else (base_name, full_name))
    return InferredNames(aliases, organizations | {short_name for short_name, _ in abbreviations})


def _select_unambiguous(pairs: Iterable[NamePair]) -> list[NamePair]:
    """Return the distinct `pairs` whose short name has only one full name."""
    distinct_pairs = sorted(set(pairs))
    full_name_counts = Counter(short_name for short_name, _ in distinct_pairs)
    return [pair for pair in distinct_pairs if full_name_counts[pair[0]] == 1]


def _find_affixed_names(types: Mapping[str, str]) -> Iterator[NamePair]:
    """Yield the names of one type that differ only in an affix: 瑞银 and 瑞银集团, or 河北 and 河北省."""
    for full_name, entity_type in types.items():
        for pattern in _AFFIX_PATTERNS_BY_TYPE.get(entity_type, ()):
            match = pattern.fullmatch(full_name)
            if match and types.get(match[1]) == entity_type:
                yield match[1], full_name
                break


def _find_truncations(types: Mapping[str, str], item_counts: Mapping[str, int]) -> Iterator[NamePair]:
    """Yield each organisation's name that is the start of only one longer name, which is one word: 阿里 and 阿里巴巴.

    A common noun after the short name, as in 中信银行, makes another organisation, and so does one character (京东方).
    """
    organizations = {
        name
        for name, entity_type in types.items()
        if entity_type == "organization" and item_counts[name] >= MIN_EVIDENCE_ITEMS
    }
    pairs = []
    for full_name in organizations:
        for length in range(MIN_NAME_LENGTH, len(full_name) - 1):
            short_name = full_name[:length]
            remainder = full_name[length:]
            # A remainder that is an entity by itself shows two adjacent names that the entity model joined.
            is_candidate = short_name in organizations and remainder not in types
            if is_candidate and (_is_one_word(full_name) or _is_proper_name(remainder)):
                pairs.append((short_name, full_name))
    for short_name, full_name in _select_unambiguous(pairs):
        if _is_one_word(full_name) and _is_proper_name(full_name.removeprefix(short_name)):
            yield short_name, full_name


def _is_one_word(text: str) -> bool:
    return len(split_words(text)) == 1


def _is_proper_name(text: str) -> bool:
    return all(word.pos_tag in _PROPER_NAME_POS_TAGS for word in split_words(text))


def _iter_contraction_pairs(annotations: ItemAnnotations) -> Iterator[NamePair]:
    """Yield the pairs of an item's names in which the first looks like a contraction of the second."""
    names_by_initial = defaultdict(set)
    for name, _ in annotations.names:
        names_by_initial[normalize_name(name)[0]].add(normalize_name(name))
    for names in names_by_initial.values():
        yield from (pair for pair in permutations(names, 2) if _is_contraction(*pair))


def _find_contractions(
    co_mention_counts: Mapping[NamePair, int], types: Mapping[str, str], item_counts: Mapping[str, int]
) -> Iterator[NamePair]:
    """Yield the contractions that are in the same items as the organisation's full name: 马航 and 马来西亚航空."""
    for (short_name, full_name), count in co_mention_counts.items():
        has_types = types[full_name] == "organization" and types[short_name] in ("organization", "person")
        if has_types and count >= max(MIN_EVIDENCE_ITEMS, MIN_CO_MENTION_FRACTION * item_counts[full_name]):
            yield short_name, full_name


def _is_contraction(short_name: str, full_name: str) -> bool:
    """Return whether the Chinese `short_name` has characters of `full_name` in their order, but not all adjacent.

    Adjacent characters usually name a parent organisation, as 腾讯 does in 腾讯视频.
    """
    if short_name.isascii() or short_name in full_name or 2 * len(short_name) > len(full_name):
        return False
    remaining_characters = iter(full_name)
    return all(character in remaining_characters for character in short_name)
