"""Defines the commands that train models and select the versions that the pipeline uses."""

import getpass
import json
import logging
import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from understanding.cli.ingest import PARTIAL_FAILURE_EXIT_CODE
from understanding.cli.model_reports import log_recommendation, print_evaluation, print_metrics
from understanding.cli.queries import JsonOption
from understanding.errors import UserError

app = Typer()
models_app = Typer(description="Manage the model versions that the pipeline uses.", no_args_is_help=True)
app.add_typer(models_app, name="models")
log = logging.getLogger(__name__)

ModelArgument = Annotated[str, Argument(description="A model directory, or a version such as category@2.")]
TargetOption = Annotated[
    str | None,
    Option(
        description="For aesthetics, the score column. For probe, columns or ratios (share/view). For clicks, actions."
    ),
]
ItemsOption = Annotated[
    list[Path] | None,
    Option(description="For rating and clicks, a file that describes the items. The default is the store's items."),
]
EpochsOption = Annotated[
    int | None, Option(ge=1, description="The number of epochs. The default depends on the data size.")
]


@app.command()
def train(
    task: Annotated[str, Argument(description="Such as category; `understanding models methods` lists the tasks.")],
    data: Annotated[Path, Option(description="Labelled rows, in any feed format.")],
    out: Annotated[Path, Option(description="The model directory to write.")],
    dev: Annotated[Path | None, Option(description="Labelled rows for early stopping and for the metrics.")] = None,
    model: Annotated[str | None, Option(description="The method; `understanding models methods` lists them.")] = None,
    target: TargetOption = None,
    items: ItemsOption = None,
    graph: Annotated[
        list[Path] | None,
        Option(description="Triples, or links from items to nodes. The default is the store's graph."),
    ] = None,
    encoder: Annotated[
        str | None, Option(description="A BERT-like encoder or a timm backbone: a hub name or a path.")
    ] = None,
    epochs: EpochsOption = None,
    seed: int = 0,
) -> None:
    """Train a model on your labels. The same command resumes an interrupted run."""
    from content_models.model_directory import ModelDirectory
    from understanding.learning import training
    from understanding.learning.training_record import load_training_record

    metrics = training.train(
        task,
        data,
        out,
        dev=dev,
        method=model,
        target=target,
        items=items or (),
        graph=graph or (),
        encoder=encoder,
        epochs=epochs,
        seed=seed,
    )
    record = load_training_record(ModelDirectory(out))
    comparison = record.comparison if record else None
    if metrics:
        print_metrics(metrics, comparison)
    log_recommendation(comparison, str(out))


@app.command()
def distil(
    out: Annotated[Path, Option(description="The directory to write: one encoder, and a head for each teacher.")],
    teacher: Annotated[
        list[Path] | None, Option(description="A model directory. The default is the active trained models.")
    ] = None,
    data: Annotated[
        list[Path] | None,
        Option(description="Unlabelled texts: one file, or one for each teacher. The default is the store's items."),
    ] = None,
    encoder: Annotated[str | None, Option(description="The student's encoder: a hub name or a path.")] = None,
    epochs: EpochsOption = None,
    seed: int = 0,
) -> None:
    """Distil your category, entity and tag models into one small student, so that they share one encoder pass."""
    from understanding.learning.distillation import distil_models

    metrics = distil_models(out, teacher or (), data or (), encoder=encoder, epochs=epochs, seed=seed)
    if metrics:
        print_metrics(metrics)
    log.info("These scores are agreement with the teachers. Before you promote the student, evaluate each head:")
    log.info("understanding evaluate %s FILE", out / "TASK")


@app.command()
def propose(
    least: Annotated[int, Option(ge=1, description="The minimum number of items that mention a name.")] = 3,
) -> None:
    """Print, as CSV, the frequent entities that are not in your lexicon. Review the rows, and add them to it."""
    from understanding.learning.proposals import EntityProposal, propose_entities
    from understanding.services.export.formats import write_csv
    from understanding.store.workspace import Workspace

    write_csv(EntityProposal._fields, propose_entities(Workspace(create=False), least), sys.stdout.buffer)


@app.command()
def predict(model: ModelArgument, file: Path, items: ItemsOption = None) -> None:
    """Print one JSON line for each row of a file, in order."""
    from understanding.learning import training

    has_failed_rows = False
    for prediction in training.predict(model, file, items=items or ()):
        print(json.dumps(prediction, ensure_ascii=False))
        if "error" in prediction:
            has_failed_rows = True
            log.error("%s", prediction["error"])
    if has_failed_rows:
        raise Exit(PARTIAL_FAILURE_EXIT_CODE)


@app.command()
def evaluate(
    model: ModelArgument,
    file: Path,
    target: TargetOption = None,
    items: ItemsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a model on labelled rows, by class, and beside the active model and a baseline."""
    from pydantic_core import to_json

    from understanding.learning import training
    from understanding.learning.workspace_data import is_version_name

    report = training.compare(model, file, target=target, items=items or ())
    if as_json:
        details = {"classes": report.classes, "confusions": report.confusions, "comparison": report.comparison}
        print(to_json({**report.metrics, **details}, inf_nan_mode="null").decode())
    else:
        print_evaluation(report)
    log_recommendation(report.comparison, model, is_version=is_version_name(model))


@models_app.command("show")
def show_version(
    name: Annotated[str, Argument(description="Such as category@2. A task name alone means its active version.")],
    as_json: JsonOption = False,
) -> None:
    """Print the card of a version: its data's hash, date, release, parameters and scores."""
    from content_models.model_directory import CARD_FILE
    from understanding.cli.terminal import strip_control_characters
    from understanding.learning.training_record import load_training_record
    from understanding.learning.workspace_data import load_named_version

    version = load_named_version(name)
    record = load_training_record(version.directory)
    card_path = version.directory.path / CARD_FILE
    if as_json:
        summary = {"name": str(version), "digest": version.directory.digest, "active": version.active}
        print(json.dumps(summary | (record.model_dump(mode="json") if record else {}), ensure_ascii=False))
    elif card_path.exists():
        print(strip_control_characters(card_path.read_text(encoding="utf-8"), keep_newlines=True), end="")
    else:
        raise UserError(f"{version} has no model card")


@models_app.command("list")
def list_versions(as_json: JsonOption = False) -> None:
    """List every version of every task."""
    from understanding.cli.terminal import print_table
    from understanding.pipeline.task_registry import list_task_names
    from understanding.store import models
    from understanding.store.workspace import open_workspace_or_empty

    workspace = open_workspace_or_empty()
    rows = []
    with workspace.begin_read() as db:
        pinned_tasks = models.list_pinned_tasks(db)
        for task in sorted(list_task_names()):
            for version in models.list_versions(db, workspace.settings, task):
                is_placeholder = isinstance(version.directory, models.PlaceholderModel)
                rows.append(
                    {
                        "task": task,
                        "version": version.version,
                        "folder": "" if is_placeholder else str(version.directory.path),
                        "active": version.active,
                        "pinned": version.active and task in pinned_tasks,
                        "name": str(version),
                    }
                )
    if as_json:
        for row in rows:
            print(json.dumps(row, ensure_ascii=False))
    else:
        table_rows = [
            (row["name"], "yes" if row["active"] else "", "yes" if row["pinned"] else "", row["folder"]) for row in rows
        ]
        print_table(["version", "active", "pinned", "folder"], table_rows)


@models_app.command("methods")
def list_methods() -> None:
    """List the methods that each task can be trained with, starting with its default."""
    from understanding.cli.terminal import print_table
    from understanding.pipeline.task_registry import list_task_names, load_task_class

    print_table(["task", "methods"], [(task, ", ".join(load_task_class(task).methods)) for task in list_task_names()])


@models_app.command("add")
def add_model(
    directory: Path,
    promote: Annotated[bool, Option("--promote", description="Activate and pin it immediately.")] = False,
) -> None:
    """Copy a model directory into the workspace, and print its version. A student has one version for each head."""
    from understanding.learning import promotion
    from understanding.store.workspace import Workspace

    for version in promotion.add_models(Workspace(), directory, promote=promote, by=getpass.getuser()):
        print(version)


@models_app.command("promote")
def promote_versions(
    names: Annotated[
        list[str], Argument(description="Such as category@2. A task name alone means its newest version.")
    ],
) -> None:
    """Activate and pin these versions, and queue the stages that they affect for every item."""
    from understanding.learning import promotion
    from understanding.store.workspace import Workspace

    versions_by_task: dict[str, int | None] = {}
    # "category 2" is accepted for "category@2".
    for name in re.sub(r" (?=\d)", "@", " ".join(names)).split():
        task, _, number = name.partition("@")
        if number and not number.isdecimal():
            raise UserError(f"{name!r} is not a version; write a task name and a number, such as category@2")
        versions_by_task[task] = int(number) if number else None
    promotion.promote_versions(Workspace(), versions_by_task, getpass.getuser())


@models_app.command("rollback")
def roll_back_tasks(tasks: list[str]) -> None:
    """Activate the version that each task's active version replaced, and pin it."""
    from understanding.learning import promotion
    from understanding.store.workspace import Workspace

    promotion.roll_back_tasks(Workspace(), *(task.partition("@")[0] for task in tasks), by=getpass.getuser())


@models_app.command("unpin")
def unpin_tasks(tasks: list[str]) -> None:
    """Let retraining replace each task's active version with a better one."""
    from understanding.learning import promotion
    from understanding.store.workspace import Workspace

    promotion.unpin_tasks(Workspace(create=False), *(task.partition("@")[0] for task in tasks))
