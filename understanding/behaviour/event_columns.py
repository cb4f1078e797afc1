"""Maps the headers of an event file or a user file to columns, and parses the cells of each column."""

import math
import re
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from datetime import tzinfo
from functools import partial
from typing import Any, NamedTuple

from content_models.durations import SECONDS_PER_DAY
from understanding.errors import UserError
from understanding.profile import ACTIONS
from understanding.store.cover_selection import get_cover_name
from understanding.tables.cells import (
    BOOLEAN_VALUES,
    NULL_MARKERS,
    normalize_header,
    parse_id,
    parse_tags,
    parse_text,
)
from understanding.tables.times import parse_time
from understanding.taxonomy.regions import resolve_region

MAX_IDENTIFIER_LENGTH = 400
"""The limit on the characters of a user id, an item id, a scene, a device or a cover name."""
MAX_MAGNITUDE = 1e15
"""The exclusive limit on the absolute value of a number."""
MAX_DAY_NUMBER = 10_000
"""A larger value in a column of day numbers is a date, such as 20260301."""
MIN_AGE = 1
MAX_AGE = 120
MAX_QUOTED_LENGTH = 40
"""How many characters of an invalid cell an error message quotes."""

type CellParser = Callable[[Any], Any]
"""Returns the value of a raw cell, or raises `UserError`."""


class _HeaderMatch(NamedTuple):
    column: str
    priority: int
    """Where a row has several headers of one column, the lowest priority that has a value is used."""


_ACTION_SYNONYMS = {
    "click": "clicked 点击",
    "like": "liked 点赞",
    "share": "shared forward 分享 转发",
    "comment": "commented 评论",
    "read_comment": "查看评论",
    "click_avatar": "profileenter 点击头像",
    "follow": "followed 关注",
    "favorite": "favourite collect 收藏",
    "finish": "finished longview 完播",
    "dislike": "disliked notinterested hate downvote thumbsdown 不感兴趣 不喜欢 点踩 踩 负反馈",
    "report": "reported 举报 投诉",
    "withdraws_like": "unlike unliked cancellike likecancel removelike undolike 取消点赞 取消赞",
    "withdraws_favorite": "unfavorite unfavourite uncollect cancelfavorite cancelcollect 取消收藏",
    "withdraws_follow": "unfollow unfollowed cancelfollow 取消关注 取关",
    "withdraws_dislike": "undislike canceldislike undodislike 取消点踩 取消不感兴趣",
}
WITHDRAWAL_COLUMNS = {action: f"withdraws_{action}" for action in ("like", "favorite", "follow", "dislike")}
"""For each action that a user can withdraw, the column that is true in the event that does so."""
FLAG_COLUMNS = (*ACTIONS, *WITHDRAWAL_COLUMNS.values())
"""The boolean columns that the `actions` column can set. In its bitmask, bit i stands for `FLAG_COLUMNS[i]`."""
IMPRESSION_BIT = 1 << len(FLAG_COLUMNS)
HEARTBEAT_BIT = IMPRESSION_BIT << 1
# The values of the `actions` column that name no action.
_BIT_BY_EVENT_NAME = {
    **dict.fromkeys("impression exposure show shown view 曝光 展现 展示".split(), IMPRESSION_BIT),
    **dict.fromkeys("heartbeat progress play watch skip 心跳 播放 观看 跳过 划过".split(), HEARTBEAT_BIT),
}


def _build_action_headers(action: str) -> str:
    """Return the normalized headers of `action`, such as `click` and `isclick`, separated by spaces."""
    synonyms = (normalize_header(action), *_ACTION_SYNONYMS[action].split())
    return " ".join(f"{synonym} is{synonym} 是否{synonym}" for synonym in synonyms)


# The normalized headers of each column, in order of priority.
_HEADERS_BY_COLUMN = {
    "user": "userid user uid 用户id 用户 用户编号",
    "item": "itemid item videoid feedid movieid contentid articleid 内容id 视频id 文章id 物品id",
    "time": "time timestamp timems eventtime ts datetime createdat 时间 时间戳 date 日期",
    "scene": "scene 场景",
    "device": "device 设备",
    "cover": "cover coveruri 封面",
    "rating": "rating 评分",
    "watch_s": "watchs watchtime watchtimes watchseconds 观看时长 播放时长 watchms watchtimems playtimems play",
    "follow_on": "followon followonviews 带vv",
    "age": "age 年龄",
    "gender": "gender sex 性别",
    "region": "region regioncode adcode 地区 地域 所在地 city 城市 province 省份",
    "actions": "actions action event eventtype 行为",
    "request_id": "requestid reqid 请求id",
    "position": "position pos 位置 位次",
    **{column: _build_action_headers(column) for column in FLAG_COLUMNS},
}
_MATCH_BY_HEADER = {
    header: _HeaderMatch(column, priority)
    for column, headers in _HEADERS_BY_COLUMN.items()
    for priority, header in enumerate(headers.split())
}
_GENERIC_ID_HEADERS = ("id", "编号")
"""These identify the user in a file that has neither a user column nor an item column."""
_GENDER_BY_SYNONYM = {
    **dict.fromkeys(["f", "female", "woman", "女", "女性"], "female"),
    **dict.fromkeys(["m", "male", "man", "男", "男性"], "male"),
}
_UNKNOWN_VALUES = ("", "0", "-1", "unknown", "未知", "保密")
_AGE_PATTERN = re.compile(r"(?P<lower>\d+(?:\.\d+)?)\s*(?:[-~–至到]\s*(?P<upper>\d+))?\s*岁?(?:\+|及?以上)?")
_MULTIPLIER_BY_SUFFIX = {"%": 0.01, "万": 1e4, "亿": 1e8}
_THOUSANDS_SEPARATOR_PATTERN = re.compile(r"(?<=\d),(?=\d{3}\b)")


def is_event_header(header: str) -> bool:
    """Return whether `header` names a column of an event file or a user file."""
    return normalize_header(header) in _MATCH_BY_HEADER


def build_column_parsers(headers: Iterable[str], timezone: tzinfo) -> Iterator[tuple[str, str, CellParser]]:
    """Yield (column, header, parser) for each recognized header, by column and then by priority.

    `timezone` applies to times that have no UTC offset. In the WeChat 2021 challenge's files, `date_` is a day number
    and `play` is in milliseconds; `play` is ignored in a file that lacks that challenge's `feedid`.
    """
    normalized_by_header = {header: normalize_header(header) for header in headers}
    matches = {
        header: _MATCH_BY_HEADER[normalized]
        for header, normalized in normalized_by_header.items()
        if normalized in _MATCH_BY_HEADER
    }
    if not any(match.column in ("user", "item") for match in matches.values()):
        for header, normalized in normalized_by_header.items():
            if normalized in _GENERIC_ID_HEADERS:
                matches[header] = _HeaderMatch("user", 0)
    is_wechat_file = "feedid" in normalized_by_header.values()
    for header in sorted(matches, key=lambda header: matches[header]):
        if normalized_by_header[header] != "play" or is_wechat_file:
            column = matches[header].column
            yield column, header, _select_parser(column, header, timezone)


def _select_parser(column: str, header: str, timezone: tzinfo) -> CellParser:
    if column == "time":
        if header.strip() == "date_":
            return _parse_day_number
        return partial(_parse_timestamp, timezone=timezone)
    normalized = normalize_header(header)
    if column == "watch_s" and (normalized.endswith("ms") or normalized == "play"):
        return _parse_milliseconds
    return _PARSER_BY_COLUMN.get(column, _parse_action_flag)


def _quote_cell(text: str) -> str:
    return repr(text[:MAX_QUOTED_LENGTH])


def _normalize_cell(value: Any) -> str:
    """Return the cell's text in NFKC, or an empty string for a null marker such as `N/A`."""
    text = unicodedata.normalize("NFKC", parse_text(value))
    return "" if text.lower() in NULL_MARKERS else text


def _parse_identifier(value: Any) -> str | None:
    identifier = parse_id(value)
    if len(identifier) > MAX_IDENTIFIER_LENGTH:
        raise UserError(f"it has {len(identifier):,} characters, and the limit is {MAX_IDENTIFIER_LENGTH}")
    return identifier or None


def _parse_context_value(value: Any) -> str | None:
    return _parse_identifier(_normalize_cell(value))


def _parse_cover_name(value: Any) -> str | None:
    return _parse_identifier(get_cover_name(_normalize_cell(value)))


def parse_number(value: Any) -> float | None:
    """Parse `value` as a number, or return None if it is empty. Accepts forms such as 1,200, 3.5% and 1.2万."""
    text = _normalize_cell(int(value) if isinstance(value, bool) else value)
    if not text:
        return None
    multiplier = _MULTIPLIER_BY_SUFFIX.get(text[-1], 1)
    digits = text[:-1] if text[-1] in _MULTIPLIER_BY_SUFFIX else text
    try:
        number = float(_THOUSANDS_SEPARATOR_PATTERN.sub("", digits)) * multiplier
    except ValueError:
        number = math.nan
    if math.isnan(number) or abs(number) >= MAX_MAGNITUDE:
        raise UserError(f"{_quote_cell(text)} is not a number")
    return number


def parse_non_negative_number(value: Any) -> float | None:
    """Parse `value` as `parse_number` does, and raise `UserError` if it is negative."""
    number = parse_number(value)
    if number is not None and number < 0:
        raise UserError(f"{number:g} is negative")
    return number


def _parse_milliseconds(value: Any) -> float | None:
    """Parse a duration in milliseconds, and return it in seconds."""
    milliseconds = parse_non_negative_number(value)
    return None if milliseconds is None else milliseconds / 1000


def _parse_action_flag(value: Any) -> bool:
    """Parse a boolean or a count. A positive count is true."""
    text = _normalize_cell(value).lower()
    if text in BOOLEAN_VALUES:
        return BOOLEAN_VALUES[text]
    try:
        return bool(parse_non_negative_number(text))
    except UserError:
        raise UserError(f"{_quote_cell(text)} is neither true nor false") from None


def _parse_comment_flag(value: Any) -> bool:
    """Parse a boolean. Any other value, such as a count or the text of the comment, is true."""
    text = re.sub(r"\.0+$", "", _normalize_cell(value).lower())
    return BOOLEAN_VALUES.get(text, True)


def resolve_action_name(name: str) -> str:
    """Return the member of `ACTIONS` that `name` is a synonym of, or raise `UserError`."""
    match = _MATCH_BY_HEADER.get(normalize_header(name))
    if match is None or match.column not in ACTIONS:
        raise _build_unknown_action_error(name)
    return match.column


def _build_unknown_action_error(name: str) -> UserError:
    return UserError(f"{_quote_cell(name)} is no action; the actions are {', '.join(ACTIONS)}")


def _parse_action_bitmask(value: Any) -> int:
    """Parse a list of action names into a bitmask over `FLAG_COLUMNS`, `IMPRESSION_BIT` and `HEARTBEAT_BIT`."""
    bitmask = 0
    for name in parse_tags(value):
        normalized_name = normalize_header(name)
        match = _MATCH_BY_HEADER.get(normalized_name)
        if normalized_name in _BIT_BY_EVENT_NAME:
            bitmask |= _BIT_BY_EVENT_NAME[normalized_name]
        elif match and match.column in FLAG_COLUMNS:
            bitmask |= 1 << FLAG_COLUMNS.index(match.column)
        else:
            raise _build_unknown_action_error(name)
    return bitmask


def _parse_position(value: Any) -> int | None:
    position = parse_non_negative_number(value)
    if position is not None and not position.is_integer():
        raise UserError(f"{position:g} is not a whole number")
    return None if position is None else int(position)


def _parse_timestamp(value: Any, timezone: tzinfo) -> float | None:
    """Parse a time from 1970 to one day ahead, and return it in Unix seconds."""
    text = _normalize_cell(value)
    if not text:
        return None
    timestamp = parse_time(text, timezone).timestamp()
    if timestamp > time.time() + SECONDS_PER_DAY:
        raise UserError(f"{text} is in the future")
    if timestamp < 0:
        raise UserError(f"{text} is before 1970")
    return timestamp


def _parse_day_number(value: Any) -> float | None:
    """Parse a number of days since the Unix epoch, and return it in seconds."""
    day_number = parse_non_negative_number(value)
    if day_number is None:
        return None
    if day_number > MAX_DAY_NUMBER:
        raise UserError(
            f"{day_number:.0f} is not a day number from 0 to {MAX_DAY_NUMBER:,}; name a column of dates `date`"
        )
    return day_number * SECONDS_PER_DAY


def parse_age(value: Any) -> float | None:
    """Parse an age in years. A range such as 25-34 gives its midpoint, and an open one such as 50+ its lower bound."""
    text = _normalize_cell(value).lower()
    if text in _UNKNOWN_VALUES:
        return None
    if match := _AGE_PATTERN.fullmatch(text):
        lower_bound = float(match["lower"])
        upper_bound = float(match["upper"] or match["lower"])
        age = (lower_bound + upper_bound) / 2
        if MIN_AGE <= age <= MAX_AGE:
            return age
    raise UserError(f"{_quote_cell(text)} is not an age from {MIN_AGE} to {MAX_AGE}")


def parse_gender(value: Any) -> str | None:
    """Return "female" or "male", or None for any other word. A numeric code raises `UserError`."""
    text = _normalize_cell(value).lower()
    if text[-1:].isdigit():
        raise UserError(f"{_quote_cell(text)} is a code whose meaning differs between systems; write female or male")
    return _GENDER_BY_SYNONYM.get(text)


def _parse_region(value: Any) -> str | None:
    text = _normalize_cell(value)
    return None if text.lower() in _UNKNOWN_VALUES else resolve_region(text)


# The columns of actions other than `comment` use `_parse_action_flag`.
_PARSER_BY_COLUMN: dict[str, CellParser] = {
    "user": _parse_identifier,
    "item": _parse_identifier,
    "scene": _parse_context_value,
    "device": _parse_context_value,
    "cover": _parse_cover_name,
    "request_id": _parse_context_value,
    "position": _parse_position,
    "rating": parse_number,
    "watch_s": parse_non_negative_number,
    "follow_on": parse_non_negative_number,
    "age": parse_age,
    "gender": parse_gender,
    "region": _parse_region,
    "comment": _parse_comment_flag,
    "actions": _parse_action_bitmask,
}
