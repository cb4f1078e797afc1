"""Score the texts of items against the classes of a category model, including its logit adapter if it has one."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.text.category.logit_adapter import LogitAdapter, get_base_model, has_logit_adapter
from content_models.text.category.model import ClassPrototypes, PrototypeClassifier, build_parent_matrix
from content_models.text.classifier.model import TextClassifier
from content_models.text.documents import Document
from content_models.text.encoder.model import load_text_encoder
from understanding.components.category.projection import ClassProjection, LevelLogits
from understanding.item import Item
from understanding.pipeline.stage import Job
from understanding.store.models import get_starter_model
from understanding.taxonomy.classes import TaxonomyClass, load_taxonomy
from understanding.taxonomy.label_schema import LabelSchema
from understanding.text.normalise import remove_promotional_tags
from understanding.text.parts import encode_text_parts, to_weighted_document

SOURCE_LABELS_WEIGHT = 0.3
"""The pooling weight of the text that is made of the source's own category and tags."""
MAX_SOURCE_TAGS = 20
"""The number of the source's tags that go into that text."""


def join_source_labels(item: Item) -> str:
    """Return the text that is made of the source's own category and tags of `item`, which may be empty."""
    return ",".join(remove_promotional_tags([item.category or "", *item.tags[:MAX_SOURCE_TAGS]]))


class TextScorer:
    """Compute category logits from text with the model in `model_directory`.

    The classes are those of the taxonomy at `taxonomy_path`. If that is None, they are a trained model's own, or the
    built-in ones. The starter scores the classes that a trained model lacks, from their names.
    """

    def __init__(self, model_directory: ModelDirectory, taxonomy_path: Path | None, label_schema: LabelSchema) -> None:
        base_model = get_base_model(model_directory)
        self._encoder_name = base_model.encoder
        model_classes = label_schema.match_model_classes(base_model)
        self._is_trained = model_classes is not None
        self._zero_shot_classifier: PrototypeClassifier | None = None
        if model_classes:
            self.taxonomy = model_classes.taxonomy
            self._trained_classifier = TextClassifier(base_model)
            self._projection = ClassProjection(model_classes)
            if model_classes.untrained_labels:
                self._load_zero_shot_classifier(get_starter_model("category"))
        else:
            self.taxonomy = load_taxonomy(taxonomy_path)
            self._load_zero_shot_classifier(base_model)
        self.parent_matrix = build_parent_matrix(self.taxonomy.leaves)
        """[leaves, first levels]: 1 where the leaf is under the first-level class."""
        self.parent_indices = self.parent_matrix.argmax(axis=1)

        first_level_paths = [(name,) for name in self.taxonomy.first_levels]
        leaf_paths = [leaf_class.path for leaf_class in self.taxonomy.classes]
        classes_by_path = {taxonomy_class.path: taxonomy_class for taxonomy_class in self.taxonomy.all_classes}
        self.output_classes = [
            classes_by_path[path] if taxonomy_path else label_schema.find_class_by_label(path)
            for path in (*first_level_paths, *leaf_paths)
        ]
        """The class in `label_schema` for each logit: the first levels, and then the leaves."""

        self._adapter: LogitAdapter | None = None
        self._adapter_encoder_name = model_directory.encoder
        if has_logit_adapter(model_directory):
            # "amended" lists the (id, path) of each class that the adapter was fitted on.
            adapted_classes = [
                label_schema.find_class_by_id_or_path(class_id, path)
                for class_id, path in model_directory.config["amended"]
            ]
            self._adapter = LogitAdapter(model_directory, self.build_output_mask(adapted_classes))

    def _load_zero_shot_classifier(self, starter: ModelDirectory) -> None:
        background = starter.config.get("background", ())
        prototypes = ClassPrototypes(self.taxonomy.leaves, load_text_encoder(starter.encoder), background)
        self._zero_shot_classifier = PrototypeClassifier(starter, prototypes)
        self._zero_shot_encoder_name = starter.encoder

    def build_output_mask(self, classes: Sequence[TaxonomyClass | None]) -> np.ndarray:
        """Return float32 [classes, outputs]: 1 where the model's output stands for the class. None matches nothing."""
        rows = [
            [taxonomy_class is not None and taxonomy_class == output_class for output_class in self.output_classes]
            for taxonomy_class in classes
        ]
        return np.array(rows, np.float32)

    def encode_documents(self, jobs: Sequence[Job], encoder: str | None = None) -> list[Document]:
        """Encode the texts of each job, with the source's category and tags as one more text.

        `encoder` defaults to the base model's. The documents are cached in `job.shared`.
        """
        encoder_name = encoder or self._encoder_name
        cache_key = (TextScorer, encoder_name)
        uncached_jobs = [job for job in jobs if cache_key not in job.shared]
        label_texts = [join_source_labels(job.item) for job in uncached_jobs]
        label_passages = iter(
            load_text_encoder(encoder_name).encode_without_states([text for text in label_texts if text])
        )
        parts_by_job = encode_text_parts(uncached_jobs, encoder_name)
        for job, parts, label_text in zip(uncached_jobs, parts_by_job, label_texts, strict=True):
            document = to_weighted_document(parts)
            if label_text:
                document.append((next(label_passages), SOURCE_LABELS_WEIGHT))
            job.shared[cache_key] = document
        return [job.shared[cache_key] for job in jobs]

    def compute_logits(self, jobs: Sequence[Job]) -> list[LevelLogits | None]:
        """Return the logits of each job, or None for one whose item has no text."""
        documents = self.encode_documents(jobs)
        job_indices = [index for index, document in enumerate(documents) if document]
        jobs_with_text = [jobs[index] for index in job_indices]
        first_level_logits, leaf_logits = self._compute_base_logits(jobs_with_text)

        if self._adapter and job_indices:
            adapter_documents = self.encode_documents(jobs_with_text, self._adapter_encoder_name)
            offsets = self._adapter.compute_logit_offsets(adapter_documents)
            first_level_count = first_level_logits.shape[1]
            first_level_logits = first_level_logits + offsets[:, :first_level_count]
            leaf_logits = leaf_logits + offsets[:, first_level_count:]

        logits_by_job: list[LevelLogits | None] = [None] * len(jobs)
        for job_index, first_level_row, leaf_row in zip(job_indices, first_level_logits, leaf_logits, strict=True):
            logits_by_job[job_index] = LevelLogits(first_level_row, leaf_row)
        return logits_by_job

    def _compute_base_logits(self, jobs: Sequence[Job]) -> LevelLogits:
        """Return the logits [jobs, classes] without the adapter. Each of `jobs` must have text."""
        zero_shot_logits = None
        if self._zero_shot_classifier:
            zero_shot_documents = self.encode_documents(jobs, self._zero_shot_encoder_name)
            zero_shot_logits = LevelLogits(*self._zero_shot_classifier.predict_logits(zero_shot_documents))
            if not self._is_trained:
                return zero_shot_logits
        log_probabilities = self._trained_classifier.predict_log_probabilities(self.encode_documents(jobs))
        return self._projection.project_outputs(log_probabilities, zero_shot_logits)
