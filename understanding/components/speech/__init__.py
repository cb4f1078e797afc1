"""The speech component: a video's transcript."""

from collections.abc import Iterator

from understanding.pipeline.component import Component, DisplayRow
from understanding.profile import Profile
from understanding.video.subtitles import format_excerpt


class SpeechComponent(Component):
    """Fills `video.speech`."""

    stage = "understanding.components.speech.stage:Speech"
    field = "video.speech"
    supplies_text = True

    def format_rows(self, profile: Profile) -> Iterator[DisplayRow]:
        if profile.video and profile.video.speech:
            yield "speech", format_excerpt(profile.video.speech)
