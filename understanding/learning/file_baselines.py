"""Scores the simple predictor that `train` and `evaluate` show beside a model."""

from typing import Any

from content_models.model_directory import ModelDirectory
from understanding.learning.item_task import ItemTask
from understanding.learning.rounding import round_metrics
from understanding.learning.training_record import ReferenceScores
from understanding.pipeline.task import Metrics, Task

RANDOM_SCORES_BY_SUFFIX = {"spearman": 0.0, "auc": 0.5}
"""The expected score of a random ranking, by the end of the metric's name."""


def evaluate_baseline(task: Task, model: ModelDirectory, dataset: Any, metrics: Metrics) -> ReferenceScores | None:
    """Return the baseline's scores on `dataset`, where `model` has `metrics`, or None if `task` has no baseline."""
    if isinstance(task, ItemTask):
        examples = task.prepare_evaluation_examples(dataset, model)
        if baseline := task.predict_baseline(examples):
            evaluation = task.score_predictions(examples, baseline.predictions)
            return ReferenceScores(name=baseline.name, metrics=evaluation.metrics)
    if task.name == "rating":
        rmse = float(dataset["rating"].to_numpy().std())
        return ReferenceScores(name="the mean rating", metrics=round_metrics({"rmse": rmse}))
    if task.name == "links":
        return ReferenceScores(name="the most frequent entities", metrics=_score_frequent_entities(model, dataset))
    random_metrics = {
        name: score for name in metrics for suffix, score in RANDOM_SCORES_BY_SUFFIX.items() if name.endswith(suffix)
    }
    return ReferenceScores(name="a random ranking", metrics=random_metrics) if random_metrics else None


def _score_frequent_entities(model: ModelDirectory, triples: list[tuple[str, str, str]]) -> Metrics:
    """Return the MRR of ranking by frequency in the graph of `model`. A triple with an unknown name ranks last."""
    from content_models.graph.links.model import LinkPredictor
    from understanding.learning.retraining.baselines import score_link_baseline

    graph = LinkPredictor(model).graph
    training_triples = [
        (graph.entities[head], graph.relations[relation], graph.entities[tail])
        for head, relation, tail in graph.rows.tolist()
    ]
    is_known = (graph.encode_triples(triples) >= 0).all(1)
    known_triples = [triple for triple, is_in_graph in zip(triples, is_known, strict=True) if is_in_graph]
    known_mrr = score_link_baseline(training_triples, known_triples) if known_triples else 0.0
    known_share = len(known_triples) / len(triples)
    return round_metrics({"mrr": known_share * known_mrr + (1 - known_share) / len(graph.entities)})
