"""The MobileNetV2 of the frozen backbone of a TSN."""

import torch
from torch import Tensor, nn

from content_models.model_names import MOBILENET_V2
from content_models.vision.mobilenet import load_mobilenet


class MobileNetFeatures(nn.Module):
    """uint8 pixels [frames, CROP_SIZE, CROP_SIZE, 3] -> unit vectors [frames, MOBILENET_WIDTH] and flattened cells.

    The cells [frames, GRID_SIZE ** 2 * CELL_WIDTH] are the last two feature maps, in row-major order.
    """

    def __init__(self) -> None:
        super().__init__()
        mobilenet = load_mobilenet(MOBILENET_V2)
        self.fine_layers = nn.Sequential(mobilenet.stem, *mobilenet.stages[:-1])
        self.coarse_layers = mobilenet.stages[-1]
        self.head = mobilenet.head

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        fine_maps = self.fine_layers(pixels)
        coarse_maps = self.coarse_layers(fine_maps)
        vectors = nn.functional.normalize(self.head(coarse_maps).mean((2, 3)), dim=1)
        feature_maps = (nn.functional.avg_pool2d(fine_maps, 2), coarse_maps)
        cells = torch.cat([nn.functional.normalize(maps, dim=1) for maps in feature_maps], dim=1)
        return vectors, cells.permute(0, 2, 3, 1).flatten(1)
