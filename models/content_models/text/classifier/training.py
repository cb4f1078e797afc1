"""Trains and calibrates a text classifier of any method."""

import logging
import random
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from content_models.model_directory import CONFIG_FILE, ModelDirectory
from content_models.model_names import BERT_BY_LANGUAGE
from content_models.text.classifier.fast_text import (
    FASTTEXT_FILE,
    LABEL_PREFIX,
    FastTextClassifier,
    extract_expandable_words,
    format_feature_lines,
    load_word_expander,
)
from content_models.text.classifier.model import EnsembleClassifier, encode_documents
from content_models.text.classifier.objectives import (
    ClassificationExample,
    SequenceClassifierObjective,
    VectorClassifierObjective,
)
from content_models.text.classifier.stacked_training import train_stacked_classifier
from content_models.text.documents import Document
from content_models.text.encoder.config import WORD_VECTORS_PREFIX, EncoderConfig
from content_models.text.objectives import train_heads
from content_models.training.likelihood import fit_ensemble_weights, fit_temperature
from content_models.training.options import TrainingOptions, TrainingSchedule, compute_epoch_count

log = logging.getLogger(__name__)

ENSEMBLE_WEIGHTS = {"bert": 0.6, "head": 0.15, "textcnn": 0.15, "lstm": 0.15, "fasttext": 0.1}
"""The members of an ensemble, each with its weight before the weights are fitted to validation rows."""
MIN_CALIBRATION_ROWS = 100
CALIBRATION_CONFIG_KEYS = ("temperature", "shares")
FEW_SHOT_ROW_LIMIT = 2000
TOPIC_PROMPTS = {BERT_BY_LANGUAGE["zh"]: "【[MASK][MASK]频道】"}
"""A cloze prompt makes a masked language model encode the topic (Schick and Schütze, 2021). It helps a frozen encoder,
and fine-tuning on fewer than FEW_SHOT_ROW_LIMIT rows."""
MAX_EXPANSION_VOCABULARY_SIZE = 10_000
MIN_EXPANSION_FREQUENCY = 3
FASTTEXT_PRUNING_ROW_LIMIT = 20_000
"""With more rows, fastText drops the features that occur only once."""

type Rows = Sequence[ClassificationExample]


def train_classifier(
    train_rows: Rows, validation_rows: Rows, config: dict[str, Any], options: TrainingOptions, output_directory: Path
) -> ModelDirectory:
    """Train a classifier by `options.method`. `config` has the `task` and the `classes`.

    With no `validation_rows` and at least MIN_CALIBRATION_ROWS `train_rows`, a trial model is trained on four fifths
    of the rows and calibrated on the rest. The final model is trained on all rows, and copies that calibration.
    The `stacked` method needs neither, because it is calibrated by cross-validation.
    """
    if options.method == "stacked":
        lead_encoder = EncoderConfig(options.native_encoder, prompt=_get_topic_prompt(options))
        config = config | {"method": options.method}
        return train_stacked_classifier(train_rows, config, lead_encoder, options.seed, output_directory)
    if validation_rows or len(train_rows) < MIN_CALIBRATION_ROWS:
        return _train_method(train_rows, validation_rows, config, options, output_directory)
    calibration_count = len(train_rows) // 5
    log.info("Training a trial model on four fifths of the rows, to calibrate the scores")
    trial_model = _load_or_train(
        train_rows[calibration_count:], train_rows[:calibration_count], config, options, output_directory / "trial"
    )
    final_model = _train_method(train_rows, [], config, options, output_directory)
    for target, source in zip([*final_model.members, final_model], [*trial_model.members, trial_model], strict=True):
        target.update_config(**{key: source.config[key] for key in CALIBRATION_CONFIG_KEYS if key in source.config})
    shutil.rmtree(trial_model.path)
    return ModelDirectory(output_directory)


def _load_or_train(
    train_rows: Rows, validation_rows: Rows, config: dict[str, Any], options: TrainingOptions, output_directory: Path
) -> ModelDirectory:
    """Train an intermediate model, unless an interrupted run has already written it to `output_directory`."""
    if (output_directory / CONFIG_FILE).exists():
        return ModelDirectory(output_directory)
    return _train_method(train_rows, validation_rows, config, options, output_directory)


def _train_method(
    train_rows: Rows, validation_rows: Rows, config: dict[str, Any], options: TrainingOptions, output_directory: Path
) -> ModelDirectory:
    is_ensemble_member = config.get("method") == "ensemble"
    config = config | {"method": options.method}
    if options.method == "ensemble":
        return _train_ensemble(train_rows, validation_rows, config, options, output_directory)
    if options.method == "fasttext":
        return _train_fast_text(
            train_rows, validation_rows, config, options, output_directory, expands_words=is_ensemble_member
        )
    encoder_config, schedule = _configure_neural_method(options, len(train_rows))
    objective_class = VectorClassifierObjective if options.method in ("bert", "head") else SequenceClassifierObjective
    objective = objective_class(train_rows, validation_rows, encoder_config, config)
    [model_directory] = train_heads([objective], encoder_config, schedule, output_directory)
    if isinstance(objective, SequenceClassifierObjective):
        return objective.ngram_classifier.write_member(model_directory)
    return model_directory


def _get_topic_prompt(options: TrainingOptions) -> str:
    return TOPIC_PROMPTS.get(options.native_encoder.partition("@")[0], "")


def _configure_neural_method(options: TrainingOptions, row_count: int) -> tuple[EncoderConfig, TrainingSchedule]:
    """Return the encoder and the schedule of `options.method` for `row_count` training rows."""
    if options.method == "bert":
        if row_count < FEW_SHOT_ROW_LIMIT:
            prompt = _get_topic_prompt(options)
            epoch_count = compute_epoch_count(row_count, target_sample_count=1000, min_epochs=3, max_epochs=8)
            batch_size = 16
        else:
            prompt = ""
            epoch_count = compute_epoch_count(row_count, target_sample_count=20_000, min_epochs=1, max_epochs=2)
            batch_size = 32
        schedule = options.build_schedule(epoch_count, batch_size, learning_rate=1e-3, encoder_learning_rate=5e-4)
        return EncoderConfig(options.native_encoder, is_trainable=True, prompt=prompt), schedule
    if options.method == "head":
        epoch_count = compute_epoch_count(row_count, target_sample_count=20_000, min_epochs=4, max_epochs=40)
        schedule = options.build_schedule(
            epoch_count, batch_size=32, learning_rate=4e-3, early_stopping_epochs=40, mixed_precision=False
        )
        return EncoderConfig(options.shared_encoder), schedule
    epoch_count = compute_epoch_count(row_count, target_sample_count=27_000, min_epochs=3, max_epochs=30)
    schedule = options.build_schedule(
        epoch_count, batch_size=64, learning_rate=3e-3, early_stopping_epochs=30, weight_decay=0.1
    )
    return EncoderConfig.from_word_vectors(options.shared_encoder), schedule


def _train_fast_text(
    train_rows: Rows,
    validation_rows: Rows,
    config: dict[str, Any],
    options: TrainingOptions,
    output_directory: Path,
    *,
    expands_words: bool,
) -> ModelDirectory:
    """Train with fastText's own loop, on one thread, because it is deterministic only then."""
    import fasttext

    encoder_name = WORD_VECTORS_PREFIX + options.shared_encoder
    documents = encode_documents([row.fields for row in train_rows], encoder_name)
    expansion_vocabulary = _build_expansion_vocabulary(documents) if expands_words else []
    feature_lines = format_feature_lines(documents, load_word_expander(expansion_vocabulary, encoder_name))
    lines = []
    for row, feature_line in zip(train_rows, feature_lines, strict=True):
        # fastText samples one of a line's labels at each step, which suits a row whose second level is unknown.
        labels = " ".join(f"{LABEL_PREFIX}{class_index}" for class_index in np.flatnonzero(row.target))
        lines.append(f"{labels} {feature_line}\n")
    random.Random(options.seed).shuffle(lines)

    output_directory.mkdir(parents=True, exist_ok=True)
    input_path = output_directory / "rows.txt"
    input_path.write_text("".join(lines), encoding="utf-8")
    default_epochs = compute_epoch_count(len(train_rows), target_sample_count=150_000, min_epochs=10, max_epochs=200)
    model = fasttext.train_supervised(
        str(input_path),
        dim=50,
        lr=0.7,
        epoch=options.epochs or default_epochs,
        minCount=2 if len(train_rows) > FASTTEXT_PRUNING_ROW_LIMIT else 1,
        seed=options.seed,
        thread=1,
        verbose=0,
    )
    model.save_model(str(output_directory / FASTTEXT_FILE))
    input_path.unlink()

    entries = {"encoder": encoder_name, "weights": [FASTTEXT_FILE], "expansion": expansion_vocabulary}
    model_directory = ModelDirectory.write(output_directory, {**config, **entries, "temperature": 1.0})
    if not validation_rows:
        return model_directory
    validation_documents = encode_documents([row.fields for row in validation_rows], encoder_name)
    logits = torch.tensor(FastTextClassifier(model_directory)(validation_documents))
    return model_directory.update_config(temperature=fit_temperature(logits, _stack_targets(validation_rows)))


def _build_expansion_vocabulary(documents: Sequence[Document]) -> list[str]:
    frequencies = Counter(word for document in documents for word in dict.fromkeys(extract_expandable_words(document)))
    frequent_words = frequencies.most_common(MAX_EXPANSION_VOCABULARY_SIZE)
    return [word for word, frequency in frequent_words if frequency >= MIN_EXPANSION_FREQUENCY]


def _train_ensemble(
    train_rows: Rows, validation_rows: Rows, config: dict[str, Any], options: TrainingOptions, output_directory: Path
) -> ModelDirectory:
    for method in ENSEMBLE_WEIGHTS:
        log.info("Training the ensemble member %s", method)
        _load_or_train(train_rows, validation_rows, config, replace(options, method=method), output_directory / method)
    initial_weights = list(ENSEMBLE_WEIGHTS.values())
    entries = {
        "encoder": WORD_VECTORS_PREFIX + options.shared_encoder,
        "temperature": 1.0,
        "members": list(ENSEMBLE_WEIGHTS),
        "shares": initial_weights,
    }
    model_directory = ModelDirectory.write(output_directory, config | entries)
    if not validation_rows:
        return model_directory
    documents = encode_documents([row.fields for row in validation_rows], model_directory.encoder)
    log_probabilities = torch.tensor(EnsembleClassifier(model_directory).predict_member_log_probabilities(documents))
    weights = fit_ensemble_weights(log_probabilities, _stack_targets(validation_rows), torch.tensor(initial_weights))
    return model_directory.update_config(shares=weights)


def _stack_targets(rows: Rows) -> torch.Tensor:
    return torch.tensor(np.stack([row.target for row in rows]))
