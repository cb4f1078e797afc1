"""Zero-shot image classification: compare SigLIP image embeddings with the embeddings of text prompts."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from content_models.vision.image_text import siglip

LOGIT_SCALE = 110
"""SigLIP's own factor from cosine similarity to logit."""
BACKGROUND_SIMILARITY = 0.095
"""The cosine similarity of an implicit background class, which stands for everything that is not described."""
PROMPT_TEMPLATE = "a video of {}."
"""Photos have the same prompts, which the text encoder then computes only once."""
SHIPPED_VECTORS_PATH = Path(__file__).with_name("descriptions.safetensors")
"""Built by `recipes/description_vectors.py`. Computing them would add three minutes to a machine's first run."""


def compute_probabilities(image_vectors: np.ndarray, prompt_vectors: np.ndarray) -> np.ndarray:
    """Return probabilities [images, prompts]. A row sums to less than 1, and the rest is the background class's."""
    odds = np.exp(LOGIT_SCALE * (image_vectors @ prompt_vectors.T - BACKGROUND_SIMILARITY))
    return odds / (1 + odds.sum(axis=1, keepdims=True))


def load_shipped_vectors() -> dict[str, np.ndarray]:
    """Return the float16 prompt vector of each built-in description."""
    return load_file(SHIPPED_VECTORS_PATH)


def embed_descriptions(descriptions: Sequence[str]) -> np.ndarray:
    """Return the prompt vector of each of `descriptions`. Only those that are not built in need the text tower."""
    vectors = load_shipped_vectors()
    if custom_descriptions := [description for description in descriptions if description not in vectors]:
        custom_vectors = siglip.embed_prompts(list(map(PROMPT_TEMPLATE.format, custom_descriptions)))
        vectors |= dict(zip(custom_descriptions, custom_vectors, strict=True))
    return np.array([vectors[description] for description in descriptions], np.float32)


class ZeroShotClassifier:
    """Score frames or photos against descriptions, such as "tennis match". It needs no training."""

    def __init__(self, descriptions: Sequence[str], photo_descriptions: Sequence[str]) -> None:
        """`photo_descriptions` are those of built-in photo subjects, and follow `descriptions` in the outputs."""
        self._frame_prompt_count = len(descriptions)
        self._prompt_vectors = embed_descriptions([*descriptions, *photo_descriptions])

    def predict_probabilities(self, image_vectors: np.ndarray, *, is_video: bool) -> np.ndarray:
        """Return probabilities [images, outputs] for `image_vectors`. For a video, the photo subjects have 0."""
        prompt_vectors = self._prompt_vectors[: self._frame_prompt_count] if is_video else self._prompt_vectors
        padding = len(self._prompt_vectors) - len(prompt_vectors)
        return np.pad(compute_probabilities(image_vectors, prompt_vectors), ((0, 0), (0, padding)))
