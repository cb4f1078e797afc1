"""The quality component: scores for unwanted content, contact details, and a video's technical defects."""

from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from understanding.pipeline.component import Component, DisplayRow, TaskReference, TextFilter
from understanding.profile import QUALITY_FLAG_SCORE, QUALITY_LABELS, Profile, VideoDefect

NO_FLAG = "none"


def _list_flags(profile: Profile) -> list[str]:
    """Return every value that the `quality_flag` filter matches."""
    quality = profile.quality
    if not quality:
        return []
    flags: list[str] = [*quality.flagged_labels, *quality.video_defects]
    if quality.contact_details:
        flags.append("contact_details")
    return flags or [NO_FLAG]


class VideoDefectsComponent(Component):
    """Checks a video during the scan, for `QualityComponent`."""

    stage = "understanding.components.quality.video_stage:VideoDefects"


class QualityComponent(Component):
    """Fills `quality`."""

    stage = "understanding.components.quality.stage:Quality"
    tasks = (TaskReference("quality", "understanding.learning.tasks.quality:QualityTask"),)
    field = "quality"
    filters = (
        TextFilter(
            "quality_flag",
            f"A quality score of at least {QUALITY_FLAG_SCORE}, a video's defect, contact_details, or {NO_FLAG}.",
            extract=_list_flags,
            choices=(*QUALITY_LABELS, *get_args(VideoDefect), "contact_details", NO_FLAG),
        ),
    )
    correction = "understanding.components.quality.correction:parse_corrections"
    template = Path(__file__).with_name("panel.html")

    def format_rows(self, profile: Profile) -> Iterator[DisplayRow]:
        if quality := profile.quality:
            scores = [f"{label} {quality.scores[label]:.2f}" for label in quality.flagged_labels]
            yield "quality", ", ".join([*scores, *quality.video_defects])
            yield "contacts", ", ".join(f"{detail.type} {detail.value}".strip() for detail in quality.contact_details)
