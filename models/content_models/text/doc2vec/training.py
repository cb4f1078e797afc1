"""Trains paragraph vectors."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from content_models.model_directory import ModelDirectory
from content_models.text.doc2vec.model import extract_features
from content_models.text.doc2vec.network import DistributedBagOfWords
from content_models.text.word_counts import WordIndex, Words, build_vocabulary
from content_models.training.array_rows import fit_rows
from content_models.training.loop import enable_autocast, spawn_rng, to_tensors
from content_models.training.options import TrainingOptions, compute_epoch_count

WIDTH = 128
MAX_FEATURE_COUNT = 100_000
NOISE_SAMPLE_COUNT = 2048
BATCH_SIZE = 256
LEARNING_RATE = 0.02


def train_doc2vec(
    documents: Sequence[Words], config: dict[str, Any], options: TrainingOptions, output_directory: Path
) -> ModelDirectory:
    """Train on the words of `documents`, and write the vectors of their features and `config` to `output_directory`."""
    feature_lists = list(map(extract_features, documents))
    features = build_vocabulary(feature_lists, MAX_FEATURE_COUNT)
    # The square root damps a word's repetitions, as the paper's subsampling of frequent words does.
    count_matrix = WordIndex(features).build_count_matrix(feature_lists).sqrt()
    smoothed_counts = count_matrix.sum(0, dtype=float) + 1

    def sample_noise(rng: np.random.Generator) -> np.ndarray:
        return rng.choice(len(features), NOISE_SAMPLE_COUNT, p=smoothed_counts / smoothed_counts.sum())

    def compute_loss(network: DistributedBagOfWords, document_indices: np.ndarray) -> Tensor:
        rows = count_matrix[document_indices]
        inputs = to_tensors([document_indices, rows.indices, rows.data, rows.indptr, sample_noise(spawn_rng())])
        with enable_autocast(False):
            return network(*inputs).mean()

    network = fit_rows(
        lambda: DistributedBagOfWords(len(documents), len(features), WIDTH),
        np.arange(len(documents)),
        compute_loss,
        options,
        default_epochs=compute_epoch_count(len(documents), target_sample_count=20_000, min_epochs=10, max_epochs=50),
        batch_size=BATCH_SIZE,
        learning_rate=LEARNING_RATE,
    )
    feature_vectors = network.feature_vectors.data.cpu().numpy()
    # A softmax ignores an offset that all features share, but a cosine does not.
    arrays = {
        "feature_vectors": feature_vectors - np.average(feature_vectors, axis=0, weights=smoothed_counts),
        "noise_indices": sample_noise(np.random.default_rng(options.seed)),
    }
    return ModelDirectory.write(output_directory, config | {"features": features}, arrays)
