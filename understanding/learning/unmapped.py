"""Finds the source tags and source categories that have no mapping, for an editor to decide."""

from collections import Counter, defaultdict
from typing import NamedTuple

from understanding.pipeline.filters import build_filter
from understanding.pipeline.plan import Plan
from understanding.pipeline.tag_rules import TagIdentity, TagRuleSet
from understanding.profile import Profile
from understanding.store import engagement, profiles, tag_rules
from understanding.taxonomy.label_schema import LabelSchema
from understanding.text.normalise import remove_promotional_tags

MAX_ITEM_COUNT = 50_000
MAX_EXAMPLE_LENGTH = 40


class UnmappedName(NamedTuple):
    """A source's tag or category. The names of the fields after `name` are CSV headers."""

    name: str
    to: str
    """For a category, the most frequent class of its items. Empty for a tag."""
    share: float | str
    """The share of its items that are in the class `to`. Empty for a tag."""
    items: int
    source: str
    example: str


def find_unmapped_names(
    plan: Plan, source: str | None, *, categories: bool, item_count: int = MAX_ITEM_COUNT
) -> list[UnmappedName]:
    """Return the unmapped tags, or `categories`, of the `item_count` latest items of `source`, by frequency."""
    label_schema = LabelSchema(plan.setup)
    list_names = _list_unmapped_categories if categories else _list_unmapped_tags
    examples: dict[tuple[str, str], str] = {}
    class_counts: defaultdict[tuple[str, str], Counter[tuple[str, ...]]] = defaultdict(Counter)
    with plan.workspace.begin_read() as db:
        rule_set = TagRuleSet(tag_rules.list_rules(db))
        item_filter = build_filter(source=source)
        query = engagement.order_by_recency(item_filter.select_ids()).limit(item_count)
        for profile in profiles.load_stored_profiles(db, db.scalars(query).all()):
            if profile.state != "done":  # As a filter, this makes SQLite sort the whole catalogue.
                continue
            class_path = tuple(profile.category.path) if profile.category else ()
            for name in list_names(label_schema, profile):
                if not categories and rule_set.resolve_tag(TagIdentity(None, name)).tag is None:
                    continue
                key = (name, profile.source or "")
                class_counts[key][class_path] += 1
                examples.setdefault(key, profile.headline[:MAX_EXAMPLE_LENGTH])
    unmapped_names = []
    for (name, source_name), counts in class_counts.items():
        class_name, share = _find_majority_class(counts) if categories else ("", None)
        example = examples[name, source_name]
        unmapped_names.append(UnmappedName(name, class_name, share or "", counts.total(), source_name, example))
    return sorted(unmapped_names, key=lambda unmapped: (-unmapped.items, unmapped.name, unmapped.source))


def _list_unmapped_categories(label_schema: LabelSchema, profile: Profile) -> list[str]:
    category = profile.source_category
    return [category] if category and not label_schema.map_category(profile.source, category) else []


def _list_unmapped_tags(label_schema: LabelSchema, profile: Profile) -> list[str]:
    mapped_tags = {tag.external for tag in profile.mapped_tags}
    mapped_tags.update(label_schema.map_tags(profile.source, profile.source_tags))
    return [
        tag
        for tag in profile.source_tags
        if tag not in mapped_tags and not label_schema.vocabulary.find_entry(tag) and remove_promotional_tags([tag])
    ]


def _find_majority_class(path_counts: Counter[tuple[str, ...]]) -> tuple[str, float]:
    """Return the path that over half of the items have, or else the most frequent first level, and its share."""
    [(path, count)] = path_counts.most_common(1)
    if count <= path_counts.total() / 2:
        [(path, count)] = Counter(class_path[:1] for class_path in path_counts.elements()).most_common(1)
    return "/".join(path), round(count / path_counts.total(), 2)
