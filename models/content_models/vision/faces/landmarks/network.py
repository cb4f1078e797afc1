"""The landmark network."""

import torch
from torch import Tensor, nn

from content_models.vision.faces.geometry import LANDMARK_COUNT
from content_models.vision.faces.landmarks.dimensions import CROP_SIZE
from content_models.vision.faces.squeeze_excitation import SqueezeExcitation
from content_models.vision.mobilenet import load_mobilenet

HEATMAP_STRIDE = 8
HEAD_CHANNELS = 64


class LandmarkNetwork(nn.Module):
    """MobileNetV2 with a squeeze-and-excitation layer after each depthwise convolution, and a heatmap head.

    uint8 pixels [batch, CROP_SIZE, CROP_SIZE, 3] -> (x, y) in pixels [batch, LANDMARK_COUNT, 2].

    A landmark is the expected position under its heatmap (Sun et al., 2018). The backbone ends at a stride of 16, since
    the next stage would have only 3 × 3 cells.
    """

    def __init__(self, backbone: str) -> None:
        super().__init__()
        mobilenet = load_mobilenet(backbone)
        self.stem = mobilenet.stem.requires_grad_(False)
        self.encoder = nn.ModuleList(mobilenet.stages[:2])
        for stage in mobilenet.stages[:2]:
            for block in stage:
                block.se = SqueezeExcitation(len(block.get_parameter("conv_dw.weight")))
        self.head = nn.Sequential(
            nn.Conv2d(sum(mobilenet.stage_channels[:2]), HEAD_CHANNELS, 3, padding=1, bias=False),
            nn.BatchNorm2d(HEAD_CHANNELS),
            nn.ReLU(),
            nn.Conv2d(HEAD_CHANNELS, LANDMARK_COUNT, 1),
        )
        coordinates = torch.arange(HEATMAP_STRIDE / 2, CROP_SIZE, HEATMAP_STRIDE)
        self.cell_positions = nn.Buffer(torch.cartesian_prod(coordinates, coordinates).flip(1), persistent=False)
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> Tensor:
        fine_maps = self.encoder[0](self.stem(pixels))
        coarse_maps = nn.functional.interpolate(self.encoder[1](fine_maps), scale_factor=2.0)
        heatmaps = self.head(torch.cat([fine_maps, coarse_maps], dim=1)).flatten(2).float().softmax(2)
        # Autocast would compute a matrix product in bfloat16, which resolves only half a pixel here.
        return (heatmaps[..., None] * self.cell_positions).sum(2)
