"""Retain the sampled frames of the latest scan, so that a cover is rendered without decoding from its keyframe."""

from pathlib import Path

import av

MAX_CACHE_BYTES = 64 * 2**20
"""This holds 48 frames of 720p. A frame that does not fit is decoded again if it becomes a cover."""


class FrameCache:
    """Decoded frames of one video, by their time rounded to milliseconds, as a `RenderRequest` has it."""

    def __init__(self) -> None:
        self.reset_cache(None)

    def reset_cache(self, path: Path | None) -> None:
        """Drop all frames. Those that are added next belong to the video at `path`."""
        self._path = path
        self._frames_by_time: dict[float, av.VideoFrame] = {}
        self._byte_count = 0

    def add_frame(self, time_s: float, frame: av.VideoFrame) -> None:
        """Retain `frame`, unless that would exceed `MAX_CACHE_BYTES`."""
        self._byte_count += sum(plane.buffer_size for plane in frame.planes)
        if self._byte_count <= MAX_CACHE_BYTES:
            self._frames_by_time[round(time_s, 3)] = frame

    def pop_frames(self, path: Path) -> dict[float, av.VideoFrame]:
        """Empty the cache, and return its frames if they belong to the video at `path`."""
        frames_by_time = self._frames_by_time if path == self._path else {}
        self.reset_cache(None)
        return frames_by_time
