"""Run OCR on every sampled frame. The raw output is stored, so a change to `screen_text` needs no decoding."""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from content_models.pretrained import get_model_version
from content_models.runtime.cache import cache_loader
from understanding.components.shots.stage import Shots
from understanding.pipeline.stage import Job, Setup
from understanding.profile import Record
from understanding.video.decoder.messages import FrameSample, VideoMetadata
from understanding.video.scan import FrameStage

if TYPE_CHECKING:
    from content_models.ocr.geometry import Detector, Recogniser
    from content_models.ocr.tracking import TextTracker

DETECTION_TASK = "text-detection"
RECOGNITION_TASK = "text-recognition"
BLACK_LEVEL = 24
WHITE_LEVEL = 240
MIN_BLANK_FRACTION = 0.97
"""A blank frame has this fraction of black pixels, or of white ones. The rest leaves room for a watermark."""
_BLANK_TEST_STRIDE = 16


class TextDetection(NamedTuple):
    """A line of text in one frame. Its edges are fractions of the frame's width and height."""

    text: str
    score: float
    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def from_corners(
        cls, text: str, score: float, corners: np.ndarray, width: int, height: int, digits: int = 3
    ) -> Self:
        """Return the line whose `corners` [4, 2] are pixels of a `width` × `height` image, rounded to `digits`."""
        relative_corners = np.clip(corners / (width, height), 0, 1).round(digits)
        left, top = relative_corners.min(axis=0).tolist()
        right, bottom = relative_corners.max(axis=0).tolist()
        return cls(text, round(score, 2), left, top, right, bottom)

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def is_centred(self, tolerance: float) -> bool:
        """Return whether the left and right margins differ by less than `tolerance`."""
        return abs(self.left + self.right - 1) < tolerance


class FrameOcr(NamedTuple):
    """The lines of text in the frame at `time_s`."""

    time_s: float
    lines: list[TextDetection]


class OcrOutput(Record):
    """The OCR result of each sampled frame, in time order."""

    frames: list[FrameOcr]
    blank_indices: list[int] = []
    """The frames that are almost entirely black or white."""
    unread_indices: list[int] = []
    """The frames in which a line was detected and not recognised, as happens to a script that no recogniser knows."""


def _is_blank(picture: np.ndarray) -> bool:
    levels = picture[::_BLANK_TEST_STRIDE, ::_BLANK_TEST_STRIDE]
    return bool(max(np.mean(levels < BLACK_LEVEL), np.mean(levels > WHITE_LEVEL)) > MIN_BLANK_FRACTION)


class OcrObserver:
    """Read the text of each frame of one video with `tracker`."""

    def __init__(self, tracker: TextTracker) -> None:
        self._tracker = tracker
        self.output = OcrOutput(frames=[])

    def see(self, sample: FrameSample) -> None:
        import cv2

        height, width = sample.picture.shape[:2]
        lines = self._tracker.read_frame(cv2.cvtColor(sample.picture, cv2.COLOR_RGB2BGR))
        detections = [TextDetection.from_corners(line.text, line.score, line.corners, width, height) for line in lines]
        if _is_blank(sample.picture):
            self.output.blank_indices.append(len(self.output.frames))
        if self._tracker.has_unread_line:
            self.output.unread_indices.append(len(self.output.frames))
        self.output.frames.append(FrameOcr(round(sample.time_s, 3), detections))


class RawOcr(FrameStage[OcrOutput, OcrObserver]):
    """Detect and recognise the text in each sampled frame, with PP-OCR or with the team's trained models."""

    name = "ocr"
    version = 3
    needs = (Shots,)
    output = OcrOutput
    published = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # `watcher` needs the models, and may be called from several threads before `load`.
        self.get_models = cache_loader(self._load_models)

    def model(self) -> str:
        from content_models.ocr.ppocr import get_ocr_version

        detector_label = self.setup.get_model_label(DETECTION_TASK)
        recogniser_label = self.setup.get_model_label(RECOGNITION_TASK)
        settings = self.setup.settings
        script_versions = map(get_model_version, settings.ocr_recognisers)
        return " ".join([detector_label, recogniser_label, get_ocr_version(settings.ocr_weights), *script_versions])

    def _load_models(self) -> tuple[Detector, Recogniser]:
        from content_models.ocr.loading import load_detector, load_recogniser
        from content_models.ocr.scripts import MultiScriptRecogniser, load_script_recogniser

        weights = self.setup.settings.ocr_weights
        detector = load_detector(self.setup.models[DETECTION_TASK].directory, weights)
        recogniser = load_recogniser(self.setup.models[RECOGNITION_TASK].directory, weights)
        if names := self.setup.settings.ocr_recognisers:
            recogniser = MultiScriptRecogniser(recogniser, [load_script_recogniser(name) for name in names])
        return detector, recogniser

    def watcher(self) -> OcrObserver:
        from content_models.ocr.tracking import TextTracker

        return OcrObserver(TextTracker(*self.get_models()))

    def conclude(self, job: Job, observer: OcrObserver, metadata: VideoMetadata) -> OcrOutput:
        return observer.output
