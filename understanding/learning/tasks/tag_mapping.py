"""Defines the `tag-mapping` task. A row has a `title`, the team's `tags`, and optional `source_tags` and `user_id`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from content_models.model_directory import ModelDirectory
from content_models.text.metrics import compute_precision_recall_f1
from content_models.text.tag_mapping import tag2tag
from content_models.training.options import TrainingOptions
from understanding.components.category.stage import Categorise
from understanding.components.mapped_tags.stage import MappedTags
from understanding.errors import UserError
from understanding.item import Item
from understanding.knowledge.ontology import infer_tag_mappings
from understanding.knowledge.training_graph import load_training_graph
from understanding.learning.inference import create_setup
from understanding.learning.item_task import BaselinePredictions, Examples, StageTask, pair_tag_sets
from understanding.learning.label_validation import validate_training_tags
from understanding.pipeline.stage import Job
from understanding.pipeline.task import Example, Metrics, Row
from understanding.tables.cells import parse_tags, parse_text
from understanding.taxonomy.label_schema import LabelSchema
from understanding.text.normalise import fold_text, remove_promotional_tags
from understanding.text.parts import get_text_parts

type Label = list[str]
type Vocabulary = dict[str, str]
"""The original spelling of each target tag, by its lower-case form."""

MIN_TAG_COUNT = 3
"""If no row has source tags, a less frequent tag is not in the vocabulary, and is used as an external tag."""


def _build_vocabulary(examples: Examples[Label]) -> Vocabulary:
    has_source_tags = any(example.item.extra["has_source_tags"] and example.item.tags for example in examples)
    min_count = 1 if has_source_tags else MIN_TAG_COUNT
    spellings = {tag.lower(): tag for example in examples for tag in example.label}
    tag_counts = Counter(tag.lower() for example in examples for tag in example.label)
    return {tag: spellings[tag] for tag, count in sorted(tag_counts.items()) if count >= min_count}


def _get_external_tags(item: Item, vocabulary: Vocabulary) -> list[str]:
    if item.extra["has_source_tags"]:
        return item.tags
    return [tag for tag in item.tags if fold_text(tag) not in vocabulary]


def _collect_tag_sets(labels: Sequence[Label], predictions: Sequence[Row]) -> list[tuple[set[str], set[str]]]:
    """Return the expected and the predicted tags of each row, by their folded names in the team's vocabulary."""
    get_name = LabelSchema(create_setup()).get_vocabulary_name
    return [
        (
            {fold_text(get_name(tag)) for tag in tags},
            {fold_text(get_name(tag["name"])) for tag in prediction["mapped_tags"]},
        )
        for tags, prediction in zip(labels, predictions, strict=True)
    ]


class TagMappingTask(StageTask[Label]):
    """Maps a source's external tags onto the team's tag vocabulary."""

    name = "tag-mapping"
    methods = ("context2tag", *tag2tag.METHODS)
    graph_methods = ("graph", "tag2tag")
    label_column = "tags"
    stages = (Categorise, MappedTags)
    labels_depend_on_model = True

    def read_item(self, fields: Row, row: Row) -> Row:
        """Return the item's fields. The tags to map are the row's `source_tags`, or else its `tags`."""
        return {
            "title": fields.get("title", ""),
            "body": fields.get("body", ""),
            "tags": parse_tags(row.get("source_tags", row.get("tags"))),
            "extra": {"user_id": parse_text(row.get("user_id")), "has_source_tags": "source_tags" in row},
        }

    def read_label(self, value: Any, item: Item) -> Label:
        spellings = {tag.lower(): tag for tag in remove_promotional_tags(parse_tags(value))}
        return list(spellings.values())

    def validate_examples(self, examples: Examples[Label], method: str) -> None:
        vocabulary = _build_vocabulary(examples)
        if len(vocabulary) < 2:
            raise UserError(f"fewer than two tags occur {MIN_TAG_COUNT} times, so there is no vocabulary to map onto")
        validate_training_tags(vocabulary.values())

    def fit_model(
        self,
        examples: Examples[Label],
        validation_examples: Examples[Label],
        options: TrainingOptions,
        output_directory: Path,
    ) -> ModelDirectory:
        from content_models.text.tag_mapping.training import TagMappingExample, train_tag_mapper

        vocabulary = _build_vocabulary(examples)

        def convert_example(example: Example[Label]) -> TagMappingExample:
            title = next((part.normalised.text for part in get_text_parts(Job(example.item, ()))), "")
            target_tags = [tag.lower() for tag in example.label if tag.lower() in vocabulary]
            external_tags = remove_promotional_tags(_get_external_tags(example.item, vocabulary))
            user_id = example.item.extra["user_id"]
            return TagMappingExample(title, target_tags, [tag.lower() for tag in external_tags], user_id)

        graph_mappings = self._infer_graph_mappings(vocabulary, options.method)
        training_rows = list(map(convert_example, examples))
        validation_rows = list(map(convert_example, validation_examples))
        model = train_tag_mapper(training_rows, validation_rows, vocabulary, options, output_directory)
        if not graph_mappings:
            return model
        # The config key "company" maps an external tag to (target tag, score). The sort makes the higher score win.
        mappings = [*model.config.get("company", {}).items(), *graph_mappings.items()]
        return model.update_config(company=dict(sorted(mappings, key=lambda mapping: mapping[1][1])))

    def _infer_graph_mappings(self, vocabulary: Vocabulary, method: str) -> dict[str, tuple[str, float]]:
        if method not in self.graph_methods:
            return {}
        triples, aliases, _ = load_training_graph(self.graph_files)
        mappings = infer_tag_mappings([*triples, *aliases], vocabulary)
        if not mappings and method == "graph":
            raise UserError(
                "The graph has no path to any of the tags; import one with `understanding knowledge`, or pass --graph"
            )
        return mappings

    def prepare_evaluation_examples(self, examples: Examples[Label], model: ModelDirectory) -> Examples[Label]:
        """Keep the rows that have external tags. Without `source_tags`, a row's vocabulary tags are its label."""
        vocabulary = model.config.get("tags", {})
        evaluation_examples = []
        for example in examples:
            item = example.item.model_copy(update={"tags": _get_external_tags(example.item, vocabulary)})
            expected_tags = [tag for tag in example.label if item.extra["has_source_tags"] or tag.lower() in vocabulary]
            if remove_promotional_tags(item.tags):
                evaluation_examples.append(Example(item, expected_tags))
        return evaluation_examples

    def format_prediction(self, job: Job, model: ModelDirectory) -> Row:
        return {"mapped_tags": [tag.model_dump(exclude={"name_en"}) for tag in job[MappedTags].tags]}

    def predict_baseline(self, examples: Examples[Label]) -> BaselinePredictions:
        predictions = [{"mapped_tags": [{"name": tag} for tag in example.item.tags]} for example in examples]
        return BaselinePredictions("the source's own tags", predictions)

    def list_confusion_pairs(self, labels: Sequence[Label], predictions: Sequence[Row]) -> Iterator[tuple[str, str]]:
        return pair_tag_sets(_collect_tag_sets(labels, predictions))

    def compute_metrics(self, labels: Sequence[Label], predictions: Sequence[Row]) -> Metrics:
        tag_sets = _collect_tag_sets(labels, predictions)
        no_match_count = sum(not predicted for _, predicted in tag_sets)
        return compute_precision_recall_f1(tag_sets) | {"no_match": no_match_count / len(tag_sets)}
