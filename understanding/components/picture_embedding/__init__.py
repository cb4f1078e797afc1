"""The picture embedding component: one SigLIP vector for each item that has frames or pictures."""

from understanding.pipeline.component import Component


class PictureEmbeddingComponent(Component):
    """Fills the `picture` vector space."""

    stage = "understanding.components.picture_embedding.stage:PictureEmbedding"
