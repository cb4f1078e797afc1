"""Classify an item from its texts, its source's labels and what it shows, by late fusion of their logits."""

import logging
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from content_models.logits import log_softmax
from content_models.text.documents import Document
from content_models.vision.image_text import siglip
from understanding.components.category.projection import ClassProjection, LevelLogits
from understanding.components.category.text_scorer import TextScorer
from understanding.components.corrections import GENERATED_LABEL_SCORE
from understanding.components.frames.stage import Frames
from understanding.components.text_stage import LabelSchemaStage, TextStage
from understanding.components.video_labels.stage import VideoCategory
from understanding.components.visual_evidence import VisualEvidence, get_visual_evidence
from understanding.image.zero_shot import ZeroShotClassifier
from understanding.item import Item
from understanding.pipeline.stage import Job
from understanding.profile import MODEL_LABELLED, Category, Profile, Record
from understanding.store.models import get_starter_model
from understanding.taxonomy.classes import TaxonomyClass, get_taxonomy_version, load_photo_subjects, load_taxonomy
from understanding.taxonomy.files import compute_digest
from understanding.taxonomy.label_schema import CATEGORY_TASKS
from understanding.taxonomy.model_classes import ModelClasses
from understanding.taxonomy.term_moves import TermAssignment, update_term_assignment

log = logging.getLogger(__name__)

FULL_TEXT_WEIGHT = 0.6
"""The total weight of an item's texts at which they count as much as its frames."""
FIRST_LEVEL_SMOOTHING = 0.004
"""Added to the zero-shot probability of every first-level class, so that an unambiguous text outweighs the frames: a
lecture on any subject looks like a person talking."""
LEAF_SMOOTHING = 0.02
"""The same for every leaf class."""
MAX_GALLERY_FACTOR = 1.5
"""Several photos count up to this many times as much as one."""
MIN_LEAF_PROBABILITY = 0.4
"""An untrained second level is omitted if it is less probable than this, given the first level."""
MAX_ALTERNATIVES = 8
"""With the selected class, each has a digit key on the Review page."""


class CategoryOutput(Record):
    """The item's category, or None if it has neither text nor a frame or photo with content."""

    category: Category | None
    alternatives: list[list[str]] = []
    """The labels of the most probable other leaves, best first, which editors are offered."""


class _ModalityPrediction(NamedTuple):
    weight: float
    logits: LevelLogits


def _fuse_predictions(predictions: Sequence[_ModalityPrediction]) -> LevelLogits:
    """Return the weighted sum of the log-probabilities of `predictions`, at both levels."""
    return LevelLogits(
        first_levels=reduce(np.add, [weight * log_softmax(logits.first_levels) for weight, logits in predictions]),
        leaves=reduce(np.add, [weight * log_softmax(logits.leaves) for weight, logits in predictions]),
    )


def _compute_visual_weight(evidence: VisualEvidence, text_prediction: _ModalityPrediction | None) -> float:
    """Return 1 for frames. A cover is often a stock photo, so photos count only as far as the text leaves doubt."""
    if evidence.is_video or not text_prediction:
        return 1.0
    text_probability = float(np.exp(log_softmax(_fuse_predictions([text_prediction]).first_levels).max()))
    gallery_factor = min(MAX_GALLERY_FACTOR, len(evidence.vectors) ** 0.5)
    return evidence.relevance * gallery_factor * (1 - text_probability)


class Categorise(LabelSchemaStage[CategoryOutput]):
    """Assign each item one class of the taxonomy. A source's `category_map` overrides the models."""

    name = "category"
    version = 2
    fields = ("title", "body", "tags", "category")
    uses = (*TextStage.uses, Frames, VideoCategory)
    output = CategoryOutput
    corrects = "category"

    def model(self) -> str:
        taxonomy_version = get_taxonomy_version(self.setup.settings.taxonomy)
        term_assignment = self.build_state()
        if term_assignment and term_assignment["move_count"]:
            taxonomy_version += f"-{term_assignment['move_count']}"
        for model_classes in self._classes_by_task.values():
            if model_classes.describe_differences():
                starter_digest = get_starter_model("category").digest
                taxonomy_version += f"-{compute_digest(model_classes.removed_labels, starter_digest)}"
        return f"{self.setup.get_model_label('category')} {taxonomy_version} {siglip.VERSION}"

    @cached_property
    def _classes_by_task(self) -> dict[str, ModelClasses]:
        """The classes of each active category model that was trained on labels."""
        return {
            task: model_classes
            for task in CATEGORY_TASKS
            if (model_classes := self.label_schema.match_model_classes(self.setup.models[task].directory))
        }

    def build_state(self) -> TermAssignment | None:
        return self._term_assignment

    @cached_property
    def _term_assignment(self) -> TermAssignment | None:
        if not self.setup.settings.taxonomy:
            return None
        taxonomy = load_taxonomy(self.setup.settings.taxonomy)
        return update_term_assignment(taxonomy, self.setup.stage_states.get(self.name))

    def watches(self) -> str:
        return self.label_schema.get_mappings_version("category_map", self.setup.settings.taxonomy)

    def reads(self, item: Item) -> str | None:
        mapped_class = self.label_schema.map_category(item.source, item.category)
        return mapped_class.id if mapped_class else None

    def load(self) -> None:
        model = self.setup.models["category"].directory
        self._scorer = TextScorer(model, self.setup.settings.taxonomy, self.label_schema)
        text_classes = self._classes_by_task.get("category")
        video_classes = self._classes_by_task.get("video-category")
        self._models_share_labels = bool(
            text_classes and video_classes and text_classes.trained_ids == video_classes.trained_ids
        )
        self._video_projection = None
        # Without a taxonomy file, a video model with other labels adds classes that `_scorer` does not have.
        if video_classes and video_classes.taxonomy == self._scorer.taxonomy:
            self._video_projection = ClassProjection(video_classes)
        for task, model_classes in self._classes_by_task.items():
            if differences := model_classes.describe_differences():
                log.warning("The %s model %s", task, differences)

    def run(self, jobs: Sequence[Job]) -> list[CategoryOutput]:
        documents = self._scorer.encode_documents(jobs)
        logits_by_job = self._scorer.compute_logits(jobs)
        return [
            self._classify_item(job, document, text_logits)
            for job, document, text_logits in zip(jobs, documents, logits_by_job, strict=True)
        ]

    def _classify_item(self, job: Job, document: Document, text_logits: LevelLogits | None) -> CategoryOutput:
        predictions = self._collect_predictions(job, document, text_logits)
        if mapped_class := self.label_schema.map_category(job.item.source, job.item.category):
            return CategoryOutput(category=self._apply_mapping(mapped_class, predictions))

        # A trained video model decides alone, unless the item has text and the text model has the same labels.
        video_output = job.get(VideoCategory)
        if video_output and video_output.category and not (self._models_share_labels and document):
            if video_logits := self._project_video_output(job):
                return self._build_output(video_logits, "video-category")
            if video_class := self.label_schema.find_class_by_label(video_output.category.path):
                return CategoryOutput(category=video_output.category.model_copy(update={"id": video_class.id}))
        if not predictions:
            return CategoryOutput(category=None)
        return self._build_output(_fuse_predictions(predictions), "category")

    def _build_output(self, logits: LevelLogits, task: str) -> CategoryOutput:
        """Return the best class and its alternatives, with the active model of `task` as the source."""
        model_classes = self._classes_by_task.get(task)
        trained_ids = model_classes.trained_ids if model_classes else set()
        category = self._select_category(logits, trained_ids, str(self.setup.models[task]))
        taxonomy_class = self.label_schema.find_class_by_label(category.path)
        category.id = taxonomy_class.id if taxonomy_class else None
        return CategoryOutput(category=category, alternatives=self._list_alternatives(logits, category))

    def _project_video_output(self, job: Job) -> LevelLogits | None:
        """Return the active video model's prediction as logits over the scorer's classes, if there is one."""
        video_output = job.get(VideoCategory)
        if not (self._video_projection and video_output and video_output.category):
            return None
        is_current = video_output.category.source == str(self.setup.models["video-category"])
        if video_output.log_chances is None or not is_current:
            return None
        evidence = get_visual_evidence(job) if self._video_projection.model_classes.untrained_labels else None
        zero_shot_logits = self._compute_zero_shot_logits(evidence) if evidence else None
        return self._video_projection.project_outputs(video_output.log_chances, zero_shot_logits)

    def _list_alternatives(self, logits: LevelLogits, category: Category) -> list[list[str]]:
        """Rank the leaves other than `category` by P(first level) * P(leaf | first level)."""
        parent_indices = self._scorer.parent_indices
        leaf_weights = np.exp(logits.leaves.astype(float) - logits.leaves.max()) + sys.float_info.min
        first_level_scales = np.exp(log_softmax(logits.first_levels)) / np.bincount(parent_indices, leaf_weights)
        ranking = np.argsort(-leaf_weights * first_level_scales[parent_indices], kind="stable")
        paths = [list(self._scorer.taxonomy.classes[index].path) for index in ranking[: MAX_ALTERNATIVES + 1]]
        return [path for path in paths if path != category.path][:MAX_ALTERNATIVES]

    def _collect_predictions(
        self, job: Job, document: Document, text_logits: LevelLogits | None
    ) -> list[_ModalityPrediction]:
        """Return the prediction from the frames or photos and the one from the texts, each only if it exists."""
        text_prediction = None
        if text_logits:
            text_weight = min(1.0, sum(weight for _, weight in document) / FULL_TEXT_WEIGHT)
            text_prediction = _ModalityPrediction(text_weight, text_logits)
        if visual_prediction := self._predict_visually(job, text_prediction):
            return [visual_prediction, text_prediction] if text_prediction else [visual_prediction]
        return [_ModalityPrediction(1.0, text_logits)] if text_logits else []

    def _predict_visually(self, job: Job, text_prediction: _ModalityPrediction | None) -> _ModalityPrediction | None:
        video_output = job.get(VideoCategory)
        if video_output and video_output.log_chances is not None:
            video_logits = self._project_video_output(job) if self._models_share_labels else None
            return _ModalityPrediction(1.0, video_logits) if video_logits else None
        if evidence := get_visual_evidence(job):
            weight = _compute_visual_weight(evidence, text_prediction)
            return _ModalityPrediction(weight, self._compute_zero_shot_logits(evidence))
        return None

    def _apply_mapping(self, mapped_class: TaxonomyClass, predictions: Sequence[_ModalityPrediction]) -> Category:
        """Return `mapped_class` as a category. If it is a first-level class, `predictions` select a leaf under it."""
        selected_class = mapped_class
        if predictions and len(mapped_class.path) == 1:
            for leaf_index in np.argsort(-_fuse_predictions(predictions).leaves, kind="stable"):
                leaf_class = self.label_schema.find_class_by_label(self._scorer.taxonomy.classes[leaf_index].path)
                if leaf_class and leaf_class.path[0] == mapped_class.path[0]:
                    selected_class = leaf_class
                    break
        return Category(
            id=selected_class.id,
            path=list(selected_class.path),
            path_en=list(selected_class.path_en),
            score=1,
            source="mapping",
        )

    @cached_property
    def _zero_shot_model(self) -> tuple[ZeroShotClassifier, np.ndarray]:
        """A classifier over the leaves' `pictures` and photo subjects, and the leaf index of each of its outputs.

        Under a first-level class that lists no pictures, each leaf is described by its English path.
        """
        leaf_classes = self._scorer.taxonomy.classes
        first_levels_with_pictures = {leaf_class.path[0] for leaf_class in leaf_classes if leaf_class.pictures}
        descriptions = []
        leaf_indices = []
        for leaf_index, leaf_class in enumerate(leaf_classes):
            if leaf_class.path[0] in first_levels_with_pictures:
                leaf_descriptions = [term.looks for term in leaf_class.pictures]
            else:
                leaf_descriptions = [", ".join(leaf_class.path_en)]
            descriptions += leaf_descriptions
            leaf_indices += [leaf_index] * len(leaf_descriptions)
        subjects_by_path = load_photo_subjects()
        photo_descriptions = []
        for leaf_index, leaf_class in enumerate(leaf_classes):
            for term in subjects_by_path.get(leaf_class.path, ()):
                photo_descriptions.append(term.looks)
                leaf_indices.append(leaf_index)
        return ZeroShotClassifier(descriptions, photo_descriptions), np.array(leaf_indices)

    def _compute_zero_shot_logits(self, evidence: VisualEvidence) -> LevelLogits:
        classifier, leaf_indices = self._zero_shot_model
        parent_matrix = self._scorer.parent_matrix
        probabilities = classifier.predict_probabilities(evidence.vectors, is_video=evidence.is_video)
        # A power mean with exponent 1/2 ranks a class that fits all frames moderately above one that fits one well.
        first_level_scores = (evidence.weights @ np.sqrt(probabilities @ parent_matrix[leaf_indices])) ** 2
        leaf_scores = np.bincount(leaf_indices, evidence.weights @ probabilities, len(parent_matrix))
        return LevelLogits(np.log(first_level_scores + FIRST_LEVEL_SMOOTHING), np.log(leaf_scores + LEAF_SMOOTHING))

    def _select_category(self, logits: LevelLogits, trained_ids: set[str], source: str) -> Category:
        """Select the best first-level class and then the best leaf under it, so that the two levels always agree.

        A leaf in `trained_ids` always has both levels, as its training labels did.
        """
        first_level_index = int(np.argmax(logits.first_levels))
        child_indices = np.flatnonzero(self._scorer.parent_matrix[:, first_level_index])
        child_probabilities = np.exp(log_softmax(logits.leaves[child_indices]))
        leaf_class = self._scorer.taxonomy.classes[child_indices[np.argmax(child_probabilities)]]
        leaf_probability = float(child_probabilities.max())
        is_leaf_omitted = leaf_probability < MIN_LEAF_PROBABILITY and leaf_class.id not in trained_ids
        depth = 1 if is_leaf_omitted else len(leaf_class.path)
        probabilities = np.sort(np.exp(log_softmax(logits.first_levels))).tolist()
        best_probability = probabilities[-1]
        second_probability = probabilities[-2] if len(probabilities) > 1 else 0.0
        return Category(
            path=list(leaf_class.path[:depth]),
            path_en=list(leaf_class.path_en[:depth]),
            score=round(best_probability, 3),
            leaf_score=round(best_probability * leaf_probability, 3) if depth > 1 else None,
            margin=round(best_probability - second_probability, 3),
            source=source,
        )

    def apply_generated_label(self, output: CategoryOutput, value: Mapping[str, Any]) -> CategoryOutput | None:
        """Return the label's class, unless it has left the taxonomy or a source's mapping decides."""
        label_class = self.label_schema.find_class_by_id_or_path(value["id"], value["path"])
        if not label_class or (output.category and output.category.source == "mapping"):
            return None
        category = Category(
            id=label_class.id,
            path=list(label_class.path),
            path_en=list(label_class.path_en),
            score=GENERATED_LABEL_SCORE,
            leaf_score=GENERATED_LABEL_SCORE if len(label_class.path) > 1 else None,
            source=MODEL_LABELLED,
        )
        return CategoryOutput(category=category)

    def corrected(self, output: CategoryOutput | None, item: Item) -> CategoryOutput:
        """Replace `output` with the category of the latest correction."""
        correction = item.corrections_of(self.corrects)[-1]
        return CategoryOutput(category=Category(**correction.value, score=1, source="correction"))

    def lost(self, item: Item) -> list[int]:
        """Return the latest correction's id if its class has been removed from the taxonomy.

        The profile keeps showing that class until an editor selects another.
        """
        correction = item.corrections_of(self.corrects)[-1]
        if self.label_schema.find_class_by_id_or_path(correction.value["id"], correction.value["path"]):
            return []
        return [correction.id]

    def publish(self, output: CategoryOutput, profile: Profile) -> None:
        profile.category = self.label_schema.resolve_category(output.category) if output.category else None
