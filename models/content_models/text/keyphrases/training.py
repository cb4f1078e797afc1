"""Trains a keyphrase model of any method."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from content_models.model_directory import STARTERS_DIRECTORY, ModelDirectory
from content_models.text.doc2vec.training import train_doc2vec
from content_models.text.encoder.config import EncoderConfig
from content_models.text.keyphrases.candidates import extract_document_words, find_candidates
from content_models.text.keyphrases.feature_crf import CRFSUITE_FILE, extract_word_features
from content_models.text.keyphrases.mentions import find_tag_mentions, join_fields
from content_models.text.keyphrases.objective import KeyphraseExample, KeyphraseObjective
from content_models.text.keyphrases.word_training import train_span_ranker, train_word_tagger
from content_models.text.lexicon import Lexicon
from content_models.text.objectives import train_heads
from content_models.text.passage import SYMBOL_POS_TAG, split_words
from content_models.text.topics import TopicModel
from content_models.training.options import TrainingOptions, compute_epoch_count

MIN_WORD_COUNT = 4
MAX_IDF_PHRASES = 200_000
MIN_TOPIC_COUNT = 2
MAX_TOPIC_COUNT = 200
DEFAULT_LDA_PASSES = 15
MAX_STORED_COUNT = 60_000
"""Arrays are stored in float16, whose largest value is 65,504."""
DEFAULT_CRF_ITERATIONS = 60

type DocumentReader = Callable[[EncoderConfig], Iterable[KeyphraseExample]]
"""Encodes documents lazily with the given encoder, because the states of all of them would not fit in memory."""


def compute_word_frequencies(texts: Iterable[str]) -> dict[str, float]:
    """Return log(1 + count per million) for each frequent word of `texts`. ASCII and other words are totalled apart."""
    counts = Counter(
        word.text.lower() for text in texts for word in split_words(text) if word.pos_tag != SYMBOL_POS_TAG
    )
    totals_by_is_ascii = Counter[bool]()
    for word, count in counts.items():
        totals_by_is_ascii[word.isascii()] += count
    return {
        word: round(math.log1p(count * 1e6 / totals_by_is_ascii[word.isascii()]), 1)
        for word, count in sorted(counts.items())
        if count >= MIN_WORD_COUNT
    }


def train_keyphrase_model(
    read_train_documents: DocumentReader,
    read_validation_documents: DocumentReader,
    options: TrainingOptions,
    output_directory: Path,
) -> ModelDirectory:
    """Train a keyphrase model by `options.method`, and write it to `output_directory`."""
    starter = ModelDirectory(STARTERS_DIRECTORY / "tags")
    if options.method in ("bert", "head"):
        return _train_phrase_scorer(read_train_documents, read_validation_documents, starter, options, output_directory)
    if options.method == "span":
        encoder_config = EncoderConfig(options.shared_encoder)
        documents = (read_train_documents(encoder_config), read_validation_documents(encoder_config))
        return train_span_ranker(*documents, starter, options, output_directory)

    # The other methods need only the words of the documents, so they read them with the cheapest encoder.
    word_vectors = EncoderConfig.from_word_vectors(options.shared_encoder)
    config: dict[str, Any] = {"task": "tags", "method": options.method, "encoder": word_vectors.name}
    match options.method:
        case "bilstm-crf" | "deep-wide":
            documents = (read_train_documents(word_vectors), read_validation_documents(word_vectors))
            return train_word_tagger(*documents, starter, config, options, output_directory)
        case "crf":
            config["frequency"] = starter.config["frequency"]
            return _train_feature_crf(list(read_train_documents(word_vectors)), config, options, output_directory)
        case "lda":
            return _train_topic_model(read_train_documents(word_vectors), config, options, output_directory)
        case "doc2vec":
            word_lists = [extract_document_words(document.fields) for document in read_train_documents(word_vectors)]
            return train_doc2vec(word_lists, config, options, output_directory)
        case "tfidf":
            config |= _compute_idf_entries(read_train_documents(word_vectors))
        case "embedding":
            config["encoder"] = options.shared_encoder
    return ModelDirectory.write(output_directory, config)


def _train_phrase_scorer(
    read_train_documents: DocumentReader,
    read_validation_documents: DocumentReader,
    starter: ModelDirectory,
    options: TrainingOptions,
    output_directory: Path,
) -> ModelDirectory:
    if options.method == "bert":
        encoder_config = EncoderConfig(options.native_encoder, is_trainable=True)
    else:
        encoder_config = EncoderConfig(options.shared_encoder)
    objective = KeyphraseObjective(
        read_train_documents(encoder_config),
        read_validation_documents(encoder_config),
        encoder_config,
        starter.config["frequency"],
        warm_start=starter,
    )
    if encoder_config.is_trainable:
        epoch_count = compute_epoch_count(len(objective.examples), target_sample_count=1500, min_epochs=2, max_epochs=6)
        schedule = options.build_schedule(epoch_count, batch_size=4, learning_rate=1e-3, encoder_learning_rate=6e-4)
    else:
        schedule = options.build_schedule(4, batch_size=16, learning_rate=1e-3, mixed_precision=False)
    [model_directory] = train_heads([objective], encoder_config, schedule, output_directory)
    return model_directory


def _train_feature_crf(
    documents: Sequence[KeyphraseExample], config: dict[str, Any], options: TrainingOptions, output_directory: Path
) -> ModelDirectory:
    import pycrfsuite

    tag_frequencies = Counter(tag for document in documents for tag in document.tags if len(tag) > 1)
    lexicon = Lexicon(tag_frequencies)
    trainer = pycrfsuite.Trainer(verbose=False)
    trainer.set_params({"c2": 20, "max_iterations": options.epochs or DEFAULT_CRF_ITERATIONS, "feature.minfreq": 2})
    for fields, tags, _ in documents:
        spans = find_tag_mentions(join_fields(fields), tags)
        if not spans:
            continue
        # A tag that is in the lexicon only because of this document would leak its label.
        unique_tags = {tag for tag in tags if tag_frequencies[tag] == 1}
        word_offsets, features = extract_word_features(fields, config["frequency"], lexicon, unique_tags)
        labels = np.full(len(word_offsets), "O")
        for start, end in np.searchsorted(word_offsets[:, 0], [(span.start, span.end) for span in spans]):
            if end > start:
                labels[start] = "B"
                labels[start + 1 : end] = "I"
        trainer.append(features, labels.tolist())
    output_directory.mkdir(parents=True, exist_ok=True)
    trainer.train(str(output_directory / CRFSUITE_FILE))
    return ModelDirectory.write(output_directory, config | {"weights": [CRFSUITE_FILE], "tags": lexicon.terms})


def _train_topic_model(
    documents: Iterable[KeyphraseExample], config: dict[str, Any], options: TrainingOptions, output_directory: Path
) -> ModelDirectory:
    word_lists = [extract_document_words(document.fields) for document in documents]
    topic_count = max(MIN_TOPIC_COUNT, min(MAX_TOPIC_COUNT, math.isqrt(len(word_lists))))
    topic_model = TopicModel.fit(word_lists, topic_count, options.epochs or DEFAULT_LDA_PASSES, options.seed)
    arrays = {"counts": topic_model.counts.clip(max=MAX_STORED_COUNT)}
    return ModelDirectory.write(output_directory, config | {"words": topic_model.words}, arrays)


def _compute_idf_entries(documents: Iterable[KeyphraseExample]) -> dict[str, Any]:
    """Return the config entries `idf`, for the phrases of several `documents`, and `idf_unseen`, for all others."""
    document_frequencies = Counter[str]()
    smoothed_document_count = 1
    for document in documents:
        document_frequencies.update(candidate.text.lower() for candidate in find_candidates(document.fields))
        smoothed_document_count += 1
    idf = {
        phrase: round(math.log(smoothed_document_count / frequency), 2)
        for phrase, frequency in document_frequencies.most_common(MAX_IDF_PHRASES)
        if frequency > 1
    }
    return {"idf": idf, "idf_unseen": round(math.log(smoothed_document_count), 2)}
