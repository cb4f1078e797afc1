"""Defines the `links` task. A row is a triple: `head`, `relation` and `tail`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from content_models.graph.links.model import METHODS, LinkPredictor
from content_models.graph.triples import Graph, Triple
from content_models.model_directory import ModelDirectory
from content_models.training.options import TrainingOptions
from understanding.errors import UserError
from understanding.knowledge.triple_files import read_claims, read_triples
from understanding.knowledge.vocabulary import normalize_relation
from understanding.learning.rounding import round_metrics, round_significant
from understanding.pipeline.task import Evaluation, FitResult, Row, Split, Task
from understanding.store.graph import Claim

MIN_TRIPLE_COUNT = 10


def _to_triples(claims: Sequence[Claim]) -> list[Triple]:
    return [(claim.head, normalize_relation(claim.relation), claim.tail) for claim in claims]


class LinksTask(Task[list[Triple]]):
    """Learns embeddings of a graph's nodes and relations, which predict missing triples."""

    name = "links"
    methods = METHODS

    def read_dataset(self, path: Path, method: str | None = None) -> list[Triple]:
        triples = _to_triples(read_claims([path]))
        if not triples:
            raise UserError(f"{path} holds no rows")
        return triples

    def validate_dataset(self, dataset: list[Triple], method: str) -> None:
        triple_count = len(Graph.from_triples(dataset).rows)
        if triple_count < MIN_TRIPLE_COUNT:
            raise UserError(f"it has {triple_count} triples, and training needs at least {MIN_TRIPLE_COUNT}")

    def fit_dataset(self, split: Split[list[Triple]], options: TrainingOptions, output_directory: Path) -> FitResult:
        from content_models.graph.links.training import train_links

        graph = Graph.from_triples(split.training)
        return FitResult(train_links(graph, split.held_out or (), options, output_directory), len(graph.rows))

    def evaluate_dataset(self, model: ModelDirectory, dataset: list[Triple]) -> Evaluation:
        ranks = LinkPredictor(model).rank_triples(dataset)
        hit_rates = {f"hits@{cutoff}": float(np.mean(ranks <= cutoff)) for cutoff in (1, 3, 10)}
        return Evaluation(round_metrics({"mrr": float(np.mean(1 / ranks)), **hit_rates, "rows": len(dataset)}))

    def predict_file(self, model: ModelDirectory, path: Path) -> Iterator[Row]:
        rows = list(read_triples(path))
        triples = _to_triples([row for row in rows if isinstance(row, Claim)])
        scores = iter(LinkPredictor(model).score_triples(triples).tolist())
        for row in rows:
            if isinstance(row, Claim):
                score = round_significant(next(scores), 4)
                yield {"head": row.head, "relation": row.relation, "tail": row.tail, "score": score}
            else:
                yield {"error": str(row)}
