"""The moderation component: whether an item is served to readers or quarantined."""

from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from understanding.pipeline.component import Component, DisplayRow, TextFilter
from understanding.profile import ModerationStatus, Profile
from understanding.store import schema


class ModerationComponent(Component):
    """Fills `moderation`."""

    stage = "understanding.components.moderation.stage:Moderate"
    field = "moderation"
    filters = (
        TextFilter(
            "moderation",
            "The moderation status. Search and recommendations omit quarantined items unless this is set.",
            extract=lambda profile: [profile.moderation_status],
            choices=get_args(ModerationStatus),
            column=schema.profiles.c.moderation,
        ),
        TextFilter("moderation_reason", "A reason for the moderation status.", path="moderation.reasons"),
    )
    correction = "understanding.components.moderation.correction:parse_corrections"
    template = Path(__file__).with_name("panel.html")

    def format_rows(self, profile: Profile) -> Iterator[DisplayRow]:
        moderation = profile.moderation
        if moderation and (profile.is_quarantined or moderation.is_corrected):
            yield "moderation", f"{moderation.status}  ({', '.join([*moderation.reasons, moderation.source])})"
