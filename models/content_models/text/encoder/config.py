"""The one description of a text encoder, which tokenization, serving and training all read."""

import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from typing import ClassVar, Self

import numpy as np

from content_models.pretrained import (
    REVISIONS,
    SHIPPED_RANGES,
    download_model,
    get_cache_key,
    load_int8_ranges,
    read_tuning_metadata,
)
from content_models.runtime.cache import guard_model_loading

WORD_VECTORS_PREFIX = "word vectors of "
"""Before a model's name, it selects that model's input embeddings alone. Model configs store it."""

_RELEASED_DESCRIPTIONS = (
    ("e8f8c211226b894fcb81acc59f3b34ba3efd5f42", "f7f3b303", "mean", 126, 12, 3),
    (None, None, "mean", 126, 12, 3),
)
"""What release 49a7e3a used for its default encoder and for any other. Stored fingerprints imply these values."""


@dataclass(frozen=True)
class EncoderConfig:
    """A text encoder's name, revision, width, pooling, window, prompt and int8 ranges.

    The pooling and the window are the same for all encoders, and are not part of `cache_key`. A window's embedding is
    the mean of the last layer over its tokens, and a text's is the weighted mean over its windows.
    """

    name: str
    """A hub repository or a directory, optionally after WORD_VECTORS_PREFIX. Model configs store it as `encoder`."""
    is_trainable: bool = False
    """Whether training fine-tunes the encoder together with its heads."""
    prompt: str = ""
    """A text to put before every window during fine-tuning, and from then on."""

    pooling: ClassVar[str] = "mean"
    window_token_count: ClassVar[int] = 126
    """The most tokens of a text in one window. With the two special tokens, it is the sentence encoder's 128."""
    context_token_count: ClassVar[int] = 12
    """The tokens by which a window extends over a split that is inside a sentence."""
    state_layer_count: ClassVar[int] = 3
    """The transformer layers whose states are concatenated for each token. The last layer comes last."""

    @classmethod
    def from_word_vectors(cls, model_name: str) -> Self:
        """Describe the input embeddings of `model_name`."""
        return cls(WORD_VECTORS_PREFIX + model_name)

    @property
    def is_word_vectors(self) -> bool:
        return self.name.startswith(WORD_VECTORS_PREFIX)

    @property
    def model_name(self) -> str:
        """The hub repository or directory that has the weights."""
        return self.name.removeprefix(WORD_VECTORS_PREFIX)

    @cached_property
    def cache_key(self) -> str:
        """Identifies the weights: a model by its name and revision, and a fine-tuned one by its content digest."""
        model_key = get_cache_key(self.model_name)
        return WORD_VECTORS_PREFIX + model_key if self.is_word_vectors else model_key

    @property
    def fingerprint(self) -> str:
        """A hash of the parts of the description that a release can change, or "" if they are as first released.

        These are the pinned revision, the shipped int8 ranges, the pooling and the window. The weights, width, prompt
        and ranges of a directory are covered by its digest, which is in a vector's version or in a head's config.
        """
        description = (
            REVISIONS.get(self.model_name),
            _hash_shipped_ranges(self.model_name),
            self.pooling,
            self.window_token_count,
            self.context_token_count,
            self.state_layer_count,
        )
        if description in _RELEASED_DESCRIPTIONS:
            return ""
        return f"encoder-{hashlib.sha256(repr(description).encode()).hexdigest()[:8]}"

    @property
    def output_cache_key(self) -> str:
        """Identifies the served vectors, which depend on the weights and on everything in `fingerprint`."""
        return f"{self.cache_key} {self.fingerprint}".strip()

    @cached_property
    def width(self) -> int:
        """The size of a text's embedding. Reading it imports transformers, so serving uses the stored `width`."""
        from transformers import AutoConfig

        with guard_model_loading(self.name):
            return AutoConfig.from_pretrained(download_model(self.model_name)).hidden_size

    @property
    def state_width(self) -> int:
        """The size of a token's state."""
        return self.width if self.is_word_vectors else self.state_layer_count * self.width

    def resolve_prompt(self) -> str:
        """Return `prompt`, or else the prompt that the model was fine-tuned with, which is stored as `cue`."""
        return self.prompt or read_tuning_metadata(self.model_name).get("cue", "")

    def load_int8_ranges(self) -> dict[str, np.ndarray] | None:
        """Return the input ranges of the layers that a CPU runs in int8, or None if none were measured."""
        return load_int8_ranges(self.model_name)


@cache
def _hash_shipped_ranges(model_name: str) -> str | None:
    path = SHIPPED_RANGES.get(model_name)
    return hashlib.sha256(path.read_bytes()).hexdigest()[:8] if path else None
