"""Copy a row's loaded media to the media store, and find the copies that its item already has."""

from pathlib import Path, PurePosixPath
from typing import NamedTuple

from understanding.feed.media_cells import get_cell_field
from understanding.feed.urls import compute_url_hash
from understanding.item import IMAGE_LIST_FIELDS, Edit, Item
from understanding.store.media import MediaStore


class LoadedMedia(NamedTuple):
    """A validated media file."""

    content: Path | bytes | str
    """A local file, its converted content, or the media key of the item's stored copy."""
    digest: str
    validators: str = ""
    """For a web URL, what makes the next download conditional."""


def find_stored_download(item: Item | None, field_name: str, url: str) -> LoadedMedia | None:
    """Return the file of `item`'s field `field_name` that was downloaded from `url`, with any signature."""
    if item is None or field_name not in item.fetched:
        return None
    value = getattr(item, field_name)
    keys = value if field_name in IMAGE_LIST_FIELDS else [value]
    url_hash = compute_url_hash(url)
    for key, validators in zip(keys, item.fetched[field_name].split("\n"), strict=False):
        if key and url_hash in validators:
            return LoadedMedia(key, _get_digest(key), validators)
    return None


def find_stored_copy(item: Item, digest: str) -> LoadedMedia | None:
    """Return the picture of `item` that has `digest`."""
    return next((LoadedMedia(key, digest) for key in item.image_keys if _get_digest(key) == digest), None)


def store_media(media_store: MediaStore, edit: Edit, media: dict[str, LoadedMedia]) -> None:
    """Copy `media`, which is by cell name, to `media_store`, and add its keys and validators to `edit`."""
    validators_by_key_by_field: dict[str, dict[str, str]] = {}
    for cell_name, (content, digest, validators) in media.items():
        key = content if isinstance(content, str) else media_store.put_file(edit.id, content, digest)
        validators_by_key_by_field.setdefault(get_cell_field(cell_name), {}).setdefault(key, validators)
    for field_name, validators_by_key in validators_by_key_by_field.items():
        keys = list(validators_by_key)
        edit.values[field_name] = keys if field_name in IMAGE_LIST_FIELDS else keys[0]
        edit.fetched[field_name] = "\n".join(validators_by_key.values()).rstrip("\n")


def _get_digest(key: str) -> str:
    return PurePosixPath(key).stem
