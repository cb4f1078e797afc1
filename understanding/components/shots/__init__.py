"""The shots component: a video's duration, size and cuts."""

from collections.abc import Iterator

from understanding.pipeline.component import Component, DisplayRow
from understanding.profile import Profile


class ShotsComponent(Component):
    """Creates the profile's `video`, to which the other video components add."""

    stage = "understanding.components.shots.stage:Shots"
    field = "video"

    def format_rows(self, profile: Profile) -> Iterator[DisplayRow]:
        if video := profile.video:
            yield "video", f"{video.duration_s:.1f} s, {video.width}×{video.height}, shots: {len(video.shots)}"
            for note in video.notes:
                yield "note", note
