"""The rules that pin, boost, block and cap items, compiled from the settings."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from math import inf, prod
from typing import Self

from understanding.behaviour.item_cache import CachedItem
from understanding.errors import UserError
from understanding.pipeline.filters import get_filter_fields
from understanding.profile import Profile
from understanding.serving_settings import RULE_SELECTORS, RuleSettings
from understanding.store.filter_fields import TextFilter
from understanding.store.filters import Condition, Filter
from understanding.store.schema import profiles
from understanding.store.workspace import Workspace
from understanding.taxonomy.class_names import validate_class_names

log = logging.getLogger(__name__)

_ITEM_ID_FIELD = TextFilter("item", "The item's id.", path="id", column=profiles.c.item_id)


def build_condition(field_name: str, values: Sequence[str]) -> Condition:
    """Return the condition that the filter `field_name`, or the id for "item", has any of `values`."""
    field = _ITEM_ID_FIELD if field_name == "item" else get_filter_fields()[field_name]
    return Condition(field, tuple(values), tuple(values))


def to_timestamp(value: datetime, timezone: tzinfo) -> float:
    """Return `value` in Unix seconds. `timezone` applies if it has no offset."""
    return value.replace(tzinfo=value.tzinfo or timezone).timestamp()


@dataclass(frozen=True, eq=False)
class Rule:
    """One `[[rules]]` table. It applies from `start_time` until just before `end_time`."""

    settings: RuleSettings
    selector: Filter
    start_time: float
    end_time: float

    def is_active(self, scene: str | None, request_time: float) -> bool:
        """Return whether the rule applies to a request for `scene` at `request_time`."""
        is_in_scene = self.settings.scene is None or scene in self.settings.scene
        return is_in_scene and self.start_time <= request_time < self.end_time

    def matches_item(self, item: CachedItem) -> bool:
        """Return whether `item` matches the selector. The result is cached on the item."""
        if self not in item.rule_matches:
            item.rule_matches[self] = self.selector.matches_profile(item.profile)
        return item.rule_matches[self]

    def get_capped_group(self, item: CachedItem) -> tuple[Condition, ...] | None:
        """Return the conditions of the items that share this cap's limit with `item`, or None if it has no limit."""
        if not self.matches_item(item):
            return None
        if not self.settings.per:
            return self.selector.conditions
        value = _get_group_value(item.profile, self.settings.per)
        return (*self.selector.conditions, build_condition(self.settings.per, [value])) if value else None


def _get_group_value(profile: Profile, field_name: str) -> str | None:
    if field_name == "category":
        return profile.category.path[0] if profile.category else None
    return profile.author if field_name == "author" else profile.source


def compile_rules(workspace: Workspace, tables: Iterable[RuleSettings]) -> list[Rule]:
    """Return the rule of each of `tables`. An unknown class is only logged, so a taxonomy edit cannot stop serving."""
    timezone = workspace.settings.timezone
    rules = []
    for table in tables:
        try:
            validate_class_names(workspace, table.category or (), f"A {table.action} rule in the settings")
        except UserError as error:
            log.warning("%s", error)
        conditions = [build_condition(name, values) for name in RULE_SELECTORS if (values := getattr(table, name))]
        rule = Rule(
            settings=table,
            selector=Filter(tuple(conditions)),
            start_time=to_timestamp(table.start, timezone) if table.start else -inf,
            end_time=to_timestamp(table.end, timezone) if table.end else inf,
        )
        rules.append(rule)
    return rules


@dataclass(frozen=True)
class ActiveRules:
    """The rules that apply to one request, by action, in the order of the settings."""

    pins: list[Rule]
    boosts: list[Rule]
    blocks: list[Rule]
    caps: list[Rule]

    @classmethod
    def from_rules(cls, rules: Iterable[Rule], scene: str | None, request_time: float) -> Self:
        """Select those of `rules` that apply to a request for `scene` at `request_time`."""
        active_rules = [rule for rule in rules if rule.is_active(scene, request_time)]

        def select_rules(action: str) -> list[Rule]:
            return [rule for rule in active_rules if rule.settings.action == action]

        return cls(select_rules("pin"), select_rules("boost"), select_rules("block"), select_rules("cap"))

    def exclude_blocked(self, item_filter: Filter) -> Filter:
        """Return `item_filter` without the blocked items."""
        blocked_groups = [rule.selector.conditions for rule in self.blocks]
        return replace(item_filter, exclusions=(*item_filter.exclusions, *blocked_groups))

    def is_blocked(self, item: CachedItem) -> bool:
        """Return whether a block rule matches `item`."""
        return any(rule.matches_item(item) for rule in self.blocks)

    def boost_score(self, item: CachedItem, score: float) -> float:
        """Return `score` with the factors of all boosts that match `item`. A negative score is divided by them."""
        factor = prod(rule.settings.factor for rule in self.boosts if rule.matches_item(item))
        return score * factor if score >= 0 else score / factor
