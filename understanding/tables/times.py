"""Parse times as people, spreadsheets and databases write them. A time is parsed correctly or raises UserError."""

import re
import time
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo

from dateutil import parser as date_parser

from content_models.durations import SECONDS_PER_DAY, SECONDS_PER_HOUR
from understanding.errors import UserError

MAX_TIME = datetime(9999, 12, 31, tzinfo=UTC)
"""The result for every value that means "never", such as `infinity` or a time in the year 9999."""

_MIN_YEAR = 1000
"""An earlier year is a typing error or belongs to another calendar, as in 116/01/02."""
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_MAX_CLOCK_SKEW_S = 366 * SECONDS_PER_DAY
_OFFSET_HOURS_BY_ZONE_NAME = {
    **dict.fromkeys(["UTC", "UT", "GMT", "Z"], 0),
    "EST": -5,
    "EDT": -4,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "CET": 1,
    "CEST": 2,
    "HKT": 8,
    "SGT": 8,
    "JST": 9,
    "KST": 9,
}
"""The North American names are as in RFC 5322. CST is absent, because it is both China's and Chicago's."""

_NUMBER = re.compile(r"(\d+)(?:\.(\d+))?")
_UNIX_TIME = re.compile(r"(?P<seconds>[1-8]\d{9}|[6-9]\d{8})(?P<fraction>(?:\d{3}){0,3})|(?P<early>[1-5]\d{8})")
"""Seconds, milliseconds, microseconds or nanoseconds. Before 1989, only seconds are unambiguous."""
_COMPACT_TIME = re.compile(
    r"(?P<date>(?:19|20|21|[2-9]\d(?=99))\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]))"
    r"(?P<clock>(?:[01]\d|2[0-3])(?:[0-5]\d){0,2}|(?:[01]\d|2[0-3])(?:[0-5]\d){2}\d{3})?"
)
"""YYYYMMDD, then optionally HH, HHMM, HHMMSS or HHMMSS with milliseconds."""
_NEVER = re.compile(
    r"\+?inf(?:inity)?|never|永久|永不过期|长期|9{8,}|25340[12]\d{6}(?:\d{3}){0,2}|9223372036854775807|2958465"
    r"|\+?\d{5,6}-\d\d-\d\d.*",
    re.IGNORECASE,
)
"""Words, all nines, the end of 9999 as a Unix time or a spreadsheet's date, the largest int64, and later years."""
_UNSET_TIME = re.compile(
    r"(?:0+|-1)(?:\.0+)?|-inf(?:inity)?|00:00:00"
    r"|(?:(?:000[01]|1900|1970)[-/.]0?[01][-/.]0?[01]|(?:1899|1969)[-/.]12[-/.]3[01])(?:[T ].*)?",
    re.IGNORECASE,
)
_RELATIVE_TIME = re.compile(r"[刚剛今昨前明]|\b(?:ago|now|today|yesterday|tomorrow)\b", re.IGNORECASE)
_REPLACEMENTS = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # dateutil follows POSIX, in which GMT+8 is eight hours behind UTC.
        (r"(?:GMT|UTC)\s*(?=[+-]\d)", ""),
        # JavaScript, Java and Go write the zone's name after its offset.
        (r"(:\d\d(?:\.\d+)?\s*(?:[+-]\d\d:?\d\d|Z))\s*(?:\(.*\)|\[.*\]|[A-Z]{3,5})$", r"\1"),
        (r"\(?(?:星期|[周週])[一二三四五六日天]\)?", " "),
        (r"[时時点點](?!\d)", ":00"),
        (r"[时時点點分](?=\d)", ":"),
        (r"[年月]\s*", "-"),
        (r"[日号號秒分]", " "),
        (r"(?:上午|早上|凌晨)\s*([\d:]+)", r" \1 AM"),
        (r"(?:下午|(?:晚上|傍晚)(?!\s*12)|中午(?=\s*12))\s*([\d:]+)", r" \1 PM"),
    )
)
"""Rewrites that turn a time such as 2027年1月2日 星期六 下午3点30分 into a form that dateutil parses."""


def is_unset_time(text: str) -> bool:
    """Return whether `text` is a zero value that programs write for a missing time, such as 0 or 0000-00-00."""
    return bool(_UNSET_TIME.fullmatch(text))


def parse_time(text: str, timezone: tzinfo) -> datetime:
    """Return `text` as a UTC time, or MAX_TIME if it means "never". A time with no offset is in `timezone`.

    Raise UserError if `text` is ambiguous, incomplete, relative or not a time.
    """
    text = unicodedata.normalize("NFKC", text)
    # ISO 8601 has a fast path, because dateutil is too slow for event logs.
    if re.match(r"[1-9]\d{3}-\d\d-\d\d(?:[T ]\d\d:|$)", text):
        with suppress(ValueError):
            return _to_utc(datetime.fromisoformat(text), timezone)
    if _NEVER.fullmatch(text):
        return MAX_TIME
    try:
        if number := _NUMBER.fullmatch(text):
            return _to_utc(_parse_numeric_time(number[1], number[2] or ""), timezone)
        return _to_utc(_parse_free_form_time(text), timezone)
    except ValueError, ArithmeticError:
        cause = "is relative to an unknown time, not a date" if _RELATIVE_TIME.search(text) else "is not a date"
        raise UserError(f"{text[:40]!r} {cause}; write it like 2027-01-02T12:00:00+08:00") from None


def _to_utc(time_value: datetime, default_timezone: tzinfo) -> datetime:
    if time_value.year == MAX_TIME.year:
        return MAX_TIME
    if not time_value.tzinfo:
        time_value = time_value.replace(tzinfo=default_timezone)
    return time_value.astimezone(UTC)


def _parse_numeric_time(digits: str, decimals: str) -> datetime:
    """Parse the number `digits`.`decimals` as a compact date, a Unix time or a spreadsheet's count of days."""
    unix_time = _UNIX_TIME.fullmatch(digits)
    compact_time = _COMPACT_TIME.fullmatch(digits)
    if unix_time:
        seconds = int(unix_time["seconds"] or unix_time["early"])
        if compact_time and seconds > time.time() + _MAX_CLOCK_SKEW_S:
            raise UserError(
                f"{digits!r} is ambiguous: it can be a Unix time or YYYYMMDDHH; write it like 2027-01-02T12:00:00+08:00"
            )
        return datetime.fromtimestamp(seconds + float(f"0.{unix_time['fraction'] or ''}{decimals}0"), UTC)
    if compact_time:
        clock = compact_time["clock"] or "00"
        if len(clock) >= len("HHMMSS"):
            return datetime.fromisoformat(f"{compact_time['date']}T{clock[:6]}.{clock[6:]}{decimals}0")
        if not decimals.strip("0"):
            return datetime.fromisoformat(f"{compact_time['date']}T{clock}")
    if re.fullmatch(r"[2-7]\d{4}", digits):
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(f"{digits}.{decimals}") * SECONDS_PER_DAY))
    raise ValueError(digits)


def _parse_free_form_time(text: str) -> datetime:
    """Parse `text` with different defaults and field orders. The results are equal only if it has one meaning."""

    def resolve_offset(zone_name: str | None, offset: int | None) -> int | None:
        if offset is not None or not zone_name:
            return offset
        if zone_name not in _OFFSET_HOURS_BY_ZONE_NAME:
            raise UserError(f"the time zone in {text[:40]!r} is ambiguous; write it as an offset, like +08:00")
        return _OFFSET_HOURS_BY_ZONE_NAME[zone_name] * SECONDS_PER_HOUR

    normalized = text
    for pattern, replacement in _REPLACEMENTS:
        normalized = pattern.sub(replacement, normalized)
    is_year_first = bool(re.match(r"\W*(?:[A-Za-z]+\W+)?\d{4}", normalized))
    # Both default years are leap years, so that February 29 is valid in either.
    parsed = date_parser.parse(normalized, default=datetime(4, 1, 1), tzinfos=resolve_offset)
    alternatives = [
        date_parser.parse(normalized, default=datetime(8, 3, 2), dayfirst=not is_year_first, tzinfos=resolve_offset)
    ]
    if re.search(r"(?<![\d:])\d\d[-/. ]\d\d?[-/. ]\d\d?(?![\d:])|^\d{6}\b|^\d{6}T", normalized):
        alternatives.append(
            date_parser.parse(normalized, default=datetime(4, 1, 1), yearfirst=True, tzinfos=resolve_offset)
        )
    if any(alternative != parsed for alternative in alternatives) or parsed.year < _MIN_YEAR:
        raise UserError(f"{text[:40]!r} is ambiguous or incomplete; write the date as YYYY-MM-DD")
    return parsed
