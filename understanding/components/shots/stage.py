"""Record a video's duration, its display size and its shots."""

from itertools import pairwise

from understanding.pipeline.stage import Job
from understanding.profile import Profile, Shot, Video
from understanding.video.decoder.messages import VideoMetadata
from understanding.video.scan import FrameStage, NullFrameObserver


class Shots(FrameStage[Video, NullFrameObserver]):
    """Split each video at the cuts that the scan detects. The output is the profile's `video`."""

    name = "shots"
    version = 2
    output = Video

    def watcher(self) -> NullFrameObserver:
        return NullFrameObserver()

    def conclude(self, job: Job, observer: NullFrameObserver, metadata: VideoMetadata) -> Video:
        boundaries_s = [round(time_s, 3) for time_s in (0, *metadata.cuts, metadata.duration_s)]
        shots = [Shot(start_s=start_s, end_s=end_s) for start_s, end_s in pairwise(boundaries_s)]
        return Video(duration_s=boundaries_s[-1], width=metadata.width, height=metadata.height, shots=shots)

    def publish(self, output: Video, profile: Profile) -> None:
        profile.video = output
