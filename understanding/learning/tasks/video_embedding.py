"""Defines the `video-embedding` task. A row has the `path` of a video, and a `label` that similar videos share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from content_models.model_directory import ModelDirectory
from content_models.model_names import SHARED_ENCODER
from content_models.training.options import TrainingOptions
from understanding.components.faces.stage import Faces
from understanding.components.sound.stage import SoundCategory
from understanding.components.video_embedding.stage import VideoEmbedding, get_modality_vectors, get_optional_modalities
from understanding.errors import UserError
from understanding.item import Item
from understanding.learning.inference import create_setup
from understanding.learning.item_task import Examples
from understanding.learning.retrieval_metrics import compute_retrieval_metrics
from understanding.learning.tasks.media_file import MediaFileTask, Predictor, load_media_files
from understanding.learning.tasks.media_stages import load_key_frame_runner
from understanding.learning.workspace_data import load_trained_models
from understanding.pipeline.task import Metrics, Row
from understanding.store.workspace import open_workspace_or_empty
from understanding.tables.cells import parse_text

OPTIONAL_MODALITY_STAGES = (Faces, SoundCategory)
"""Each of these is on only if the workspace has an active model for it."""


class VideoEmbeddingTask(MediaFileTask[str]):
    """Learns an embedding in which videos with the same label are close."""

    name = "video-embedding"
    methods = ("adacos", "triplet")
    label_column = "label"

    def read_label(self, value: Any, item: Item) -> str:
        label = "/".join(map(parse_text, value)) if isinstance(value, list) else parse_text(value)
        if not label:
            raise UserError("its label is empty")
        return label

    def validate_examples(self, examples: Examples[str], method: str) -> None:
        if not 1 < len({example.label for example in examples}) < len(examples):
            raise UserError("training needs at least two labels, and at least two videos with the same label")

    def fit_model(
        self,
        examples: Examples[str],
        validation_examples: Examples[str],
        options: TrainingOptions,
        output_directory: Path,
    ) -> ModelDirectory:
        from content_models.vision.fusion.training import train_fusion

        setup = create_setup(*load_trained_models(open_workspace_or_empty()).values())
        run_item = load_key_frame_runner(OPTIONAL_MODALITY_STAGES, setup)
        modality_vectors = [
            get_modality_vectors(job, SHARED_ENCODER) for job, _ in load_media_files(examples, run_item)
        ]
        labels = [example.label for example in examples]
        config = {"task": self.name, "encoder": SHARED_ENCODER, "extras": get_optional_modalities(setup)}
        return train_fusion(modality_vectors, labels, config, options, output_directory)

    def load_predictor(self, model: ModelDirectory) -> Predictor:
        setup = create_setup(*load_trained_models(open_workspace_or_empty()).values(), model)
        run_item = load_key_frame_runner([*OPTIONAL_MODALITY_STAGES, VideoEmbedding], setup)

        def predict_item(item: Item) -> Row:
            vector = run_item(item)[VideoEmbedding].vector
            return {"embedding": None if vector is None else vector.astype(float).round(5).tolist()}

        return predict_item

    def compute_metrics(self, labels: Sequence[str], predictions: Sequence[Row]) -> Metrics:
        return compute_retrieval_metrics(labels, predictions, "videos")
