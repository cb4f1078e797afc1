"""Trains the `bert` tag ranker, and distils it into the `light` one."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from content_models.model_directory import CONFIG_FILE, STARTERS_DIRECTORY, ModelDirectory
from content_models.runtime.machine import get_device
from content_models.text.encoder.config import EncoderConfig
from content_models.text.encoder.fine_tuning import LoraEncoder
from content_models.text.encoder.network import select_last_layer
from content_models.text.encoder.tokenization import WindowTokenizer
from content_models.text.objectives import TrainingObjective, train_heads
from content_models.text.tag_ranking.cohesion import fit_cohesion_table
from content_models.text.tag_ranking.model import (
    FEATURE_COUNT,
    PairWindow,
    TagRanker,
    TagRankingInput,
    build_pair_windows,
    compute_candidate_features,
)
from content_models.text.tag_ranking.network import TagCandidateScorer
from content_models.training.loop import to_tensors
from content_models.training.options import TrainingOptions, compute_epoch_count

log = logging.getLogger(__name__)

MAX_PAIRS_BY_DEVICE = {"cpu": 7000, "cuda": 500_000}
"""BERT trains on this many (title, tag) pairs. For distillation it scores those, and as many again."""
COHESION_BODY_LENGTH = 500
STATE_WEIGHT_INIT_SCALE = 0.1
"""In a warm start, it scales the random weights that read the encoder's states."""

_EMPTY_PAIR = PairWindow(np.empty(0), 0)


class TagRankingExample(NamedTuple):
    """An item's candidate tags with their labels."""

    item: TagRankingInput
    targets: np.ndarray
    """The probability that each candidate is correct [candidates]."""


class _CandidateExample(NamedTuple):
    features: np.ndarray
    target: float
    pair: PairWindow


class TagRankingObjective(TrainingObjective[_CandidateExample, TagCandidateScorer]):
    """Binary cross-entropy on each candidate tag. Training continues from the light ranker `warm_start`, if given."""

    def __init__(
        self,
        rows: Sequence[TagRankingExample],
        encoder_config: EncoderConfig,
        cohesion_table: dict[str, float],
        warm_start: ModelDirectory | None = None,
    ) -> None:
        self.config = {
            "task": "tag-ranking",
            "method": "bert" if encoder_config.is_trainable else "light",
            "width": encoder_config.width if encoder_config.is_trainable else 1,
            "tightness": cohesion_table,
        }
        self._warm_start = warm_start
        tokenizer = WindowTokenizer(encoder_config) if encoder_config.is_trainable else None
        examples = []
        for item, targets in rows:
            pairs = build_pair_windows(item, tokenizer) if tokenizer else [_EMPTY_PAIR] * len(targets)
            [feature_rows] = compute_candidate_features([item], cohesion_table)
            for features, target, pair in zip(feature_rows, targets.tolist(), pairs, strict=True):
                examples.append(_CandidateExample(features, target, pair))
        self.examples = examples

    def build_head(self, encoder: LoraEncoder | None) -> TagCandidateScorer:
        head = TagCandidateScorer(FEATURE_COUNT, self.config["width"])
        if self._warm_start:
            weights = {name: torch.tensor(array) for name, array in self._warm_start.load_arrays().items()}
            head.load_state_dict(weights | {"states.weight": STATE_WEIGHT_INIT_SCALE * head.states.weight})
        return head

    def get_windows(self, example: _CandidateExample) -> list[np.ndarray]:
        return [example.pair.token_ids]

    def compute_loss(
        self, head: TagCandidateScorer, encoder: LoraEncoder | None, batch: Sequence[_CandidateExample]
    ) -> Tensor:
        [features] = to_tensors([np.array([example.features for example in batch], np.float32)])
        [targets] = to_tensors([np.array([example.target for example in batch], np.float32)])
        tag_states = _compute_tag_states(encoder, batch) if encoder else torch.zeros_like(features[:, :1])
        return nn.functional.binary_cross_entropy_with_logits(head(features, tag_states).float(), targets)


def _compute_tag_states(encoder: LoraEncoder, batch: Sequence[_CandidateExample]) -> Tensor:
    """Return the mean of the last layer over each tag's tokens [batch, width]."""
    window_states = encoder.encode_windows([example.pair.token_ids for example in batch])
    tag_states = []
    for example, states in zip(batch, window_states, strict=True):
        tag_token_states = states[-1 - example.pair.tag_length : -1]  # the last token is the separator
        tag_states.append(select_last_layer(tag_token_states).float().mean(0))
    return torch.stack(tag_states)


def fit_row_cohesion(rows: Sequence[TagRankingExample]) -> dict[str, float]:
    """Fit a cohesion table to the texts of `rows`."""
    # Cohesion that was fitted to these rows' own tags would leak their labels, so its terms are the starter's words.
    starter_words = ModelDirectory(STARTERS_DIRECTORY / "tags").config["frequency"]
    texts = (f"{row.item.title}\n{row.item.body[:COHESION_BODY_LENGTH]}" for row in rows)
    return fit_cohesion_table(texts, starter_words)


def train_tag_ranker(
    rows: Sequence[TagRankingExample], options: TrainingOptions, output_directory: Path, work_directory: Path
) -> ModelDirectory:
    """Train a ranker by `options.method`. The intermediate models are written to `work_directory`.

    There is no validation set, because BERT makes too few passes over the pairs to overfit.
    """
    cohesion_table = fit_row_cohesion(rows)
    cumulative_pair_counts = np.cumsum([len(row.targets) for row in rows])
    max_pairs = MAX_PAIRS_BY_DEVICE[get_device()]
    teacher_row_count = int(np.searchsorted(cumulative_pair_counts, max_pairs, side="right"))
    distilled_row_count = int(np.searchsorted(cumulative_pair_counts, 2 * max_pairs, side="right"))

    teacher = ModelDirectory(output_directory if options.method == "bert" else work_directory / "bert")
    if not (teacher.path / CONFIG_FILE).exists():  # an interrupted run may have written it
        log.info("Training the BERT ranker")
        warm_start = train_light_ranker(rows, cohesion_table, options, work_directory / "start")
        encoder_config = EncoderConfig(options.native_encoder, is_trainable=True)
        objective = TagRankingObjective(rows[:teacher_row_count], encoder_config, cohesion_table, warm_start)
        epoch_count = compute_epoch_count(len(objective.examples), target_sample_count=3000, min_epochs=1, max_epochs=4)
        schedule = options.build_schedule(epoch_count, batch_size=32, learning_rate=5e-4, encoder_learning_rate=5e-4)
        train_heads([objective], encoder_config, schedule, teacher.path)
    if options.method == "bert":
        return teacher

    log.info("Distilling the BERT ranker into the light ranker")
    scored_rows = rows[:distilled_row_count]
    teacher_scores = TagRanker(teacher).score_candidates([row.item for row in scored_rows])
    soft_rows = [
        TagRankingExample(row.item, (row.targets + scores) / 2)
        for row, scores in zip(scored_rows, teacher_scores, strict=True)
    ]
    return train_light_ranker([*soft_rows, *rows[distilled_row_count:]], cohesion_table, options, output_directory)


def train_light_ranker(
    rows: Sequence[TagRankingExample],
    cohesion_table: dict[str, float],
    options: TrainingOptions,
    output_directory: Path,
) -> ModelDirectory:
    """Train the `light` ranker on the targets of `rows`, and write it to `output_directory`."""
    encoder_config = EncoderConfig(options.shared_encoder)
    objective = TagRankingObjective(rows, encoder_config, cohesion_table)
    epoch_count = compute_epoch_count(len(objective.examples), target_sample_count=400_000, min_epochs=4, max_epochs=60)
    schedule = options.build_schedule(epoch_count, batch_size=128, learning_rate=4e-3, mixed_precision=False)
    [model_directory] = train_heads([objective], encoder_config, schedule, output_directory)
    return model_directory
