"""Disguised reposts of videos and of picture posts."""

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from content_models.vision.content_region import find_content_region
from content_models.vision.signature_comparison import compare_signatures
from content_models.vision.video_signature import SIGNATURE_FPS, compute_signature, compute_signature_keys
from support import load_sample_image
from understanding.components.duplicates.picture_signature import PictureSignature
from understanding.components.duplicates.visual_comparison import PictureSet
from video_edits import add_blurred_background, crop_image, mirror_image

SCENE = cv2.cvtColor(load_sample_image("coffee", (480, 270)), cv2.COLOR_RGB2GRAY)
FRAME_HEIGHT = 108
FRAME_WIDTH = 192


def render_frame(time_s):
    """Return the view of a camera whose path over SCENE never repeats."""
    left = round(140 + 90 * np.sin(0.31 * time_s) + 40 * np.sin(1.13 * time_s))
    top = round(80 + 50 * np.sin(0.23 * time_s + 1) + 25 * np.sin(0.83 * time_s))
    return SCENE[top : top + FRAME_HEIGHT, left : left + FRAME_WIDTH]


def sign_frames(images):
    frames = np.stack([cv2.resize(image, (96, 96), interpolation=cv2.INTER_NEAREST_EXACT) for image in images])
    return compute_signature(frames, find_content_region(frames))


def list_times(start_s, end_s, speed=1):
    return np.arange(start_s, end_s, speed / SIGNATURE_FPS)


@pytest.fixture(scope="module")
def original():
    return sign_frames(map(render_frame, list_times(0, 90)))


@settings(max_examples=15, derandomize=True)
@given(
    is_mirrored=st.booleans(),
    crop=st.floats(0, 0.18),
    is_blurred=st.booleans(),
    speed=st.floats(0.8, 1.3),
    start_s=st.floats(0, 78),
)
@example(is_mirrored=True, crop=1 / 6, is_blurred=True, speed=1.2, start_s=41.1)
def test_an_excerpt_with_any_edits_is_looked_up_and_matched(original, is_mirrored, crop, is_blurred, speed, start_s):
    images = [crop_image(render_frame(time_s), crop) for time_s in list_times(start_s, start_s + 12, speed)]
    if is_mirrored:
        images = list(map(mirror_image, images))
    if is_blurred:
        images = list(map(add_blurred_background, images))
    repost = sign_frames(images)
    assert set(compute_signature_keys(repost)) & set(compute_signature_keys(original))
    assert compare_signatures(repost, original) == (False, is_mirrored)


def test_other_footage_of_the_same_scene_does_not_match(original):
    assert compare_signatures(sign_frames(map(render_frame, list_times(100, 112))), original) is None


def test_different_stills_between_the_same_bars_do_not_match():
    photos = [load_sample_image(name, (FRAME_WIDTH, FRAME_HEIGHT))[..., 1] for name in ("cat", "coffee")]
    stills = [cv2.copyMakeBorder(photo // 8 + 200, 90, 90, 0, 0, cv2.BORDER_CONSTANT) for photo in photos]
    assert compare_signatures(*(sign_frames([still] * 8) for still in stills)) is None


@pytest.mark.parametrize("margin", [20, 60, 120])
def test_a_picture_with_margins_matches_its_mirror_image(margin):
    picture = cv2.copyMakeBorder(SCENE // 2, margin, margin, margin, margin, cv2.BORDER_CONSTANT, value=255)
    assert compare_signatures(sign_frames([picture]), sign_frames([mirror_image(picture)])).is_still


@pytest.mark.parametrize(
    ("other_text", "expected_count"),
    [
        pytest.param(
            "第{}期日报：东区新增12户，西区新增48户，累计办理305件，平均用时7天，清各单位按时上报", 1, id="OCR error"
        ),
        pytest.param(
            "第{}期日报：东区新增13户，西区新增46户，累计办理315件，平均用时7天，请各单位按时上报",
            0,
            id="other numbers",
        ),
    ],
)
def test_screenshots_are_compared_by_their_text(other_text, expected_count):
    text = "第{}期日报：东区新增12户，西区新增48户，累计办理305件，平均用时7天，请各单位按时上报"
    first, second = (
        PictureSet([PictureSignature(pictures=np.zeros(0, np.uint8), words=words.format(5))])
        for words in (text, other_text)
    )
    assert first.count_shared_pictures(second) == expected_count


def test_posts_with_the_same_pictures_are_duplicates_and_one_shared_photo_is_no_evidence(harness):
    images_by_name = {name: load_sample_image(name) for name in ("cat", "coffee", "space")}
    images_by_name["cat-mirrored"] = mirror_image(images_by_name["cat"])
    images_by_name["coffee-cropped"] = crop_image(images_by_name["coffee"])
    for name, image in images_by_name.items():
        Image.fromarray(image).save(harness.feed_directory / f"{name}.jpg")
    caption = "每天分享一组好看的图片"
    harness.ingest_content(
        [
            {"id": "original", "title": caption, "images": ["cat.jpg", "coffee.jpg"], "published_at": "2027-01-01"},
            {"id": "repost", "images": ["coffee-cropped.jpg", "cat-mirrored.jpg"], "published_at": "2027-01-02"},
            {"id": "stock", "title": "养猫须知", "images": ["cat.jpg"]},
            {"id": "series", "title": caption, "images": ["space.jpg"]},
        ]
    )
    harness.process_pending()
    original_ids = {profile.id: profile.original_id for profile in harness.store.scan()}
    assert original_ids == {"original": "original", "repost": "original", "stock": None, "series": None}
