"""Compute the signature by which a video is compared with its possible duplicates."""

import math

import numpy as np

from understanding.components.frames.stage import Frames, get_content_thumbnails
from understanding.components.legibility import measure_illegibility
from understanding.components.ocr.stage import RawOcr
from understanding.components.screen_text.stage import ScreenText
from understanding.pipeline.arrays import StoredBytes
from understanding.pipeline.stage import Job
from understanding.profile import Record
from understanding.video.decoder.messages import VideoMetadata
from understanding.video.scan import FrameStage, NullFrameObserver

MAX_SCREEN_TEXT_LENGTH = 500
MAX_USEFUL_FRAME_RATE = 60


class VisualSignature(Record):
    """The thumbnails and the text of a video or a picture."""

    pictures: StoredBytes
    """The flattened `thumbnails`. Empty if there is nothing to see."""
    view_count: int = 1
    words: str
    """The visible text. It distinguishes two images whose text is illegible in the thumbnails."""

    @property
    def thumbnails(self) -> np.ndarray:
        """Grey uint8 [views, steps, SIGNATURE_SIZE, SIGNATURE_SIZE]; see `compute_signature`."""
        from content_models.vision.video_signature import SIGNATURE_SIZE

        return self.pictures.reshape(self.view_count, -1, SIGNATURE_SIZE, SIGNATURE_SIZE)


class VideoSignature(VisualSignature):
    """A video's signature, and the measures that rank it among its duplicates."""

    merit: float
    """The quality score; see `_compute_quality_score`."""
    density: float
    """The bytes per second of the video stream."""


def _compute_quality_score(
    metadata: VideoMetadata, content_end_s: float, content_fraction: float, illegibility: float, *, has_watermark: bool
) -> float:
    """Score a video higher for duration, resolution, frame rate and colour.

    It is lower for margins, illegible text or a watermark.
    `content_fraction` is the fraction of the frame's area that is inside any bars or blurred background.
    """
    return (
        2 * math.log(content_end_s + 1)
        + 0.25 * math.log(metadata.width * metadata.height * content_fraction)
        + 0.2 * math.log(min(metadata.frame_rate, MAX_USEFUL_FRAME_RATE))
        + 0.15 * content_fraction
        + (0.8 if metadata.has_colour else 0)
        - 1.2 * illegibility
        - (0.15 if has_watermark else 0)
    )


class Film(FrameStage[VideoSignature, NullFrameObserver]):
    """Build each video's signature from the thumbnails that the scan collects, up to any end card."""

    name = "film"
    version = 2
    needs = (Frames,)
    uses = (RawOcr, ScreenText)
    output = VideoSignature
    published = False

    def watcher(self) -> NullFrameObserver:
        return NullFrameObserver()

    def conclude(self, job: Job, observer: NullFrameObserver, metadata: VideoMetadata) -> VideoSignature:
        from content_models.vision.content_region import find_content_region
        from content_models.vision.video_signature import compute_signature

        content_end_s = job[Frames].content_end_s
        frames = get_content_thumbnails(metadata, content_end_s)
        content_region = find_content_region(frames)
        content_fraction = frames[0][content_region].size / frames[0].size
        thumbnails = compute_signature(frames, content_region)

        screen_text = job.get(ScreenText)
        overlay_texts = [line.text for line in screen_text.ocr.lines if line.role != "scene"] if screen_text else []
        has_watermark = bool(screen_text and screen_text.watermark)
        illegibility = measure_illegibility(job.get(RawOcr))
        return VideoSignature(
            pictures=thumbnails,
            view_count=len(thumbnails),
            words=" ".join(overlay_texts)[:MAX_SCREEN_TEXT_LENGTH],
            merit=_compute_quality_score(
                metadata, content_end_s, content_fraction, illegibility, has_watermark=has_watermark
            ),
            density=round(metadata.byte_count / metadata.duration_s),
        )
