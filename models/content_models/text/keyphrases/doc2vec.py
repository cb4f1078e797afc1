"""The `doc2vec` keyphrase method, which needs no labels."""

from collections.abc import Sequence

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.text.doc2vec.model import Doc2Vec, extract_features
from content_models.text.keyphrases.candidates import (
    Candidate,
    DocumentField,
    extract_document_words,
    get_candidate_words,
)
from content_models.text.keyphrases.unsupervised import UnsupervisedScorer
from content_models.vectors import l2_normalize

COSINE_OFFSET = 0.5
"""Gives a positive weight to a phrase that has no feature in the model's vocabulary."""


class Doc2VecScorer(UnsupervisedScorer):
    """The cosine between a phrase's doc2vec vector and the document's.

    A cosine alone favours short, general words, so it is weighted by the phrase's mention count and by the square root
    of its number of features.
    """

    def __init__(self, model_directory: ModelDirectory) -> None:
        super().__init__(model_directory)
        self._model = Doc2Vec(model_directory)

    def compute_weights(self, candidates: Sequence[Candidate], fields: Sequence[DocumentField]) -> np.ndarray:
        document_vector = self._model.infer_document_vector(extract_document_words(fields))
        phrases = [get_candidate_words(candidate, fields) for candidate in candidates]
        cosines = l2_normalize(self._model.embed_phrases(phrases)) @ l2_normalize(document_vector)
        mention_counts = np.array([candidate.mention_count for candidate in candidates])
        feature_counts = [len(extract_features(words)) for words in phrases]
        return (COSINE_OFFSET + cosines) * mention_counts * np.sqrt(feature_counts)
