"""Predict a video's category and tags from its frames, with models that the team has trained."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from pydantic import BaseModel

from content_models.logits import log_softmax, select_label_path
from content_models.vision.videos.model import TSN_METHODS, NearestNeighbourTagger, VideoClassifier, VideoFrames
from understanding.components.frames.stage import Frames
from understanding.pipeline.arrays import StoredVector
from understanding.pipeline.stage import Job
from understanding.profile import Category, Record, Tag
from understanding.video.decoder.messages import VideoMetadata
from understanding.video.scan import FrameBuffer, FrameStage

SEGMENT_BUFFER_SIZE = 48
"""The most frames from which a temporal segment network (TSN) samples its segments."""
SEGMENT_BUFFER_MAX_SIDE = 456
MIN_TAG_PROBABILITY = 0.35


def get_key_frame_input(job: Job) -> VideoFrames:
    """Return the input of every method but a TSN: the embeddings and shares of the job's key frames."""
    key_frames = job[Frames].frames
    return VideoFrames([frame.vector for frame in key_frames], [frame.share for frame in key_frames])


class _VideoLabelStage[Output: BaseModel](FrameStage[Output, FrameBuffer]):
    """A stage that runs the active model of `task`, and is off until there is one.

    A TSN takes part in the scan. Any other method reads the stored key frames, so its backfill decodes nothing.
    """

    task: ClassVar[str]
    needs = (Frames,)
    published = False

    @abstractmethod
    def predict_labels(self, frames: VideoFrames | None) -> Output:
        """Return the output for one video. `frames` is None if the video is blank."""

    def off(self) -> str:
        return self.setup.describe_missing_model(self.task)

    def model(self) -> str:
        return self.setup.get_model_label(self.task)

    def scans(self) -> bool:
        return self.setup.models[self.task].directory.config["method"] in TSN_METHODS

    def watcher(self) -> FrameBuffer:
        return FrameBuffer(SEGMENT_BUFFER_SIZE, SEGMENT_BUFFER_MAX_SIDE)

    def run(self, jobs: Sequence[Job]) -> list[Output]:
        if self.scans():
            return super().run(jobs)
        return [self.predict_labels(None if job[Frames].blank else get_key_frame_input(job)) for job in jobs]

    def conclude(self, job: Job, observer: FrameBuffer, metadata: VideoMetadata) -> Output:
        # Evaluation runs a TSN without the `frames` stage.
        key_frames = job.get(Frames)
        is_blank = key_frames is not None and key_frames.blank
        return self.predict_labels(None if is_blank else VideoFrames([sample.picture for sample in observer.samples]))


class VideoCategoryOutput(Record):
    """The category from a video's frames. Both fields are None for a blank video."""

    category: Category | None = None
    log_chances: StoredVector | None = None
    """The log-probability of each of the model's classes."""


class VideoCategory(_VideoLabelStage[VideoCategoryOutput]):
    """Classify each video with the `video-category` model. The `category` stage fuses the result with the text's."""

    name = "video_category"
    task = "video-category"
    output = VideoCategoryOutput

    def load(self) -> None:
        self._model_version = self.setup.models[self.task]
        self._classifier = VideoClassifier(self._model_version.directory)

    def predict_labels(self, frames: VideoFrames | None) -> VideoCategoryOutput:
        if frames is None:
            return VideoCategoryOutput()
        logits = self._classifier.predict_logits(frames)
        path, score = select_label_path(self._model_version.directory.config["classes"], logits)
        category = Category(path=path, path_en=path, score=score, source=str(self._model_version))
        return VideoCategoryOutput(category=category, log_chances=log_softmax(logits))


class VideoTagsOutput(Record):
    """The tags from a video's frames, best first."""

    tags: list[Tag]


class VideoTags(_VideoLabelStage[VideoTagsOutput]):
    """Tag each video with the `video-tags` model. The `tags` stage merges the result with its other candidates."""

    name = "video_tags"
    task = "video-tags"
    output = VideoTagsOutput

    def load(self) -> None:
        model_directory = self.setup.models[self.task].directory
        self._tag_names = [path[-1] for path in model_directory.config["classes"]]
        self._tagger: NearestNeighbourTagger | VideoClassifier
        if model_directory.config["method"] == "neighbours":
            self._tagger = NearestNeighbourTagger(model_directory)
        else:
            self._tagger = VideoClassifier(model_directory)

    def predict_labels(self, frames: VideoFrames | None) -> VideoTagsOutput:
        if frames is None:
            return VideoTagsOutput(tags=[])
        probabilities = self._tagger.predict_tag_probabilities(frames)
        tags = [
            Tag(name=self._tag_names[index], score=round(probabilities[index], 3), sources=["picture"])
            for index in np.argsort(-probabilities, kind="stable")
            if probabilities[index] >= MIN_TAG_PROBABILITY
        ]
        return VideoTagsOutput(tags=tags)
