"""Compute the ImageNet features of video frames with MobileNetV2, for clustering."""

from collections.abc import Sequence

import cv2
import numpy as np

from content_models.pretrained import get_model_version
from content_models.runtime import ExportSpec, load_network
from content_models.runtime.cache import cache_loader
from content_models.vectors import l2_normalize

INPUT_SIZE = 128
"""Frames are resized to this side, which costs a third of ImageNet's 224."""
SAME_SCENE_FEATURE_VARIANCE = 0.2
"""The mean squared distance of unit features to their cluster centres at which frames show the same scene.

It is the largest value at which `benchmarks/key_frame_features.py` gives four scenes at least four clusters on average.
"""


class FrameEncoder:
    """Embed frames with the timm MobileNetV2 that has the hub name or directory `name`. Thread-safe."""

    def __init__(self, name: str) -> None:
        def build_spec() -> ExportSpec:
            from torch import nn

            from content_models.vision.mobilenet import load_mobilenet

            mobilenet = load_mobilenet(name)
            layers = [mobilenet.stem, *mobilenet.stages, mobilenet.head, nn.AdaptiveAvgPool2d(1), nn.Flatten()]
            return ExportSpec(nn.Sequential(*layers), (np.zeros((1, INPUT_SIZE, INPUT_SIZE, 3), np.uint8),))

        self._network = load_network(f"frame features {INPUT_SIZE} {get_model_version(name)}", build_spec)

    def embed_frames(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return unit vectors [images, width] for the RGB `images`."""
        inputs = (cv2.resize(image, (INPUT_SIZE, INPUT_SIZE), interpolation=cv2.INTER_AREA) for image in images)
        return l2_normalize(np.concatenate([self._network(pixels[None])[0] for pixels in inputs]))


load_frame_encoder = cache_loader(FrameEncoder)
