"""Fine-tunes a pretrained encoder through low-rank adapters, and saves it with the adapters merged."""

import json
import shutil
from collections.abc import Sequence
from itertools import batched, groupby
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoTokenizer

from content_models.model_directory import ENCODER_WEIGHTS_FILE, compute_encoder_name, serialize_arrays
from content_models.pretrained import RANGES_FILE, TUNING_METADATA_FILE, download_model
from content_models.runtime.cache import guard_model_loading
from content_models.runtime.int8 import is_transformer_block_layer, iter_linear_layers
from content_models.runtime.machine import get_device
from content_models.text.encoder.config import EncoderConfig
from content_models.text.encoder.network import Transformer, select_last_layer
from content_models.text.encoder.tokenization import WindowTokenizer
from content_models.training.loop import enable_autocast, has_bf16, to_tensors

LORA_RANK = 16
LENGTH_BUCKET_SIZE = 44
"""Windows are padded together if their token counts are in the same bucket of this size."""
CALIBRATION_BATCH_SIZE = 8
DIGEST_LENGTH = 16


class LoraLinear(nn.Module):
    """A frozen linear layer plus a trainable low-rank update (LoRA: Hu et al., 2021).

    inputs [..., in_features] -> [..., out_features]. Unlike the paper's, the update has no scaling factor.

    The frozen weights need no gradient and no optimiser state, so training on a CPU is twice as fast.
    """

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.layer = layer
        self.down = nn.Parameter(torch.randn(layer.in_features, LORA_RANK) / layer.in_features**0.5)
        self.up = nn.Parameter(torch.zeros(LORA_RANK, layer.out_features))

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)
        outputs = self.layer(rows)
        outputs = outputs.addmm_((rows @ self.down).to(outputs.dtype), self.up.to(outputs.dtype))
        return outputs.unflatten(0, inputs.shape[:-1])


class LoraEncoder(nn.Module):
    """A `Transformer` with a `LoraLinear` in place of each linear layer of its blocks."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self._model_name = config.model_name
        self.tokenizer = WindowTokenizer(config)
        dtype = torch.bfloat16 if has_bf16() else torch.float32
        with guard_model_loading(config.name):
            self.network = Transformer(config.model_name).requires_grad_(False).to(dtype)
        if get_device() == "cpu":  # there, the backward pass of the fused attention kernel takes a third of a step
            self.network.encoder.set_attn_implementation("eager")
        for layer_name, layer in iter_linear_layers(self.network):
            if is_transformer_block_layer(layer_name):
                self.network.set_submodule(layer_name, LoraLinear(layer))

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode for any `mode`, which disables dropout.

        Sampling its masks takes a quarter of a step on a CPU, and the adapters are too small to need it.
        """
        return super().train(False)

    def forward(self, windows: Sequence[np.ndarray]) -> Tensor:
        """Return the padded states [windows, tokens, state_width], including those of the prefix and the separator."""
        token_ids, mask = to_tensors(self.tokenizer.pad_windows(windows))
        with enable_autocast():
            return self.network(token_ids, mask)

    def encode_windows(self, windows: Sequence[np.ndarray]) -> list[Tensor]:
        """Return each window's states [tokens, state_width], including those of the prefix and the separator.

        The windows run in buckets of similar length, which need less padding.
        """
        states_by_index = {}
        indices_by_length = sorted(range(len(windows)), key=lambda index: len(windows[index]))
        for _, bucket in groupby(indices_by_length, lambda index: len(windows[index]) // LENGTH_BUCKET_SIZE):
            indices = list(bucket)
            for index, states in zip(indices, self([windows[index] for index in indices]), strict=True):
                states_by_index[index] = states[: self.tokenizer.compute_padded_length(windows[index])]
        return [states_by_index[index] for index in range(len(windows))]

    def embed_windows(self, windows: Sequence[np.ndarray]) -> Tensor:
        """Return the embeddings [windows, width], pooled as `TextEncoder.encode_windows` pools them."""
        sums = [select_last_layer(states).float().sum(0) for states in self.encode_windows(windows)]
        return nn.functional.normalize(torch.stack(sums), dim=1)

    def save_merged(self, parent_directory: Path, calibration_windows: Sequence[np.ndarray]) -> str:
        """Save the encoder in a new directory under `parent_directory`, and return that directory's name.

        The ranges for int8 serving are measured on `calibration_windows`.
        """
        directory = parent_directory / "encoder"
        merged_network = self._merge_adapters()
        merged_network.encoder.half().save_pretrained(directory)
        AutoTokenizer.from_pretrained(download_model(self._model_name)).save_pretrained(directory)
        merged_network.to(self.network.encoder.dtype)
        batches = batched(calibration_windows, CALIBRATION_BATCH_SIZE, strict=False)
        ranges = merged_network.measure_block_ranges(map(self.tokenizer.pad_windows, batches))
        (directory / RANGES_FILE).write_bytes(serialize_arrays(ranges))

        weights_path = directory / ENCODER_WEIGHTS_FILE
        shutil.copymode(directory / RANGES_FILE, weights_path)  # safetensors makes it readable by its owner alone
        encoder_name = compute_encoder_name(directory)
        digest = encoder_name.removeprefix("encoder-")
        metadata = {"digest": digest, "cue": self.tokenizer.prompt}
        (directory / TUNING_METADATA_FILE).write_text(json.dumps(metadata), encoding="utf-8")

        final_directory = parent_directory / encoder_name
        shutil.rmtree(final_directory, ignore_errors=True)
        directory.rename(final_directory)
        return final_directory.name

    def _merge_adapters(self) -> Transformer:
        """Return the pretrained network in float32, with the low-rank updates added to its weights."""
        merged_network = Transformer(self._model_name).to(get_device())
        for layer_name, layer in iter_linear_layers(merged_network):
            adapter = self.network.get_submodule(layer_name)
            if isinstance(adapter, LoraLinear):
                layer.weight.data += (adapter.down @ adapter.up).T.detach()
        return merged_network
