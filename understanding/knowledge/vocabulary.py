"""The relations that have a built-in meaning, and the normalization of relations and names."""

import re
from collections.abc import Mapping
from functools import lru_cache

from understanding.tables.cells import normalize_header
from understanding.text.normalise import fold_text

ALIAS = "alias"
"""The tail is another name of the head."""
IS_A = "is_a"
BROADER = "broader"
ITEM_LINK = "item"
"""The head is the id of an item that mentions the tail."""
CO_OCCURS = "co_occurs"

HYPERNYM_RELATIONS = (IS_A, BROADER)
SYMMETRIC_RELATIONS = {"spouse", "sibling", "friend", "partner", "collaborator", "classmate", "relative", CO_OCCURS}
SINGLE_VALUED_RELATIONS = {"spouse", "born_in", "born_on", "founded_in", "headquarters", "capital"}
"""A head has at most one accepted tail for each of these."""
MAX_NAME_LENGTH = 200

# Synonyms such as p31 are Wikidata property ids.
_SYNONYMS_BY_RELATION = {
    ALIAS: "sameas aka label name 别名 又名 简称 同义词 名称",
    IS_A: "instanceof subclassof type hypernym p31 p279 上位词 类型 是一种",
    BROADER: "属于",
    "spouse": "夫妻 配偶 妻子 丈夫 p26",
    "sibling": "兄弟姐妹",
    "friend": "好友",
    "partner": "情侣",
    "collaborator": "合作",
    "classmate": "同门",
    "relative": "亲戚",
    "born_in": "birthplace placeofbirth 出生地 p19",
    "born_on": "birthdate dateofbirth 出生日期 生日 p569",
    "founded_in": "成立时间",
    "headquarters": "总部",
    "capital": "首都",
}
_RELATION_BY_SYNONYM = {
    normalize_header(synonym): relation
    for relation, synonyms in _SYNONYMS_BY_RELATION.items()
    for synonym in (relation, *synonyms.split())
}


def collapse_whitespace(text: str) -> str:
    """Replace each run of whitespace and control characters in `text` by one space, and strip both ends."""
    return re.sub(r"[\s\x00-\x1f]+", " ", text).strip()


def select_most_frequent(counts: Mapping[tuple[str, str], int]) -> dict[str, str]:
    """Return each key's most frequent value, and of several the alphabetically first. `counts` is by (key, value)."""
    value_by_key: dict[str, str] = {}
    for (key, value), count in counts.items():
        best_value = value_by_key.setdefault(key, value)
        if (-count, value) < (-counts[key, best_value], best_value):
            value_by_key[key] = value
    return value_by_key


def is_built_in_relation(relation: str) -> bool:
    """Return whether `relation` is a built-in relation or a synonym of one."""
    return normalize_header(relation) in _RELATION_BY_SYNONYM


@lru_cache(maxsize=4096)
def normalize_relation(relation: str) -> str:
    """Return the built-in relation that `relation` is a synonym of, or else `relation` unchanged."""
    return _RELATION_BY_SYNONYM.get(normalize_header(relation), relation)


@lru_cache(maxsize=2**18)
def normalize_name(name: str) -> str:
    """Return the key under which spellings of `name` that differ in letter case, width or script are equal.

    An identifier, such as a URI, is case-sensitive and is returned unchanged.
    """
    if not name.isascii():
        return fold_text(name) or name
    is_identifier = re.search(r"[\d_/:]", name) and " " not in name and not name.isalnum()
    return name if is_identifier else name.lower()
