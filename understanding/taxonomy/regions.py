"""The table of regions: China's divisions with their GB/T 2260 codes, and countries with their ISO 3166-1 codes.

`recipes/regions.py` builds `regions.tsv`. A division's code has two digits each for its province, city and county.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from understanding.errors import Message, UserError
from understanding.profile import Region

TABLE_PATH = Path(__file__).with_name("regions.tsv")
CHINA_CODE = "CN"
CODE_LENGTH = 6
MAX_NAME_LENGTH = 100
_DIVISION_CODE_PATTERN = re.compile(r"(\d{6})(?:\d{3}|\d{6}|\.0)?")
"""Statistical codes add digits for the township and the village, and a spreadsheet may add a decimal."""
_SEPARATOR_PATTERN = re.compile(r"[\s,/>·_-]+|\b(?:province|city|district|county|prefecture)\b")


class RegionEntry(NamedTuple):
    """One row of the table. The names in an alias column are separated by `|`."""

    code: str
    name: str
    name_en: str
    aliases: str
    """Short, English and colloquial names, and a country's main cities."""
    weak_aliases: str
    """Names that are also ordinary words. `name` is one too if it is listed here."""
    lookup_aliases: str
    """Names that a filter accepts, but that texts are not searched for."""


@cache
def load_region_table() -> Mapping[str, RegionEntry]:
    """Return the table's rows by code."""
    lines = TABLE_PATH.read_text(encoding="utf-8").splitlines()[1:]
    entries = (RegionEntry._make(line.split("\t")) for line in lines)
    return {entry.code: entry for entry in entries}


def list_enclosing_codes(code: str) -> list[str]:
    """Return the codes from the province down to `code`, or only `code` for a country. They may not be in the table."""
    if not code.isdecimal():
        return [code]
    return list(dict.fromkeys([code[:2] + "0000", code[:4] + "00", code]))


def are_nested(code: str, other_code: str) -> bool:
    """Return whether two divisions are the same, or one lies within the other."""
    return code in list_enclosing_codes(other_code) or other_code in list_enclosing_codes(code)


@cache
def list_nested_codes(code: str) -> list[str]:
    """Return the codes of the table's regions that lie around or within `code`, including it."""
    candidate_codes = (other_code for other_code in load_region_table() if other_code[:2] == code[:2])
    return [other_code for other_code in candidate_codes if are_nested(code, other_code)]


def build_region(code: str, score: float, *, local: bool = False) -> Region:
    """Return the profile's record of the region `code`."""
    table = load_region_table()
    entries = [table[level_code] for level_code in list_enclosing_codes(code) if level_code in table]
    return Region(
        code=code,
        path=[entry.name for entry in entries],
        path_en=[entry.name_en for entry in entries],
        score=score,
        local=local,
    )


def select_highest_level(codes: Iterable[str]) -> list[str]:
    """Return those of `codes` that are at the highest level, such as the city of 西安 and not the district."""
    levels_by_code = {code: len(list_enclosing_codes(code)) for code in codes}
    highest_level = min(levels_by_code.values(), default=0)
    return [code for code, level in levels_by_code.items() if level == highest_level]


def _to_lookup_key(name: str) -> str:
    return _SEPARATOR_PATTERN.sub("", name.casefold()).replace("'", "")


@cache
def _load_codes_by_key() -> Mapping[str, set[str]]:
    codes_by_key = defaultdict(set)
    for entry in load_region_table().values():
        names = "|".join([entry.name, entry.aliases, entry.weak_aliases, entry.lookup_aliases])
        for key in filter(None, _to_lookup_key(names).split("|")):
            codes_by_key[key].add(entry.code)
    return dict(codes_by_key)


@lru_cache(maxsize=1024)  # which also keeps the recursion polynomial
def _find_codes(key: str) -> set[str]:
    """Return the regions that `key` may name. It is one name, or several nested ones in any order, joined."""
    codes_by_key = _load_codes_by_key()
    if key in codes_by_key:
        return codes_by_key[key]
    for length in range(len(key) - 1, 1, -1):
        if (first_codes := codes_by_key.get(key[:length])) and (other_codes := _find_codes(key[length:])):
            if CHINA_CODE in first_codes | other_codes:
                return (first_codes | other_codes) - {CHINA_CODE}
            pairs = [(first, other) for first in first_codes for other in other_codes if are_nested(first, other)]
            return {max(pair) for pair in pairs}
    return set()


def resolve_region(text: str) -> str:
    """Return the code of the one region that `text` names, or raise `UserError`.

    `text` is a code, a name, or nested names such as 北京市朝阳区 or "Hangzhou, Zhejiang". The code of an abolished
    district resolves to its city.
    """
    from understanding.text.normalise import to_name_key  # imports NumPy, which `show` does not need

    table = load_region_table()
    name = to_name_key(text[:MAX_NAME_LENGTH])
    if name.upper() in table:
        return name.upper()
    if match := _DIVISION_CODE_PATTERN.fullmatch(name):
        codes = [code for code in list_enclosing_codes(match[1]) if code in table][-1:]
    else:
        codes = sorted(select_highest_level(_find_codes(_to_lookup_key(name))))
    if not codes:
        raise UserError(
            Message(
                "%(text)r is not a region; use a GB/T 2260 or ISO 3166-1 code, or a name such as 杭州 or Japan",
                text=text[:MAX_NAME_LENGTH],
            )
        )
    if len(codes) > 1:
        choices = ", ".join(f"{''.join(build_region(code, 1).path)} ({code})" for code in codes)
        raise UserError(Message("%(text)r names several regions; use one of %(choices)s", text=text, choices=choices))
    return codes[0]
