"""Access to fsspec file systems that other machines also write to."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from understanding.errors import Outage, UserError

# The key of the modification time in a listing differs between file systems.
_MODIFICATION_TIME_KEYS = ("LastModified", "mtime", "last_modified", "created")


def get_file_system(url: str, **options: Any) -> Any:
    """Return the fsspec file system for `url`, with no listings cache, so that it sees other machines' writes."""
    options = {"use_listings_cache": False} | options
    if url.startswith(("s3://", "s3a://")):
        from understanding.store.s3 import open_s3

        return open_s3(options)
    from fsspec.core import url_to_fs

    file_system, _ = url_to_fs(url, **options)
    return file_system


def write_small_file(directory_url: str, file_name: str, content: bytes) -> None:
    """Write `content` to `file_name` in `directory_url`, which is created if the file system has directories."""
    file_system = get_file_system(directory_url)
    file_system.makedirs(directory_url, exist_ok=True)
    file_system.pipe_file(f"{directory_url}/{file_name}", content)


@contextmanager
def translate_storage_errors(description: str) -> Iterator[None]:
    """Raise any storage error in the block as an Outage of `description`. Each backend has its own exception types."""
    try:
        yield
    except Outage, UserError:
        raise
    except Exception as error:
        raise Outage(f"{description} is unavailable: {error}") from error


def get_modification_time(details: dict[str, Any]) -> float:
    """Return the Unix modification time in an entry of an fsspec listing, or 0 if it has none."""
    modified_at = next((details[key] for key in _MODIFICATION_TIME_KEYS if details.get(key)), 0)
    return modified_at.timestamp() if hasattr(modified_at, "timestamp") else modified_at
