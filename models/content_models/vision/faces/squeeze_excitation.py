"""The squeeze-and-excitation layer that the landmark and embedding networks add to a pretrained backbone."""

from torch import Tensor, nn

REDUCTION_RATIO = 16


class SqueezeExcitation(nn.Module):
    """Squeeze-and-excitation (Hu et al., 2018) on feature maps [batch, channel_count, height, width].

    The gate is twice the paper's sigmoid and starts at 1, so inserting the layer leaves a pretrained network unchanged.
    """

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(channel_count, channel_count // REDUCTION_RATIO, 1)
        self.expand = nn.Conv2d(channel_count // REDUCTION_RATIO, channel_count, 1)
        for parameter in self.expand.parameters():
            nn.init.zeros_(parameter)

    def forward(self, feature_maps: Tensor) -> Tensor:
        logits = self.expand(self.reduce(feature_maps.mean((2, 3), keepdim=True)).relu())
        return feature_maps * (2 * logits.sigmoid())
