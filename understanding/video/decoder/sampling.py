"""Decode a video once: detect its cuts, and sample frames from every shot. The samples are the same for all stages."""

from collections.abc import Iterator

import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from understanding.errors import ItemError
from understanding.video.decoder.cuts import THUMBNAIL_SIDE, CutDetector
from understanding.video.decoder.display import DisplayTransform, scale_planes
from understanding.video.decoder.frame_cache import FrameCache
from understanding.video.decoder.messages import FrameSample, VideoMetadata
from understanding.video.decoder.reader import VideoReader
from understanding.video.decoder.thumbnails import ThumbnailRecorder

SAMPLE_MAX_SIDE = 1280
MAX_INTERVAL_S = 1.0
MIN_INTERVAL_S = 0.2
MIN_SAMPLE_COUNT = 3
"""The interval is shortened so that a short video has this many samples."""
CUT_DELAY_S = 0.2
"""The earliest time after a cut at which the new shot is sampled."""
NEW_SHOT_INTERVAL_FRACTION = 0.6
"""The first sample of a shot follows the previous sample after this fraction of the interval."""
EDGE_GAP_FRACTION = 0.7
"""The video is sampled as if the previous sample were this fraction of an interval before its start, and its last
frame is sampled if the gap before it is longer than this fraction."""
TIME_TOLERANCE_S = 0.01


def scan_video(reader: VideoReader, frame_cache: FrameCache) -> Iterator[FrameSample | VideoMetadata]:
    """Yield a sample about every `MAX_INTERVAL_S` and soon after each cut, and finally the metadata.

    The frame of each sample is added to `frame_cache`.
    """
    cut_detector = CutDetector()
    recorder = ThumbnailRecorder()
    reformatter = VideoReformatter()
    interval_s = MAX_INTERVAL_S
    if reader.declared_duration_s:
        interval_s = min(MAX_INTERVAL_S, max(reader.declared_duration_s / MIN_SAMPLE_COUNT, MIN_INTERVAL_S))
    last_sample_s = -interval_s * EDGE_GAP_FRACTION
    transform = None
    frame = None
    time_s = 0.0
    for time_s, frame in reader.decode_frames():
        transform = transform or DisplayTransform(frame, reader.stream.sample_aspect_ratio)
        planes = scale_planes(
            reformatter, frame, (2 * THUMBNAIL_SIDE, 2 * THUMBNAIL_SIDE), "yuv444p", "POINT"
        ).to_ndarray()
        cut_detector.add_frame(time_s, _halve_planes(planes))
        recorder.add_frame(time_s, planes)
        is_new_shot = bool(cut_detector.cuts) and last_sample_s < cut_detector.cuts[-1] <= time_s - CUT_DELAY_S
        min_gap_s = interval_s * NEW_SHOT_INTERVAL_FRACTION if is_new_shot else interval_s - TIME_TOLERANCE_S
        if time_s - last_sample_s >= min_gap_s:
            last_sample_s = time_s
            frame_cache.add_frame(time_s, frame)
            yield FrameSample(time_s, transform.convert_frame(frame, SAMPLE_MAX_SIDE), cut_detector.motion)

    if transform is None or frame is None:
        raise ItemError("the video is damaged: none of its frames can be decoded")
    _check_integrity(reader)
    if last_sample_s < 0 or time_s - last_sample_s > interval_s * EDGE_GAP_FRACTION:
        frame_cache.add_frame(time_s, frame)
        yield FrameSample(time_s, transform.convert_frame(frame, SAMPLE_MAX_SIDE), cut_detector.motion)
    thumbnails = [transform.orient_image(thumbnail) for thumbnail in recorder.finish_thumbnails(reader.end_s)]
    yield VideoMetadata(
        duration_s=reader.end_s,
        width=transform.width,
        height=transform.height,
        cuts=cut_detector.finish_cuts(reader.end_s),
        frame_rate=reader.packet_count / reader.end_s,
        byte_count=reader.byte_count,
        has_colour=recorder.has_colour,
        thumbnails=np.stack(thumbnails),
    )


def _halve_planes(planes: np.ndarray) -> np.ndarray:
    """Average `planes` [3, 2 * THUMBNAIL_SIDE, 2 * THUMBNAIL_SIDE] down to half their side."""
    stacked_planes = planes.reshape(-1, 2 * THUMBNAIL_SIDE)
    halved_planes = cv2.resize(stacked_planes, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return np.reshape(halved_planes, (3, THUMBNAIL_SIDE, THUMBNAIL_SIDE))


def _check_integrity(reader: VideoReader) -> None:
    """Raise ItemError if the video ended well before its declared duration, or most of its packets were damaged."""
    if not reader.allows_timestamp_jumps and reader.end_s < 0.9 * reader.declared_duration_s - 1:
        raise ItemError(
            f"the video is truncated: it ends at {reader.end_s:.1f} s, "
            f"but its declared duration is {reader.declared_duration_s:.1f} s"
        )
    if reader.damaged_packet_count > reader.packet_count / 2:
        raise ItemError(
            f"the video is damaged: {reader.damaged_packet_count} of its {reader.packet_count} frames cannot be decoded"
        )
