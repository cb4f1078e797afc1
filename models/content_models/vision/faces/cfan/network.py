"""The C-FAN network."""

import torch
from torch import Tensor, nn

from content_models.vision.faces.embedder import CHIP_INTERIOR, VECTOR_WIDTH
from content_models.vision.mobilenet import load_mobilenet


def build_quality_head(feature_width: int) -> nn.Sequential:
    """Return the layers from features to quality logits. They start at zero, which is average pooling."""
    linear_layer = nn.Linear(feature_width, VECTOR_WIDTH, bias=False)
    nn.init.zeros_(linear_layer.weight)
    return nn.Sequential(nn.BatchNorm1d(feature_width), linear_layer)


def aggregate_vectors(vectors: Tensor, logits: Tensor) -> Tensor:
    """Pool `vectors` [sets, faces, width] to unit vectors [sets, width], with a softmax of `logits` per component."""
    return nn.functional.normalize((logits.softmax(1) * vectors).sum(1), dim=1)


class Cfan(nn.Module):
    """C-FAN (Gong et al., 2019): predicts a quality logit for each component of a face's vector.

    uint8 chips [batch, CHIP_SIZE, CHIP_SIZE, 3] -> logits [batch, VECTOR_WIDTH].

    The paper's head reads the embedder's last feature map, which dlib does not expose. This one reads the pooled stages
    of a frozen MobileNetV2, so it works with any embedder, and faces can be ranked before they are embedded.
    """

    def __init__(self, backbone: str) -> None:
        super().__init__()
        mobilenet = load_mobilenet(backbone)
        self.stem = mobilenet.stem
        self.stages = nn.ModuleList(mobilenet.stages[:2])
        self.head = build_quality_head(sum(mobilenet.stage_channels[:2]))

    def extract_features(self, chips: Tensor) -> Tensor:
        """Return the input [batch, features] of `head`."""
        feature_maps = self.stem(chips[:, CHIP_INTERIOR, CHIP_INTERIOR])
        features = []
        for stage in self.stages:
            feature_maps = stage(feature_maps)
            features.append(feature_maps.mean((2, 3)))
        return torch.cat(features, dim=1)

    def forward(self, chips: Tensor) -> Tensor:
        return self.head(self.extract_features(chips))
