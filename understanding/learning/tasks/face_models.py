"""Selects the face models that a face task trains and predicts with."""

from content_models.model_directory import ModelDirectory
from content_models.vision.faces.chain import FaceChain
from understanding.components.faces.loading import DETECTION_TASK, EMBEDDING_TASK, LANDMARKS_TASK, load_face_chain
from understanding.learning.workspace_data import load_active_version
from understanding.settings import load_settings
from understanding.store.models import PlaceholderModel


def load_active_face_models(*replacements: ModelDirectory) -> dict[str, ModelDirectory]:
    """Return the workspace's trained detector, refiner and embedder by task, with `replacements` for their tasks."""
    models = {task: load_active_version(task).directory for task in (DETECTION_TASK, LANDMARKS_TASK, EMBEDDING_TASK)}
    models |= {model.config["task"]: model for model in replacements}
    return {task: model for task, model in models.items() if not isinstance(model, PlaceholderModel)}


def load_active_chain(*replacements: ModelDirectory) -> FaceChain:
    """Return the chain of `load_active_face_models`."""
    return load_face_chain(load_settings().face_weights, load_active_face_models(*replacements))
