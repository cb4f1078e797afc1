"""Train all weights of the pruned encoder on every task at once."""

import math
import random
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import batched, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, cross_entropy, normalize
from transformers import BertModel

from content_models.layers import MASK_PENALTY
from content_models.model_names import SENTENCE_ENCODER
from content_models.text.encoder.config import EncoderConfig
from content_models.text.encoder.tokenization import WindowTokenizer
from content_models.text.entities.training import TaggerObjective, WindowExample, compute_emissions
from content_models.training.loop import fit_network, to_tensors
from content_models.training.options import TrainingSchedule
from encoder_corpus import SENTIMENT_LABELS, Corpus, TextExample
from encoder_network import PackedEncoder
from understanding.text.normalise import normalise_text

BATCH_TOKEN_COUNT = 720
BATCHES_PER_STEP = 2
"""A batch has one corpus, so a step mixes tasks."""
MAX_STEP_COUNT = 2200
"""A round takes about 75 minutes on one CPU core, and is nearly one pass over the examples."""
BUCKET_SIZE = 1024
"""Examples are sorted by their group and length within random buckets of this size."""
MATCHES_PER_BATCH = 36
SIMILARITY_SCALE = 20.0
CLASS_SIMILARITY_SCALE = 14.0
LABEL_SMOOTHING = 0.05
MIN_TOKEN_COUNT = 8
"""A rarer token keeps its pretrained embedding."""
TEACHER_WIDTH = 768
MATCH_WEIGHT = 0.8
ENTITY_WEIGHT = 6.0
"""The entity loss is a mean over units, most of which are easy."""
SENTIMENT_WEIGHT = 1.5
ANCHOR_WEIGHT = 4.0
ISOTROPY_WEIGHT = 2.0
SCHEDULE = TrainingSchedule(epochs=1, batch_size=1, learning_rate=1.5e-3, encoder_learning_rate=1.5e-4, weight_decay=0)


class TextBatch(NamedTuple):
    """Examples of `corpus`, with their token ids."""

    corpus: Corpus
    examples: tuple[TextExample, ...]
    windows: Sequence[np.ndarray]


class EntityBatch(NamedTuple):
    """Examples of the entity objective, with their token ids."""

    examples: Sequence[WindowExample]
    windows: Sequence[np.ndarray]


type Step = Sequence[TextBatch | EntityBatch]
"""The batches of one optimizer step."""


class MultiTaskModel(PackedEncoder):
    """The pruned encoder, with a head for each task that needs one."""

    def __init__(self, student: BertModel, token_ids: Tensor, entity_objective: TaggerObjective) -> None:
        super().__init__(student, token_ids)
        width = student.config.hidden_size
        self.entities = entity_objective.build_head(None)
        self.sentiment = nn.Linear(width, len(SENTIMENT_LABELS))
        self.to_teacher = nn.Linear(width, TEACHER_WIDTH)
        self.to_base = nn.Linear(width, width)
        nn.init.eye_(self.to_base.weight)
        nn.init.zeros_(self.to_base.bias)
        self._tokenize_name = cache(self._tokenize)
        self._rng = random.Random(0)

    def _tokenize(self, name: str) -> np.ndarray:
        return self.tokenizer.tokenize_texts([normalise_text(name).text])[0].ids

    def _draw_names(self, batch: TextBatch) -> tuple[list[str], list[str]]:
        """Return one name of each class of the corpus, and a sample of the examples' matches."""
        class_names = [self._rng.choice(names) for names in batch.corpus.class_names.values()]
        # A match that does not stand in the text is preferred, since spelling finds the others.
        match_names = [
            self._rng.choices(example.matches, [1 if name in example.text else 3 for name in example.matches])[0]
            for example in batch.examples * max(1, MATCHES_PER_BATCH // len(batch.examples))
            if example.matches
        ]
        return class_names, list(dict.fromkeys(match_names))[:MATCHES_PER_BATCH]

    def compute_step_loss(self, step: Step) -> Tensor:
        """Return the sum of the losses of the batches of `step`."""
        drawn_names = [self._draw_names(batch) if isinstance(batch, TextBatch) else ([], []) for batch in step]
        names = [name for class_names, match_names in drawn_names for name in class_names + match_names]
        groups = [batch.windows for batch in step]
        if names:
            groups.append([self._tokenize_name(name) for name in names])
        outputs = self(groups)
        means_by_group = [_pool_tokens(states, mask) for states, mask in outputs]
        name_vectors = normalize(means_by_group[-1], dim=1)

        losses = [ISOTROPY_WEIGHT * _compute_isotropy_loss(means_by_group)]
        for batch, (states, _), means, (class_names, match_names) in zip(
            step, outputs, means_by_group, drawn_names, strict=False
        ):
            if isinstance(batch, EntityBatch):
                losses.append(ENTITY_WEIGHT * self._compute_entity_loss(states, batch.examples))
                continue
            class_vectors, name_vectors = name_vectors.tensor_split([len(class_names)])
            match_vectors, name_vectors = name_vectors.tensor_split([len(match_names)])
            vectors = normalize(means, dim=1)
            if class_names:
                losses.append(self._compute_class_loss(vectors, batch, class_vectors))
            if match_names:
                losses.append(
                    MATCH_WEIGHT * self._compute_match_loss(vectors, batch.examples, match_names, match_vectors)
                )
            losses += self._compute_target_losses(states, means, batch)
        return torch.stack(losses).sum()

    def _compute_entity_loss(self, states: Tensor, examples: Sequence[WindowExample]) -> Tensor:
        emissions, allowed_labels, mask = compute_emissions(self.entities, examples, states.flatten(2)[:, 1:])
        return self.entities.crf.compute_loss(emissions, allowed_labels, mask)

    def _compute_target_losses(self, states: Tensor, means: Tensor, batch: TextBatch) -> Iterator[Tensor]:
        """Yield the losses of the sentiment labels and of the teachers' outputs, if `batch` has them."""
        examples = batch.examples
        if examples[0].sentiment:
            [targets] = to_tensors([np.array([SENTIMENT_LABELS.index(example.sentiment) for example in examples])])
            yield SENTIMENT_WEIGHT * cross_entropy(self.sentiment(means), targets)
        if examples[0].teacher_vector is not None:
            [targets] = to_tensors([np.stack([example.teacher_vector for example in examples])])
            yield ANCHOR_WEIGHT * (1 - cosine_similarity(self.to_teacher(means), targets)).mean()
        anchors = [example.base_states for example in examples if example.base_states is not None]
        if anchors:
            anchor_lengths = [0 if example.base_states is None else len(example.base_states) for example in examples]
            is_anchored = np.arange(states.shape[1] - 1) < np.array(anchor_lengths)[:, None]
            token_mask, targets = to_tensors([is_anchored, np.concatenate(anchors)])
            yield ANCHOR_WEIGHT * self._compute_anchor_loss(states[:, 1:][token_mask], targets.float())

    def _compute_anchor_loss(self, states: Tensor, base_states: Tensor) -> Tensor:
        """Return the cosine distance of `states` from `base_states`. The last layer may differ by a linear map."""
        layers = torch.cat([states[:, :-1], self.to_base(states[:, -1:])], dim=1)
        return (1 - cosine_similarity(layers, base_states.view(layers.shape), dim=-1)).mean()

    def _compute_class_loss(self, vectors: Tensor, batch: TextBatch, name_vectors: Tensor) -> Tensor:
        """Return the loss of choosing each example's class by name. The names are centred, as prototypes are."""
        labels = list(batch.corpus.class_names)
        indices = [index for index, example in enumerate(batch.examples) if example.label in labels]
        prototypes = normalize(name_vectors - name_vectors.mean(0), dim=1)
        [targets] = to_tensors([np.array([labels.index(batch.examples[index].label) for index in indices], np.int64)])
        logits = CLASS_SIMILARITY_SCALE * vectors[indices] @ prototypes.T
        return cross_entropy(logits, targets, reduction="sum", label_smoothing=LABEL_SMOOTHING) / len(vectors)

    def _compute_match_loss(
        self, vectors: Tensor, examples: Sequence[TextExample], names: list[str], name_vectors: Tensor
    ) -> Tensor:
        """Return the contrastive loss of `examples` against `names`, each of which is a match of one of them.

        Vectors from earlier steps must not be added as negatives: the encoder would beat them by rotating its space.
        """
        matches = np.array([[name in example.matches for name in names] for example in examples])
        mentions = np.array([[name in example.text for name in names] for example in examples])
        is_match, is_excluded = to_tensors([matches, matches | mentions])
        logits = SIMILARITY_SCALE * vectors @ name_vectors.T
        negative_logits = logits - MASK_PENALTY * is_excluded
        # Each pair of a text and a match competes with that text's negatives, and with that match's.
        text_losses = nn.functional.softplus(negative_logits.logsumexp(1, keepdim=True) - logits)
        name_losses = nn.functional.softplus(negative_logits.logsumexp(0) - logits)
        return (text_losses + name_losses)[is_match].mean() / 2


def _pool_tokens(states: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of the last layer over each window's tokens [windows, width]."""
    return states[:, :, -1].sum(1) / mask.sum(1, keepdim=True)


def _compute_isotropy_loss(means_by_group: Sequence[Tensor]) -> Tensor:
    """Return the mean cosine between the texts of different groups, where it is positive.

    The other losses ignore a direction that all vectors share. Without this one, unrelated texts end with a cosine near
    0.5, and the product's similarity thresholds fail.
    """
    centres = torch.stack([normalize(means, dim=1).mean(0) for means in means_by_group])
    return (centres @ centres.T).triu(1).relu().sum() / max(1, math.comb(len(centres), 2))


class _SizedExample(NamedTuple):
    group: str
    window: np.ndarray
    example: Any


def _split_batches(examples: Sequence[_SizedExample], rng: random.Random) -> Iterator[tuple[tuple, list[np.ndarray]]]:
    """Yield the examples and the windows of each batch of about BATCH_TOKEN_COUNT tokens."""
    for bucket in batched(rng.sample(examples, len(examples)), BUCKET_SIZE, strict=False):
        sorted_examples = sorted(bucket, key=lambda sized: (sized.group, len(sized.window)))
        token_counts = np.cumsum([len(sized.window) + 2 for sized in sorted_examples])
        batch_count = max(1, round(token_counts[-1] / BATCH_TOKEN_COUNT))
        ends = np.searchsorted(token_counts, np.linspace(0, token_counts[-1], batch_count + 1), side="right")
        for start, end in pairwise(ends):
            batch = sorted_examples[start:end]
            yield tuple(sized.example for sized in batch), [sized.window for sized in batch]


def build_steps(corpora: Sequence[Corpus], entity_objective: TaggerObjective) -> tuple[list[Step], Tensor]:
    """Return the steps of one pass over all examples, and the ids of the tokens whose embeddings are trained."""
    rng = random.Random(0)
    tokenizer = WindowTokenizer(EncoderConfig(SENTENCE_ENCODER))
    all_windows = [entity_objective.get_windows(example)[0] for example in entity_objective.examples]
    entity_examples = [
        _SizedExample("", window, example)
        for window, example in zip(all_windows, entity_objective.examples, strict=True)
    ]
    batches: list[TextBatch | EntityBatch] = [EntityBatch(*batch) for batch in _split_batches(entity_examples, rng)]
    for corpus in corpora:
        passages = tokenizer.tokenize_texts([example.text for example in corpus.examples])
        sized_examples = [
            _SizedExample(example.group, passage.ids, example)
            for example, passage in zip(corpus.examples, passages, strict=True)
            if 0 < len(passage.ids) <= EncoderConfig.window_token_count
        ]
        batches += [TextBatch(corpus, *batch) for batch in _split_batches(sized_examples, rng)]
        names = [name for example in corpus.examples for name in example.matches]
        all_windows += [passage.ids for passage in passages + tokenizer.tokenize_texts(names)]
    rng.shuffle(batches)
    token_counts = np.bincount(np.concatenate(all_windows))
    token_ids = torch.from_numpy(np.flatnonzero(token_counts >= MIN_TOKEN_COUNT))
    return list(batched(batches, BATCHES_PER_STEP, strict=False)), token_ids


def train_encoder(student: BertModel, corpora: Sequence[Corpus], entity_objective: TaggerObjective) -> MultiTaskModel:
    """Train `student` in place on `corpora` and on the examples of `entity_objective`."""
    steps, token_ids = build_steps(corpora, entity_objective)
    return fit_network(
        lambda: MultiTaskModel(student, token_ids, entity_objective),
        steps[:MAX_STEP_COUNT],
        lambda model, batch: model.compute_step_loss(batch[0]),
        SCHEDULE,
    )
