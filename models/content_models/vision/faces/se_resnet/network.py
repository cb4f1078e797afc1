"""The face embedding network."""

import torch
from torch import Tensor, nn

from content_models.vision.faces.embedder import CHIP_INTERIOR, VECTOR_WIDTH
from content_models.vision.faces.squeeze_excitation import SqueezeExcitation
from content_models.vision.resnet import load_resnet


class SeResNet(nn.Module):
    """SE-ResNet (Hu et al., 2018): a ResNet with a squeeze-and-excitation layer on each residual branch.

    uint8 chips [batch, CHIP_SIZE, CHIP_SIZE, 3] -> unit vectors [batch, VECTOR_WIDTH].

    The vectors have dlib's 128 values instead of the usual 512, since the video embedding has that many for a face.
    """

    def __init__(self, backbone: str) -> None:
        super().__init__()
        resnet = load_resnet(backbone)
        for stage, channel_count in zip(resnet.stages, resnet.stage_channels, strict=True):
            for block in stage:
                block.se = SqueezeExcitation(channel_count)
        self.stem = resnet.stem.requires_grad_(False)
        self.encoder = nn.Sequential(*resnet.stages)
        self.head = nn.Sequential(
            nn.Linear(resnet.stage_channels[-1], VECTOR_WIDTH, bias=False), nn.BatchNorm1d(VECTOR_WIDTH, affine=False)
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, chips: Tensor) -> Tensor:
        features = self.encoder(self.stem(chips[:, CHIP_INTERIOR, CHIP_INTERIOR])).mean((2, 3))
        return nn.functional.normalize(self.head(features).float(), dim=1)
