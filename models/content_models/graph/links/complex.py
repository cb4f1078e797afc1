"""The ComplEx network."""

import torch
from torch import Tensor, nn

from content_models.graph.links.model import SELF_LINK_PENALTY

INITIAL_STD = 0.05
N3_WEIGHT = 0.01
"""The weight of the penalty on the cubed moduli of a triple's three vectors."""


def _to_complex(vectors: Tensor) -> Tensor:
    return torch.view_as_complex(vectors.unflatten(1, (-1, 2)))


def _to_real(vectors: Tensor) -> Tensor:
    return torch.view_as_real(vectors).flatten(1)


def _sum_cubed_moduli(table: Tensor, indices: Tensor) -> Tensor:
    """Return the sum of the cubed moduli in the rows `indices` of `table`. A repeated row is computed once."""
    unique_indices, counts = indices.unique(return_counts=True)
    squared_moduli = table.index_select(0, unique_indices).square().unflatten(1, (-1, 2)).sum(2)
    return (counts * squared_moduli.pow(1.5).sum(1)).sum()


class ComplEx(nn.Module):
    """ComplEx (Trouillon et al., 2016): a triple's logit is the real part of <head, relation, conjugate of tail>.

    heads [batch], relations [batch], tails [candidates] -> logits [batch, candidates]. Each pair of adjacent values in
    a vector [width] is one complex number.

    It is trained with a softmax, inverse relations and the N3 penalty (Lacroix et al., 2018). As in `TransE`, the head
    is excluded as a candidate.
    """

    def __init__(self, entity_count: int, relation_count: int, width: int) -> None:
        super().__init__()
        self.entities = nn.Parameter(INITIAL_STD * torch.randn(entity_count, width))
        self.relations = nn.Parameter(INITIAL_STD * torch.randn(2 * relation_count, width))

    def embed_entities(self, entities: Tensor) -> Tensor:
        """Return the vectors [batch, width] of the entity indices `entities` [batch]."""
        return self.entities.index_select(0, entities)

    def forward(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        queries = _to_complex(self.embed_entities(heads)) * _to_complex(self.relations.index_select(0, relations))
        return _to_real(queries) @ self.embed_entities(tails).T - SELF_LINK_PENALTY * (heads[:, None] == tails)

    def compute_regularization_loss(self, edges: Tensor) -> Tensor:
        """Return the mean N3 penalty of `edges` [batch, 3]."""
        penalty = _sum_cubed_moduli(self.entities, edges[:, ::2]) + _sum_cubed_moduli(self.relations, edges[:, 1])
        return N3_WEIGHT * penalty / len(edges)
