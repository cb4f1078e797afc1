"""Scores an embedding by how well each row retrieves the other rows with its label."""

from collections.abc import Iterator, Sequence
from statistics import mean

import numpy as np

from understanding.errors import UserError
from understanding.pipeline.task import Metrics, Row


def compute_retrieval_metrics(labels: Sequence[str], predictions: Sequence[Row], row_noun: str) -> Metrics:
    """Query all other rows with the unit `embedding` of each of `predictions`. `row_noun` names the rows in errors."""
    rankings = list(_rank_relevance(labels, [prediction["embedding"] for prediction in predictions]))
    if not rankings:
        raise UserError(f"no two {row_noun} have the same label, so retrieval cannot be scored")
    return {
        "mean_average_precision": mean(map(_compute_average_precision, rankings)),
        "precision@1": mean(float(relevance[0]) for relevance in rankings),
    }


def _rank_relevance(labels: Sequence[str], embeddings: Sequence[list[float] | None]) -> Iterator[np.ndarray]:
    """For each row that shares its label, yield whether each other row has that label, nearest first."""
    label_array = np.array([label for label, embedding in zip(labels, embeddings, strict=True) if embedding])
    vectors = np.array([embedding for embedding in embeddings if embedding])
    for query_index, query_vector in enumerate(vectors):
        ranking = np.argsort(-(vectors @ query_vector), kind="stable")
        relevance = label_array[ranking[ranking != query_index]] == label_array[query_index]
        if relevance.any():
            yield relevance


def _compute_average_precision(relevance: np.ndarray) -> float:
    precisions = relevance.cumsum() / np.arange(1, len(relevance) + 1)
    return precisions[relevance].mean()
