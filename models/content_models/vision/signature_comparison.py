"""Decide whether two signatures show the same footage or the same picture."""

from typing import NamedTuple

import cv2
import numpy as np

from content_models.vision.signature_alignment import Alignment, align_signatures, subtract_mean
from content_models.vision.video_signature import SIGNATURE_FPS

# The minimum correlations of two duplicates.
MIN_FRAME_CORRELATION = 0.75
MIN_MOTION_CORRELATION = 0.9
MIN_DIFFERENCE_CORRELATION = 0.65
MIN_STILL_CORRELATION = 0.96
MIN_STILL_DETAIL_CORRELATION = 0.83
MIN_DETAIL_CORRELATION = 0.7
MIN_RETIMED_DETAIL_CORRELATION = 0.86
MIN_RETIMED_MOTION_CORRELATION = 0.93
CERTAIN_MOTION_CORRELATION = 0.95
"""Above this, the detail need not correlate. A cut between two slides is motion with no detail."""
MAX_SYMMETRY = 0.8
"""Motion that correlates more than this with its own mirror image does not show which way a video faces."""
MIN_MOTION = 1.0
"""The standard deviation over time, in grey levels, of the pixels that vary most. Less may be codec noise."""

MIN_OVERLAP_OF_SHORTER = 0.75
"""The fraction of the shorter video that two duplicates share."""
LONG_OVERLAP_S = 8
"""An overlap of this duration needs to cover only half of the shorter video."""
MIN_OVERLAP_OF_LONGER = 0.15
MIN_EXCERPT_S = 4
"""An overlap of this duration may be any fraction of the longer video."""


class SignatureMatch(NamedTuple):
    """How two duplicates are related."""

    is_still: bool
    """Whether they show one static image."""
    is_mirrored: bool
    """Whether one certainly moves as the mirror image of the other."""


def compare_signatures(first_signature: np.ndarray, second_signature: np.ndarray) -> SignatureMatch | None:
    """Return how the signatures match, or None if they do not."""
    short_signature, long_signature = sorted([first_signature, second_signature], key=lambda views: views.shape[1])
    for alignment in align_signatures(short_signature, long_signature):
        if not _is_long_enough(alignment, short_signature.shape[1], long_signature.shape[1]):
            continue
        frame_pair = alignment.get_frame_pair()
        frame_correlation = np.percentile(_compute_correlation(*frame_pair), 30)
        is_still = bool(np.percentile(frame_pair.std(axis=1), 98) < MIN_MOTION)
        if is_still:
            is_match = frame_correlation > MIN_STILL_CORRELATION and _has_same_detail(alignment)
        else:
            has_free_speed = alignment.warp.has_free_speed
            is_match = frame_correlation > MIN_FRAME_CORRELATION and _has_same_motion(frame_pair, has_free_speed)
        if is_match:
            return SignatureMatch(is_still, not is_still and alignment.warp.is_mirrored and _is_asymmetric(alignment))
    return None


def _is_long_enough(alignment: Alignment, short_length: float, long_length: int) -> bool:
    step_count = alignment.volumes.shape[1]
    short_length = min(short_length, long_length / alignment.warp.scales[0])
    long_overlap = max(LONG_OVERLAP_S * SIGNATURE_FPS, short_length / 2)
    overlap_of_shorter = min(MIN_OVERLAP_OF_SHORTER * short_length, long_overlap)
    overlap_of_longer = min(MIN_OVERLAP_OF_LONGER * long_length, MIN_EXCERPT_S * SIGNATURE_FPS)
    return step_count >= round(max(overlap_of_shorter, overlap_of_longer))


def _has_same_detail(alignment: Alignment) -> bool:
    """Return whether two still images correlate in their high frequencies, which two portraits in one pose do not."""
    if alignment.has_margins:
        return False  # Their edges correlate whatever lies between them.
    details = np.stack([(image - cv2.blur(image, (3, 3))).ravel() for image in alignment.volumes.mean(axis=1)])
    return bool(_compute_correlation(*details[:, alignment.select_pixels()]) > MIN_STILL_DETAIL_CORRELATION)


def _has_same_motion(frame_pair: np.ndarray, has_free_speed: bool) -> bool:
    """Return whether the videos in `frame_pair` [2, steps, pixels] move alike, in outline and in detail.

    Two clips of one subject can have correlated frames, but seldom correlated motion. Two repetitions of one movement,
    such as a push-up, have that too, above all at a fitted speed. They differ outside its principal component.
    """
    motions = subtract_mean(frame_pair, axis=1)
    motion_correlation = _compute_mean_correlation(motions)
    difference_correlation = _compute_mean_correlation(np.diff(frame_pair, axis=1))
    min_motion_correlation = MIN_RETIMED_MOTION_CORRELATION if has_free_speed else MIN_MOTION_CORRELATION
    if motion_correlation < min_motion_correlation or difference_correlation < MIN_DIFFERENCE_CORRELATION:
        return False
    mean_motion = motions.mean(axis=0)
    component = np.linalg.svd(mean_motion, full_matrices=False).Vh[:1].T
    detail_correlation = _compute_mean_correlation(motions - motions @ component @ component.T)
    if has_free_speed and len(mean_motion) < LONG_OVERLAP_S * SIGNATURE_FPS:
        return detail_correlation > MIN_RETIMED_DETAIL_CORRELATION
    return detail_correlation > MIN_DETAIL_CORRELATION or motion_correlation > CERTAIN_MOTION_CORRELATION


def _is_asymmetric(alignment: Alignment) -> bool:
    motion = subtract_mean(subtract_mean(alignment.volumes[0], axis=0), axis=(1, 2))
    return bool(_compute_correlation(motion.ravel(), motion[..., ::-1].ravel()) < MAX_SYMMETRY)


def _compute_correlation(first_values: np.ndarray, second_values: np.ndarray) -> np.ndarray:
    """Return the correlation along the last axis, of values that are already centred."""
    energy_product = np.square(first_values).sum(-1) * np.square(second_values).sum(-1)
    return (first_values * second_values).sum(-1) / np.sqrt(energy_product + 1e-6)


def _compute_mean_correlation(frame_pair: np.ndarray) -> float:
    """Return the mean correlation of `frame_pair` [2, steps, pixels], with each step weighted by its norms."""
    step_weights = np.linalg.norm(frame_pair, axis=2).sum(axis=0) + 1e-6
    return float(np.average(_compute_correlation(*frame_pair), weights=step_weights))
