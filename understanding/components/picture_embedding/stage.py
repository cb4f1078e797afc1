"""Pool the embeddings of a video's key frames, or of a post's photos, into the `picture` vector space."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from content_models.vectors import l2_normalize
from content_models.vision.image_text import siglip
from understanding.components.frames.stage import Frames
from understanding.components.images.stage import Images, has_images
from understanding.item import Item
from understanding.pipeline.arrays import StoredVector
from understanding.pipeline.stage import Job, Stage
from understanding.profile import Record
from understanding.store.vectors import Vector


class PictureEmbeddingOutput(Record):
    """An item's picture vector, or None if it shows nothing."""

    vector: StoredVector | None = Field(default=None, exclude=True)
    """It is stored in the vector table, and not again with the result."""


def _pool_vectors(job: Job) -> np.ndarray | None:
    key_frames = job.get(Frames)
    if key_frames and not key_frames.blank:
        return key_frames.vector
    images_output = job.get(Images)
    photo_vectors = images_output.list_vectors() if images_output else []
    return l2_normalize(np.sum(photo_vectors, axis=0)) if photo_vectors else None


class PictureEmbedding(Stage[PictureEmbeddingOutput]):
    """Fill the `picture` space from stored embeddings. It runs no model and decodes nothing."""

    name = "picture_embedding"
    pass_name = "video"
    uses = (Frames, Images)
    output = PictureEmbeddingOutput
    published = False
    concurrent = True
    space = "picture"

    def applies_to(self, item: Item) -> bool:
        return item.kind == "video" or has_images(item)

    def model(self) -> str:
        return siglip.VERSION

    def run(self, jobs: Sequence[Job]) -> list[PictureEmbeddingOutput]:
        return [PictureEmbeddingOutput(vector=_pool_vectors(job)) for job in jobs]

    def vectors(self, output: PictureEmbeddingOutput) -> list[Vector]:
        return [] if output.vector is None else [Vector("picture", siglip.VERSION, output.vector)]
