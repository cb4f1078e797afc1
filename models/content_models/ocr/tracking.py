"""Read text in successive frames, and recognise a region again only if its pixels have changed."""

from dataclasses import dataclass

import cv2
import numpy as np

from content_models.ocr.geometry import Detector, Recogniser, crop_line, measure_box
from content_models.ocr.scripts import is_unread

MIN_FRAME_CHANGE = 10
"""Detection runs again if the mean difference of any 8×8 block exceeds this many grey levels."""
MIN_REUSE_SCORE = 0.9
MAX_CORNER_SHIFT = 0.4
"""How far a corner of a tracked line may move, as a fraction of the line's shorter side."""
MIN_STROKE_CORRELATION = 0.7


@dataclass(frozen=True)
class TrackedLine:
    """A recognised line of text. `corners` is [4, 2], clockwise from the top left."""

    text: str
    score: float
    corners: np.ndarray
    strokes: np.ndarray
    """The high-pass filtered crop at the time of recognition."""
    is_unread: bool


def _extract_strokes(crop: np.ndarray) -> np.ndarray:
    grey_crop = cv2.pyrDown(cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY)).astype(np.float32)
    return (grey_crop - cv2.blur(grey_crop, (5, 5)))[3:-3]


def _has_same_strokes(old_strokes: np.ndarray, new_strokes: np.ndarray) -> bool:
    """Correlate in windows of half a character, which detects one changed letter but ignores a moving background."""
    window = np.ones(old_strokes.shape[0] // 2)

    def sum_windows(values: np.ndarray) -> np.ndarray:
        return np.convolve(values.sum(axis=0), window, "same")

    products = sum_windows(old_strokes * new_strokes)
    old_energy = sum_windows(old_strokes**2)
    new_energy = sum_windows(new_strokes**2)
    smoothing = 0.1 * old_energy.mean() + 1  # makes the empty windows between words count as equal
    correlations = (products + smoothing) / np.sqrt((old_energy + smoothing) * (new_energy + smoothing))
    return bool(correlations.min() > MIN_STROKE_CORRELATION)


class TextTracker:
    """Run `detector` and `recogniser` on the frames of one video, reusing the results for unchanged regions."""

    def __init__(self, detector: Detector, recogniser: Recogniser) -> None:
        self._detector = detector
        self._recogniser = recogniser
        self._lines: list[TrackedLine] = []
        self._reference_frame: np.ndarray | None = None

    def read_frame(self, frame: np.ndarray) -> list[TrackedLine]:
        """Return the non-empty lines in the BGR `frame`, which must have the size of the previous frame."""
        grey_frame = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)
        if self._has_changed(grey_frame):
            self._lines = [self._read_line(frame, corners) for corners in self._detector(frame)]
            self._reference_frame = grey_frame
        return [line for line in self._lines if line.text]

    @property
    def has_unread_line(self) -> bool:
        """Whether the latest frame has a line that was detected and not recognised."""
        return any(line.is_unread for line in self._lines)

    def _has_changed(self, grey_frame: np.ndarray) -> bool:
        if self._reference_frame is None:
            return True
        block_differences = cv2.blur(cv2.absdiff(grey_frame, self._reference_frame), (8, 8))
        return bool(block_differences.max() > MIN_FRAME_CHANGE)

    def _read_line(self, frame: np.ndarray, corners: np.ndarray) -> TrackedLine:
        max_shift = MAX_CORNER_SHIFT * measure_box(corners).min()
        for line in self._lines:
            if line.score >= MIN_REUSE_SCORE and np.abs(line.corners - corners).max() < max_shift:
                if _has_same_strokes(line.strokes, _extract_strokes(crop_line(frame, line.corners))):
                    return line
                break
        crop = crop_line(frame, corners)
        text, score = self._recogniser(crop)
        return TrackedLine(text, score, corners, _extract_strokes(crop), is_unread(crop, text, score))
