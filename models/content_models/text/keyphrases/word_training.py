"""Trains the keyphrase networks that read words: `SpanRanker` and `WordTagger`."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import batched, chain, islice
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from torch import Tensor, nn

from content_models.model_directory import ModelDirectory, extract_weights
from content_models.runtime.batches import pad_rows
from content_models.text.entities.model import Span, remove_overlaps
from content_models.text.keyphrases.candidates import CandidateDocument
from content_models.text.keyphrases.neural import PhraseHeadScorer
from content_models.text.keyphrases.objective import KeyphraseExample
from content_models.text.keyphrases.relaxed_candidates import find_relaxed_candidates
from content_models.text.keyphrases.span_network import SpanRanker
from content_models.text.keyphrases.tag_statistics import TagStatistics, label_words
from content_models.text.keyphrases.word_inputs import PhraseInputs, StateProjection, WordInputs, join_span_inputs
from content_models.text.keyphrases.word_models import NETWORK_PREFIX, WORD_NETWORK_KEY
from content_models.text.keyphrases.word_sequence import WordSequence
from content_models.text.keyphrases.word_tagger import WordTagger
from content_models.training.loop import CHECKPOINT_FILE, fit_network, to_tensors
from content_models.training.options import TrainingOptions, TrainingSchedule, compute_epoch_count

PROJECTION_DOCUMENT_COUNT = 200
FOLD_COUNT = 10
"""A training document reads the statistics of the other folds, because its own fold's contain its labels."""
STARTER_MEMBER = "starter"
STARTER_DOCUMENT_COUNT = 100
"""With this many training documents, the starter and the trained network have equal weights in the blend."""
MAX_CALIBRATION_DOCUMENTS = 1000
EARLY_STOPPING_EPOCHS = 5


class _Document(NamedTuple):
    """A labelled document. The last three fields are only for `SpanRanker`."""

    fold_index: int
    statistics: TagStatistics
    words: WordInputs
    word_labels: np.ndarray
    phrases: PhraseInputs | None = None
    targets: np.ndarray = np.empty(0)
    starter_logits: np.ndarray = np.empty(0)


class _Example(NamedTuple):
    """A document's arrays for the network, with its labels."""

    arrays: list[np.ndarray]
    word_labels: np.ndarray
    targets: np.ndarray


def train_span_ranker(
    train_documents: Iterable[KeyphraseExample],
    validation_documents: Iterable[KeyphraseExample],
    starter: ModelDirectory,
    options: TrainingOptions,
    output_directory: Path,
) -> ModelDirectory:
    """Train a `SpanRanker`, and write it to `output_directory`. On the starter's encoder, the two are blended."""
    config: dict[str, Any] = {"task": "tags", "method": options.method, "encoder": options.shared_encoder}
    has_starter = starter.encoder == options.shared_encoder
    dataset = _Dataset(
        train_documents,
        validation_documents,
        starter.config["frequency"],
        with_phrases=True,
        starter_scorer=PhraseHeadScorer(starter) if has_starter else None,
    )

    def compute_loss(network: SpanRanker, batch: Sequence[_Example]) -> Tensor:
        arrays, word_labels, targets = zip(*batch, strict=True)
        labels = to_tensors([np.concatenate(targets), np.concatenate(word_labels, dtype=np.float32)])
        return network.compute_loss(to_tensors(join_span_inputs(arrays)), *labels) / len(batch)

    epoch_count = compute_epoch_count(len(dataset.examples), target_sample_count=6400, min_epochs=3, max_epochs=12)
    schedule = _build_schedule(options, epoch_count, batch_size=16, weight_decay=0.3)
    arrays = dataset.fit_arrays(lambda: SpanRanker(dataset.sizes), compute_loss, schedule, output_directory)
    if has_starter:
        starter.copy_to(output_directory / STARTER_MEMBER)
        config |= {"members": [STARTER_MEMBER], "blend": fit_blend(dataset.starter_logits, dataset.targets)}
    return ModelDirectory.write(output_directory, config | dataset.config, arrays)


def train_word_tagger(
    train_documents: Iterable[KeyphraseExample],
    validation_documents: Iterable[KeyphraseExample],
    starter: ModelDirectory,
    config: Mapping[str, Any],
    options: TrainingOptions,
    output_directory: Path,
) -> ModelDirectory:
    """Train a `WordTagger` on documents that are encoded as word vectors, and write it to `output_directory`."""
    dataset = _Dataset(train_documents, validation_documents, starter.config["frequency"], with_phrases=False)

    def compute_loss(network: WordTagger, batch: Sequence[_Example]) -> Tensor:
        length = max(len(example.word_labels) for example in batch)
        rows = [
            (*arrays, np.ones(len(word_labels), np.float32), ~_to_bio_labels(word_labels))
            for arrays, word_labels, _ in batch
        ]
        *inputs, mask, forbidden_labels = to_tensors([pad_rows(column, length) for column in zip(*rows, strict=True)])
        emissions, _ = network(*inputs, mask)
        return network.crf.compute_loss(emissions, ~forbidden_labels, mask)

    def build_network() -> WordTagger:
        return WordTagger(dataset.sizes, is_deep_wide=options.method == "deep-wide")

    epoch_count = compute_epoch_count(len(dataset.examples), target_sample_count=4000, min_epochs=3, max_epochs=20)
    schedule = _build_schedule(options, epoch_count, batch_size=8, weight_decay=0.1)
    arrays = dataset.fit_arrays(build_network, compute_loss, schedule, output_directory, is_padded=True)
    return ModelDirectory.write(output_directory, {**config, **dataset.config}, arrays)


def _build_schedule(
    options: TrainingOptions, epoch_count: int, batch_size: int, weight_decay: float
) -> TrainingSchedule:
    return options.build_schedule(
        epoch_count,
        batch_size,
        learning_rate=6e-3,
        weight_decay=weight_decay,
        early_stopping_epochs=EARLY_STOPPING_EPOCHS,
        mixed_precision=False,
    )


def _to_bio_labels(word_labels: np.ndarray) -> np.ndarray:
    """Convert the result of `label_words` to a one-hot mask [words, (O, B, I)]."""
    is_inside, is_first, _ = word_labels.T
    return np.stack([~is_inside, is_first, is_inside & ~is_first], axis=1)


def fit_blend(starter_logits: Sequence[np.ndarray], targets: Sequence[np.ndarray]) -> dict[str, float]:
    """Return the weights of the network's and the starter's logits, and a bias.

    The arguments have one array for each document. The starter's weight decreases with their number. Its logits are
    first calibrated by Platt scaling, so their weight is 0 if they do not predict `targets`.
    """
    logits = np.concatenate(starter_logits[:MAX_CALIBRATION_DOCUMENTS], dtype=float)
    labels = np.concatenate(targets[:MAX_CALIBRATION_DOCUMENTS])
    inputs = np.stack([logits, np.ones_like(logits)], axis=1)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        outputs = inputs @ parameters
        return np.mean(np.logaddexp(0, outputs) - labels * outputs), (expit(outputs) - labels) @ inputs / len(labels)

    slope, intercept = minimize(compute_loss, [1, 0], jac=True, bounds=[(0, 1), (None, None)]).x.tolist()
    starter_weight = 1 / (1 + (len(targets) / STARTER_DOCUMENT_COUNT) ** 0.5)
    return {"network": 1 - starter_weight, "starter": starter_weight * slope, "bias": starter_weight * intercept}


class _Dataset:
    """The examples of the documents that have tags, with the projection and the statistics that were fitted on them."""

    def __init__(
        self,
        train_documents: Iterable[KeyphraseExample],
        validation_documents: Iterable[KeyphraseExample],
        log_frequencies: Mapping[str, float],
        *,
        with_phrases: bool,
        starter_scorer: PhraseHeadScorer | None = None,
    ) -> None:
        self._log_frequencies = log_frequencies
        self._with_phrases = with_phrases
        self._starter_scorer = starter_scorer
        remaining_documents = (document for document in train_documents if document.tags)
        first_documents = list(islice(remaining_documents, PROJECTION_DOCUMENT_COUNT))
        states = [WordSequence(document.fields).gather_word_states() for document in first_documents]
        self._projection = StateProjection.fit_states(np.concatenate(states))

        documents = list(self._convert_documents(chain(first_documents, remaining_documents)))
        self.starter_logits = [document.starter_logits for document in documents]
        self.targets = [document.targets for document in documents]
        self._statistics = TagStatistics.merge_documents(document.statistics for document in documents)
        self.examples: list[_Example] = []
        for fold_index in range(FOLD_COUNT):
            statistics = TagStatistics.merge_documents(
                document.statistics for document in documents if document.fold_index != fold_index
            )
            fold_documents = [document for document in documents if document.fold_index == fold_index]
            self.examples += [_build_example(document, statistics) for document in fold_documents]
        self._validation_examples = [
            _build_example(document, self._statistics) for document in self._convert_documents(validation_documents)
        ]

        word_features, word_vectors, _, *phrase_arrays = self.examples[0].arrays
        self.sizes = {"word_features": word_features.shape[1], "word_vectors": word_vectors.shape[1]}
        if with_phrases:
            self.sizes["phrase_features"] = phrase_arrays[0].shape[1]
        self.config = {WORD_NETWORK_KEY: self.sizes, "frequency": log_frequencies}

    def _convert_documents(self, documents: Iterable[KeyphraseExample]) -> Iterator[_Document]:
        for fields, tags, _ in documents:
            candidates = find_relaxed_candidates(fields) if self._with_phrases else []
            if not tags or (self._with_phrases and not candidates):
                continue
            sequence = WordSequence(fields)
            phrases = [candidate.text.lower() for candidate in candidates]
            word_labels = label_words(len(sequence), _find_tag_word_ranges(sequence, tags))
            document = _Document(
                crc32(sequence.text.encode()) % FOLD_COUNT,  # copies of a document are in one fold
                TagStatistics.from_document(sequence, word_labels, phrases, tags),
                WordInputs.from_sequence(sequence, self._projection, self._log_frequencies),
                word_labels,
            )
            if self._with_phrases:
                document = document._replace(
                    phrases=PhraseInputs.from_candidates(sequence, candidates, self._log_frequencies),
                    targets=np.array([tags.get(phrase, 0) for phrase in phrases], np.float32),
                )
            if self._starter_scorer:
                [starter_logits] = self._starter_scorer.compute_logits([CandidateDocument(candidates, fields)])
                document = document._replace(starter_logits=starter_logits)
            yield document

    def fit_arrays[Network: nn.Module](
        self,
        build_network: Callable[[], Network],
        compute_loss: Callable[[Network, Sequence[_Example]], Tensor],
        schedule: TrainingSchedule,
        output_directory: Path,
        *,
        is_padded: bool = False,
    ) -> dict[str, np.ndarray]:
        """Train the network, and return all arrays of the model. `is_padded` batches examples of similar length."""

        def get_length(example: _Example) -> int:
            return len(example.word_labels)

        def compute_validation_score(network: Network) -> float:
            batches = batched(sorted(self._validation_examples, key=get_length), schedule.batch_size, strict=False)
            return -mean(compute_loss(network, batch).item() for batch in batches)

        network = fit_network(
            build_network,
            self.examples,
            compute_loss,
            schedule,
            score=compute_validation_score if self._validation_examples else None,
            length=get_length if is_padded else None,
            checkpoint=output_directory / CHECKPOINT_FILE,
        )
        return extract_weights(network, NETWORK_PREFIX) | self._statistics._asdict() | self._projection._asdict()


def _find_tag_word_ranges(sequence: WordSequence, tags: Collection[str]) -> list[tuple[int, int]]:
    """Return the first and last word index of the non-overlapping mentions of `tags` with several characters."""
    mentions = sequence.find_phrase_mentions([tag for tag in tags if len(tag) > 1])
    word_ranges = zip(mentions.first_word_indices.tolist(), mentions.last_word_indices.tolist(), strict=True)
    spans = remove_overlaps([Span(first_index, last_index + 1, "tag") for first_index, last_index in word_ranges])
    return [(span.start, span.end - 1) for span in spans]


def _build_example(document: _Document, statistics: TagStatistics) -> _Example:
    arrays = document.words.build_arrays(statistics)
    if document.phrases:
        arrays += document.phrases.build_arrays(statistics)
    return _Example(arrays, document.word_labels, document.targets)
