"""Train ComplEx. It needs more epochs than TransE, so the edges of one (head, relation) query share their logits."""

from pathlib import Path

import numpy as np
from torch import Tensor

from content_models.graph.links.candidates import sample_candidates
from content_models.graph.links.complex import ComplEx
from content_models.graph.triples import Graph, add_inverse_edges
from content_models.training.array_rows import fit_rows
from content_models.training.loop import enable_autocast, to_tensors
from content_models.training.options import TrainingOptions, compute_epoch_count

WIDTH = 256
LEARNING_RATE = 6e-2
MAX_GROUP_SIZE = 32
"""A query with more edges is split into several groups, which bounds the size of a batch."""
MIN_SYMMETRIC_FRACTION = 0.5
"""A relation is symmetric if more than this fraction of its triples also occur with the head and the tail swapped."""


def complete_symmetric_relations(rows: np.ndarray) -> np.ndarray:
    """Return the distinct triples `rows` [triples, 3], and the missing reverse of each of a symmetric relation."""
    known_triples = set(map(tuple, rows.tolist()))
    has_reverse = np.array([(tail, relation, head) in known_triples for head, relation, tail in rows.tolist()])
    relations = rows[:, 1]
    is_symmetric = np.bincount(relations, has_reverse) > MIN_SYMMETRIC_FRACTION * np.bincount(relations)
    return np.concatenate([rows, rows[is_symmetric[relations] & ~has_reverse, ::-1]])


def _group_edges(edges: np.ndarray) -> list[np.ndarray]:
    """Split `edges` [edges, 3] into groups of up to MAX_GROUP_SIZE that have the same head and relation."""
    sorted_edges = edges[np.lexsort((edges[:, 1], edges[:, 0]))]
    _, query_starts, edge_counts = np.unique(sorted_edges[:, :2], axis=0, return_index=True, return_counts=True)
    offsets_in_query = np.arange(len(edges)) - query_starts.repeat(edge_counts)
    return np.split(sorted_edges, np.flatnonzero(offsets_in_query % MAX_GROUP_SIZE == 0)[1:])


def fit_complex(graph: Graph, options: TrainingOptions, checkpoint: Path) -> ComplEx:
    """Return a ComplEx network that is trained on `graph`, with a softmax over the tails of each query."""
    groups = _group_edges(add_inverse_edges(complete_symmetric_relations(graph.rows), len(graph.relations)))

    def compute_loss(network: ComplEx, group_indices: np.ndarray) -> Tensor:
        batch_groups = [groups[index] for index in group_indices]
        first_edges, edges, query_indices = to_tensors(
            [
                np.array([group[0] for group in batch_groups]),
                np.concatenate(batch_groups),
                np.arange(len(batch_groups)).repeat([len(group) for group in batch_groups]),
            ]
        )
        candidates, targets = sample_candidates(edges[:, 2], len(graph.entities))
        with enable_autocast(False):
            log_probabilities = network(first_edges[:, 0], first_edges[:, 1], candidates).log_softmax(1)
            return network.compute_regularization_loss(edges) - log_probabilities[query_indices, targets].mean()

    return fit_rows(
        lambda: ComplEx(len(graph.entities), len(graph.relations), WIDTH),
        np.arange(len(groups)),
        compute_loss,
        options,
        default_epochs=compute_epoch_count(len(groups), target_sample_count=250_000, min_epochs=3, max_epochs=100),
        batch_size=int(np.clip(len(groups) // 24, 64, 1024)),
        learning_rate=LEARNING_RATE,
        checkpoint=checkpoint,
    )
