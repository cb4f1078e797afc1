"""Videos, covers and previews on any fsspec file system.

A file's key is `ITEM_DIRECTORY/CONTENT_DIGEST[.SUFFIX]`, so equal content is stored once for each item, and a takedown
deletes one directory.
"""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import IO, Any

from content_models.atomic_write import write_remote_atomically
from understanding.store.remote import get_file_system, get_modification_time, translate_storage_errors

MEDIA_KEY_PATTERN = re.compile(r"[0-9a-f]{2}/[0-9a-f]{22}/[0-9a-f]{32}(?:\.(?:jpg|png|gif|webp|avif))?")
DIGEST_LENGTH = 32
COPY_BUFFER_BYTES = 2**20
SIGNATURE_BYTES = 12
_IMAGE_SIGNATURES = {
    ".jpg": rb"\xff\xd8\xff",
    ".png": rb"\x89PNG",
    ".gif": rb"GIF8",
    ".webp": rb"RIFF....WEBP",
    ".avif": rb"....ftypavif",
}


def compute_file_digest(path: Path) -> str:
    """Return the truncated SHA-256 digest of a file's content, as used in media keys."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def get_item_directory(item_id: str) -> str:
    """Return the key prefix of an item's files. It is a hash, so any id gives a valid path."""
    digest = hashlib.sha256(item_id.encode()).hexdigest()
    return f"{digest[:2]}/{digest[2:24]}"


def _detect_image_suffix(header: bytes) -> str:
    for suffix, signature in _IMAGE_SIGNATURES.items():
        if re.match(signature, header, re.DOTALL):
            return suffix
    return ""


class MediaStore:
    """The media files under one directory or URL. A file system error is raised as an Outage."""

    def __init__(self, url: str, public_url: str | None = None, check_owner: Callable[[], None] | None = None) -> None:
        """`check_owner` is called before each write or deletion, and raises if another store owns the location."""
        self._url = url.removeprefix("file://").rstrip("/")
        self._is_local = "://" not in self._url
        self._public_url = public_url
        self._check_owner = check_owner

    def get_uri(self, key: str) -> str:
        """Return the URI that profiles publish for `key`: under `public_url` if it is set."""
        if self._public_url:
            return f"{self._public_url.rstrip('/')}/{key}"
        return Path(self._url, key).absolute().as_uri() if self._is_local else f"{self._url}/{key}"

    def put_file(self, item_id: str, content: Path | bytes, digest: str) -> str:
        """Store `content`, which is the file with `digest` or was converted from it, and return its key.

        Only images get a suffix. A renamed video must keep its key, and FFmpeg detects the format from the content.
        """
        with BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
            key = f"{get_item_directory(item_id)}/{digest}{_detect_image_suffix(file.read(SIGNATURE_BYTES))}"
            file.seek(0)
            self._write_file(key, file)
        return key

    def put_bytes(self, item_id: str, content: bytes, suffix: str) -> str:
        """Store `content` as a file of `item_id`, and return its key."""
        key = f"{get_item_directory(item_id)}/{hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]}{suffix}"
        self._write_file(key, BytesIO(content))
        return key

    @contextmanager
    def open_local_path(self, key: str) -> Iterator[Path]:
        """Yield a local path with the content of `key`. A remote file is downloaded for the duration of the block."""
        if self._is_local:
            yield Path(self._url, key)
            return
        with tempfile.TemporaryDirectory() as temporary_directory:
            local_path = Path(temporary_directory, "media")
            with self._open_file_system() as file_system:
                file_system.get_file(f"{self._url}/{key}", str(local_path))
            yield local_path

    def get_size(self, key: str) -> int | None:
        """Return the size of `key` in bytes, or None if there is no such file."""
        with self._open_file_system() as file_system, suppress(FileNotFoundError):
            return file_system.size(f"{self._url}/{key}")
        return None

    def read_range(self, key: str, start: int, end: int) -> bytes:
        """Return the bytes of `key` from offset `start` up to, but excluding, `end`."""
        with self._open_file_system() as file_system:
            # The second positional parameter of s3fs is `version_id`.
            return file_system.cat_file(f"{self._url}/{key}", start=start, end=end)

    def copy_to(self, target: MediaStore, key: str) -> bool:
        """Copy `key` to `target` if it is not there. Return False if neither store has it."""
        if target.get_size(key) is not None:
            return True
        if self.get_size(key) is None:
            return False
        with self.open_local_path(key) as path, path.open("rb") as file:
            target._write_file(key, file)
        return True

    def list_files(self) -> Iterator[tuple[str, int, float]]:
        """Yield (key, size, modification time) for each media file, including those of unfinished writes."""
        for first_byte in range(256):
            with self._open_file_system() as file_system:
                details_by_path = file_system.find(f"{self._url}/{first_byte:02x}", detail=True)
            for path, details in details_by_path.items():
                key = "/".join(path.split("/")[-3:])
                if MEDIA_KEY_PATTERN.match(key):
                    yield key, details["size"], get_modification_time(details)

    def remove_files(self, keys: Iterable[str]) -> None:
        """Delete the files with these keys."""
        if self._check_owner:
            self._check_owner()
        for key in keys:
            with self._open_file_system() as file_system, suppress(FileNotFoundError):
                file_system.rm_file(f"{self._url}/{key}")

    def remove_items(self, item_ids: Iterable[str]) -> dict[str, str]:
        """Delete the items' directories, and return the cause for each item whose files could not all be deleted."""
        if self._check_owner:
            self._check_owner()
        failures = {}
        for item_id in item_ids:
            directory = f"{self._url}/{get_item_directory(item_id)}"
            with self._open_file_system() as file_system:
                if not file_system.exists(directory):
                    continue
                try:
                    file_system.rm(directory, recursive=True)
                except PermissionError as error:
                    failures[item_id] = str(error)
                except FileNotFoundError:
                    pass  # Another process has deleted it.
                # S3 answers a bulk deletion with 200 even if it refuses some keys, and not every s3fs release raises.
                if remaining_paths := file_system.find(directory):
                    failures.setdefault(item_id, f"the media store did not delete {remaining_paths[0]}")
        return failures

    @cached_property
    def _file_system(self) -> Any:
        return get_file_system(self._url)

    @contextmanager
    def _open_file_system(self) -> Iterator[Any]:
        with translate_storage_errors(f"The media store {self._url}"):
            yield self._file_system

    def _write_file(self, key: str, source_file: IO[bytes]) -> None:
        """Atomically write the content of `source_file` to `key`, unless that file exists."""
        url = f"{self._url}/{key}"
        with self._open_file_system() as file_system:
            if file_system.exists(url):
                return
            if self._check_owner:
                self._check_owner()
            if "s3" in file_system.protocol:  # An S3 upload is already atomic, and a move would copy the object.
                with tempfile.NamedTemporaryFile() as local_file:
                    shutil.copyfileobj(source_file, local_file, COPY_BUFFER_BYTES)
                    local_file.flush()
                    file_system.put_file(local_file.name, url)
                return
            file_system.makedirs(url.rpartition("/")[0], exist_ok=True)
            with (
                write_remote_atomically(file_system, url) as temporary_url,
                file_system.open(temporary_url, "wb") as target_file,
            ):
                shutil.copyfileobj(source_file, target_file, COPY_BUFFER_BYTES)
