"""The recogniser that is trained from random weights: EfficientNet blocks under the attention decoder."""

from typing import Any

import torch
from torch import Tensor, nn

from content_models.ocr.attention.decoder import AttentionSeq2Seq, locate_characters
from content_models.ocr.attention.dimensions import INPUT_HEIGHT

FEATURE_CHANNELS = 96
VERTICAL_STRIDE = 8

type Stride = int | tuple[int, int]


def _build_convolution(
    input_channels: int, output_channels: int, kernel_size: int, stride: Stride = 1, groups: int = 1
) -> list[nn.Module]:
    """Return a convolution and its batch normalization."""
    padding = kernel_size // 2
    convolution = nn.Conv2d(input_channels, output_channels, kernel_size, stride, padding, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(output_channels)]


def _build_fused_block(
    input_channels: int, hidden_channels: int, output_channels: int, stride: Stride
) -> list[nn.Module]:
    """Return the layers of a Fused-MBConv block, which is faster than `MbConv` on large maps (Tan and Le, 2021)."""
    return [
        *_build_convolution(input_channels, hidden_channels, 3, stride),
        nn.SiLU(),
        *_build_convolution(hidden_channels, output_channels, 1),
    ]


class MbConv(nn.Module):
    """EfficientNet's inverted residual block, with squeeze and excitation (Tan and Le, 2019).

    feature maps [batch, channels, height, width] -> the same shape.

    It squeezes each column separately, so that a character's features do not depend on the length of its line.
    """

    def __init__(self, channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.expand = nn.Sequential(
            *_build_convolution(channels, hidden_channels, 1),
            nn.SiLU(),
            *_build_convolution(hidden_channels, hidden_channels, 3, groups=hidden_channels),
            nn.SiLU(),
        )
        self.excite = nn.Sequential(
            nn.Conv2d(hidden_channels, channels // 4, 1), nn.SiLU(), nn.Conv2d(channels // 4, hidden_channels, 1)
        )
        self.project = nn.Sequential(*_build_convolution(hidden_channels, channels, 1))

    def forward(self, feature_maps: Tensor) -> Tensor:
        hidden = self.expand(feature_maps)
        return feature_maps + self.project(hidden * self.excite(hidden.mean(2, keepdim=True)).sigmoid())


class AttentionRecogniser(AttentionSeq2Seq):
    """The attention recogniser on its own EfficientNet backbone.

    uint8 pixels [lines, INPUT_HEIGHT, width, 3] -> logits [lines, steps, alphabet + 1], character counts [lines].
    There are width / PIXELS_PER_STEP steps, and only the first `count` rows of a line's logits are characters.
    """

    def __init__(self, config: dict[str, Any], width: int = 256) -> None:
        super().__init__(width)
        self.features = nn.Sequential(
            *_build_convolution(3, 24, 3, stride=2),
            nn.SiLU(),
            *_build_fused_block(24, 64, 48, stride=2),
            *_build_fused_block(48, 128, FEATURE_CHANNELS, stride=(2, 1)),
            MbConv(FEATURE_CHANNELS, 192),
        )
        self.features.to(memory_format=torch.channels_last)
        column_width = FEATURE_CHANNELS * INPUT_HEIGHT // VERTICAL_STRIDE
        self.columns = nn.Sequential(nn.Conv1d(column_width, width, 3, padding=1), nn.BatchNorm1d(width), nn.SiLU())
        self.out = nn.Linear(width, len(config["alphabet"]) + 1)

    def encode(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the states [lines, steps, width] and the CTC logits [lines, steps, alphabet + 1]. Index 0 is blank."""
        feature_maps = self.features((pixels.float() / 127.5 - 1).permute(0, 3, 1, 2))
        states = self.encode_columns(self.columns(feature_maps.flatten(1, 2)).transpose(1, 2))
        return states, self.out(self.norm(states))

    def decode(self, states: Tensor, character_steps: Tensor) -> Tensor:
        """Return logits [lines, characters, alphabet + 1] at `character_steps` [lines, characters]."""
        return self.out(self.norm(self.decode_states(states, character_steps)))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        states, ctc_logits = self.encode(pixels.reshape(pixels.shape[0], INPUT_HEIGHT, -1, 3))
        character_steps, character_counts = locate_characters(ctc_logits)
        return self.decode(states, character_steps), character_counts
