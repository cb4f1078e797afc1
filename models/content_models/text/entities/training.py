"""Trains sequence taggers and entity lexicons, on sentences that may be labelled for only some of the types."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from content_models.layers import MASK_PENALTY
from content_models.model_directory import ModelDirectory
from content_models.text.encoder.config import WORD_VECTORS_PREFIX, EncoderConfig
from content_models.text.encoder.fine_tuning import LoraEncoder
from content_models.text.encoder.model import prepare_passages
from content_models.text.encoder.tokenization import Window, split_passage_windows
from content_models.text.entities.bio import OUTSIDE_LABEL, decode_viterbi, extract_spans, get_type_labels
from content_models.text.entities.features import (
    UnitFeaturizer,
    UnitSequence,
    build_vocabularies,
    pad_features,
    pad_states,
    pad_unit_arrays,
)
from content_models.text.entities.lexicon import EntityLexicon
from content_models.text.entities.model import Span
from content_models.text.entities.network import UnitTagger
from content_models.text.metrics import LabelSets, compute_micro_f1
from content_models.text.objectives import TrainingObjective, train_heads
from content_models.text.passage import Passage, split_words
from content_models.training.likelihood import compute_nll
from content_models.training.loop import to_tensors
from content_models.training.options import TrainingOptions, compute_epoch_count

UNKNOWN_TYPE = "?"
"""The type of a span in which every label is allowed."""
LSTM_WORD_VOCABULARY_SIZE = 20_000
PRIOR_TERM_PRECISION = 0.9
"""A lexicon term's precision is smoothed with one pseudo-match of this precision."""
MIN_TERM_PRECISION = 0.5


@dataclass(frozen=True)
class AnnotatedSentence:
    """A text with its entities, which may be partly labelled."""

    text: str
    spans: Sequence[Span]
    unlabelled_types: frozenset[str] = frozenset()
    """The types that the sentence's corpus does not label. They may occur anywhere outside `spans`."""
    loose_spans: Sequence[Span] = ()
    """Ranges that contain entities of their type, with unknown boundaries."""


def build_allowed_label_mask(sentence: AnnotatedSentence, unit_offsets: np.ndarray, types: Sequence[str]) -> np.ndarray:
    """Return the BIO labels that agree with `sentence` [units, labels]. `unit_offsets` is `Passage.units`."""
    is_unlabelled = [entity_type in sentence.unlabelled_types for entity_type in types]
    default_row = np.append(True, np.repeat(is_unlabelled, 2))
    allowed_labels = np.tile(default_row, (len(unit_offsets), 1))
    for span in sentence.spans:
        unit_indices = _find_overlapping_units(unit_offsets, span)
        if span.type == UNKNOWN_TYPE:
            allowed_labels[unit_indices] = True
        else:
            begin_label, inside_label = get_type_labels(types.index(span.type))
            allowed_labels[unit_indices] = False
            allowed_labels[unit_indices[:1], begin_label] = True
            allowed_labels[unit_indices[1:], inside_label] = True
    for span in sentence.loose_spans:
        unit_indices = _find_overlapping_units(unit_offsets, span)
        for label in (OUTSIDE_LABEL, *get_type_labels(types.index(span.type))):
            allowed_labels[unit_indices, label] = True
    return allowed_labels


def _find_overlapping_units(unit_offsets: np.ndarray, span: Span) -> np.ndarray:
    return np.flatnonzero((unit_offsets[:, 1] > span.start) & (unit_offsets[:, 0] < span.end))


class WindowExample(NamedTuple):
    """The units of one encoder window, with their allowed labels [units, labels]."""

    units: UnitSequence
    window: Window
    allowed_labels: np.ndarray


class TaggerObjective(TrainingObjective[WindowExample, UnitTagger]):
    """Trains a `UnitTagger` on partial labels.

    `config` has the `task`, the `method` and the `context` network. Its optional `words` is the size of the word
    vocabulary, and the stored config has the words themselves under that key. A stored config keeps its
    vocabularies.
    """

    def __init__(
        self,
        train_sentences: Sequence[AnnotatedSentence],
        validation_sentences: Sequence[AnnotatedSentence],
        encoder_config: EncoderConfig,
        config: dict[str, Any],
    ) -> None:
        train_passages = prepare_passages(encoder_config, [sentence.text for sentence in train_sentences])
        validation_passages = prepare_passages(encoder_config, [sentence.text for sentence in validation_sentences])
        types = {span.type for sentence in [*train_sentences, *validation_sentences] for span in sentence.spans}
        self.config = config | {"width": encoder_config.state_width, "types": sorted(types - {UNKNOWN_TYPE})}
        if "units" not in config:
            self.config |= build_vocabularies(train_passages, config.get("words", 0))
        self._featurizer = UnitFeaturizer(self.config)
        self.examples = list(self._split_examples(train_sentences, train_passages))
        self.validation_examples = list(self._split_examples(validation_sentences, validation_passages))

    def _split_examples(
        self, sentences: Sequence[AnnotatedSentence], passages: Sequence[Passage]
    ) -> Iterator[WindowExample]:
        for sentence, passage in zip(sentences, passages, strict=True):
            if len(passage.ids) == 0:
                continue
            units = self._featurizer(passage)
            allowed_labels = build_allowed_label_mask(sentence, passage.units, self.config["types"])
            for window in split_passage_windows(passage):
                start, end = np.searchsorted(units.token_indices, [window.start, window.end])
                if end > start:
                    # A legal path cannot start with an I label, so its B label is allowed at the start of a window.
                    allowed_labels[start, 1::2] |= allowed_labels[start, 2::2]
                    yield WindowExample(units.select_range(start, end), window, allowed_labels[start:end])

    def build_head(self, encoder: LoraEncoder | None) -> UnitTagger:
        return UnitTagger(self.config)

    def get_windows(self, example: WindowExample) -> list[np.ndarray]:
        return [example.window.get_token_ids(example.units.passage)]

    def compute_loss(self, head: UnitTagger, encoder: LoraEncoder | None, batch: Sequence[WindowExample]) -> Tensor:
        emissions, allowed_labels, mask = compute_emissions(head, batch, _encode_batch(encoder, batch))
        if self.config["method"] == "bert":
            # Without the CRF loss the transition scores stay 0, and decoding only excludes illegal transitions.
            return compute_nll(emissions[mask > 0], allowed_labels[mask > 0])
        return head.crf.compute_loss(emissions, allowed_labels, mask)

    def compute_validation_score(self, head: UnitTagger, encoder: LoraEncoder | None) -> float:
        """Return the span F1 against the best path that the labels allow, so that unlabelled types are no errors."""
        if self.config["task"] != "entities":  # keyphrases are ranked by probability, and few are on the best path
            return super().compute_validation_score(head, encoder)
        transitions = head.crf.get_transitions().cpu().numpy()
        span_sets: list[LabelSets] = []
        for batch in self.iter_validation_batches():
            tensors = compute_emissions(head, batch, _encode_batch(encoder, batch))
            emissions, allowed_labels, mask = (tensor.float().cpu().numpy() for tensor in tensors)
            lengths = mask.sum(axis=1).astype(int)
            expected_paths = decode_viterbi(emissions - MASK_PENALTY * (1 - allowed_labels), lengths, transitions)
            predicted_paths = decode_viterbi(emissions, lengths, transitions)
            for expected_path, predicted_path in zip(expected_paths, predicted_paths, strict=True):
                span_sets.append((set(extract_spans(expected_path)), set(extract_spans(predicted_path))))
        return compute_micro_f1(span_sets)


def _encode_batch(encoder: LoraEncoder | None, batch: Sequence[WindowExample]) -> Tensor | None:
    """Return the states of each window's tokens, without the prefix, or None if the encoder is frozen."""
    if encoder is None:
        return None
    states = encoder([example.window.get_token_ids(example.units.passage) for example in batch])
    return states[:, len(encoder.tokenizer.prefix_ids) :]


def compute_emissions(
    head: UnitTagger, batch: Sequence[WindowExample], token_states: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the emissions and the allowed labels, each [batch, units, labels], and the mask [batch, units].

    `token_states` is [batch, tokens, state_width], or None to read the states of the examples' passages.
    """
    sequences = [example.units for example in batch]
    feature_ids, mask = to_tensors(pad_features(sequences))
    # The mask is padded in its inverted form, so that every label is allowed at padding.
    [forbidden_labels] = to_tensors([pad_unit_arrays(sequences, [~example.allowed_labels for example in batch])])
    if token_states is not None:
        positions = [example.units.token_indices - example.window.context_start for example in batch]
        [padded_positions] = to_tensors([pad_unit_arrays(sequences, positions)])
        unit_states = token_states.gather(1, padded_positions[..., None].expand(-1, -1, token_states.shape[-1]))
    else:
        [unit_states] = to_tensors([pad_states(sequences)])
    emissions, _ = head(unit_states, feature_ids, mask)
    return emissions, ~forbidden_labels, mask


def build_entity_objective(
    train_sentences: Sequence[AnnotatedSentence],
    validation_sentences: Sequence[AnnotatedSentence],
    encoder_config: EncoderConfig,
) -> TaggerObjective:
    """Return the objective of `bert-crf` for a trainable encoder, or of `head` for a frozen one.

    Only the head on a frozen encoder needs a context network.
    """
    if encoder_config.is_trainable:
        config = {"task": "entities", "method": "bert-crf", "context": "none"}
    else:
        config = {"task": "entities", "method": "head", "context": "dilated"}
    return TaggerObjective(train_sentences, validation_sentences, encoder_config, config)


def train_entity_model(
    train_sentences: Sequence[AnnotatedSentence],
    validation_sentences: Sequence[AnnotatedSentence],
    options: TrainingOptions,
    output_directory: Path,
) -> ModelDirectory:
    """Train an entity model by `options.method`, and write it to `output_directory`."""
    config: dict[str, Any] = {"task": "entities", "method": options.method}
    if options.method == "lexicon":
        config |= {"encoder": WORD_VECTORS_PREFIX + options.shared_encoder, "terms": _fit_lexicon(train_sentences)}
        return ModelDirectory.write(output_directory, config)

    if options.method == "head":
        encoder_config = EncoderConfig(options.shared_encoder)
        objective = build_entity_objective(train_sentences, validation_sentences, encoder_config)
        example_count = len(objective.examples)
        epoch_count = compute_epoch_count(example_count, target_sample_count=60_000, min_epochs=8, max_epochs=20)
        schedule = options.build_schedule(epoch_count, batch_size=24, learning_rate=2e-3, early_stopping_epochs=6)
    elif options.method == "bilstm-crf":
        encoder_config = EncoderConfig.from_word_vectors(options.native_encoder)
        config |= {"context": "attentive lstm", "words": LSTM_WORD_VOCABULARY_SIZE}
        objective = TaggerObjective(train_sentences, validation_sentences, encoder_config, config)
        example_count = len(objective.examples)
        epoch_count = compute_epoch_count(example_count, target_sample_count=100_000, min_epochs=10, max_epochs=40)
        schedule = options.build_schedule(epoch_count, batch_size=32, learning_rate=3e-3, early_stopping_epochs=10)
    else:
        encoder_config = EncoderConfig(options.native_encoder, is_trainable=True)
        objective = build_entity_objective(train_sentences, validation_sentences, encoder_config)
        objective.config["method"] = options.method
        example_count = len(objective.examples)
        epoch_count = compute_epoch_count(example_count, target_sample_count=15_000, min_epochs=2, max_epochs=8)
        schedule = options.build_schedule(epoch_count, batch_size=16, learning_rate=2e-3, encoder_learning_rate=8e-4)
    [model_directory] = train_heads([objective], encoder_config, schedule, output_directory)
    return model_directory


def _fit_lexicon(sentences: Sequence[AnnotatedSentence]) -> dict[str, tuple[str, float]]:
    """Map each labelled name to its most frequent type, and to its precision when it is matched in `sentences`."""
    type_counts_by_name: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for sentence in sentences:
        for span in sentence.spans:
            type_counts_by_name[sentence.text[span.start : span.end].lower()][span.type] += 1
    types_by_name = {name: counts.most_common(1)[0][0] for name, counts in type_counts_by_name.items() if name}
    lexicon = EntityLexicon({name: (entity_type, 1.0) for name, entity_type in types_by_name.items()})

    match_counts = Counter[str]()
    correct_counts = Counter[str]()
    for sentence in sentences:
        for span in lexicon.match_entities(sentence.text, split_words(sentence.text)):
            name = sentence.text[span.start : span.end].lower()
            match_counts[name] += 1
            if span in sentence.spans:
                correct_counts[name] += 1

    terms = {}
    for name, entity_type in sorted(types_by_name.items()):
        precision = (correct_counts[name] + PRIOR_TERM_PRECISION) / (match_counts[name] + 1)
        if precision >= MIN_TERM_PRECISION:
            terms[name] = (entity_type, round(precision, 2))
    return terms
