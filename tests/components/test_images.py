"""Picture posts through the whole pipeline, with the real models."""

import numpy as np
import pytest
import zxingcpp
from PIL import ExifTags, Image, ImageDraw, ImageFont

from support import WorkspaceHarness, load_sample_image, open_image
from understanding.services.processing import count_pending_items

RECIPE_LINES = [
    "Sourdough bread for beginners",
    "Mix flour, water and starter",
    "Knead the dough for ten minutes",
    "Bake the bread in a hot oven",
    "Batch number QX-7731",
]
FINANCE_BODY = (
    "The central bank raised interest rates on Thursday to fight inflation, and bond yields rose sharply. "
    "Investors sold bank shares, while economists warned that mortgage costs would slow the economy. "
) * 7


def draw_lines(size, lines, top, step):
    image = Image.new("RGB", size, "white")
    for index, line in enumerate(lines):
        font = ImageFont.load_default(22 if index else 28)
        ImageDraw.Draw(image).text((20, top + index * step), line, "black", font)
    return image


def write_pictures(directory):
    cat = Image.fromarray(load_sample_image("cat"))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    cat.transpose(Image.Transpose.ROTATE_90).save(directory / "rotated_cat.jpg", exif=exif)
    cat.save(directory / "cat.jpg")
    (directory / "truncated.jpg").write_bytes((directory / "cat.jpg").read_bytes()[:2000])
    draw_lines((440, 1400), RECIPE_LINES, 40, 320).save(directory / "recipe.png")
    draw_lines((440, 80), ["Follow us for football news"], 20, 0).save(directory / "banner.png")
    barcode = zxingcpp.create_barcode("https://example.com/join", zxingcpp.BarcodeFormat.QRCode)
    Image.fromarray(np.array(barcode.to_image(scale=3))).save(directory / "code.png")


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    harness = WorkspaceHarness(tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("pictures") / "feeds")
    write_pictures(harness.feed_directory)
    rows = [
        {"id": "cats", "title": "随手拍", "images": ["truncated.jpg", "rotated_cat.jpg", "code.png"]},
        {"id": "recipe", "cover": "recipe.png"},
        {"id": "banner", "images": ["banner.png"]},
        {"id": "illustrated", "title": "Rates rise again", "body": FINANCE_BODY, "cover": "cat.jpg"},
        {"id": "plain", "title": "Rates rise again", "body": FINANCE_BODY},
    ]
    harness.ingest_content(rows)
    harness.media_pass_count = count_pending_items(harness.create_plan(), "video")
    harness.process_pending()
    return harness


@pytest.fixture(scope="module")
def store(harness):
    return harness.store


def test_only_items_with_pictures_wait_for_the_media_pass(harness):
    assert harness.media_pass_count == 4


def test_a_damaged_picture_is_left_out_and_fails_nothing(store):
    profile = store.get("cats")
    assert profile.state == "done"
    assert [(image.role, image.has_qr_code) for image in profile.images] == [("photo", False), ("qr_code", True)]


def test_a_rotated_photo_is_published_upright(store):
    image = store.get("cats").images[0]
    assert (image.width, image.height) == (480, 270)
    assert open_image(image.uri).size == (480, 270)


def test_photos_give_a_post_its_category_and_tags(store):
    profile = store.get("cats")
    assert profile.category.path[0] == "宠物"
    assert (profile.tags[0].name, profile.tags[0].sources) == ("猫", ["picture"])


def test_a_tall_screenshot_gives_its_text_language_and_category(store):
    profile = store.get("recipe")
    assert profile.images[0].text.splitlines() == RECIPE_LINES
    assert profile.language == "en"
    assert profile.category.path[0] == "美食"


def test_a_banner_is_no_evidence(store):
    profile = store.get("banner")
    assert profile.images[0].role == "banner"
    assert profile.category is None
    assert profile.tags == []


def test_a_photo_does_not_change_a_long_article(store):
    assert store.get("illustrated").category == store.get("plain").category
    assert store.get("illustrated").tags == store.get("plain").tags


def test_only_photos_have_picture_vectors(store):
    assert store.embeddings(space="picture").ids == ["cats", "illustrated"]


def test_the_filter_selects_items_by_the_role_of_any_picture(store):
    assert [profile.id for profile in store.query(image_role="qr_code")] == ["cats"]


def test_search_finds_the_text_in_a_picture(store):
    best_match = store.search("QX-7731")[0]
    assert best_match.id == "recipe"
    assert "QX-7731" in best_match.snippet


def test_search_finds_what_a_photo_shows(store):
    assert "illustrated" in [match.id for match in store.search("a tabby cat", limit=2)]


def test_a_corrected_role_and_text_reach_the_stages_that_read_pictures(harness, store):
    harness.ingest_content([{"id": "edited", "images": ["cat.jpg", "banner.png"]}], name="edited.jsonl")
    harness.process_pending()
    values = {1: {"role": "banner"}, 2: {"role": "document", "text": "央行宣布加息，银行股和债券大跌"}}
    role_correction, *_ = store.correct("edited", by="editor", images=values)
    harness.process_pending()
    profile = store.get("edited")
    assert profile.images[1].text == values[2]["text"]
    assert profile.category.path[0] == "财经"
    assert profile.images[0].uri not in [cover.uri for cover in profile.covers]
    assert "edited" not in store.embeddings(space="picture").ids

    harness.ingest_content([{"id": "edited", "images": ["banner.png"]}], name="edited.jsonl")
    harness.process_pending()
    assert store.get("edited").lost_corrections == [role_correction.id]
    store.delete("edited")
