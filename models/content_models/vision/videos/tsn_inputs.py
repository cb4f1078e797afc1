"""Keep the training inputs of a `Tsn` on disk, so that memory does not grow with the number of videos."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from content_models.pretrained import get_model_version
from content_models.runtime import ExportSpec, Network, load_network
from content_models.training.loop import spawn_rng
from content_models.vision.videos.model import TSN_METHODS
from content_models.vision.videos.segments import (
    CROP_SIZE,
    SEGMENT_COUNT,
    crop_frames,
    select_segment_frames,
    select_spaced_frames,
)
from content_models.vision.videos.tsn import Tsn

STORED_SHORT_SIDE = 256
STORED_CROP_COUNT = 3
"""How many crops of a video go through the frozen layers: the central one, and random ones."""


@cache
def _load_frozen_layers(backbone: str) -> Network:
    def build_spec() -> ExportSpec:
        config = {"backbone": backbone, "end_to_end": False, "classes": [""], **TSN_METHODS["tsn-plain"]}
        return ExportSpec(Tsn(config).front, (np.zeros((2, CROP_SIZE, CROP_SIZE, 3), np.uint8),), fixed_row_shape=True)

    return load_network(f"frozen layers {get_model_version(backbone)}", build_spec)


class TsnInputStore:
    """One file in `directory` for each video: its frames if the TSN trains end to end, or else its frozen features."""

    def __init__(self, config: dict[str, Any], directory: Path, seed: int) -> None:
        self._is_end_to_end = config["end_to_end"]
        self._backbone = config["backbone"]
        self._directory = directory
        self._rng = np.random.default_rng(seed)
        self._video_count = 0
        directory.mkdir(parents=True, exist_ok=True)

    def add_video(self, frames: Sequence[np.ndarray]) -> Path:
        """Store the `select_spaced_frames` of `frames`, and return the path for `sample_inputs`."""
        frames = select_spaced_frames(frames)
        if self._is_end_to_end:
            scale = min(1, STORED_SHORT_SIDE / min(frames[0].shape[:2]))
            arrays = [cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for frame in frames]
        else:
            random_crops = [crop_frames(frames, self._rng) for _ in range(STORED_CROP_COUNT - 1)]
            frozen_layers = _load_frozen_layers(self._backbone)
            arrays = [frozen_layers(crops)[0].astype(np.float16) for crops in (crop_frames(frames), *random_crops)]
        path = self._directory / f"{self._video_count}.npy"
        np.save(path, np.stack(arrays))
        self._video_count += 1
        return path

    def sample_inputs(self, path: Path, *, augment: bool) -> np.ndarray:
        """Return an input of `Tsn.embed_frames` for the video at `path`. `augment` makes its frames and crop random."""
        stored_inputs = np.load(path, mmap_mode="r")
        rng = spawn_rng() if augment else None
        offsets = rng.random(SEGMENT_COUNT) if rng else 0.5
        if self._is_end_to_end:
            return crop_frames(list(stored_inputs[select_segment_frames(len(stored_inputs), offsets)]), rng)
        crop_index = rng.integers(STORED_CROP_COUNT) if rng else 0
        return stored_inputs[crop_index, select_segment_frames(stored_inputs.shape[1], offsets)]
