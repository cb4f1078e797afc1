"""The subtitles component: a video's subtitle file or track, and the title in its container."""

from collections.abc import Iterator
from pathlib import Path

from understanding.pipeline.component import Component, DisplayRow
from understanding.profile import Profile
from understanding.video.subtitles import format_excerpt


class SubtitlesComponent(Component):
    """Fills `video.subtitles` and `video.embedded_title`."""

    stage = "understanding.components.subtitles.stage:Subtitles"
    field = "video.subtitles"
    supplies_text = True
    template = Path(__file__).with_name("panel.html")
    template_region = "main"

    def format_rows(self, profile: Profile) -> Iterator[DisplayRow]:
        if video := profile.video:
            yield "embedded title", video.embedded_title or ""
            yield "subtitles", format_excerpt(video.subtitles)
