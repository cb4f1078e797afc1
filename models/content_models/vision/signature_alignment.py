"""Align two signatures in time and space, so as to undo a repost's trim, speed, crop and mirroring.

A view is a volume [steps, rows, columns], and each of those edits scales and shifts one of its axes. A coarse
search proposes warps, and Gauss-Newton iteration (Lucas and Kanade, 1981) refines all six parameters together.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from content_models.vision.video_signature import SIGNATURE_FPS, SIGNATURE_SIZE, TYPICAL_CROP

MAX_SPEED = 1.55
MAX_ZOOM = 1.5
MAX_SHIFT = 0.22 * SIGNATURE_SIZE
"""The largest distance between the centres of two aligned frames, in pixels."""
COARSE_SIZE = 6
"""The side of the frames in the coarse search, which tolerates crops that are not centred."""
COARSE_RADIUS = 8 * SIGNATURE_FPS
"""The coarse search reads this many steps on each side of the first signature's middle."""
MIN_COARSE_SIMILARITY = 0.6
"""Signatures are unrelated if most coarse frames of the first have no counterpart with this cosine."""
MOTION_WINDOW = 7
"""In the coarse search, motion is the difference from the mean of this many steps."""
COARSE_NOISE_NORM = 0.3
"""Added to the norm of coarse features, so that motion that is only codec noise has little weight."""
OVERLAP_REWARD = 0.1
"""A step outside the second signature counts as an average one minus this, so that still videos overlap fully."""
MAX_CANDIDATES = 2
"""The number of pairs of views whose warps are refined."""
MAX_ITERATIONS = 6
CONVERGED_SHIFT = 0.05
"""In steps or pixels."""
DAMPING = 1e-3
"""Levenberg's term, per voxel. It holds a parameter that the frames do not determine, such as a still video's speed."""
COMPARED_PIXEL_FRACTION = 0.85
"""The other pixels, which differ most, are excluded because a logo may cover them."""
EDGE_TOLERANCE = 0.3
"""A position this far outside a signature, in steps or pixels, takes the value at the edge."""
_CROP_PAIRS = ((1, 1), (TYPICAL_CROP, 1), (1, TYPICAL_CROP))


class Warp(NamedTuple):
    """Maps the offset `x` from the first signature's middle to `scales * x + shifts` from the second one's middle."""

    scales: np.ndarray
    """One for each axis. That of the columns is negative for a mirror image."""
    shifts: np.ndarray
    has_free_speed: bool
    """If not, the scale of the steps stays 1."""

    @property
    def is_mirrored(self) -> bool:
        return bool(self.scales[2] < 0)

    @property
    def is_plausible(self) -> bool:
        """Whether a repost could differ by this warp."""
        has_plausible_scales = np.all(np.abs(np.log(np.abs(self.scales))) <= np.log([MAX_SPEED, MAX_ZOOM, MAX_ZOOM]))
        return bool(has_plausible_scales and np.all(np.abs(self.shifts[1:]) <= MAX_SHIFT))


class _Candidate(NamedTuple):
    """A pair of views, and the similarities [crop pairs, probed steps, steps of the second] of their coarse frames."""

    score: float
    first_view_index: int
    second_view_index: int
    direction: int
    """-1 if one view is mirrored, and otherwise 1."""
    similarities: np.ndarray

    @property
    def has_margins(self) -> bool:
        return min(self.first_view_index, self.second_view_index) > 0


class Alignment(NamedTuple):
    """The part that two views have in common under `warp`, on the grid of the first."""

    warp: Warp
    volumes: np.ndarray
    """[2, steps, rows, columns]."""
    offsets: list[np.ndarray]
    """For each axis, the offsets of its positions from the first signature's middle."""
    has_margins: bool = False
    """Whether both views include bars or a blurred background."""

    def select_pixels(self) -> np.ndarray:
        """Return the flat indices of the `COMPARED_PIXEL_FRACTION` of pixels that differ least."""
        differences = (self.volumes[0] - self.volumes[1]).mean(axis=0).ravel()
        deviations = np.abs(differences - np.median(differences))
        return np.argsort(deviations)[: int(COMPARED_PIXEL_FRACTION * len(deviations))]

    def get_frame_pair(self) -> np.ndarray:
        """Return [2, steps, pixels] for `select_pixels`, with each frame's mean subtracted."""
        return subtract_mean(self.volumes.reshape(*self.volumes.shape[:2], -1)[..., self.select_pixels()], axis=2)


def subtract_mean(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """Return `values` centred along `axis`."""
    return values - values.mean(axis=axis, keepdims=True)


def align_signatures(short_signature: np.ndarray, long_signature: np.ndarray) -> Iterator[Alignment]:
    """Yield the few plausible alignments of a view of `short_signature` with one of `long_signature`."""
    candidates = _rank_candidates(short_signature, long_signature)
    best_candidates = candidates[:MAX_CANDIDATES]
    # Two views with margins can score well for the margins alone, so a pair without them is always tried.
    if all(candidate.has_margins for candidate in best_candidates):
        best_candidates += [candidate for candidate in candidates if not candidate.has_margins][:1]
    for candidate in best_candidates:
        first = _smooth_view(short_signature[candidate.first_view_index])
        second = _smooth_view(long_signature[candidate.second_view_index])
        for initial_warp in _propose_warps(candidate):
            if alignment := _refine_alignment(first, second, initial_warp):
                yield alignment._replace(has_margins=candidate.has_margins)


def _refine_alignment(first: np.ndarray, second: np.ndarray, warp: Warp) -> Alignment | None:
    """Return the alignment to which `warp` converges, or None if it becomes implausible."""
    # The radius doubles, since the speed that a short range gives is too imprecise to align distant steps.
    radius = COARSE_RADIUS
    alignment = _apply_warp(first, second, warp, radius)
    for _ in range(MAX_ITERATIONS):
        if alignment is None:
            break
        refined_warp = _refine_warp(alignment)
        has_converged = np.abs(refined_warp.shifts - alignment.warp.shifts).max() < CONVERGED_SHIFT
        radius *= 2
        alignment = _apply_warp(first, second, refined_warp, radius)
        if has_converged and radius > len(first):
            break
    return alignment


def _smooth_view(view: np.ndarray) -> np.ndarray:
    """Blur `view` along each axis, since duplicates are sampled at different offsets."""
    kernel = np.array([[0.22], [0.56], [0.22]], np.float32)
    matrix = cv2.filter2D(np.eye(SIGNATURE_SIZE, dtype=np.float32), -1, kernel, borderType=cv2.BORDER_REPLICATE)
    frames = (matrix @ view @ matrix.T).reshape(len(view), -1)
    return cv2.filter2D(frames, -1, kernel, borderType=cv2.BORDER_REPLICATE).reshape(view.shape)


def _compute_offsets(length: int) -> np.ndarray:
    return np.arange(length) - (length - 1) / 2


def _interpolate(volume: np.ndarray, offsets: np.ndarray, axis: int) -> np.ndarray:
    """Sample `volume` linearly along `axis`, at `offsets` from its middle."""
    last_index = volume.shape[axis] - 1
    fractions, indices = np.modf(np.clip(offsets + last_index / 2, 0, last_index))
    lower_values = volume.take(indices.astype(int), axis)
    upper_values = volume.take(indices.astype(int) + 1, axis, mode="clip")
    weights = fractions.astype(np.float32).reshape(-1, *[1] * (volume.ndim - 1 - axis))
    return lower_values + weights * (upper_values - lower_values)


def _compute_coarse_features(signature: np.ndarray, crop: float) -> np.ndarray:
    """Return [views, 2, steps, COARSE_SIZE, COARSE_SIZE] for the central `crop`: normalised frames and their motion."""
    cell_size = crop * SIGNATURE_SIZE / COARSE_SIZE
    distances = np.abs(_compute_offsets(SIGNATURE_SIZE) / cell_size - _compute_offsets(COARSE_SIZE)[:, None])
    weights = np.maximum(0, 1 - distances).astype(np.float32)
    weights /= weights.sum(axis=1, keepdims=True)
    view_count, step_count = signature.shape[:2]
    frames = subtract_mean(signature.reshape(view_count, step_count, -1) @ np.kron(weights, weights).T, axis=2)
    local_means = np.stack([cv2.blur(view, (1, MOTION_WINDOW), borderType=cv2.BORDER_REPLICATE) for view in frames])
    # The square root keeps a bright logo from outweighing a dull frame.
    features = np.stack([subtract_mean(np.sign(frames) * np.sqrt(np.abs(frames)), axis=2), frames - local_means], 1)
    features /= np.linalg.norm(features, axis=3, keepdims=True) + COARSE_NOISE_NORM
    return features.reshape(view_count, 2, step_count, COARSE_SIZE, COARSE_SIZE)


def _rank_candidates(short_signature: np.ndarray, long_signature: np.ndarray) -> list[_Candidate]:
    """Return the pairs of views, plain or mirrored, whose coarse frames are similar, best first."""
    probed_signature = short_signature[:, np.abs(_compute_offsets(short_signature.shape[1])) < COARSE_RADIUS]
    # Both are [views, crop pairs, 2, steps, COARSE_SIZE, COARSE_SIZE].
    first_features = np.stack([_compute_coarse_features(probed_signature, crop) for crop, _ in _CROP_PAIRS], axis=1)
    second_features = np.stack([_compute_coarse_features(long_signature, crop) for _, crop in _CROP_PAIRS], axis=1)
    candidates = []
    for first_index, second_index, direction in product(
        range(len(first_features)), range(len(second_features)), (1, -1)
    ):
        first_vectors = first_features[first_index, ..., ::direction].reshape(len(_CROP_PAIRS), 2, -1, COARSE_SIZE**2)
        second_vectors = second_features[second_index].reshape(len(_CROP_PAIRS), 2, -1, COARSE_SIZE**2)
        similarities = first_vectors @ second_vectors.mT
        frame_similarity = np.median(similarities[:, 0].max(axis=(0, 2)))
        if frame_similarity >= MIN_COARSE_SIMILARITY:
            total_similarities = similarities.sum(axis=1)
            score = total_similarities.max(axis=(0, 2)).mean()
            candidates.append(_Candidate(score, first_index, second_index, direction, total_similarities))
    return sorted(candidates, key=lambda candidate: -candidate.score)


def _propose_warps(candidate: _Candidate) -> Iterator[Warp]:
    """Yield the best warp at the original speed, and the best at any speed."""
    for has_free_speed in (False, True):
        speed, time_shift, second_indices = _find_best_line(candidate.similarities.max(axis=0), has_free_speed)
        line_similarities = candidate.similarities[:, np.arange(len(second_indices)), second_indices]
        first_crop, second_crop = _CROP_PAIRS[line_similarities.sum(axis=1).argmax()]
        zoom = second_crop / first_crop
        yield Warp(np.array([speed, zoom, candidate.direction * zoom]), np.array([time_shift, 0, 0]), has_free_speed)


def _find_best_line(similarities: np.ndarray, has_free_slope: bool) -> tuple[float, float, np.ndarray]:
    """Return the slope, the shift and each row's column of the line through `similarities` with the highest sum."""
    row_count, column_count = similarities.shape
    # Adjacent slopes diverge by about one column at the first and the last row.
    slope_count = row_count // 5 if has_free_slope else 0
    slopes = MAX_SPEED ** (np.arange(-slope_count, slope_count + 1) / (slope_count + 0.5))
    column_offsets = np.floor(slopes[:, None] * _compute_offsets(row_count) + 0.5).astype(int)
    columns = column_offsets[:, :, None] + np.arange(column_count)
    padded_similarities = np.pad(similarities - similarities.mean() + OVERLAP_REWARD, [(0, 0), (row_count, row_count)])
    scores = padded_similarities[np.arange(row_count)[:, None], columns + row_count].sum(axis=1)
    slope_index, centre_index = np.unravel_index(scores.argmax(), scores.shape)
    line_columns = columns[slope_index, :, centre_index]
    shift = line_columns.mean() - (column_count - 1) / 2
    return float(slopes[slope_index]), shift, np.clip(line_columns, 0, column_count - 1)


def _apply_warp(first: np.ndarray, second: np.ndarray, warp: Warp, radius: int) -> Alignment | None:
    """Return the overlap within `radius` steps of the middle of `first`, or None if `warp` is implausible."""
    if not warp.is_plausible:
        return None
    overlap_offsets = []
    for axis, (scale, shift) in enumerate(zip(warp.scales, warp.shifts, strict=True)):
        offsets = _compute_offsets(first.shape[axis])
        warped_offsets = scale * offsets + shift
        is_inside = np.abs(warped_offsets) <= (second.shape[axis] - 1) / 2 + EDGE_TOLERANCE
        is_inside &= np.abs(offsets) < radius
        if not is_inside.any():
            return None
        first = first.compress(is_inside, axis)
        second = _interpolate(second, warped_offsets[is_inside], axis)
        overlap_offsets.append(offsets[is_inside].astype(np.float32))
    return Alignment(warp, np.stack([first, second]), overlap_offsets)


def _refine_warp(alignment: Alignment) -> Warp:
    """Take one Gauss-Newton step. The regression also fits a gain, since a repost may have other contrast."""
    warp = alignment.warp
    first, second = alignment.volumes
    gradients = [
        np.gradient(second, axis=axis) if size > 1 else np.zeros_like(second) for axis, size in enumerate(second.shape)
    ]
    offset_grids = np.ix_(*alignment.offsets)
    scale_terms = [gradient * offsets for gradient, offsets in zip(gradients, offset_grids, strict=True)]
    if not warp.has_free_speed:
        scale_terms[0] = np.zeros_like(second)
    terms = np.stack([*scale_terms, *gradients, second, first]).reshape(8, len(second), -1)
    centred_terms = subtract_mean(terms.take(alignment.select_pixels(), axis=2), axis=2).reshape(8, -1)
    products = centred_terms[:-1] @ centred_terms.T / centred_terms.shape[1]
    *coefficients, gain = np.linalg.solve(products[:, :-1] + DAMPING * np.eye(7), products[:, -1])
    scale_steps, shift_steps = np.reshape(coefficients, (2, 3)) / max(gain, 0.5) * warp.scales
    return warp._replace(scales=warp.scales + scale_steps, shifts=warp.shifts + shift_steps)
