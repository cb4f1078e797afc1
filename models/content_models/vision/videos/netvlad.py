"""Pool the frame vectors of a video into one vector, and classify it."""

from typing import Any

import torch
from torch import Tensor, nn

POOLED_NORM = 16
DROPOUT = 0.3


class NetVlad(nn.Module):
    """NetVLAD (Arandjelović et al., 2016), on reduced frame vectors and with a weight for each frame.

    frames [videos, frames, width], frame weights [videos, frames] -> [videos, width], which starts at zero.
    """

    def __init__(self, width: int, reduced_width: int = 128, centre_count: int = 8) -> None:
        super().__init__()
        self.reduce = nn.Linear(width, reduced_width)
        self.assign = nn.Linear(reduced_width, centre_count)
        self.centres = nn.Parameter(0.1 * torch.randn(centre_count, reduced_width))
        self.widen = nn.Linear(centre_count * reduced_width, width, bias=False)
        nn.init.zeros_(self.widen.weight)

    def forward(self, frames: Tensor, frame_weights: Tensor, assignment_bias: Tensor | float = 0) -> Tensor:
        """`assignment_bias` [frames, centre_count] is added to the logits that assign the frames to the centres."""
        frames = self.reduce(frames)
        logits = self.assign(frames) + assignment_bias
        assignments = (logits.softmax(2) * frame_weights[..., None]).transpose(1, 2)
        residuals = assignments @ frames - assignments.sum(2, keepdim=True) * self.centres
        return self.widen(nn.functional.normalize(nn.functional.normalize(residuals, dim=2).flatten(1), dim=1))


class ContextGating(nn.Module):
    """Context gating (Miech et al., 2017), with a low-rank gate that starts as the identity.

    vectors [videos, width] -> the same shape.
    """

    def __init__(self, width: int, rank: int = 32) -> None:
        super().__init__()
        self.down = nn.Linear(width, rank)
        self.up = nn.Linear(rank, width, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, vectors: Tensor) -> Tensor:
        return 2 * vectors * self.up(self.down(vectors)).sigmoid()


class VideoHead(nn.Module):
    """Classify a video from its frame vectors.

    frames [videos, frames, width], frame weights [videos, frames] -> logits [videos, classes].

    NetVLAD's output is added to the mean of the frames and does not replace it, so a few hundred videos are enough.
    """

    def __init__(self, config: dict[str, Any], width: int) -> None:
        super().__init__()
        self.width = width
        self.out = nn.Linear(width, len(config["classes"]))
        self.vlad = NetVlad(width) if config["netvlad"] else None
        self.gate = ContextGating(width) if config["netvlad"] else None

    def pool_frames(self, frames: Tensor, frame_weights: Tensor) -> Tensor:
        """Return the input [videos, width] of the output layer, with the norm POOLED_NORM."""
        frames = nn.functional.normalize(frames.float(), dim=2) * self.width**0.5
        pooled = (frame_weights[..., None] * frames).sum(1)
        if self.vlad and self.gate:
            pooled = self.gate(pooled + self.vlad(frames, frame_weights))
        return POOLED_NORM * nn.functional.normalize(pooled.float(), dim=1)

    def forward(self, frames: Tensor, frame_weights: Tensor) -> Tensor:
        return self.out(nn.functional.dropout(self.pool_frames(frames, frame_weights), DROPOUT, self.training))
