"""Describes the values that profiles can be filtered by, and parses the arguments that each kind of filter takes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, date, datetime, tzinfo
from typing import ClassVar, NamedTuple

from sqlalchemy import ColumnElement

from understanding.errors import Message, UserError
from understanding.profile import Profile, get_values_at_path

RANGE_SEPARATOR = ".."
ANY_VALUE = "*"
"""The argument that turns off a filter that has a default, and otherwise stands for all of a filter's choices."""
BOOLEAN_CHOICES = ("true", "false")
MAX_VALUES_PER_FILTER = 500
"""Each range adds a level to the SQL expression, and SQLite allows 1,000 levels."""


@dataclass(frozen=True)
class Range[Bound]:
    """The numbers or times from `start` to `end`. A bound that is None is open.

    A range of numbers includes both bounds. A range of times excludes `end`, so consecutive ranges do not overlap.
    """

    start: Bound | None = None
    end: Bound | None = None


class Interval(NamedTuple):
    """A parsed range, which includes both bounds. An open bound is infinite, and times are Unix seconds."""

    low: float
    high: float


type Term = str | Interval
"""One parsed alternative of a filter."""


def list_alternatives(argument: object) -> list[object]:
    """Return the values or ranges in `argument`, which is one of them or a collection."""
    return list(argument) if isinstance(argument, list | tuple | set | frozenset) else [argument]


def format_filter_value(value: object) -> str:
    """Return `value` as it is written on the command line, in a URL and in an export's manifest."""
    if isinstance(value, Range):
        bounds = ["" if bound is None else format_filter_value(bound) for bound in (value.start, value.end)]
        return RANGE_SEPARATOR.join(bounds)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, date):
        return value.isoformat()
    return str(value)


@dataclass(frozen=True, eq=False)
class FilterField(ABC):
    """Declares one filter. Use `TextFilter`, `NumberFilter` or `TimeFilter`."""

    name: str
    """The keyword argument and the HTTP parameter. The command-line option has hyphens for underscores."""
    description: str
    _: KW_ONLY
    path: str | None = None
    """The dotted path of the value in the profile, such as `extensions.tone.label`. Any element of a list matches."""
    extract: Callable[[Profile], Iterable[object]] | None = None
    """Computes the values from a profile, in place of `path`."""
    choices: tuple[str, ...] = ()
    """If not empty, the only arguments that are accepted."""
    default: object = None
    """The argument that applies when a request gives none. `ANY_VALUE` turns it off."""
    version: int = 1
    """Increment it when `extract` changes, so that the facets of all items are rebuilt."""
    column: ColumnElement | None = None
    """The value's column in a table with an `item_id`, or an expression on `profiles`. By default, it is a facet."""
    true_clause: ColumnElement[bool] | None = None
    """For a Boolean expression in `column`, the same condition in a form that an index of `profiles` answers."""
    row_condition: ColumnElement[bool] | None = None
    """If set, only the rows of the table of `column` that meet it count."""

    metavar: ClassVar[str]
    """Names the form of an argument in help texts."""
    takes_range: ClassVar[bool] = True

    @property
    def is_facet(self) -> bool:
        return self.column is None

    @property
    def is_in_profile(self) -> bool:
        return self.path is not None or self.extract is not None

    @property
    def help_text(self) -> str:
        """The description, and the default if there is one."""
        if self.default is None:
            return self.description
        default_text = " or ".join(map(format_filter_value, list_alternatives(self.default)))
        return f"{self.description} The default is {default_text}; {ANY_VALUE} turns it off."

    def get_profile_values(self, profile: Profile) -> list[str | float]:
        """Return the values that `profile` has for this filter, in the form that parsed terms are compared with."""
        values: Iterable[object] = []
        if self.extract:
            values = self.extract(profile)
        elif self.path:
            values = get_values_at_path(profile, self.path)
        try:
            converted_values = [self.convert_value(value) for value in values if value is not None]
        except (TypeError, ValueError) as error:
            raise UserError(
                f"The {type(self).__name__} {self.name!r} cannot index a value of item {profile.id!r}: {error}"
            ) from None
        return [value for value in converted_values if isinstance(value, str) or not math.isnan(value)]

    @abstractmethod
    def convert_value(self, value: object) -> str | float:
        """Return a profile's `value` as text, a number or Unix seconds."""

    @abstractmethod
    def parse_term(self, value: object, timezone: tzinfo) -> Term:
        """Parse one alternative of an argument, or raise `UserError`. A time with no offset is in `timezone`."""


class TextFilter(FilterField):
    """Matches a label, a name, an id or a Boolean. In the `facets` table, case and character width are ignored."""

    metavar = "TEXT"
    takes_range = False

    def convert_value(self, value: object) -> str:
        return format_filter_value(value)

    def parse_term(self, value: object, timezone: tzinfo) -> str:
        if not isinstance(value, str | int):
            raise UserError(f"The filter {self.name} takes text or a list of texts, not {value!r}")
        text = format_filter_value(value)
        if self.choices and text not in self.choices:
            raise UserError(f"The filter {self.name} takes {', '.join(self.choices)}, not {text!r}")
        return text


class NumberFilter(FilterField):
    """Matches a number, or a range that includes both bounds, such as `0.5..0.9` or `0.5..`."""

    metavar = "MIN..MAX"

    def convert_value(self, value: object) -> float:
        if not isinstance(value, int | float):
            raise TypeError(f"{value!r} is not a number")
        return float(value)

    def parse_term(self, value: object, timezone: tzinfo) -> Interval:
        text = format_filter_value(value)
        start, separator, end = text.partition(RANGE_SEPARATOR)
        try:
            low = float(start or "-inf") if separator else float(text)
            high = float(end or "inf") if separator else low
        except ValueError:
            raise UserError(
                Message(
                    "The filter %(name)s takes a number or a range like 0.5..0.9, not %(text)r",
                    name=self.name,
                    text=text,
                )
            ) from None
        if not low <= high:
            raise UserError(
                Message("The filter %(name)s needs MIN <= MAX, but got %(text)r", name=self.name, text=text)
            )
        return Interval(low, high)


class TimeFilter(FilterField):
    """Matches a range of ISO 8601 times that excludes its end, such as `2027-01-01..2027-02-01`."""

    metavar = "FROM..UNTIL"

    def convert_value(self, value: object) -> float:
        """An extension's times are ISO 8601 text. One with no offset is read as UTC, so that all workers agree."""
        return _parse_timestamp(format_filter_value(value), UTC)

    def parse_term(self, value: object, timezone: tzinfo) -> Interval:
        text = format_filter_value(value)
        try:
            start, end = text.split(RANGE_SEPARATOR)
            low = _parse_timestamp(start, timezone) if start else -math.inf
            high = _parse_timestamp(end, timezone) if end else math.inf
        except ValueError:
            raise UserError(
                Message(
                    "The filter %(name)s takes a range of ISO 8601 times like 2027-01-01..2027-02-01, not %(text)r",
                    name=self.name,
                    text=text,
                )
            ) from None
        if low > high:
            raise UserError(
                Message("The filter %(name)s needs FROM <= UNTIL, but got %(text)r", name=self.name, text=text)
            )
        return Interval(low, math.nextafter(high, -math.inf))


def _parse_timestamp(text: str, timezone: tzinfo) -> float:
    time_value = datetime.fromisoformat(text)
    return time_value.replace(tzinfo=time_value.tzinfo or timezone).timestamp()
