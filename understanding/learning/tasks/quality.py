"""Defines the `quality` task, which adjusts the heads of the scores that the rows have labels for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.text.metrics import compute_calibration_error
from content_models.text.quality.model import load_heads, write_heads
from content_models.text.quality.segments import Segment
from content_models.training.options import TrainingOptions
from understanding.components.quality.stage import Quality, segment_jobs
from understanding.errors import UserError
from understanding.item import Item
from understanding.learning.item_task import Examples, StageTask
from understanding.learning.readers.item_rows import describe_headers, parse_labelled_rows, read_item_rows
from understanding.learning.workspace_data import load_active_version
from understanding.pipeline.stage import Job
from understanding.pipeline.task import Example, Metrics, Row
from understanding.profile import QUALITY_LABELS
from understanding.tables.cells import parse_tags, parse_text
from understanding.text.normalise import to_name_key

if TYPE_CHECKING:
    from content_models.text.quality.training import QualityExample

type Targets = dict[str, float]
"""The value, from 0 to 1, of each score that a row has a label for."""

MIN_ROWS_PER_CLASS = 3
ENCODING_BATCH_SIZE = 64
"""The items whose token states are in memory at once."""
POSITIVE_VALUES = ("true", "yes", "y", "是")
NEGATIVE_VALUES = ("false", "no", "n", "否")
CLEAN_LABELS = ("none", "normal", "ok", "safe", "clean", "ham", "正常", "无")
"""In a `label` column, they say that no score applies. So does `not_` before a score's name."""
LABEL_ALIASES = {
    "标题党": "clickbait",
    "广告": "advertisement",
    "ad": "advertisement",
    "spam": "advertisement",
    "诈骗": "scam",
    "辱骂": "offensive",
    "低俗": "vulgar",
    "灌水": "low_information",
}


def _find_score_name(text: str) -> str | None:
    key = to_name_key(text).replace(" ", "_").replace("-", "_")
    return key if key in QUALITY_LABELS else LABEL_ALIASES.get(key)


def _parse_target(value: object, column: str) -> float:
    """Return the cell `value` as a number from 0 to 1."""
    text = parse_text(value).lower()
    if text in POSITIVE_VALUES or text in NEGATIVE_VALUES:
        return float(text in POSITIVE_VALUES)
    try:
        target = float(text)
    except ValueError:
        target = np.nan
    if not 0 <= target <= 1:
        raise UserError(f"`{column}` must be yes, no or a number from 0 to 1, not {text!r}")
    return target


def _parse_label_names(value: object) -> set[str]:
    """Return the scores that a cell of the `label` column says apply."""
    names = set()
    for text in parse_tags(value):
        key = to_name_key(text)
        is_negation = key.startswith(("not_", "not ", "non-")) and _find_score_name(key[4:])
        if name := _find_score_name(key):
            names.add(name)
        elif key not in CLEAN_LABELS and not is_negation:
            raise UserError(
                f"`label` must be `none` or among {', '.join(QUALITY_LABELS)}, not {text!r}; "
                "to read labels of yes and no, name their score with --target"
            )
    return names


def segment_items(items: Sequence[Item], encoder: str) -> list[list[Segment]]:
    """Return the segments of each of `items`."""
    return [
        document
        for batch in batched(items, ENCODING_BATCH_SIZE, strict=False)
        for document in segment_jobs([Job(item, ()) for item in batch], encoder)
    ]


def adjust_model(
    base_model: ModelDirectory, examples_by_score: Mapping[str, Sequence[QualityExample]], output_directory: Path
) -> ModelDirectory:
    """Write a copy of `base_model` in which the heads in `examples_by_score` are fitted further on their examples."""
    from content_models.text.quality.training import WeightPrior, fit_head

    heads = load_heads(base_model)
    for name, examples in examples_by_score.items():
        heads[name] = fit_head(name, examples, WeightPrior(), heads[name])
    config = {"task": "quality", "method": "head", "encoder": base_model.config["encoder"]}
    return write_heads(heads, config, output_directory)


def compute_auc(targets: Sequence[float], scores: Sequence[float]) -> float:
    """Return the area under the ROC curve, or NaN unless `targets` has both classes."""
    from content_models.ranking.metrics import compute_user_auc

    return compute_user_auc(np.zeros(len(targets)), np.round(targets), np.array(scores))


class QualityTask(StageTask[Targets]):
    """Rows have a text, and either a column for each labelled score, or a `label` that names the scores that apply.

    Training starts from the active model, and keeps its heads for the scores that have no labels.
    """

    name = "quality"
    methods = ("head",)
    stages = (Quality,)
    label_column = "label"
    accepts_target = True
    fits_with_held_out = False

    def read_dataset(self, path: Path, method: str | None = None) -> Examples[Targets]:
        if self.target and self.target not in QUALITY_LABELS:
            raise UserError(f"--target must be one of {', '.join(QUALITY_LABELS)}, not {self.target!r}")

        def parse_example(columns: Row, item: Item) -> tuple[Example[Targets], bool]:
            """Return the example, and whether its label lists all scores that apply."""
            cells = {name: value for header, value in columns.items() if (name := _find_score_name(header))}
            if cells:
                targets = {name: _parse_target(value, name) for name, value in cells.items() if parse_text(value)}
                return Example(item, targets), False
            if self.label_column not in columns:
                raise UserError(f"it has no `label`, and no column named after a score; {describe_headers(columns)}")
            return Example(item, self.read_label(columns[self.label_column], item)), True

        rows = parse_labelled_rows(path, read_item_rows(path, self.label_column, self.read_item), parse_example)
        listed_names = {name for example, is_complete in rows if is_complete for name in example.label}
        examples = []
        for example, is_complete in rows:
            targets = dict.fromkeys(listed_names if is_complete else (), 0.0) | example.label
            targets = {name: target for name, target in targets.items() if self.target in (None, name)}
            if targets:
                examples.append(Example(example.item, targets))
        return examples

    def read_label(self, value: Any, item: Item) -> Targets:
        if self.target and parse_text(value).lower() in (*POSITIVE_VALUES, *NEGATIVE_VALUES, "0", "1"):
            return {self.target: _parse_target(value, self.label_column)}
        return dict.fromkeys(_parse_label_names(value), 1.0)

    def validate_examples(self, examples: Examples[Targets], method: str) -> None:
        counts = Counter((name, round(target)) for example in examples for name, target in example.label.items())
        for name, _ in counts:
            if min(counts[name, 0], counts[name, 1]) < MIN_ROWS_PER_CLASS:
                raise UserError(
                    f"`{name}` has {counts[name, 1]} positive and {counts[name, 0]} negative rows, "
                    f"and training needs {MIN_ROWS_PER_CLASS} of each"
                )

    def fit_model(
        self,
        examples: Examples[Targets],
        validation_examples: Examples[Targets],
        options: TrainingOptions,
        output_directory: Path,
    ) -> ModelDirectory:
        from content_models.text.quality.training import QualityExample

        base_model = load_active_version(self.name).directory
        if options.encoder not in (None, base_model.encoder):
            raise UserError(f"The heads of `quality` read {base_model.encoder}; remove --encoder {options.encoder}")
        documents = segment_items([example.item for example in examples], base_model.encoder)
        examples_by_score: dict[str, list[QualityExample]] = {}
        for example, document in zip(examples, documents, strict=True):
            for name, target in example.label.items() if document else ():
                examples_by_score.setdefault(name, []).append(QualityExample(document, target))
        if not examples_by_score:
            raise UserError("no row has any text after promotional phrases and placeholders are removed")
        return adjust_model(base_model, examples_by_score, output_directory).update_config(target=self.target)

    def format_prediction(self, job: Job, model: ModelDirectory) -> Row:
        return job[Quality].model_dump(mode="json", include={*QUALITY_LABELS, "contact_details"})

    def compute_metrics(self, labels: Sequence[Targets], predictions: Sequence[Row]) -> Metrics:
        """Return the mean `auc`, and the AUC and the calibration error of each score that has both classes."""
        aucs = {}
        calibration_errors = {}
        for name in QUALITY_LABELS:
            indices = [index for index, targets in enumerate(labels) if name in targets]
            outcomes = [bool(round(labels[index][name])) for index in indices]
            scores = [predictions[index][name] for index in indices]
            if any(outcomes) and not all(outcomes):
                aucs[f"{name}_auc"] = compute_auc(outcomes, scores)
                calibration_errors[f"{name}_calibration_error"] = compute_calibration_error(scores, outcomes)
        if not aucs:
            raise UserError("no score has both a positive and a negative row")
        return {"auc": float(np.mean(list(aucs.values()))), **aucs, **calibration_errors}
