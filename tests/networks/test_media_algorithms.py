"""Tests video, audio and image algorithms on inputs whose correct result is known."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from content_models.audio.log_mel import compute_log_mel
from content_models.model_names import RESNET_18
from content_models.ocr.psenet.model import expand_kernels
from content_models.training.options import TrainingOptions
from content_models.vision.aesthetics.training import compute_earth_movers_distance
from content_models.vision.faces.gallery import Gallery, write_gallery
from content_models.vision.videos.model import VideoClassifier, VideoFrames
from content_models.vision.videos.segments import select_segment_frames
from content_models.vision.videos.training import (
    LabelledVideo,
    compute_partial_label_loss,
    oversample_rows,
    train_video_model,
)
from content_models.vision.videos.tsn import shuffle_channels
from support import load_sample_image, make_panning_frames

SEGMENT_COUNT = 8


@pytest.mark.slow
def test_end_to_end_tsn_training_updates_the_first_layer_and_generalises(tmp_path):
    images = [load_sample_image(name) for name in ("cat", "coffee")]
    rows = [
        LabelledVideo(VideoFrames(make_panning_frames(image, 3)), np.arange(2) == class_index)
        for class_index, image in enumerate(images)
    ]
    config = {"task": "video-category", "classes": [["a"], ["b"]], "end_to_end": True}
    first_layers = []
    for epoch_count in (1, 2):
        options = TrainingOptions("tsn", RESNET_18, epochs=epoch_count)
        model = train_video_model(rows, [], config, options, tmp_path / str(epoch_count))
        first_layers.append(model.load_arrays()["encoder.0.1.weight"])
    assert not np.array_equal(*first_layers)

    classifier = VideoClassifier(model)
    later_videos = [VideoFrames(make_panning_frames(image, 20)[-3:]) for image in images]
    assert [classifier.predict_logits(video).argmax() for video in later_videos] == [0, 1]


@pytest.fixture
def feature_maps():
    """Feature maps [frames, channels, 1, 1] of two videos. Every value is the index of its frame."""
    return torch.arange(2.0 * SEGMENT_COUNT)[:, None, None, None].expand(2 * SEGMENT_COUNT, 8, 1, 1)


def test_channel_shuffle_mixes_all_frames_of_one_video(feature_maps):
    shuffled_maps = shuffle_channels(feature_maps, 1)
    assert sorted(shuffled_maps[7].flatten().tolist()) == list(range(8))
    assert sorted(shuffled_maps[8].flatten().tolist()) == list(range(8, 16))


def test_channel_shuffle_is_invertible(feature_maps):
    assert torch.equal(shuffle_channels(shuffle_channels(feature_maps, 1), -1), feature_maps)


@given(st.integers(SEGMENT_COUNT, 500), st.floats(0, 0.999))
def test_one_frame_is_selected_from_each_segment(frame_count, offset):
    frame_indices = select_segment_frames(frame_count, offset)
    assert len(frame_indices) == SEGMENT_COUNT
    for segment_index, frame_index in enumerate(frame_indices):
        assert frame_index >= segment_index * frame_count // SEGMENT_COUNT
        assert frame_index <= (segment_index + 1) * frame_count / SEGMENT_COUNT


def test_partial_label_loss_downweights_unknown_tags_and_ignores_their_children():
    logits = torch.zeros(1, 4, requires_grad=True)
    compute_partial_label_loss(logits, torch.tensor([[1, -1, 0, 0]]), [None, None, None, 2]).backward()
    assert (logits.grad[0] / logits.grad[0, 1]).tolist() == pytest.approx([-1, 1, 0.3, 0])


def test_rows_with_rare_tags_are_oversampled():
    targets = np.array([[1, 0]] * 17 + [[0, 1]])
    assert np.bincount(oversample_rows(targets)).tolist() == [1] * 17 + [3]


def test_pure_tone_peaks_in_its_mel_band():
    samples = np.sin(2 * np.pi * 1000 * np.arange(16_000) / 16_000)
    assert compute_log_mel(samples).argmax(axis=1).tolist() == [19] * 98


@pytest.mark.parametrize(
    ("face_vector", "expected_name"),
    [
        pytest.param([0, 0], "a", id="nearest face but not nearest mean"),
        pytest.param([0.6, 0], "b", id="nearest mean"),
        pytest.param([1.5, 0], None, id="unknown person"),
    ],
)
def test_gallery_identifies_a_person_by_the_nearest_face(tmp_path, face_vector, expected_name):
    vectors = np.array([[0, 0], [0, 0.1], [3, 0], [3, 0], [0.5, 0], [0.5, 0]])
    gallery = Gallery(write_gallery(list("aaaabb"), vectors, {}, tmp_path))
    name, _ = gallery.identify_person(np.array([face_vector]))
    assert name == expected_name


def test_earth_movers_distance_grows_with_the_distance_between_ratings():
    assert compute_earth_movers_distance(torch.eye(3)[[0, 0, 0]], torch.eye(3)).tolist() == [0, 1, 2]


def test_scale_expansion_separates_adjacent_lines():
    kernels = np.zeros((2, 8, 9), bool)
    kernels[0, [1, 6], 1:8] = True
    kernels[1] = True
    assert expand_kernels(kernels).tolist() == [[1] * 9] * 4 + [[2] * 9] * 4
