"""Checks that a `category` filter names a class, so that a misspelling is an error and not an empty result."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from sqlalchemy import bindparam, select

from understanding.errors import Message, UserError
from understanding.pipeline.filters import build_request_filter
from understanding.store.facets import encode_facet_value
from understanding.store.filter_fields import list_alternatives
from understanding.store.filters import Filter
from understanding.store.schema import facets
from understanding.store.workspace import Workspace

if TYPE_CHECKING:
    from understanding.taxonomy.classes import Taxonomy

MAX_LISTED_CLASSES = 60
MAX_SUGGESTIONS = 4
MIN_SUGGESTION_SIMILARITY = 50
"""Out of 100. A name of two characters with one wrong has 50."""
_LEVEL_SEPARATOR = re.compile(r"\s*[/／]\s*")
_CATEGORY_ITEM_QUERY = select(facets.c.item_id).filter_by(facet="category", value=bindparam("name")).limit(1)


def build_validated_filter(arguments: Mapping[str, object], workspace: Workspace) -> Filter:
    """Return the filter of a user's `arguments`, after checking that each `category` value names a class."""
    if arguments.get("category") is not None:
        names = list_alternatives(arguments["category"])
        paths = [_LEVEL_SEPARATOR.sub("/", name) if isinstance(name, str) else name for name in names]
        arguments = {**arguments, "category": paths}
    item_filter = build_request_filter(arguments, workspace.settings)
    for condition in item_filter.conditions:
        if condition.field.name == "category":
            validate_class_names(workspace, condition.arguments, Message("The category filter"))
    return item_filter


def build_class_hint(taxonomy: Taxonomy, name: str) -> Message:
    """Return the clause of an error message that says what to write instead of the class name `name`."""
    if aliased_class := taxonomy.find_class(name):
        return Message("write %(path)r", path="/".join(aliased_class.path))
    if similar_paths := _suggest_classes(taxonomy, name):
        return Message("the nearest are %(paths)s", paths=", ".join(similar_paths))
    return Message("the first levels are %(names)s", names=", ".join(taxonomy.first_levels[:MAX_LISTED_CLASSES]))


def _suggest_classes(taxonomy: Taxonomy, name: str) -> list[str]:
    """Return the paths of the classes whose names are spelled most like `name`, best first."""
    from rapidfuzz import fuzz, process

    paths_by_spelling: dict[str, str] = {}
    for taxonomy_class in taxonomy.all_classes:
        for path in (taxonomy_class.path, taxonomy_class.path_en):
            for spelling in (path[-1], "/".join(path)):
                paths_by_spelling.setdefault(spelling.casefold(), "/".join(path))
    query = _LEVEL_SEPARATOR.sub("/", name).casefold()
    matches = process.extract(
        query, list(paths_by_spelling), scorer=fuzz.ratio, limit=None, score_cutoff=MIN_SUGGESTION_SIMILARITY
    )
    return list(dict.fromkeys(paths_by_spelling[spelling] for spelling, _, _ in matches))[:MAX_SUGGESTIONS]


def validate_pool_category(workspace: Workspace, pool_name: str) -> None:
    """Raise UserError if the pool `pool_name` has a `category` that names no class."""
    if category := workspace.settings.pools[pool_name].category:
        validate_class_names(workspace, [category], f"Setting pools.{pool_name}.category")


def validate_class_names(workspace: Workspace, names: Iterable[str], subject: str) -> None:
    """Raise UserError, which starts with `subject`, if one of `names` is neither a class nor any item's category."""
    for name in names:
        with workspace.begin_read() as db:
            if db.scalar(_CATEGORY_ITEM_QUERY, {"name": encode_facet_value(name)}) is not None:
                continue
            # These imports are slow, and only a name that no item has needs them.
            from understanding.pipeline.plan import load_setup
            from understanding.taxonomy.label_schema import LabelSchema

            taxonomy = LabelSchema(load_setup(workspace, db)).taxonomy
        valid_names = {taxonomy_class.id for taxonomy_class in taxonomy.all_classes}
        for taxonomy_class in taxonomy.all_classes:
            for path in (taxonomy_class.path, taxonomy_class.path_en):
                valid_names.update([*path, "/".join(path)])
        if encode_facet_value(name) in set(map(encode_facet_value, valid_names)):
            continue
        hint = build_class_hint(taxonomy, name)
        raise UserError(
            Message("%(subject)s names %(name)r, which is not a class; %(hint)s", subject=subject, name=name, hint=hint)
        )
