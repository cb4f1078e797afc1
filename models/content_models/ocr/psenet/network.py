"""PSENet (Wang et al., 2019): a feature pyramid that segments each text line at several kernel scales.

Both networks return logits [batch, kernels, height / 2, width / 2], the smallest kernel first. They have three kernels
in place of the paper's seven, and a narrow pyramid: captions are seldom curved.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from content_models.ocr.ppocr_backbones import DETECTION_CHANNELS, has_ppocr_backbone

KERNEL_SCALES = (0.6, 0.8, 1.0)
"""The size of each kernel, relative to the whole line."""
PYRAMID_CHANNELS = 32


def _fuse_pyramid(lateral_maps: Sequence[Tensor]) -> Tensor:
    """Sum `lateral_maps`, the finest first, from the top down, and concatenate all levels at the finest resolution."""
    pyramid = [lateral_maps[-1]]
    for lateral_map in reversed(lateral_maps[:-1]):
        pyramid = [nn.functional.interpolate(level, scale_factor=2.0) for level in pyramid]
        pyramid.append(lateral_map + pyramid[-1])
    return torch.cat(pyramid, dim=1)


def _build_block(input_channels: int, kernel_size: int) -> nn.Sequential:
    convolution = nn.Conv2d(input_channels, PYRAMID_CHANNELS, kernel_size, padding=kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(PYRAMID_CHANNELS), nn.ReLU())


class TransferPseNet(nn.Module):
    """PSENet on the four feature maps of `load_detection_backbone`.

    Its last layer predicts the 2×2 pixels of each cell, since an interpolation would blur the kernels of small print.
    """

    def __init__(self) -> None:
        super().__init__()
        self.lateral_layers = nn.ModuleList(_build_block(channels, 1) for channels in DETECTION_CHANNELS)
        self.head = nn.Sequential(
            _build_block(len(DETECTION_CHANNELS) * PYRAMID_CHANNELS, 1),
            _build_block(PYRAMID_CHANNELS, 3),
            _build_block(PYRAMID_CHANNELS, 3),
            nn.Conv2d(PYRAMID_CHANNELS, 4 * len(KERNEL_SCALES), 1),
            nn.PixelShuffle(2),
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, *stage_maps: Tensor) -> Tensor:
        lateral_maps = [layer(stage_map) for layer, stage_map in zip(self.lateral_layers, stage_maps, strict=True)]
        return self.head(_fuse_pyramid(lateral_maps))


class ResNetPseNet(nn.Module):
    """PSENet on the timm ResNet `backbone`, which is fine-tuned. It takes uint8 pixels [batch, height, width, 3]."""

    def __init__(self, backbone: str) -> None:
        from content_models.vision.resnet import load_resnet

        super().__init__()
        resnet = load_resnet(backbone)
        self.stem = resnet.stem.requires_grad_(False)
        self.encoder = nn.ModuleList(resnet.stages)
        # The pyramid's lateral connections.
        self.sides = nn.ModuleList(nn.Conv2d(channels, PYRAMID_CHANNELS, 1) for channels in resnet.stage_channels)
        self.out = nn.Sequential(
            *_build_block(len(resnet.stages) * PYRAMID_CHANNELS, 3), nn.Conv2d(PYRAMID_CHANNELS, len(KERNEL_SCALES), 1)
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> Tensor:
        feature_maps = self.stem(pixels)
        lateral_maps = []
        for stage, lateral_layer in zip(self.encoder, self.sides, strict=True):
            feature_maps = stage(feature_maps)
            lateral_maps.append(lateral_layer(feature_maps))
        return nn.functional.interpolate(self.out(_fuse_pyramid(lateral_maps)), scale_factor=2.0, mode="bilinear")


def build_psenet(config: dict[str, Any]) -> nn.Module:
    """Return the untrained network for the `backbone` of `config`."""
    return TransferPseNet() if has_ppocr_backbone(config) else ResNetPseNet(config["backbone"])
