"""The attention recogniser on PP-OCR's frozen backbone."""

from typing import Any

import torch
from torch import Tensor, nn

from content_models.layers import drop_channels
from content_models.ocr.attention.decoder import AttentionSeq2Seq, gather_steps, locate_characters
from content_models.ocr.ppocr_backbones import CONTEXT_CHANNELS, VISUAL_CHANNELS

DROPOUT_PROBABILITY = 0.1
NEW_CHARACTER_MARGIN = 6
"""A new character's logit is relative to the best of PP-OCR's labels, and starts this far below it."""


class TransferRecogniser(AttentionSeq2Seq):
    """The attention recogniser on the features of `RecognitionBackbone`.

    features [lines, steps, channels] -> logits [lines, steps, alphabet + 1], character counts [lines].
    Only the first `count` rows of a line's logits are characters.

    The output layer is PP-OCR's frozen CTC projection. The encoder and the decoder add a residual to its input, which
    starts at zero. So the untrained network reads as PP-OCR does, and a character needs no training example. The last
    `new_character_count` characters of the alphabet are not in PP-OCR's, and have a trainable output layer.
    """

    def __init__(self, config: dict[str, Any], width: int = 192) -> None:
        super().__init__(width)
        new_character_count = config["new_character_count"]
        self.visual_norm = nn.LayerNorm(VISUAL_CHANNELS)
        self.context_norm = nn.LayerNorm(CONTEXT_CHANNELS)
        self.columns = nn.Sequential(nn.Linear(VISUAL_CHANNELS + CONTEXT_CHANNELS, width), nn.SiLU())
        self.residual = nn.Linear(width, CONTEXT_CHANNELS, bias=False)
        self.projection = nn.Linear(CONTEXT_CHANNELS, len(config["alphabet"]) + 1 - new_character_count)
        self.projection.requires_grad_(False)
        self.new_projection = nn.Linear(width, new_character_count) if new_character_count else None
        nn.init.zeros_(self.residual.weight)

    def encode(self, features: Tensor) -> Tensor:
        """Return the encoder's states [lines, steps, width]."""
        visual_features, context_features = features.split([VISUAL_CHANNELS, CONTEXT_CHANNELS], dim=2)
        inputs = torch.cat([self.visual_norm(visual_features), self.context_norm(context_features)], dim=2)
        return self.encode_columns(self.columns(drop_channels(inputs, DROPOUT_PROBABILITY, self.training)))

    def classify(self, features: Tensor, states: Tensor, labels: Tensor | None = None) -> Tensor:
        """Return the logits of PP-OCR's `labels`, or of all of them, followed by those of the new characters."""
        states = self.norm(states)
        weight = self.projection.weight if labels is None else self.projection.weight[labels]
        bias = self.projection.bias if labels is None else self.projection.bias[labels]
        logits = nn.functional.linear(features[..., VISUAL_CHANNELS:] + self.residual(states), weight, bias)
        if self.new_projection is None:
            return logits
        new_logits = logits.amax(2, keepdim=True) - NEW_CHARACTER_MARGIN + self.new_projection(states)
        return torch.cat([logits, new_logits], dim=2)

    def decode(self, features: Tensor, states: Tensor, character_steps: Tensor, labels: Tensor | None = None) -> Tensor:
        """Return the decoder's logits at `character_steps` [lines, characters]. `labels` is as in `classify`."""
        character_states = self.decode_states(states, character_steps)
        return self.classify(gather_steps(features, character_steps), character_states, labels)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        states = self.encode(features)
        character_steps, character_counts = locate_characters(self.classify(features, states))
        return self.decode(features, states, character_steps), character_counts
