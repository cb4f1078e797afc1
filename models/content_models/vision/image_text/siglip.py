"""Embed images, and texts that describe images, with SigLIP 2."""

from collections.abc import Sequence

import numpy as np
from tokenizers import Tokenizer

from content_models.model_names import SIGLIP
from content_models.pretrained import get_model_version, get_tokenizer_path, load_int8_ranges
from content_models.runtime import ExportSpec, Network, load_network
from content_models.runtime.cache import cache_loader, get_or_create_array
from content_models.runtime.machine import get_device
from content_models.runtime.openvino_backend import has_only_avx2

IMAGE_SIZE = 224
TOKEN_COUNT = 64
"""Every text is truncated or padded to this length, as in pretraining."""
PADDING_ID = 0
TEXT_BATCH_SIZE = 16
VERSION = get_model_version(SIGLIP)

QUERY_POSITIONS = (0, 1, 2, 3, 4, 6, 8, 12, 23, 26, 27, 28, 29, 33, 37, 42, 45, 46, 47, 48, 49, 55, 57, 63)
"""The positions that `embed_query` computes even if they hold padding.

The tower uses some padding positions as registers. These have the highest product of the attention that they receive
and the variation of their states between queries. The last is the pooled position.
"""
MAX_SHORT_QUERY_TOKENS = 12
"""A longer query changes the states of more padding positions, so all of them are computed."""
_REFERENCE_QUERIES = (
    "美食",
    "新能源汽车",
    "小孩在跳舞",
    "雨后的街道和行人",
    "怎么办理居住证",
    "tennis",
    "city skyline",
    "a man riding a horse",
)
"""Their mean states replace those of the positions that `embed_query` omits."""


def _has_static_batch() -> bool:
    """Return whether the image tower takes one image a call, which avoids the transposes of `Int8Convolution`."""
    return get_device() == "cpu" and has_only_avx2()


@cache_loader
def load_image_tower() -> Network:
    """Return the process's one instance of the image tower."""
    example_count = 1 if _has_static_batch() else 2

    def build_spec() -> ExportSpec:
        from content_models.vision.image_text.network import ImageTower

        images = np.zeros((example_count, IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
        return ExportSpec(ImageTower(), (images,), load_int8_ranges(SIGLIP), fixed_row_shape=True)

    return load_network(f"image tower {VERSION} {example_count}", build_spec, dynamic_batching=True)


@cache_loader
def _load_text_tower() -> tuple[Tokenizer, Network]:
    def build_spec() -> ExportSpec:
        import torch

        from content_models.vision.image_text.network import TextTower

        tower = TextTower(torch.tensor(_tokenize_texts(tokenizer, _REFERENCE_QUERIES)))
        positions = np.array([QUERY_POSITIONS, QUERY_POSITIONS], np.int64)
        return ExportSpec(tower, (np.ones_like(positions), positions))

    tokenizer = Tokenizer.from_file(str(get_tokenizer_path(SIGLIP)))
    tokenizer.enable_truncation(TOKEN_COUNT)
    tokenizer.enable_padding(length=TOKEN_COUNT, pad_id=PADDING_ID)
    return tokenizer, load_network(f"text tower {VERSION} {_REFERENCE_QUERIES}", build_spec)


def _tokenize_texts(tokenizer: Tokenizer, texts: Sequence[str]) -> np.ndarray:
    encodings = tokenizer.encode_batch([text.lower() for text in texts])
    return np.array([encoding.ids for encoding in encodings], np.int64)


def _embed_positions(network: Network, token_ids: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return unit vectors of `token_ids` [texts, TOKEN_COUNT], computing only the states at `positions`."""
    return network(token_ids.take(positions, axis=1), np.tile(positions, (len(token_ids), 1)))[0]


def embed_images(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return unit vectors [images, 768] of RGB `images` [IMAGE_SIZE, IMAGE_SIZE, 3]."""
    batches = np.stack(images)[:, None] if _has_static_batch() else [np.stack(images)]
    return np.concatenate([load_image_tower()(batch)[0] for batch in batches])


def embed_descriptions(texts: Sequence[str]) -> np.ndarray:
    """Return unit vectors [texts, 768] of `texts`, in the space of `embed_images`."""
    tokenizer, network = _load_text_tower()
    token_ids = _tokenize_texts(tokenizer, texts)
    batches = (token_ids[start : start + TEXT_BATCH_SIZE] for start in range(0, len(token_ids), TEXT_BATCH_SIZE))
    return np.concatenate([_embed_positions(network, batch, np.arange(TOKEN_COUNT)) for batch in batches])


def embed_query(text: str) -> np.ndarray:
    """Return an approximation [768] of `embed_descriptions([text])[0]`. A short `text` takes under half of the time."""
    tokenizer, network = _load_text_tower()
    token_ids = _tokenize_texts(tokenizer, [text])
    text_positions = np.flatnonzero(token_ids[0] != PADDING_ID)
    is_short = len(text_positions) <= MAX_SHORT_QUERY_TOKENS
    positions = np.union1d(text_positions, QUERY_POSITIONS) if is_short else np.arange(TOKEN_COUNT)
    return _embed_positions(network, token_ids, positions)[0]


def embed_prompts(prompts: Sequence[str]) -> np.ndarray:
    """Return `embed_descriptions(prompts)` through the disk cache, so that a fixed list loads the text tower once."""
    return get_or_create_array(f"prompts {VERSION} {list(prompts)}", lambda: embed_descriptions(prompts))
