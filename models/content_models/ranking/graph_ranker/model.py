"""Serve RippleNet and KGCN, with the interface of `ClickModel`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from content_models.keys import KeyTable, find_key_indices, restore_tables
from content_models.model_directory import ModelDirectory
from content_models.ranking.actions import compute_action_probabilities
from content_models.ranking.features import Catalogue, FeatureTransformer, ItemFeatures
from content_models.ranking.history import HistoryTables, ImpressionLog
from content_models.runtime import ExportSpec, load_network

GRAPH_METHODS = ("ripplenet", "ripplenet-alternate", "kgcn", "kgcn-alternate")
HISTORY_LENGTH = 16
ENTITIES_PER_ITEM = 4
EDGES_PER_ENTITY = 24
RIPPLE_SET_SIZE = 16
HOP_COUNT = 2
BATCH_SIZE = 2048


class EntityFeatureTransformer(FeatureTransformer):
    """A `FeatureTransformer` that puts each item's entities into the catalogue's `tags`."""

    def __call__(self, items: Sequence[ItemFeatures]) -> Catalogue:
        return super().__call__([replace(item, tags=item.entities) for item in items])


def find_embedding_rows(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the embedding row of each of `keys`: 1 + its index in `sorted_keys`, or 0 if it is absent."""
    return find_key_indices(sorted_keys, keys) + 1


def _repeat_nonzero(rows: np.ndarray, width: int) -> np.ndarray:
    """Return [len(rows), width], filled by repeating each row's nonzero values, which must come first in it."""
    nonzero_counts = np.maximum(1, (rows > 0).sum(1, keepdims=True))
    return np.take_along_axis(rows, np.arange(width) % nonzero_counts, 1)


def build_histories(log: ImpressionLog, item_rows: np.ndarray) -> tuple[np.ndarray, KeyTable]:
    """Return the user's history before each impression [impressions, HISTORY_LENGTH], and each user's final history.

    `item_rows` has a value for each impression. A history is the values of the impressions that the user acted on, the
    latest first, padded with 0.
    """
    order = np.argsort(log.users, kind="stable")
    user_keys, first_rows, user_indices = np.unique(log.users[order], return_index=True, return_inverse=True)
    is_engaged = log.engaged[order]
    engaged_items = np.append(item_rows[order][is_engaged], 0).astype(np.int32)  # index -1 is the padding
    engagement_offsets = np.append(0, is_engaged.cumsum())

    def gather_histories(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        histories = np.empty((len(ends), HISTORY_LENGTH), np.int32)
        for position in range(HISTORY_LENGTH):
            indices = ends - 1 - position
            histories[:, position] = engaged_items[np.where(indices >= starts, indices, -1)]
        return histories

    user_starts = engagement_offsets[first_rows]
    user_ends = engagement_offsets[np.append(first_rows, len(order))[1:]]
    impression_histories = gather_histories(user_starts[user_indices], engagement_offsets[:-1])[np.argsort(order)]
    return impression_histories, KeyTable(user_keys, gather_histories(user_starts, user_ends))


def link_entities(entity_keys: np.ndarray, catalogue: Catalogue) -> np.ndarray:
    """Return the embedding rows [items, ENTITIES_PER_ITEM] of each item's entities that are in `entity_keys`.

    An item with fewer has them repeated.
    """
    rows = find_embedding_rows(entity_keys, catalogue.tags)
    compacted_rows = np.take_along_axis(rows, np.argsort(rows == 0, axis=1, kind="stable"), 1)
    return _repeat_nonzero(compacted_rows, ENTITIES_PER_ITEM)


class GraphSample(NamedTuple):
    """The part of a graph that a ranker reads. Embedding row 0 means none. The field names are stored array keys."""

    users: np.ndarray
    """Sorted keys."""
    items: np.ndarray
    """Sorted keys."""
    entities: np.ndarray
    """Sorted keys."""
    neighbours: np.ndarray
    """[1 + entities, EDGES_PER_ENTITY, 2]: the relation and the tail of each selected edge."""
    links: np.ndarray
    """[1 + items, ENTITIES_PER_ITEM]: the entities of each item."""

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        return cls._make(arrays[f"walks.{field}"] for field in cls._fields)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {f"walks.{field}": array for field, array in self._asdict().items()}

    def build_inputs(
        self,
        user_rows: np.ndarray,
        item_rows: np.ndarray,
        item_entities: np.ndarray,
        histories: np.ndarray,
        edge_offset: int = 0,
    ) -> list[np.ndarray]:
        """Return the inputs of `GraphRanker`. `edge_offset` selects which entities and edges the ripple sets follow."""
        edge_indices = np.arange(EDGES_PER_ENTITY)
        edges = self.neighbours[item_entities[:, edge_indices % item_entities.shape[1]], edge_indices]
        ripple_indices = np.arange(RIPPLE_SET_SIZE)
        seed_items = _repeat_nonzero(histories, RIPPLE_SET_SIZE)
        heads = self.links[seed_items, (ripple_indices + edge_offset) % self.links.shape[1]]
        ripple_sets = []
        for hop in range(HOP_COUNT):
            hop_edges = self.neighbours[heads, (ripple_indices * (1 + 4 * hop) + edge_offset) % EDGES_PER_ENTITY]
            ripple_sets.append(np.dstack([heads, hop_edges]))
            heads = hop_edges[..., 1]
        inputs = (user_rows, item_rows, histories, edges, np.stack(ripple_sets, axis=1))
        return [array.astype(np.int64) for array in inputs]


class GraphClickModel:
    """Serve the `GraphRanker` in `directory`. Replace `history_tables` to predict from a newer log."""

    def __init__(self, directory: ModelDirectory) -> None:
        arrays = directory.load_arrays()
        self.config = directory.config
        self.actions: list[str] = self.config["actions"]
        self.transformer = EntityFeatureTransformer(self.config, arrays)
        self.history_tables = restore_tables(arrays, "memory.")
        self._graph = GraphSample.from_arrays(arrays)

        def build_spec() -> ExportSpec:
            from content_models.ranking.graph_ranker.network import GraphRanker

            rows = np.zeros(2, np.int64)
            item_entities = np.zeros((2, ENTITIES_PER_ITEM), np.int64)
            example = self._graph.build_inputs(rows, rows, item_entities, np.zeros((2, HISTORY_LENGTH), np.int64))
            return ExportSpec(directory.load_weights(GraphRanker(self.config["sizes"]), "network."), tuple(example))

        self._network = load_network(f"graph ranker {directory.digest}", build_spec, exact=True)

    def build_history_tables(self, log: ImpressionLog, catalogue: Catalogue) -> HistoryTables:
        """Return the `history_tables` for impressions after the end of `log`."""
        item_rows = find_embedding_rows(self._graph.items, catalogue.get_field_keys("item"))
        _, final_histories = build_histories(log, item_rows[log.items])
        return {"history": final_histories}

    def __call__(self, log: ImpressionLog, catalogue: Catalogue) -> np.ndarray:
        """Return probabilities [impressions, actions]."""
        item_rows = find_embedding_rows(self._graph.items, catalogue.get_field_keys("item"))
        item_entities = link_entities(self._graph.entities, catalogue)
        probabilities = np.empty((len(log.users), len(self.actions)), np.float32)
        for start in range(0, len(probabilities), BATCH_SIZE):
            batch_rows = slice(start, start + BATCH_SIZE)
            user_keys = log.users[batch_rows]
            item_indices = log.items[batch_rows]
            user_rows = find_embedding_rows(self._graph.users, user_keys)
            histories = self.history_tables["history"].lookup_rows(user_keys).astype(np.int64)
            inputs = self._graph.build_inputs(
                user_rows, item_rows[item_indices], item_entities[item_indices], histories
            )
            [logits] = self._network(*inputs)
            probabilities[batch_rows] = compute_action_probabilities(logits)
        return probabilities
