"""Embed each item in the `text` vector space.

A vector also covers the tags from the item's frames or photos, so that one with no text has a vector in the same space.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from pydantic import Field

from content_models.pretrained import get_model_version, resolve_model_name
from content_models.text.encoder.config import EncoderConfig
from understanding.components.embedding.encoders import STAGE_NAME, EncoderHistory
from understanding.components.tags.stage import Tags
from understanding.components.text_stage import TextStage
from understanding.errors import Outage
from understanding.item import Item
from understanding.pipeline.arrays import StoredVector
from understanding.pipeline.stage import Job
from understanding.profile import Record
from understanding.store.vectors import Vector
from understanding.text.parts import EncodedPart, encode_text_parts, to_weighted_document

PICTURE_TAGS_WEIGHT = 0.4
"""The pooling weight of the text that is made of the tags from frames or photos."""


class EmbeddingOutput(Record):
    """An item's text vectors."""

    by_version: dict[str, StoredVector] = Field(default={}, exclude=True)
    """The vector from each encoder version. It is stored in the vector table, and not again with the result."""


def _embed_item(job: Job, parts: Sequence[EncodedPart], encoder_name: str) -> np.ndarray | None:
    """Return the pooled vector of `parts` and the job's picture tags, or None if there are neither."""
    from content_models.text.documents import compute_document_vector
    from content_models.text.encoder.model import load_text_encoder

    document = to_weighted_document(parts)
    tags_output = job.get(Tags)
    picture_tags = [tag.name for tag in tags_output.tags if "picture" in tag.sources] if tags_output else []
    if picture_tags:
        [passage] = load_text_encoder(encoder_name).encode_texts([", ".join(picture_tags)])
        document.append((passage, PICTURE_TAGS_WEIGHT))
    return compute_document_vector(document) if document else None


def _add_vectors(pairs: Sequence[tuple[Job, EmbeddingOutput]], version: str, encoder_name: str) -> None:
    """Embed the job of each of `pairs` with `encoder_name`, and add the vector to its output as `version`."""
    parts_by_job = encode_text_parts([job for job, _ in pairs], encoder_name)
    for (job, output), parts in zip(pairs, parts_by_job, strict=True):
        vector = _embed_item(job, parts, encoder_name)
        if vector is not None:
            output.by_version[version] = vector


class Embedding(TextStage[EmbeddingOutput]):
    """Embed the texts of each item with the model that the `embedding_encoder` setting names."""

    name = STAGE_NAME
    uses = (*TextStage.uses, Tags)
    output = EmbeddingOutput
    published = False
    space = "text"

    @cached_property
    def _history(self) -> EncoderHistory:
        stored_history = EncoderHistory.from_stage_states(self.setup.stage_states)
        return stored_history.add_encoder(self.setup.settings.embedding_encoder)

    @cached_property
    def _encoder_name(self) -> str:
        name = self.setup.settings.embedding_encoder
        return self._history.pinned_names.get(name, name)

    @cached_property
    def _version(self) -> str:
        return get_model_version(self._encoder_name)

    def model(self) -> str:
        return self._version

    def watches(self) -> str:
        """Return the encoder's fingerprint. `model` omits it, so that stored versions still resolve if it changes."""
        return EncoderConfig(self._encoder_name).fingerprint

    def reads(self, item: Item) -> str | None:
        return self.watches() or None

    def build_state(self) -> object:
        return self._history.model_dump(exclude_defaults=True) or None

    def run(self, jobs: Sequence[Job]) -> list[EmbeddingOutput]:
        """Embed with the configured encoder, and a new or edited item also with each older one that is still read."""
        if get_model_version(self._encoder_name) != self._version:
            raise Outage(f"The encoder in {self._encoder_name} changed during the run; run it again")
        outputs = [EmbeddingOutput() for _ in jobs]
        _add_vectors(list(zip(jobs, outputs, strict=True)), self._version, self._encoder_name)
        fresh_pairs = [(job, output) for job, output in zip(jobs, outputs, strict=True) if not job.is_backfill]
        for version in self.setup.list_older_versions("text", self._version):
            if encoder_name := resolve_model_name(version, self._history.directories):
                _add_vectors(fresh_pairs, version, encoder_name)
        return outputs

    def vectors(self, output: EmbeddingOutput) -> list[Vector]:
        return [Vector("text", version, values) for version, values in output.by_version.items()]
