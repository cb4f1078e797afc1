"""The signature of a video, and the hash keys by which its possible duplicates are looked up.

A signature is uint8 [views, steps, SIGNATURE_SIZE, SIGNATURE_SIZE]: grey frames at SIGNATURE_FPS, or one picture. The
first view is the content inside any bars or blurred background. The others retain some of those margins, because a
repost may have added only those of one axis, and because margins are not found equally well in every copy.
"""

from collections import Counter
from itertools import combinations, product
from typing import NamedTuple

import cv2
import numpy as np

from content_models.vision.content_region import Region

SIGNATURE_FPS = 4
SIGNATURE_SIZE = 16
MAX_VIEW_FRACTION = 0.88
"""If the content has more than this fraction of a side, no further view retains the margins of that side."""
TYPICAL_CROP = 0.84
"""The fraction of each side that a cropped repost retains. Searches start from it, and tolerate other crops."""

DCT_SIZE = 8
TOP_COEFFICIENT_COUNT = 6
COEFFICIENTS_PER_KEY = 4
SEGMENT_STEPS = 4 * SIGNATURE_FPS
"""Each segment of this length has keys of its own, so that an excerpt shares keys with a long video."""
MIN_KEYS_PER_SEGMENT = 20
MIN_KEY_BUDGET = 100
"""The segments of a short video divide this many keys among them."""
BLANK_DEVIATION = 4
"""A frame is blank if the standard deviation of its grey levels is at most this."""
TIE_BREAK_MULTIPLIER = 2654435761
"""Knuth's multiplicative hash, which orders keys of equal count without favouring any coefficient."""


class _Window(NamedTuple):
    """A crop of the frames that is hashed, so that a repost with a similar crop shares its keys."""

    crop: float
    anchor: tuple[float, float]
    """The fraction of the removed rows that is above the window, and of the removed columns that is left of it."""
    key_share: float
    """Its number of keys, relative to the budget of a segment."""


_CENTRED_WINDOWS = (_Window(1, (0.5, 0.5), 1), _Window(TYPICAL_CROP, (0.5, 0.5), 0.5))
_CONTENT_WINDOWS = (*_CENTRED_WINDOWS, *(_Window(TYPICAL_CROP, (y, x), 0.25) for y in (0, 1) for x in (0, 1)))


def downscale_frames(frames: np.ndarray) -> np.ndarray:
    """Resize the grey `frames` to one view of a signature."""
    size = (SIGNATURE_SIZE, SIGNATURE_SIZE)
    return np.stack([cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in frames])


def compute_signature(frames: np.ndarray, content_region: Region) -> np.ndarray:
    """Return the signature of the grey `frames`, without the steps at either end whose content is blank."""
    slices_by_axis = [
        [span] if span.stop - span.start > MAX_VIEW_FRACTION * size else [span, slice(None)]
        for span, size in zip(content_region, frames.shape[1:], strict=True)
    ]
    signature = np.stack([downscale_frames(frames[:, *region]) for region in product(*slices_by_axis)])
    nonblank_indices = np.flatnonzero(signature[0].std(axis=(1, 2)) > BLANK_DEVIATION)
    return signature[:, nonblank_indices.min(initial=len(frames)) : nonblank_indices.max(initial=-1) + 1]


def compute_signature_keys(signature: np.ndarray) -> list[int]:
    """Return the locality-sensitive hash keys that occur in most frames of each segment of each view."""
    keys: set[int] = set()
    for view_index, view in enumerate(signature):
        frames = view[view.std(axis=(1, 2)) > BLANK_DEVIATION].astype(np.float32)
        for window in _CONTENT_WINDOWS if view_index == 0 else _CENTRED_WINDOWS:
            keys |= _select_frequent_keys(_compute_frame_keys(frames, window), window.key_share)
    return sorted(keys)


def _select_frequent_keys(frame_keys: np.ndarray, key_share: float) -> set[int]:
    segment_count = max(1, round(len(frame_keys) / SEGMENT_STEPS))
    keys_per_segment = round(key_share * max(MIN_KEYS_PER_SEGMENT, MIN_KEY_BUDGET / segment_count))
    keys: set[int] = set()
    for segment_keys in np.array_split(frame_keys, segment_count):
        key_counts = Counter(segment_keys.ravel().tolist())
        ranking = sorted((-count, key * TIE_BREAK_MULTIPLIER % 2**32, key) for key, count in key_counts.items())
        keys.update(key for _, _, key in ranking[:keys_per_segment])
    return keys


def _compute_frame_keys(frames: np.ndarray, window: _Window) -> np.ndarray:
    """Return [steps, keys] for the part of `frames` in `window`. A mirror image has the same keys.

    A frame has a key for every four of its six strongest DCT coefficients, with their signs. An edit seldom replaces
    more than two of the six. A taper gives the corners least weight, since logos are placed there.
    """
    frequencies = np.arange(DCT_SIZE)
    pixel_centres = (np.arange(SIGNATURE_SIZE) + 0.5) / SIGNATURE_SIZE
    starts = (1 - window.crop) * np.array(window.anchor)
    positions = np.clip((pixel_centres - starts[:, None]) / window.crop, 0, 1)[:, None]
    row_basis, column_basis = np.cos(np.pi * frequencies[:, None] * positions) * np.sin(np.pi * positions) ** 0.5
    mean_levels = row_basis[0] @ frames @ column_basis[0] / (row_basis[0].sum() * column_basis[0].sum())
    spectra = row_basis @ (frames - mean_levels[:, None, None]) @ column_basis.T
    # Low frequencies, and those along an axis, are strong in any image, so they are weighted down.
    spectra *= np.hypot(frequencies[:, None], frequencies) * np.where(np.outer(frequencies, frequencies), 1, 0.5)
    spectra = spectra.reshape(len(spectra), DCT_SIZE**2)

    top_indices = np.sort(np.argsort(-np.abs(spectra), axis=1, kind="stable")[:, :TOP_COEFFICIENT_COUNT], axis=1)
    codes = 2 * top_indices + (np.take_along_axis(spectra, top_indices, axis=1) > 0)
    # Mirroring negates the coefficients of odd horizontal frequency, whose indices are odd.
    mirrored_codes = codes ^ (top_indices % 2)
    subsets = list(combinations(range(TOP_COEFFICIENT_COUNT), COEFFICIENTS_PER_KEY))
    digit_weights = (2 * DCT_SIZE**2) ** np.arange(COEFFICIENTS_PER_KEY)
    return np.minimum(codes[:, subsets] @ digit_weights, mirrored_codes[:, subsets] @ digit_weights)
