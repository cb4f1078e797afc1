"""Hash the content of a model's directory, reading its weights only once on each machine."""

import hashlib
from pathlib import Path

from content_models.model_directory import DIGEST_LENGTH
from content_models.runtime.cache import get_or_create_directory

DIGEST_FILE = "digest.txt"


def compute_directory_digest(directory: Path) -> str:
    """Return a hash of the names and contents of the files in `directory`, apart from hidden and Markdown files.

    The hash is cached under the files' metadata, which any write changes, so a later call reads no weights.
    """
    paths = [
        path
        for path in sorted(directory.iterdir())
        if path.is_file() and not path.name.startswith(".") and path.suffix != ".md"
    ]

    def save_digest(cache_directory: Path) -> None:
        hasher = hashlib.sha256()
        for path in paths:
            with path.open("rb") as file:
                hasher.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
        (cache_directory / DIGEST_FILE).write_text(hasher.hexdigest()[:DIGEST_LENGTH])

    cache_key = f"digest of {directory.resolve()} {[_read_metadata(path) for path in paths]}"
    return (get_or_create_directory(cache_key, save_digest) / DIGEST_FILE).read_text()


def _read_metadata(path: Path) -> tuple[str, int, int, int]:
    """Return the name, size and times of `path`. A copy can preserve the modification time, but not the change time."""
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns
