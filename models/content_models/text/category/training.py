"""Trains the category head on partial labels: each text's class is known only to be in a set."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from content_models.model_directory import ModelDirectory, extract_weights
from content_models.text.category.model import (
    ARTICLE_TOKEN_COUNT,
    CategoryFeatures,
    ClassPrototypes,
    collate_features,
    count_tokens,
    extract_category_features,
)
from content_models.text.category.network import PrototypeScorer
from content_models.text.documents import Document, WordBagVectorizer, build_word_vocabulary
from content_models.training.likelihood import compute_nll, fit_temperature
from content_models.training.loop import fit_network, to_tensors
from content_models.training.options import TrainingSchedule

KEYWORD_SCORE_THRESHOLD = 0.5
"""In training, a first-level class whose keyword scores sum to more than this is allowed, whatever the label."""
MAX_VOCABULARY_SIZE = 30_000


@dataclass(frozen=True)
class CategoryExample:
    """An encoded document with the indices of the first-level classes that its label allows."""

    document: Document
    classes: frozenset[int]
    leaf: int | None = None
    """The index of its second-level class, if that is known."""


class LabelledTaxonomy(NamedTuple):
    """A taxonomy, and examples of its classes."""

    prototypes: ClassPrototypes
    examples: Sequence[CategoryExample]


class _EncodedExample(NamedTuple):
    features: CategoryFeatures
    allowed_mask: np.ndarray
    """[first_levels]"""


def _encode_example(
    example: CategoryExample, vectorizer: WordBagVectorizer, prototypes: ClassPrototypes
) -> _EncodedExample:
    allowed_mask = np.isin(np.arange(prototypes.parent_matrix.shape[1]), list(example.classes))
    return _EncodedExample(extract_category_features(example.document, vectorizer, prototypes), allowed_mask)


def _compute_logits(
    network: PrototypeScorer, batch: Sequence[_EncodedExample], prototypes: ClassPrototypes
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the first levels' logits with and without the learned offsets, the leaves' logits, and the labels."""
    inputs = to_tensors(collate_features([example.features for example in batch], prototypes))
    [allowed_masks] = to_tensors([np.stack([example.allowed_mask for example in batch])])
    first_level_logits, leaf_logits = network(*inputs)
    parent_matrix = inputs[-1]
    pooled_logits = (leaf_logits.softmax(1) @ parent_matrix + 1e-12).log()
    return first_level_logits, pooled_logits, leaf_logits, allowed_masks


@torch.no_grad()
def _calibrate(
    network: PrototypeScorer, vectorizer: WordBagVectorizer, own: LabelledTaxonomy, others: Sequence[LabelledTaxonomy]
) -> dict[str, float]:
    """Return the temperatures of `own`, for titles, articles and leaves, and that of the taxonomies `others`."""

    def compute_logits(taxonomy: LabelledTaxonomy) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        batch = [_encode_example(example, vectorizer, taxonomy.prototypes) for example in taxonomy.examples]
        return _compute_logits(network, batch, taxonomy.prototypes)

    first_level_logits, _, leaf_logits, allowed_masks = compute_logits(own)
    row_indices = [index for index, example in enumerate(own.examples) if example.leaf is not None]
    parent_matrix = own.prototypes.parent_matrix
    is_leaf = np.arange(len(parent_matrix)) == np.array([[own.examples[index].leaf] for index in row_indices])
    leaf_masks, sibling_masks = to_tensors([is_leaf, is_leaf @ parent_matrix @ parent_matrix.T > 0])
    sibling_logits = leaf_logits[row_indices].masked_fill(~sibling_masks, -torch.inf)
    other_temperatures = [fit_temperature(logits, masks) for _, logits, _, masks in map(compute_logits, others)]
    is_article = [count_tokens(example.document) >= ARTICLE_TOKEN_COUNT for example in own.examples]
    [article_mask] = to_tensors([np.array(is_article)])
    return {
        "temperature": fit_temperature(first_level_logits[~article_mask], allowed_masks[~article_mask]),
        "article_temperature": fit_temperature(first_level_logits[article_mask], allowed_masks[article_mask]),
        "leaf_temperature": fit_temperature(sibling_logits, leaf_masks),
        "other_temperature": float(np.median(other_temperatures)),
    }


def train_prototype_classifier(
    examples: Sequence[CategoryExample],
    calibration: LabelledTaxonomy,
    other_calibrations: Sequence[LabelledTaxonomy],
    schedule: TrainingSchedule,
    output_directory: Path,
) -> ModelDirectory:
    """Train a `PrototypeScorer` on `examples`, whose taxonomy is that of `calibration`.

    The scores are calibrated on `calibration` for that taxonomy, and on `other_calibrations` for any other.
    """
    prototypes = calibration.prototypes
    passages = (passage for example in examples for passage, _ in example.document)
    vocabulary = build_word_vocabulary(passages, MAX_VOCABULARY_SIZE)
    vectorizer = WordBagVectorizer(vocabulary)
    encoded_examples = [_encode_example(example, vectorizer, prototypes) for example in examples]
    # A label cannot exclude a class that its data set does not have, so a class with matching keywords is allowed.
    for features, allowed_mask in encoded_examples:
        allowed_mask |= features.keyword_scores @ prototypes.parent_matrix > KEYWORD_SCORE_THRESHOLD

    def compute_loss(network: PrototypeScorer, batch: Sequence[_EncodedExample]) -> Tensor:
        first_level_logits, pooled_logits, _, allowed_masks = _compute_logits(network, batch, prototypes)
        # The leaf logits, which have no learned offset, must fit the labels too. They select the second level, and
        # they are the only evidence for other taxonomies.
        return compute_nll(torch.stack([first_level_logits, pooled_logits]), allowed_masks)

    width = prototypes.vectors.shape[1]
    network = fit_network(lambda: PrototypeScorer(width, len(vocabulary) + 1), encoded_examples, compute_loss, schedule)
    config = {
        "task": "category",
        "method": "prototypes",
        "encoder": prototypes.encoder_name,
        "width": width,
        **_calibrate(network, vectorizer, calibration, other_calibrations),
        "background": prototypes.background,
        "leaves": prototypes.leaf_names,
        "words": vocabulary,
    }
    return ModelDirectory.write(output_directory, config, extract_weights(network))
