"""Retrains the `category` model: fits a logit adapter for the active model's base on all labels so far."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from statistics import mode

from sqlalchemy import Connection

from content_models.model_directory import ModelDirectory
from content_models.text.category.logit_adapter import ADAPTER_METHOD, get_base_model
from content_models.training.options import TrainingOptions
from understanding.components.category.stage import Categorise
from understanding.item import Item
from understanding.learning.classification import to_label_path
from understanding.learning.gate import ModelComparison
from understanding.learning.noisy_labels import LabelSets, compare_on_noisy_labels
from understanding.learning.retraining.adapter_base import get_adapter_base
from understanding.learning.retraining.category_adapter import BATCH_SIZE, fit_category_adapter
from understanding.learning.retraining.correction_run import CorrectionRun
from understanding.learning.retraining.labels import TrainingProfiles, is_held_out
from understanding.learning.tasks.category import CategoryTask
from understanding.pipeline.assembly import parse_stored_output
from understanding.pipeline.plan import Plan, get_upstream_stages
from understanding.pipeline.stage import Job
from understanding.pipeline.task import FitResult, create_item
from understanding.profile import Category, Profile
from understanding.store import items, results
from understanding.store.model_history import LabelChange
from understanding.taxonomy.classes import TaxonomyClass
from understanding.taxonomy.label_schema import LabelSchema

type LabelledJob = tuple[Job, TaxonomyClass]

MIN_CORRECTED_ITEMS = 20
GENERATED_LABEL_WEIGHT = 0.5
"""The weight of a generated label in the loss. That of a correction is 1."""
MIN_AGREEMENT = 0.95
MIN_CONFIDENT_SCORE = 0.9
"""Agreement is measured on the predictions of the active model that have at least this score."""
MAX_COMPARED_ITEMS = 1000
"""The candidate's changes are counted on this many uncorrected items."""


class CategoryRun(CorrectionRun):
    """Fits a logit adapter. The rows in the setting `held_out_categories` are added to the held-out corrections."""

    def __init__(self, plan: Plan, training_profiles: TrainingProfiles) -> None:
        self.options = TrainingOptions(ADAPTER_METHOD)
        self.active_version = plan.setup.models["category"]
        self._base_model = get_adapter_base(self.active_version.directory)
        self._plan = plan
        self._label_schema = LabelSchema(plan.setup)

        with plan.workspace.begin_read() as db:
            corrected_rows = self._load_rows(db, training_profiles.corrected)
            generated_rows = self._load_rows(db, training_profiles.model_labelled)
            unlabelled_jobs = _load_jobs(db, plan, [profile.id for profile in training_profiles.unlabelled])
        file_rows = self._read_held_out_file()
        self._training_rows, held_out_rows = _split_rows(corrected_rows)
        self._held_out_rows = [*held_out_rows, *file_rows]
        self._anchor_jobs = [job for job in unlabelled_jobs if not is_held_out(job.item.id)]
        self._agreement_jobs = [job for job in unlabelled_jobs if is_held_out(job.item.id)]
        # The candidate is trained to keep the anchors' classes, so the held-out items come first.
        self._compared_jobs = [*self._agreement_jobs, *self._anchor_jobs][:MAX_COMPARED_ITEMS]
        self._stored_categories = {profile.id: profile.category for profile in training_profiles.unlabelled}
        self.held_out_row_count = len(self._held_out_rows)
        trusted_row_count = len(corrected_rows) + len(file_rows)
        self._has_enough_corrections = bool(self._held_out_rows) and trusted_row_count >= MIN_CORRECTED_ITEMS

        generated_training_rows, self._noisy_rows = _split_rows(generated_rows)
        self._noisy_labels = [{label.path} for _, label in self._noisy_rows]
        self._active_noisy_predictions = self._predict_noisy_rows(self.active_version.directory)
        self._generated_rows = []
        if generated_rows and self._accept_generated_labels(self._noisy_labels, self._active_noisy_predictions):
            self._generated_rows = generated_training_rows
        self.generated_row_count = len(self._generated_rows)
        self._require_labels(len(corrected_rows), MIN_CORRECTED_ITEMS, has_held_out_rows=bool(self._held_out_rows))

    def fit_models(self, output_directory: Path) -> list[FitResult]:
        model = fit_category_adapter(
            self._base_model,
            self._plan.workspace.settings.taxonomy,
            self._label_schema,
            [*self._training_rows, *self._generated_rows],
            [1.0] * len(self._training_rows) + [GENERATED_LABEL_WEIGHT] * len(self._generated_rows),
            self._anchor_jobs,
            output_directory,
        )
        return [FitResult(model, len(self._training_rows))]

    def list_training_items(self) -> list[Item]:
        return [create_item(title=job.item.title, body=job.item.body) for job, _ in self._training_rows]

    def compare_with_active(self, candidate: ModelDirectory) -> ModelComparison:
        """Compare the models' accuracy, and their first levels on unlabelled items.

        Agreement ignores any first level that the active model predicted wrongly for a row that an editor labelled,
        because the candidate is expected to move items out of it. A generated label has no such effect. If an upgrade
        has replaced the active model's starter, agreement is with the new starter, whose predictions should differ.
        """
        labels = [label for _, label in self._held_out_rows]
        jobs = [*(job for job, _ in self._held_out_rows), *self._agreement_jobs]
        active_categories = self._predict_categories(self.active_version.directory, jobs)
        candidate_categories = self._predict_categories(candidate, jobs)
        reference_categories = active_categories
        if self._base_model.digest != get_base_model(self.active_version.directory).digest:
            reference_categories = self._predict_categories(self._base_model, jobs)
        corrected_first_levels = {
            prediction.path[0]
            for label, prediction in zip(labels, reference_categories, strict=False)
            if label and prediction and prediction.path[0] != label.path[0]
        }
        unlabelled_pairs = zip(reference_categories[len(labels) :], candidate_categories[len(labels) :], strict=True)
        agreements = [
            candidate_category is not None and candidate_category.path[0] == reference_category.path[0]
            for reference_category, candidate_category in unlabelled_pairs
            if reference_category
            and reference_category.score >= MIN_CONFIDENT_SCORE
            and reference_category.path[0] not in corrected_first_levels
        ]
        noisy_comparison = None
        if self._generated_rows:
            noisy_comparison = compare_on_noisy_labels(
                self._noisy_labels, self._active_noisy_predictions, self._predict_noisy_rows(candidate)
            )
        return ModelComparison(
            "accuracy",
            candidate_score=_compute_accuracy(labels, candidate_categories[: len(labels)]),
            active_score=_compute_accuracy(labels, active_categories[: len(labels)]) if labels else None,
            agreement=sum(agreements) / len(agreements) if agreements else 1.0,
            min_agreement=MIN_AGREEMENT,
            noisy_comparison=noisy_comparison,
            has_enough_corrections=self._has_enough_corrections,
            ungated_baseline_score=self._score_majority_class(labels),
            compared_item_count=len(self._compared_jobs),
            label_changes=self._list_changes(candidate, candidate_categories[len(labels) :]),
        )

    def _score_majority_class(self, labels: Sequence[TaxonomyClass | None]) -> float | None:
        """Return the accuracy on `labels` of always answering the most frequent class of the training rows."""
        if not (labels and self._training_rows):
            return None
        majority_path = mode(label.path for _, label in self._training_rows)
        return sum(majority_path[: len(label.path)] == label.path for label in labels if label) / len(labels)

    def _list_changes(self, candidate: ModelDirectory, held_out_categories: list[Category | None]) -> list[LabelChange]:
        """Return the compared items whose stored class `candidate` changes. It has predicted the held-out ones."""
        remaining_jobs = self._compared_jobs[len(held_out_categories) :]
        categories = held_out_categories + self._predict_categories(candidate, remaining_jobs)
        label_changes = []
        for job, category in zip(self._compared_jobs, categories, strict=False):
            stored_category = self._stored_categories[job.item.id]
            # A mapped class has no margin, and keeps its first level under any model.
            is_predicted = stored_category and stored_category.margin is not None
            if category and stored_category and is_predicted and category.path != stored_category.path:
                label_changes.append(
                    LabelChange(job.item.id, ["/".join(stored_category.path)], ["/".join(category.path)])
                )
        return label_changes

    def _load_rows(self, db: Connection, profiles: Sequence[Profile]) -> list[LabelledJob]:
        classes_by_id = self._resolve_classes(profiles)
        return [(job, classes_by_id[job.item.id]) for job in _load_jobs(db, self._plan, list(classes_by_id))]

    def _resolve_classes(self, profiles: Sequence[Profile]) -> dict[str, TaxonomyClass]:
        """Return the class of each of `profiles` whose category is still in the taxonomy, by item id."""
        classes_by_id = {}
        for profile in profiles:
            category = profile.category
            if category and (label := self._label_schema.find_class_by_id_or_path(category.id, category.path)):
                classes_by_id[profile.id] = label
        return classes_by_id

    def _read_held_out_file(self) -> list[tuple[Job, TaxonomyClass | None]]:
        path = self._plan.workspace.settings.held_out_categories
        examples = CategoryTask().read_dataset(path) if path else []
        return [
            (Job(example.item, ()), self._label_schema.find_class_by_label(to_label_path(example.label)))
            for example in examples
        ]

    def _predict_noisy_rows(self, model: ModelDirectory) -> LabelSets:
        """Return the class that `model` gives each held-out model-labelled row, at the depth of that row's label."""
        if not self._noisy_rows:
            return []
        categories = self._predict_categories(model, [job for job, _ in self._noisy_rows])
        return [
            {tuple(category.path[: len(label.path)])} if category else set()
            for (_, label), category in zip(self._noisy_rows, categories, strict=True)
        ]

    def _predict_categories(self, model: ModelDirectory, jobs: Sequence[Job]) -> list[Category | None]:
        """Return the categories that the pipeline gives `jobs` with `model`."""
        setup = self._plan.setup
        version = self.active_version._replace(directory=model)
        stage = Categorise(replace(setup, models={**setup.models, "category": version}))
        stage.load()
        categories = []
        for batch in batched(jobs, BATCH_SIZE, strict=False):
            for output in stage.run([replace(job, shared={}) for job in batch]):
                categories.append(output.category and stage.label_schema.resolve_category(output.category))
        return categories


def _split_rows(rows: Sequence[LabelledJob]) -> tuple[list[LabelledJob], list[LabelledJob]]:
    """Return the training rows and the held-out rows."""
    training_rows = [(job, label) for job, label in rows if not is_held_out(job.item.id)]
    held_out_rows = [(job, label) for job, label in rows if is_held_out(job.item.id)]
    return training_rows, held_out_rows


def _compute_accuracy(labels: Sequence[TaxonomyClass | None], predictions: Sequence[Category | None]) -> float:
    correct_count = sum(
        tuple(prediction.path[: len(label.path)]) == label.path
        for label, prediction in zip(labels, predictions, strict=True)
        if label and prediction
    )
    return correct_count / max(1, len(labels))


def _load_jobs(db: Connection, plan: Plan, item_ids: Sequence[str]) -> list[Job]:
    """Return jobs that have the stored outputs that `Categorise` reads.

    Each item's `source` is removed, so that a source's category mapping cannot override the model.
    """
    results_by_id = results.load_results(db, item_ids)
    items_by_id = items.load_items(db, item_ids)
    jobs = []
    for item_id in item_ids:
        job = Job(items_by_id[item_id].model_copy(update={"source": None}), ())
        for stage_class in get_upstream_stages(Categorise):
            output = parse_stored_output(plan.stages[stage_class.name], results_by_id[item_id].get(stage_class.name))
            if output is not None:
                job.outputs[stage_class.name] = output
        jobs.append(job)
    return jobs
