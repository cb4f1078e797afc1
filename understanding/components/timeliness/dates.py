"""Finds the calendar dates that a Chinese or English text mentions, and the last of them that is still to come."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from typing import NamedTuple

MAX_DAYS_AHEAD = 90
"""A later date does not keep an item current. With no year, it is more probably one in the past."""

_MONTH_NAMES = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?|"
    r"(?:Nov|Dec)(?:ember)?)\b\.?"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b"
_DIGIT_PATTERN = re.compile(r"\d")
# In a range within one month, such as 1月6日至20日 or March 4-25, `day` is the last day.
_CHINESE_PATTERNS = (
    re.compile(
        r"(?:(?P<year>\d{4}|[去前当同今明])年)?(?P<month>\d\d?)月(?:\d\d?[日号]?起?[至到~—-])?(?P<day>\d\d?)[日号]"
    ),
)
_ENGLISH_PATTERNS = (
    re.compile(rf"\b{_DAY} (?:of )?(?P<month>{_MONTH})(?:,? (?P<year>\d{{4}}))?"),
    re.compile(rf"(?P<month>{_MONTH}) (?:\d\d?(?:[–-]| to ))?{_DAY}(?:,? (?P<year>\d{{4}}))?"),
)
_NUMERIC_PATTERN = re.compile(r"(?P<year>20\d\d)[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)")
_PAST_YEAR_WORDS = ("去", "前", "当", "同")


class MentionedDate(NamedTuple):
    """A date as a text gives it, which may not exist."""

    year: int | None
    month: int
    day: int


def find_dates(text: str) -> list[MentionedDate]:
    """Return the distinct dates in the normalised `text`, except those that it places in an earlier year by a word."""
    if not _DIGIT_PATTERN.search(text):
        return []
    patterns = _CHINESE_PATTERNS if "月" in text else _ENGLISH_PATTERNS
    dates = []
    for pattern in (*patterns, _NUMERIC_PATTERN):
        for match in pattern.finditer(text):
            year, month, day = match.group("year", "month", "day")
            if year not in _PAST_YEAR_WORDS:
                month_number = int(month) if month.isdecimal() else _MONTH_NAMES.index(month[:3].lower()) + 1
                dates.append(MentionedDate(int(year) if year and year.isdecimal() else None, month_number, int(day)))
    return list(dict.fromkeys(dates))


def find_last_upcoming_date(dates: Iterable[MentionedDate], publication_date: date) -> date | None:
    """Return the last of `dates` that follows `publication_date` by up to `MAX_DAYS_AHEAD` days, if there is one."""
    candidates = []
    for year, month, day in dates:
        for candidate_year in [year] if year else [publication_date.year, publication_date.year + 1]:
            with suppress(ValueError):
                candidates.append(date(candidate_year, month, day))
    upcoming_dates = [
        candidate for candidate in candidates if 0 < (candidate - publication_date).days <= MAX_DAYS_AHEAD
    ]
    return max(upcoming_dates, default=None)
