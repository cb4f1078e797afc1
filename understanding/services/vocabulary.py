"""Lists the tags by use, and merges, renames, blocks and maps them for all items."""

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import Connection, select

from understanding.components.corrections import CorrectionValue
from understanding.errors import Conflict, Message, NotFound, UserError
from understanding.pipeline.assembly import write_profiles
from understanding.pipeline.plan import Plan, create_plan
from understanding.pipeline.tag_rules import TagIdentity, TagRuleSet, get_rule_key
from understanding.store import actions, changes, facets, items, profiles, queue, schema, tag_rules
from understanding.store.facets import normalize_facet_value
from understanding.store.tag_rules import TagAction, TagRule
from understanding.store.workspace import Workspace
from understanding.taxonomy.label_schema import LabelSchema

MAX_RULES = 10_000
MAX_IMMEDIATE_ITEMS = 200
"""This many profiles are rewritten in the request. The others are queued, so that the write lock is soon free."""
VALUES_PER_TAG = 3
"""A vocabulary tag has up to this many facet values: its id, its name and its English name."""
TAG_STAGE = "ranked_tags"


class TagUsage(NamedTuple):
    """A tag, and the number of visible items that the filter on its name finds."""

    tag: TagIdentity
    item_count: int


class RuleOutcome(NamedTuple):
    """A rule that was added or removed, and the number of items that it concerns."""

    rule: TagRule
    item_count: int
    queued_count: int
    """The number of those whose profiles change in the next run."""


def list_tags_by_use(workspace: Workspace, text: str, limit: int) -> list[TagUsage]:
    """Return up to `limit` tags whose name contains `text`, most frequent first."""
    with workspace.begin_read() as db:
        rule_set = TagRuleSet(tag_rules.list_rules(db))
        value_counts = facets.count_values(db, "tag", text, VALUES_PER_TAG * limit)
        # The facets have only folded text, so each tag is read from a profile.
        examples = list(profiles.load_stored_profiles(db, {value_count.example_id for value_count in value_counts}))
    tags_by_value = {
        (profile.id, normalize_facet_value(tag.name)): tag
        for profile in examples
        for tag in (TagIdentity(tag.id, tag.name) for tag in profile.mapped_tags + profile.tags)
    }
    usages = []
    for value, item_count, example_id in value_counts:
        tag = tags_by_value.get((example_id, value))
        if tag and rule_set.resolve_tag(tag).tag == tag:  # Otherwise its items are still queued.
            usages.append(TagUsage(tag, item_count))
    return usages[:limit]


def list_rules(workspace: Workspace) -> list[TagRule]:
    """Return every rule, newest first."""
    with workspace.begin_read() as db:
        return tag_rules.list_rules(db)


def add_rule(
    workspace: Workspace, action: TagAction, name: str, target_name: str | None, editor_name: str
) -> RuleOutcome:
    """Apply `action` to the tag `name` in all items. Raise Conflict if a rule has changed it or `target_name`."""
    if (action == "block") != (target_name is None):
        raise UserError(f"The action {action} takes {'no' if action == 'block' else 'a'} target")
    plan = create_plan(workspace)
    label_schema = LabelSchema(plan.setup)
    # Source tags have no index, so the catalogue is scanned before the write lock is taken.
    with workspace.begin_read() as db:
        scanned_sequence = changes.get_last_sequence(db)
        item_ids = _find_source_tag_items(db, name, 0) if action == "map" else set()
    with workspace.begin_write() as db:
        rule_set = TagRuleSet(tag_rules.list_rules(db))
        if len(rule_set.rules_by_key) >= MAX_RULES:
            raise UserError(
                Message(
                    "There may be %(limit)s tag rules; move some into the vocabulary file", limit=format(MAX_RULES, ",")
                )
            )
        tag = TagIdentity(None, name) if action == "map" else _identify_tag(label_schema, rule_set, name)
        key = get_rule_key(action, tag)
        if key in rule_set.rules_by_key:
            raise _build_conflict(rule_set.rules_by_key[key])
        target = _resolve_target(label_schema, rule_set, action, tag, target_name) if target_name else None
        rule = tag_rules.add_rule(
            db,
            key=key,
            action=action,
            name=tag.name,
            target_id=target.id if target else None,
            target_name=target.name if target else None,
            made_by=editor_name,
        )
        if action == "map":
            item_ids |= _find_source_tag_items(db, name, scanned_sequence)
        else:
            item_ids = set(facets.find_item_ids(db, "tag", [tag.name, tag.id or tag.name]))
        return _apply_rule_change(db, plan, rule, item_ids, f"{action} tag", editor_name)


def remove_rule(workspace: Workspace, rule_id: int, editor_name: str) -> RuleOutcome:
    """Undo the rule `rule_id` in all items."""
    plan = create_plan(workspace)
    with workspace.begin_write() as db:
        rule = next((rule for rule in tag_rules.list_rules(db) if rule.id == rule_id), None)
        if not rule:
            raise NotFound(Message("There is no tag rule %(id)d; someone may have undone it", id=rule_id))
        tag_rules.delete_rule(db, rule_id)
        item_ids = facets.find_item_ids(db, tag_rules.RULE_FACET, [str(rule_id)])
        return _apply_rule_change(db, plan, rule, item_ids, "undo tag rule", editor_name)


def reject_blocked_tags(db: Connection, values: Iterable[CorrectionValue]) -> None:
    """Raise Conflict if one of a correction's `values` adds a tag that a rule blocks."""
    for field, value in values:
        if field == "tags" and value["keep"]:
            resolution = TagRuleSet(tag_rules.list_rules(db)).resolve_tag(TagIdentity(value["id"], value["name"]))
            if resolution.tag is None:
                raise _build_conflict(resolution.rules[-1])


def _identify_tag(label_schema: LabelSchema, rule_set: TagRuleSet, name: str) -> TagIdentity:
    """Return the tag that an editor calls `name`. Raise Conflict if a rule has replaced or blocked it."""
    tag = TagIdentity(None, name)
    if entry := label_schema.vocabulary.find_entry(name):
        tag = TagIdentity(entry.id, entry.name_en if name == entry.name_en else entry.name)
    for rule in rule_set.rules_by_key.values():
        if rule.action == "rename" and rule.target_id and rule.target_name == name:
            tag = TagIdentity(rule.target_id, name)
    resolution = rule_set.resolve_tag(tag)
    if resolution.tag != tag:
        raise _build_conflict(resolution.rules[0])
    return tag


def _resolve_target(
    label_schema: LabelSchema, rule_set: TagRuleSet, action: TagAction, tag: TagIdentity, target_name: str
) -> TagIdentity:
    """Return the tag that `action` turns `tag` into, or raise UserError if `target_name` is not allowed."""
    target = _identify_tag(label_schema, rule_set, target_name)
    if (action == "rename" and target_name == tag.name) or (action == "merge" and target.key == tag.key):
        raise UserError(Message("%(name)r is the same tag; give another one", name=target_name))
    if action == "rename":
        if target.id not in (None, tag.id):
            raise UserError(
                Message("%(name)r is another tag of the vocabulary; merge into it instead", name=target_name)
            )
        return TagIdentity(tag.id, target_name)
    if not label_schema.is_tag_allowed(label_schema.vocabulary.by_id.get(target.id or "")):
        raise UserError(Message("The vocabulary does not allow the tag %(name)r", name=target_name))
    return target


def _build_conflict(rule: TagRule) -> Conflict:
    values = {"editor": rule.made_by, "name": rule.name}
    if rule.target_name is None:
        return Conflict(Message("%(editor)s has blocked %(name)r; undo that rule first", **values))
    return Conflict(
        Message(
            "%(editor)s has changed %(name)r to %(target)r; undo that rule first", target=rule.target_name, **values
        )
    )


def _find_source_tag_items(db: Connection, source_tag: str, after_sequence: int) -> set[str]:
    """Return the ids of the items that have `source_tag`, among those that changed after `after_sequence`."""
    table = schema.items
    query = select(table.c.item_id).where(
        table.c.content.contains(json.dumps(source_tag, ensure_ascii=False), autoescape=True)
    )
    if after_sequence:
        changed_ids = select(schema.changes.c.item_id).where(schema.changes.c.sequence > after_sequence)
        query = query.where(table.c.item_id.in_(changed_ids))
    return {item.id for item in items.stream_items(db, db.scalars(query).all()) if source_tag in item.tags}


def _apply_rule_change(
    db: Connection, plan: Plan, rule: TagRule, item_ids: Collection[str], action_kind: str, editor_name: str
) -> RuleOutcome:
    """Rewrite or queue the profiles of `item_ids`, and log the change. No fingerprint changes, so no model runs."""
    stored_ids = items.find_stored_ids(db, item_ids)
    queued_ids = stored_ids[MAX_IMMEDIATE_ITEMS:]
    write_profiles(db, plan, list(items.stream_items(db, stored_ids[:MAX_IMMEDIATE_ITEMS])))
    plan.enqueue_items(db, dict.fromkeys(queued_ids, (TAG_STAGE,)), queue.BACKFILL_PRIORITY, at_front=True)
    description = f"{rule.name} → {rule.target_name}" if rule.target_name else rule.name
    actions.record_action(db, action_kind, editor_name, {"tag": description})
    return RuleOutcome(rule, len(stored_ids), len(queued_ids))
