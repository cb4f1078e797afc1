"""Marks a media or storage location with the id of the one store that may change it.

A restored or mistyped workspace can have production's `media_url` or `storage_url`. It may read there, but it writes
and deletes only after an explicit takeover.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

from understanding.errors import ForeignStoreError
from understanding.store.remote import get_file_system, translate_storage_errors, write_small_file

OWNER_FILE_NAME = "understanding-owner"
_DATA_DIRECTORY_PATTERN = re.compile(r"[0-9a-f]{2}|media|videos|models|indexes|event_segments")


@dataclass(frozen=True)
class Owner:
    """A store, as the owner of external locations."""

    id: str
    adopts_unmarked: bool = False
    """True for a store that predates owner files, whose locations hold its data but have no such file."""


def build_foreign_store_error(location: str, setting_name: str) -> ForeignStoreError:
    """Return the error for a write to a location that another store owns."""
    return ForeignStoreError(
        f"{location} belongs to another store, so it was left unchanged. Change {setting_name} to a location of this "
        "workspace's own, or run `understanding take-over` if this store replaces the other"
    )


def check_owner(url: str, setting_name: str, owner: Owner) -> None:
    """Raise ForeignStoreError unless `owner` owns the location at `url`. A location that has no owner is claimed."""
    with translate_storage_errors(f"The location {url}"):
        file_system = get_file_system(url)
        owner_file = f"{url}/{OWNER_FILE_NAME}"
        if file_system.exists(owner_file):
            if file_system.cat_file(owner_file).decode().strip() != owner.id:
                raise build_foreign_store_error(url, setting_name)
            return
        paths = []
        # `exists` would ask for the key without its slash, which credentials for the prefix do not cover.
        with suppress(FileNotFoundError):
            paths = file_system.ls(url, detail=False)
    has_data = any(_DATA_DIRECTORY_PATTERN.fullmatch(path.rstrip("/").rpartition("/")[2]) for path in paths)
    if has_data and not owner.adopts_unmarked:
        raise build_foreign_store_error(url, setting_name)
    write_owner(url, owner)


def write_owner(url: str, owner: Owner) -> None:
    """Make `owner` the owner of the location at `url`."""
    with translate_storage_errors(f"The location {url}"):
        write_small_file(url, OWNER_FILE_NAME, owner.id.encode())
