"""Serves the keyphrase networks that read the encoder's tokens."""

from collections.abc import Iterator, Sequence

import numpy as np

from content_models.logits import sigmoid
from content_models.model_directory import ModelDirectory
from content_models.runtime import ExportSpec, load_network
from content_models.runtime.batches import run_row_batches
from content_models.text.encoder.config import EncoderConfig
from content_models.text.encoder.model import load_text_encoder
from content_models.text.entities.model import EntityTagger
from content_models.text.keyphrases.candidates import Candidate, CandidateDocument, DocumentField
from content_models.text.keyphrases.features import (
    NUMERIC_FEATURE_COUNT,
    POS_FEATURE_COUNT,
    compute_candidate_features,
    gather_encoder_features,
)
from content_models.text.keyphrases.mentions import join_fields, score_mentions


class PhraseHeadScorer:
    """Serves a `PhraseScorer`, on the candidates of several documents at once."""

    def __init__(self, model_directory: ModelDirectory) -> None:
        config = model_directory.config

        def build_export() -> ExportSpec:
            from content_models.text.keyphrases.network import PhraseScorer

            state_width = config["width"]
            example_inputs = (
                np.ones((3, NUMERIC_FEATURE_COUNT), np.float32),
                np.ones((3, POS_FEATURE_COUNT), np.int64),
                np.ones((3, 2, state_width), np.float16),
                np.ones((3, state_width // EncoderConfig.state_layer_count), np.float32),
            )
            network = PhraseScorer(state_width, bottleneck_size=config["narrow"])
            return ExportSpec(model_directory.load_weights(network), example_inputs)

        self._log_frequencies = config["frequency"]
        self._network = load_network(f"tag head {model_directory.digest}", build_export, exact=True)

    def __call__(self, documents: Sequence[CandidateDocument]) -> list[np.ndarray]:
        return [sigmoid(logits) for logits in self.compute_logits(documents)]

    def compute_logits(self, documents: Sequence[CandidateDocument]) -> Iterator[np.ndarray]:
        """Yield the logits of each document's candidates."""
        inputs = (self._build_inputs(candidates, fields) for candidates, fields in documents)
        return run_row_batches(self._network, inputs)

    def _build_inputs(self, candidates: Sequence[Candidate], fields: Sequence[DocumentField]) -> tuple[np.ndarray, ...]:
        numeric_features, pos_ids = compute_candidate_features(candidates, fields, self._log_frequencies)
        return numeric_features, pos_ids, *gather_encoder_features(candidates, fields)


class TaggerScorer:
    """Scores a document's candidates with a stored `UnitTagger`, which reads all fields as one text."""

    def __init__(self, model_directory: ModelDirectory) -> None:
        self._encoder = load_text_encoder(model_directory.encoder)
        self._tagger = EntityTagger(model_directory)

    def __call__(self, candidates: Sequence[Candidate], fields: Sequence[DocumentField]) -> np.ndarray:
        [passage] = self._encoder.encode_texts([join_fields(fields)])
        return score_mentions(candidates, passage.text, passage.units, self._tagger.compute_label_marginals(passage))
