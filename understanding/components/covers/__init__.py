"""The covers component: an item's ranked cover images, and a video's animated preview."""

from collections.abc import Iterator
from pathlib import Path

from understanding.pipeline.component import Component, DisplayRow, TaskReference
from understanding.profile import Profile


class CoversComponent(Component):
    """Fills `covers`, `video.covers` and `video.gif`."""

    stage = "understanding.components.covers.stage:Covers"
    tasks = (TaskReference("aesthetics", "understanding.learning.tasks.photos:AestheticsTask"),)
    field = "covers"
    correction = "understanding.components.covers.correction:parse_corrections"
    template = Path(__file__).with_name("panel.html")
    template_region = "main"

    def format_rows(self, profile: Profile) -> Iterator[DisplayRow]:
        for cover in profile.covers:
            origin = "a picture" if cover.time_s is None else f"at {cover.time_s:.1f} s"
            yield "cover", f"{cover.uri}  ({'supplied' if cover.uri == profile.cover else origin})"
        if profile.video:
            yield "gif", profile.video.gif or ""
