"""Applies editors' tag rules to assembled profiles.

The rules are read in the transaction that writes a profile, so no worker can write one under outdated rules. They come
after the stages, so a new rule runs no model, and an undo restores the stages' tags exactly.
"""

from collections.abc import Iterable
from typing import NamedTuple

from understanding.item import Item
from understanding.profile import MappedTag, Profile, Tag
from understanding.store.facets import normalize_facet_value
from understanding.store.tag_rules import TagAction, TagRule

TAG_MAP_SCORE = 0.9
"""The minimum score of a tag that a source's `tag_map` or a `map` rule gives."""


class TagIdentity(NamedTuple):
    """A tag's name, and its id if it is in the vocabulary."""

    id: str | None
    name: str

    @property
    def key(self) -> str:
        return f"id:{self.id}" if self.id else f"name:{normalize_facet_value(self.name)}"


class Resolution(NamedTuple):
    """What the rules make of a tag."""

    tag: TagIdentity | None
    """None if it is blocked."""
    rules: list[TagRule]
    """The rules that applied, in order."""


def get_rule_key(action: TagAction, tag: TagIdentity) -> str:
    """Return the key of a rule. A rename matches one name, and a merge or a block all names of a vocabulary tag."""
    match action:
        case "map":
            return f"source:{tag.name}"
        case "rename":
            return f"rename:{normalize_facet_value(tag.name)}"
        case "merge" | "block":
            return tag.key


class TagRuleSet:
    """The rules, indexed by key."""

    def __init__(self, rules: Iterable[TagRule]) -> None:
        self.rules_by_key = {rule.key: rule for rule in rules}

    def resolve_tag(self, tag: TagIdentity) -> Resolution:
        """Follow the rules from `tag`. Each applies at most once, because a rename may only change letter case."""
        applied_rules: list[TagRule] = []
        while True:
            keys = (get_rule_key("rename", tag), tag.key, TagIdentity(None, tag.name).key)
            matching_rules = filter(None, map(self.rules_by_key.get, keys))
            rule = next((rule for rule in matching_rules if rule not in applied_rules), None)
            if rule is None:
                return Resolution(tag, applied_rules)
            applied_rules.append(rule)
            if rule.target_name is None:
                return Resolution(None, applied_rules)
            tag = TagIdentity(tag.id if rule.action == "rename" else rule.target_id, rule.target_name)

    def apply_rules(self, profile: Profile, item: Item) -> set[int]:
        """Change the tags and mapped tags of `profile` in place, and return the ids of the rules that applied."""
        if not self.rules_by_key:
            return set()
        rule_ids = self._map_source_tags(profile)
        resolutions = [self.resolve_tag(TagIdentity(tag.id, tag.name)) for tag in profile.tags]
        mapped_resolutions = [self.resolve_tag(TagIdentity(tag.id, tag.name)) for tag in profile.mapped_tags]
        rule_ids.update(rule.id for resolution in resolutions + mapped_resolutions for rule in resolution.rules)
        if not rule_ids:
            return rule_ids
        removed_names = self._find_removed_names(item)
        tags_by_name: dict[str, Tag] = {}
        for tag, (target, _) in zip(profile.tags, resolutions, strict=True):
            if target and (name := normalize_facet_value(target.name)) not in removed_names:
                best_tag = tags_by_name.setdefault(name, tag.model_copy(update=target._asdict()))
                best_tag.sources = list(dict.fromkeys([*best_tag.sources, *tag.sources]))
        profile.tags = list(tags_by_name.values())
        profile.mapped_tags = [
            tag.model_copy(update={**target._asdict(), "name_en": target.name}) if rules else tag
            for tag, (target, rules) in zip(profile.mapped_tags, mapped_resolutions, strict=True)
            if target and normalize_facet_value(target.name) not in removed_names
        ]
        return rule_ids

    def _map_source_tags(self, profile: Profile) -> set[int]:
        """Replace what the models made of each mapped source tag by its rule's target, and return the rules' ids."""
        rule_ids = set()
        for source_tag in profile.source_tags:
            rule = self.rules_by_key.get(get_rule_key("map", TagIdentity(None, source_tag)))
            if rule and rule.target_name:
                rule_ids.add(rule.id)
                name = rule.target_name
                mapped_tag = MappedTag(external=source_tag, id=rule.target_id, name=name, name_en=name, score=1)
                profile.mapped_tags = [mapped_tag, *(tag for tag in profile.mapped_tags if tag.external != source_tag)]
                tags = [tag for tag in profile.tags if (tag.name, tag.sources) != (source_tag, ["editor"])]
                tags.append(Tag(id=rule.target_id, name=name, score=TAG_MAP_SCORE, sources=["mapped"]))
                profile.tags = sorted(tags, key=lambda tag: -tag.score)
        return rule_ids

    def _find_removed_names(self, item: Item) -> set[str]:
        """Return the names, under the rules, of the tags that an editor has removed from `item`."""
        is_kept_by_name = {}
        for correction in item.corrections_of("tags"):
            if target := self.resolve_tag(TagIdentity(correction.value["id"], correction.value["name"])).tag:
                is_kept_by_name[normalize_facet_value(target.name)] = correction.value["keep"]
        return {name for name, is_kept in is_kept_by_name.items() if not is_kept}
