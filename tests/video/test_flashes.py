"""Flashes in the cut detector, on thumbnails at 25 frames per second."""

import cv2
import numpy as np
import pytest

from support import load_sample_image
from understanding.video.decoder.cuts import THUMBNAIL_SIDE, CutDetector

CAT = load_sample_image("cat", (THUMBNAIL_SIDE, THUMBNAIL_SIDE))
COFFEE = load_sample_image("coffee", (THUMBNAIL_SIDE, THUMBNAIL_SIDE))


def brighten(image, level):
    return (image.astype(int) + level).clip(0, 255).astype(np.uint8)


def detect_cuts(images):
    detector = CutDetector()
    for index, image in enumerate(images):
        detector.add_frame(index / 25, cv2.cvtColor(image, cv2.COLOR_RGB2YUV).transpose(2, 0, 1).copy())
    return detector.finish_cuts(len(images) / 25)


@pytest.mark.parametrize(
    "levels",
    [[150] * 3, [255] * 8, [40] * 5, [200, 120, 60, 20], [150, 0, 0, 0, 150], [180, 180, 0] * 6],
    ids=["short", "white", "weak", "decaying", "double", "strobe"],
)
@pytest.mark.parametrize("image", [CAT, CAT // 4, np.full_like(CAT, 60)], ids=["lit", "dark", "plain"])
def test_flashes_are_not_cuts(image, levels):
    assert detect_cuts([image] * 20 + [brighten(image, level) for level in levels] + [image] * 20) == []


def test_a_white_transition_between_shots_is_one_cut():
    assert detect_cuts([CAT] * 25 + [brighten(CAT, 255)] * 4 + [COFFEE] * 25) == [1]


def test_a_cut_among_flashes_is_found():
    assert detect_cuts([CAT] * 23 + [brighten(CAT, 120), CAT, COFFEE, brighten(COFFEE, 120)] + [COFFEE] * 20) == [1]


def test_a_white_shot_that_lasts_is_not_a_flash():
    assert detect_cuts([CAT] * 25 + [brighten(CAT, 255)] * 25 + [CAT] * 25) == [1, 2]
