"""Trains the `stacked` classifier by stacked generalisation (Wolpert, 1992), with frozen encoders.

The base models are ridge regressions on the class indicators, and the similarity to each class name. A softmax
regression on their out-of-fold outputs gives the weight of each, which also calibrates the scores. The weights are
multiplied into the stored arrays.
"""

import logging
import shutil
import zlib
from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from content_models.atomic_write import write_atomically
from content_models.model_directory import ModelDirectory
from content_models.model_names import SHARED_ENCODER
from content_models.text.classifier.linear import compute_document_vectors
from content_models.text.classifier.model import encode_documents
from content_models.text.classifier.ngrams import NgramClassifier, NgramVectorizer
from content_models.text.classifier.objectives import ClassificationExample
from content_models.text.classifier.stacked import LEAD_MEMBER_NAME, compute_lead_features, get_lead_text
from content_models.text.documents import Document
from content_models.text.encoder.config import EncoderConfig
from content_models.text.encoder.head_encoder import record_encoder_version
from content_models.text.encoder.model import load_text_encoder
from content_models.training.kernel_ridge import cross_fit_kernel_ridge
from content_models.training.likelihood import fit_ensemble_weights
from content_models.training.ridge import compute_class_targets, fit_sparse_ridge

log = logging.getLogger(__name__)

FOLD_COUNT = 5
MIN_OUT_OF_FOLD_COUNT = 1500
"""No further fold is predicted once this many rows are."""
LOGIT_SCALE = 8
"""Converts a regression's outputs, which differ by up to about 1, to logits."""
INITIAL_WEIGHTS = {"ngrams": 0.4, "names": 0.4, "vector": 0.2, "lead": 0.8}
"""The weight of each base model. The fewer rows there are, the nearer to these the fitted weights stay."""
INITIAL_PRIOR_WEIGHT = 0.5
"""That of the logarithm of a first-level class's frequency."""
FEATURES_DIRECTORY = "features"
ROWS_PER_CHECKPOINT = 512


class _Fit(NamedTuple):
    weights: np.ndarray
    """[features, classes]"""
    out_of_fold: np.ndarray
    """[rows of the folds, classes]"""


def train_stacked_classifier(
    rows: Sequence[ClassificationExample],
    config: dict[str, Any],
    lead_encoder: EncoderConfig,
    seed: int,
    output_directory: Path,
) -> ModelDirectory:
    """Fit base models on n-grams, on the shared encoder, and on `lead_encoder` if that is another one."""
    log.info("Encoding %d rows with %s", len(rows), SHARED_ENCODER)
    documents = encode_documents([row.fields for row in rows], SHARED_ENCODER)
    allowed_mask = np.stack([row.target for row in rows])
    targets, class_counts = compute_class_targets(allowed_mask)
    folds = _select_folds(documents, seed)
    fold_indices = np.concatenate(folds)

    vectorizer = NgramVectorizer.from_documents(documents, len(class_counts))
    ngram_matrix = vectorizer.build_matrix(documents)
    ngram_outputs = [ngram_matrix[fold] @ fit_sparse_ridge(ngram_matrix, targets, fold) for fold in folds]
    vectors = compute_document_vectors(documents)
    vector_fit = cross_fit_kernel_ridge(vectors, targets, folds)
    name_weights = _embed_class_names(config["classes"])
    fits = {
        "ngrams": _Fit(fit_sparse_ridge(ngram_matrix, targets), np.concatenate(ngram_outputs)),
        "names": _Fit(name_weights, (vectors[fold_indices] - vector_fit.kernel.means) @ name_weights),
        "vector": _Fit(vector_fit.weights, vector_fit.out_of_fold),
    }
    if lead_encoder.name != SHARED_ENCODER:
        lead_features = _encode_leads(documents, lead_encoder, output_directory / FEATURES_DIRECTORY)
        lead_fit = cross_fit_kernel_ridge(lead_features, targets, folds)
        fits["lead"] = _Fit(lead_fit.weights, lead_fit.out_of_fold)
    weights, bias = _stack_models(fits, allowed_mask[fold_indices], config["classes"], class_counts)

    config = config | {"temperature": 1.0, "encoder": SHARED_ENCODER}
    if "lead" in fits:
        lead_config = {"encoder": lead_encoder.name, "prompt": lead_encoder.prompt}
        lead_arrays = lead_fit.kernel._asdict() | {"kernel_weights": weights["lead"]}
        record_encoder_version(ModelDirectory.write(output_directory / LEAD_MEMBER_NAME, lead_config, lead_arrays))
        config["members"] = [LEAD_MEMBER_NAME]
        shutil.rmtree(output_directory / FEATURES_DIRECTORY)
    arrays = vector_fit.kernel._asdict() | {
        "kernel_weights": weights["vector"],
        "name_weights": weights["names"],
        "bias": bias,
    }
    model_directory = ModelDirectory.write(output_directory, config, arrays)
    return NgramClassifier(vectorizer, weights["ngrams"]).write_member(model_directory)


def _build_sibling_matrix(classes: Sequence[Sequence[str]]) -> np.ndarray:
    """Return [classes, classes], which is 1 where two classes have the same first level."""
    first_levels = np.array([path[0] for path in classes])
    return (first_levels[:, None] == first_levels).astype(np.float32)


def _embed_class_names(classes: Sequence[Sequence[str]]) -> np.ndarray:
    """Return the centred vectors of the class names [width, classes].

    Like the outputs of a regression, the columns of a first level's classes sum to that first level's vector.
    """
    encoder = load_text_encoder(SHARED_ENCODER)
    path_vectors = encoder.embed_texts([" ".join(path) for path in classes]).T
    first_level_vectors = encoder.embed_texts([path[0] for path in classes]).T
    sibling_matrix = _build_sibling_matrix(classes)
    class_shares = 1 / sibling_matrix.sum(axis=0)
    first_level_vectors -= np.average(first_level_vectors, axis=1, weights=class_shares, keepdims=True)
    return path_vectors + (first_level_vectors - path_vectors @ sibling_matrix) * class_shares


def _select_folds(documents: Sequence[Document], seed: int) -> list[np.ndarray]:
    """Return the row indices of the folds to predict. Rows with the same lead text are in the same fold."""
    hashes = np.array([zlib.crc32(f"{seed} {get_lead_text(document)}".encode()) for document in documents])
    folds = [np.flatnonzero(hashes % FOLD_COUNT == fold_index) for fold_index in range(FOLD_COUNT)]
    folds = [fold[:MIN_OUT_OF_FOLD_COUNT] for fold in folds if len(fold)]
    return folds[: 1 + np.searchsorted(np.cumsum(list(map(len, folds))), MIN_OUT_OF_FOLD_COUNT)]


def _encode_leads(documents: Sequence[Document], encoder_config: EncoderConfig, directory: Path) -> np.ndarray:
    """Return the lead features of `documents`. They are saved in `directory`, from which an interrupted run resumes."""
    directory.mkdir(parents=True, exist_ok=True)
    blocks = []
    for block_index, block in enumerate(batched(documents, ROWS_PER_CHECKPOINT, strict=False)):
        path = directory / f"{block_index}.npy"
        if not path.exists():
            first_row = block_index * ROWS_PER_CHECKPOINT + 1
            log.info("Encoding with %s, from row %d of %d", encoder_config.name, first_row, len(documents))
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                np.save(file, compute_lead_features(block, encoder_config))
        blocks.append(np.load(path))
    return np.concatenate(blocks)


def _stack_models(
    fits: Mapping[str, _Fit], allowed_mask: np.ndarray, classes: Sequence[Sequence[str]], counts: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the weights of `fits`, converted so that their outputs sum to logits, and the bias [classes].

    `allowed_mask` has the labels of the out-of-fold rows, and `counts` the frequency of each class. A base model has
    one weight for its output for a class, and one for its total output for that class's first level.
    """
    sibling_matrix = _build_sibling_matrix(classes)
    first_level_counts = sibling_matrix @ counts
    priors = np.log([first_level_counts / counts.sum(), counts / first_level_counts])
    level_matrices = LOGIT_SCALE / 2 * np.stack([np.eye(len(classes), dtype=np.float32), sibling_matrix])

    inputs = [fit.out_of_fold @ matrix for fit in fits.values() for matrix in level_matrices]
    inputs += [np.broadcast_to(prior, allowed_mask.shape) for prior in priors]
    initial_weights = [INITIAL_WEIGHTS[name] for name in fits for _ in level_matrices]
    initial_weights += [INITIAL_PRIOR_WEIGHT, 1.0]
    weights = fit_ensemble_weights(
        torch.tensor(np.stack(inputs)), torch.tensor(allowed_mask), torch.tensor(initial_weights)
    )
    log.debug("Stacking weights of %s and the priors: %s", list(fits), weights)
    *level_weights, prior_weights = np.array(weights, np.float32).reshape(-1, len(level_matrices))
    model_weights = {
        name: fit.weights @ np.tensordot(pair, level_matrices, 1)
        for (name, fit), pair in zip(fits.items(), level_weights, strict=True)
    }
    return model_weights, prior_weights @ priors
