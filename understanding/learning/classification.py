"""Defines the base class of all classification tasks. A `label` is a name, a list of levels, or `体育/篮球`."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.text.metrics import compute_calibration_error
from content_models.training.options import TrainingOptions
from understanding.errors import UserError
from understanding.item import Item
from understanding.learning.item_task import NO_LABEL, BaselinePredictions, Examples, ItemTask
from understanding.learning.label_spellings import MAX_REPORTED_LABELS, LabelSpellings, clean_label, is_missing_label
from understanding.pipeline.task import Example, FitResult, Metrics, Row, Split
from understanding.profile import Category
from understanding.store.file_records import MAX_REPORTED_ERRORS, RowError
from understanding.tables.cells import decode_list_literal, parse_text
from understanding.taxonomy.model_classes import CLASS_IDS_KEY

log = logging.getLogger(__name__)

type Label = str | tuple[str, ...]

MAX_LABEL_DEPTH = 2
_LEVEL_SEPARATOR = re.compile("[/>／＞]")


def to_label_path(label: str | Sequence[str] | None) -> tuple[str, ...]:
    """Return the levels of `label` as a tuple, which is empty for None."""
    return (label,) if isinstance(label, str) else tuple(label or ())


def format_category_prediction(category: Category | None, model: ModelDirectory) -> Row:
    """Return `category` as a prediction whose `label` is a list or a name, as the training labels of `model` were."""
    if category is None:
        return {"label": None, "score": None}
    label = category.path if model.config.get("labels_are_lists", True) else category.path[0]
    return {"label": label, "score": category.score}


def copy_class_config(model: ModelDirectory) -> Row:
    """Return the entries of the config of `model` that a model with the same outputs inherits."""
    keys = ("task", "classes", "labels_are_lists", CLASS_IDS_KEY)
    return {key: model.config[key] for key in keys if key in model.config}


class LabelEncoder:
    """Maps the labels of `examples` to classes. A first level alone matches any of its second levels."""

    def __init__(self, examples: Examples[Label]) -> None:
        labels = {example.label for example in examples}
        paths = set(map(to_label_path, labels))
        parent_paths = {path[:1] for path in paths if len(path) == MAX_LABEL_DEPTH}
        self.classes = sorted(paths - parent_paths)
        self._labels_are_lists = any(isinstance(label, tuple) for label in labels)
        self._masks = {path: np.array([leaf[: len(path)] == path for leaf in self.classes]) for path in paths}

    def get_class_mask(self, label: Label) -> np.ndarray:
        """Return a boolean array [classes] that is true for the classes that match `label`."""
        return self._masks[to_label_path(label)]

    def build_config(self, task_name: str) -> Row:
        """Return the entries of a model's config that describe its classes."""
        return {"task": task_name, "classes": self.classes, "labels_are_lists": self._labels_are_lists}


def _split_levels(label: str) -> list[str]:
    """Split `label` at each separator. A label such as `>100` or `<other>` is one name."""
    if "<" in label or _LEVEL_SEPARATOR.match(label):
        return [label]
    return [clean_label(name) for name in _LEVEL_SEPARATOR.split(label)]


def _collect_spellings(examples: Examples[Label]) -> LabelSpellings:
    return LabelSpellings(to_label_path(example.label) for example in examples)


def _respell_examples(examples: Examples[Label], spellings: LabelSpellings) -> Examples[Label]:
    respelled_examples = []
    for example in examples:
        path = spellings.respell_path(to_label_path(example.label))
        is_name = isinstance(example.label, str) and len(path) == 1
        respelled_examples.append(Example(example.item, path[0] if is_name else path))
    return respelled_examples


class ClassificationTask(ItemTask[Label]):
    """An item task whose predictions have a `label` and a `score`."""

    label_column = "label"
    allows_two_levels: ClassVar[bool] = True
    """Whether a label may have a second level."""
    marker_classes: ClassVar[tuple[str, ...]] = ()
    """Labels that look like markers of a missing value, but are classes of this task."""

    def read_label(self, value: Any, item: Item) -> Label:
        """Return a name or a tuple of levels, which is empty if the row has no label."""
        value = decode_list_literal(value)
        raw_names = value if isinstance(value, list) else [value]
        names = [clean_label(parse_text(raw_name)) for raw_name in raw_names]
        is_list = isinstance(value, list)
        if names == ["-"]:
            return "-"  # `select_examples` reads it as a class if the file also has "+"
        if not is_list and self.allows_two_levels and not self._is_missing(names[0]):
            names = _split_levels(names[0])
        while names and self._is_missing(names[-1]):
            names.pop()
        path = tuple(name for name in names if name)
        if not path or self._is_missing(path[0]):
            return ()
        if len(path) > MAX_LABEL_DEPTH:
            raise UserError(
                f"its {self.label_column} must be a name, or a list of one or two levels, and has {len(path)} levels; "
                'write a name that contains / or > in a list, like ["网络", "TCP/IP"]'
            )
        if len(path) > 1 and not self.allows_two_levels:
            raise UserError(f"its {self.label_column} must be one name")
        return path if self.allows_two_levels and (is_list or len(path) > 1) else path[0]

    def _is_missing(self, name: str) -> bool:
        return is_missing_label(name) and name not in self.marker_classes

    def select_examples(self, rows: Sequence[tuple[RowError, Example[Label]]], path: Path) -> Examples[Label]:
        """Skip the rows with no label, with a warning, and give each class its most frequent spelling."""
        has_sign_labels = any(example.label == "+" for _, example in rows)
        missing_labels = [()] if has_sign_labels else [(), "-"]
        examples = [example for _, example in rows if example.label not in missing_labels]
        unlabelled_locations = [location for location, example in rows if example.label in missing_labels]
        if not examples:
            raise UserError(f"{path}: no row has a {self.label_column}")
        for location in unlabelled_locations[:MAX_REPORTED_ERRORS]:
            log.warning("%s", location._replace(message=f"it has no {self.label_column}, so it is skipped"))
        if len(unlabelled_locations) > MAX_REPORTED_ERRORS:
            log.warning("%s: %s rows in all have no %s", path, len(unlabelled_locations), self.label_column)
        spellings = _collect_spellings(examples)
        spellings.log_variants(path)
        return _respell_examples(examples, spellings)

    def fit_dataset(self, split: Split[Examples[Label]], options: TrainingOptions, output_directory: Path) -> FitResult:
        """Fit a model whose classes are those of the training rows alone."""
        spellings = _collect_spellings(split.training)
        held_out = _respell_examples(split.held_out or [], spellings)
        validation_examples = [example for example in held_out if to_label_path(example.label) in spellings]
        return super().fit_dataset(Split(split.training, validation_examples), options, output_directory)

    def prepare_evaluation_examples(self, examples: Examples[Label], model: ModelDirectory) -> Examples[Label]:
        """Spell the labels as `model` does, and report those that are not among its classes."""
        if not model.config.get("classes"):
            return examples
        spellings = LabelSpellings(model.config["classes"])
        paths = [to_label_path(example.label) for example in examples]
        unknown_counts = Counter("/".join(path) for path in paths if path not in spellings)
        if unknown_counts:
            log.warning(
                "%s rows count as errors, since no training row had their label: %s",
                unknown_counts.total(),
                ", ".join(name for name, _ in unknown_counts.most_common(MAX_REPORTED_LABELS)),
            )
        return _respell_examples(examples, spellings)

    def validate_examples(self, examples: Examples[Label], method: str) -> None:
        classes = LabelEncoder(examples).classes
        if len(classes) < 2:
            raise UserError(f"every row has the class {'/'.join(classes[0])}; a classifier needs at least two")

    def compute_metrics(self, labels: Sequence[Label], predictions: Sequence[Row]) -> Metrics:
        """Return accuracy, macro F1 and calibration error. A one-level label matches any second level under it."""
        path_pairs = [
            (to_label_path(label), self._get_predicted_path(prediction))
            for label, prediction in zip(labels, predictions, strict=True)
        ]
        correct_count = sum(predicted[: len(expected)] == expected for expected, predicted in path_pairs)
        first_level_pairs = [(expected[:1], predicted[:1]) for expected, predicted in path_pairs]
        expected_counts = Counter(expected for expected, _ in first_level_pairs)
        predicted_counts = Counter(predicted for _, predicted in first_level_pairs)
        correct_counts = Counter(expected for expected, predicted in first_level_pairs if expected == predicted)
        f1_scores = [
            2 * correct_counts[name] / (expected_counts[name] + predicted_counts[name]) for name in expected_counts
        ]
        scores = [prediction["score"] or 0 for prediction in predictions]
        is_correct = [expected == predicted for expected, predicted in first_level_pairs]
        return {
            "accuracy": correct_count / len(path_pairs),
            "first_level_accuracy": correct_counts.total() / len(path_pairs),
            "first_level_macro_f1": sum(f1_scores) / len(f1_scores),
            "calibration_error": compute_calibration_error(scores, is_correct),
            "mean_confidence": sum(scores) / len(scores),
        }

    def predict_baseline(self, examples: Examples[Label]) -> BaselinePredictions:
        [(label, row_count)] = Counter(example.label for example in examples).most_common(1)
        prediction = {self.label_column: label, "score": row_count / len(examples)}
        return BaselinePredictions("the most frequent class", [prediction] * len(examples))

    def list_confusion_pairs(self, labels: Sequence[Label], predictions: Sequence[Row]) -> list[tuple[str, str]]:
        """Return one pair for each row, with as many predicted levels as the row's label has."""
        return [
            ("/".join(path), "/".join(self._get_predicted_path(prediction)[: len(path)]) or NO_LABEL)
            for path, prediction in zip(map(to_label_path, labels), predictions, strict=True)
        ]

    def _get_predicted_path(self, prediction: Row) -> tuple[str, ...]:
        return to_label_path(prediction.get("path") or prediction[self.label_column])
