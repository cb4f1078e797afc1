"""Images are decoded as a viewer shows them, whatever their format."""

from contextlib import suppress

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageOps
from pillow_heif import register_heif_opener

from support import load_sample_image
from understanding.errors import ItemError
from understanding.image.loading import decode_image, load_image

register_heif_opener()

FUZZ_COUNT = 200


@pytest.fixture(scope="module")
def photo():
    return Image.fromarray(load_sample_image("cat", (160, 96)))


def compute_difference(pixels, image):
    return np.abs(pixels.astype(int) - np.array(image.convert("RGB"))).mean()


@pytest.mark.parametrize(
    ("name", "mode", "is_web_ready"),
    [
        ("a.jpg", "RGB", True),
        ("a.jpg", "CMYK", False),
        ("a.png", "RGBA", True),
        ("a.webp", "RGB", True),
        ("a.avif", "RGB", True),
        ("a.bmp", "RGB", False),
        ("a.heic", "RGB", False),
    ],
)
def test_formats_and_colour_modes_give_the_same_pixels(tmp_path, photo, name, mode, is_web_ready):
    photo.convert(mode).save(tmp_path / name, quality=90)
    decoded_image = decode_image(tmp_path / name)
    assert compute_difference(decoded_image.pixels, photo) < 4
    assert decoded_image.is_web_ready == is_web_ready


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.heic", "a.avif"])
def test_exif_rotation_is_applied_once(tmp_path, photo, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / name, exif=exif.tobytes(), quality=90)
    decoded_image = decode_image(tmp_path / name, max_side=80)
    assert (decoded_image.width, decoded_image.height) == photo.size
    assert compute_difference(decoded_image.pixels, photo.resize((80, 48))) < 5


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_agrees_with_pillow(tmp_path, photo, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    photo.save(tmp_path / "a.png", exif=exif)
    expected_image = ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))
    decoded_image = decode_image(tmp_path / "a.png")
    assert (decoded_image.width, decoded_image.height) == expected_image.size
    assert compute_difference(decoded_image.pixels, expected_image) == 0


def test_16_bit_values_are_scaled(tmp_path, photo):
    grey_photo = photo.convert("L")
    Image.fromarray(np.array(grey_photo).astype(np.uint16) * 257).save(tmp_path / "a.png")
    assert compute_difference(load_image(tmp_path / "a.png"), grey_photo) == 0


@pytest.mark.parametrize(("colour", "expected_background"), [("black", 255), ("white", 0)])
def test_transparency_is_flattened_on_a_contrasting_background(tmp_path, colour, expected_background):
    image = Image.new("RGBA", (60, 30))
    ImageDraw.Draw(image).text((10, 10), "text", colour)
    image.save(tmp_path / "a.png")
    assert load_image(tmp_path / "a.png")[0, 0].tolist() == [expected_background] * 3


def test_a_fully_transparent_image_is_white(tmp_path):
    Image.new("RGBA", (8, 8)).save(tmp_path / "a.png")
    assert load_image(tmp_path / "a.png").min() == 255


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_an_animation_that_opens_on_black_gives_a_later_frame(tmp_path, photo, name):
    Image.new("RGB", photo.size).save(tmp_path / name, save_all=True, append_images=[photo])
    assert compute_difference(load_image(tmp_path / name), photo) < 6


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.gif", "a.webp", "a.avif", "a.heic"])
def test_a_truncated_file_raises_item_error(tmp_path, photo, name):
    path = tmp_path / name
    photo.save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(ItemError, match="is damaged"):
        load_image(path)


def test_an_invalid_colour_profile_is_ignored(tmp_path, photo):
    photo.convert("CMYK").save(tmp_path / "a.jpg", icc_profile=b"not a profile", quality=90)
    assert compute_difference(load_image(tmp_path / "a.jpg"), photo) < 4


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.gif", "a.webp", "a.bmp", "a.avif", "a.heic"])
def test_corrupt_bytes_give_pixels_or_item_error(tmp_path, photo, name):
    path = tmp_path / name
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Make: "camera", ExifTags.Base.XResolution: 72})
    thumbnail = photo.resize((16, 16))
    animation = {"save_all": True, "append_images": [thumbnail.rotate(90)]} if name in ("a.gif", "a.png") else {}
    thumbnail.save(path, exif=exif.tobytes(), **animation)
    original_bytes = np.fromfile(path, np.uint8)
    rng = np.random.default_rng(0)
    shapes = []
    for _ in range(FUZZ_COUNT):
        content = original_bytes.copy()
        content[rng.integers(len(content), size=2)] = rng.integers(256, size=2)
        content.tofile(path)
        with suppress(ItemError):
            shapes.append(load_image(path, 16).shape)
    assert {shape[2] for shape in shapes} == {3}


def test_too_many_pixels_raise_item_error(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "a.png")
    with pytest.raises(ItemError, match="over 80 million pixels"):
        load_image(tmp_path / "a.png")
