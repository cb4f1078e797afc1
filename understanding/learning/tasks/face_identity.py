"""Defines the `face-embedding` and `face-quality` tasks. A row has the `path` of a photo, and its person as `label`."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.training.options import TrainingOptions
from content_models.vectors import l2_normalize
from content_models.vision.faces.augmentation import CompressedImage, LabelledChip
from content_models.vision.faces.chain import MAX_IMAGE_SIDE, FaceChain
from content_models.vision.faces.detection import Face
from understanding.components.faces.loading import EMBEDDING_TASK, QUALITY_TASK
from understanding.errors import ItemError, UserError
from understanding.image.loading import load_image
from understanding.item import Item
from understanding.learning.item_task import Examples
from understanding.learning.label_spellings import clean_label, is_missing_label
from understanding.learning.retrieval_metrics import compute_retrieval_metrics
from understanding.learning.tasks.face_models import load_active_chain
from understanding.learning.tasks.media_file import MediaFileTask, Predictor, get_media_path, load_media_files
from understanding.pipeline.task import Metrics, Row
from understanding.tables.cells import parse_text
from understanding.text.normalise import to_name_key

log = logging.getLogger(__name__)

MIN_PERSON_COUNT = 4
"""Two people to train the embedder on, and two to calibrate its distances."""
MIN_PHOTOS_PER_PERSON = 2


def _align_main_face(chain: FaceChain, item: Item) -> tuple[Face, np.ndarray] | None:
    image = load_image(get_media_path(item), MAX_IMAGE_SIDE)
    face = chain.detect_main_face(image)
    return (face, chain.align_face(image, face)) if face else None


def _compute_embedding(chain: FaceChain, chip: np.ndarray) -> list[float]:
    """Return the unit vector of `chip`, without the component that all faces share."""
    [vector] = chain.embedder.embed_chips([chip])
    return l2_normalize(vector - chain.embedder.blank_vector).astype(float).round(5).tolist()


def _validate_names(names: Sequence[str], error_class: type[Exception]) -> None:
    person_count = sum(photo_count >= MIN_PHOTOS_PER_PERSON for photo_count in Counter(names).values())
    if person_count < MIN_PERSON_COUNT:
        raise error_class(
            f"{person_count} people have {MIN_PHOTOS_PER_PERSON} or more photos with a face, and training needs at "
            f"least {MIN_PERSON_COUNT}"
        )


def _load_chips(chain: FaceChain, examples: Examples[str]) -> list[LabelledChip]:
    """Return the main face of each of `examples`. A photo with no face is skipped with a warning."""
    chips = []
    for aligned_face, example in load_media_files(examples, partial(_align_main_face, chain)):
        if aligned_face is None:
            log.warning("%s: no face was found in it, so it is skipped", example.item.video)
        else:
            chips.append(LabelledChip(CompressedImage(aligned_face[1]), example.label))
    _validate_names([chip.name for chip in chips], ItemError)
    return chips


class _FaceIdentityTask(MediaFileTask[str]):
    """A task that learns from several photos of each person, and applies to people that it was not trained on."""

    label_column = "label"
    min_row_count = MIN_PERSON_COUNT * MIN_PHOTOS_PER_PERSON
    holds_out_rows = False
    fits_with_held_out = False
    predicts_without_model = True

    def read_label(self, value: Any, item: Item) -> str:
        name = clean_label(parse_text(value))
        if is_missing_label(name):
            raise UserError("its label is empty; it must name the person")
        return to_name_key(name)

    def validate_examples(self, examples: Examples[str], method: str) -> None:
        _validate_names([example.label for example in examples], UserError)


class FaceEmbeddingTask(_FaceIdentityTask):
    """Learns the vectors by which faces are clustered and searched."""

    name = EMBEDDING_TASK
    methods = ("se-resnet",)

    def fit_model(
        self,
        examples: Examples[str],
        validation_examples: Examples[str],
        options: TrainingOptions,
        output_directory: Path,
    ) -> ModelDirectory:
        from content_models.vision.faces.se_resnet.training import train_embedder

        return train_embedder(
            _load_chips(load_active_chain(), examples), {"task": self.name}, options, output_directory
        )

    def load_predictor(self, model: ModelDirectory) -> Predictor:
        chain = load_active_chain(model)

        def predict_item(item: Item) -> Row:
            aligned_face = _align_main_face(chain, item)
            return {"embedding": _compute_embedding(chain, aligned_face[1]) if aligned_face else None}

        return predict_item

    def compute_metrics(self, labels: Sequence[str], predictions: Sequence[Row]) -> Metrics:
        return compute_retrieval_metrics(labels, predictions, "faces")


class FaceQualityTask(_FaceIdentityTask):
    """Learns which of a person's faces the active embedder identifies best."""

    name = QUALITY_TASK
    methods = ("c-fan",)

    def fit_model(
        self,
        examples: Examples[str],
        validation_examples: Examples[str],
        options: TrainingOptions,
        output_directory: Path,
    ) -> ModelDirectory:
        from content_models.vision.faces.cfan.training import train_cfan

        chain = load_active_chain()
        chips = _load_chips(chain, examples)
        return train_cfan(chips, chain.embedder.embed_chips, {"task": self.name}, options, output_directory)

    def load_predictor(self, model: ModelDirectory) -> Predictor:
        chain = load_active_chain(model)

        def predict_item(item: Item) -> Row:
            aligned_face = _align_main_face(chain, item)
            if aligned_face is None:
                return {"score": None, "embedding": None}
            face, chip = aligned_face
            return {"score": round(chain.score_face(face, chip), 4), "embedding": _compute_embedding(chain, chip)}

        return predict_item

    def compute_metrics(self, labels: Sequence[str], predictions: Sequence[Row]) -> Metrics:
        """Return the mean, over people, of the rank correlation of a face's score with its similarity to the others."""
        from scipy.stats import spearmanr

        predictions_by_name: dict[str, list[Row]] = {}
        for name, prediction in zip(labels, predictions, strict=True):
            if prediction["embedding"]:
                predictions_by_name.setdefault(name, []).append(prediction)
        correlations = []
        for person_predictions in predictions_by_name.values():
            vectors = np.array([prediction["embedding"] for prediction in person_predictions])
            scores = [prediction["score"] for prediction in person_predictions]
            similarities = vectors @ vectors.sum(axis=0)
            if len(scores) > MIN_PHOTOS_PER_PERSON and np.ptp(scores) > 0 and np.ptp(similarities) > 0:
                correlations.append(spearmanr(scores, similarities).statistic)
        if not correlations:
            raise UserError("no person has three different photos with a face, so quality cannot be scored")
        return {"spearman": float(np.mean(correlations))}
