"""Validate the videos, pictures and subtitles that rows name, and convert those that are not stored as they are."""

from pathlib import Path

from understanding.errors import ItemError, UserError
from understanding.image.formats import open_image
from understanding.item import IMAGE_LIST_FIELDS
from understanding.tables.encoding import SUBTITLE_ENCODINGS, detect_encoding
from understanding.tables.streams import READ_ERRORS, read_text

MAX_BYTES_BY_FIELD = {
    "video": 16 * 2**30,
    "subtitles": 16 * 2**20,
    **dict.fromkeys(("cover", *IMAGE_LIST_FIELDS), 64 * 2**20),
}
MAX_IMAGE_COUNT = 100
"""For each of an item's `images` and `body_images`."""


class MediaUnavailableError(UserError):
    """A download failed, and may succeed in a later run."""


def validate_media(field_name: str, path: Path, display_name: object) -> None:
    """Raise UserError unless `path` is a readable file within the limits for the media field `field_name`.

    Messages identify the file as `display_name`, because `path` may be a temporary copy.
    """
    try:
        if not path.is_file():
            raise UserError(f"there is no file {display_name}")
        with path.open("rb"):
            size_bytes = path.stat().st_size
    except OSError as error:
        raise UserError(f"cannot read {display_name}: {error.strerror}") from None
    check_size(size_bytes, MAX_BYTES_BY_FIELD[field_name], display_name)
    if field_name not in ("video", "subtitles"):
        try:
            with open_image(path):
                pass
        except ItemError as error:
            raise UserError(f"{display_name} {error}") from None


def check_size(size_bytes: int, max_bytes: int, display_name: object) -> None:
    """Raise UserError about the file `display_name` if `size_bytes` exceeds `max_bytes`."""
    if size_bytes > max_bytes:
        raise UserError(f"{display_name} is over {max_bytes >> 20:,} MB")


def convert_media(field_name: str, path: Path, encoding: str | None, display_name: object) -> bytes | None:
    """Return the content to store in place of the valid file at `path`, or None to store the file itself.

    Subtitles are decoded from `encoding` and become UTF-8. A HEIC cover becomes a JPEG, because profiles publish it.
    """
    try:
        if field_name == "subtitles":
            return read_text(path, encoding or detect_encoding([path.read_bytes()], SUBTITLE_ENCODINGS)).encode()
        if field_name == "cover":
            with open_image(path) as image:
                is_heic = image.format == "HEIF"
            if is_heic:
                from understanding.image.loading import encode_jpeg, load_image

                return encode_jpeg(load_image(path))
    except (ItemError, *READ_ERRORS) as error:
        raise UserError(f"cannot read {display_name}: {error}") from None
    return None
