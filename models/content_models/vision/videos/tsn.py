"""The temporal segment network (Wang et al., 2016) on a fine-tuned ResNet, with video shuffle (Ma et al., 2019)."""

from typing import Any

import torch
from torch import Tensor, nn

from content_models.vision.resnet import load_resnet
from content_models.vision.videos.netvlad import VideoHead
from content_models.vision.videos.segments import CROP_SIZE, SEGMENT_COUNT


def shuffle_channels(feature_maps: Tensor, direction: int) -> Tensor:
    """Give each frame of a video one group of channels from every frame. A `direction` of -1 inverts that of 1.

    feature maps [videos * SEGMENT_COUNT, channels, height, width] -> the same shape.

    The paper also moves a group to other channels. Here it keeps its channels, so the pretrained weights still apply.
    """
    groups = feature_maps.unflatten(0, (-1, SEGMENT_COUNT)).chunk(SEGMENT_COUNT, dim=2)
    return torch.cat([group.roll(direction * index, 1) for index, group in enumerate(groups)], dim=2).flatten(0, 1)


class ShuffledConvolution(nn.Module):
    """Apply `convolution` between `shuffle_channels` and its inverse."""

    def __init__(self, convolution: nn.Module) -> None:
        super().__init__()
        self.convolution = convolution

    def forward(self, feature_maps: Tensor) -> Tensor:
        return shuffle_channels(self.convolution(shuffle_channels(feature_maps, 1)), -1)


class FrozenLayers(nn.Sequential):
    """The untrained part of the backbone: uint8 [frames, CROP_SIZE, CROP_SIZE, 3] -> [frames, channels, height, width].

    With no layers, it returns the pixels.
    """

    def forward(self, pixels: Tensor) -> Tensor:
        return super().forward(pixels.reshape(-1, CROP_SIZE, CROP_SIZE, 3))


class Tsn(nn.Module):
    """A ResNet on one frame of each segment, followed by a `VideoHead`.

    uint8 pixels [videos, SEGMENT_COUNT, CROP_SIZE, CROP_SIZE, 3] -> logits [videos, classes].

    With `end_to_end` in `config` all blocks are trained, and otherwise only the last. With `shuffle`, the last block
    of each trained stage has video shuffle.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        resnet = load_resnet(config["backbone"])
        if config["shuffle"]:
            trained_stages = resnet.stages if config["end_to_end"] else resnet.stages[-1:]
            for stage in trained_stages:
                stage[-1].conv2 = ShuffledConvolution(stage[-1].get_submodule("conv2"))
        blocks = [resnet.stem, *(block for stage in resnet.stages for block in stage)]
        frozen_count = 0 if config["end_to_end"] else len(blocks) - 1
        self.front = FrozenLayers(*blocks[:frozen_count]).requires_grad_(False)
        self.encoder = nn.Sequential(*blocks[frozen_count:])
        self.head = VideoHead(config, resnet.stage_channels[-1])

    def train(self, mode: bool = True) -> Tsn:
        """Set the mode of the head only. Batch normalization keeps its pretrained statistics, as batches are small."""
        super().train(False)
        self.head.train(mode)
        return self

    def embed_frames(self, frozen_outputs: Tensor) -> Tensor:
        """Return [videos, SEGMENT_COUNT, width] from the output of `front`.

        It pools by the maximum, which preserves a small subject that the mean would dilute.
        """
        return self.encoder(frozen_outputs).amax((2, 3)).unflatten(0, (-1, SEGMENT_COUNT))

    def forward(self, pixels: Tensor) -> Tensor:
        frames = self.embed_frames(self.front(pixels))
        return self.head(frames, torch.ones_like(frames[..., 0]) / SEGMENT_COUNT)
