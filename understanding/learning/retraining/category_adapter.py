"""Builds the training data of a category logit adapter from corrected items, and writes the fitted adapter."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.model_names import SHARED_ENCODER
from content_models.text.category.logit_adapter import ADAPTER_METHOD, BASE_MEMBER_NAME, STARTER_DIGEST_KEY
from content_models.text.category.logit_adapter_training import ScoredDocuments, fit_logit_adapter
from content_models.text.passage import Passage
from understanding.components.category.text_scorer import TextScorer
from understanding.errors import InsufficientDataError
from understanding.learning.classification import copy_class_config
from understanding.pipeline.stage import Job
from understanding.pipeline.task import create_item
from understanding.taxonomy.classes import TaxonomyClass
from understanding.taxonomy.label_schema import LabelSchema

BATCH_SIZE = 64
ANCHOR_KEYWORD_COUNT = 8
"""The number of keywords in the synthetic anchor text of a class."""
UNKNOWN_LEAF = -1
"""The leaf index in the target of a correction that names only a first level."""


def fit_category_adapter(
    base_model: ModelDirectory,
    taxonomy_path: Path | None,
    label_schema: LabelSchema,
    corrected_rows: Sequence[tuple[Job, TaxonomyClass]],
    row_weights: Sequence[float],
    anchor_jobs: Sequence[Job],
    output_directory: Path,
) -> ModelDirectory:
    """Fit an adapter that moves `corrected_rows` to their classes, and keeps the base predictions of `anchor_jobs`."""
    scorer = TextScorer(base_model, taxonomy_path, label_schema)
    weights_by_id = {job.item.id: weight for (job, _), weight in zip(corrected_rows, row_weights, strict=True)}
    encoded_rows = list(_encode_targets(scorer, corrected_rows))
    row_indices, corrected_documents = _score_documents(scorer, [job for job, _ in encoded_rows])
    if not row_indices:
        raise InsufficientDataError("no corrected item has both a text and a class that the active model knows")
    targets = np.array([encoded_rows[index][1] for index in row_indices])
    label_weights = np.array([weights_by_id[encoded_rows[index][0].item.id] for index in row_indices])
    # Each class's name and keywords are an anchor too, since the store may have no item of that class.
    class_texts = [
        " ".join([*leaf.names[:1], *leaf.keywords[:ANCHOR_KEYWORD_COUNT]]) for leaf in scorer.taxonomy.leaves
    ]
    class_jobs = [Job(create_item(title=text), ()) for text in class_texts]
    _, anchor_documents = _score_documents(scorer, [*anchor_jobs, *class_jobs])

    adapted_classes = _list_adapted_classes(scorer, targets, corrected_documents.logits)
    output_mask = scorer.build_output_mask(adapted_classes)
    words, arrays = fit_logit_adapter(
        corrected_documents, targets, label_weights, anchor_documents, scorer.parent_matrix, output_mask
    )

    config = copy_class_config(base_model)
    config |= {
        "method": ADAPTER_METHOD,
        "encoder": SHARED_ENCODER,
        "words": words,
        "amended": [(adapted_class.id, adapted_class.path) for adapted_class in adapted_classes],
    }
    if base_model.is_starter:
        config[STARTER_DIGEST_KEY] = base_model.digest
    else:
        base_model.copy_to(output_directory / BASE_MEMBER_NAME)
        config["members"] = [BASE_MEMBER_NAME]
    return ModelDirectory.write(output_directory, config, arrays)


def _encode_targets(
    scorer: TextScorer, rows: Sequence[tuple[Job, TaxonomyClass]]
) -> Iterator[tuple[Job, tuple[int, int]]]:
    """Yield each job with the (first level, leaf) indices of its class. A class that the model lacks is skipped."""
    first_level_count = scorer.parent_matrix.shape[1]
    leaf_indices = {}
    first_level_indices = {}
    for leaf_index, leaf in enumerate(scorer.output_classes[first_level_count:]):
        if leaf:
            leaf_indices[leaf.id] = leaf_index
            first_level_indices[leaf.path[0]] = int(scorer.parent_matrix[leaf_index].argmax())
    for job, label in rows:
        if label.id in leaf_indices:
            leaf_index = leaf_indices[label.id]
            yield job, (int(scorer.parent_matrix[leaf_index].argmax()), leaf_index)
        elif label.path[0] in first_level_indices:
            yield job, (first_level_indices[label.path[0]], UNKNOWN_LEAF)


def _score_documents(scorer: TextScorer, jobs: Sequence[Job]) -> tuple[list[int], ScoredDocuments]:
    """Return the indices of the `jobs` that have text, and their documents with the base model's logits."""
    job_indices = []
    documents = []
    logit_rows = []
    for batch_indices in batched(range(len(jobs)), BATCH_SIZE, strict=False):
        batch = [replace(jobs[index], shared={}) for index in batch_indices]
        batch_logits = scorer.compute_logits(batch)
        batch_documents = scorer.encode_documents(batch, SHARED_ENCODER)
        for job_index, logits, document in zip(batch_indices, batch_logits, batch_documents, strict=True):
            if logits:
                job_indices.append(job_index)
                logit_rows.append(np.concatenate(logits))
                documents.append([(_drop_token_states(passage), weight) for passage, weight in document])
    logit_matrix = np.array(logit_rows).reshape(len(job_indices), len(scorer.output_classes))
    return job_indices, ScoredDocuments(documents, logit_matrix)


def _drop_token_states(passage: Passage) -> Passage:
    """Return `passage` without its token states, which would not fit in memory for thousands of articles."""
    return replace(passage, states=np.zeros((0, 0), np.float32))


def _list_adapted_classes(scorer: TextScorer, targets: np.ndarray, logits: np.ndarray) -> list[TaxonomyClass]:
    """Return the classes in `targets`, and the first levels that the base model's `logits` predicted instead."""
    first_level_count = scorer.parent_matrix.shape[1]
    output_indices = {
        *targets[:, 0],
        *logits[:, :first_level_count].argmax(axis=1),
        *(first_level_count + leaf_index for leaf_index in targets[:, 1] if leaf_index != UNKNOWN_LEAF),
    }
    classes = [scorer.output_classes[index] for index in sorted(output_indices)]
    return list(dict.fromkeys(output_class for output_class in classes if output_class))
