"""Serve entity embeddings with NumPy: score and predict links, and find similar entities."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from content_models.graph.triples import Graph, Triple, add_inverse_edges
from content_models.model_directory import ModelDirectory

METHODS = ("complex", "transe", "graphsage")
LOGIT_SCALE = 2.0
"""In TransE, the logit of a tail is minus this times its distance from head + relation."""
SELF_LINK_PENALTY = 100
"""Subtracted from the logit of a tail that is the head itself."""
MIN_SQUARED_DISTANCE = 1e-3
MAX_LOGITS_PER_BATCH = 2**23


class LinkPredictor:
    """Answer link queries with the embeddings in `directory`, which also holds the graph that they were trained on."""

    def __init__(self, directory: ModelDirectory) -> None:
        config = directory.config
        arrays = directory.load_arrays()
        self.graph = Graph(config["entities"], config["relations"], arrays["triples"].astype(np.int64))
        self._held_out_rows = arrays.get("held_out_triples", self.graph.rows[:0])
        self.vectors = arrays["entities"].astype(np.float32)
        self._relation_vectors = arrays["relations"].astype(np.float32)
        self._is_complex = config["method"] == "complex"
        self._squared_norms = (self.vectors**2).sum(1)

    def score_triples(self, triples: Sequence[Triple]) -> np.ndarray:
        """Return the probability of each triple's tail, among the entities that are not another known tail.

        A triple with a name that the graph lacks gets the uniform probability.
        """
        rows = self.graph.encode_triples(triples)
        tails_by_query = self._group_tails(self.graph.rows)
        probabilities = np.full(len(rows), 1 / len(self.vectors))
        valid_indices = np.flatnonzero((rows >= 0).all(1))
        for index, (row, logits) in zip(valid_indices, self._iter_tail_logits(rows[valid_indices]), strict=True):
            head, relation, tail = row
            other_tails = [other_tail for other_tail in tails_by_query[head, relation] if other_tail != tail]
            logits[other_tails] = -np.inf
            probabilities[index] = np.exp(logits[tail] - logits.max()) / np.exp(logits - logits.max()).sum()
        return probabilities

    def rank_triples(self, triples: Sequence[Triple]) -> np.ndarray:
        """Return the filtered ranks of the tails and the heads of `triples`, [2 * triples] in no particular order.

        The filter has `triples`, the training triples and those that were held out from training. A tie counts as half
        a rank. A triple with a name that the graph lacks ranks last.
        """
        rows = self.graph.encode_triples(triples)
        valid_rows = rows[(rows >= 0).all(1)]
        tails_by_query = self._group_tails(np.concatenate([self.graph.rows, self._held_out_rows, valid_rows]))
        ranks = [float(len(self.vectors))] * (2 * (len(rows) - len(valid_rows)))
        queries = add_inverse_edges(valid_rows, len(self.graph.relations))
        for (head, relation, tail), logits in self._iter_tail_logits(queries):
            tail_logit = logits[tail]
            logits[tails_by_query[head, relation]] = -np.inf
            ranks.append(1 + (logits > tail_logit).sum() + (logits == tail_logit).sum() / 2)
        return np.array(ranks)

    def predict_links(self, name: str, relations: Sequence[str], limit: int) -> list[tuple[str, str, float]]:
        """Return up to `limit` (relation, tail, probability): the best new tail of `name` for each of `relations`."""
        queries = self.graph.encode_triples((name, relation, name) for relation in relations)
        if not len(queries):
            return []
        existing_rows = self.graph.rows[self.graph.rows[:, 0] == queries[0, 0]]
        links = []
        for (_, relation, _), logits in self._iter_tail_logits(queries[(queries >= 0).all(1)]):
            existing_tails = existing_rows[existing_rows[:, 1] == relation, 2]
            logits[existing_tails] = -1e9
            probability = float(1 / np.exp(logits - logits.max()).sum())
            links.append((self.graph.relations[relation], self.graph.entities[logits.argmax()], round(probability, 3)))
        return sorted(links, key=lambda link: -link[2])[:limit]

    def find_similar_entities(self, name: str, limit: int) -> list[str]:
        """Return the `limit` entities nearest to `name`, or none if the graph lacks `name`."""
        entity_index = self.graph.encode_triples([(name, "", "")])[0, 0]
        if entity_index < 0:
            return []
        products = self.vectors @ self.vectors[entity_index]
        # The norm of a ComplEx vector depends on the entity's frequency, so its distance is by cosine.
        distances = -products / np.sqrt(self._squared_norms) if self._is_complex else self._squared_norms - 2 * products
        order = np.argsort(distances, kind="stable")
        return [self.graph.entities[index] for index in order[order != entity_index][:limit]]

    def _iter_tail_logits(self, queries: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each (head, relation, tail) row of `queries`, with the logit of every entity as its tail."""
        batch_count = 1 + len(queries) * len(self.vectors) // MAX_LOGITS_PER_BATCH
        for batch in np.array_split(queries, batch_count):
            logits = self._compute_logits(self.vectors[batch[:, 0]], self._relation_vectors[batch[:, 1]])
            logits[np.arange(len(batch)), batch[:, 0]] -= SELF_LINK_PENALTY
            yield from zip(batch, logits, strict=True)

    def _compute_logits(self, head_vectors: np.ndarray, relation_vectors: np.ndarray) -> np.ndarray:
        """Return the logit of every entity as the tail [queries, entities]."""
        if self._is_complex:
            queries = head_vectors.view(np.complex64) * relation_vectors.view(np.complex64)
            return queries.view(np.float32) @ self.vectors.T
        translated_heads = head_vectors + relation_vectors
        norm_sums = (translated_heads**2).sum(1, keepdims=True) + self._squared_norms
        squared_distances = norm_sums - 2 * translated_heads @ self.vectors.T
        return -LOGIT_SCALE * np.sqrt(squared_distances.clip(MIN_SQUARED_DISTANCE))

    def _group_tails(self, rows: np.ndarray) -> dict[tuple[int, int], list[int]]:
        """Return the tails of each (head, relation) in `rows` and their inverses."""
        tails_by_query = defaultdict(list)
        for head, relation, tail in add_inverse_edges(rows, len(self.graph.relations)).tolist():
            tails_by_query[head, relation].append(tail)
        return tails_by_query
