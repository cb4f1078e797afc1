"""Defines the base classes of tasks whose rows are items with labels."""

import logging
import random
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from content_models.model_directory import ModelDirectory
from content_models.training.options import TrainingOptions
from understanding.components.language.stage import detect_language
from understanding.errors import UserError
from understanding.item import Item
from understanding.learning.holdout import count_shared_items, split_by_content
from understanding.learning.inference import create_setup, run_stages
from understanding.learning.readers.item_rows import (
    describe_headers,
    get_label_value,
    parse_labelled_rows,
    read_item_rows,
)
from understanding.pipeline.stage import Job, Stage
from understanding.pipeline.task import Evaluation, Example, FitResult, Metrics, Row, Split, Task
from understanding.store.file_records import MAX_REPORTED_ERRORS, RowError
from understanding.tables.cells import parse_text

log = logging.getLogger(__name__)

type Examples[Label] = Sequence[Example[Label]]

MIN_ROWS_TO_HOLD_OUT = 1000
"""Without `--dev`, a tenth of a file with at least this many rows is held out."""
MAX_HELD_OUT_COUNT = 500
MIN_ROWS_FOR_TRIAL = 100
"""A smaller file with at least this many rows is scored by a trial model, on a fifth that it was not fitted on."""
LANGUAGE_SAMPLE_SIZE = 200
"""The number of items that language detection reads, and the number of characters that it reads of each body."""
MIN_LANGUAGE_SHARE = 0.9
METRIC_DECIMALS = 4
NO_LABEL = "(none)"
"""The label of a missing prediction in a confusion matrix."""


class BaselinePredictions(NamedTuple):
    """The name of a simple predictor, and its prediction for each row."""

    name: str
    predictions: Sequence[Row]


def pair_tag_sets(tag_sets: Iterable[tuple[Set[str], Set[str]]]) -> Iterator[tuple[str, str]]:
    """Yield confusion pairs for each row's expected and predicted tags. A missed or extra tag pairs with `NO_LABEL`."""
    for expected, predicted in tag_sets:
        for tag in sorted(expected | predicted):
            yield (tag if tag in expected else NO_LABEL), (tag if tag in predicted else NO_LABEL)


class ItemTask[Label](Task[Examples[Label]]):
    """A task in which each row is an item, and `label_column` holds its label."""

    label_column: str
    fits_with_held_out = True
    unsupervised_methods: ClassVar[tuple[str, ...]] = ()
    """The methods that read no labels."""
    min_row_count: ClassVar[int] = 10
    holds_out_rows: ClassVar[bool] = True
    """Whether some rows of a large file are held out if there is no `--dev`."""
    labels_depend_on_model: ClassVar[bool] = False
    """Whether `prepare_evaluation_examples` changes what is correct, so that a reference must not apply it again."""
    predicts_without_model: ClassVar[bool] = False
    """Whether the pipeline predicts the label while the task has only a placeholder."""

    def read_item(self, fields: Row, row: Row) -> Row:
        """Return the item's fields. `fields` has the parsed title and body, and `row` has the raw columns."""
        if not (fields.get("title") or fields.get("body")):
            raise UserError(f"it has no title or body; {describe_headers(row)}")
        return {name: fields.get(name, "") for name in ("title", "body")}

    def select_default_method(self, examples: Examples[Label]) -> str:
        """Return the method for `examples`, if the user names none."""
        return self.methods[0]

    def is_label_required(self, item: Item) -> bool:
        """Return whether the row of `item` must have a label."""
        return True

    @abstractmethod
    def read_label(self, value: Any, item: Item) -> Label:
        """Parse `value`, the cell in the label column of `item`."""

    @abstractmethod
    def validate_examples(self, examples: Examples[Label], method: str) -> None:
        """Raise `UserError` if `method` cannot fit a model on `examples`."""

    @abstractmethod
    def fit_model(
        self,
        examples: Examples[Label],
        validation_examples: Examples[Label],
        options: TrainingOptions,
        output_directory: Path,
    ) -> ModelDirectory:
        """Fit a model on `examples`, and write it to `output_directory`. `validation_examples` may be empty."""

    @abstractmethod
    def predict_items(self, model: ModelDirectory, items: Sequence[Item]) -> Iterator[Row]:
        """Yield the prediction of `model` for each of `items`, in order."""

    @abstractmethod
    def compute_metrics(self, labels: Sequence[Label], predictions: Sequence[Row]) -> Metrics:
        """Compare `predictions` with `labels`. The first metric is the main one."""

    def list_confusion_pairs(self, labels: Sequence[Label], predictions: Sequence[Row]) -> Iterable[tuple[str, str]]:
        """Return (expected label, predicted label) pairs, if a confusion matrix applies to the task."""
        return ()

    def predict_baseline(self, examples: Examples[Label]) -> BaselinePredictions | None:
        """Return the predictions of a simple baseline for `examples`, or None if the task has none of its own."""
        return None

    def select_examples(self, rows: Sequence[tuple[RowError, Example[Label]]], path: Path) -> Examples[Label]:
        """Return the dataset of the file `path`, given the location and the example of each of its `rows`."""
        return [example for _, example in rows]

    def prepare_evaluation_examples(self, examples: Examples[Label], model: ModelDirectory) -> Examples[Label]:
        """Filter or convert `examples` so that `model` can be scored on them."""
        return examples

    def read_items(self, path: Path) -> list[Item]:
        """Return the items in `path`, without reading their labels."""
        rows = read_item_rows(path, self.label_column, self.read_item)
        return parse_labelled_rows(path, rows, lambda _, item: item)

    def read_dataset(self, path: Path, method: str | None = None) -> Examples[Label]:
        def parse_example(columns: Row, item: Item) -> Example:
            if method in self.unsupervised_methods or not self.is_label_required(item):
                return Example(item, None)
            return Example(item, self.read_label(get_label_value(columns, self.label_column), item))

        rows = list(read_item_rows(path, self.label_column, self.read_item))
        examples = parse_labelled_rows(path, rows, parse_example)
        return self.select_examples(
            [(row.location, example) for row, example in zip(rows, examples, strict=True)], path
        )

    def validate_dataset(self, dataset: Examples[Label], method: str) -> None:
        if len(dataset) < self.min_row_count:
            raise UserError(f"it has {len(dataset)} rows, and training needs at least {self.min_row_count}")
        self.validate_examples(dataset, method)

    def split_dataset(
        self, dataset: Examples[Label], dev_dataset: Examples[Label] | None, options: TrainingOptions
    ) -> Split[Examples[Label]]:
        examples = list(dataset)
        random.Random(options.seed).shuffle(examples)
        if dev_dataset and (shared_count := count_shared_items(examples, dev_dataset)):
            log.warning("%s rows of --dev are also training rows, so the metrics are too high", f"{shared_count:,}")
        if dev_dataset or not self._can_hold_out(options) or len(examples) < MIN_ROWS_TO_HOLD_OUT:
            return Split(examples, dev_dataset)
        held_out_count = min(MAX_HELD_OUT_COUNT, len(examples) // 10)
        split = split_by_content(examples, [example.item for example in examples], held_out_count)
        return Split(split.training, split.held_out)

    def split_for_trial(self, examples: Examples[Label], options: TrainingOptions) -> Split[Examples[Label]] | None:
        """Split the shuffled `examples` of a file that is too small to hold rows out of the final model."""
        if not self._can_hold_out(options) or len(examples) < MIN_ROWS_FOR_TRIAL:
            return None
        split = split_by_content(examples, [example.item for example in examples], len(examples) // 5)
        return Split(split.training, split.held_out) if split.held_out else None

    def _can_hold_out(self, options: TrainingOptions) -> bool:
        return self.holds_out_rows and options.method not in self.unsupervised_methods

    def fit_dataset(self, split: Split[Examples[Label]], options: TrainingOptions, output_directory: Path) -> FitResult:
        options = replace(options, language=detect_main_language(split.training))
        model = self.fit_model(split.training, split.held_out or [], options, output_directory)
        return FitResult(model, len(split.training))

    def evaluate_dataset(self, model: ModelDirectory, dataset: Examples[Label]) -> Evaluation:
        return self.score_model(model, self.prepare_evaluation_examples(dataset, model))

    def score_model(self, model: ModelDirectory, examples: Examples[Label]) -> Evaluation:
        """Compare the predictions of `model` with the labels of `examples`, which are prepared for evaluation."""
        if not examples:
            return Evaluation()
        predictions = list(self.predict_items(model, [example.item for example in examples]))
        if errors := [prediction["error"] for prediction in predictions if "error" in prediction]:
            raise UserError("\n".join(errors[:MAX_REPORTED_ERRORS]))
        return self.score_predictions(examples, predictions)

    def score_predictions(self, examples: Examples[Label], predictions: Sequence[Row]) -> Evaluation:
        """Compare `predictions` with the labels of `examples`."""
        labels = [example.label for example in examples]
        exact_metrics = self.compute_metrics(labels, predictions)
        metrics = {name: round(value, METRIC_DECIMALS) for name, value in exact_metrics.items()}
        return Evaluation(metrics | {"rows": len(examples)}, list(self.list_confusion_pairs(labels, predictions)))

    def predict_file(self, model: ModelDirectory, path: Path) -> Iterator[Row]:
        """Yield one prediction for each row in `path`, with the row's `id` if it has one."""
        rows = list(read_item_rows(path, self.label_column, self.read_item))
        predictions = self.predict_items(model, [row.item for row in rows if row.item])
        for location, columns, item in rows:
            prediction = next(predictions) if item else {"error": location.message}
            if "error" in prediction:
                prediction = {"error": str(location._replace(message=prediction["error"]))}
            if isinstance(columns.get("id"), str | int | float):
                prediction = {"id": parse_text(columns["id"])} | prediction
            yield prediction


class StageTask[Label](ItemTask[Label]):
    """An item task that predicts with the pipeline's text stages, so that its metrics are those of the served model."""

    stages: ClassVar[tuple[type[Stage], ...]]
    """The stages that make a prediction, in running order."""

    def format_prediction(self, job: Job, model: ModelDirectory) -> Row:
        """Return the prediction for a finished `job`. By default, it is the output of the last stage."""
        return job[self.stages[-1]].model_dump(mode="json")

    def predict_items(self, model: ModelDirectory, items: Sequence[Item]) -> Iterator[Row]:
        for jobs in run_stages(self.stages, create_setup(model), items):
            for job in jobs:
                yield self.format_prediction(job, model)


def detect_main_language(examples: Examples) -> str | None:
    """Return the language of at least `MIN_LANGUAGE_SHARE` of the first `examples`, or None if there is none."""
    items = [example.item for example in examples[:LANGUAGE_SAMPLE_SIZE]]
    texts = [f"{item.title} {item.body[:LANGUAGE_SAMPLE_SIZE]} {''.join(item.comments)}" for item in items]
    language_counts = Counter(language for language in map(detect_language, texts) if language)
    for language, count in language_counts.items():
        if count >= MIN_LANGUAGE_SHARE * language_counts.total():
            return language
    return None
