"""Select the key frames of a video by clustering, and embed them with SigLIP for every stage that reads frames."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from content_models.pretrained import get_model_version
from content_models.vectors import l2_normalize
from content_models.vision.frame_clustering import cluster_frames
from content_models.vision.image_text import siglip
from content_models.vision.quality import ImageQuality, measure_quality
from understanding.components.ocr.stage import RawOcr, TextDetection
from understanding.components.screen_text.stage import ScreenText, ScreenTextOutput
from understanding.components.shots.stage import Shots
from understanding.pipeline.arrays import StoredVector
from understanding.pipeline.stage import Job
from understanding.profile import Record
from understanding.video.decoder.messages import FrameSample, VideoMetadata
from understanding.video.scan import FrameBuffer, FrameStage

BUFFER_SIZE = 96
BUFFER_MAX_SIDE = 480
MAX_KEY_FRAMES = 8
MIN_COVER_CANDIDATES = 3
"""A video with fewer key frames gets spare frames, up to this number in all."""
MIN_SPARE_DISTANCE = 0.0005
"""The squared layout distance of a spare frame from the frames that are already selected."""
MIN_SPARE_QUALITY = 0.6
"""Relative to the best frame."""
LAYOUT_SIDE = 8
"""Frames are clustered as RGB thumbnails of this side."""
SAME_SCENE_VARIANCE = 0.004
"""The mean squared distance to the cluster centres, with values from 0 to 1, at which frames show the same scene."""
REFERENCE_PERCENTILE = 80
"""The percentile of a video's quality measures that its frames are scored against."""
FACE_DETECTION_PIXELS = 400 * 225
"""Faces are detected at this image area: one that is too small to detect there is too small for a cover."""
TEXT_MASK_MARGIN = 3
"""In pixels."""
BLACK_LEVEL = 20
"""The highest grey level of a black bar."""


class KeyFrame(Record):
    """The best frame of one cluster of a video's frames."""

    time_s: float
    share: float
    """The fraction of the video's frames that are in its cluster."""
    quality: float
    """See `compute_relative_quality`."""
    face: float = 0
    """The prominence of its main face, which is not identified."""
    vector: StoredVector
    """Its SigLIP embedding."""


class FramesOutput(Record):
    """A video's key frames, in time order."""

    frames: list[KeyFrame]
    spare_frames: list[KeyFrame] = []
    """Further moments of a video with few scenes. They are only cover candidates."""
    content_end_s: float
    """The time at which any end card starts, or else the duration."""
    usual: ImageQuality = ImageQuality(0, 0, 0, 0)
    """The reference quality: each measure at `REFERENCE_PERCENTILE` of the video's frames."""
    blank: bool
    """Whether the video shows nothing but black or one flat colour."""

    @property
    def vector(self) -> np.ndarray:
        """The embedding of the whole video: the normalised mean of the key frames', weighted by `share`."""
        return l2_normalize(np.sum([frame.share * frame.vector for frame in self.frames], axis=0))

    @property
    def frame_vectors(self) -> np.ndarray:
        """The embeddings of the key frames, [frames, width]."""
        return np.array([frame.vector for frame in self.frames])

    def average_over_frames(self, values: np.ndarray) -> np.ndarray:
        """Average `values` [frames, ...] over the key frames.

        The weight is the square root of `share`, because a key frame may be unlike the rest of a large cluster.
        """
        return np.average(values, axis=0, weights=np.sqrt([frame.share for frame in self.frames]))


class _CandidateFrame(NamedTuple):
    sample: FrameSample
    text_mask: np.ndarray
    quality: ImageQuality


def compute_relative_quality(
    measures: np.ndarray, motion: np.ndarray | float, reference: ImageQuality, max_ratio: float = 1
) -> np.ndarray:
    """Score frames higher for little `motion`, and for sharpness, brightness, contrast and colour.

    `measures` is [..., 4] in the order of `ImageQuality`. Each counts as its ratio to `reference`, up to `max_ratio`.
    """
    ratios = np.minimum(max_ratio, (measures + 1) / (np.array(reference) + 1))
    sharpness, brightness, contrast, colourfulness = ratios.T
    return sharpness * brightness * np.sqrt(contrast / (1 + 1.5 * motion)) * (0.7 + 0.3 * colourfulness)


def _compute_face_score(image: np.ndarray, content_box: np.ndarray) -> float:
    """Return the prominence of the most prominent face within `content_box` of the RGB `image`, or 0."""
    import cv2

    from content_models.vision.faces.detection import detect_faces

    (top, bottom), (left, right) = content_box * np.array(image.shape[:2])[:, None]
    image = image[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]
    height, width = image.shape[:2]
    scale = (FACE_DETECTION_PIXELS / (width * height)) ** 0.5
    resized_image = cv2.resize(image, (max(1, round(width * scale)), max(1, round(height * scale))))
    prominences = [face.compute_prominence(resized_image.shape) for face in detect_faces(resized_image)]
    return round(max(prominences, default=0), 3)


def _find_content_end(screen_text: ScreenTextOutput | None, metadata: VideoMetadata) -> float:
    """Return a time shortly before the end card, or the duration if there is none."""
    end_card_s = screen_text.watermark.end_card_s if screen_text and screen_text.watermark else None
    if not end_card_s:
        return metadata.duration_s
    if any(abs(cut_s - end_card_s) < 0.01 for cut_s in metadata.cuts):
        return end_card_s - 0.05
    # Without a cut, the start of the card is known only to within half a sampling interval.
    return end_card_s - min(0.5, end_card_s / 2)


def _find_content_box(metadata: VideoMetadata, content_end_s: float) -> np.ndarray:
    """Return [[top, bottom], [left, right]] of the area inside any margins, as fractions of the frame."""
    from content_models.vision.content_region import find_content_region

    thumbnails = get_content_thumbnails(metadata, content_end_s)
    return np.array([(span.start, span.stop) for span in find_content_region(thumbnails)]) / thumbnails.shape[1]


def get_content_thumbnails(metadata: VideoMetadata, content_end_s: float) -> np.ndarray:
    """Return the thumbnails of the scan up to `content_end_s`, and at least one."""
    from content_models.vision.video_signature import SIGNATURE_FPS

    return metadata.thumbnails[: max(1, int(content_end_s * SIGNATURE_FPS))]


def _build_text_mask(image: np.ndarray, lines: Sequence[TextDetection]) -> np.ndarray:
    """Return a boolean [height, width] mask of the `lines` that have more than one character."""
    height, width = image.shape[:2]
    mask = np.zeros((height, width), bool)
    for line in lines:
        if len(line.text) > 1:
            top = max(0, int(line.top * height) - TEXT_MASK_MARGIN)
            bottom = int(line.bottom * height) + TEXT_MASK_MARGIN
            left = max(0, int(line.left * width) - TEXT_MASK_MARGIN)
            right = int(line.right * width) + TEXT_MASK_MARGIN
            mask[top : bottom + 1, left : right + 1] = True
    return mask


def _measure_candidates(job: Job, samples: Sequence[FrameSample]) -> list[_CandidateFrame]:
    """Measure the quality of each of `samples` outside its text."""
    ocr_output = job.get(RawOcr)
    lines_by_time = dict(ocr_output.frames) if ocr_output else {}
    candidates = []
    for sample in samples:
        text_mask = _build_text_mask(sample.picture, lines_by_time.get(round(sample.time_s, 3), []))
        candidates.append(_CandidateFrame(sample, text_mask, measure_quality(sample.picture, text_mask)))
    return candidates


def _find_nonblack_range(nonblack_fractions: np.ndarray) -> slice:
    """Return the range of rows or columns that is not black, or all of them if under a quarter are."""
    indices = np.flatnonzero(nonblack_fractions > 0.2 * nonblack_fractions.max())
    if len(indices) > len(nonblack_fractions) / 4:
        return slice(indices[0], indices[-1] + 1)
    return slice(None)


def _crop_black_bars(candidates: Sequence[_CandidateFrame]) -> list[np.ndarray]:
    """Return the images of `candidates` without their common black bars, even if text is written on the bars."""
    import cv2

    nonblack_masks = [
        (cv2.cvtColor(candidate.sample.picture, cv2.COLOR_RGB2GRAY) > BLACK_LEVEL) & ~candidate.text_mask
        for candidate in candidates
    ]
    nonblack_fractions = np.mean(nonblack_masks, axis=0)
    rows = _find_nonblack_range(nonblack_fractions.mean(axis=1))
    columns = _find_nonblack_range(nonblack_fractions.mean(axis=0))
    return [candidate.sample.picture[rows, columns] for candidate in candidates]


def compute_layouts(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return a vector for each of `images`, scaled so that a squared distance is a mean over its values."""
    import cv2

    thumbnail_size = (LAYOUT_SIDE, LAYOUT_SIDE)
    layouts = np.array([cv2.resize(image, thumbnail_size, interpolation=cv2.INTER_AREA).ravel() for image in images])
    return layouts / 255 / layouts.shape[1] ** 0.5


def _add_spare_indices(layouts: np.ndarray, qualities: np.ndarray, key_indices: Sequence[int]) -> list[int]:
    """Return `key_indices`, followed by those of the good frames that differ most from them."""
    indices = list(key_indices)
    while len(indices) < MIN_COVER_CANDIDATES:
        distances = np.square(layouts[:, None] - layouts[indices]).sum(axis=2).min(axis=1)
        distances[qualities < MIN_SPARE_QUALITY * qualities.max()] = 0
        if distances.max() < MIN_SPARE_DISTANCE:
            break
        indices.append(int(distances.argmax()))
    return indices


def _select_key_frames(
    candidates: Sequence[_CandidateFrame], qualities: np.ndarray, content_box: np.ndarray, encoder_name: str
) -> tuple[list[KeyFrame], list[KeyFrame]]:
    """Cluster `candidates`. Return the one with the highest of `qualities` in each cluster, and any spare frames.

    They are clustered by the features of the MobileNetV2 `encoder_name`, or by colour layout if that is empty.
    """
    from understanding.image.loading import resize_for_siglip

    images = _crop_black_bars(candidates)
    layouts = compute_layouts(images)
    if encoder_name:
        from content_models.vision.frame_features import SAME_SCENE_FEATURE_VARIANCE, load_frame_encoder

        features = load_frame_encoder(encoder_name).embed_frames(images)
        labels = cluster_frames(features, MAX_KEY_FRAMES, SAME_SCENE_FEATURE_VARIANCE)
    else:
        labels = cluster_frames(layouts, MAX_KEY_FRAMES, SAME_SCENE_VARIANCE)
    key_indices = sorted(int(np.argmax(np.where(labels == label, qualities, -1))) for label in np.unique(labels))
    indices = _add_spare_indices(layouts, qualities, key_indices)
    vectors = siglip.embed_images([resize_for_siglip(images[index]) for index in indices])
    frames = [
        KeyFrame(
            time_s=round(candidates[index].sample.time_s, 3),
            share=round(float(np.mean(labels == labels[index])), 3),
            quality=round(float(qualities[index]), 3),
            face=_compute_face_score(candidates[index].sample.picture, content_box),
            vector=vector,
        )
        for index, vector in zip(indices, vectors, strict=True)
    ]
    return frames[: len(key_indices)], frames[len(key_indices) :]


class Frames(FrameStage[FramesOutput, FrameBuffer]):
    """Select up to `MAX_KEY_FRAMES` key frames before any end card."""

    name = "frames"
    version = 3
    needs = (Shots,)
    uses = (RawOcr, ScreenText)
    output = FramesOutput
    published = False

    def model(self) -> str:
        encoder_name = self.setup.settings.key_frame_encoder
        return f"{siglip.VERSION} {get_model_version(encoder_name)}" if encoder_name else siglip.VERSION

    def load(self) -> None:
        if encoder_name := self.setup.settings.key_frame_encoder:
            from content_models.vision.frame_features import load_frame_encoder

            load_frame_encoder(encoder_name)

    def watcher(self) -> FrameBuffer:
        return FrameBuffer(BUFFER_SIZE, BUFFER_MAX_SIDE)

    def conclude(self, job: Job, observer: FrameBuffer, metadata: VideoMetadata) -> FramesOutput:
        content_end_s = _find_content_end(job.get(ScreenText), metadata)
        samples = [sample for sample in observer.samples if sample.time_s < content_end_s] or observer.samples[:1]
        all_candidates = _measure_candidates(job, samples)
        nonblank_candidates = [candidate for candidate in all_candidates if not candidate.quality.is_blank]
        if not nonblank_candidates:
            # Some videos show only text on a plain background.
            nonblank_candidates = [candidate for candidate in all_candidates if candidate.text_mask.any()]
        candidates = nonblank_candidates or all_candidates

        measures = np.array([candidate.quality for candidate in candidates])
        motions = np.array([candidate.sample.motion for candidate in candidates])
        reference_quality = ImageQuality(*np.percentile(measures, REFERENCE_PERCENTILE, axis=0).round(2).tolist())
        qualities = compute_relative_quality(measures, motions, reference_quality)
        content_box = _find_content_box(metadata, content_end_s)
        encoder_name = self.setup.settings.key_frame_encoder
        key_frames, spare_frames = _select_key_frames(candidates, qualities, content_box, encoder_name)
        return FramesOutput(
            frames=key_frames,
            spare_frames=spare_frames,
            content_end_s=content_end_s,
            usual=reference_quality,
            blank=not nonblank_candidates,
        )
