"""Tests the setting `key_frame_encoder`."""

import numpy as np
import pytest

from content_models.model_names import MOBILENET_V2
from support import write_video
from understanding.components.frames.stage import Frames
from understanding.components.shots.stage import Shots
from understanding.learning.inference import create_setup
from understanding.learning.tasks.media_stages import load_stage_runner
from understanding.pipeline.task import create_item


@pytest.mark.slow
def test_mobilenet_features_separate_scenes_with_the_same_colour_layout(harness):
    stripes = np.broadcast_to((np.arange(256) // 8 % 2 * 200 + 25).astype(np.uint8)[:, None, None], (256, 256, 3))
    checkerboard = np.where(stripes == stripes.transpose(1, 0, 2), 225, 25).astype(np.uint8)
    path = write_video(harness.feed_directory / "a.mp4", [stripes.copy()] * 20 + [checkerboard] * 20)

    def count_key_frames():
        return len(load_stage_runner([Shots, Frames], create_setup())(create_item(video=str(path)))[Frames].frames)

    assert count_key_frames() == 1
    harness.write_settings(f"key_frame_encoder = '{MOBILENET_V2}'")
    assert count_key_frames() == 2
