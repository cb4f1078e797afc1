"""The RetinaFace network."""

import torch
from torch import Tensor, nn

from content_models.vision.faces.retinaface.anchors import ANCHORS_PER_CELL, OUTPUT_WIDTH
from content_models.vision.mobilenet import load_mobilenet

PYRAMID_CHANNELS = 64


def _build_convolution(input_channels: int, output_channels: int, kernel_size: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(input_channels, output_channels, kernel_size, padding=kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_channels), nn.ReLU())


class ContextModule(nn.Module):
    """The context module of SSH (Najibi et al., 2017): it concatenates receptive fields of 3, 5 and 7 cells."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.field_3 = _build_convolution(channel_count, channel_count // 2)
        self.field_5 = _build_convolution(channel_count // 2, channel_count // 4)
        self.field_7 = _build_convolution(channel_count // 4, channel_count // 4)

    def forward(self, feature_maps: Tensor) -> Tensor:
        maps_3 = self.field_3(feature_maps)
        maps_5 = self.field_5(maps_3)
        return torch.cat([maps_3, maps_5, self.field_7(maps_5)], dim=1)


class RetinaFace(nn.Module):
    """RetinaFace (Deng et al., 2019): a feature pyramid with a context module on each level, and one shared head.

    uint8 pixels [batch, height, width, 3] -> for each stride,
    [batch, height / stride, width / stride, ANCHORS_PER_CELL * OUTPUT_WIDTH].

    Like the paper's light model, it has a MobileNet backbone and three levels. It has no deformable convolutions and
    no dense 3D branch.
    """

    def __init__(self, backbone: str) -> None:
        super().__init__()
        mobilenet = load_mobilenet(backbone)
        self.stem = mobilenet.stem.requires_grad_(False)
        self.encoder = nn.ModuleList(mobilenet.stages)
        self.laterals = nn.ModuleList(
            _build_convolution(channel_count, PYRAMID_CHANNELS, 1) for channel_count in mobilenet.stage_channels
        )
        self.contexts = nn.ModuleList(
            nn.Sequential(_build_convolution(PYRAMID_CHANNELS, PYRAMID_CHANNELS), ContextModule(PYRAMID_CHANNELS))
            for _ in mobilenet.stages
        )
        self.head = nn.Conv2d(PYRAMID_CHANNELS, ANCHORS_PER_CELL * OUTPUT_WIDTH, 1)
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        feature_maps = self.stem(pixels)
        pyramid = []
        for stage, lateral_layer in zip(self.encoder, self.laterals, strict=True):
            feature_maps = stage(feature_maps)
            pyramid.append(lateral_layer(feature_maps))
        for level in reversed(range(len(pyramid) - 1)):
            pyramid[level] = pyramid[level] + nn.functional.interpolate(pyramid[level + 1], scale_factor=2.0)
        return tuple(
            self.head(context(level_maps)).permute(0, 2, 3, 1)
            for context, level_maps in zip(self.contexts, pyramid, strict=True)
        )
