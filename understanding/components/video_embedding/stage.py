"""Embed each video in the `video` vector space, from its frames, words, main face and audio."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from content_models.model_names import SENTENCE_ENCODER, SHARED_ENCODER
from content_models.text.encoder.config import EncoderConfig
from content_models.vision.image_text import siglip
from understanding.components.faces.stage import Faces
from understanding.components.frames.stage import Frames
from understanding.components.sound.stage import SoundCategory
from understanding.components.text_stage import TextStage
from understanding.pipeline.arrays import StoredVector
from understanding.pipeline.stage import Job, Setup
from understanding.profile import Record
from understanding.store.vectors import Vector
from understanding.text.parts import encode_text_parts, to_weighted_document

WORD_SOURCES = ("ocr", "subtitles", "speech")
"""The sources of the texts that make up the `ocr` modality."""


class VideoEmbeddingOutput(Record):
    """A video's fused vector, or None if it has no modality."""

    vector: StoredVector | None = Field(default=None, exclude=True)
    """It is stored in the vector table, and not again with the result."""
    older_vectors: dict[str, StoredVector] = Field(default={}, exclude=True)
    """The vector in each older version that is still read."""


def get_optional_modalities(setup: Setup) -> dict[str, str]:
    """Return each optional modality that has an active model, with the version of its vectors."""
    versions = {}
    if not setup.describe_missing_model("faces"):
        # Face vectors do not depend on who is in the gallery, only on its trained embedder, if it has one.
        gallery_config = setup.models["faces"].directory.config
        versions["face"] = gallery_config["faces"] if gallery_config.get("members") else ""
    if not setup.describe_missing_model("audio-category"):
        versions["audio"] = setup.models["audio-category"].directory.digest[:8]
    return versions


def get_modality_vectors(job: Job, encoder_name: str) -> dict[str, np.ndarray]:
    """Return the vector of each modality that the job's video has: `picture`, `ocr`, `face` and `audio`."""
    from content_models.text.documents import compute_document_vector

    vectors = {}
    key_frames = job.get(Frames)
    if key_frames and not key_frames.blank:
        vectors["picture"] = key_frames.vector
    [parts] = encode_text_parts([job], encoder_name)
    if ocr_parts := [(part, passage) for part, passage in parts if part.field.source in WORD_SOURCES]:
        vectors["ocr"] = compute_document_vector(to_weighted_document(ocr_parts))
    faces_output = job.get(Faces)
    if faces_output and faces_output.vector is not None:
        vectors["face"] = faces_output.vector
    sound_output = job.get(SoundCategory)
    if sound_output and sound_output.vector is not None:
        vectors["audio"] = sound_output.vector
    return vectors


class VideoEmbedding(TextStage[VideoEmbeddingOutput]):
    """Fuse the modality vectors of each video with the `video-embedding` model."""

    name = "video_embedding"
    version = 2
    kinds = ("video",)
    fields = ()
    uses = (*TextStage.uses, Frames, Faces, SoundCategory)
    output = VideoEmbeddingOutput
    published = False
    space = "video"

    @property
    def _encoder_name(self) -> str:
        """The encoder of the screen text: the one that a trained model was fitted on, or else the default."""
        directory = self.setup.models["video-embedding"].directory
        return SHARED_ENCODER if directory.is_starter else directory.config.get("encoder", SENTENCE_ENCODER)

    def model(self) -> str:
        return self._format_version(self._encoder_name)

    def _format_version(self, encoder_name: str) -> str:
        modality_labels = [modality + version for modality, version in self._select_optional_modalities().items()]
        labels = [self.setup.get_model_label("video-embedding"), siglip.VERSION, *modality_labels]
        return " ".join([*labels, EncoderConfig(encoder_name).fingerprint]).strip()

    def _select_optional_modalities(self) -> dict[str, str]:
        """Return the active optional modalities. A trained model reads only the versions that it was trained on."""
        active_versions = get_optional_modalities(self.setup)
        trained_versions = self.setup.models["video-embedding"].directory.config.get("extras")
        if trained_versions is None:
            return active_versions
        return dict(sorted(active_versions.items() & trained_versions.items()))

    def load(self) -> None:
        from content_models.vision.fusion.model import FusionModel

        self._fuse_vectors = FusionModel(self.setup.models["video-embedding"].directory)
        self._modalities = {"picture", "ocr", *self._select_optional_modalities()}

    def run(self, jobs: Sequence[Job]) -> list[VideoEmbeddingOutput]:
        """Embed each video, and a new or edited one also in an older version that differs only in its encoder."""
        older_version = self._format_version(SENTENCE_ENCODER)
        is_older_version_read = older_version in self.setup.list_older_versions("video", self.model())
        outputs = []
        for job in jobs:
            output = VideoEmbeddingOutput(vector=self._embed_video(job, self._encoder_name))
            needs_older_vector = is_older_version_read and not job.is_backfill
            if needs_older_vector and (older_vector := self._embed_video(job, SENTENCE_ENCODER)) is not None:
                output.older_vectors[older_version] = older_vector
            outputs.append(output)
        return outputs

    def _embed_video(self, job: Job, encoder_name: str) -> np.ndarray | None:
        all_vectors = get_modality_vectors(job, encoder_name)
        vectors = {modality: vector for modality, vector in all_vectors.items() if modality in self._modalities}
        return self._fuse_vectors(vectors) if vectors else None

    def vectors(self, output: VideoEmbeddingOutput) -> list[Vector]:
        vectors_by_version = {self.model(): output.vector, **output.older_vectors}
        return [
            Vector("video", version, vector) for version, vector in vectors_by_version.items() if vector is not None
        ]
