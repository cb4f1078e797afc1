"""Separate a row's media addresses from its other fields.

Each address has a cell name: its field's name, or for a list, a name such as "images.2".
"""

from collections.abc import Iterable, Mapping
from typing import Any

from understanding.feed.file_formats import PICTURE_FORMATS
from understanding.feed.media import MAX_IMAGE_COUNT
from understanding.feed.urls import is_url
from understanding.item import IMAGE_LIST_FIELDS

MENTIONED_IMAGES = "mentioned_images"
"""The field of the picture files that are only linked, so that they do not become items: a logo, or an avatar."""
MAX_MENTIONED_IMAGE_COUNT = 5000


def get_cell_field(cell_name: str) -> str:
    """Return the name of the field that the cell `cell_name` belongs to."""
    return cell_name.partition(".")[0]


def pop_media_cells(fields: dict[str, Any], warnings: list[str]) -> dict[str, str]:
    """Remove the media addresses from `fields`, and return them by cell name. Empty fields stay, to clear a value."""
    media_cells = {name: fields.pop(name) for name in ("video", "cover", "subtitles") if fields.get(name)}
    mentioned_images = list(fields.pop(MENTIONED_IMAGES, ()))
    for value in fields.get("extra", {}).values():
        if isinstance(value, str) and value[-5:].lower().endswith(PICTURE_FORMATS):
            mentioned_images.append(value)
    for field_name in IMAGE_LIST_FIELDS:
        if fields.get(field_name):
            addresses = fields.pop(field_name)
            media_cells |= _name_cells(field_name, addresses[:MAX_IMAGE_COUNT])
            if len(addresses) > MAX_IMAGE_COUNT:
                warnings.append(f"only the first {MAX_IMAGE_COUNT} of {len(addresses):,} pictures are read")
                mentioned_images += addresses[MAX_IMAGE_COUNT:]
    if mentioned_images:
        paths = [address for address in mentioned_images if not (is_url(address) or address.startswith("data:"))]
        media_cells |= _name_cells(MENTIONED_IMAGES, paths[:MAX_MENTIONED_IMAGE_COUNT])
    return media_cells


def has_image_cell(media_cells: Mapping[str, str]) -> bool:
    """Return whether `media_cells` has a picture of `images` or of the body."""
    return "images.0" in media_cells or "body_images.0" in media_cells


def needs_cover(fields: Mapping[str, Any], media_cells: Mapping[str, str]) -> bool:
    """Return whether a row has no content except perhaps a cover, so that an unreadable cover fails it."""
    return not (fields.get("title") or fields.get("body") or "video" in media_cells or has_image_cell(media_cells))


def _name_cells(field_name: str, addresses: Iterable[str]) -> dict[str, str]:
    return {f"{field_name}.{index}": address for index, address in enumerate(addresses)}
