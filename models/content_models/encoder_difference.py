"""Store a pruned and fine-tuned encoder as its difference from a base encoder, and rebuild it from that base.

A difference file has `layer_indices`, the base's layers that remain, and `token_ids`, the tokens whose embeddings
differ. For each parameter it has the difference in int8, and the scale of each row under the suffix SCALE_SUFFIX.
"""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from content_models.model_directory import ENCODER_WEIGHTS_FILE, serialize_arrays

SCALE_SUFFIX = ".scale"
WORD_EMBEDDINGS = "embeddings.word_embeddings.weight"
TOKENIZER_FILE_PATTERNS = ("tokenizer*.json", "special_tokens_map.json")
MAX_INT8 = 127
_LAYER_PATTERN = re.compile(r"(?<=^encoder\.layer\.)\d+")


def _select_layers(weights: Mapping[str, np.ndarray], layer_indices: Sequence[int]) -> dict[str, np.ndarray]:
    """Return the float `weights` without the layers that are not in `layer_indices`. The others are renumbered."""
    selected_weights = {}
    for name, array in weights.items():
        match = _LAYER_PATTERN.search(name)
        if match and int(match[0]) in layer_indices:
            selected_weights[_LAYER_PATTERN.sub(str(layer_indices.index(int(match[0]))), name)] = array
        elif not match and array.dtype.kind == "f":
            selected_weights[name] = array
    return selected_weights


def compute_difference(
    base_directory: Path, weights: Mapping[str, np.ndarray], layer_indices: Sequence[int]
) -> dict[str, np.ndarray]:
    """Return the content of the difference file for `weights`, whose layers began as `layer_indices` of the base."""
    base_weights = _select_layers(load_file(base_directory / ENCODER_WEIGHTS_FILE), layer_indices)
    differences = {name: weights[name] - base_array for name, base_array in base_weights.items()}
    token_ids = np.flatnonzero(differences[WORD_EMBEDDINGS].any(axis=1))
    differences[WORD_EMBEDDINGS] = differences[WORD_EMBEDDINGS][token_ids]
    arrays = {"layer_indices": np.array(layer_indices), "token_ids": token_ids}
    for name, difference in differences.items():
        scales = np.abs(difference).max(axis=-1, keepdims=True).clip(min=1e-12) / MAX_INT8
        arrays[name] = np.round(difference / scales).astype(np.int8)
        arrays[name + SCALE_SUFFIX] = scales
    return arrays


def apply_difference(base_directory: Path, difference_path: Path, output_directory: Path) -> None:
    """Write the encoder that `difference_path` describes to `output_directory`, in the format of transformers."""
    arrays = load_file(difference_path)
    layer_indices = arrays["layer_indices"].tolist()
    weights = _select_layers(load_file(base_directory / ENCODER_WEIGHTS_FILE), layer_indices)
    for name, array in weights.items():
        rows = arrays["token_ids"] if name == WORD_EMBEDDINGS else ...
        array[rows] += arrays[name] * arrays[name + SCALE_SUFFIX]
    (output_directory / ENCODER_WEIGHTS_FILE).write_bytes(serialize_arrays(weights))

    config = json.loads((base_directory / "config.json").read_text(encoding="utf-8"))
    config["num_hidden_layers"] = len(layer_indices)
    (output_directory / "config.json").write_text(json.dumps(config), encoding="utf-8")
    for pattern in TOKENIZER_FILE_PATTERNS:
        for path in base_directory.glob(pattern):
            shutil.copyfile(path, output_directory / path.name)
