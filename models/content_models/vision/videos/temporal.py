"""The trained layers of a temporal segment network (Wang et al., 2016) whose backbone is frozen."""

from typing import Any

import torch
from torch import Tensor, nn

from content_models.vision.videos.backbone import CELL_WIDTH, FEATURE_WIDTHS, GRID_SIZE, MOBILENET_WIDTH, SIGLIP_WIDTH
from content_models.vision.videos.netvlad import NetVlad, VideoHead
from content_models.vision.videos.segments import SEGMENT_COUNT

BLOCK_CHANNELS = 64
FRAME_WIDTH = SIGLIP_WIDTH + MOBILENET_WIDTH
MOBILENET_WEIGHT = 0.5
"""The norm of the MobileNetV2 part of a frame's vector, relative to the SigLIP part."""
SEGMENT_BIAS = 3.0
"""The initial logit of a frame for the NetVLAD centre of its segment."""
MIN_CHANGE_VARIANCE = 1e-5
"""Keeps the compression noise of a still video from being scaled up to the size of motion."""


def transpose_groups(feature_maps: Tensor) -> Tensor:
    """Apply video shuffle (Ma et al., 2019), which is its own inverse.

    feature maps [videos * SEGMENT_COUNT, channels, height, width] -> the same shape.

    The channels form SEGMENT_COUNT groups. Frame i receives group i of every frame of its video, in time order.
    """
    groups = feature_maps.unflatten(0, (-1, SEGMENT_COUNT)).unflatten(2, (SEGMENT_COUNT, -1))
    return groups.transpose(1, 2).flatten(2, 3).flatten(0, 1)


class ShuffleBlock(nn.Module):
    """The residual branch of a bottleneck block whose 3 × 3 convolution lies between two video shuffles.

    cells [videos, SEGMENT_COUNT, GRID_SIZE ** 2, CELL_WIDTH] -> [videos, SEGMENT_COUNT, FRAME_WIDTH], initially zero.

    Unlike the paper's, it reads each cell's difference from its mean over time, so it cannot memorize a background.
    """

    def __init__(self) -> None:
        super().__init__()
        self.reduce = nn.Linear(CELL_WIDTH, BLOCK_CHANNELS, bias=False)
        self.convolution = nn.Conv2d(BLOCK_CHANNELS, BLOCK_CHANNELS, 3, padding=1)
        self.expand = nn.Linear(BLOCK_CHANNELS, FRAME_WIDTH, bias=False)
        nn.init.zeros_(self.expand.weight)

    def forward(self, cells: Tensor) -> Tensor:
        cells = self.reduce(cells)
        changes = cells - cells.mean(1, keepdim=True)
        changes = changes * (changes.square().mean((1, 2, 3), keepdim=True) + MIN_CHANGE_VARIANCE).rsqrt()
        feature_maps = changes.flatten(0, 1).transpose(1, 2).unflatten(2, (GRID_SIZE, GRID_SIZE))
        feature_maps = transpose_groups(self.convolution(transpose_groups(feature_maps))).relu()
        # Without this factor, a few optimizer steps would make the branch larger than the frames' unit vectors.
        return FRAME_WIDTH**-0.5 * self.expand(feature_maps.mean((2, 3)).unflatten(0, (-1, SEGMENT_COUNT)))


class OrderedNetVlad(NetVlad):
    """A NetVLAD in which each centre prefers one segment, so that its output depends on the order of the frames.

    The paper's is orderless. This one pools each frame's difference from the mean, which `VideoHead` adds back.
    """

    def __init__(self) -> None:
        super().__init__(FRAME_WIDTH, centre_count=SEGMENT_COUNT)
        self.segment_bias = nn.Parameter(SEGMENT_BIAS * torch.eye(SEGMENT_COUNT))

    def forward(self, frames: Tensor, frame_weights: Tensor, assignment_bias: Tensor | float = 0) -> Tensor:
        return super().forward(
            frames - frames.mean(1, keepdim=True), frame_weights, self.segment_bias + assignment_bias
        )


class TemporalNetwork(nn.Module):
    """A `ShuffleBlock` if `config` has `shuffle`, followed by a `VideoHead`.

    backbone features [videos, SEGMENT_COUNT, sum(FEATURE_WIDTHS)] -> logits [videos, classes].
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.shuffle = ShuffleBlock() if config["shuffle"] else None
        self.head = VideoHead(config, FRAME_WIDTH)
        if config["netvlad"]:
            self.head.vlad = OrderedNetVlad()

    def embed_frames(self, features: Tensor) -> Tensor:
        """Return the input [videos, SEGMENT_COUNT, FRAME_WIDTH] of `head`. `features` may have flattened videos."""
        features = features.reshape(-1, SEGMENT_COUNT, sum(FEATURE_WIDTHS))
        siglip_vectors, mobilenet_vectors, cells = features.split(FEATURE_WIDTHS, dim=2)
        vectors = torch.cat([siglip_vectors, MOBILENET_WEIGHT * mobilenet_vectors], dim=2)
        return vectors + self.shuffle(cells.unflatten(2, (-1, CELL_WIDTH))) if self.shuffle else vectors

    def forward(self, features: Tensor) -> Tensor:
        frames = self.embed_frames(features)
        return self.head(frames, torch.ones_like(frames[..., 0]) / SEGMENT_COUNT)
