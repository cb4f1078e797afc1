"""Load a pretrained MobileNetV2 (Sandler et al., 2018) as a stem and three stages, for use as a backbone."""

from typing import Any, NamedTuple

import timm
from torch import nn

from content_models.pretrained import download_model
from content_models.runtime.cache import guard_model_loading
from content_models.vision.resnet import PixelNormalization


class MobileNet(NamedTuple):
    """The layers of a MobileNetV2, without its classifier. `stem` takes uint8 pixels [batch, height, width, 3]."""

    stem: nn.Sequential
    """Its output has a stride of 4."""
    stages: list[nn.Sequential]
    """Sequences of inverted residual blocks, whose outputs have strides of 8, 16 and 32."""
    stage_channels: list[int]
    """The output channels of each stage."""
    head: nn.Sequential
    """The last convolution, whose pooled output the classifier reads."""


def load_mobilenet(name: str) -> MobileNet:
    """Load the timm MobileNetV2 with the hub name or directory `name`."""
    with guard_model_loading(name):
        model: Any = timm.create_model(f"local-dir:{download_model(name)}", pretrained=True, num_classes=0)
        if not model.pretrained_cfg["architecture"].startswith("mobilenetv2"):
            raise ValueError(f"its architecture is {model.pretrained_cfg['architecture']}, and must be a MobileNetV2")
        blocks = model.blocks
        stem = nn.Sequential(PixelNormalization(), model.conv_stem, model.bn1, *blocks[0], *blocks[1])
        stages = [
            nn.Sequential(*blocks[2]),
            nn.Sequential(*blocks[3], *blocks[4]),
            nn.Sequential(*blocks[5], *blocks[6]),
        ]
        stage_channels = [feature["num_chs"] for feature in model.feature_info[2:]]
        return MobileNet(stem, stages, stage_channels, nn.Sequential(model.conv_head, model.bn2))
