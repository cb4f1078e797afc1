"""The network of the `span` keyphrase method."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, dropout, gelu, pad

from content_models.text.passage import POS_TAGS

MEMBER_COUNT = 3
HIDDEN_SIZE = 40
VECTOR_BOTTLENECK_SIZE = 12
CHANNEL_DROPOUT = 0.4
BOTTLENECK_DROPOUT = 0.2
POS_EMBEDDING_STD = 0.05
PHRASE_LOGIT_OFFSET = -4
WORD_LOGIT_OFFSET = -1.5
"""These two make the initial probabilities low, since few phrases and words are tags."""
OVERLAP_SCALE = 3
LOCAL_LOSS_WEIGHT = 0.5
LISTWISE_LOSS_WEIGHT = 0.5
WORD_LOSS_WEIGHT = 0.3


class SpanBatch(NamedTuple):
    """The words, phrases and mentions of several documents, each concatenated."""

    word_features: Tensor
    word_vectors: Tensor
    pos_ids: Tensor
    phrase_features: Tensor
    mentions: Tensor
    """The phrase index, first word index and last word index of each mention [mentions, 3]."""
    word_document_indices: Tensor
    phrase_document_indices: Tensor

    def average_mentions(self, values: Tensor) -> Tensor:
        """Reduce `values` [mentions, width] to each phrase's mean [phrases, width]."""
        phrase_count = self.phrase_features.shape[0]
        sums = _sum_rows(pad(values, (1, 0), value=1), self.mentions[:, 0], phrase_count)
        return sums[:, 1:] / sums[:, :1]

    def average_mention_words(self, values: Tensor) -> Tensor:
        """Reduce `values` [words, width] to each mention's mean [mentions, width]."""
        starts = self.mentions[:, 1]
        ends = self.mentions[:, 2] + 1
        sums = pad(values.cumsum(0), (0, 0, 1, 0))
        return (sums.index_select(0, ends) - sums.index_select(0, starts)) / (ends - starts)[:, None]

    def sum_document_phrases(self, values: Tensor) -> Tensor:
        """Replace each row of `values` [phrases, width] with the sum over its document."""
        document_indices = self.phrase_document_indices
        return _sum_rows(values, document_indices, values.shape[0]).index_select(0, document_indices)


def _sum_rows(values: Tensor, row_indices: Tensor, row_count: int) -> Tensor:
    return values.new_zeros(row_count, values.shape[1]).scatter_add(0, row_indices[:, None].expand_as(values), values)


class SpanOutput(NamedTuple):
    """The logits of one member."""

    logits: Tensor
    local_logits: Tensor
    """Those of the phrases before they compete [phrases]."""
    word_logits: Tensor
    """For a word to be inside, first in and last in a tag [words, 3]."""


class SpanRanker(nn.Module):
    """An ensemble of span classifiers after Lee et al. (2017), for keyphrases.

    The fields of `SpanBatch` -> logits [phrases]. `sizes` has the widths of the three float inputs.

    Unlike in the paper, the context network is one convolution, and a phrase is the mean over all of its mentions. A
    second stage corrects each logit by the probabilities of the phrases that overlap it.
    """

    def __init__(self, sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.members = nn.ModuleList(_SpanClassifier(sizes) for _ in range(MEMBER_COUNT))

    def forward(self, *inputs: Tensor) -> Tensor:
        batch = _to_batch(inputs)
        return torch.stack([member(batch).logits for member in self.members]).mean(0)

    def compute_loss(self, inputs: list[Tensor], targets: Tensor, word_labels: Tensor) -> Tensor:
        """Return the members' mean loss, summed over `targets` [phrases] and `word_labels` [words, 3]."""
        batch = _to_batch(tuple(inputs))
        phrase_counts = batch.phrase_document_indices.bincount().tolist()
        losses = []
        for member in self.members:
            logits, local_logits, word_logits = member(batch)
            log_shares = torch.cat([document_logits.log_softmax(0) for document_logits in logits.split(phrase_counts)])
            losses.append(
                binary_cross_entropy_with_logits(logits, targets, reduction="sum")
                + LOCAL_LOSS_WEIGHT * binary_cross_entropy_with_logits(local_logits, targets, reduction="sum")
                + WORD_LOSS_WEIGHT * binary_cross_entropy_with_logits(word_logits, word_labels, reduction="sum")
                - LISTWISE_LOSS_WEIGHT * (targets * log_shares).sum()
            )
        return torch.stack(losses).mean()


def _to_batch(inputs: tuple[Tensor, ...]) -> SpanBatch:
    return SpanBatch(*(tensor.float() if tensor.is_floating_point() else tensor for tensor in inputs))


class _SpanClassifier(nn.Module):
    def __init__(self, sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.bottleneck = nn.Linear(sizes["word_vectors"], VECTOR_BOTTLENECK_SIZE)
        self.word_input = nn.Linear(sizes["word_features"] + VECTOR_BOTTLENECK_SIZE, HIDDEN_SIZE)
        self.pos_embedding = nn.Embedding(len(POS_TAGS), HIDDEN_SIZE)
        nn.init.normal_(self.pos_embedding.weight, std=POS_EMBEDDING_STD)
        self.convolution = nn.Linear(3 * HIDDEN_SIZE, HIDDEN_SIZE)
        self.word_output = nn.Linear(HIDDEN_SIZE, 3)
        self.word_roles = nn.Linear(HIDDEN_SIZE, 3 * HIDDEN_SIZE)
        self.mention_output = nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE)
        self.phrase_input = nn.Linear(sizes["phrase_features"], HIDDEN_SIZE)
        self.phrase_hidden = nn.Sequential(nn.GELU(), nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE), nn.GELU())
        self.deep = nn.Linear(HIDDEN_SIZE, 1)
        self.wide = nn.Linear(sizes["phrase_features"], 1)
        self.correction = nn.Sequential(nn.Linear(HIDDEN_SIZE + 4, HIDDEN_SIZE), nn.GELU(), nn.Linear(HIDDEN_SIZE, 1))

    def forward(self, batch: SpanBatch) -> SpanOutput:
        word_states = self._encode_words(batch)
        first_states, last_states, inside_states = self.word_roles(word_states).chunk(3, dim=1)
        mention_states = gelu(
            first_states.index_select(0, batch.mentions[:, 1])
            + last_states.index_select(0, batch.mentions[:, 2])
            + batch.average_mention_words(inside_states)
        )
        pooled_states = self.mention_output(batch.average_mentions(mention_states))
        phrase_states = self.phrase_hidden(pooled_states + self.phrase_input(batch.phrase_features))
        local_logits = self.deep(phrase_states) + self.wide(batch.phrase_features) + PHRASE_LOGIT_OFFSET
        competition = _describe_competition(batch, local_logits.sigmoid())
        logits = local_logits + self.correction(torch.cat([phrase_states, competition], dim=1))
        return SpanOutput(logits[:, 0], local_logits[:, 0], self.word_output(word_states) + WORD_LOGIT_OFFSET)

    def _encode_words(self, batch: SpanBatch) -> Tensor:
        """Return the state of each word between its neighbours [words, HIDDEN_SIZE]."""
        document_indices = batch.word_document_indices
        vectors = batch.word_vectors
        if self.training:  # one mask for each document, so that the network cannot memorise a document's topic
            channel_masks = dropout(vectors.new_ones(int(document_indices[-1]) + 1, vectors.shape[1]), CHANNEL_DROPOUT)
            vectors = vectors * channel_masks[document_indices]
        vectors = dropout(self.bottleneck(vectors), BOTTLENECK_DROPOUT, self.training)
        word_inputs = torch.cat([batch.word_features, vectors], dim=1)
        states = gelu(self.word_input(word_inputs) + self.pos_embedding(batch.pos_ids))

        padded_states = pad(states, (0, 0, 1, 1))
        padded_indices = pad(document_indices + 1, (1, 1))
        previous_states = padded_states[:-2] * (padded_indices[:-2] == padded_indices[1:-1])[:, None].float()
        next_states = padded_states[2:] * (padded_indices[2:] == padded_indices[1:-1])[:, None].float()
        return states + gelu(self.convolution(torch.cat([previous_states, states, next_states], dim=1)))


def _describe_competition(batch: SpanBatch, probabilities: Tensor) -> Tensor:
    """Return features [phrases, 4] of the other phrases' `probabilities` [phrases, 1].

    They are the sums that cover a phrase's first word, its last word and its average word, and the document's sum.
    """
    phrase_indices, first_indices, last_indices = batch.mentions.unbind(1)
    mention_probabilities = probabilities.index_select(0, phrase_indices)
    boundary_count = batch.word_features.shape[0] + 1
    opened = _sum_rows(mention_probabilities, first_indices, boundary_count)
    closed = _sum_rows(mention_probabilities, last_indices + 1, boundary_count)
    coverage = (opened - closed).cumsum(0)
    mention_coverage = [
        coverage.index_select(0, first_indices),
        coverage.index_select(0, last_indices),
        batch.average_mention_words(coverage),
    ]
    overlaps = batch.average_mentions(torch.cat(mention_coverage, dim=1) - mention_probabilities)
    log_totals = (batch.sum_document_phrases(probabilities) + 0.1).log()
    return torch.cat([OVERLAP_SCALE * overlaps, 2 * log_totals], dim=1)
