"""The controls of the filter form that Browse and Review share."""

from typing import Any, NamedTuple

from understanding.pipeline.filters import get_filter_fields
from understanding.store import browsing, topics
from understanding.store.filter_fields import FilterField
from understanding.web.app_state import AppState
from understanding.web.filters import list_choices
from understanding.web.i18n import translate_term


class FilterControl(NamedTuple):
    """One filter in a form. It is a drop-down list if it has `labels_by_choice`, and otherwise a text box."""

    field: FilterField
    values: list[str]
    labels_by_choice: dict[str, str]


def build_filter_controls(app_state: AppState, arguments: dict[str, Any]) -> list[FilterControl]:
    """Return a control for every filter, filled in with `arguments`."""
    with app_state.workspace.begin_read() as db:
        selected_topics = [topics.get_topic(db, topic_id) for topic_id in arguments.get("topic", [])]
        stored_labels = {
            "source": {name: name for name in browsing.list_sources(db)},
            "pool": {name: name for name in app_state.workspace.settings.pools},
            "topic": {topic.id: topic.title for topic in selected_topics if topic},
        }
    return [
        FilterControl(
            field,
            arguments.get(name, []),
            stored_labels.get(name) or {choice: translate_term(choice) for choice in list_choices(field)},
        )
        for name, field in get_filter_fields().items()
    ]
