"""Finds typed entities in passages with a `UnitTagger`."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.runtime import ExportSpec, load_network
from content_models.runtime.batches import batch_by_width
from content_models.text.entities.bio import (
    compute_marginals,
    compute_span_confidence,
    count_labels,
    decode_viterbi,
    extract_spans,
)
from content_models.text.entities.features import FEATURE_COUNT, UnitFeaturizer, UnitSequence, pad_features, pad_states
from content_models.text.passage import Passage

CHUNK_UNIT_COUNT = 256
CONTEXT_UNIT_COUNT = 32
"""A chunk also reads this many units on each side, which exceeds the dilated head's receptive field and most names."""
BATCH_UNIT_COUNT = 1024
DECODING_BATCH_SIZE = 128
"""The chunks, of any lengths, that the CRF decodes together. It takes a Python step for each unit of the longest."""
INT8_RANGES_KEY = "int8_ranges"
"""The optional config entry with the input ranges of the layers that a CPU runs in int8."""


class Span(NamedTuple):
    """An entity, by its character offsets."""

    start: int
    end: int
    type: str
    score: float = 1.0


class _Chunk(NamedTuple):
    """The units of a passage from `context_start`. Its predictions are used for CHUNK_UNIT_COUNT units from `start`."""

    passage_index: int
    context_start: int
    start: int
    units: UnitSequence


class EntityTagger:
    """Serves the `UnitTagger` in `model_directory`, on passages of any length."""

    def __init__(self, model_directory: ModelDirectory) -> None:
        config = model_directory.config

        def build_export() -> ExportSpec:
            from content_models.text.entities.network import UnitTagger

            states = np.zeros((2, 16, config["width"]), np.float16)
            feature_ids = np.ones((2, 16, FEATURE_COUNT), np.int64)
            mask = np.ones((2, 16), np.float32)
            ranges = {name: np.array(values, np.float32) for name, values in config.get(INT8_RANGES_KEY, {}).items()}
            return ExportSpec(model_directory.load_weights(UnitTagger(config)), (states, feature_ids, mask), ranges)

        self._types: list[str] = config["types"]
        self._featurizer = UnitFeaturizer(config)
        has_lstm = "lstm" in config["context"]
        self._network = load_network(f"tagger {model_directory.digest}", build_export, exact=has_lstm)

    def find_entities(self, passages: Sequence[Passage]) -> list[list[Span]]:
        """Return each passage's entities in text order. An entity is taken from the chunk that has its first unit."""
        spans_by_passage: list[list[Span]] = [[] for _ in passages]
        for chunk, path, marginals in self._decode_chunks(passages):
            unit_offsets = chunk.units.passage.units[chunk.context_start :]
            for start, end, type_index in extract_spans(path):
                if chunk.start <= chunk.context_start + start < chunk.start + CHUNK_UNIT_COUNT:
                    score = compute_span_confidence(marginals, start, end, type_index)
                    start_offset = int(unit_offsets[start, 0])
                    end_offset = int(unit_offsets[end - 1, 1])
                    span = Span(start_offset, end_offset, self._types[type_index], score)
                    spans_by_passage[chunk.passage_index].append(span)
        return [remove_overlaps(spans) for spans in spans_by_passage]

    def compute_label_marginals(self, passage: Passage) -> np.ndarray:
        """Return the probability of each BIO label at each unit of `passage` [units, labels]."""
        marginals = np.zeros((len(passage.units), count_labels(len(self._types))))
        for chunk, _, chunk_marginals in self._decode_chunks([passage]):
            marginals_from_start = chunk_marginals[chunk.start - chunk.context_start :]
            marginals[chunk.start : chunk.start + CHUNK_UNIT_COUNT] = marginals_from_start[:CHUNK_UNIT_COUNT]
        return marginals

    def _split_chunks(self, passages: Sequence[Passage]) -> Iterator[_Chunk]:
        for passage_index, passage in enumerate(passages):
            if len(passage.ids) == 0 or len(passage.units) == 0:
                continue
            units = self._featurizer(passage)
            for start in range(0, len(passage.units), CHUNK_UNIT_COUNT):
                context_start = max(0, start - CONTEXT_UNIT_COUNT)
                context_end = start + CHUNK_UNIT_COUNT + CONTEXT_UNIT_COUNT
                yield _Chunk(passage_index, context_start, start, units.select_range(context_start, context_end))

    def _decode_chunks(self, passages: Sequence[Passage]) -> Iterator[tuple[_Chunk, np.ndarray, np.ndarray]]:
        """Yield each chunk of `passages` with its best label path and its marginals."""
        chunks = sorted(self._split_chunks(passages), key=lambda chunk: chunk.units.padded_length)
        for batch in batched(chunks, DECODING_BATCH_SIZE, strict=False):
            emissions, transitions = self._compute_scores([chunk.units for chunk in batch])
            lengths = np.array([len(chunk.units.token_indices) for chunk in batch])
            paths = decode_viterbi(emissions, lengths, transitions)
            batch_marginals = compute_marginals(emissions, lengths, transitions)
            for chunk, length, path, marginals in zip(batch, lengths, paths, batch_marginals, strict=True):
                yield chunk, path[:length], marginals[:length]

    def _compute_scores(self, sequences: Sequence[UnitSequence]) -> tuple[np.ndarray, np.ndarray]:
        """Return the emissions of `sequences` [sequences, units, labels], and the transitions."""
        widths = [sequence.padded_length for sequence in sequences]
        emissions = np.zeros((len(sequences), max(widths), count_labels(len(self._types))), np.float32)
        for indices in batch_by_width(widths, BATCH_UNIT_COUNT):
            batch = [sequences[index] for index in indices]
            batch_emissions, transitions = self._network(pad_states(batch), *pad_features(batch))
            emissions[indices, : batch_emissions.shape[1]] = batch_emissions
        return emissions, transitions


def remove_overlaps(spans: Sequence[Span]) -> list[Span]:
    """Return `spans` in text order. Of those that overlap, the leftmost is kept, and of equal starts the longest."""
    disjoint_spans: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not disjoint_spans or span.start >= disjoint_spans[-1].end:
            disjoint_spans.append(span)
    return disjoint_spans
