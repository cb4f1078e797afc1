"""Identify the enrolled people in a video. Without a gallery, no face is embedded and nothing about one is stored."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from content_models.pretrained import get_model_version
from understanding.components.faces.loading import DETECTION_TASK, LANDMARKS_TASK, QUALITY_TASK, load_gallery
from understanding.pipeline.arrays import StoredVector
from understanding.pipeline.stage import Job
from understanding.profile import Person, Profile, Record
from understanding.video.decoder.messages import FrameSample, VideoMetadata
from understanding.video.scan import FrameBuffer, FrameStage

if TYPE_CHECKING:
    from content_models.vision.faces.chain import FaceChain

BUFFER_SIZE = 48
BUFFER_MAX_SIDE = 800
MAX_EMBEDDED_FACES = 48
FACES_PER_CLUSTER = 3
"""The number of best faces of a cluster by which it is identified."""
CHAIN_TASKS = (DETECTION_TASK, LANDMARKS_TASK, QUALITY_TASK)
"""The tasks whose active models the stage runs. The embedder is the one that enrolled the gallery."""


class FacesOutput(Record):
    """The enrolled people in a video, by descending score."""

    people: list[Person]
    vector: StoredVector | None = None
    """The embedding of the most frequent face, for the `video_embedding` stage."""


class _AlignedFace(NamedTuple):
    quality: float
    time_s: float
    chip: np.ndarray


def _detect_best_faces(samples: Sequence[FrameSample], chain: FaceChain) -> list[_AlignedFace]:
    """Return at most `MAX_EMBEDDED_FACES` faces from `samples`, by descending quality."""
    faces = []
    for sample in samples:
        for face in chain.detect_faces(sample.picture):
            chip = chain.align_face(sample.picture, face)
            faces.append(_AlignedFace(chain.score_face(face, chip), sample.time_s, chip))
    return sorted(faces, key=lambda face: -face.quality)[:MAX_EMBEDDED_FACES]


class Faces(FrameStage[FacesOutput, FrameBuffer]):
    """Cluster the faces in each video, and look each cluster up in the gallery. Off until a gallery is promoted."""

    name = "faces"
    output = FacesOutput

    def off(self) -> str:
        return self.setup.describe_missing_model("faces")

    def model(self) -> str:
        from content_models.vision.faces.embedder import PUBLISHED_VERSION

        weights = self.setup.settings.face_weights
        weights_version = get_model_version(weights) if weights else PUBLISHED_VERSION
        trained_labels = map(self.setup.get_model_label, self._list_trained_tasks())
        return " ".join([self.setup.get_model_label("faces"), weights_version, *trained_labels])

    def _list_trained_tasks(self) -> list[str]:
        return [task for task in CHAIN_TASKS if not self.setup.describe_missing_model(task)]

    def load(self) -> None:
        models_by_task = {task: self.setup.models[task].directory for task in self._list_trained_tasks()}
        gallery_directory = self.setup.models["faces"].directory
        self._gallery, self._chain = load_gallery(gallery_directory, self.setup.settings.face_weights, models_by_task)

    def watcher(self) -> FrameBuffer:
        return FrameBuffer(BUFFER_SIZE, BUFFER_MAX_SIDE)

    def conclude(self, job: Job, observer: FrameBuffer, metadata: VideoMetadata) -> FacesOutput:
        from content_models.vision.faces.detection import cluster_faces

        faces = _detect_best_faces(observer.samples, self._chain)
        if not faces:
            return FacesOutput(people=[])
        vectors = self._chain.embedder.embed_chips([face.chip for face in faces])
        clusters = sorted(cluster_faces(vectors), key=len, reverse=True)
        people_by_name: dict[str, Person] = {}
        for face_indices in clusters:
            name, score = self._gallery.identify_person(vectors[face_indices[:FACES_PER_CLUSTER]])
            if name:
                person = people_by_name.setdefault(name, Person(name=name, score=0, times_s=[]))
                person.score = max(person.score, round(score, 3))
                cluster_times_s = {round(faces[index].time_s, 3) for index in face_indices}
                person.times_s = sorted({*person.times_s, *cluster_times_s})
        main_face_vector = vectors[clusters[0][:FACES_PER_CLUSTER]].mean(axis=0) - self._chain.embedder.blank_vector
        people = sorted(people_by_name.values(), key=lambda person: -person.score)
        return FacesOutput(people=people, vector=main_face_vector)

    def publish(self, output: FacesOutput, profile: Profile) -> None:
        if profile.video:
            profile.video.people = output.people
