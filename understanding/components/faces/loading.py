"""Load a gallery, and the face chain that consists of the face tasks' trained models."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from content_models.model_directory import ModelDirectory
from content_models.vision.faces.gallery import Gallery
from understanding.errors import UserError

if TYPE_CHECKING:
    from content_models.vision.faces.chain import FaceChain

DETECTION_TASK = "face-detection"
LANDMARKS_TASK = "face-landmarks"
EMBEDDING_TASK = "face-embedding"
QUALITY_TASK = "face-quality"
EMBEDDER_DIRECTORY = "embedder"
"""A gallery's only member: a copy of the trained embedder that enrolled it, so that no promotion invalidates it."""


def load_face_chain(face_weights: str, models_by_task: Mapping[str, ModelDirectory]) -> FaceChain:
    """Return the chain of `models_by_task`. For a missing task it runs dlib, with the setting `face_weights`."""
    from content_models.vision.faces.chain import FaceChain, FaceModels

    models = FaceModels(
        detector=models_by_task.get(DETECTION_TASK),
        refiner=models_by_task.get(LANDMARKS_TASK),
        embedder=models_by_task.get(EMBEDDING_TASK),
        scorer=models_by_task.get(QUALITY_TASK),
    )
    return FaceChain(face_weights, models)


def load_gallery(
    gallery_directory: ModelDirectory, face_weights: str, models_by_task: Mapping[str, ModelDirectory]
) -> tuple[Gallery, FaceChain]:
    """Return the gallery, and the result of `load_face_chain` with the embedder that enrolled the gallery.

    Raise UserError if dlib enrolled it with other weights than `face_weights`.
    """
    chain_models = {task: model for task, model in models_by_task.items() if task != EMBEDDING_TASK}
    if gallery_directory.members:
        chain_models[EMBEDDING_TASK] = gallery_directory.members[0]
    chain = load_face_chain(face_weights, chain_models)
    enrolled_version = gallery_directory.config["faces"]
    if enrolled_version != chain.embedder.version:
        raise UserError(
            f"The gallery in {gallery_directory.path} was enrolled with the weights {enrolled_version}, but the "
            f"setting face_weights gives {chain.embedder.version}; restore the setting, or run "
            "`understanding train faces` again"
        )
    return Gallery(gallery_directory), chain
