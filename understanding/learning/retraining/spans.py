"""Retrains the `tags` or `entities` head on labelled items, and on the active model's output for other items."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path

from content_models.model_directory import ModelDirectory
from content_models.training.options import TrainingOptions
from understanding.errors import InsufficientDataError, UserError
from understanding.learning.gate import ModelComparison
from understanding.learning.item_task import Examples, ItemTask
from understanding.learning.noisy_labels import LabelSets, compare_on_noisy_labels
from understanding.learning.retraining.correction_run import CorrectionRun
from understanding.learning.retraining.labels import (
    TrainingProfiles,
    exclude_similar_profiles,
    is_held_out,
    to_training_rows,
)
from understanding.learning.tasks.entities import EntitiesTask
from understanding.learning.tasks.tags import TagsTask
from understanding.pipeline.plan import Plan
from understanding.pipeline.task import Example, FitResult, create_item
from understanding.profile import LabelTask, Profile
from understanding.store.model_history import LabelChange

MIN_CORRECTED_ITEMS = 50
CORRECTION_REPEAT_COUNT = 3
GENERATED_REPEAT_COUNT = 2
"""How many times each corrected row, and each model-labelled row, occurs in the training set."""
MAX_CHARACTERS = 600_000
"""The limit on the text in each set of examples, which bounds memory use."""
MIN_AGREEMENT = 0.8
MAX_COMPARED_ITEMS = 200
"""The candidate's changes are counted on this many uncorrected items."""
COMPARED_TAG_COUNT = 5


class SpanRun(CorrectionRun):
    """Fits a new head for `task_name`, which is `tags` or `entities`."""

    def __init__(self, plan: Plan, task_name: LabelTask, training_profiles: TrainingProfiles) -> None:
        self.options = TrainingOptions("head")
        self.active_version = plan.setup.models[task_name]
        self._task_name = task_name
        self._task: ItemTask = TagsTask() if task_name == "tags" else EntitiesTask()
        self._metric = "f1@10" if task_name == "tags" else "f1"

        corrected_profiles = training_profiles.corrected
        corrected_examples = list(self._read_examples(corrected_profiles, held_out=False))
        self._held_out_examples = list(self._read_examples(corrected_profiles, held_out=True))
        self._corrected_row_count = len(corrected_examples)
        self.held_out_row_count = len(self._held_out_examples)
        scorable_examples = self._task.prepare_evaluation_examples(
            self._held_out_examples, self.active_version.directory
        )
        self._has_scorable_corrections = bool(scorable_examples)
        self._has_enough_corrections = bool(scorable_examples) and len(corrected_profiles) >= MIN_CORRECTED_ITEMS

        labelled_profiles = training_profiles.model_labelled
        self._noisy_examples = list(self._read_examples(labelled_profiles, held_out=True))
        self._noisy_labels = [set(example.label) for example in self._noisy_examples]
        self._active_noisy_predictions = self._predict_noisy_examples(self.active_version.directory)
        generated_examples = []
        if labelled_profiles and self._accept_generated_labels(self._noisy_labels, self._active_noisy_predictions):
            generated_examples = list(self._read_examples(labelled_profiles, held_out=False))
        self.generated_row_count = len(generated_examples)
        self._require_labels(len(corrected_profiles), MIN_CORRECTED_ITEMS, has_held_out_rows=bool(scorable_examples))

        with plan.workspace.begin_read() as db:
            dissimilar_profiles = exclude_similar_profiles(db, training_profiles.unlabelled, corrected_profiles)
        # The candidate is trained to keep the others' labels, so the held-out items come first.
        unlabelled_profiles = sorted(training_profiles.unlabelled, key=lambda profile: not is_held_out(profile.id))
        self._compared_profiles = unlabelled_profiles[:MAX_COMPARED_ITEMS]
        self._agreement_examples = list(self._read_examples(dissimilar_profiles, held_out=True))
        self._training_examples = corrected_examples * CORRECTION_REPEAT_COUNT
        self._training_examples += generated_examples * GENERATED_REPEAT_COUNT
        self._training_examples += self._read_examples(dissimilar_profiles, held_out=False)
        random.Random(self.options.seed).shuffle(self._training_examples)
        try:
            self._task.validate_examples(self._training_examples, self.options.method)
        except UserError as error:
            raise InsufficientDataError(str(error)) from None

    def fit_models(self, output_directory: Path) -> list[FitResult]:
        model = self._task.fit_model(self._training_examples, [], self.options, output_directory)
        return [FitResult(model, self._corrected_row_count)]

    def compare_with_active(self, candidate: ModelDirectory) -> ModelComparison:
        """Compare the models. Agreement is the ratio of their scores on the stored labels of uncorrected items."""
        active_model = self.active_version.directory
        active_agreement = self._compute_score(active_model, self._agreement_examples)
        candidate_agreement = self._compute_score(candidate, self._agreement_examples)
        active_score = None
        if self._has_scorable_corrections:
            active_score = self._compute_score(active_model, self._held_out_examples)
        noisy_comparison = None
        if self.generated_row_count:
            noisy_comparison = compare_on_noisy_labels(
                self._noisy_labels, self._active_noisy_predictions, self._predict_noisy_examples(candidate)
            )
        return ModelComparison(
            self._metric,
            candidate_score=self._compute_score(candidate, self._held_out_examples),
            active_score=active_score,
            agreement=min(1, candidate_agreement / active_agreement) if active_agreement else 1,
            min_agreement=MIN_AGREEMENT,
            noisy_comparison=noisy_comparison,
            has_enough_corrections=self._has_enough_corrections,
            compared_item_count=len(self._compared_profiles),
            label_changes=self._list_changes(candidate),
        )

    def _list_changes(self, candidate: ModelDirectory) -> list[LabelChange]:
        old_labels = self._predict_compared_labels(self.active_version.directory)
        return [
            LabelChange(item_id, sorted(old_labels[item_id] - labels), sorted(labels - old_labels[item_id]))
            for item_id, labels in self._predict_compared_labels(candidate).items()
            if labels != old_labels[item_id]
        ]

    def _predict_compared_labels(self, model: ModelDirectory) -> dict[str, set[str]]:
        """Return the best tags, or the entities with their types, that `model` gives each compared item, by id."""
        rows = [row for profile in self._compared_profiles for row in to_training_rows(profile, self._task_name)]
        predictions = self._task.predict_items(model, [create_item(**self._task.read_item(row, row)) for row in rows])
        labels_by_id: dict[str, set[str]] = {profile.id: set() for profile in self._compared_profiles}
        for row, prediction in zip(rows, predictions, strict=True):
            if self._task_name == "tags":
                labels = prediction["tags"][:COMPARED_TAG_COUNT]
            else:
                labels = [
                    f"{row['text'][span['start'] : span['end']]} ({span['type']})" for span in prediction["entities"]
                ]
            labels_by_id[row["id"]].update(labels)
        return labels_by_id

    def _predict_noisy_examples(self, model: ModelDirectory) -> LabelSets:
        """Return the tags or spans that `model` gives each held-out model-labelled row, in the form of its label."""
        noisy_items = [example.item for example in self._noisy_examples]
        predictions = self._task.predict_items(model, noisy_items)
        return [
            set(self._task.read_label(prediction[self._task.label_column], item))
            for item, prediction in zip(noisy_items, predictions, strict=True)
        ]

    def _compute_score(self, model: ModelDirectory, examples: Examples) -> float:
        return self._task.evaluate_dataset(model, examples).metrics.get(self._metric, 0)

    def _read_examples(self, profiles: Sequence[Profile], *, held_out: bool) -> Iterator[Example]:
        """Yield examples from the `profiles` on one side of the split, until their text exceeds `MAX_CHARACTERS`."""
        character_count = 0
        for profile in profiles:
            if is_held_out(profile.id) != held_out:
                continue
            for row in to_training_rows(profile, self._task_name):
                item = create_item(**self._task.read_item(row, row))
                yield Example(item, self._task.read_label(row[self._task.label_column], item))
                character_count += len(item.title) + len(item.body)
                if character_count > MAX_CHARACTERS:
                    return
