"""Serves the keyphrase networks that read words: `SpanRanker` and `WordTagger`."""

from collections.abc import Sequence

import numpy as np

from content_models.logits import sigmoid
from content_models.model_directory import ModelDirectory
from content_models.runtime import ExportSpec, load_network
from content_models.text.entities.bio import compute_marginals
from content_models.text.keyphrases.candidates import Candidate, CandidateDocument, DocumentField
from content_models.text.keyphrases.neural import PhraseHeadScorer
from content_models.text.keyphrases.tag_statistics import TagStatistics
from content_models.text.keyphrases.word_inputs import PhraseInputs, StateProjection, WordInputs, join_span_inputs
from content_models.text.keyphrases.word_sequence import Mentions, WordSequence, compute_phrase_maxima

WORD_NETWORK_KEY = "word_network"
"""The config entry with the width of each float input of the network."""
NETWORK_PREFIX = "network."
MIN_TRANSITION_PROBABILITY = 1e-9


class _WordModel:
    """Holds what training stored besides the network."""

    def __init__(self, model_directory: ModelDirectory) -> None:
        arrays = model_directory.load_arrays()
        self._sizes = model_directory.config[WORD_NETWORK_KEY]
        self._log_frequencies = model_directory.config["frequency"]
        self._statistics = TagStatistics(*(arrays[name] for name in TagStatistics._fields))
        self._projection = StateProjection(*(arrays[name].astype(np.float32) for name in StateProjection._fields))

    def _build_word_arrays(self, sequence: WordSequence) -> list[np.ndarray]:
        inputs = WordInputs.from_sequence(sequence, self._projection, self._log_frequencies)
        return inputs.build_arrays(self._statistics)

    def _build_example_word_arrays(self, *shape: int) -> list[np.ndarray]:
        return [
            np.ones((*shape, self._sizes["word_features"]), np.float16),
            np.ones((*shape, self._sizes["word_vectors"]), np.float16),
            np.ones(shape, np.int64),
        ]


class SpanScorer(_WordModel):
    """Serves a `SpanRanker`. If the model has a copy of the starter as its member, their logits are blended."""

    def __init__(self, model_directory: ModelDirectory) -> None:
        super().__init__(model_directory)

        def build_export() -> ExportSpec:
            from content_models.text.keyphrases.span_network import SpanRanker

            phrase_features = np.ones((2, self._sizes["phrase_features"]), np.float16)
            mentions = np.array([[0, 0, 1], [0, 2, 3], [1, 1, 1], [1, 4, 4]])
            example_inputs = join_span_inputs([[*self._build_example_word_arrays(5), phrase_features, mentions]])
            network = model_directory.load_weights(SpanRanker(self._sizes), NETWORK_PREFIX)
            return ExportSpec(network, tuple(example_inputs), fixed_row_shape=True)

        self._network = load_network(f"span ranker {model_directory.digest}", build_export, exact=True)
        self._starter = PhraseHeadScorer(model_directory.members[0]) if model_directory.members else None
        self._blend = model_directory.config.get("blend")

    def __call__(self, documents: Sequence[CandidateDocument]) -> list[np.ndarray]:
        document_logits = [self._compute_logits(candidates, fields) for candidates, fields in documents]
        if self._starter and self._blend:
            document_logits = [
                self._blend["network"] * logits + self._blend["starter"] * starter_logits + self._blend["bias"]
                for logits, starter_logits in zip(document_logits, self._starter.compute_logits(documents), strict=True)
            ]
        return [sigmoid(logits) for logits in document_logits]

    def _compute_logits(self, candidates: Sequence[Candidate], fields: Sequence[DocumentField]) -> np.ndarray:
        sequence = WordSequence(fields)
        phrase_inputs = PhraseInputs.from_candidates(sequence, candidates, self._log_frequencies)
        arrays = [*self._build_word_arrays(sequence), *phrase_inputs.build_arrays(self._statistics)]
        [logits] = self._network(*join_span_inputs([arrays]))
        return logits


class WordTaggerScorer(_WordModel):
    """Serves a `WordTagger`. A candidate's score is the probability of its most probable mention."""

    def __init__(self, model_directory: ModelDirectory) -> None:
        super().__init__(model_directory)

        def build_export() -> ExportSpec:
            from content_models.text.keyphrases.word_tagger import WordTagger

            network = WordTagger(self._sizes, is_deep_wide=model_directory.config["method"] == "deep-wide")
            example_inputs = (*self._build_example_word_arrays(2, 5), np.ones((2, 5), np.float32))
            return ExportSpec(model_directory.load_weights(network, NETWORK_PREFIX), example_inputs)

        self._network = load_network(f"word tagger {model_directory.digest}", build_export, exact=True)

    def __call__(self, candidates: Sequence[Candidate], fields: Sequence[DocumentField]) -> np.ndarray:
        sequence = WordSequence(fields)
        arrays = [*self._build_word_arrays(sequence), np.ones(len(sequence), np.float32)]
        emissions, transitions = self._network(*(array[None] for array in arrays))
        [marginals] = compute_marginals(emissions, np.array([len(sequence)]), transitions)
        mentions = sequence.find_candidate_mentions(candidates)
        probabilities = np.where(mentions.is_aligned, compute_mention_probabilities(marginals, mentions), 0)
        return compute_phrase_maxima(mentions, probabilities)


def compute_mention_probabilities(marginals: np.ndarray, mentions: Mentions) -> np.ndarray:
    """Return the probability that the words of each mention are exactly one tag. `marginals` is [words, (O, B, I)].

    It is the probability that a tag starts at the first word, continues to the last word, and does not continue there.
    """
    _, begin_probabilities, inside_probabilities = marginals.T
    tag_probabilities = (begin_probabilities + inside_probabilities).clip(MIN_TRANSITION_PROBABILITY)
    continuations = (np.append(inside_probabilities[1:], 0) / tag_probabilities).clip(MIN_TRANSITION_PROBABILITY, 1)
    log_products = np.append(0, np.log(continuations).cumsum())
    _, first_indices, last_indices, _ = mentions
    reaches_last_word = np.exp(log_products[last_indices] - log_products[first_indices])
    return begin_probabilities[first_indices] * reaches_last_word * (1 - continuations[last_indices])
