"""A parsed filter, as SQL and as a predicate on a profile. `understanding.pipeline.filters` builds one."""

from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, Self

from sqlalchemy import Column, ColumnElement, Select, and_, or_, select

from understanding.errors import UserError
from understanding.profile import Profile
from understanding.store.facets import encode_facet_value
from understanding.store.filter_fields import (
    MAX_VALUES_PER_FILTER,
    FilterField,
    Interval,
    Term,
    format_filter_value,
    list_alternatives,
)
from understanding.store.schema import facets, profiles
from understanding.store.visibility import is_quarantined, is_visible


@dataclass(frozen=True)
class Condition:
    """Matches an item if any of its values for `field` matches any of `terms`."""

    field: FilterField
    terms: tuple[Term, ...]
    arguments: tuple[str, ...]
    """The text of each term, as the caller gave it."""

    @classmethod
    def from_argument(cls, field: FilterField, argument: object, timezone: tzinfo) -> Self:
        """Parse `argument`, which is a value, a range, or a list of these. An empty list matches no item."""
        values = list_alternatives(argument)
        if len(values) > MAX_VALUES_PER_FILTER:
            raise UserError(f"The filter {field.name} takes up to {MAX_VALUES_PER_FILTER} values, not {len(values):,}")
        terms = tuple(field.parse_term(value, timezone) for value in values)
        return cls(field, terms, tuple(map(format_filter_value, values)))

    def build_clause(self, *, correlated: bool) -> ColumnElement[bool]:
        """Return the SQL condition on a row of `profiles`."""
        column = facets.c.value if self.field.column is None else self.field.column
        comparison = self._compare_column(column)
        if not isinstance(column, Column) or column.table is profiles:
            # IS TRUE keeps the database from starting at the column's index, in place of the caller's ids or order.
            return comparison.is_(True) if correlated and self.is_equality else comparison
        if self.field.is_facet:
            comparison = and_(facets.c.facet == self.field.name, comparison)
        if self.field.row_condition is not None:
            comparison = and_(self.field.row_condition, comparison)
        item_id = column.table.c.item_id
        matching_ids = select(item_id).where(comparison)
        if correlated:
            return matching_ids.where(item_id == profiles.c.item_id).correlate(profiles).exists()
        return profiles.c.item_id.in_(matching_ids.correlate(None))

    @property
    def is_equality(self) -> bool:
        """Whether each term is one value, whose matches an index gives in id order."""
        return all(isinstance(term, str) for term in self.terms)

    def select_term_matches(self) -> list[Select] | None:
        """Return a query for each term's item ids, hidden ones included, or None if no index has a term's matches."""
        column = facets.c.value if self.field.column is None else self.field.column
        texts, intervals = self._encode_terms()
        if not isinstance(column, Column):
            if self.field.true_clause is None or texts != ["true"]:
                return None
            return [select(profiles.c.item_id).where(self.field.true_clause)]
        query = select(column.table.c.item_id)
        if self.field.is_facet:
            query = query.where(facets.c.facet == self.field.name)
        if self.field.row_condition is not None:
            query = query.where(self.field.row_condition)
        comparisons = [*(column == text for text in texts), *(column.between(*interval) for interval in intervals)]
        return [query.where(comparison) for comparison in comparisons]

    def matches_profile(self, profile: Profile) -> bool:
        """Evaluate the condition without the database."""
        texts, intervals = self._encode_terms()
        return any(
            value in texts or any(low <= value <= high for low, high in intervals)
            for value in map(self._encode_value, self.field.get_profile_values(profile))
        )

    def _compare_column(self, column: ColumnElement) -> ColumnElement[bool]:
        texts, intervals = self._encode_terms()
        if intervals:
            return or_(*(column.between(low, high) for low, high in intervals))
        return column == texts[0] if len(texts) == 1 else column.in_(texts)

    def _encode_terms(self) -> tuple[list[str], list[tuple[Any, Any]]]:
        """Return the text terms and the intervals, in the form that the field's table stores."""
        encode = self._encode_value
        texts = [encode(term) for term in self.terms if isinstance(term, str)]
        intervals = [(encode(term.low), encode(term.high)) for term in self.terms if isinstance(term, Interval)]
        return texts, intervals

    def _encode_value(self, value: str | float) -> Any:
        return encode_facet_value(value) if self.field.is_facet else value


@dataclass(frozen=True)
class Filter:
    """Matches the visible items that meet all `conditions`. `Filter()` matches every visible item."""

    conditions: tuple[Condition, ...] = ()
    exclusions: tuple[tuple[Condition, ...], ...] = ()
    """An item that meets all conditions of one of these does not match."""

    def select_ids(self) -> Select:
        """Select the matching item ids, starting from each condition's index."""
        return self._select_ids(correlated=False)

    def select_ids_correlated(self) -> Select:
        """Select the same ids by testing one item at a time, for a query that reads few items."""
        return self._select_ids(correlated=True)

    def select_served_ids(self, *, correlated: bool = False) -> Select:
        """Select the matching ids that readers may get: a quarantined item only if a condition is on `moderation`."""
        query = self._select_ids(correlated=correlated)
        if any(condition.field.column is profiles.c.moderation for condition in self.conditions):
            return query
        return query.where(~is_quarantined(profiles.c.item_id))

    def _select_ids(self, *, correlated: bool) -> Select:
        clauses = [condition.build_clause(correlated=correlated) for condition in self.conditions]
        for exclusion in self.exclusions:
            is_excluded = and_(*(condition.build_clause(correlated=True) for condition in exclusion))
            clauses.append(is_excluded.is_not(True))  # a comparison with a NULL column excludes nothing
        return select(profiles.c.item_id).where(is_visible(profiles.c.item_id), *clauses)

    def matches_profile(self, profile: Profile) -> bool:
        """Evaluate the conditions on a past profile, which has no rows in the indexes and no topics or nodes."""
        is_excluded = any(Filter(exclusion).matches_profile(profile) for exclusion in self.exclusions)
        return not is_excluded and all(condition.matches_profile(profile) for condition in self.conditions)

    def require_profile_fields(self, operation: str) -> None:
        """Raise `UserError` for a condition on a value outside the profile, whose changes are not recorded."""
        for condition in self.conditions:
            if not condition.field.is_in_profile:
                raise UserError(
                    f"The filter {condition.field.name} cannot be used with {operation}, because it has no history"
                )

    def to_arguments(self) -> dict[str, str | list[str]]:
        """Return the arguments that rebuild this filter, as text. A single value is not wrapped in a list."""
        return {
            condition.field.name: condition.arguments[0] if len(condition.arguments) == 1 else list(condition.arguments)
            for condition in self.conditions
        }
