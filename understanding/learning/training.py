"""Trains, scores and runs a model of any task from files. `train`, `evaluate`, `compare` and `predict` are public."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from content_models.model_directory import ModelDirectory
from content_models.training.options import TrainingOptions
from understanding.errors import UserError
from understanding.learning.class_report import ClassScores, Confusion, compute_class_scores, list_confusions
from understanding.learning.file_run import FileRun, prefix_errors
from understanding.learning.lifecycle import run_lifecycle
from understanding.learning.references import compare_with_references
from understanding.learning.training_record import ReferenceComparison
from understanding.learning.workspace_data import open_model
from understanding.pipeline.task import Evaluation, Metrics, Row, Task
from understanding.pipeline.task_registry import load_task_class

CHALLENGE_EVENT_FILE = "user_action.csv"
"""A directory that contains this file is read as the dataset of the WeChat Big Data Challenge 2021."""
CHALLENGE_ITEM_FILES = ("feed_info.csv", "feed_embeddings.csv")


class EvaluationReport(NamedTuple):
    """A model's scores on a file, and those of the active model and a baseline."""

    metrics: Metrics
    classes: list[ClassScores]
    confusions: list[Confusion]
    comparison: ReferenceComparison


def train(
    task_name: str,
    data: Path,
    out: Path,
    *,
    dev: Path | None = None,
    method: str | None = None,
    target: str | None = None,
    items: Sequence[Path] = (),
    graph: Sequence[Path] = (),
    encoder: str | None = None,
    epochs: int | None = None,
    seed: int = 0,
) -> Metrics:
    """Train a model for `task_name` on the rows in `data`, and write it to the directory `out`.

    Return the metrics on `dev`, or on rows held out of `data`. The same call resumes an interrupted run.
    """
    task_class = load_task_class(task_name)
    is_default_method = not method
    method = _resolve_method(task_class, method)
    if graph and method not in task_class.graph_methods:
        graph_methods = ", ".join(task_class.graph_methods) or "none"
        raise UserError(f"--model {method} does not accept --graph; {task_name} methods that do: {graph_methods}")
    data_path, item_files = _expand_challenge_directory(data, items)
    task = _create_task(task_class, target, item_files, graph)
    options = TrainingOptions(method, resolve_encoder_name(encoder), epochs=epochs, seed=seed)
    [outcome] = run_lifecycle(FileRun(task, data_path, dev, options, is_default_method=is_default_method), out)
    return outcome.metrics


def evaluate(model: Path | str, data: Path, *, target: str | None = None, items: Sequence[Path] = ()) -> Metrics:
    """Return the metrics of `model`, a directory or a version such as `category@2`, on the labelled rows in `data`."""
    *_, evaluation = _evaluate_file(open_model(model), data, target, items)
    return evaluation.metrics


def compare(
    model: Path | str, data: Path, *, target: str | None = None, items: Sequence[Path] = ()
) -> EvaluationReport:
    """Evaluate `model` by class, and compare it with the active model and a baseline on the same rows of `data`."""
    model_directory = open_model(model)
    task, dataset, evaluation = _evaluate_file(model_directory, data, target, items)
    return EvaluationReport(
        evaluation.metrics,
        compute_class_scores(evaluation.confusion_pairs),
        list_confusions(evaluation.confusion_pairs),
        compare_with_references(task, model_directory, dataset, evaluation),
    )


def _evaluate_file(
    model: ModelDirectory, data: Path, target: str | None, items: Sequence[Path]
) -> tuple[Task, Any, Evaluation]:
    """Return the task of `model`, the dataset in `data`, and the evaluation of `model` on it."""
    task_class = load_task_class(model.config["task"])
    data_path, item_files = _expand_challenge_directory(data, items)
    task = _create_task(task_class, target or task_class.get_trained_target(model.config), item_files)
    dataset = task.read_dataset(data_path)
    with prefix_errors(data_path, UserError):
        evaluation = task.evaluate_dataset(model, dataset)
    if not evaluation.metrics:
        raise UserError(f"{data_path}: no row has a label that the model can be scored on")
    return task, dataset, evaluation


def predict(model: Path | str, data: Path, *, items: Sequence[Path] = ()) -> Iterator[Row]:
    """Yield the prediction of `model`, a directory or a version, for each row in `data`, in order.

    The prediction for an invalid row has an `error` key.
    """
    model_directory = open_model(model)
    data_path, item_files = _expand_challenge_directory(data, items)
    task = _create_task(load_task_class(model_directory.config["task"]), None, item_files)
    yield from task.predict_file(model_directory, data_path)


def resolve_encoder_name(encoder: str | None) -> str | None:
    """Return `encoder` as an absolute path if it is a directory. A hub name is returned unchanged."""
    if encoder and Path(encoder).is_dir():
        return str(Path(encoder).absolute())
    return encoder


def _resolve_method(task_class: type[Task], method: str | None) -> str:
    method = (method or task_class.methods[0]).lower()
    if method not in task_class.methods:
        choices = ", ".join(task_class.methods)
        raise UserError(f"There is no {task_class.name} model {method!r}; the choices are {choices}")
    return method


def _create_task(
    task_class: type[Task], target: str | None, item_files: Sequence[Path], graph_files: Sequence[Path] = ()
) -> Task:
    if item_files and not task_class.accepts_item_files:
        raise UserError(f"The task {task_class.name} does not accept --items; remove --items {item_files[0]}")
    if target and not task_class.accepts_target:
        raise UserError(f"The task {task_class.name} does not accept --target; remove --target {target}")
    return task_class(target=target, item_files=item_files, graph_files=graph_files)


def _expand_challenge_directory(data_path: Path, item_files: Sequence[Path]) -> tuple[Path, Sequence[Path]]:
    """Return the event file and item files if `data_path` is a challenge directory, or else the arguments."""
    if not (data_path / CHALLENGE_EVENT_FILE).is_file():
        return data_path, item_files
    challenge_item_files = [data_path / name for name in CHALLENGE_ITEM_FILES if (data_path / name).is_file()]
    return data_path / CHALLENGE_EVENT_FILE, [*challenge_item_files, *item_files]
