"""Sample the input of a TSN: one frame from each segment of a video, all with the same crop."""

from collections.abc import Sequence

import numpy as np

SEGMENT_COUNT = 8
CROP_SIZE = 224
JITTER_SCALES = (1, 0.875, 0.75, 0.66)
MAX_SPACED_FRAME_COUNT = 16


def select_spaced_frames(frames: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return up to MAX_SPACED_FRAME_COUNT evenly spaced `frames`, from which the segments are sampled."""
    return [frames[index] for index in np.unique(np.linspace(0, len(frames) - 1, MAX_SPACED_FRAME_COUNT).astype(int))]


def select_segment_frames(frame_count: int, offsets: np.ndarray | float = 0.5) -> np.ndarray:
    """Return a frame index for each segment. `offsets`, from 0 to 1, are the positions within the segments."""
    positions = (np.arange(SEGMENT_COUNT) + offsets) * frame_count / SEGMENT_COUNT
    return np.minimum(frame_count - 1, positions).astype(np.int64)


def crop_frames(frames: Sequence[np.ndarray], rng: np.random.Generator | None = None) -> np.ndarray:
    """Return one crop of all `frames`, as [frames, CROP_SIZE, CROP_SIZE, 3].

    It is the central square, or with `rng` a random crop that is scale-jittered and may be flipped.
    """
    import cv2  # slow to import, and every command that queues work imports this module

    frame_shape = np.array(frames[0].shape[:2])
    crop_shape = np.full(2, frame_shape.min())
    relative_position = np.full(2, 0.5)
    column_step = 1
    if rng:
        # The scales of the height and the width are equal or adjacent, which limits the distortion.
        scale_indices = rng.integers(len(JITTER_SCALES) - 1) + rng.integers(2, size=2)
        scales = rng.permutation(np.array(JITTER_SCALES)[scale_indices])
        crop_shape = np.maximum(1, crop_shape * scales).astype(int)
        relative_position = rng.random(2)
        column_step = int(rng.choice([1, -1]))
    top, left = ((frame_shape - crop_shape) * relative_position).astype(int)
    height, width = crop_shape
    crops = (frame[top : top + height, left : left + width][:, ::column_step] for frame in frames)
    return np.stack([cv2.resize(crop, (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_AREA) for crop in crops])
