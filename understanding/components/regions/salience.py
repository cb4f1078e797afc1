"""Selects the regions that an item is about from those that it mentions, and tells whether it is a local notice."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from understanding.components.regions.mentions import Mention
from understanding.profile import Category, Region
from understanding.taxonomy.regions import CHINA_CODE, build_region, list_enclosing_codes, load_region_table
from understanding.text.parts import TextPart

# Lengths are in UTF-8 bytes, which carry about as much in Chinese as in English.
HEADLINE_BYTES = 60
"""In an item with no title, this much of the first text counts as its headline."""
LEAD_BYTES = 240
HEADLINE_WEIGHT = 1.0
SUBJECT_WEIGHT = 0.9
"""For a name that opens a body, or that names an authority in its lead."""
LEAD_WEIGHT = 0.5
OTHER_WEIGHT = 0.2
MIN_EVIDENCE = 0.9
"""The summed weight of the mentions within a province or a country, below which they are passing ones."""
MIN_RELATIVE_EVIDENCE = 0.5
"""A further region needs this fraction of the best one's evidence."""
MIN_DOMINANT_SHARE = 0.7
"""The share of the evidence among a region's subdivisions with which one of them replaces it."""
MAX_REGION_COUNT = 3
SCORE_BASE = 0.2
"""A score is 1 - SCORE_BASE ** evidence."""
OPENING_CHARACTERS = 200
"""How much of each text is searched for the wording of sport, of a notice and of national news."""
MIN_OPENING_NOTICE_WORDS = 3
"""A notice has a word of `_NOTICE_PATTERN` in its headline, or this many different ones in its opening."""

# In a match report, the name of a city or a country stands for its team.
_SPORT_CLASS_PATTERN = re.compile(r"体育|[足篮]球|\bsports?\b", re.IGNORECASE)
_SPORT_PATTERN = re.compile(
    r"[主客]场|[男女][篮足排乒]|联赛|赛季|季后赛|球[队员迷]|主帅|国脚|中超|亚冠|德比|转会|NBA|CBA|(?<![\d-])\d{1,3}比\d|"
    r"\b(?:coach|striker|midfielder|quarterback|innings?|Cup|Nations match|Six Nations|League|rugby|football|cricket|"
    r"semi-finals?|quarter-finals?|playoffs?|season opener|[1-9]\d?-\d\d? (?:win|victory|defeat|draw))\b"
)
_NOTICE_PATTERN = re.compile(
    "停[水电气暖课运诊]|供[水暖]|(?:封闭|道路|围挡)施工|临时(?:封闭|关闭)|暂停(?:开放|运营|营业)|施工|封闭|封路|改道|绕行|限行|"
    "交通管制|禁行|路况|公交|站点|检修|抢修|(?<=[色雨雾风雪温潮电雹染])预警|气象台|天气预报|天气|"
    "社区|街道|居民|市民|便民|通告|公示|招聘|报名|划片|摇号|消费券|义诊|闭馆|接种|办事|"
    "(?i:road closure|roadworks|detour|bus route|water supply|power outage|(?:rainstorm|weather) (?:warning|alert))"
)
_GENERAL_WORDS = frozenset("社区 街道 居民 市民 施工 公交 站点 天气 封闭 办事 接种".split())
"""These words of `_NOTICE_PATTERN` also occur in ordinary news, so one in a headline does not make a notice."""
_NATIONAL_PATTERN = re.compile(
    r"死亡|身亡|遇难|\d[死伤]|伤亡|失联|坠(?!落?物)|爆炸|全国|中央(?!大[街道]|公园|路)|国务院|多[省地]|"
    "热议|网友|争议|怎么看|为什么|为何|攻略|游记|旅游|旅行|自驾|打卡|必去|(?i:killed|dead|nationwide|travel guide)"
)


class _Evidence(NamedTuple):
    codes: list[str]
    """From the province or the country down to the mentioned region."""
    weight: float


def select_regions(mentions: Sequence[Mention], parts: Sequence[TextPart], category: Category | None) -> list[Region]:
    """Return the regions that the item with `parts` is about, best first. Each of `mentions` has one code."""
    opening = "\n".join(part.normalised.text[:OPENING_CHARACTERS] for part in parts)
    is_notice = _is_notice(_get_headline(parts[0]), opening)
    if _is_sport(opening, category) and not is_notice:
        return []
    groups = _group_by_level([_weigh_mention(mention, parts[0]) for mention in mentions], level=0)
    # A domestic article says 中国 often, so that is its region only in a headline, and with no division to replace it.
    has_division = any(code.isdecimal() and _sum_weights(group) >= MIN_EVIDENCE for code, group in groups.items())
    if has_division or not _is_in_headline(groups.get(CHINA_CODE, ())):
        groups.pop(CHINA_CODE, None)
    ranked_groups = sorted(groups.values(), key=_sum_weights, reverse=True)
    min_evidence = max(MIN_EVIDENCE, MIN_RELATIVE_EVIDENCE * max(map(_sum_weights, ranked_groups), default=0))
    scores_by_code = {
        code: round(1 - SCORE_BASE ** _sum_weights(group), 3)
        for group in ranked_groups
        if _sum_weights(group) >= min_evidence
        for code in _select_subdivisions(group, level=0)
    }
    top_codes = {list_enclosing_codes(code)[0] for code in scores_by_code}
    is_local = len(top_codes) == 1 and min(top_codes).isdecimal() and is_notice
    return [build_region(code, score, local=is_local) for code, score in scores_by_code.items()][:MAX_REGION_COUNT]


def _get_headline(first_part: TextPart) -> str:
    text = first_part.normalised.text
    if first_part.field.is_headline:
        return text
    return text[:HEADLINE_BYTES].encode()[:HEADLINE_BYTES].decode(errors="ignore")


def _weigh_mention(mention: Mention, first_part: TextPart) -> _Evidence:
    table = load_region_table()
    codes = [code for code in list_enclosing_codes(mention.codes[0]) if code in table]
    if mention.part is first_part and mention.start < len(_get_headline(first_part)):
        return _Evidence(codes, HEADLINE_WEIGHT)
    if mention.part.field.is_spoken or len(mention.part.normalised.text[: mention.start].encode()) >= LEAD_BYTES:
        return _Evidence(codes, OTHER_WEIGHT)
    return _Evidence(codes, SUBJECT_WEIGHT if mention.start == 0 or mention.has_authority else LEAD_WEIGHT)


def _sum_weights(group: Sequence[_Evidence]) -> float:
    return round(sum(evidence.weight for evidence in group), 3)


def _is_in_headline(group: Sequence[_Evidence]) -> bool:
    return any(evidence.weight == HEADLINE_WEIGHT for evidence in group)


def _group_by_level(group: Sequence[_Evidence], level: int) -> dict[str, list[_Evidence]]:
    """Split `group` by its regions at `level`, leaving out the mentions of higher levels."""
    groups = defaultdict(list)
    for evidence in group:
        if level < len(evidence.codes):
            groups[evidence.codes[level]].append(evidence)
    return groups


def _select_subdivisions(group: Sequence[_Evidence], level: int) -> Iterator[str]:
    """Yield the code that `group` shares at `level`, or those of the subdivisions that the item is really about."""
    subgroups = list(_group_by_level(group, level + 1).values())
    if _is_in_headline(group):
        selected_groups = list(filter(_is_in_headline, subgroups))
    else:
        subdivision_evidence = sum(map(_sum_weights, subgroups))
        min_evidence = max(MIN_DOMINANT_SHARE * subdivision_evidence, _sum_weights(group) - subdivision_evidence)
        selected_groups = [subgroup for subgroup in subgroups if _sum_weights(subgroup) >= min_evidence]
    if not selected_groups:
        yield group[0].codes[level]
    for subgroup in selected_groups:
        yield from _select_subdivisions(subgroup, level + 1)


def _is_sport(opening: str, category: Category | None) -> bool:
    class_name = f"{category.path[0]} {category.path_en[0]}" if category else ""
    return bool(_SPORT_CLASS_PATTERN.search(class_name) or _SPORT_PATTERN.search(opening))


def _is_notice(headline: str, opening: str) -> bool:
    """Return whether the item tells residents of a closure, a warning or a service, and has no wider interest."""
    has_notice_headline = not _GENERAL_WORDS.issuperset(_NOTICE_PATTERN.findall(headline))
    is_notice = has_notice_headline or len(set(_NOTICE_PATTERN.findall(opening))) >= MIN_OPENING_NOTICE_WORDS
    return is_notice and not _NATIONAL_PATTERN.search(opening)
