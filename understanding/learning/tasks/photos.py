"""Defines the `faces` and `aesthetics` tasks, whose rows have the `path` of a photo."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import mean, mode
from typing import Any, NamedTuple

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.training.options import TrainingOptions
from content_models.vision.aesthetics.model import AestheticsModel
from content_models.vision.faces.chain import FaceChain
from content_models.vision.faces.gallery import write_gallery
from content_models.vision.image_text import siglip
from understanding.components.faces.loading import EMBEDDER_DIRECTORY, EMBEDDING_TASK, load_face_chain, load_gallery
from understanding.errors import ItemError, UserError
from understanding.image.loading import load_image, resize_for_siglip
from understanding.item import Item
from understanding.learning.item_task import NO_LABEL, BaselinePredictions, Examples
from understanding.learning.label_spellings import LabelSpellings, clean_label, is_missing_label
from understanding.learning.tasks.face_models import load_active_face_models
from understanding.learning.tasks.media_file import MediaFileTask, Predictor, get_media_path, load_media_files
from understanding.pipeline.task import Example, Metrics, Row
from understanding.settings import load_settings
from understanding.store.file_records import RowError
from understanding.tables.cells import decode_list_literal, parse_text

log = logging.getLogger(__name__)

MAX_PHOTO_SIDE = 800


def _embed_face(chain: FaceChain, item: Item) -> np.ndarray | None:
    return chain.embed_main_face(load_image(get_media_path(item), MAX_PHOTO_SIDE))


class FacesTask(MediaFileTask[str | None]):
    """Builds a gallery of known people. A photo's `label` is the name of its most prominent face."""

    name = "faces"
    methods = ("gallery",)
    label_column = "label"
    min_row_count = 1
    holds_out_rows = False
    labels_depend_on_model = True

    def read_label(self, value: Any, item: Item) -> str | None:
        name = clean_label(parse_text(value))
        return None if is_missing_label(name) else name

    def select_examples(self, rows: Sequence[tuple[RowError, Example[str | None]]], path: Path) -> Examples[str | None]:
        """Give each person's name its most frequent spelling."""
        spellings = LabelSpellings([example.label] for _, example in rows if example.label)
        spellings.log_variants(path)
        return [Example(example.item, example.label and spellings.respell_name(example.label)) for _, example in rows]

    def validate_examples(self, examples: Examples[str | None], method: str) -> None:
        if not any(example.label for example in examples):
            raise UserError("no row names a person")

    def fit_model(
        self,
        examples: Examples[str | None],
        validation_examples: Examples[str | None],
        options: TrainingOptions,
        output_directory: Path,
    ) -> ModelDirectory:
        """Write the gallery. A photo with no face is skipped with a warning, unless its person has no other face."""
        models_by_task = load_active_face_models()
        chain = load_face_chain(load_settings().face_weights, models_by_task)
        named_examples = [Example(example.item, example.label) for example in examples if example.label]
        names = []
        vectors = []
        faceless_examples = []
        for vector, example in load_media_files(named_examples, partial(_embed_face, chain)):
            if vector is None:
                faceless_examples.append(example)
            else:
                names.append(example.label)
                vectors.append(vector)
        for example in faceless_examples:
            if example.label not in names:
                raise ItemError(f"{example.item.video}: no face was found in it, or in any photo of {example.label}")
            log.warning("%s: no face was found in it, so it is skipped", example.item.video)
        config: Row = {"task": self.name, "method": options.method, "faces": chain.embedder.version}
        if embedder_model := models_by_task.get(EMBEDDING_TASK):
            embedder_model.copy_to(output_directory / EMBEDDER_DIRECTORY)
            config["members"] = [EMBEDDER_DIRECTORY]
        return write_gallery(names, np.stack(vectors), config, output_directory)

    def prepare_evaluation_examples(
        self, examples: Examples[str | None], model: ModelDirectory
    ) -> Examples[str | None]:
        """Replace each name that is not in the gallery with None, the label of an unknown person."""
        spellings = LabelSpellings([name] for name in model.config["people"])

        def find_person(name: str | None) -> str | None:
            return spellings.respell_name(name) if name and (name,) in spellings else None

        return [Example(example.item, find_person(example.label)) for example in examples]

    def load_predictor(self, model: ModelDirectory) -> Predictor:
        gallery, chain = load_gallery(model, load_settings().face_weights, load_active_face_models())

        def predict_item(item: Item) -> Row:
            vector = _embed_face(chain, item)
            if vector is None:
                return {"label": None, "score": 0}
            name, score = gallery.identify_person(vector[None])
            return {"label": name, "score": round(score, 3)}

        return predict_item

    def compute_metrics(self, labels: Sequence[str | None], predictions: Sequence[Row]) -> Metrics:
        results = [(label, label == prediction["label"]) for label, prediction in zip(labels, predictions, strict=True)]
        results_by_metric = {
            "accuracy": [is_correct for _, is_correct in results],
            "known_named": [is_correct for label, is_correct in results if label],
            "strangers_rejected": [is_correct for label, is_correct in results if not label],
        }
        return {name: mean(values) for name, values in results_by_metric.items() if values}

    def list_confusion_pairs(self, labels: Sequence[str | None], predictions: Sequence[Row]) -> list[tuple[str, str]]:
        return [
            (label or NO_LABEL, prediction["label"] or NO_LABEL)
            for label, prediction in zip(labels, predictions, strict=True)
        ]

    def predict_baseline(self, examples: Examples[str | None]) -> BaselinePredictions:
        label = mode(example.label for example in examples)
        return BaselinePredictions("the most frequent label", [{"label": label}] * len(examples))


class Rating(NamedTuple):
    """A photo's mean score, and optionally its vote count for each rating from 1 up."""

    score: float
    votes: tuple[float, ...] = ()


def _load_siglip_input(item: Item) -> np.ndarray:
    return resize_for_siglip(load_image(get_media_path(item), MAX_PHOTO_SIDE))


class AestheticsTask(MediaFileTask[Rating]):
    """Predicts a photo's rating. The label is a score or a list of vote counts, in the column `--target`."""

    name = "aesthetics"
    methods = ("kernel", "head")
    accepts_target = True
    holds_out_rows = False

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.label_column = self.target.strip().lower() if self.target else "score"

    def read_label(self, value: Any, item: Item) -> Rating:
        value = decode_list_literal(value)
        try:
            votes = tuple(map(float, value)) if isinstance(value, list) else ()
            score = float(np.average(range(1, len(votes) + 1), weights=votes) if votes else parse_text(value))
        except ValueError, TypeError, ZeroDivisionError:
            score = math.nan
        if not math.isfinite(score) or min(votes, default=0) < 0:
            raise UserError(f"its {self.label_column} must be a number, or a list of the votes for each rating")
        return Rating(score, votes)

    def validate_examples(self, examples: Examples[Rating], method: str) -> None:
        if len({example.label.score for example in examples}) < 2:
            raise UserError("every row has the same score")
        scale_sizes = {len(example.label.votes) for example in examples if example.label.votes}
        if len(scale_sizes) > 1:
            raise UserError(f"its vote lists must have one length, and have {min(scale_sizes)} to {max(scale_sizes)}")

    def fit_model(
        self,
        examples: Examples[Rating],
        validation_examples: Examples[Rating],
        options: TrainingOptions,
        output_directory: Path,
    ) -> ModelDirectory:
        from content_models.vision.aesthetics.training import RatedImage, train_aesthetics

        rated_images = (
            RatedImage(image, *example.label) for image, example in load_media_files(examples, _load_siglip_input)
        )
        config = {"task": self.name, "target": self.label_column}
        return train_aesthetics(rated_images, config, options, output_directory)

    def load_predictor(self, model: ModelDirectory) -> Predictor:
        aesthetics_model = AestheticsModel(model)

        def predict_item(item: Item) -> Row:
            [rating] = aesthetics_model.predict_ratings(siglip.embed_images([_load_siglip_input(item)]))
            return {"score": round(float(rating), 4)}

        return predict_item

    def compute_metrics(self, labels: Sequence[Rating], predictions: Sequence[Row]) -> Metrics:
        """Return the RMSE, and Spearman's correlation unless the labels or the predictions are constant."""
        from scipy.stats import spearmanr

        expected = np.array([rating.score for rating in labels])
        predicted = np.array([prediction["score"] for prediction in predictions])
        metrics = {}
        if np.ptp(expected) > 0 and np.ptp(predicted) > 0:
            metrics["spearman"] = float(spearmanr(expected, predicted).statistic)
        metrics["rmse"] = float(np.sqrt(np.mean((expected - predicted) ** 2)))
        return metrics
