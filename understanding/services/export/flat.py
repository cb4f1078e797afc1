"""The flat layout of a profile, for data frames: every column is a scalar or a list of scalars."""

import json
from collections.abc import Callable
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

from understanding.profile import MEASURES, QUALITY_LABELS, Profile


class FlatColumn(NamedTuple):
    """The Python type of a column, and the function that returns its value, or None, for a profile."""

    annotation: Any
    get_value: Callable[[Profile], Any]


def _create_field_column(field_name: str) -> FlatColumn:
    return FlatColumn(Profile.model_fields[field_name].annotation, attrgetter(field_name))


def _create_nested_column(annotation: Any, field_name: str, get_value: Callable[[Any], Any]) -> FlatColumn:
    """Return a column that applies `get_value` to the profile's field `field_name`, unless that is None."""

    def get_nested_value(profile: Profile) -> Any:
        field_value = getattr(profile, field_name)
        return None if field_value is None else get_value(field_value)

    return FlatColumn(annotation, get_nested_value)


def _create_list_column(annotation: Any, field_name: str, attribute_name: str) -> FlatColumn:
    get_attribute = attrgetter(attribute_name)
    return _create_nested_column(annotation, field_name, lambda records: list(map(get_attribute, records)))


def _create_rate_column(measure: str) -> FlatColumn:
    return _create_nested_column(
        float, "behaviour", lambda behaviour: behaviour.rates[measure].value if measure in behaviour.rates else None
    )


def _create_probe_column(scores_name: str, measure: str) -> FlatColumn:
    return _create_nested_column(float, "probe", lambda probe: getattr(probe, scores_name).get(measure))


def _create_json_column(field_name: str) -> FlatColumn:
    return _create_nested_column(str, field_name, lambda mapping: json.dumps(mapping, ensure_ascii=False))


_UNCHANGED_FIELDS = """
    id kind language title body revision state source author published_at updated_at arrived_at changed_at expires_at
    duplicate_of original_id source_category source_tags nodes pools corrected
""".split()

FLAT_COLUMNS: dict[str, FlatColumn] = {
    **{field_name: _create_field_column(field_name) for field_name in _UNCHANGED_FIELDS},
    "generated_title": _create_nested_column(str, "generated_title", attrgetter("text")),
    "category_id": _create_nested_column(str, "category", attrgetter("id")),
    "category_path": _create_nested_column(str, "category", lambda category: "/".join(category.path)),
    "category_first_level": _create_nested_column(str, "category", lambda category: category.path[0]),
    "category_score": _create_nested_column(float, "category", attrgetter("score")),
    "category_source": _create_nested_column(str, "category", attrgetter("source")),
    "tag_names": _create_list_column(list[str], "tags", "name"),
    "tag_scores": _create_list_column(list[float], "tags", "score"),
    "entity_texts": _create_list_column(list[str], "entities", "text"),
    "entity_types": _create_list_column(list[str], "entities", "type"),
    "region_codes": _create_list_column(list[str], "regions", "code"),
    "topic_ids": _create_list_column(list[str], "topics", "id"),
    "cover_uris": _create_list_column(list[str], "covers", "uri"),
    "failed_stages": _create_list_column(list[str], "errors", "stage"),
    "sentiment": _create_nested_column(str, "sentiment", attrgetter("label")),
    **{f"quality_{label}": _create_nested_column(float, "quality", attrgetter(label)) for label in QUALITY_LABELS},
    "moderation_status": FlatColumn(str, attrgetter("moderation_status")),
    "ttl_class": _create_nested_column(str, "timeliness", attrgetter("ttl_class")),
    "stale_at": _create_nested_column(datetime, "timeliness", attrgetter("stale_at")),
    "video_duration_s": _create_nested_column(float, "video", attrgetter("duration_s")),
    "video_width": _create_nested_column(int, "video", attrgetter("width")),
    "video_height": _create_nested_column(int, "video", attrgetter("height")),
    "exposures": _create_nested_column(int, "behaviour", attrgetter("exposures")),
    **{f"rate_{measure}": _create_rate_column(measure) for measure in MEASURES},
    **{f"probe_{measure}": _create_probe_column("scores", measure) for measure in MEASURES},
    **{f"initial_probe_{measure}": _create_probe_column("initial_scores", measure) for measure in MEASURES},
    "extra": _create_json_column("extra"),
    "extensions": _create_json_column("extensions"),
}


def flatten_profile(profile: Profile) -> dict[str, Any]:
    """Return the value of each of `FLAT_COLUMNS` for `profile`."""
    return {name: column.get_value(profile) for name, column in FLAT_COLUMNS.items()}
