"""BIO labels, and the decoding of a linear-chain CRF over them, in NumPy.

Label 0 is O (outside). The entity type with index `t` has the labels `2t + 1` (B, begin) and `2t + 2` (I, inside).
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

OUTSIDE_LABEL = 0


def count_labels(type_count: int) -> int:
    """Return the number of BIO labels for `type_count` entity types."""
    return 2 * type_count + 1


def get_type_labels(type_index: int) -> tuple[int, int]:
    """Return the B label and the I label of the entity type `type_index`."""
    return 2 * type_index + 1, 2 * type_index + 2


def build_transition_mask(type_count: int) -> np.ndarray:
    """Return the legal transitions [previous label, next label]: an I label follows only a label of its own type."""
    labels = np.arange(count_labels(type_count))
    is_inside = (labels != OUTSIDE_LABEL) & (labels % 2 == 0)
    type_numbers = (labels + 1) // 2
    return ~is_inside[None, :] | (type_numbers[:, None] == type_numbers[None, :])


def decode_viterbi(emissions: np.ndarray, lengths: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    """Return the best label path [batch, length] for `emissions` [batch, length, labels].

    `transitions` is [previous label, next label]. The positions past each row's length are OUTSIDE_LABEL.
    """
    path_scores = emissions[:, : lengths.max()].transpose(1, 0, 2).copy()
    path_scores[0] += transitions[OUTSIDE_LABEL]
    for previous_scores, scores in pairwise(path_scores):
        scores += (previous_scores.T[:, :, None] + transitions[:, None]).max(axis=0)

    # An extra label, which every label may precede at no cost, takes the positions past a row's length.
    padding_label = len(transitions)
    incoming_transitions = np.pad(transitions.T, (0, 1))
    is_padding = np.arange(len(path_scores))[:, None] >= lengths
    padded_scores = np.dstack([path_scores, np.where(is_padding, np.inf, -np.inf).astype(path_scores.dtype)])
    paths = np.zeros(emissions.shape[:2], np.int64)
    labels = np.full(len(emissions), padding_label)
    for position in reversed(range(len(padded_scores))):
        labels = (padded_scores[position] + incoming_transitions[labels]).argmax(axis=1)
        paths[:, position] = labels
    return np.where(paths == padding_label, OUTSIDE_LABEL, paths)


def compute_marginals(emissions: np.ndarray, lengths: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    """Return each label's probability at each position [batch, length, labels], by the forward-backward algorithm.

    The values past each row's length are undefined.
    """
    transition_weights = np.exp(transitions.astype(np.float64))
    likelihoods = np.exp(emissions.astype(np.float64) - emissions.max(axis=2, keepdims=True))
    row_indices = np.arange(len(emissions))[:, None]
    reversed_positions = (lengths[:, None] - 1 - np.arange(emissions.shape[1])) % emissions.shape[1]
    forward_messages = _pass_messages(transition_weights[OUTSIDE_LABEL], likelihoods, transition_weights)
    backward_messages = _pass_messages(1, likelihoods[row_indices, reversed_positions], transition_weights.T)
    return _normalize_rows(forward_messages * likelihoods * backward_messages[row_indices, reversed_positions])


def _pass_messages(
    first_message: np.ndarray | float, likelihoods: np.ndarray, transition_weights: np.ndarray
) -> np.ndarray:
    """Return the message that each position gets from the earlier ones [batch, length, labels], at any scale."""
    messages = np.empty_like(likelihoods)
    messages[:, 0] = first_message
    for position in range(likelihoods.shape[1] - 1):
        joint_weights = _normalize_rows(messages[:, position] * likelihoods[:, position])
        messages[:, position + 1] = joint_weights @ transition_weights
    return messages


def _normalize_rows(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=-1, keepdims=True)


def extract_spans(path: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Yield the (start, end, type index) of each entity on the legal label `path`."""
    for start in np.flatnonzero(path % 2):
        end = start + 1
        while end < len(path) and path[end] == path[start] + 1:
            end += 1
        yield int(start), int(end), int(path[start] // 2)


def compute_span_confidence(marginals: np.ndarray, start: int, end: int, type_index: int = 0) -> float:
    """Return the lowest probability among the conditions for `start:end` to be one entity of `type_index`.

    These are a B label at `start`, I labels up to `end`, and no I label at `end`.
    """
    begin_label, inside_label = get_type_labels(type_index)
    end_probability = 1 - marginals[end, inside_label] if end < len(marginals) else 1
    min_inside_probability = marginals[start + 1 : end, inside_label].min(initial=1)
    return float(min(end_probability, marginals[start, begin_label], min_inside_probability))
