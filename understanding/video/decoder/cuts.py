"""Detect cuts by second differences: compare a frame's fraction of changed pixels with that of its neighbours."""

from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from understanding.video.decoder.flashes import BLACK_LUMA, FlashFilter, Thumbnail

THUMBNAIL_SIDE = 48
MIN_PIXEL_CHANGE = 30
"""A pixel has changed if its luma difference plus twice its chroma differences exceeds this."""
CUT_THRESHOLD = 0.16
"""At a cut, the fraction of changed pixels exceeds the baseline of the neighbouring frames by this much."""
MIN_BASELINE_RATIO = 1.8
"""It also exceeds this multiple of the baseline."""
MIN_LASTING_FRACTION = 0.6
"""This fraction of the change persists between the frames before and after a cut. After a glitch, it does not."""
NEIGHBOUR_RADIUS = 3
"""The number of frames on each side that give the baseline."""
MIN_SHOT_DURATION_S = 0.3
MIN_FRAME_INTERVAL_S = 1 / 60


class _RecentFrame(NamedTuple):
    time_s: float
    planes: np.ndarray
    changed_fraction: float


class _FrameDifference(NamedTuple):
    changed_fraction: float
    mean_luma_change: float


class CutDetector:
    """Detect hard cuts and fades through black in a stream of thumbnails."""

    def __init__(self) -> None:
        self.cuts: list[float] = []
        """The times of the cuts so far. A cut is confirmed `NEIGHBOUR_RADIUS` frames after it."""
        self.motion = 0.0
        """A moving average of the luma change per second, as a fraction of the full range, from 0 to 1."""
        self._recent_frames: deque[_RecentFrame] = deque(maxlen=2 * NEIGHBOUR_RADIUS + 2)
        self._flash_filter = FlashFilter()

    def add_frame(self, time_s: float, planes: np.ndarray) -> None:
        """Add the next frame. `planes` is YUV uint8 [3, THUMBNAIL_SIDE, THUMBNAIL_SIDE]."""
        for thumbnail in self._flash_filter.add_thumbnail(Thumbnail(time_s, planes)):
            self._add_thumbnail(thumbnail)

    def _add_thumbnail(self, thumbnail: Thumbnail) -> None:
        time_s, planes, follows_flash = thumbnail
        changed_fraction = 0.0
        if self._recent_frames and not follows_flash:
            previous = self._recent_frames[-1]
            changed_fraction, mean_luma_change = _compute_difference(previous.planes, planes)
            interval_s = max(time_s - previous.time_s, MIN_FRAME_INTERVAL_S)
            self.motion = (self.motion + min(1.0, mean_luma_change / 255 / interval_s)) / 2
            # A fade has no sudden change, but it passes through black. The opening fade-in is not a cut.
            leaves_black = previous.planes[0].max() < BLACK_LUMA <= planes[0].max()
            if leaves_black and self._recent_frames[0].time_s > 0:
                self._record_cut(time_s)
        self._recent_frames.append(_RecentFrame(time_s, planes, changed_fraction))
        self._check_frame(len(self._recent_frames) - 1 - NEIGHBOUR_RADIUS)

    def finish_cuts(self, duration_s: float) -> list[float]:
        """Check the last frames, and return the times of all cuts except one just before `duration_s`."""
        for thumbnail in self._flash_filter.flush_thumbnails():
            self._add_thumbnail(thumbnail)
        for index in range(len(self._recent_frames) - NEIGHBOUR_RADIUS, len(self._recent_frames)):
            self._check_frame(index)
        return sorted(cut_s for cut_s in self.cuts if cut_s < duration_s - MIN_SHOT_DURATION_S / 2)

    def _check_frame(self, index: int) -> None:
        """Record a cut if `_recent_frames[index]` starts a shot."""
        if index < 1 or self._recent_frames[index].changed_fraction < CUT_THRESHOLD:
            return
        frames = list(self._recent_frames)
        change = frames[index].changed_fraction
        neighbours = frames[max(0, index - NEIGHBOUR_RADIUS) : index] + frames[index + 1 : index + 1 + NEIGHBOUR_RADIUS]
        neighbour_changes = sorted(frame.changed_fraction for frame in neighbours)
        # The second largest, since another cut may be near. Footage with repeated frames has several large changes.
        baseline = neighbour_changes[-2] if len(neighbour_changes) > 1 else 0
        lasting_change = min(
            _compute_difference(earlier.planes, later.planes).changed_fraction
            for earlier in frames[max(0, index - 2) : index]
            for later in frames[index : index + 3]
        )
        exceeds_baseline = change - baseline > CUT_THRESHOLD and change > MIN_BASELINE_RATIO * baseline
        if exceeds_baseline and lasting_change > MIN_LASTING_FRACTION * change:
            self._record_cut(frames[index].time_s)

    def _record_cut(self, time_s: float) -> None:
        if all(abs(time_s - boundary_s) >= MIN_SHOT_DURATION_S for boundary_s in [0, *self.cuts[-2:]]):
            self.cuts.append(time_s)


def _compute_difference(first_planes: np.ndarray, second_planes: np.ndarray) -> _FrameDifference:
    """Compare two thumbnails, relative to the pixels that are not black in both, or to a third of all if more."""
    differences = cv2.absdiff(first_planes.reshape(-1, THUMBNAIL_SIDE), second_planes.reshape(-1, THUMBNAIL_SIDE))
    luma, blue_chroma, red_chroma = differences.reshape(3, -1).astype(np.int16)
    nonblack_count = int(np.count_nonzero(np.maximum(first_planes[0], second_planes[0]) > BLACK_LUMA))
    pixel_count = max(nonblack_count, THUMBNAIL_SIDE**2 // 3)
    changed_count = int(np.count_nonzero(luma + 2 * (blue_chroma + red_chroma) > MIN_PIXEL_CHANGE))
    return _FrameDifference(changed_count / pixel_count, float(luma.sum()) / pixel_count)
