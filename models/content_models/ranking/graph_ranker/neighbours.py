"""Select the edges of each entity that a graph ranker reads."""

import numpy as np

from content_models.graph.triples import Graph

SELF_RELATION = 0
"""The relation of an entity to itself. It is that of the padding triple, which has no other edges."""


def select_neighbours(graph: Graph, edge_count: int) -> np.ndarray:
    """Return [entities, edge_count, 2]: the relation and the tail of each entity's edges, repeated if it has fewer.

    The first edge leads to the entity itself. The relations then take turns, so that a film's many actors do not
    displace its director. Tails with more neighbours come first, since their embeddings have more training data.
    """
    entity_count = len(graph.entities)
    entity_indices = np.arange(entity_count)
    self_edges = np.column_stack([entity_indices, np.full(entity_count, SELF_RELATION), entity_indices])
    edges = np.concatenate([self_edges, graph.edges])
    _, distinct_indices = np.unique(edges[:, 0] * entity_count + edges[:, 2], return_index=True)
    heads, relations, tails = edges[distinct_indices].T
    degrees = np.bincount(heads)

    group_keys = heads * 2 * len(graph.relations) + relations
    group_order = np.lexsort((-degrees[tails], group_keys))
    sorted_keys = group_keys[group_order]
    ranks_in_relation = np.empty(len(heads), np.int64)
    ranks_in_relation[group_order] = np.arange(len(heads)) - np.searchsorted(sorted_keys, sorted_keys)

    edge_order = np.lexsort((-degrees[tails], ranks_in_relation, heads != tails, heads))
    first_indices = degrees.cumsum() - degrees
    selected_indices = edge_order[first_indices[:, None] + np.arange(edge_count) % degrees[:, None]]
    return np.dstack([relations[selected_indices], tails[selected_indices]])
