"""Read and write a model directory: `config.json`, weights and a model card. Nothing in it is executable."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from safetensors.numpy import load_file, save

if TYPE_CHECKING:
    from torch import nn

STARTERS_DIRECTORY = Path(__file__).parent / "starter"
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "weights.safetensors"
CARD_FILE = "README.md"
PLOT_FILE = "confusion.svg"
RECORD_FILE = "training.json"
ROW_DIGESTS_FILE = "training_rows.bin"
ENCODER_WEIGHTS_FILE = "model.safetensors"
DIGEST_LENGTH = 16


@dataclass(frozen=True)
class ModelDirectory:
    """A trained model on disk.

    These config keys mean the same for all models: `weights` lists the weight files, `members` the subdirectories of
    an ensemble, `encoder` names the pretrained encoder, and `own_encoder` the directory of a fine-tuned one.
    """

    path: Path

    @cached_property
    def config(self) -> dict[str, Any]:
        return json.loads((self.path / CONFIG_FILE).read_text(encoding="utf-8"))

    @cached_property
    def digest(self) -> str:
        """A hash of the config, the weights and the members. It does not depend on `path`."""
        hasher = hashlib.sha256(json.dumps(self.config, sort_keys=True).encode())
        for file_name in self.config["weights"]:
            hasher.update((self.path / file_name).read_bytes())
        for member in self.members:
            hasher.update(member.digest.encode())
        return hasher.hexdigest()[:DIGEST_LENGTH]

    @cached_property
    def members(self) -> list[ModelDirectory]:
        """The member models of an ensemble; empty for a single model."""
        return [ModelDirectory(self.path / name) for name in self.config.get("members", ())]

    @cached_property
    def is_starter(self) -> bool:
        return self.path.parent == STARTERS_DIRECTORY

    @property
    def tuned_encoder_path(self) -> Path | None:
        """The directory of the fine-tuned encoder: inside `path`, or beside it if several heads share the encoder."""
        directory_name = self.config.get("own_encoder")
        if not directory_name:
            return None
        nested_path = self.path.absolute() / directory_name
        return nested_path if nested_path.is_dir() else nested_path.parent.with_name(directory_name)

    @property
    def encoder(self) -> str:
        """The hub name or directory of the encoder that this model's head reads."""
        return str(self.tuned_encoder_path or self.config["encoder"])

    def iter_files(self) -> Iterator[Path]:
        """Yield the files of the model, its card and its members, relative to `path`. Encoders are not included."""
        yield Path(CONFIG_FILE)
        for file_name in self.config["weights"]:
            yield Path(file_name)
        for file_name in (CARD_FILE, PLOT_FILE, RECORD_FILE, ROW_DIGESTS_FILE):
            if (self.path / file_name).exists():
                yield Path(file_name)
        for member in self.members:
            for relative_path in member.iter_files():
                yield member.path.name / relative_path

    def copy_to(self, target_directory: Path, *, include_tuned_encoder: bool = True) -> None:
        """Copy the model to `target_directory`. Its members' fine-tuned encoders are always included."""
        self.verify_files()
        for relative_path in self.iter_files():
            (target_directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.path / relative_path, target_directory / relative_path)
        models = self.list_models() if include_tuned_encoder else self.list_models()[1:]
        for model in models:
            if encoder_path := model.tuned_encoder_path:
                target_path = target_directory / model.path.relative_to(self.path) / encoder_path.name
                shutil.copytree(encoder_path, target_path, dirs_exist_ok=True)

    def list_models(self) -> list[ModelDirectory]:
        """Return this model, followed by its members at any depth."""
        return [self, *(model for member in self.members for model in member.list_models())]

    def update_config(self, **updates: Any) -> Self:
        """Write `updates` into the config file, and return the updated model."""
        return self.write(self.path, self.config | updates)

    def verify_files(self) -> None:
        """Raise an error if the files differ from a recorded digest. A plain directory has none to compare with."""

    def get_weights_path(self, file_name: str = WEIGHTS_FILE) -> Path:
        """Return the path of the weights file `file_name`, after verifying the model's files."""
        self.verify_files()
        return self.path / file_name

    def load_arrays(self) -> dict[str, np.ndarray]:
        """Return all arrays of the weights file, by key."""
        return load_file(self.get_weights_path())

    def load_weights(self, network: nn.Module, prefix: str = "") -> nn.Module:
        """Load the arrays whose key starts with `prefix` into `network`, and return it in evaluation mode."""
        import torch

        state_dict = {
            key.removeprefix(prefix): torch.tensor(array)
            for key, array in self.load_arrays().items()
            if key.startswith(prefix)
        }
        network.load_state_dict(state_dict)
        return network.eval()

    @classmethod
    def write(cls, path: Path, config: dict[str, Any], arrays: Mapping[str, np.ndarray] | None = None) -> Self:
        """Write `config` and `arrays` to the directory `path`.

        Floating-point arrays are stored as float16, which halves the size and costs no measurable accuracy.
        """
        path.mkdir(parents=True, exist_ok=True)
        if arrays:
            stored_arrays = {
                key: array.astype(np.float16 if array.dtype.kind == "f" else array.dtype)
                for key, array in arrays.items()
            }
            # safetensors' `save_file` would make the file readable by its owner only.
            (path / WEIGHTS_FILE).write_bytes(serialize_arrays(stored_arrays))
        config = {"weights": [WEIGHTS_FILE] if arrays else [], **config}
        (path / CONFIG_FILE).write_text(json.dumps(config, ensure_ascii=False) + "\n", encoding="utf-8")
        return cls(path)


def compute_encoder_name(encoder_directory: Path) -> str:
    """Return the directory name of a fine-tuned encoder, which contains the digest of its weights."""
    with (encoder_directory / ENCODER_WEIGHTS_FILE).open("rb") as weights_file:
        return f"encoder-{hashlib.file_digest(weights_file, 'sha256').hexdigest()[:DIGEST_LENGTH]}"


def serialize_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Return `arrays` in the safetensors format. Each is made C-contiguous first, since safetensors ignores strides."""
    return save({key: np.asarray(array, order="C") for key, array in arrays.items()})


def extract_weights(network: nn.Module, prefix: str = "") -> dict[str, np.ndarray]:
    """Return the state dict of `network` as arrays, with `prefix` before each key."""
    return {prefix + key: tensor.cpu().numpy() for key, tensor in network.state_dict().items()}
