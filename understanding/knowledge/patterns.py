"""Rule-based relation extraction: matches Chinese and English patterns between and beside a sentence's entities."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from understanding.knowledge.vocabulary import ALIAS, IS_A


class Mention(NamedTuple):
    """An entity in a sentence. `start` and `end` are character offsets in the sentence."""

    name: str
    type: str
    start: int
    end: int


class PatternMatch(NamedTuple):
    """A triple that a pattern has found, with the pattern's confidence."""

    head: str
    relation: str
    tail: str
    confidence: float


class _InfixRule(NamedTuple):
    """Relates two consecutive mentions if `pattern` matches the whole text between them."""

    first_types: Sequence[str]
    second_types: Sequence[str]
    pattern: re.Pattern[str]
    relation: str
    is_reversed: bool
    """Whether the second mention is the head."""


class _YearRule(NamedTuple):
    """Relates a mention to the year that `pattern` captures directly after it."""

    entity_type: str
    pattern: re.Pattern[str]
    relation: str


INFIX_CONFIDENCE = 0.6
YEAR_CONFIDENCE = 0.75
OCCUPATION_CONFIDENCE = 0.75
ALIAS_CONFIDENCE = 0.8
DEFINITION_CONFIDENCE = 0.6
LIST_SUFFIX_CONFIDENCE = 0.75
LIST_PREFIX_CONFIDENCE = 0.6

MAX_INFIX_LENGTH = 39
OCCUPATION_WINDOW = 12
"""How many characters before a person are searched for an occupation."""
LIST_PREFIX_WINDOW = 40
"""How many characters before a list of entities are searched for its hypernym."""

_PERSON = ("person",)
_ORGANIZATION = ("organization",)
_PLACE = ("place",)
_LOCATION = ("place", "attraction")
_WORK = ("book", "video", "music", "game")

_ROLES_BY_RELATION = {
    "spouse": "妻子|丈夫|老婆|老公|夫人|太太|wife|husband",
    "has_parent": "父亲|母亲|爸爸|妈妈|father|mother",
    "has_child": "儿子|女儿|son|daughter",
    "sibling": "哥哥|姐姐|弟弟|妹妹|brother|sister",
    "partner": "男友|女友|男朋友|女朋友|boyfriend|girlfriend",
    "friend": "好友|朋友|friend",
    "has_teacher": "老师|师父|导师|教练|teacher|mentor|coach",
}
_JOB_TITLES = (
    "(?:副|常务|前|原|联合|执行)*(?:董事长|总裁|总经理|首席\\w{2,4}|ceo|创始人|"
    "主席|主任|行长|院长|校长|部长|局长|教授|研究员|发言人|主教练|主帅|经理)|"
    "(?:former |vice[ -]|deputy |co-)*(?:chief \\w+(?: officer)?|ceo|chair(?:man|woman)?|president|founder|director|"
    "spokes(?:man|woman|person)|manager|boss|coach|analyst|professor)"
)
_OCCUPATIONS = (
    "选手|运动员|球员|演员|歌手|导演|作家|诗人|画家|科学家|企业家|主持人|医生|律师|"
    "actor|actress|singer|writer|author|scientist"
)


def _compile_rule(
    first_types: Sequence[str], second_types: Sequence[str], pattern: str, relation: str, *, is_reversed: bool = False
) -> _InfixRule:
    return _InfixRule(first_types, second_types, re.compile(pattern, re.IGNORECASE), relation, is_reversed)


_INFIX_RULES = [
    *(
        _compile_rule(_PERSON, _PERSON, rf"(?:的|与|和|'s|and (?:his|her))? ?(?:{roles})(?:是|(?<=[a-z]),)?", relation)
        for relation, roles in _ROLES_BY_RELATION.items()
    ),
    *(
        _compile_rule(_PERSON, _PERSON, rf"(?:,|is) (?:the )?(?:{roles}) of", relation, is_reversed=True)
        for relation, roles in _ROLES_BY_RELATION.items()
    ),
    _compile_rule(_PERSON, _PERSON, "嫁给了?|迎娶了?|(?:is )?married(?: to)?", "spouse"),
    _compile_rule(
        _ORGANIZATION,
        _PERSON,
        rf"(?:的|'s)? ?(?:{_JOB_TITLES})(?:兼(?:{_JOB_TITLES}))?,?",
        "works_for",
        is_reversed=True,
    ),
    _compile_rule(
        _PERSON,
        _ORGANIZATION,
        r"现?(?:任职于|就职于|效力于|加盟了?)|"
        rf",? ?(?:the |an? )?(?:{_JOB_TITLES}) (?:of|at)(?: the)?|works (?:for|at)|joined",
        "works_for",
    ),
    _compile_rule(_PERSON, _ORGANIZATION, "创办了?|创立了?|(?:co-)?founded", "founded"),
    _compile_rule(_PERSON, _ORGANIZATION, "毕业于|graduated from(?: the)?", "studied_at"),
    _compile_rule(_PERSON, _LOCATION, r",?(?:\d{4}年\S{0,6})?出?生[于在]|,? ?(?:who )?(?:was )?born in", "born_in"),
    _compile_rule(_PLACE, _PERSON, rf"(?:著名|知名)?(?:{_OCCUPATIONS})", "comes_from", is_reversed=True),
    _compile_rule(
        _ORGANIZATION,
        _LOCATION,
        "的?总部(?:位于|设在|在)|,? ?(?:which is |is )?(?:based|headquartered) in",
        "headquarters",
    ),
    _compile_rule(_LOCATION, _LOCATION, ",?(?:位于|地处|坐落[于在])|(?:is|lies) in", "located_in"),
    _compile_rule(_PLACE, _PLACE, "的?首都是?|'s capital,?", "capital"),
    _compile_rule(_PERSON, _WORK, "(?:执导|导演)的?(?:电影|电视剧)?《?|directed", "directed"),
    _compile_rule(_PERSON, _WORK, "(?:主演|出演)的?(?:电影|电视剧)?《?|stars in|starred in", "acted_in"),
    _compile_rule(
        _PERSON,
        _WORK,
        "(?:创作|所著|演唱)?的(?:小说|新书|著作|歌曲|专辑|新歌)《?|wrote|'s (?:novel|book|album|song)",
        "created",
    ),
    _compile_rule(_ORGANIZATION, _ORGANIZATION, "收购了|acquired|bought", "acquired"),
]
_YEAR_RULES = [
    _YearRule(
        "person",
        re.compile(r",?(?:出?生于(\d{4})年|(\d{4})年(?:\d+月)?(?:\d+日)?出?生)|,? (?:who )?(?:was )?born in (\d{4})"),
        "born_on",
    ),
    _YearRule(
        "organization",
        re.compile(r",?(?:成立|创立|创办)于(\d{4})年|,? (?:which )?(?:was )?founded in (\d{4})"),
        "founded_in",
    ),
]
_OCCUPATION_PATTERN = re.compile(rf"({_OCCUPATIONS}) ?$", re.IGNORECASE)
_ALIAS_PATTERN = re.compile(
    r"》?(?:\((?:以下)?(?:简称|又名|又称|原名)为?:?[“\"]?([^()“”\",]{2,20})[”\"]?\)| ?\(([A-Z]{2,8})\))"
)
_ORGANIZATION_CUE_PATTERN = re.compile(
    r" ?(?:C[EFOT]O(?![A-Za-z])|高管|高层|员工|股价|股东|董事会|总部|财报|官网|客服|航班|[子分母]公司)"
)
_DEFINITION_PATTERN = re.compile(
    r"》?(?:是一[种款类]|是一[家座部位名])(?:[^,。的]{1,16}的)?([^\W\d的]{2,6})(?:[,。]|$)|"
    r" is an? (?:kind|type) of ([a-z]+)[,.]"
)
_LIST_SUFFIX_PATTERN = re.compile(
    r"》?等(?:多?[家位名款部座])?(公司|企业|品牌|城市|国家|景点|明星|演员|歌手|球员|"
    r"球队|高校|游戏|电影|车型|美食|疾病|药物)"
)
_LIST_PREFIX_PATTERN = re.compile(r"\b([a-z]{3,}s),? (?:such as|including|like) $")
_LIST_SEPARATOR_PATTERN = re.compile(r"》?(?:、|和|及|与|,? ?and|,)《?")


def find_claims(text: str, mentions: Sequence[Mention]) -> Iterator[PatternMatch]:
    """Yield the triples that the patterns find in the normalised sentence `text`. `mentions` are in text order."""
    for first, second in pairwise(mentions):
        yield from _match_infix(text, first, second)
    list_mentions: list[Mention] = []
    for mention in mentions:
        yield from _match_context(text, mention)
        if list_mentions and _is_list_continuation(text, list_mentions[-1], mention):
            list_mentions.append(mention)
        else:
            list_mentions = [mention]
        yield from _match_list(text, list_mentions)


def has_organization_cue(text: str, mention: Mention) -> bool:
    """Return whether `mention` is directly followed in `text` by something that only an organisation has."""
    return bool(_ORGANIZATION_CUE_PATTERN.match(text, mention.end))


def _match_infix(text: str, first: Mention, second: Mention) -> Iterator[PatternMatch]:
    infix = text[first.end : second.start].strip()
    if len(infix) > MAX_INFIX_LENGTH:
        return
    for rule in _INFIX_RULES:
        if first.type in rule.first_types and second.type in rule.second_types and rule.pattern.fullmatch(infix):
            if rule.is_reversed:
                yield PatternMatch(second.name, rule.relation, first.name, INFIX_CONFIDENCE)
            else:
                yield PatternMatch(first.name, rule.relation, second.name, INFIX_CONFIDENCE)


def _match_context(text: str, mention: Mention) -> Iterator[PatternMatch]:
    """Yield the year, the occupation, the alias and the definition that stand directly beside `mention`."""
    for rule in _YEAR_RULES:
        if mention.type == rule.entity_type and (match := rule.pattern.match(text, mention.end)):
            year = next(group for group in match.groups() if group)
            yield PatternMatch(mention.name, rule.relation, year, YEAR_CONFIDENCE)
    preceding_text = text[: mention.start][-OCCUPATION_WINDOW:]
    if mention.type == "person" and (match := _OCCUPATION_PATTERN.search(preceding_text)):
        yield PatternMatch(mention.name, IS_A, match[1].lower(), OCCUPATION_CONFIDENCE)
    if match := _ALIAS_PATTERN.match(text, mention.end):
        stated_alias, acronym = match.groups()
        if stated_alias or _is_acronym_of(acronym, mention.name):
            yield PatternMatch(mention.name, ALIAS, stated_alias or acronym, ALIAS_CONFIDENCE)
    if match := _DEFINITION_PATTERN.match(text, mention.end):
        chinese_hypernym, english_hypernym = match.groups()
        yield PatternMatch(mention.name, IS_A, chinese_hypernym or english_hypernym, DEFINITION_CONFIDENCE)


def _is_list_continuation(text: str, previous: Mention, mention: Mention) -> bool:
    separator = text[previous.end : mention.start].strip()
    return previous.type == mention.type and bool(_LIST_SEPARATOR_PATTERN.fullmatch(separator))


def _match_list(text: str, list_mentions: Sequence[Mention]) -> Iterator[PatternMatch]:
    """Yield the hypernyms of a list of entities, by Hearst's patterns "X、Y等城市" and "companies such as X and Y".

    It is called once for each entity of a list, with `list_mentions` ending at that entity.
    """
    last_mention = list_mentions[-1]
    if match := _LIST_SUFFIX_PATTERN.match(text, last_mention.end):
        for mention in list_mentions:
            yield PatternMatch(mention.name, IS_A, match[1], LIST_SUFFIX_CONFIDENCE)
    preceding_text = text[: list_mentions[0].start][-LIST_PREFIX_WINDOW:]
    if match := _LIST_PREFIX_PATTERN.search(preceding_text):
        singular_noun = re.sub("ies$", "y", match[1]).removesuffix("s")
        yield PatternMatch(last_mention.name, IS_A, singular_noun, LIST_PREFIX_CONFIDENCE)


def _is_acronym_of(acronym: str, name: str) -> bool:
    """Return whether the letters of `acronym` are a subsequence of the initials of `name`."""
    initials = (word[0].upper() for word in re.findall("[A-Za-z]+", name))
    return all(letter in initials for letter in acronym)  # `in` consumes the generator, which enforces the order
