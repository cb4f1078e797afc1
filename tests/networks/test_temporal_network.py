"""Tests the trained layers of a TSN on tiny clips whose class is the direction in which they play."""

import numpy as np
import pytest
import torch

from content_models.training.options import TrainingOptions
from content_models.vectors import l2_normalize
from content_models.vision.videos import feature_store, training
from content_models.vision.videos.backbone import CELL_WIDTH, GRID_SIZE, MOBILENET_WIDTH, SIGLIP_WIDTH
from content_models.vision.videos.model import VideoFrames
from content_models.vision.videos.segments import SEGMENT_COUNT
from content_models.vision.videos.temporal import TemporalNetwork, transpose_groups

FRAME_COUNT = SEGMENT_COUNT
RNG = np.random.default_rng(0)
VECTOR_PROJECTION = RNG.normal(size=(GRID_SIZE**2, MOBILENET_WIDTH))
CELL_PROJECTION = RNG.normal(size=CELL_WIDTH) / CELL_WIDTH**0.5


def project_pixels(frames):
    """Replace the backbone, which takes long to compile, with random projections of each frame and of each pixel."""
    pixels = np.reshape(frames, (len(frames), -1))
    part_vectors = np.full((len(frames), SIGLIP_WIDTH), SIGLIP_WIDTH**-0.5)
    cells = (pixels[..., None] * CELL_PROJECTION).reshape(len(frames), -1)
    return np.hstack([part_vectors, l2_normalize(pixels @ VECTOR_PROJECTION), cells]).astype(np.float16)


def generate_videos(clip_count, seed):
    """Return clips in which a bar falls over a random background, each forwards and backwards."""
    rng = np.random.default_rng(seed)
    videos = []
    for _ in range(clip_count):
        frames = np.tile(rng.uniform(0, 0.5, (GRID_SIZE, GRID_SIZE)), (FRAME_COUNT, 1, 1))
        rows = np.linspace(rng.integers(3), GRID_SIZE - 1 - rng.integers(3), FRAME_COUNT).round().astype(int)
        column = rng.integers(GRID_SIZE - 3)
        frames[np.arange(FRAME_COUNT), rows, column : column + 4] = 1
        videos.append(training.LabelledVideo(VideoFrames(list(frames)), np.array([True, False])))
        videos.append(training.LabelledVideo(VideoFrames(list(frames[::-1])), np.array([False, True])))
    return videos


@pytest.fixture
def measure_accuracy(tmp_path, monkeypatch):
    """A function that trains a method, and returns its accuracy on other clips."""
    monkeypatch.setenv("UNDERSTANDING_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(feature_store, "compute_frame_features", project_pixels)
    monkeypatch.setattr(training, "_embed_class_names", lambda paths: np.zeros((len(paths), SIGLIP_WIDTH), np.float32))

    def train_and_score(method, epoch_count):
        config = {"task": "video-category", "classes": [["forwards"], ["backwards"]]}
        options = TrainingOptions(method, epochs=epoch_count)
        model = training.train_video_model(generate_videos(16, seed=1), [], config, options, tmp_path / "model")
        network = model.load_weights(TemporalNetwork(model.config))
        videos, targets = zip(*generate_videos(10, seed=2), strict=True)
        logits = network(torch.tensor(np.stack([project_pixels(video.frames) for video in videos])).float())
        return np.mean(logits.argmax(1).numpy() == np.argmax(targets, axis=1))

    return train_and_score


@pytest.mark.parametrize(
    ("method", "epoch_count"),
    [
        ("tsn-netvlad", 8),
        pytest.param("tsn-shuffle", 15, marks=pytest.mark.slow),
        pytest.param("tsn", 8, marks=pytest.mark.slow),
    ],
)
def test_temporal_variant_tells_forwards_from_backwards(measure_accuracy, method, epoch_count):
    assert measure_accuracy(method, epoch_count) >= 0.9


def test_plain_variant_cannot_tell_forwards_from_backwards(measure_accuracy):
    assert measure_accuracy("tsn-plain", epoch_count=8) == 0.5


def test_video_shuffle_gives_a_frame_one_group_of_every_frame_in_time_order():
    # Each value is 100 * video + 10 * frame + group.
    values = 100 * torch.arange(2)[:, None, None] + 10 * torch.arange(8)[:, None] + torch.arange(8)
    feature_maps = values.reshape(16, 8, 1, 1)
    shuffled_maps = transpose_groups(feature_maps)
    assert shuffled_maps[8 + 3].flatten().tolist() == [103, 113, 123, 133, 143, 153, 163, 173]
    assert torch.equal(transpose_groups(shuffled_maps), feature_maps)
