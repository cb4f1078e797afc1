"""The timeliness component: how long an item stays worth recommending."""

from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import case

from understanding.pipeline.component import Component, DisplayRow, TaskReference, TextFilter, TimeFilter
from understanding.profile import TTL_CLASSES, Profile
from understanding.store import schema
from understanding.store.filter_fields import BOOLEAN_CHOICES
from understanding.store.visibility import NOW


class TimelinessComponent(Component):
    """Fills `timeliness`."""

    stage = "understanding.components.timeliness.stage:TimelinessStage"
    tasks = (TaskReference("timeliness", "understanding.learning.tasks.timeliness:TimelinessTask"),)
    field = "timeliness"
    filters = (
        TextFilter(
            "ttl_class",
            "How long the item stays current.",
            path="timeliness.ttl_class",
            choices=TTL_CLASSES,
            column=schema.profiles.c.ttl_class,
        ),
        TextFilter(
            "stale",
            "Whether the item has gone stale.",
            extract=lambda profile: [bool(profile.timeliness and profile.timeliness.stale)],
            choices=BOOLEAN_CHOICES,
            column=case((schema.profiles.c.stale_at <= NOW, "true"), else_="false"),
            true_clause=schema.profiles.c.stale_at <= NOW,
        ),
        TimeFilter(
            "stale_at",
            "The time at which the item goes stale.",
            path="timeliness.stale_at",
            column=schema.profiles.c.stale_at,
        ),
    )
    correction = "understanding.components.timeliness.correction:parse_corrections"
    template = Path(__file__).with_name("panel.html")

    def format_rows(self, profile: Profile) -> Iterator[DisplayRow]:
        if timeliness := profile.timeliness:
            text: str = timeliness.ttl_class
            if timeliness.stale_at:
                text += f", {'stale since' if timeliness.stale else 'until'} {timeliness.stale_at:%Y-%m-%d %H:%M %Z}"
            yield "timeliness", text
