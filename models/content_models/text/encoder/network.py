"""A pretrained transformer encoder that returns the states of several layers."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModel
from transformers.utils import logging

from content_models.layers import MASK_PENALTY
from content_models.pretrained import download_model
from content_models.runtime.int8 import is_transformer_block_layer, measure_ranges
from content_models.text.encoder.config import EncoderConfig


class Transformer(nn.Module):
    """A BERT-like encoder (Devlin et al., 2019).

    token_ids, mask [batch, tokens] -> states [batch, tokens, state_width].

    The states are those after a third, two thirds and all of the layers. A sentence encoder's last layer represents
    the sentence and has lost much of each word's identity, and the taggers need both.
    """

    def __init__(self, model_name: str) -> None:
        super().__init__()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        self.encoder = AutoModel.from_pretrained(download_model(model_name), dtype=torch.float32)

    def forward(self, token_ids: Tensor, mask: Tensor) -> Tensor:
        return self._compute_states(mask, input_ids=token_ids)

    def measure_block_ranges(self, batches: Iterable[Sequence[np.ndarray]]) -> dict[str, np.ndarray]:
        """Return the int8 ranges of the blocks' linear layers on `batches`, each of token ids and a mask."""

        def run_batches() -> None:
            for batch in batches:
                token_ids, mask = (torch.as_tensor(array, device=self.encoder.device) for array in batch)
                self._compute_states(mask, input_ids=token_ids)

        ranges = measure_ranges(self, run_batches)
        return {name: magnitudes for name, magnitudes in ranges.items() if is_transformer_block_layer(name)}

    def _compute_states(self, mask: Tensor, **inputs: Tensor) -> Tensor:
        # transformers passes an additive mask on unchanged. For a 0/1 mask it takes shortcuts that depend on the
        # values, and an export would keep those of its example.
        attention_bias = (mask[:, None, None, :].to(self.encoder.dtype) - 1) * MASK_PENALTY
        outputs = self.encoder(**inputs, attention_mask=attention_bias, output_hidden_states=True)
        depth = len(outputs.hidden_states) - 1
        layer_count = EncoderConfig.state_layer_count
        layer_indices = [position * depth // layer_count for position in range(1, layer_count + 1)]
        return torch.cat([outputs.hidden_states[index] for index in layer_indices], dim=-1)


class SumPooledTransformer(Transformer):
    """The form of `Transformer` that is served.

    embeddings [batch, tokens, embedding_width] in float16, mask [batch, tokens]
    -> states in float16, and the sum of the last layer over the tokens [batch, width].

    The caller looks up the embeddings. They are nine tenths of a multilingual encoder's weights, and OpenVINO reads
    every weight of a network when it loads it.
    """

    @torch.no_grad()
    def build_embedding_table(self) -> np.ndarray:
        """Return the input embedding of each token [vocabulary, embedding_width], in float16."""
        embedding_layer = self.encoder.get_input_embeddings()
        return embedding_layer(torch.arange(len(embedding_layer.weight))).half().numpy()

    def forward(self, embeddings: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        states = self._compute_states(mask, inputs_embeds=embeddings.float())
        return states.half(), (select_last_layer(states).float() * mask[..., None]).sum(1)


def select_last_layer(states: Tensor) -> Tensor:
    """Return the last layer [..., width] of `states` [..., state_width]."""
    return states.chunk(EncoderConfig.state_layer_count, dim=-1)[-1]
