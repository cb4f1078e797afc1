"""Covers of articles, the crops of covers, and generated titles."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from content_models.vision.cropping import CropHints, Cropper
from support import load_sample_image, run_cli
from understanding.components import LanguageOutput, OcrOutput, ScreenTextOutput, SpeechOutput, TagsOutput
from understanding.components.corrections import CorrectionContext, CorrectionRequest
from understanding.components.covers.correction import parse_corrections
from understanding.components.covers.crops import ASPECT_RATIOS, build_crop_hints, compute_crops
from understanding.components.images.output import ImageAnalysis, ImagesOutput
from understanding.components.ocr.stage import TextDetection
from understanding.components.title.descriptions import load_subjects
from understanding.errors import UserError
from understanding.item import Item
from understanding.pipeline.stage import Job
from understanding.profile import GeneratedTitle, Ocr, Picture, Profile, Tag, TimedLine
from understanding.store.cover_selection import get_cover_name
from understanding.store.media import MediaStore
from understanding.taxonomy.classes import load_taxonomy

CAT = load_sample_image("cat")
SIZE = (1600, 900)


def compute_coverage(crop, box, size=SIZE):
    """Return the fraction of `box`, whose edges are fractions of `size`, that is inside `crop`."""
    starts, ends = np.reshape(box, (2, 2)) * size
    crop_starts, crop_sides = np.reshape(crop, (2, 2))
    overlaps = np.minimum(ends, crop_starts + crop_sides) - np.maximum(starts, crop_starts)
    return np.prod(overlaps.clip(0) / (ends - starts))


@settings(max_examples=20, derandomize=True)
@given(st.integers(1, 5000), st.integers(1, 5000))
def test_crops_lie_within_the_image_and_have_their_aspect_ratio(image_width, image_height):
    for name, (left, top, width, height) in compute_crops(CAT, (image_width, image_height), CropHints()).items():
        assert 0 <= left < left + width <= image_width
        assert 0 <= top < top + height <= image_height
        assert abs(width - height * ASPECT_RATIOS[name]) < 1.5


@settings(max_examples=20, derandomize=True)
@given(st.floats(0, 0.85), st.floats(0, 0.7))
def test_every_crop_has_the_whole_face(left, top):
    face_box = (left, top, left + 0.15, top + 0.3)
    for crop in compute_crops(CAT, SIZE, CropHints(faces=[face_box])).values():
        assert compute_coverage(crop, face_box) > 0.96


def test_a_subtitle_is_whole_or_absent_and_a_signature_is_absent():
    subtitle = TextDetection("先把五花肉切成小块再焯水", 0.99, 0.2, 0.82, 0.8, 0.9)
    signature = TextDetection("@家常菜", 0.99, 0.86, 0.03, 0.98, 0.08)
    crops = compute_crops(CAT, SIZE, build_crop_hints(CAT, [], [subtitle, signature]))
    subtitle_coverages = {name: compute_coverage(crop, subtitle[2:]) for name, crop in crops.items()}
    assert subtitle_coverages == pytest.approx({"16:9": 1, "4:3": 1, "1:1": 0, "3:4": 0}, abs=0.04)
    assert max(compute_coverage(crop, signature[2:]) for crop in crops.values()) <= 0.02


def test_a_letterboxed_frame_is_cropped_to_its_content():
    frame = cv2.copyMakeBorder(cv2.resize(CAT, (480, 270)), 450, 130, 0, 0, cv2.BORDER_CONSTANT)
    crop = Cropper(frame, (480, 850), CropHints()).find_crop(16 / 9)
    assert crop == pytest.approx([0, 450, 480, 270], abs=12)


def test_an_article_gets_covers_from_its_photos_and_an_editor_can_choose_any_picture(harness):
    qr_code = cv2.resize(cv2.QRCodeEncoder.create().encode("follow us"), (400, 400), interpolation=cv2.INTER_NEAREST)
    images_by_name = {"qr": qr_code, "cat": CAT, "blurred": cv2.blur(load_sample_image("coffee"), (41, 41)) // 3}
    for name, image in images_by_name.items():
        Image.fromarray(image).save(harness.feed_directory / f"{name}.png")
    row = {"id": "post", "title": "我家的猫", "images": ["qr.png", "cat.png"], "cover": "blurred.png"}
    harness.ingest_content([row, {"id": "code", "title": "今天天气很好", "images": ["qr.png"]}])
    harness.process_pending()
    store = harness.store
    profile = store.get("post")
    [cover] = profile.covers
    assert cover.uri == profile.images[1].uri
    assert list(cover.crops) == ["16:9", "4:3", "1:1", "3:4"]
    assert store.get("code").covers == []
    assert {match.id: match.cover for match in store.recommend("new")}["post"] == cover.uri

    run_cli("correct", "post", "--cover", "supplied")
    chosen_cover, other_cover = store.get("post").covers
    assert chosen_cover.uri == profile.cover
    assert chosen_cover.crops["16:9"][2] == CAT.shape[1]
    assert other_cover == cover

    run_cli("correct", "post", "--cover", "2", "--crop", "1:1=10,20,100,100")
    [crop_correction] = store.correct("post", by="editor", crops={"4:3": [0, 0, 40, 30]})
    assert store.get("post").covers[0].crops == cover.crops | {"1:1": [10, 20, 100, 100], "4:3": [0, 0, 40, 30]}
    store.undo(crop_correction.id, by="editor")
    assert store.get("post").covers[0].crops == cover.crops | {"1:1": [10, 20, 100, 100]}
    with pytest.raises(UserError, match="beyond the cover"):
        store.correct("post", by="editor", crops={"1:1": [CAT.shape[1] - 99, 0, 100, 100]})
    with pytest.raises(UserError, match="is not 1:1"):
        store.correct("post", by="editor", crops={"1:1": [0, 0, 100, 90]})

    [first_correction] = store.correct("post", by="editor", cover=profile.images[0].uri, crops={"1:1": [0, 0, 9, 9]})
    store.correct("post", by="editor", crops={"4:3": [0, 0, 40, 30]})
    store.undo(first_correction.id, by="editor")
    assert store.get("post").covers[0].crops == {"4:3": [0, 0, 40, 30]}

    [correction] = store.correct("post", by="editor", cover=get_cover_name(cover.uri))
    harness.ingest_content([row | {"images": ["qr.png"]}])
    harness.process_pending()
    assert store.get("post").lost_corrections == [correction.id]


def test_a_crop_of_an_undecodable_cover_is_a_user_error(tmp_path):
    media = MediaStore(str(tmp_path))
    item = Item.model_construct(id="1", cover=media.put_bytes("1", b"\xff\xd8\xff truncated", ".jpg"))
    context = CorrectionContext(item, Profile.model_construct(), None, list, {}.get, media)
    request = CorrectionRequest(id="1", cover="supplied", crops={"1:1": [0, 0, 9, 9]})
    with pytest.raises(UserError, match="cannot be decoded"):
        list(parse_corrections(request, context))


def test_a_converted_cover_records_its_source_after_an_undecodable_picture():
    item = Item(id="1", updated_at=0, images=["1/truncated.jpg", "1/photo.heic"])
    attributes = {"width": 4, "height": 3, "role": "photo", "has_qr_code": False}
    output = ImagesOutput(images=[ImageAnalysis(source_key="1/photo.heic", key="1/copy.jpg", **attributes)])
    profile = Profile.model_construct(images=[Picture(uri="1/copy.jpg", text="", **attributes)])
    context = CorrectionContext(item, profile, None, list, {"images": output.model_dump_json()}.get, None)
    [(_, value)] = parse_corrections(CorrectionRequest(id="1", cover="1/copy.jpg"), context)
    assert value["of"] == "1/photo.heic"


@pytest.mark.parametrize(
    ("lines", "expected_title"),
    [
        (["Good morning, everyone", "How to repot an orchid at home"], "How to repot an orchid at home"),
        (["Good morning, everyone", "Thank you all for watching"], None),
    ],
)
def test_a_spoken_line_is_a_title_only_if_it_names_a_tag(harness, lines, expected_title):
    stage = harness.create_plan().stages["title"]
    stage.load()
    outputs = {
        "speech": SpeechOutput(lines=[TimedLine(text=line, start_s=0, end_s=1) for line in lines]),
        "language": LanguageOutput(code="en"),
        "ranked_tags": TagsOutput(tags=[Tag(name="Orchid", score=0.8, sources=["speech"])]),
    }
    [output] = stage.run([Job(Item(id="1", updated_at=0, video="1.mp4"), [stage], outputs)])
    assert output.title == (expected_title and GeneratedTitle(text=expected_title, source="speech"))


@pytest.mark.parametrize(("score", "expected_title"), [(0.99, "四百户摊主开进夜市"), (0.7, None)])
def test_the_topic_text_is_a_title_only_if_it_is_legible(harness, score, expected_title):
    stage = harness.create_plan().stages["title"]
    stage.load()
    line = TextDetection("四百户摊主开进夜市", score, 0.1, 0.1, 0.9, 0.2)
    outputs = {
        "ocr": OcrOutput(frames=[(time_s, [line]) for time_s in range(10)]),
        "screen_text": ScreenTextOutput(ocr=Ocr(topic=line.text), watermark=None, marks=[]),
    }
    [output] = stage.run([Job(Item(id="1", updated_at=0, video="1.mp4"), [stage], outputs)])
    assert output.title == (expected_title and GeneratedTitle(text=expected_title, source="ocr"))


def test_each_title_subject_is_a_built_in_picture_tag():
    tag_names = {term.name for leaf_class in load_taxonomy(None).classes for term in leaf_class.pictures}
    assert set(load_subjects()) <= tag_names
