"""Link the OCR detections of consecutive frames into tracks, one for each line of text."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from rapidfuzz import fuzz

from understanding.components.ocr.stage import FrameOcr, TextDetection
from understanding.components.screen_text.watermark import normalise_ocr_text

MIN_DETECTION_SCORE = 0.75
CERTAIN_SCORE = 0.95
"""OCR is almost always right at this score."""
MIN_TRACK_SIMILARITY = 75
"""The `TextTrack.compute_similarity` at which a detection continues a track."""
MAX_FRAME_STEP = 2
"""A track continues at most this many frames later, so OCR may miss its line in one frame."""
MAX_VERTICAL_DRIFT = 0.3
"""The vertical movement of overlaid text, relative to its height."""


@dataclass(eq=False)
class TextTrack:
    """One line of text through the frames that show it."""

    frame_indices: list[int] = field(default_factory=list)
    detections: list[TextDetection] = field(default_factory=list)

    @property
    def text(self) -> str:
        """The reading with the highest total score, in its most frequent spelling.

        Of ASCII spellings, the one with most spaces is preferred, because OCR drops more spaces than it adds.
        """
        votes: Counter[str] = Counter()
        for detection in self.detections:
            votes[normalise_ocr_text(detection.text)] += round(100 * detection.score)
        [(best_text, _)] = votes.most_common(1)
        spellings = [detection.text for detection in self.detections if normalise_ocr_text(detection.text) == best_text]

        def rank_spelling(spelling: str) -> tuple[int, int]:
            space_count = spelling.count(" ") if spelling.isascii() else 0
            return space_count, spellings.count(spelling)

        return max(spellings, key=rank_spelling)

    @property
    def box(self) -> TextDetection:
        """The median score and edges of the detections, with no text."""
        _, *numeric_columns = zip(*self.detections, strict=True)
        return TextDetection("", *(median(column) for column in numeric_columns))

    @property
    def best_score(self) -> float:
        return max(detection.score for detection in self.detections)

    @property
    def may_be_overlaid(self) -> bool:
        """Whether it is stationary and not a single ASCII word, as most signs and logos are."""
        box = self.box
        text = self.text
        is_stationary = all(abs(line.top - box.top) < MAX_VERTICAL_DRIFT * box.height for line in self.detections)
        return is_stationary and not (text.isascii() and " " not in text)

    def get_interval(self, boundaries_s: Sequence[float]) -> tuple[float, float]:
        """Return the start and end time, where frame `i` lasts from `boundaries_s[i]` to `boundaries_s[i + 1]`."""
        return boundaries_s[self.frame_indices[0]], boundaries_s[self.frame_indices[-1] + 1]

    def compute_similarity(self, detection: TextDetection) -> float:
        """Compare `detection` with the latest one: their text ratio in percent, less their vertical distance."""
        latest = self.detections[-1]
        latest_text = normalise_ocr_text(latest.text)
        new_text = normalise_ocr_text(detection.text)
        if re.findall(r"\d+", latest_text) != re.findall(r"\d+", new_text):
            return 0  # "Step 1" and "Step 2" are different captions
        return fuzz.ratio(latest_text, new_text) - 100 * abs(latest.top - detection.top)


def build_tracks(frames: Sequence[FrameOcr]) -> list[TextTrack]:
    """Assign each confident detection in `frames` greedily to the most similar active track, or to a new one."""
    tracks: list[TextTrack] = []
    active_tracks: list[TextTrack] = []
    for frame_index, frame in enumerate(frames):
        active_tracks = [track for track in active_tracks if frame_index - track.frame_indices[-1] <= MAX_FRAME_STEP]
        for detection in frame.lines:
            if detection.score < MIN_DETECTION_SCORE:
                continue
            unmatched_tracks = [track for track in active_tracks if track.frame_indices[-1] < frame_index]
            best_track = max(unmatched_tracks, key=lambda track: track.compute_similarity(detection), default=None)
            if best_track is None or best_track.compute_similarity(detection) < MIN_TRACK_SIMILARITY:
                best_track = TextTrack()
                tracks.append(best_track)
                active_tracks.append(best_track)
            best_track.frame_indices.append(frame_index)
            best_track.detections.append(detection)
    return tracks
