"""The requests and replies that pass between a worker and its decoder process."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

MAX_DECODER_THREADS = 8
PIXELS_PER_THREAD = 1_000_000


class CoreBudget(NamedTuple):
    """The CPU cores of one decoder, and those of the whole worker."""

    allocated: int
    total: int

    def compute_thread_count(self, pixel_count: int) -> int:
        """Return the number of FFmpeg threads for frames of `pixel_count` pixels.

        Threading costs about a sixth more CPU time, so only a high-resolution video gets more than `allocated`.
        """
        return min(MAX_DECODER_THREADS, self.total, max(self.allocated, pixel_count // PIXELS_PER_THREAD))


class ScanRequest(NamedTuple):
    """Request a `FrameSample` for each sampled frame, and then the `VideoMetadata`."""

    path: Path


class WatermarkRegion(NamedTuple):
    """The interval and box of a watermark. The edges are fractions of the frame's width and height."""

    start_s: float
    end_s: float
    left: float
    top: float
    right: float
    bottom: float


class RenderRequest(NamedTuple):
    """Request `RenderedCovers`: the frames at `cover_times`, and a GIF around the first of those."""

    path: Path
    cover_times: list[float]
    content_end_s: float
    """The GIF ends by this time."""
    watermark_regions: Sequence[WatermarkRegion] = ()
    """The regions to inpaint."""


class AudioRequest(NamedTuple):
    """Request the audio of a video or of an audio file, as `AudioChunk` replies that are followed by None."""

    path: Path
    chunk_duration_s: float
    until_s: float
    """No chunk starts after this time."""


class EmbeddedTextRequest(NamedTuple):
    """Request the `EmbeddedText` of a video. No frame is decoded."""

    path: Path
    needs_cues: bool


type Request = ScanRequest | RenderRequest | AudioRequest | EmbeddedTextRequest


class SubtitleCue(NamedTuple):
    """One event of a subtitle track or file."""

    start_s: float
    end_s: float
    markup: str
    """The text with ASS override tags, to which FFmpeg and pysubs2 convert every format."""


class EmbeddedText(NamedTuple):
    """The title in a container's metadata, and the cues of its main subtitle track."""

    title: bytes
    """Older containers do not say what its encoding is."""
    cues: list[SubtitleCue]


class AudioChunk(NamedTuple):
    """Consecutive audio samples."""

    start_s: float
    """Relative to the start of the video stream, if there is one."""
    samples: np.ndarray
    """Mono float32 at 16 kHz."""


class FrameSample(NamedTuple):
    """A frame that the scan sampled."""

    time_s: float
    picture: np.ndarray
    """RGB uint8 [height, width, 3], as a player displays it."""
    motion: float
    """See `CutDetector.motion`."""


class VideoMetadata(NamedTuple):
    """What is known about a video at the end of its scan. `width` and `height` are the display size."""

    duration_s: float
    width: int
    height: int
    cuts: list[float]
    """The times of the shot boundaries, in seconds."""
    frame_rate: float
    byte_count: int
    """The size of the video stream."""
    has_colour: bool
    thumbnails: np.ndarray
    """Grey uint8 [steps, side, side] in display orientation, at `SIGNATURE_FPS`."""


class RenderedCovers(NamedTuple):
    """A JPEG for each requested time, and the GIF."""

    covers: list[bytes]
    gif: bytes
