"""Defines the base class of the tasks whose labels are classes of the taxonomy."""

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

from content_models.model_directory import ModelDirectory
from content_models.training.options import TrainingOptions
from understanding.errors import UserError
from understanding.learning.classification import ClassificationTask, Label, format_category_prediction, to_label_path
from understanding.learning.inference import create_setup
from understanding.learning.item_task import Examples
from understanding.learning.label_validation import LABEL_REMEDY
from understanding.pipeline.task import Example, FitResult, Row, Split
from understanding.profile import Category
from understanding.settings import load_settings
from understanding.taxonomy.label_schema import LabelSchema, list_model_labels
from understanding.taxonomy.model_classes import CLASS_IDS_KEY, format_name_list, index_class_ids

log = logging.getLogger(__name__)


def _resolve_labels(
    examples: Examples[Label], label_schema: LabelSchema, model: ModelDirectory | None = None
) -> tuple[Examples[Label], list[str]]:
    """Return `examples` with the current path of each label's class, and a description of each unknown label.

    A label may also be the path that its class had when `model` was trained.
    """
    label_counts = Counter(to_label_path(example.label) for example in examples)
    paths_by_label = {}
    unknown_labels = []
    for label, row_count in label_counts.most_common():
        taxonomy_class = label_schema.find_class_by_label(label)
        if model and not taxonomy_class:
            taxonomy_class = label_schema.find_model_class(model, label)
        paths_by_label[label] = taxonomy_class.path if taxonomy_class else label
        if not taxonomy_class:
            unknown_labels.append(f"{'/'.join(label)} (rows: {row_count:,})")
    resolved_examples: Examples[Label] = [
        Example(example.item, paths_by_label[to_label_path(example.label)]) for example in examples
    ]
    return resolved_examples, unknown_labels


class CategoryFormatter:
    """Formats the categories that `model` assigns as predictions, in the shape of its training labels."""

    def __init__(self, model: ModelDirectory) -> None:
        setup = create_setup(model)
        self._model = model
        self._label_schema = LabelSchema(setup)
        self._has_taxonomy_file = bool(setup.settings.taxonomy)
        model_classes = self._label_schema.match_model_classes(model)
        output_classes = filter(None, model_classes.output_classes if model_classes else ())
        self._label_depth = max((len(output_class.path) for output_class in output_classes), default=1)

    def format_category(self, category: Category | None) -> Row:
        """Return the `label` and `score` of `category`, and with a taxonomy file its `class_id` and `path`."""
        prediction = format_category_prediction(category, self._model)
        if not (category and self._has_taxonomy_file):
            return prediction
        if isinstance(prediction["label"], str):
            path = category.path[: self._label_depth]
            named_class = self._label_schema.taxonomy.find_class(path[-1])
            is_unique_name = named_class and list(named_class.path) == path
            prediction["label"] = path[-1] if is_unique_name else "/".join(path)
        return prediction | {"class_id": category.id, "path": category.path}


class TaxonomyTask(ClassificationTask):
    """A classification task whose models record the ids of the `taxonomy` file's classes, if that is set."""

    def validate_dataset(self, dataset: Examples[Label], method: str) -> None:
        if taxonomy_path := load_settings().taxonomy:
            dataset, unknown_labels = _resolve_labels(dataset, LabelSchema(create_setup()))
            if unknown_labels:
                raise UserError(f"{taxonomy_path} lacks the labels {format_name_list(unknown_labels)}. {LABEL_REMEDY}")
        super().validate_dataset(dataset, method)

    def fit_dataset(self, split: Split[Examples[Label]], options: TrainingOptions, output_directory: Path) -> FitResult:
        """Fit a model with one output for each class, whichever of its names, aliases and ids the rows use."""
        if not load_settings().taxonomy:
            return super().fit_dataset(split, options, output_directory)
        label_schema = LabelSchema(create_setup())
        training_examples, _ = _resolve_labels(split.training, label_schema)
        validation_examples, _ = _resolve_labels(split.held_out or [], label_schema)
        fit_result = super().fit_dataset(Split(training_examples, validation_examples), options, output_directory)
        config = {
            CLASS_IDS_KEY: index_class_ids(label_schema.taxonomy.all_classes),
            "labels_are_lists": any(isinstance(example.label, tuple) for example in split.training),
        }
        return replace(fit_result, model=fit_result.model.update_config(**config))

    def prepare_evaluation_examples(self, examples: Examples[Label], model: ModelDirectory) -> Examples[Label]:
        """Give each label the current path of its class, and report the labels that are not classes."""
        if list_model_labels(model) and not load_settings().taxonomy:
            return super().prepare_evaluation_examples(examples, model)
        examples, unknown_labels = _resolve_labels(examples, LabelSchema(create_setup(model)), model)
        if unknown_labels:
            log.warning(
                "These labels count as errors, since the taxonomy lacks them: %s", format_name_list(unknown_labels)
            )
        return examples
