"""Distils trained teacher models into one small encoder with a head for each (Hinton et al., 2015)."""

import logging
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.model_names import SHARED_ENCODER
from content_models.text.category.logit_adapter import get_base_model
from content_models.text.classifier.model import TextClassifier
from content_models.text.classifier.objectives import ClassificationExample, VectorClassifierObjective
from content_models.text.encoder.config import EncoderConfig
from content_models.text.entities.training import AnnotatedSentence, build_entity_objective
from content_models.text.keyphrases.objective import KeyphraseExample, KeyphraseObjective
from content_models.text.objectives import TrainingObjective, train_heads
from content_models.training.options import TrainingOptions, compute_epoch_count
from understanding.components.entities.stage import Entities
from understanding.components.tags.stage import Tags, get_entity_spans
from understanding.errors import UserError
from understanding.item import Item
from understanding.learning.classification import copy_class_config
from understanding.learning.holdout import split_by_content
from understanding.learning.inference import create_setup, run_stages
from understanding.learning.item_task import ItemTask
from understanding.learning.lifecycle import ModelReport, TrainingRun, run_lifecycle
from understanding.learning.tasks.category import CategoryTask
from understanding.learning.tasks.entities import EntitiesTask
from understanding.learning.tasks.tags import TagsTask, build_keyphrase_examples
from understanding.learning.training import resolve_encoder_name
from understanding.learning.workspace_data import load_recent_items, load_trained_models
from understanding.pipeline.stage import Job
from understanding.pipeline.task import Example, FitResult, Metrics, Split, create_item
from understanding.pipeline.task_registry import list_task_names
from understanding.store.models import get_starter_model, open_model_directory
from understanding.store.workspace import open_workspace_or_empty
from understanding.text.parts import encode_text_parts, get_text_parts, to_weighted_document

log = logging.getLogger(__name__)

MIN_TEXT_COUNT = 20
MAX_STORED_TEXT_COUNT = 50_000
MAX_HELD_OUT_COUNT = 200
MAX_BODY_LENGTH = 1500
"""A longer body is truncated: for the same training time, more texts help more than longer ones."""
SOFTMAX_TEMPERATURE = 2.0
"""Softens the category teacher's probabilities."""
TARGET_SAMPLE_COUNT = 30_000
"""The number of examples to process over all epochs."""
MIN_EPOCHS = 2
MAX_EPOCHS = 20
BATCH_SIZE = 24
HEAD_LEARNING_RATE = 2e-3
ENCODER_LEARNING_RATE = 1.5e-3

type ObjectiveBuilder = Callable[[ModelDirectory, Sequence[Item], EncoderConfig], TrainingObjective]


def _build_category_objective(
    teacher: ModelDirectory, items: Sequence[Item], encoder_config: EncoderConfig
) -> TrainingObjective:
    classifier = TextClassifier(teacher)
    examples = []
    for jobs in run_stages([], create_setup(), items):
        documents = [to_weighted_document(parts) for parts in encode_text_parts(jobs, teacher.encoder)]
        class_weights = np.exp(classifier.predict_log_probabilities(documents) / SOFTMAX_TEMPERATURE).astype(np.float32)
        soft_targets = class_weights / class_weights.sum(axis=1, keepdims=True)
        for document, soft_target in zip(documents, soft_targets, strict=True):
            texts = [(passage.text, weight) for passage, weight in document]
            examples.append(ClassificationExample(texts, soft_target))
    config = copy_class_config(teacher)
    config |= {"method": "bert", "temperature": 1 / SOFTMAX_TEMPERATURE}
    return VectorClassifierObjective(examples, [], encoder_config, config)


def _build_entities_objective(
    teacher: ModelDirectory, items: Sequence[Item], encoder_config: EncoderConfig
) -> TrainingObjective:
    sentences = [
        AnnotatedSentence(part.normalised.text, get_entity_spans(job, part))
        for job in chain.from_iterable(run_stages([Entities], create_setup(teacher), items))
        for part in get_text_parts(job)
    ]
    objective = build_entity_objective(sentences, [], encoder_config)
    if not objective.config["types"]:
        raise UserError(f"--teacher {teacher.path} finds no entity in the texts; pass other texts with --data")
    return objective


def _build_tags_objective(
    teacher: ModelDirectory, items: Sequence[Item], encoder_config: EncoderConfig
) -> TrainingObjective:
    def generate_examples() -> Iterator[KeyphraseExample]:
        for jobs in run_stages([Entities, Tags], create_setup(teacher), items):
            tag_scores = [{tag.name.lower(): tag.score for tag in job[Tags].tags} for job in jobs]
            yield from build_keyphrase_examples(jobs, tag_scores, encoder_config)

    starter = get_starter_model("tags")
    return KeyphraseObjective(generate_examples(), [], encoder_config, starter.config["frequency"], starter)


OBJECTIVE_BUILDERS: dict[str, ObjectiveBuilder] = {
    "category": _build_category_objective,
    "entities": _build_entities_objective,
    "tags": _build_tags_objective,
}
TASK_CLASSES: dict[str, type[ItemTask]] = {"category": CategoryTask, "entities": EntitiesTask, "tags": TagsTask}


def distil_models(
    output_directory: Path,
    teacher_paths: Sequence[Path] = (),
    data_paths: Sequence[Path] = (),
    *,
    encoder: str | None = None,
    epochs: int | None = None,
    seed: int = 0,
) -> Metrics:
    """Train a student, and return each head's agreement with its teacher on held-out texts.

    `teacher_paths` defaults to the active trained models, and `data_paths` to the store's items. The same call resumes
    an interrupted run.
    """
    teachers = _open_teachers(teacher_paths)
    if len(data_paths) > 1 and len(data_paths) != len(teachers):
        raise UserError(
            f"There are {len(teachers)} teachers and {len(data_paths)} --data files; pass one file, or one per teacher"
        )
    splits = [_read_texts(path, seed) for path in data_paths] or [_read_texts(None, seed)]
    if len(splits) == 1:
        splits *= len(teachers)
    encoder_name = resolve_encoder_name(encoder) or SHARED_ENCODER
    outcomes = run_lifecycle(_DistillationRun(teachers, splits, encoder_name, epochs, seed), output_directory)
    main_metrics = {}
    for task_name, outcome in zip(teachers, outcomes, strict=True):
        if metric := next(iter(outcome.metrics), None):
            main_metrics[f"{task_name} {metric}"] = outcome.metrics[metric]
    return main_metrics


class _DistillationRun(TrainingRun):
    """Fits one head for each of `teachers`, which are keyed by task name, on that teacher's entry in `splits`."""

    row_description = "texts"

    def __init__(
        self,
        teachers: dict[str, ModelDirectory],
        splits: Sequence[Split[list[Item]]],
        encoder_name: str,
        epochs: int | None,
        seed: int,
    ) -> None:
        self.options = TrainingOptions("student", encoder_name, epochs=epochs, seed=seed)
        self.input_key = [
            [teacher.digest for teacher in teachers.values()],
            [[(item.title, item.body) for item in split.training] for split in splits],
        ]
        self._teachers = teachers
        self._splits = dict(zip(teachers, splits, strict=True))
        self._encoder_config = EncoderConfig(encoder_name, True)

    def fit_models(self, output_directory: Path) -> list[FitResult]:
        objectives = []
        for task_name, teacher in self._teachers.items():
            log.info("Labelling the texts with the %s teacher", task_name)
            build_objective = OBJECTIVE_BUILDERS[task_name]
            objectives.append(build_objective(teacher, self._splits[task_name].training, self._encoder_config))
        example_count = max(len(objective.examples) for objective in objectives)
        epoch_count = compute_epoch_count(example_count, TARGET_SAMPLE_COUNT, MIN_EPOCHS, MAX_EPOCHS)
        schedule = self.options.build_schedule(
            epoch_count, BATCH_SIZE, HEAD_LEARNING_RATE, encoder_learning_rate=ENCODER_LEARNING_RATE
        )
        heads = train_heads(objectives, self._encoder_config, schedule, output_directory)
        return [FitResult(head, len(split.training)) for head, split in zip(heads, self._splits.values(), strict=True)]

    def evaluate_model(self, fit_result: FitResult) -> ModelReport:
        """Score a head, with its teacher's predictions as the labels."""
        task = TASK_CLASSES[fit_result.model.config["task"]]()
        teacher = self._teachers[task.name]
        items = self._splits[task.name].held_out or []
        if task.name == "entities":  # the offsets of a label refer to one text
            items = [create_item(body=f"{item.title}\n{item.body}".strip()) for item in items]
        examples = [
            Example(item, task.read_label(prediction[task.label_column], item))
            for item, prediction in zip(items, task.predict_items(teacher, items), strict=True)
        ]
        return ModelReport(
            task.evaluate_dataset(fit_result.model, examples),
            "its teacher's predictions for held-out texts",
            extra_card_rows={"Teacher": f"{teacher.config['method']} model {teacher.digest}"},
        )


def _open_teachers(paths: Sequence[Path]) -> dict[str, ModelDirectory]:
    """Return the teachers by task name. A logit adapter is replaced by its base, since retraining refits it."""
    if paths:
        base_models = [get_base_model(open_model_directory(path, list_task_names())) for path in paths]
    else:
        trained_models = load_trained_models(open_workspace_or_empty())
        active_models = [get_base_model(model) for task, model in trained_models.items() if task in OBJECTIVE_BUILDERS]
        base_models = [model for model in active_models if not model.is_starter]
    if not base_models:
        raise UserError("No trained model is active, and the starters already share one encoder; pass --teacher")
    teachers = {}
    for model in base_models:
        task_name = model.config["task"]
        if task_name not in OBJECTIVE_BUILDERS or task_name in teachers or model.is_starter:
            task_names = ", ".join(OBJECTIVE_BUILDERS)
            raise UserError(
                f"{model.path} cannot be a teacher: pass at most one trained model for each of {task_names}"
            )
        teachers[task_name] = model
    return teachers


def _read_texts(path: Path | None, seed: int) -> Split[list[Item]]:
    """Shuffle and split the items that have text, from `path` or else from the store."""
    source_items = (
        TagsTask().read_items(path) if path else load_recent_items(open_workspace_or_empty(), MAX_STORED_TEXT_COUNT)
    )
    truncated_items = (create_item(title=item.title, body=item.body[:MAX_BODY_LENGTH]) for item in source_items)
    items = [item for item in truncated_items if get_text_parts(Job(item, ()))]
    if len(items) < MIN_TEXT_COUNT:
        raise UserError(f"{path or 'The store'} has {len(items)} texts, and a student needs at least {MIN_TEXT_COUNT}")
    shuffled_items = random.Random(seed).sample(items, len(items))
    held_out_count = min(MAX_HELD_OUT_COUNT, len(items) // 10)
    return split_by_content(shuffled_items, shuffled_items, held_out_count)
