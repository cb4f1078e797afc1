"""The network of RippleNet and KGCN."""

from typing import Any

import torch
from torch import Tensor, nn

from content_models.graph.links.transe import TransE

EMBEDDING_WIDTH = 16
MASKED_LOGIT = 1e4
GRAPH_VECTOR_WEIGHT = 0.1
"""The weight of an entity's projected TransE vector, beside its residual for ranking."""
RELATION_PENALTY_WEIGHT = 30
"""All users share the relation vectors. With the penalty of one embedding, the attention overfits."""
DEFAULT_NEIGHBOUR_WEIGHT = 0.5
"""The weight of an item's pooled neighbours in a stored model whose `sizes` has no `neighbour_weight`."""


def _lookup_rows(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.flatten()).view(*rows.shape, table.shape[1])


def _pool_by_mean(vectors: Tensor, rows: Tensor) -> Tensor:
    """Return the mean of `vectors` [batch, length, width] over the positions at which `rows` is not 0."""
    mask = (rows > 0).float()[..., None]
    return (vectors * mask).sum(1) / mask.sum(1).clamp(min=1)


def _pool_by_attention(vectors: Tensor, logits: Tensor, rows: Tensor) -> Tensor:
    """Return the softmax-weighted sum of `vectors` where `rows` is nonzero, or zeros if `rows` is all 0."""
    weights = (logits - MASKED_LOGIT * (rows == 0)).softmax(1) * (rows > 0)
    return (weights[..., None] * vectors).sum(1)


class GraphRanker(nn.Module):
    """RippleNet (Wang et al., 2018) if `sizes["ripples"]` is true, and otherwise KGCN (Wang et al., 2019).

    users [batch], items [batch], history [batch, items], the item's edges [batch, edges, 2], the history's ripple sets
    [batch, hops, edges, 3] -> logits [batch, actions]. Row 0 of each table means none.

    A user is represented by an embedding plus the mean of the history's items. RippleNet adds the tails of each ripple
    set, weighted by how well head and relation match the item. KGCN weights the item's neighbours by the user's
    interest in their relations. For RippleNet, which has no such weights, their mean is used, so that a new item has a
    vector. An item's own entities count among its neighbours. A relation is a vector and not a matrix. With an empty
    graph, both reduce to FISM.
    """

    def __init__(self, sizes: dict[str, Any]) -> None:
        super().__init__()
        self.uses_ripples = sizes["ripples"]
        self.neighbour_weight = sizes.get("neighbour_weight", DEFAULT_NEIGHBOUR_WEIGHT)
        row_width = EMBEDDING_WIDTH + sizes["outputs"]  # an embedding, followed by a bias for each action
        self.links = TransE(sizes["entities"], sizes["relations"], EMBEDDING_WIDTH)
        self.users = nn.Parameter(0.02 * torch.randn(sizes["users"], row_width))
        self.items = nn.Parameter(0.02 * torch.randn(sizes["items"], row_width))
        # The attribute names are stored array keys. `liked` embeds the items of a history, `own` is each entity's
        # residual for ranking, `gates` embeds relations, `lift` projects TransE's vectors, and `usual` is the bias.
        self.liked = nn.Parameter(0.02 * torch.randn(sizes["items"], row_width))
        self.own = nn.Parameter(torch.zeros(sizes["entities"], row_width))
        self.gates = nn.Parameter(torch.ones(2 * sizes["relations"], EMBEDDING_WIDTH))
        self.lift = nn.Linear(EMBEDDING_WIDTH, row_width, bias=False)
        self.usual = nn.Parameter(torch.zeros(sizes["outputs"]))
        nn.init.normal_(self.lift.weight, std=0.02)

    def compute_l2_penalty(self) -> Tensor:
        """Return the sum of the squared weights, except for the graph embeddings and the global bias."""
        tensors = (self.users, self.items, self.liked, self.own, self.lift.weight)
        relation_penalty = RELATION_PENALTY_WEIGHT * self.gates.square().sum()
        return relation_penalty + torch.stack([tensor.square().sum() for tensor in tensors]).sum()

    def forward(self, users: Tensor, items: Tensor, history: Tensor, edges: Tensor, ripple_sets: Tensor) -> Tensor:
        width = EMBEDDING_WIDTH
        # Each entity is embedded once, because a batch repeats the entities many times.
        graph_vectors = nn.functional.normalize(self.links.entities, dim=-1)
        entity_vectors = GRAPH_VECTOR_WEIGHT * self.lift(graph_vectors) + self.own
        user_vectors = _lookup_rows(self.users, users) + _pool_by_mean(_lookup_rows(self.liked, history), history)
        edge_relations, neighbours = edges.unbind(2)
        interest_scale = 0.0 if self.uses_ripples else 1.0
        interests = (user_vectors[:, :width] @ self.gates.T).gather(1, edge_relations) * interest_scale
        neighbourhoods = _pool_by_attention(_lookup_rows(entity_vectors, neighbours), interests, neighbours)
        item_vectors = _lookup_rows(self.items, items) + self.neighbour_weight * neighbourhoods
        if self.uses_ripples:
            for hop in range(ripple_sets.shape[1]):
                heads, relations, tails = ripple_sets[:, hop].unbind(2)
                edge_vectors = _lookup_rows(graph_vectors, heads) * _lookup_rows(self.gates, relations)
                relevance = (edge_vectors * item_vectors[:, None, :width]).sum(2)
                user_vectors = user_vectors + _pool_by_attention(_lookup_rows(entity_vectors, tails), relevance, tails)
        affinity = (user_vectors[:, :width] * item_vectors[:, :width]).sum(1, keepdim=True)
        return self.usual + affinity + user_vectors[:, width:] + item_vectors[:, width:]
