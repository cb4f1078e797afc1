"""Runs pipeline stages outside the queue and the store, so that training scores a model as it is served."""

from collections.abc import Iterator, Sequence

from content_models.model_directory import ModelDirectory
from understanding.item import Item
from understanding.learning.workspace_data import load_promoted_class_ids
from understanding.pipeline.runner import BATCH_CHARACTERS
from understanding.pipeline.stage import Job, Setup, Stage
from understanding.pipeline.task_registry import list_task_names
from understanding.settings import load_settings
from understanding.store.media import MediaStore
from understanding.store.models import STARTER_VERSION, ModelVersion, get_starter_model


def create_setup(*models: ModelDirectory) -> Setup:
    """Return a `Setup` in which `models` are active for their tasks, and the starters for all other tasks."""
    settings = load_settings()
    models_by_task = {task: get_starter_model(task) for task in list_task_names()}
    models_by_task |= {model.config["task"]: model for model in models}
    versions = {task: ModelVersion(task, STARTER_VERSION, model, active=True) for task, model in models_by_task.items()}
    class_ids = load_promoted_class_ids() if settings.taxonomy else {}
    return Setup(settings, MediaStore(str(settings.home / "media")), versions, {}, class_ids)


def load_stages(stage_classes: Sequence[type[Stage]], setup: Setup) -> list[Stage]:
    """Instantiate and load `stage_classes`, omitting the stages that are off."""
    all_stages = [stage_class(setup) for stage_class in stage_classes]
    stages = [stage for stage in all_stages if not stage.off()]
    for stage in stages:
        stage.load()
    return stages


def run_batch(stages: Sequence[Stage], jobs: list[Job]) -> list[Job]:
    """Add the outputs of `stages` to `jobs`, and return `jobs`."""
    for stage in stages:
        for job, output in zip(jobs, stage.run(jobs), strict=True):
            job.outputs[stage.name] = output
    return jobs


def run_stages(stage_classes: Sequence[type[Stage]], setup: Setup, items: Sequence[Item]) -> Iterator[list[Job]]:
    """Run text stages on `items`, and yield the finished jobs in order, in batches of about `BATCH_CHARACTERS`."""
    if not items:
        return
    stages = load_stages(stage_classes, setup)
    jobs = []
    character_count = 0
    for item in items:
        jobs.append(Job(item, stages))
        character_count += len(item.title) + len(item.body) + sum(map(len, item.comments))
        if character_count >= BATCH_CHARACTERS:
            yield run_batch(stages, jobs)
            jobs = []
            character_count = 0
    if jobs:
        yield run_batch(stages, jobs)
