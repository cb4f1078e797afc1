"""The image and text towers of SigLIP 2 (Tschannen et al., 2025)."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import SiglipTextModel, SiglipVisionModel
from transformers.utils import logging

from content_models.model_names import SIGLIP
from content_models.pretrained import download_model


def _load_tower(model_class: type) -> Any:
    logging.set_verbosity_error()  # each tower reports the other's weights as unexpected
    logging.disable_progress_bar()
    return model_class.from_pretrained(download_model(SIGLIP), dtype=torch.float32)  # type: ignore[attr-defined]


class ImageTower(nn.Module):
    """Embed images: uint8 RGB pixels [batch, 224, 224, 3] -> unit vectors [batch, 768]."""

    def __init__(self) -> None:
        super().__init__()
        self.tower = _load_tower(SiglipVisionModel)
        self.image_size = self.tower.config.image_size

    def forward(self, pixels: Tensor) -> Tensor:
        pixel_values = pixels.reshape(-1, self.image_size, self.image_size, 3).permute(0, 3, 1, 2).float() / 127.5 - 1
        return nn.functional.normalize(self.tower(pixel_values=pixel_values).pooler_output, dim=1)


class TextTower(nn.Module):
    """Embed texts: token ids [batch, n] and their ascending positions [batch, n] -> unit vectors [batch, 768].

    It was pretrained on 64 positions without an attention mask, and it pools the last, which `positions` must include.
    Unlike in the paper, a caller may omit positions that hold padding. These are not computed, and attention reads
    their mean keys and values over `reference_ids` [texts, 64] instead. With all 64, the result is the paper's.
    """

    def __init__(self, reference_ids: Tensor) -> None:
        super().__init__()
        self.tower = _load_tower(SiglipTextModel)
        mean_keys = []
        mean_values = []
        with torch.no_grad():
            layer_inputs = self.tower(input_ids=reference_ids, output_hidden_states=True).hidden_states[:-1]
            for layer, states in zip(self.tower.encoder.layers, layer_inputs, strict=True):
                mean_states = layer.layer_norm1(states).mean(0)
                mean_keys.append(layer.self_attn.k_proj(mean_states))
                mean_values.append(layer.self_attn.v_proj(mean_states))
        self.mean_keys = nn.Buffer(torch.stack(mean_keys))
        self.mean_values = nn.Buffer(torch.stack(mean_values))

    def forward(self, token_ids: Tensor, positions: Tensor) -> Tensor:
        all_positions = torch.arange(self.mean_keys.shape[1], device=positions.device)
        # [batch, 64, n] moves each computed key or value to its position.
        scatter_matrix = (all_positions[:, None] == positions[:, None, :]).to(self.mean_keys.dtype)
        omitted_mask = 1 - scatter_matrix.sum(2, keepdim=True)
        states = self.tower.embeddings(input_ids=token_ids, position_ids=positions)
        for layer_index, layer in enumerate(self.tower.encoder.layers):
            attention = layer.self_attn
            inputs = layer.layer_norm1(states)
            keys = scatter_matrix @ attention.k_proj(inputs) + omitted_mask * self.mean_keys[layer_index]
            values = scatter_matrix @ attention.v_proj(inputs) + omitted_mask * self.mean_values[layer_index]
            heads = [
                projection.unflatten(2, (attention.num_heads, attention.head_dim)).transpose(1, 2)
                for projection in (attention.q_proj(inputs), keys, values)
            ]
            outputs = nn.functional.scaled_dot_product_attention(heads[0], heads[1], heads[2])
            states = states + attention.out_proj(outputs.transpose(1, 2).flatten(2))
            states = states + layer.mlp(layer.layer_norm2(states))
        return nn.functional.normalize(self.tower.head(self.tower.final_layer_norm(states[:, -1])), dim=1)
