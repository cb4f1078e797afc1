"""Whisper (Radford et al., 2022) as two networks: an audio encoder, and one step of a decoder with a key-value cache.

It departs from the paper in two ways. The encoder accepts less than 30 seconds, and the decoder's weights are int8.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, gelu
from transformers import WhisperForConditionalGeneration
from transformers.utils import logging

from content_models.runtime.int8 import quantize_weights

MASKED_SCORE = -1e4
"""Added to the attention score of an unused position. It is finite in float16."""


def load_pretrained(directory: Path) -> Any:
    """Return the transformers model in `directory`, whose layers the two networks take."""
    logging.disable_progress_bar()
    return WhisperForConditionalGeneration.from_pretrained(directory, dtype=torch.float32)


def _split_heads(states: Tensor, attention: Any) -> Tensor:
    """[1, positions, width] -> [1, heads, positions, head width]."""
    return states.reshape(1, -1, attention.num_heads, attention.head_dim).transpose(1, 2)


def _project_memory(attention: Any, states: Tensor) -> tuple[Tensor, Tensor]:
    """Return the keys and the values of `states`."""
    return _split_heads(attention.k_proj(states), attention), _split_heads(attention.v_proj(states), attention)


def _attend(
    attention: Any, states: Tensor, transposed_keys: Tensor, values: Tensor, mask: Tensor | float = 0
) -> Tensor:
    """OpenVINO's own attention operator scales and transposes the keys, which would double the cost of a step."""
    queries = _split_heads(attention.q_proj(states) * attention.head_dim**-0.5, attention)
    heads = (queries @ transposed_keys + mask).softmax(dim=-1) @ values
    return attention.out_proj(heads.transpose(1, 2).reshape(1, -1, attention.embed_dim))


def _feed_forward(layer: Any, states: Tensor) -> Tensor:
    return layer.fc2(gelu(layer.fc1(layer.final_layer_norm(states))))


class AudioEncoder(nn.Module):
    """Encode log-mel spectra [1, bands, steps] for the cross-attention of each decoder layer.

    The outputs alternate: keys [1, heads, head width, steps / 2], and values [1, heads, steps / 2, head width].
    """

    def __init__(self, pretrained: Any) -> None:
        super().__init__()
        self.encoder = pretrained.model.encoder
        self.cross_attentions = nn.ModuleList(layer.encoder_attn for layer in pretrained.model.decoder.layers)

    def forward(self, spectra: Tensor) -> tuple[Tensor, ...]:
        states = gelu(self.encoder.conv2(gelu(self.encoder.conv1(spectra)))).transpose(1, 2)
        states = states + self.encoder.embed_positions(torch.arange(states.shape[1], device=states.device))
        for layer in self.encoder.layers:
            normalised = layer.self_attn_layer_norm(states)
            keys, values = _project_memory(layer.self_attn, normalised)
            states = states + _attend(layer.self_attn, normalised, keys.transpose(2, 3), values)
            states = states + _feed_forward(layer, states)
        states = self.encoder.layer_norm(states)
        outputs: list[Tensor] = []
        for attention in self.cross_attentions:
            keys, values = _project_memory(attention, states)
            outputs += [keys.transpose(2, 3), values]
        return tuple(outputs)


class DecoderStep(nn.Module):
    """Predict the token that follows `token` [1, 1], which is at `position` [1, 1].

    `cache` [2 × layers, heads, capacity, head width] has the self-attention keys and values of the earlier positions,
    and `audio` is the output of `AudioEncoder`. The results are the logits [1, 1, vocabulary], and the cache's entry
    for `position` [2 × layers, heads, 1, head width].
    """

    def __init__(self, pretrained: Any) -> None:
        super().__init__()
        self.decoder = pretrained.model.decoder
        self.output_layer = pretrained.proj_out
        quantize_weights(self)

    def forward(self, token: Tensor, position: Tensor, cache: Tensor, *audio: Tensor) -> tuple[Tensor, Tensor]:
        states = self.decoder.embed_tokens(token) + embedding(position, self.decoder.embed_positions.weight)
        # The new position is attended to as index 0, so the cache's positions are shifted by one.
        mask = (torch.arange(cache.shape[2] + 1, device=cache.device) > position).float() * MASKED_SCORE
        cache_entries: list[Tensor] = []
        for index, layer in enumerate(self.decoder.layers):
            normalised = layer.self_attn_layer_norm(states)
            key, value = _project_memory(layer.self_attn, normalised)
            cache_entries += [key, value]
            keys = torch.cat([key, cache[None, 2 * index]], dim=2)
            values = torch.cat([value, cache[None, 2 * index + 1]], dim=2)
            states = states + _attend(layer.self_attn, normalised, keys.transpose(2, 3), values, mask)
            normalised = layer.encoder_attn_layer_norm(states)
            states = states + _attend(layer.encoder_attn, normalised, audio[2 * index], audio[2 * index + 1])
            states = states + _feed_forward(layer, states)
        return self.output_layer(self.decoder.layer_norm(states)), torch.cat(cache_entries)
