"""Train RippleNet and KGCN. The graph embeddings are pretrained, or trained jointly by the `-alternate` methods."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from content_models.graph.links.training import compute_link_loss, fit_links
from content_models.graph.links.transe import TransE
from content_models.graph.triples import Graph, Triple
from content_models.keys import flatten_tables, hash_names, select_frequent_keys
from content_models.model_directory import ModelDirectory, extract_weights
from content_models.ranking.features import Catalogue, FeatureTransformer
from content_models.ranking.graph_ranker.model import (
    EDGES_PER_ENTITY,
    ENTITIES_PER_ITEM,
    GraphSample,
    build_histories,
    find_embedding_rows,
    link_entities,
)
from content_models.ranking.graph_ranker.neighbours import select_neighbours
from content_models.ranking.graph_ranker.network import EMBEDDING_WIDTH, GraphRanker
from content_models.ranking.history import ImpressionLog
from content_models.ranking.metrics import compute_click_metrics
from content_models.ranking.objectives import (
    LARGE_LOG_SIZE,
    compute_action_loss,
    compute_batch_size,
    compute_prior_logits,
    mask_as_unknown,
)
from content_models.ranking.vocabulary import MAX_VALUES_PER_FIELD
from content_models.training.array_rows import fit_rows, predict_rows
from content_models.training.loop import to_tensors
from content_models.training.options import TrainingOptions, compute_epoch_count

L2_WEIGHT = 1.5
"""The weight of the L2 penalty against the summed loss of all training impressions."""
NEIGHBOUR_WEIGHT = 3.0
"""The weight of the mean of an item's neighbours. About sqrt(their number) gives it the prior of one embedding."""
BATCH_SIZE_FACTOR = 4
"""Each step updates all embeddings, so the batches are this many times as large as those of a field network."""
LEARNING_RATE = 2.5e-2
MASK_PROBABILITY = 0.1
LINK_BATCH_SIZE = 256
PRETRAINING_EPOCHS = 3
PADDING_TRIPLE = ("", "", "")


def _build_ranking_graph(triples: Sequence[Triple], item_entity_keys: np.ndarray) -> Graph:
    """Return the graph of `triples`, in which entity 0 is padding and the others are in the order of their keys.

    An entity with one neighbour and no item connects no two items, so its triples are dropped.
    """
    entity_pairs = {frozenset((head, tail)) for head, _, tail in triples}
    degrees = Counter(name for pair in entity_pairs for name in pair)
    has_item = np.isin(hash_names("tag", degrees), item_entity_keys).tolist()
    connecting_names = {
        name for name, is_linked in zip(degrees, has_item, strict=True) if is_linked or degrees[name] > 1
    }
    connecting_triples = {triple for triple in triples if {triple[0], triple[2]} <= connecting_names}
    unique_triples = sorted({*connecting_triples, PADDING_TRIPLE})
    graph = Graph.from_triples(unique_triples)
    names = graph.entities[1:]
    graph = graph._replace(entities=["", *(names[index] for index in np.argsort(hash_names("tag", names)))])
    return graph._replace(rows=graph.encode_triples(unique_triples))


class _GraphDataset:
    """The network inputs of all impressions of `log`, of which the first `train_count` are the training rows."""

    def __init__(
        self, log: ImpressionLog, catalogue: Catalogue, graph: Graph, train_count: int, options: TrainingOptions
    ) -> None:
        self._log = log
        self._graph = graph
        self._train_count = train_count
        self._options = options
        catalogue_keys = catalogue.get_field_keys("item")
        user_keys = select_frequent_keys(log.users[:train_count], 1, MAX_VALUES_PER_FIELD)
        item_keys = select_frequent_keys(catalogue_keys[log.items[:train_count]], 1, MAX_VALUES_PER_FIELD)
        entity_keys = hash_names("tag", graph.entities[1:])
        self._user_rows = find_embedding_rows(user_keys, log.users)
        self._item_rows = find_embedding_rows(item_keys, catalogue_keys)
        self._item_entities = link_entities(entity_keys, catalogue)
        self._histories, self._final_histories = build_histories(log, self._item_rows[log.items])

        is_trained_item = self._item_rows > 0
        links = np.zeros((len(item_keys) + 1, ENTITIES_PER_ITEM), np.int32)
        links[self._item_rows[is_trained_item]] = self._item_entities[is_trained_item]
        neighbours = select_neighbours(graph, EDGES_PER_ENTITY).astype(np.int32)
        self._sample = GraphSample(user_keys, item_keys, entity_keys, neighbours, links)
        self.sizes: dict[str, Any] = {
            "users": len(user_keys) + 1,
            "items": len(item_keys) + 1,
            "entities": len(graph.entities),
            "relations": len(graph.relations),
            "outputs": log.outcomes.shape[1] - 1,
            "ripples": options.method.startswith("ripplenet"),
            "neighbour_weight": NEIGHBOUR_WEIGHT,
        }

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays that `GraphClickModel` builds its inputs from."""
        return self._sample.to_arrays() | flatten_tables({"history": self._final_histories}, "memory.")

    def get_inputs(self, row_indices: np.ndarray, edge_offset: int = 0) -> list[np.ndarray]:
        item_indices = self._log.items[row_indices]
        return self._sample.build_inputs(
            self._user_rows[row_indices],
            self._item_rows[item_indices],
            self._item_entities[item_indices],
            self._histories[row_indices],
            edge_offset,
        )

    def train_network(self, pretrained_links: TransE | None) -> GraphRanker:
        """Train with `pretrained_links` frozen, or if it is None, train the graph embeddings jointly."""
        labels = self._log.outcomes[: self._train_count, :-1]
        edges, unknown_row, mask_probability = to_tensors([self._graph.edges, np.array(0), np.array(MASK_PROBABILITY)])

        def build_network() -> GraphRanker:
            network = GraphRanker(self.sizes)
            network.usual.data = compute_prior_logits(labels)
            if pretrained_links:
                network.links.requires_grad_(False).load_state_dict(pretrained_links.state_dict())
            return network

        def compute_loss(network: GraphRanker, row_indices: np.ndarray) -> Tensor:
            inputs = self.get_inputs(row_indices, edge_offset=int(torch.randint(EDGES_PER_ENTITY, ())))
            users, items, *graph_inputs, targets = to_tensors([*inputs, labels[row_indices].astype(np.float32)])
            users = mask_as_unknown(users, unknown_row, mask_probability)
            items = mask_as_unknown(items, unknown_row, mask_probability)
            loss = compute_action_loss(network(users, items, *graph_inputs), targets)
            loss = loss + L2_WEIGHT / self._train_count * network.compute_l2_penalty()
            if pretrained_links:
                return loss
            return loss + compute_link_loss(network.links, edges[torch.randint(len(edges), (LINK_BATCH_SIZE,))])

        epochs = compute_epoch_count(self._train_count, target_sample_count=450_000, min_epochs=1, max_epochs=20)
        return fit_rows(
            build_network,
            np.arange(self._train_count),
            compute_loss,
            self._options,
            default_epochs=epochs,
            batch_size=compute_batch_size(BATCH_SIZE_FACTOR * self._train_count),
            learning_rate=LEARNING_RATE,
        )


def train_graph_ranker(
    log: ImpressionLog,
    catalogue: Catalogue,
    transformer: FeatureTransformer,
    triples: Sequence[Triple],
    train_count: int,
    config: dict[str, Any],
    options: TrainingOptions,
    output_directory: Path,
) -> tuple[ModelDirectory, dict[str, float]]:
    """Train on the first `train_count` impressions of `log`. Return the model and its metrics on the later ones.

    For a small log, the saved network is then trained again on all impressions. The history of an impression is the
    items that its user acted on before it.
    """
    graph = _build_ranking_graph(triples, catalogue.tags)
    pretrained_links = None
    if not options.method.endswith("alternate"):
        link_options = TrainingOptions("transe", epochs=PRETRAINING_EPOCHS, seed=options.seed)
        pretrained_links = fit_links(graph, EMBEDDING_WIDTH, link_options)
    dataset = _GraphDataset(log, catalogue, graph, train_count, options)
    network = dataset.train_network(pretrained_links)

    metrics = {}
    validation_rows = np.arange(train_count, len(log.users))
    if len(validation_rows):
        logits = predict_rows(network, dataset.get_inputs, validation_rows)
        metrics = compute_click_metrics(config["actions"], log.users[train_count:], log.outcomes[train_count:], logits)
        if train_count < LARGE_LOG_SIZE:
            dataset = _GraphDataset(log, catalogue, graph, len(log.users), options)
            network = dataset.train_network(pretrained_links)
    config = config | transformer.config | {"method": options.method, "sizes": dataset.sizes}
    arrays = dataset.to_arrays() | transformer.arrays | extract_weights(network, "network.")
    return ModelDirectory.write(output_directory, config, arrays), metrics
