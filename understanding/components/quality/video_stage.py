"""List a video's technical defects, from the shared scan."""

from content_models.vision.video_defects import has_black_bars, is_still_image, measure_edge_sharpness
from understanding.components.shots.stage import Shots
from understanding.pipeline.stage import Job
from understanding.profile import Record, VideoDefect
from understanding.video.decoder.messages import VideoMetadata
from understanding.video.scan import FrameBuffer, FrameStage

MIN_PIXEL_COUNT = 480 * 360
MIN_STILL_DURATION_S = 2
"""A shorter video may have had no time to move."""
MIN_EDGE_SHARPNESS = 0.45
"""See `measure_edge_sharpness`. It applies to frames of at most `MEASURED_FRAME_SIDE`."""
MEASURED_FRAME_SIDE = 640
MEASURED_FRAME_COUNT = 4


class VideoDefectsOutput(Record):
    """The profile's `quality.video_defects`."""

    defects: list[VideoDefect]


class VideoDefects(FrameStage[VideoDefectsOutput, FrameBuffer]):
    """Check each video for low resolution, blur, black bars and a still image. The `quality` stage publishes them."""

    name = "video_defects"
    needs = (Shots,)
    output = VideoDefectsOutput
    published = False

    def watcher(self) -> FrameBuffer:
        return FrameBuffer(MEASURED_FRAME_COUNT, MEASURED_FRAME_SIDE)

    def conclude(self, job: Job, observer: FrameBuffer, metadata: VideoMetadata) -> VideoDefectsOutput:
        sharpness = measure_edge_sharpness([sample.picture for sample in observer.samples])
        findings: dict[VideoDefect, bool] = {
            "low_resolution": metadata.width * metadata.height < MIN_PIXEL_COUNT,
            "blur": sharpness is not None and sharpness < MIN_EDGE_SHARPNESS,
            "black_bars": has_black_bars(metadata.thumbnails),
            "still_image": metadata.duration_s >= MIN_STILL_DURATION_S and is_still_image(metadata.thumbnails),
        }
        return VideoDefectsOutput(defects=[defect for defect, is_present in findings.items() if is_present])
