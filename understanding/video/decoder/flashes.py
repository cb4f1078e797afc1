"""Remove flashes from a stream of thumbnails: frames that are briefly brighter, after which the picture returns."""

from typing import NamedTuple

import cv2
import numpy as np

BLACK_LUMA = 24
MAX_FLASH_DURATION_S = 0.5
MIN_FLASH_LUMA_RISE = 12
"""A flash raises the mean luma by this much."""
WASHED_OUT_LUMA_RISE = 60
"""A flash that raises the mean luma by this much may leave nothing of the picture."""
MIN_LUMA_CORRELATION = 0.6
"""Two thumbnails with this correlation show the same picture, whatever their brightness."""
NOISE_VARIANCE = 4
"""Added to the covariances, so that two plain frames are correlated."""


class Thumbnail(NamedTuple):
    """The YUV `planes` of the frame at `time_s`."""

    time_s: float
    planes: np.ndarray
    follows_flash: bool = False


def _is_same_picture(first: Thumbnail, second: Thumbnail) -> bool:
    """Correlate the lumas, without the pixels that are black in both: a letterbox is the same in every shot."""
    lumas = np.stack([first.planes[0].ravel(), second.planes[0].ravel()])
    lumas = lumas[:, lumas.max(axis=0) > BLACK_LUMA]
    if lumas.shape[1] < 2:
        return True
    covariances = np.cov(lumas) + NOISE_VARIANCE
    return bool(covariances[0, 1] > MIN_LUMA_CORRELATION * np.sqrt(covariances[0, 0] * covariances[1, 1]))


def _has_returned(previous: Thumbnail, current: Thumbnail) -> bool:
    colour_changes = current.planes.mean(axis=(1, 2)) - previous.planes.mean(axis=(1, 2))
    return np.abs(colour_changes).max() <= MIN_FLASH_LUMA_RISE and _is_same_picture(previous, current)


def _may_be_flash(previous: Thumbnail, current: Thumbnail) -> bool:
    luma_rise = cv2.mean(current.planes[0])[0] - cv2.mean(previous.planes[0])[0]
    return luma_rise > WASHED_OUT_LUMA_RISE or (luma_rise > MIN_FLASH_LUMA_RISE and _is_same_picture(previous, current))


class FlashFilter:
    """Delay the thumbnails that may be a flash, and drop them if they are."""

    def __init__(self) -> None:
        self._previous: Thumbnail | None = None
        self._delayed: list[Thumbnail] = []

    def add_thumbnail(self, thumbnail: Thumbnail) -> list[Thumbnail]:
        """Add the next thumbnail, and return those that are now known not to be a flash, in order."""
        if self._previous:
            if _may_be_flash(self._previous, thumbnail):
                if not self._delayed or thumbnail.time_s - self._delayed[0].time_s < MAX_FLASH_DURATION_S:
                    self._delayed.append(thumbnail)
                    return []
            elif self._delayed and _has_returned(self._previous, thumbnail):
                self._delayed = []
                thumbnail = thumbnail._replace(follows_flash=True)
        self._previous = thumbnail
        return [*self.flush_thumbnails(), thumbnail]

    def flush_thumbnails(self) -> list[Thumbnail]:
        """Remove and return the delayed thumbnails."""
        thumbnails = self._delayed
        self._delayed = []
        return thumbnails
