"""Score images as covers, and select a few that are good and unlike each other."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from content_models.vision.image_text import siglip
from understanding.components.frames.stage import KeyFrame

if TYPE_CHECKING:
    from content_models.vision.aesthetics.model import AestheticsModel

SIMILARITY_LIMITS = (0.95, 0.985)
"""Covers have a lower cosine similarity than the first of these, or than the second if that leaves too few."""
MIN_RELATIVE_SCORE = 0.45
"""An image with less than this fraction of the best score is no cover."""
PROMPT_LOGIT_SCALE = 40

# The exponents of the factors of a score.
MEASURED_QUALITY_WEIGHT = 0.45
ZERO_SHOT_QUALITY_WEIGHT = 0.4
APPEAL_WEIGHT = 0.3
OPEN_EYES_WEIGHT = 0.3
SHARE_WEIGHT = 0.05
FACE_BONUS = 0.4
"""The gain of an image with a face of full prominence."""

# Each is (the prompts of a good image, those of a bad one, the offset of their difference in similarity).
_QUALITY_PROMPTS = (
    (
        "a sharp, well-composed photo with a clear subject",
        "a beautiful professional photo",
        "an eye-catching thumbnail",
    ),
    (
        "a blurry, out of focus photo",
        "a dark, empty, low quality frame",
        "a double exposure during a video transition",
        "a face with closed eyes, caught mid-blink",
    ),
    0.01,
)
_OPEN_EYES_PROMPTS = (
    ("a smiling person looking at the camera with open eyes",),
    ("a person with a sleepy face and half-closed eyes",),
    0.03,
)


@cache
def _compute_direction(positive_prompts: tuple[str, ...], negative_prompts: tuple[str, ...]) -> np.ndarray:
    prompt_vectors = siglip.embed_prompts([*positive_prompts, *negative_prompts])
    positive_vectors, negative_vectors = np.split(prompt_vectors, [len(positive_prompts)])
    return positive_vectors.mean(axis=0) - negative_vectors.mean(axis=0)


def _predict_probabilities(vectors: np.ndarray, prompts: tuple[tuple[str, ...], tuple[str, ...], float]) -> np.ndarray:
    positive_prompts, negative_prompts, offset = prompts
    logits = PROMPT_LOGIT_SCALE * (vectors @ _compute_direction(positive_prompts, negative_prompts) + offset)
    return 1 / (1 + np.exp(-logits))


def score_candidates(
    candidates: Sequence[KeyFrame], item_vector: np.ndarray, aesthetics_model: AestheticsModel
) -> np.ndarray:
    """Return a score from 0 to 1 for each of `candidates`.

    It is a weighted product of measured quality, zero-shot quality, aesthetics, the prominence and open eyes of a face,
    cluster size, and similarity to `item_vector`.
    """
    vectors = np.array([frame.vector for frame in candidates])
    shares = np.array([frame.share for frame in candidates])
    face_scores = np.array([frame.face for frame in candidates])
    similarities = vectors @ item_vector
    scores = np.array([frame.quality for frame in candidates]) ** MEASURED_QUALITY_WEIGHT
    scores *= _predict_probabilities(vectors, _QUALITY_PROMPTS) ** ZERO_SHOT_QUALITY_WEIGHT
    scores *= aesthetics_model.predict_appeal(vectors) ** APPEAL_WEIGHT
    scores *= (1 + FACE_BONUS * face_scores) / (1 + FACE_BONUS)
    scores *= _predict_probabilities(vectors, _OPEN_EYES_PROMPTS) ** (OPEN_EYES_WEIGHT * (face_scores > 0))
    scores *= (shares / shares.max()) ** SHARE_WEIGHT * np.exp(similarities - similarities.max())
    return np.minimum(scores, 1).round(3)


def select_covers(candidates: Sequence[KeyFrame], scores: np.ndarray, max_count: int) -> list[int]:
    """Return the indices of up to `max_count` good and dissimilar `candidates`, best first. The best is always one."""
    good_indices = [
        int(index) for index in np.argsort(-scores, kind="stable") if scores[index] >= MIN_RELATIVE_SCORE * scores.max()
    ]
    selected_indices: list[int] = []
    for max_similarity in SIMILARITY_LIMITS:
        for index in good_indices:
            if all(candidates[index].vector @ candidates[other].vector < max_similarity for other in selected_indices):
                selected_indices.append(index)
    return sorted(selected_indices[:max_count], key=good_indices.index)
