"""Serve the models that classify or tag a whole video."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from content_models.logits import sigmoid
from content_models.model_directory import ModelDirectory
from content_models.runtime import ExportSpec, load_network
from content_models.vision.videos.backbone import FEATURE_WIDTHS, compute_frame_features
from content_models.vision.videos.segments import CROP_SIZE, SEGMENT_COUNT, crop_frames, select_segment_frames

TSN_METHODS = {
    "tsn": {"shuffle": True, "netvlad": True},
    "tsn-shuffle": {"shuffle": True, "netvlad": False},
    "tsn-netvlad": {"shuffle": False, "netvlad": True},
    "tsn-plain": {"shuffle": False, "netvlad": False},
}
NEIGHBOUR_COUNT = 10
VOTE_SCALE = 40
NEUTRAL_COSINE = 0.74
"""A neighbour at this cosine has the weight 1, as does the constant vote for no tag."""


class VideoFrames(NamedTuple):
    """The input of a video model."""

    frames: Sequence[np.ndarray]
    """RGB images in time order for a TSN, and the SigLIP vectors of the key frames for any other method."""
    weights: Sequence[float] = ()
    """With vectors: the fraction of the video that each one represents."""

    def to_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the frame vectors [frames, width] and their weights [frames], normalized to a sum of 1."""
        return np.array(self.frames, np.float32), np.array(self.weights, np.float32) / np.float32(sum(self.weights))

    @property
    def mean_vector(self) -> np.ndarray:
        """The weighted mean of the frame vectors, as a unit vector."""
        vectors, weights = self.to_arrays()
        weighted_mean = weights @ vectors
        return weighted_mean / np.linalg.norm(weighted_mean)


def find_parent_indices(label_paths: Sequence[Sequence[str]]) -> list[int | None]:
    """Return the index of each path's parent in `label_paths`, or None if it has none there."""
    index_by_path = {tuple(path): index for index, path in enumerate(label_paths)}
    return [index_by_path.get(tuple(path[:-1])) for path in label_paths]


class VideoClassifier:
    """Serve the TSN, or the NetVLAD head over frame vectors, in `directory`."""

    def __init__(self, directory: ModelDirectory) -> None:
        config = directory.config
        self._config = config
        self._has_frozen_backbone = config.get("frozen_backbone", False)
        self._reads_pixels = config["method"] in TSN_METHODS and not self._has_frozen_backbone

        def build_spec() -> ExportSpec:
            from content_models.vision.videos.netvlad import VideoHead
            from content_models.vision.videos.temporal import TemporalNetwork
            from content_models.vision.videos.tsn import Tsn

            if self._has_frozen_backbone:
                features = np.ones((1, SEGMENT_COUNT, sum(FEATURE_WIDTHS)), np.float32)
                return ExportSpec(directory.load_weights(TemporalNetwork(config)), (features,), fixed_row_shape=True)
            if self._reads_pixels:
                pixels = np.zeros((2, SEGMENT_COUNT, CROP_SIZE, CROP_SIZE, 3), np.uint8)
                return ExportSpec(directory.load_weights(Tsn(config)), (pixels,), fixed_row_shape=True)
            vectors = np.ones((2, 3, config["width"]), np.float32)
            weights = np.ones((2, 3), np.float32)
            return ExportSpec(directory.load_weights(VideoHead(config, config["width"])), (vectors, weights))

        self._network = load_network(f"video network {directory.digest}", build_spec, exact=not self._reads_pixels)

    def predict_logits(self, video: VideoFrames) -> np.ndarray:
        """Return the temperature-scaled logits [classes] of `video`."""
        inputs: Sequence[np.ndarray]
        if self._has_frozen_backbone:
            features = compute_frame_features(video.frames)
            inputs = [features[select_segment_frames(len(features))].astype(np.float32)]
        elif self._reads_pixels:
            inputs = [crop_frames([video.frames[index] for index in select_segment_frames(len(video.frames))])]
        else:
            inputs = video.to_arrays()
        [[logits]] = self._network(*(array[None] for array in inputs))
        return logits.astype(np.float64) / self._config["temperature"]

    def predict_tag_probabilities(self, video: VideoFrames) -> np.ndarray:
        """Return the probabilities [classes] of the tags of `video`.

        A tag's logit is conditional on its parent, so no tag is more probable than its parent (Mohammed and
        Umaashankar, 2018). The classes are sorted, so each parent precedes its children.
        """
        probabilities = sigmoid(self.predict_logits(video))
        for index, parent_index in enumerate(find_parent_indices(self._config["classes"])):
            if parent_index is not None:
                probabilities[index] *= probabilities[parent_index]
        return probabilities


class NearestNeighbourTagger:
    """Tag a video by a vote of the most similar labelled videos. Nothing is fitted, so a tag needs only one example."""

    def __init__(self, directory: ModelDirectory) -> None:
        import faiss

        vectors = directory.load_arrays()["vectors"].astype(np.float32)
        self._labels = directory.config["labels"]
        self._class_count = len(directory.config["classes"])
        self._index = faiss.IndexFlatIP(vectors.shape[1])
        self._index.add(vectors)

    def predict_tag_probabilities(self, video: VideoFrames) -> np.ndarray:
        """Return each tag's fraction [classes] of the neighbours' votes for `video`."""
        [cosines], [row_indices] = self._index.search(video.mean_vector[None], min(NEIGHBOUR_COUNT, len(self._labels)))
        weights = np.exp(VOTE_SCALE * (cosines - NEUTRAL_COSINE))
        votes = np.zeros(self._class_count)
        for row_index, weight in zip(row_indices, weights, strict=True):
            votes[self._labels[row_index]] += weight
        return votes / (1 + weights.sum())
