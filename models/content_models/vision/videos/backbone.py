"""Compute the features of a video's frames with the frozen backbone of a TSN.

It has two frame rates, as SlowFast does (Feichtenhofer et al., 2019). MobileNetV2 reads every frame, and SigLIP, which
is far slower and more accurate, reads one representative frame of each part of the video.
"""

import math
from collections.abc import Sequence

import numpy as np

from content_models.model_names import MOBILENET_V2
from content_models.pretrained import get_model_version
from content_models.runtime import ExportSpec, Network, load_network
from content_models.runtime.cache import cache_loader
from content_models.vision.image_text import siglip
from content_models.vision.videos.segments import CROP_SIZE, select_spaced_frames

BACKBONE_VERSION = f"{siglip.VERSION} {get_model_version(MOBILENET_V2)}"
FRAMES_PER_PART = 8
SIGLIP_WIDTH = 768
MOBILENET_WIDTH = 1280
GRID_SIZE = 7
CELL_WIDTH = 416
FEATURE_WIDTHS = (SIGLIP_WIDTH, MOBILENET_WIDTH, GRID_SIZE**2 * CELL_WIDTH)
"""A frame's features are the SigLIP vector of its part, and then its own MobileNetV2 vector and cells."""


@cache_loader
def _load_mobilenet() -> Network:
    def build_spec() -> ExportSpec:
        from content_models.vision.videos.backbone_network import MobileNetFeatures

        return ExportSpec(MobileNetFeatures(), (np.zeros((1, CROP_SIZE, CROP_SIZE, 3), np.uint8),))

    return load_network(f"tsn backbone {get_model_version(MOBILENET_V2)}", build_spec)


def compute_frame_features(frames: Sequence[np.ndarray]) -> np.ndarray:
    """Return float16 features [frames, sum(FEATURE_WIDTHS)] of the `select_spaced_frames` of the RGB `frames`."""
    import cv2  # slow to import, and every command that queues work imports this module

    images = [
        cv2.resize(frame, (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_AREA)
        for frame in select_spaced_frames(frames)
    ]
    outputs = [_load_mobilenet()(image[None]) for image in images]
    vectors, cells = map(np.concatenate, zip(*outputs, strict=True))
    parts = np.array_split(np.arange(len(images)), min(len(images), math.ceil(len(frames) / FRAMES_PER_PART)))
    central_images = [images[part[np.argmax(vectors[part] @ vectors[part].sum(axis=0))]] for part in parts]
    part_vectors = np.repeat(siglip.embed_images(central_images), list(map(len, parts)), axis=0)
    return np.hstack([part_vectors, vectors, cells]).astype(np.float16)
