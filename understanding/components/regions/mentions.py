"""Finds the names of regions in an item's texts, and resolves each to one code."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from content_models.text.passage import split_words
from understanding.profile import Entity
from understanding.taxonomy.regions import CHINA_CODE, list_enclosing_codes, load_region_table, select_highest_level
from understanding.text.parts import TextPart

MAX_SEARCHED_CHARACTERS = 1000
"""An item names the locations that it is about near the start of each text."""
CONTEXT_CHARACTERS = 6
"""How much text on each side of a name is segmented to find its word boundaries."""
LOCATION_TYPES = ("place", "attraction")
TITLE_TYPES = ("person", "food", "video", "book", "music", "game", "car")
"""A region's name within an entity of these types is no mention. In another type, a foreign country's still is."""

# A local authority or service stands for its region, although it is an organisation.
_AUTHORITY_PATTERN = re.compile(
    "[省市区县]?(?:人民)?(?:政府|警方|交警|公安|消防|气象|地铁|公交|供电|供水|疾控|海关|法院|检察|省委|市委|区委|县委|"
    "总统|总理|首相|国会|议会|央行|[海陆空]军|(?:教育|卫生|人社|民政|住建|交通|城管|财政|发改|卫健)[局厅委])"
)
# What may follow a name within one word of the segmenter's dictionary, such as 美国人.
_COMPOUND_SUFFIX_PATTERN = re.compile("[省市区县人籍]|地区|市民|市区|城区|境内|经济|旅游|文化|历史|男子|女子|革命")
# What makes a name part of a dateline, an institution, a team, a dish, a street or a product.
_OTHER_MEANING_PATTERN = re.compile(
    r" ?\d+月\d+日.{0,2}[电讯消]|[一二三四五六七八九十]+月.{1,3}日电|时间|报道|专?电[ (]|讯|消息|媒体|行情|之声|"
    r"[^\W\d的在一]{0,4}?(?:大学(?![生毕])|学院|银行|证券|基金|集团|航空|卫视|[日晚时商晨]报|股份|控股)|"
    r"[男女][篮足排乒]|队|舰|号|军区|移动|联通|电信|人寿|石[油化]|啤酒|白药|茅台|"
    r"炒饭|烤鸭|拉面|牛肉面|小吃|米线|米粉|火腿|火锅|小面|热干面|臭豆腐|螺蛳粉|大闸蟹|麻花|老?酸奶|烤肉|料理|菜|"
    r"[东西南北中]?路(?![况段面上])|大道|[语话剧股]|"
    r" (?:University|Airlines|Airways|Times|Post|Daily|Open|Bank|Mobile|Telecom|United|Express|Ocean)\b|"
    r" (?:[Dd]ollars?|duck|fries)\b|"
    r"(?:, [A-Z][\w.]+)? (?:\([\w ]+\) ?)?(?:--?|—) "
)
_OTHER_MEANING_PREFIX_PATTERN = re.compile(
    r"(?:(?<![根数占])据|发自|(?:University|Bank) of |(?:Latin|South|North|New) )$"
)
_ABBREVIATION_COMPOUND_PATTERN = re.compile("[指深市基铜商]|.(?:高速|高铁|铁路|线)")
_MOVEMENT_VERBS = "在来赴抵返访驻入离回进"
"""A one-character name such as 沪 counts only after one of these, or as the first word of a text."""


class Mention(NamedTuple):
    """A name in the normalised text of `part`, and the regions that it may stand for."""

    part: TextPart
    start: int
    end: int
    codes: Sequence[str]
    needs_context: bool
    """Whether the name counts only if the item also names a region around or beside it."""
    has_authority: bool
    """Whether the name of a government or a public service follows."""


class MentionFinder:
    """Matches the names of the region table. Thread-safe."""

    def __init__(self) -> None:
        self._codes_by_name: defaultdict[str, list[str]] = defaultdict(list)
        self._weak_names: set[str] = set()
        for entry in load_region_table().values():
            weak_names = entry.weak_aliases.split("|")
            self._weak_names.update(weak_names)
            for name in {entry.name, *entry.aliases.split("|"), *weak_names}:
                self._codes_by_name[name].append(entry.code)
        del self._codes_by_name[""]
        # The default automaton is faster per character, but takes longer to build than it saves in most runs.
        self._matcher = AhoCorasick(
            self._codes_by_name, MatchKind.LeftmostLongest, implementation=Implementation.NoncontiguousNFA
        )

    def find_mentions(self, parts: Sequence[TextPart], entities: Sequence[Entity]) -> list[Mention]:
        """Return the mentions of locations in `parts`, each with one code. `entities` are those of the same texts."""
        mentions = [mention for part in parts for mention in self._match_part(part, entities)]
        return _resolve_mentions(mentions) if mentions else []

    def _match_part(self, part: TextPart, entities: Sequence[Entity]) -> Iterator[Mention]:
        text = part.normalised.text
        for _, start, end in self._matcher.find_matches_as_indexes(text[:MAX_SEARCHED_CHARACTERS]):
            name = text[start:end]
            has_authority = bool(_AUTHORITY_PATTERN.match(text, end))
            if not _is_whole_name(text, start, end, has_authority=has_authority) or _has_other_meaning(
                text, start, end
            ):
                continue
            codes = self._codes_by_name[name]
            is_official = _is_official_name(name)
            role = "location" if has_authority else _find_entity_role(part, start, end, entities)
            is_foreign = not codes[0].isdecimal() and codes != [CHINA_CODE]
            if not is_official and (role == "other name" or (role == "organization" and not is_foreign)):
                continue
            is_county = all(map(_is_county, codes))
            if name in self._weak_names:
                needs_context = is_county or len(codes) > 1 or role != "location"
            else:
                needs_context = is_county and not is_official and role != "location"
            yield Mention(part, start, end, codes, needs_context, has_authority)


def _is_county(code: str) -> bool:
    return code.isdecimal() and not code.endswith("00")


def _is_official_name(name: str) -> bool:
    return name.endswith(("省", "市", "区", "县", "旗", "盟"))


def _is_whole_name(text: str, start: int, end: int, *, has_authority: bool) -> bool:
    """Return whether `text[start:end]` is not a fragment of other words, as 海口 is in 出海口."""
    if text[start].isascii():
        neighbours = text[start - 1 : start] + text[end : end + 1]
        return not any(character.isascii() and character.isalnum() for character in neighbours)
    if end - start == 1:
        if text[start - 1 : start] not in _MOVEMENT_VERBS or _ABBREVIATION_COMPOUND_PATTERN.match(text, end):
            return False
        start = max(0, start - 1)
    window_start = max(0, start - CONTEXT_CHARACTERS)
    words = split_words(text[window_start : end + CONTEXT_CHARACTERS])
    boundaries = {window_start, *(window_start + offset for word in words for offset in (word.start, word.end))}
    has_end = end in boundaries or has_authority or bool(_COMPOUND_SUFFIX_PATTERN.match(text, end))
    return start in boundaries and has_end


def _has_other_meaning(text: str, start: int, end: int) -> bool:
    preceding_text = text[max(0, start - len("University of ")) : start]
    return bool(_OTHER_MEANING_PATTERN.match(text, end) or _OTHER_MEANING_PREFIX_PATTERN.search(preceding_text))


def _find_entity_role(
    part: TextPart, start: int, end: int, entities: Sequence[Entity]
) -> Literal["location", "organization", "other name"] | None:
    """Return what the entities say of a span of the normalised text: that it starts a location, or is in a name."""
    start, end = part.normalised.to_original_span(start, end)
    for entity in entities:
        if entity.field == part.field.name and entity.start <= start and end <= entity.end:
            if entity.type in LOCATION_TYPES:
                return "location" if entity.start == start else None
            if entity.type in TITLE_TYPES:
                return "other name"
            return "organization" if entity.end - entity.start > end - start else None
    return None


def _resolve_mentions(mentions: Sequence[Mention]) -> list[Mention]:
    """Give each of `mentions` the code that the certain ones support best, and drop those that remain ambiguous."""
    certain_mentions = [
        mention._replace(codes=codes)
        for mention in mentions
        if not mention.needs_context and len(codes := select_highest_level(mention.codes)) == 1
    ]
    resolved_mentions = []
    for mention in mentions:
        context_codes = {
            code
            for other in certain_mentions
            if other.codes[0] not in mention.codes
            for code in list_enclosing_codes(other.codes[0])
        }
        support_by_code = {code: len(context_codes.intersection(list_enclosing_codes(code))) for code in mention.codes}
        best_support = max(support_by_code.values())
        codes = select_highest_level(code for code, support in support_by_code.items() if support == best_support)
        is_named_elsewhere = any(other.codes == codes for other in certain_mentions)
        if len(codes) == 1 and (best_support or is_named_elsewhere or not mention.needs_context):
            resolved_mentions.append(mention._replace(codes=codes))
    return resolved_mentions
