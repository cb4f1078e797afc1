"""Defines the training run of `understanding train`, which reads files."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from content_models.model_directory import ModelDirectory
from content_models.training.options import TrainingOptions
from understanding.errors import ItemError, UserError
from understanding.item import Item
from understanding.learning.classification import ClassificationTask, to_label_path
from understanding.learning.item_task import ItemTask
from understanding.learning.lifecycle import ModelReport, TrainingRun
from understanding.learning.readers.item_rows import require_file
from understanding.learning.references import compare_with_references
from understanding.learning.taxonomy_task import TaxonomyTask
from understanding.pipeline.task import FitResult, Task
from understanding.settings import load_settings
from understanding.taxonomy.files import compute_file_digest

log = logging.getLogger(__name__)


class FileRun(TrainingRun):
    """Trains `task` on the rows in `data_path`, and evaluates it on those in `dev_path` if that is given."""

    def __init__(
        self,
        task: Task,
        data_path: Path,
        dev_path: Path | None,
        options: TrainingOptions,
        *,
        is_default_method: bool = False,
    ) -> None:
        input_paths = [data_path, *task.item_files, *task.graph_files]
        if dev_path:
            input_paths.append(dev_path)
        for path in input_paths:
            require_file(path)
        digests = [_compute_sha256(path) for path in input_paths]
        self.row_description = f"rows of {data_path.name}"
        # The taxonomy determines the order of a model's outputs, so a checkpoint is valid for only one taxonomy.
        taxonomy_path = load_settings().taxonomy if isinstance(task, TaxonomyTask) else None
        self.input_key = [task.name, task.target, digests, taxonomy_path and compute_file_digest(taxonomy_path)]
        self._data_digests: dict[str, str] = {}
        for path, digest in zip(input_paths, digests, strict=True):
            self._data_digests[str(path) if path.name in self._data_digests else path.name] = digest
        self._task = task
        self._data_path = data_path
        self._dev_path = dev_path
        self._trial_report: ModelReport | None = None

        dataset = task.read_dataset(data_path, options.method)
        if is_default_method and isinstance(task, ItemTask):
            options = replace(options, method=task.select_default_method(dataset))
        self.options = options
        dev_dataset = task.read_dataset(dev_path) if dev_path else None
        with prefix_errors(data_path, UserError):
            task.validate_dataset(dataset, options.method)
        self._split = task.split_dataset(dataset, dev_dataset, options)

    def fit_models(self, output_directory: Path) -> list[FitResult]:
        with prefix_errors(self._data_path, ItemError):
            if self._split.held_out is None:
                self._trial_report = self._run_trial()
            return [self._task.fit_dataset(self._split, self.options, output_directory)]

    def evaluate_model(self, fit_result: FitResult) -> ModelReport:
        if self._split.held_out is None:
            return self._trial_report or super().evaluate_model(fit_result)
        description = self._dev_path.name if self._dev_path else f"rows held out of {self._data_path.name}"
        return self._build_report(fit_result.model, self._split.held_out, description)

    def get_data_digests(self) -> dict[str, str]:
        return self._data_digests

    def get_parameters(self) -> dict[str, str | int]:
        return super().get_parameters() | ({"target": self._task.target} if self._task.target else {})

    def list_training_items(self) -> Sequence[Item]:
        return [example.item for example in self._split.training] if isinstance(self._task, ItemTask) else ()

    def count_labels(self) -> list[tuple[list[str], int]]:
        if not isinstance(self._task, ClassificationTask):
            return []
        label_counts = Counter(to_label_path(example.label) for example in self._split.training)
        return [(list(label), row_count) for label, row_count in label_counts.most_common()]

    def _run_trial(self) -> ModelReport | None:
        """Score a model that is fitted on most rows of a small file, so that the final model can use all of them."""
        if not isinstance(self._task, ItemTask):
            return None
        split = self._task.split_for_trial(self._split.training, self.options)
        if split is None:
            return None
        log.info("Training a trial model on four fifths of the rows, to compare it with the active model")
        description = f"the rows of {self._data_path.name} that were held out of a trial model"
        with TemporaryDirectory() as trial_directory:
            try:
                self._task.validate_dataset(split.training, self.options.method)
                model = self._task.fit_dataset(split, self.options, Path(trial_directory)).model
                return self._build_report(model, split.held_out, description)
            except UserError as error:  # A part of the rows can lack a class that the whole file has.
                log.warning("The trial model is not scored: %s", error)
                return None

    def _build_report(self, model: ModelDirectory, dataset: Any, description: str) -> ModelReport:
        if self._task.fits_with_held_out:
            description += ", which training may have used for early stopping and calibration"
        # The model has stored the features in the item files, so evaluation does not read them again.
        task = type(self._task)(target=self._task.target)
        with prefix_errors(self._dev_path or self._data_path, UserError):
            evaluation = task.evaluate_dataset(model, dataset)
        if not evaluation.metrics:
            return ModelReport(evaluation, description)
        references = compare_with_references(self._task, model, dataset, evaluation)
        card_rows = {"Comparison": references.reason}
        return ModelReport(evaluation, description, extra_card_rows=card_rows, references=references)


def _compute_sha256(path: Path) -> str:
    """Return the digest that `sha256sum` prints for `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def prefix_errors(path: Path, error_class: type[Exception]) -> Iterator[None]:
    """Convert an `error_class` exception to a `UserError` whose message starts with `path`."""
    try:
        yield
    except error_class as error:
        raise UserError(f"{path}: {error}") from None
