"""Retrains the link prediction model from the store's knowledge graph."""

import hashlib
import random
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from content_models.graph.links.model import LinkPredictor
from content_models.graph.triples import Triple
from content_models.training.options import TrainingOptions
from understanding.knowledge.training_graph import load_training_graph
from understanding.learning import promotion
from understanding.learning.gate import ModelComparison
from understanding.learning.lifecycle import ModelReport, TrainingRun, run_lifecycle
from understanding.learning.retraining.baselines import score_link_baseline
from understanding.learning.retraining.schedule import DataState, is_retraining_due
from understanding.learning.rounding import METRIC_DIGITS, round_significant
from understanding.learning.tasks.links import LinksTask
from understanding.pipeline.task import Evaluation, FitResult, Split
from understanding.store import models
from understanding.store.models import ModelVersion
from understanding.store.workspace import Workspace

MIN_STORED_TRIPLES = 200
MIN_HELD_OUT_COUNT = 10
MAX_HELD_OUT_COUNT = 1000


def split_triples(triples: list[Triple], eligible_triples: Sequence[Triple], max_count: int) -> Split[list[Triple]]:
    """Hold out up to `max_count` of `eligible_triples`, such that every name stays in the training triples.

    Two nodes that several triples connect are not held out, since an inverse relation would reveal the answer.
    """
    pair_counts = Counter(frozenset((head, tail)) for head, _, tail in triples)
    name_counts = Counter(name for triple in triples for name in _get_typed_names(triple))
    held_out: set[Triple] = set()
    for triple in random.Random(0).sample(eligible_triples, len(eligible_triples)):
        if len(held_out) == max_count:
            break
        head, _, tail = triple
        names = _get_typed_names(triple)
        if pair_counts[frozenset((head, tail))] == 1 and all(name_counts[name] > 1 for name in names):
            name_counts.subtract(names)
            held_out.add(triple)
    return Split([triple for triple in triples if triple not in held_out], sorted(held_out))


def _get_typed_names(triple: Triple) -> set[tuple[str, str]]:
    head, relation, tail = triple
    return {("node", head), ("relation", relation), ("node", tail)}


class _LinksRun(TrainingRun):
    """Fits a link model on all `triples`. Its metrics are those of a model fitted without the held-out ones."""

    row_description = "facts of the store"

    def __init__(
        self, triples: list[Triple], method: str, data_summary: Mapping[str, Any], active_version: ModelVersion
    ) -> None:
        self.options = TrainingOptions(method)
        self.input_key = data_summary["graph"]
        self._triples = triples
        self._data_summary = data_summary
        self._active_version = active_version
        self._split = self._split_triples()

    def fit_models(self, output_directory: Path) -> list[FitResult]:
        task = LinksTask()
        metrics = {}
        if self._split.held_out and len(self._split.held_out) >= MIN_HELD_OUT_COUNT:
            with TemporaryDirectory() as temporary_directory:
                trial_model = task.fit_dataset(self._split, self.options, Path(temporary_directory)).model
                metrics = task.evaluate_dataset(trial_model, self._split.held_out).metrics
        fit_result = task.fit_dataset(Split(self._triples), self.options, output_directory)
        model = fit_result.model.update_config(
            learned_from=self._data_summary, metrics=metrics, held_out=_compute_digest(self._split.held_out)
        )
        return [FitResult(model, fit_result.row_count, metrics)]

    def evaluate_model(self, fit_result: FitResult) -> ModelReport:
        held_out = self._split.held_out
        if not (held_out and fit_result.metrics):
            return ModelReport()
        baseline_score = round_significant(score_link_baseline(self._split.training, held_out), METRIC_DIGITS)
        comparison = ModelComparison(
            "mrr", fit_result.metrics["mrr"], self._score_active_model(held_out), baseline_score
        )
        description = "held-out facts, by a model that was fitted on the other facts"
        card_rows = {"Comparison": comparison.describe_scores(str(self._active_version))}
        return ModelReport(Evaluation(fit_result.metrics), description, comparison, extra_card_rows=card_rows)

    def _split_triples(self) -> Split[list[Triple]]:
        """Hold out facts that the active model was not trained on if there are enough, and otherwise any facts."""
        max_count = min(len(self._triples) // 10, MAX_HELD_OUT_COUNT)
        if self._active_version.version != models.STARTER_VERSION:
            graph = LinkPredictor(self._active_version.directory).graph
            seen_triples = {
                (graph.entities[head], graph.relations[relation], graph.entities[tail])
                for head, relation, tail in graph.rows.tolist()
            }
            unseen_triples = [triple for triple in self._triples if triple not in seen_triples]
            split = split_triples(self._triples, unseen_triples, min(max_count, len(unseen_triples) // 2))
            if len(split.held_out or ()) >= MIN_HELD_OUT_COUNT:
                return split
        return split_triples(self._triples, self._triples, max_count)

    def _score_active_model(self, held_out: list[Triple]) -> float | None:
        if self._active_version.version == models.STARTER_VERSION:
            return None
        model = self._active_version.directory
        has_same_graph = model.config.get("learned_from", {}).get("graph") == self._data_summary["graph"]
        if has_same_graph and model.config.get("held_out") == _compute_digest(held_out):
            return model.config["metrics"]["mrr"]  # measured before the model was fitted on these facts
        return LinksTask().evaluate_dataset(model, held_out).metrics["mrr"]


def _compute_digest(triples: Sequence[Triple] | None) -> str:
    return hashlib.sha256(repr(triples).encode()).hexdigest()[:16]


def _to_data_state(method: str, data_summary: Mapping[str, Any]) -> DataState:
    return DataState(method, data_summary["graph"], (data_summary["facts"],), data_summary["at"])


def retrain_links(workspace: Workspace, *, force: bool = False) -> str:
    """Retrain the `links` model if that is due or `force` is set, and return a summary."""
    settings = workspace.settings
    triples = sorted(load_training_graph((), workspace).triples)
    if len(triples) < MIN_STORED_TRIPLES:
        return f"links is not trained: it needs {MIN_STORED_TRIPLES} facts, and there are {len(triples)}"
    data_summary = {"graph": _compute_digest(triples), "facts": len(triples), "at": time.time()}
    with workspace.begin_read() as db:
        last_config = models.get_last_retrained_config(db, settings, "links")
        active_version = models.get_active_version(db, settings, "links")
    current_state = _to_data_state(settings.links_model, data_summary)
    previous_state = _to_data_state(last_config["method"], last_config["learned_from"]) if last_config else None
    if not (force or is_retraining_due(current_state, previous_state, settings.retrain_hours)):
        return "links: the last training is recent enough"
    with TemporaryDirectory() as temporary_directory:
        output_directory = Path(temporary_directory)
        run = _LinksRun(triples, settings.links_model, data_summary, active_version)
        [outcome] = run_lifecycle(run, output_directory)
        return promotion.add_retrained_model(workspace, output_directory, outcome, active_version)
