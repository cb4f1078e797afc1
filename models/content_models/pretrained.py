"""Identify and locate a pretrained model by hub name or directory.

A model that is already downloaded is located without network access.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING, Any

from content_models.errors import ModelUnavailableError
from content_models.model_names import SENTENCE_ENCODER, SHARED_ENCODER, SIGLIP, WHISPER
from content_models.runtime.cache import get_or_create_directory, wrap_model_errors
from content_models.runtime.directory_digest import compute_directory_digest

if TYPE_CHECKING:
    import numpy as np

SHARED_ENCODER_DIRECTORY = Path(__file__).with_name("starter") / "encoder"
REVISIONS = {
    SENTENCE_ENCODER: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    SHARED_ENCODER: "730537702f43b680c86c25251153c981c72428c73878d21bdcf5f34611eb9a15",
    SIGLIP: "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    WHISPER: "e37978b90ca9030d5170a5c07aadb050351a65bb",
}
"""The weights of the default models: hub commits, and the digest of SHARED_ENCODER's difference."""
RANGES_DIRECTORY = Path(__file__).with_name("ranges")
SHIPPED_RANGES = {
    SENTENCE_ENCODER: RANGES_DIRECTORY / "sentences.safetensors",
    SHARED_ENCODER: SHARED_ENCODER_DIRECTORY / "ranges.safetensors",
    SIGLIP: RANGES_DIRECTORY / "pictures.safetensors",
}
"""The int8 ranges of the default encoders."""

MAX_HUB_TIMEOUT_S = 24 * 3600
MODEL_FILE_PATTERNS = ("*.json", "*.jinja", "vocab.txt", "merges.txt", "model*.safetensors")
TOKENIZER_FILE = "tokenizer.json"
FALLBACK_PATTERNS = {"model*.safetensors": "pytorch_model*.bin", TOKENIZER_FILE: "*.model"}
"""The files to download for a model that has none of the key's. transformers and timm unpickle only tensors."""
# Fine-tuning adds these two files to an encoder's directory.
TUNING_METADATA_FILE = "tuning.json"
RANGES_FILE = "ranges.safetensors"
DIFFERENCE_FILE = "difference.safetensors"
"""In SHARED_ENCODER_DIRECTORY."""

DIRECTORY_VERSION_PREFIX = "directory@"
_PINNED_NAME_PATTERN = re.compile(r"(?P<repository>.+)@(?P<commit>[0-9a-f]{40})")
_DIRECTORY_REFERENCE_PATTERN = re.compile(r".+@(?P<digest>[0-9a-f]{16})")


def read_tuning_metadata(name: str) -> dict[str, Any]:
    """Return the metadata that fine-tuning wrote to the directory `name`, or an empty dict for any other model."""
    path = Path(name, TUNING_METADATA_FILE)
    return json.loads(path.read_text(encoding="utf-8")) if path.is_file() else {}


def load_int8_ranges(name: str) -> dict[str, np.ndarray] | None:
    """Return the input ranges of the layers of `name` that a CPU runs in int8, or None if none were measured."""
    from safetensors.numpy import load_file

    path = Path(name, RANGES_FILE) if read_tuning_metadata(name) else SHIPPED_RANGES.get(name)
    return load_file(path) if path else None


def get_cache_key(name: str) -> str:
    """Return the content digest of a fine-tuned encoder, which survives a move or a copy, or else the model version."""
    return read_tuning_metadata(name).get("digest") or get_model_version(name)


def get_model_version(name: str) -> str:
    """Return `repository@revision` for a hub model, or `directory@digest` for a directory, whatever its path.

    The revision of a repository that is not pinned is `main`, which does not identify its weights.
    """
    if Path(name).is_dir():
        return DIRECTORY_VERSION_PREFIX + compute_directory_digest(Path(name))
    if _PINNED_NAME_PATTERN.fullmatch(name):
        return name
    return f"{name}@{REVISIONS.get(name, 'main')[:8]}"


def pin_model_name(name: str) -> str:
    """Return `repository@commit` with the hub's latest commit, or `name` if it is a directory or is already pinned."""
    if get_model_version(name) != f"{name}@main":
        return name
    with wrap_model_errors(name):
        return f"{name}@{download_model(name, ['config.json']).name}"


def get_model_reference(name: str) -> str:
    """Return the version of `name`, but with a directory's path, so that a model's config can also locate it."""
    if Path(name).is_dir():
        return f"{name}@{compute_directory_digest(Path(name))}"
    return get_model_version(pin_model_name(name))


def to_model_version(reference: str) -> str:
    """Return the version in a result of `get_model_reference`. Any other version is returned unchanged."""
    match = _DIRECTORY_REFERENCE_PATTERN.fullmatch(reference)
    return DIRECTORY_VERSION_PREFIX + match["digest"] if match else reference


def resolve_model_name(version: str, directories: Iterable[str] = ()) -> str | None:
    """Return the name of the model that has `version`, or None if its weights were replaced or removed.

    `version` may be a reference. A directory's version has no path, so the candidates are passed in `directories`.
    """
    name, _, revision = version.rpartition("@")
    for hub_name in (version, name):
        if not Path(hub_name).is_dir() and get_model_version(hub_name) == version:
            return hub_name
    for directory in filter(None, (name, *directories)):
        path = Path(directory)
        if path.is_dir() and revision in (_hash_file_metadata(path), compute_directory_digest(path)):
            return directory
    return None


def _hash_file_metadata(directory: Path) -> str:
    """Return the revision that release 49a7e3a gave `directory`, which stored vectors and models still have."""
    file_stats = sorted((path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in directory.iterdir())
    return hashlib.sha256(repr(file_stats).encode()).hexdigest()[:8]


def download_model(name: str, file_patterns: Sequence[str] = MODEL_FILE_PATTERNS) -> Path:
    """Return the local directory of the model `name`, downloading the files that match `file_patterns` if needed."""
    if Path(name).is_dir():
        return Path(name)
    if name == SHARED_ENCODER:
        return get_or_create_directory(get_model_version(name), _build_shared_encoder)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import constants, snapshot_download

    # The hub's HTTP client passes these timeouts to epoll, which raises OverflowError for more than 24 days.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT_S)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_HUB_TIMEOUT_S)
    pinned_match = _PINNED_NAME_PATTERN.fullmatch(name)
    repository, revision = pinned_match.groups() if pinned_match else (name, REVISIONS.get(name))
    directory = Path(snapshot_download(repository, revision=revision, allow_patterns=list(file_patterns)))
    fallback_patterns = [
        fallback for pattern, fallback in FALLBACK_PATTERNS.items() if not any(directory.glob(pattern))
    ]
    if fallback_patterns and file_patterns == MODEL_FILE_PATTERNS:
        snapshot_download(repository, revision=directory.name, allow_patterns=fallback_patterns)
    return directory


def _build_shared_encoder(output_directory: Path) -> None:
    from content_models.encoder_difference import apply_difference

    apply_difference(download_model(SENTENCE_ENCODER), SHARED_ENCODER_DIRECTORY / DIFFERENCE_FILE, output_directory)


def locate_weights(name: str, file_name: str, *, package: str, package_directory: str) -> Path:
    """Return `file_name` from the directory or hub repository `name`, or from `package` if `name` is empty."""
    if not name:
        return Path(str(distribution(package).locate_file(f"{package_directory}/{file_name}")))
    with wrap_model_errors(f"{file_name} from {name!r}, which is not a directory and so names a hub repository"):
        path = download_model(name, [file_name]) / file_name
    if not path.is_file():
        raise ModelUnavailableError(f"{name} has no file {file_name}")
    return path


def get_tokenizer_path(name: str) -> Path:
    """Return the tokenizer of `name` as one cached `tokenizers` file, so that serving does not import transformers."""

    def save_tokenizer(directory: Path) -> None:
        from tokenizers import Regex, normalizers
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(download_model(name)).backend_tokenizer
        # bert-base-chinese has no capitals and no curly quotes, so as published it reads "NBA" as an unknown token.
        normalizer_by_token = {"A": normalizers.Lowercase(), "“": normalizers.Replace(Regex("[“”]"), '"')}
        extra_normalizers = [
            normalizer for token, normalizer in normalizer_by_token.items() if tokenizer.token_to_id(token) is None
        ]
        if extra_normalizers:
            original_normalizers = [tokenizer.normalizer] if tokenizer.normalizer else []
            tokenizer.normalizer = normalizers.Sequence([*original_normalizers, *extra_normalizers])
        tokenizer.save(str(directory / TOKENIZER_FILE), pretty=False)

    return get_or_create_directory(f"tokens {get_cache_key(name)}", save_tokenizer) / TOKENIZER_FILE
