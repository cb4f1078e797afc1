"""Embeds the names of a vocabulary once, and keeps the vectors in the disk cache."""

from collections.abc import Sequence

import numpy as np

from content_models.runtime.cache import get_or_create_array
from content_models.text.encoder.model import Encoder


def load_tag_vectors(encoder: Encoder, names: Sequence[str]) -> np.ndarray:
    """Return the L2-normalised embeddings of `names` [names, width], memory-mapped and read-only."""
    cache_key = f"tag vocabulary {encoder.config.output_cache_key} {list(names)}"
    return get_or_create_array(cache_key, lambda: encoder.embed_texts(names))
