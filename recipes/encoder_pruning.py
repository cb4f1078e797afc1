"""Remove layers from a BERT encoder, and refit those that remain by least squares."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from transformers import BertModel

from content_models.layers import MASK_PENALTY

RIDGE_STRENGTH = 0.003
"""Relative to the mean variance of a layer's inputs. It pulls the refitted weights towards the pretrained ones."""

type TokenBatch = tuple[Tensor, Tensor]
"""The token ids and the mask, each [windows, tokens]."""


def _select_tokens(states: Sequence[Tensor], batches: Sequence[TokenBatch]) -> Tensor:
    """Return the rows of `states` that are not padding [tokens, width]."""
    return torch.cat([state[mask > 0] for state, (_, mask) in zip(states, batches, strict=True)])


def _compute_attention(layer: nn.Module, states: Sequence[Tensor], batches: Sequence[TokenBatch]) -> list[Tensor]:
    """Return the attention heads' outputs for each batch, before their projection."""
    return [
        layer.attention.self(state, (mask[:, None, None, :] - 1.0) * MASK_PENALTY)[0]
        for state, (_, mask) in zip(states, batches, strict=True)
    ]


def _refit_linear(linear: nn.Linear, inputs: Tensor, targets: Tensor) -> None:
    """Refit `linear` in place to map `inputs` to `targets`, by ridge regression around its weights."""
    input_means = inputs.mean(0)
    centred_inputs = inputs - input_means
    gram = (centred_inputs.T @ centred_inputs).double()
    penalty = RIDGE_STRENGTH * gram.diagonal().mean()
    correlations = (centred_inputs.T @ targets).double() + penalty * linear.weight.T
    linear.weight.copy_(torch.linalg.solve(gram + penalty * torch.eye(len(gram)), correlations).T)
    linear.bias.copy_(targets.mean(0) - linear.weight @ input_means)


@torch.no_grad()
def prune_encoder(base: BertModel, layer_indices: Sequence[int], batches: Sequence[TokenBatch]) -> BertModel:
    """Return a copy of `base` that has only the layers `layer_indices`.

    Each remaining layer is refitted on `batches` to give the states of the same layer in `base`, which makes up for
    some of the removed layers below it.
    """
    student = copy.deepcopy(base)
    student.encoder.layer = nn.ModuleList(student.encoder.layer[index] for index in layer_indices)
    student.config.num_hidden_layers = len(layer_indices)
    base_states = [base.embeddings(token_ids) for token_ids, _ in batches]
    states = base_states
    for base_index, base_layer in enumerate(base.encoder.layer):
        # The targets are the sums that enter the two layer normalisations.
        base_heads = _compute_attention(base_layer, base_states, batches)
        attention_sums = [
            base_layer.attention.output.dense(heads) + state
            for heads, state in zip(base_heads, base_states, strict=True)
        ]
        base_states = [base_layer.attention.output.LayerNorm(state) for state in attention_sums]
        output_sums = [base_layer.output.dense(base_layer.intermediate(state)) + state for state in base_states]
        base_states = [base_layer.output.LayerNorm(state) for state in output_sums]
        if base_index not in layer_indices:
            continue

        layer = student.encoder.layer[layer_indices.index(base_index)]
        head_outputs = _compute_attention(layer, states, batches)
        targets = _select_tokens(attention_sums, batches) - _select_tokens(states, batches)
        _refit_linear(layer.attention.output.dense, _select_tokens(head_outputs, batches), targets)
        states = [layer.attention.output(heads, state) for heads, state in zip(head_outputs, states, strict=True)]

        inputs = _select_tokens(states, batches)
        targets = _select_tokens(output_sums, batches) - inputs
        _refit_linear(layer.output.dense, layer.intermediate(inputs), targets)
        states = [layer.feed_forward_chunk(state) for state in states]
    return student
