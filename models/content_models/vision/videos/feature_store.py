"""Keep the frozen backbone's features of training videos in the disk cache, where later runs reuse them."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from content_models.runtime.cache import ARRAY_FILE, get_or_create_directory
from content_models.training.loop import spawn_rng
from content_models.vision.videos.backbone import BACKBONE_VERSION, compute_frame_features
from content_models.vision.videos.segments import SEGMENT_COUNT, select_segment_frames


class FeatureStore:
    """The counterpart of `TsnInputStore` for a `TemporalNetwork`."""

    def add_video(self, frames: Sequence[np.ndarray]) -> Path:
        """Store the features of `frames` unless they are cached, and return the path for `sample_inputs`."""

        def save_features(directory: Path) -> None:
            np.save(directory / ARRAY_FILE, compute_frame_features(frames))

        pixels = np.stack(frames)
        key = f"tsn features {BACKBONE_VERSION} {pixels.shape} {hashlib.sha256(pixels.tobytes()).hexdigest()}"
        return get_or_create_directory(key, save_features) / ARRAY_FILE

    def sample_inputs(self, path: Path, *, augment: bool) -> np.ndarray:
        """Return the features [SEGMENT_COUNT, width] of the video at `path`. `augment` makes its frames random."""
        features = np.load(path, mmap_mode="r")
        return features[select_segment_frames(len(features), spawn_rng().random(SEGMENT_COUNT) if augment else 0.5)]
