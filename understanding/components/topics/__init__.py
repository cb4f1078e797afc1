"""The topics component: the topics and tag clusters that an item belongs to."""

from collections.abc import Collection, Iterator
from pathlib import Path

from sqlalchemy import Connection

from understanding.pipeline.component import Component, DisplayRow, TextFilter
from understanding.profile import Profile
from understanding.store import schema, topics


class TopicsComponent(Component):
    """Has no stage. `understanding.knowledge` computes `topics` and `clusters` from the whole catalogue."""

    field = "topics"
    filters = (
        TextFilter(
            "topic",
            "The id of a topic or a tag cluster.",
            extract=lambda profile: [membership.id for membership in profile.topics + profile.clusters],
            column=schema.memberships.c.topic_id,
        ),
    )
    template = Path(__file__).with_name("panel.html")

    def remove_relations(self, db: Connection, item_ids: Collection[str]) -> None:
        topics.remove_headlines(db, item_ids)

    def format_rows(self, profile: Profile) -> Iterator[DisplayRow]:
        yield "topics", "; ".join(membership.title for membership in profile.topics + profile.clusters)
