"""Editors' rules for tags. They are in the store, not in the vocabulary file, so that every machine sees them."""

import time
from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from sqlalchemy import Connection, select

from understanding.profile import Record
from understanding.store import key_values
from understanding.store.schema import facets, tag_rules
from understanding.store.sql import insert_rows

RULE_FACET = "tag rule"
"""The facet whose values are the ids of the rules that changed a profile. No filter can have this name."""

TagAction = Literal["merge", "rename", "block", "map"]

_RULES_QUERY = select(tag_rules, tag_rules.c.rule_id.label("id")).order_by(tag_rules.c.rule_id.desc())


class TagRule(Record):
    """A change to one tag in every profile. `map` applies to a source's tag, and the others to our own."""

    id: int
    key: str
    """Identifies what the rule matches. No two rules have the same key."""
    action: TagAction
    name: str
    target_id: str | None
    """The id of `target_name` in the vocabulary, if it has one."""
    target_name: str | None
    """None for `block`."""
    made_by: str
    made_at: datetime


def list_rules(db: Connection) -> list[TagRule]:
    """Return every rule, newest first."""
    return [TagRule.model_validate(row) for row in db.execute(_RULES_QUERY).mappings()]


def add_rule(db: Connection, **columns: str | None) -> TagRule:
    """Store a rule with `columns`, a new id and the current time, and return it."""
    [rule_id] = key_values.allocate_numbers(db, "tag rule id", 1)
    row = {"rule_id": rule_id, "made_at": time.time(), **columns}
    insert_rows(db, tag_rules, [row])
    return TagRule.model_validate(row | {"id": rule_id})


def delete_rule(db: Connection, rule_id: int) -> None:
    """Delete the rule `rule_id`. The profiles that it changed must then be written again."""
    db.execute(tag_rules.delete().filter_by(rule_id=rule_id))


def index_applied_rules(db: Connection, rule_ids_by_item: Mapping[str, set[int]]) -> None:
    """Add `RULE_FACET` to the facets that have just been replaced, so that an undo finds the items."""
    rows = [
        {"item_id": item_id, "facet": RULE_FACET, "value": str(rule_id)}
        for item_id, rule_ids in rule_ids_by_item.items()
        for rule_id in rule_ids
    ]
    insert_rows(db, facets, rows)
