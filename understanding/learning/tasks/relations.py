"""Defines the `relations` task. A row has a `text`, the `head` and `tail` entities in it, and their `relation`."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from content_models.graph.relations import EntityPair, RelationClassifier, count_pair_relations
from content_models.model_directory import ModelDirectory
from content_models.text.classifier.model import METHODS
from content_models.training.options import TrainingOptions
from understanding.errors import UserError
from understanding.item import Item
from understanding.learning.classification import Label
from understanding.learning.item_task import Examples
from understanding.learning.readers.item_rows import check_span_text, describe_headers
from understanding.learning.text_classifier import TextClassifierTask
from understanding.pipeline.task import Metrics, Row
from understanding.store.sql import split_into_chunks
from understanding.tables.cells import parse_text
from understanding.text.normalise import normalise_text

MAX_TEXT_LENGTH = 5000


def _parse_span(value: Any, text: str, column: str) -> tuple[int, int]:
    """Return the offsets in `text` of the entity `value`, which is a name or an object with `start` and `end`."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            value = ast.literal_eval(value.strip())
    if isinstance(value, dict) and "start" in value:
        start = value["start"]
        end = value.get("end")
        if not (isinstance(start, int) and isinstance(end, int) and 0 <= start < end <= len(text)):
            raise UserError(
                f"the offsets of its {column}, {start} to {end}, are not a span within its {len(text)} characters"
            )
        check_span_text(text, start, end, value.get("text"))
        return start, end
    entity_name = parse_text(value.get("text") if isinstance(value, dict) else value)
    if not entity_name or entity_name not in text:
        raise UserError(f"its {column} must be a name in its text, or an object with start and end")
    start = text.index(entity_name)
    return start, start + len(entity_name)


def _to_entity_pair(item: Item) -> EntityPair:
    normalised = normalise_text(item.body)
    head_span = normalised.to_normalised_span(*item.extra["head"])
    tail_span = normalised.to_normalised_span(*item.extra["tail"])
    return EntityPair(normalised.text, head_span, tail_span)


class RelationsTask(TextClassifierTask):
    """Classifies the relation between two entities, from their context and from the pairs seen in training."""

    name = "relations"
    methods = tuple(dict.fromkeys(["bert", *METHODS]))  # a relation is no topic, so it needs fine-tuning
    label_column = "relation"
    marker_classes = ("NA", "N/A", "na", "None", "NONE", "none")  # the usual names of the class "no relation"

    def read_item(self, fields: Row, row: Row) -> Row:
        text = row.get("text")
        if not isinstance(text, str) or not 0 < len(text) <= MAX_TEXT_LENGTH:
            raise UserError(f"its `text` must have 1 to {MAX_TEXT_LENGTH:,} characters; {describe_headers(row)}")
        spans = {column: _parse_span(row.get(column), text, column) for column in ("head", "tail")}
        return {"body": text.encode(errors="replace").decode(), "extra": spans}

    def get_weighted_texts(self, item: Item) -> list[tuple[str, float]]:
        return [(_to_entity_pair(item).context, 1.0)]

    def fit_model(
        self,
        examples: Examples[Label],
        validation_examples: Examples[Label],
        options: TrainingOptions,
        output_directory: Path,
    ) -> ModelDirectory:
        """Fit the classifier, and store the relation counts of each entity pair as a prior.

        The weight of a count is the smoothed odds that a repeated pair has only one relation, divided by the
        frequency of the counted relation.
        """
        model = super().fit_model(examples, validation_examples, options, output_directory)
        relations = [path[0] for path in model.config["classes"]]
        relation_counts = Counter(example.label for example in examples)
        pair_counts = count_pair_relations(
            (_to_entity_pair(example.item), relations.index(example.label)) for example in examples
        )
        repeated_pairs = [counts for counts in pair_counts.values() if sum(count for _, count in counts) > 1]
        consistent_count = sum(len(counts) == 1 for counts in repeated_pairs)
        consistency_odds = (1 + consistent_count) / (1 + len(repeated_pairs) - consistent_count)
        weights = [consistency_odds * len(examples) / max(1, relation_counts[relation]) for relation in relations]
        return model.update_config(pairs=pair_counts, pair_weight=weights)

    def predict_items(self, model: ModelDirectory, items: Sequence[Item]) -> Iterator[Row]:
        classifier = RelationClassifier(model)
        for pairs in split_into_chunks(map(_to_entity_pair, items)):
            for pair, probabilities in zip(pairs, classifier.predict_probabilities(pairs), strict=True):
                yield {
                    "relation": classifier.relation_names[probabilities.argmax()],
                    "score": round(float(probabilities.max()), 3),
                    "known_pair": pair.key in model.config["pairs"],
                }

    def compute_metrics(self, labels: Sequence[Label], predictions: Sequence[Row]) -> Metrics:
        """Return accuracy and macro F1, and the accuracy on the entity pairs that were not in the training rows."""
        class_metrics = super().compute_metrics(labels, predictions)
        metrics = {"accuracy": class_metrics["accuracy"], "macro_f1": class_metrics["first_level_macro_f1"]}
        unseen_pair_results = [
            label == prediction["relation"]
            for label, prediction in zip(labels, predictions, strict=True)
            if prediction.get("known_pair") is False
        ]
        if unseen_pair_results:
            metrics["accuracy_unseen_pairs"] = sum(unseen_pair_results) / len(unseen_pair_results)
            metrics["unseen_pairs"] = len(unseen_pair_results)
        return metrics
