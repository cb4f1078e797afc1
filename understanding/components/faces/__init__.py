"""The faces component: the enrolled people who appear in a video."""

from collections.abc import Iterator

from understanding.pipeline.component import Component, DisplayRow, TaskReference
from understanding.profile import Profile


class FacesComponent(Component):
    """Fills `video.people` once the `faces` task has a gallery."""

    stage = "understanding.components.faces.stage:Faces"
    tasks = (
        TaskReference("faces", "understanding.learning.tasks.photos:FacesTask"),
        TaskReference("face-detection", "understanding.learning.tasks.face_location:FaceDetectionTask"),
        TaskReference("face-landmarks", "understanding.learning.tasks.face_location:FaceLandmarksTask"),
        TaskReference("face-embedding", "understanding.learning.tasks.face_identity:FaceEmbeddingTask"),
        TaskReference("face-quality", "understanding.learning.tasks.face_identity:FaceQualityTask"),
    )
    field = "video.people"

    def format_rows(self, profile: Profile) -> Iterator[DisplayRow]:
        if profile.video and profile.video.people:
            yield "people", ", ".join(person.name for person in profile.video.people)
