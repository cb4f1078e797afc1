"""A video's technical defects, on generated clips."""

import cv2
import numpy as np
import pytest

from support import load_sample_image, make_panning_frames, write_video
from understanding.components import Quality, Shots, VideoDefects

FRAME_COUNT = 24


class QualityWithoutOcr(Quality):
    uses = (VideoDefects,)


def add_bars(frame, height=0, width=0):
    return np.pad(frame, ((height, height), (width, width), (0, 0)))


@pytest.fixture(scope="module")
def clips():
    """The frames of each clip, with its expected defects."""
    image = np.tile(load_sample_image("cat", (400, 320)), (2, 2, 1))
    frames = make_panning_frames(image, FRAME_COUNT)
    return {
        "good": (frames, []),
        "small": ([frame[:180, :320].copy() for frame in frames], ["low_resolution"]),
        "blurred": ([cv2.GaussianBlur(frame, (0, 0), 4) for frame in frames], ["blur"]),
        "letterbox": ([add_bars(frame, height=60) for frame in frames], ["black_bars"]),
        "pillarbox": ([add_bars(frame, width=100) for frame in frames], ["black_bars"]),
        "dark_sky": ([np.pad(frame, ((120, 0), (0, 0), (0, 0))) for frame in frames], []),
        "still": (frames[:1] * FRAME_COUNT, ["still_image"]),
    }


def test_each_clip_has_exactly_its_defects(harness, clips):
    for name, (frames, _) in clips.items():
        write_video(harness.feed_directory / f"{name}.mp4", frames)
    harness.stages = [Shots, VideoDefects, QualityWithoutOcr]
    harness.ingest_content([{"id": name, "video": f"{name}.mp4"} for name in clips])
    harness.process_pending()
    store = harness.store
    actual_defects = {profile.id: profile.quality.video_defects for profile in store.scan()}
    assert actual_defects == {name: defects for name, (_, defects) in clips.items()}
    assert [profile.id for profile in store.query(quality_flag="blur")] == ["blurred"]
    assert store.require("good").quality.low_information == 0
