"""The filters that every interface takes, and the parsing of their arguments into a `Filter`."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, tzinfo
from functools import cache
from typing import Literal, TypedDict, Unpack, get_args

from understanding.errors import UserError
from understanding.pipeline import registry
from understanding.pipeline.component import Component
from understanding.profile import ImageRole, Kind, ModerationStatus, State, TtlClass
from understanding.settings import Settings
from understanding.store import schema
from understanding.store.filter_fields import ANY_VALUE, FilterField, Range, TextFilter, TimeFilter
from understanding.store.filters import Condition, Filter

type AnyOf[Value] = Value | Sequence[Value] | None
"""One value, or a list of which any may match. None is the same as leaving the filter out."""


class FilterArguments(TypedDict, total=False):
    """The built-in filters. `Store`'s keywords, the command options, the HTTP parameters and Browse all follow it.

    An item must match every filter that is given. A range is a `Range`, or text such as "0.5..0.9" or "2027-01-01..".
    An installed component adds its filters under their own names.
    """

    category: AnyOf[str]
    tag: AnyOf[str]
    source: AnyOf[str]
    author: AnyOf[str]
    kind: AnyOf[Kind]
    state: AnyOf[State]
    language: AnyOf[str]
    pool: AnyOf[str]
    topic: AnyOf[str]
    node: AnyOf[str]
    quality_flag: AnyOf[str]
    image_role: AnyOf[ImageRole]
    region: AnyOf[str]
    local: AnyOf[bool | str]
    ttl_class: AnyOf[TtlClass]
    stale: AnyOf[bool | str]
    category_score: AnyOf[Range[float] | float | str]
    moderation: AnyOf[ModerationStatus | Literal["*"]]
    moderation_reason: AnyOf[str]
    published_at: AnyOf[Range[date | str] | str]
    arrived_at: AnyOf[Range[date | str] | str]
    stale_at: AnyOf[Range[date | str] | str]


ITEM_FILTERS = (
    TextFilter("source", "The name of the source.", path="source", column=schema.profiles.c.source),
    TextFilter("author", "The author's whole name.", path="author"),
    TextFilter("kind", "The kind of item.", path="kind", choices=get_args(Kind), column=schema.profiles.c.kind),
    TextFilter("state", "The processing state.", path="state", choices=get_args(State), column=schema.profiles.c.state),
    TimeFilter(
        "published_at",
        "The publication time. An item that has none counts as published when it arrived.",
        extract=lambda profile: [profile.published_at or profile.arrived_at or profile.updated_at],
        column=schema.items.c.dated_at,
    ),
    TimeFilter(
        "arrived_at",
        "The time of the item's first ingestion.",
        extract=lambda profile: [profile.arrived_at or profile.updated_at],
        column=schema.profiles.c.arrived_at,
    ),
)
"""The filters on an item's own attributes, which belong to no component."""

RESERVED_NAMES = frozenset(
    """self context help json as_json id ids text q user limit offset sort start before after since as_of
    out format embeddings space scene age gender budget target seed exclude_ids clicked_ids interests
    task discard dry_run flat stage stages all_items""".split()
)
"""The other parameters of the methods, commands and routes that take filters."""


@cache
def get_filter_fields() -> Mapping[str, FilterField]:
    """Return every filter by name: those of `FilterArguments` in its order, and then those of other packages."""
    component_fields = [field for component in registry.load_built_in_components() for field in component.filters]
    built_in_fields = {field.name: field for field in (*ITEM_FILTERS, *component_fields)}
    fields_by_name = {name: built_in_fields[name] for name in FilterArguments.__annotations__}
    for component in registry.load_extension_components():
        for field in component.filters:
            validate_filter_field(component, field, fields_by_name)
            fields_by_name[field.name] = field
    return fields_by_name


def validate_filter_field(component: Component, field: FilterField, other_fields: Mapping[str, FilterField]) -> None:
    """Raise `UserError` if the name of `field` is not available, or if its values could not be indexed."""
    description = f"The filter {field.name!r} of {type(component).__name__}"
    if not (field.name.isidentifier() and field.name.isascii() and field.name.islower()):
        raise UserError(f"{description} needs a name of lowercase letters, digits and underscores")
    if field.name in other_fields or field.name in RESERVED_NAMES:
        raise UserError(f"{description} has the name of another filter or parameter; rename it")
    stage_type = component.load_stage_type()
    if stage_type is None:
        raise UserError(f"{description} needs a stage in its component, whose backfill indexes the values")
    if field.extract:
        return
    valid_paths = [f"{component.field_path}.{name}" for name in stage_type.output.model_fields]
    if not any(f"{field.path}.".startswith(f"{path}.") for path in valid_paths):
        raise UserError(f"{description} has path={field.path!r}; it must start with one of {', '.join(valid_paths)}")


def build_filter(**arguments: Unpack[FilterArguments]) -> Filter:
    """Return the filter of exactly `arguments`, with no defaults, for the product's own queries."""
    return _parse_arguments(arguments, UTC)


def build_request_filter(arguments: Mapping[str, object], settings: Settings) -> Filter:
    """Return the filter of a user's `arguments`, and of the declared default of each filter that they leave out."""
    effective_arguments = dict(arguments)
    for name, field in get_filter_fields().items():
        is_any_value = arguments.get(name) in (ANY_VALUE, [ANY_VALUE])
        if is_any_value and field.default is not None:
            del effective_arguments[name]
        elif is_any_value and field.choices:
            effective_arguments[name] = field.choices
        elif arguments.get(name) is None:
            effective_arguments[name] = field.default
    item_filter = _parse_arguments(effective_arguments, settings.timezone)
    for condition in item_filter.conditions:
        if condition.field.name == "pool":
            for pool_name in condition.arguments:
                validate_pool_name(pool_name, settings)
    return item_filter


def validate_filter_names(names: Iterable[str]) -> None:
    """Raise `UserError` if one of `names` is not an installed filter."""
    for name in names:
        if name not in get_filter_fields():
            raise UserError(f"There is no filter {name!r}; the filters are {', '.join(get_filter_fields())}")


def validate_pool_name(pool_name: str, settings: Settings) -> None:
    """Raise `UserError` if `settings` do not declare the pool `pool_name`."""
    if pool_name not in settings.pools:
        raise UserError(f"There is no pool {pool_name!r}; the settings declare {', '.join(settings.pools) or 'none'}")


def _parse_arguments(arguments: Mapping[str, object], timezone: tzinfo) -> Filter:
    validate_filter_names(arguments)
    conditions = [
        Condition.from_argument(field, arguments[name], timezone)
        for name, field in get_filter_fields().items()
        if arguments.get(name) is not None
    ]
    return Filter(tuple(conditions))
