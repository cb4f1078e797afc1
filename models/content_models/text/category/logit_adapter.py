"""Applies editors' corrections to a classifier, as logit offsets that are linear in a document's vector and words.

The base classifier is unchanged, so its prediction stands for a document that no correction affects.
"""

from collections.abc import Sequence

import numpy as np

from content_models.errors import ModelUnavailableError
from content_models.model_directory import STARTERS_DIRECTORY, ModelDirectory
from content_models.text.documents import Document, WordBagVectorizer, compute_document_vector

ADAPTER_METHOD = "amended"
"""The `method` in the config of a model that has a logit adapter."""
BASE_MEMBER_NAME = "base"
STARTER_DIGEST_KEY = "starter_digest"
"""The config key of the digest of the starter that an adapter was fitted on."""
RELEASED_STARTER_DIGEST = "c39826322bd479c3"
"""The starter of release 49a7e3a, whose adapters do not record a digest."""


def has_logit_adapter(model_directory: ModelDirectory) -> bool:
    """Return whether `model_directory` holds a logit adapter on a base model."""
    return model_directory.config["method"] == ADAPTER_METHOD


def get_base_model(model_directory: ModelDirectory) -> ModelDirectory:
    """Return the model under the adapter of `model_directory`, or `model_directory` itself if it has no adapter.

    A trained base model is stored as a member. A starter is not copied. The offsets fit only that starter's logits,
    so a release that replaces a starter still ships the earlier one, in the directory `TASK-DIGEST`.
    """
    if not has_logit_adapter(model_directory):
        return model_directory
    if model_directory.members:
        return model_directory.members[0]
    task = model_directory.config["task"]
    digest = model_directory.config.get(STARTER_DIGEST_KEY, RELEASED_STARTER_DIGEST)
    for path in (STARTERS_DIRECTORY / f"{task}-{digest}", STARTERS_DIRECTORY / task):
        if path.is_dir() and (starter := ModelDirectory(path)).digest == digest:
            return starter
    raise ModelUnavailableError(
        f"{model_directory.path} adapts the {task} starter {digest}, which this release does not have; "
        f"run `understanding models promote {task}@1`, and then `understanding retrain --force`"
    )


class LogitAdapter:
    """Serves an adapter. `output_matrix` [adapted_classes, outputs] maps each class to the base model's outputs."""

    def __init__(self, model_directory: ModelDirectory, output_matrix: np.ndarray) -> None:
        arrays = model_directory.load_arrays()
        self._vector_weights = arrays["deep"].astype(np.float32)
        self._word_weights = arrays["wide"].astype(np.float32)
        self._output_matrix = output_matrix
        self._vectorizer = WordBagVectorizer(model_directory.config["words"])

    def compute_logit_offsets(self, documents: Sequence[Document]) -> np.ndarray:
        """Return the values to add to the base model's logits [documents, outputs]."""
        class_offsets = []
        for document in documents:
            bag = self._vectorizer(document)
            vector_offsets = compute_document_vector(document) @ self._vector_weights
            class_offsets.append(vector_offsets + bag.weights @ self._word_weights[bag.ids])
        return np.array(class_offsets) @ self._output_matrix
