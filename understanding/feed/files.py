"""Find input files on this machine, and detect whether one has changed or is still being copied."""

import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

import psutil

from understanding.errors import UserError
from understanding.feed.file_formats import DOCUMENT_FORMATS, STILL_IMAGE_FORMATS, SYNDICATION_FORMATS, VIDEO_FORMATS
from understanding.settings import validate_source_name
from understanding.store.media import MEDIA_KEY_PATTERN
from understanding.tables.reader import TABLE_FORMATS, is_table_file
from understanding.tables.streams import get_file_format

INPUT_FORMATS = (*TABLE_FORMATS, *SYNDICATION_FORMATS, *DOCUMENT_FORMATS, *VIDEO_FORMATS, *STILL_IMAGE_FORMATS)
ASSET_DIRECTORY_SUFFIXES = ("_files", ".files", ".assets")
"""Browsers and Markdown editors save the assets of NAME.html or NAME.md in NAME with one of these."""
MAX_SOURCE_NAME_LENGTH = 64


@dataclass(frozen=True)
class InputFile:
    """A file to ingest, and the name of the source that it belongs to."""

    path: Path
    source: str | None

    @property
    def is_table(self) -> bool:
        return is_table_file(self.path)


def get_change_token(path: Path) -> str:
    """Return "SIZE:MTIME_NS:CTIME_NS" for `path`, which changes when the file does, or "" if it does not exist."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def find_input_files(root: Path, source: str | None, inbox: Path) -> list[InputFile]:
    """Return the input files at or under `root`.

    They belong to `source`. If that is None, a file in a subdirectory of `inbox` belongs to the source of that name.
    """
    if not root.exists():
        if root == inbox:  # A read-only workspace has no inboxes.
            return []
        raise UserError(f"{root} does not exist")
    if root.is_file() and get_file_format(root) not in INPUT_FORMATS:
        raise UserError(f"{root} is not in a known format; the formats are {', '.join(INPUT_FORMATS)}")
    if source:
        validate_source_name(source)
    root = root.resolve()
    inbox = inbox.resolve()
    paths = [root] if root.is_file() else _walk_directory(root)
    return [InputFile(path, source or infer_source_name(path, inbox)) for path in paths]


def select_input_files[T: PurePath](relative_paths: Iterable[T]) -> list[T]:
    """Return those of `relative_paths` that have a known format and do not belong to another file.

    This omits hidden files, Office lock files, documents' asset directories, videos' thumbnails and stored media.
    """
    format_by_path = {path: get_file_format(path) for path in relative_paths}
    asset_directories: set[tuple[str, ...]] = set()
    video_stems = set()
    for path, file_format in format_by_path.items():
        if file_format in DOCUMENT_FORMATS:
            stem = path.name[: path.name.lower().rindex(file_format)]
            asset_directories.update((*path.parts[:-1], stem + suffix) for suffix in ASSET_DIRECTORY_SUFFIXES)
        elif file_format in VIDEO_FORMATS:
            video_stems.add((*path.parts[:-1], path.stem))

    def is_input_file(path: PurePath, file_format: str) -> bool:
        parts = path.parts
        return (
            file_format in INPUT_FORMATS
            and not any(map(_is_hidden, parts))
            and not any(parts[:length] in asset_directories for length in range(1, len(parts)))
            and not (file_format in STILL_IMAGE_FORMATS and (*parts[:-1], path.stem) in video_stems)
            and not MEDIA_KEY_PATTERN.fullmatch("/".join(parts[-3:]))
        )

    return [path for path, file_format in format_by_path.items() if is_input_file(path, file_format)]


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in ("__MACOSX", "@eaDir")


def infer_source_name(path: Path, inbox: Path) -> str | None:
    """Return the name of the subdirectory of `inbox` that has `path`, or None if there is none."""
    if not path.parent.is_relative_to(inbox) or path.parent == inbox:
        return None
    return path.relative_to(inbox).parts[0].replace(":", "_")[:MAX_SOURCE_NAME_LENGTH]


def _walk_directory(root: Path) -> Iterator[Path]:
    """Yield the resolved paths of the input files under `root`, except symbolic links that lead out of it."""
    relative_paths: list[PurePath] = []
    for directory, subdirectory_names, file_names in os.walk(root):
        subdirectory_names[:] = [name for name in subdirectory_names if not _is_hidden(name)]
        relative_directory = PurePath(directory).relative_to(root)
        relative_paths += [relative_directory / name for name in file_names]
    for relative_path in select_input_files(relative_paths):
        path = (root / relative_path).resolve()
        if path.is_file() and path.is_relative_to(root):
            yield path


class FileStabilityCheck:
    """Detect files that are still being copied.

    A file is stable when it has not changed for `settle_s` seconds, and no visible process has it open for writing.
    The open files are listed once, so use a new instance for each scan.
    """

    def __init__(self, settle_s: float) -> None:
        self._settle_s = settle_s

    def get_remaining_seconds(self, path: Path) -> float:
        """Return the time until `path` has been unchanged for `settle_s` seconds."""
        try:
            changed_at = path.stat().st_ctime  # A copy that preserves mtime still updates ctime.
        except FileNotFoundError:
            return 0.0
        return max(0.0, min(self._settle_s, changed_at + self._settle_s - time.time()))

    def is_stable(self, path: Path) -> bool:
        """Return whether `path` can be read as complete."""
        return not self.get_remaining_seconds(path) and str(path) not in self._paths_open_for_writing

    @cached_property
    def _paths_open_for_writing(self) -> set[str]:
        """Only on Linux does psutil report a file's mode."""
        processes = psutil.process_iter(["open_files"])
        open_files = (open_file for process in processes for open_file in process.info["open_files"] or ())
        return {open_file.path for open_file in open_files if getattr(open_file, "mode", "r") != "r"}
