"""The scorer of each keyphrase method. All score candidates from 0 to 1."""

from collections.abc import Callable, Sequence

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.text.keyphrases.candidates import Candidate, CandidateDocument, DocumentField
from content_models.text.keyphrases.doc2vec import Doc2VecScorer
from content_models.text.keyphrases.feature_crf import FeatureCrfScorer
from content_models.text.keyphrases.neural import PhraseHeadScorer, TaggerScorer
from content_models.text.keyphrases.unsupervised import EmbeddingScorer, TextRankScorer, TfIdfScorer, TopicScorer
from content_models.text.keyphrases.word_models import WORD_NETWORK_KEY, SpanScorer, WordTaggerScorer

type DocumentScorer = Callable[[Sequence[Candidate], Sequence[DocumentField]], np.ndarray]
type BatchScorer = Callable[[Sequence[CandidateDocument]], list[np.ndarray]]

_DOCUMENT_SCORERS: dict[str, Callable[[ModelDirectory], DocumentScorer]] = {
    "deep-wide": TaggerScorer,
    "bilstm-crf": TaggerScorer,
    "crf": FeatureCrfScorer,
    "textrank": TextRankScorer,
    "embedding": EmbeddingScorer,
    "lda": TopicScorer,
    "doc2vec": Doc2VecScorer,
    "tfidf": TfIdfScorer,
}
METHODS = ("span", "bert", "head", *_DOCUMENT_SCORERS)


def is_word_model(model_directory: ModelDirectory) -> bool:
    """Return whether the network is a `SpanRanker` or a `WordTagger`. A stored tagger can also be a `UnitTagger`."""
    return WORD_NETWORK_KEY in model_directory.config


def load_scorer(model_directory: ModelDirectory) -> BatchScorer:
    """Return a function that scores the candidates of several documents with the model in `model_directory`."""
    method = model_directory.config["method"]
    if method == "span":
        return SpanScorer(model_directory)
    if method not in _DOCUMENT_SCORERS:
        return PhraseHeadScorer(model_directory)
    load_document_scorer = WordTaggerScorer if is_word_model(model_directory) else _DOCUMENT_SCORERS[method]
    score_document = load_document_scorer(model_directory)
    return lambda documents: [score_document(candidates, fields) for candidates, fields in documents]
