"""Checks the labels of training files and of promoted models against the taxonomy and a closed vocabulary."""

from collections.abc import Collection, Iterable

from sqlalchemy import Connection

from content_models.model_directory import ModelDirectory
from understanding.errors import UserError
from understanding.learning.inference import create_setup
from understanding.pipeline.stage import Setup
from understanding.store import key_values, models
from understanding.taxonomy.label_schema import CATEGORY_TASKS, TAG_TASKS, LabelSchema, list_model_labels
from understanding.taxonomy.model_classes import CLASS_IDS_KEY, format_name_list

LABEL_REMEDY = "Add them to that file as rows or aliases, or train on its names or ids"


def validate_training_tags(names: Iterable[str]) -> None:
    """Raise `UserError` if the vocabulary is closed and lacks one of the tags `names`."""
    setup = create_setup()
    if unknown_names := LabelSchema(setup).find_unknown_tags(names):
        raise UserError(f"{setup.settings.vocabulary} lacks the tags {format_name_list(unknown_names)}. {LABEL_REMEDY}")


def validate_model_labels(db: Connection, setup: Setup, tasks: Collection[str]) -> None:
    """Raise `UserError` if a model of `tasks` in `setup` has an unknown label, or a `category_map` is invalid.

    A label is accepted if a formerly active version has it, so that a rollback can always be undone.
    """
    label_schema = LabelSchema(setup)
    for task in tasks:
        unknown_labels = _find_unknown_labels(label_schema, task, setup.models[task].directory)
        if not unknown_labels:
            continue
        served_numbers = models.list_served_numbers(db, task)
        for version in models.list_versions(db, setup.settings, task):
            if version.version in served_numbers:
                unknown_labels -= set(_find_unknown_labels(label_schema, task, version.directory))
        if unknown_labels:
            schema_path = setup.settings.taxonomy if task in CATEGORY_TASKS else setup.settings.vocabulary
            raise UserError(
                f"The {task} model is not promoted: {schema_path} lacks its labels "
                f"{format_name_list(sorted(unknown_labels))}. {LABEL_REMEDY}"
            )
    label_schema.validate_category_maps()


def _find_unknown_labels(label_schema: LabelSchema, task: str, model: ModelDirectory) -> set[str]:
    """Return the labels of `model` that the schema lacks, except classes that were removed after its training."""
    if task in TAG_TASKS:
        return set(label_schema.find_unknown_tags(label[-1] for label in list_model_labels(model)))
    model_classes = label_schema.match_model_classes(model) if task in CATEGORY_TASKS else None
    if not model_classes:
        return set()
    # A model that shares no class with the taxonomy was trained for another one.
    recorded_labels = model.config.get(CLASS_IDS_KEY, {}) if model_classes.trained_ids else {}
    return {label for label in model_classes.removed_labels if label not in recorded_labels}


def record_class_ids(db: Connection, setup: Setup, tasks: Collection[str]) -> None:
    """Store the class id of each label of the category models of `tasks`, so that the label outlives a rename."""
    if not setup.settings.taxonomy:
        return
    label_schema = LabelSchema(setup)
    class_ids = dict(setup.class_ids)
    for task in set(tasks).intersection(CATEGORY_TASKS):
        model = setup.models[task].directory
        for label in list_model_labels(model):
            for path in (label[:1], label):
                if taxonomy_class := label_schema.find_model_class(model, path):
                    class_ids["/".join(path)] = taxonomy_class.id
    key_values.set_value(db, "class ids", class_ids)
