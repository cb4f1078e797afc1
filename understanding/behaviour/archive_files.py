"""Reads and writes the files under `behaviour/`, and shares them between machines through `storage_url`.

A writer publishes each changed file as a new artifact, and then stores a manifest of all files in the database. Another
machine copies that manifest, drops its outdated files, and downloads a file when it first reads it.
"""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from content_models.atomic_write import write_atomically
from understanding.errors import ForeignStoreError, UserError
from understanding.feed.files import get_change_token
from understanding.profile import Record
from understanding.settings import Settings
from understanding.store import key_values
from understanding.store.artifacts import ArtifactStore
from understanding.store.workspace import Workspace

ARTIFACT_DIRECTORY = "event_archive"
STATE_FILE_NAME = "derived.json"
LOCAL_DIRECTORY_NAMES = ("training", "damaged")
"""The subdirectories that are not published."""

_MANIFEST_KEY = "event archive manifest"
_VERSION_KEY = "event archive version"
"""The manifest's `location` and `version`, which a reader polls."""
_TRAILER_BY_SUFFIX = {".parquet": b"PAR1", ".arrow": b"ARROW1", ".json": b"}"}
"""The last bytes of a complete file."""


class DamagedFileError(UserError):
    """A file of events, or one that is derived from them, is truncated."""

    def __init__(self, message: str, derived_path: Path | None = None) -> None:
        super().__init__(message)
        self.derived_path = derived_path


class _Manifest(Record):
    location: str = ""
    """Identifies the storage and its owner, so that a restored copy of the store ignores the original's artifacts."""
    version: str = ""
    artifact_names: dict[str, str] = {}
    """By the file's relative path. A local file that is not listed has not been published."""


def is_truncated(path: Path) -> bool:
    """Return whether the existing file at `path` lacks the last bytes of its format."""
    trailer = _TRAILER_BY_SUFFIX.get(path.suffix, b"")
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - len(trailer), 0))
        return file.read() != trailer


def get_storage_location(workspace: Workspace) -> str:
    """Return a digest of `storage_url` and of the id of the store that writes there."""
    return hashlib.sha256(f"{workspace.settings.storage_url} {workspace.owner.id}".encode()).hexdigest()


class ArchiveFiles:
    """The files of one directory. Without `storage_url`, they are only local."""

    def __init__(self, settings: Settings, directory: Path) -> None:
        self.directory = directory
        self._artifacts = ArtifactStore(settings)
        self._has_storage = bool(settings.storage_url)
        self._manifest_path = directory / ".manifest"
        self._manifest = _Manifest()
        self._manifest_token = ""

    def get_name(self, path: Path) -> str:
        """Return `path` relative to the directory."""
        return path.as_posix().removeprefix(f"{self.directory.as_posix()}/")

    def list_files(self, subdirectory: Path) -> list[Path]:
        """Return the sorted paths of the files in `subdirectory`, including those that are not downloaded yet."""
        published_paths = (self.directory / name for name in self._read_manifest().artifact_names)
        paths = {path for path in published_paths if path.parent == subdirectory}
        return sorted(paths.union(subdirectory.glob("[!.]*.*")))

    def list_names(self) -> list[str]:
        """Return the sorted relative paths of all files."""
        return sorted({*self._read_manifest().artifact_names, *self._list_local_names()})

    def get_change_token(self, path: Path) -> str:
        """Return a value that changes when the file does, or "" if there is none."""
        return self._read_manifest().artifact_names.get(self.get_name(path)) or get_change_token(path)

    def has_file(self, path: Path) -> bool:
        return bool(self.get_change_token(path))

    def fetch_file(self, path: Path) -> Path | None:
        """Return `path` after downloading the file if necessary, or None if there is no such file."""
        if not self.has_file(path):
            return None
        if not path.exists() or is_truncated(path):
            self._download_file(path)
        if not path.exists() or is_truncated(path):
            raise DamagedFileError(
                f"{path} is truncated or missing; run `understanding events`, which derives it from the raw events",
                path,
            )
        return path

    @contextmanager
    def write_file(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path, whose file replaces the one at `path` when the block succeeds."""
        with write_atomically(path) as temporary_path:
            yield temporary_path
            self._mark_unpublished(path)

    def delete_file(self, path: Path) -> None:
        self._mark_unpublished(path)
        path.unlink(missing_ok=True)

    def refresh(self, workspace: Workspace) -> None:
        """Adopt the manifest that another machine has published."""
        if not self._has_storage:
            return
        local_manifest = self._read_manifest()
        location = get_storage_location(workspace)
        with workspace.begin_read() as db:
            if key_values.get_value(db, _VERSION_KEY) == [location, local_manifest.version]:
                return
        with self._lock_manifest(), workspace.begin_read() as db:
            manifest = _Manifest.model_validate(key_values.get_value(db, _MANIFEST_KEY) or {})
            local_manifest = self._read_manifest()
            if manifest.location != location:
                self._manifest_path.unlink(missing_ok=True)
            elif manifest.version != local_manifest.version and not self._has_released_files():
                for name in self._list_local_names():
                    if manifest.artifact_names.get(name, "") != local_manifest.artifact_names.get(name):
                        (self.directory / name).unlink(missing_ok=True)
                self._write_manifest(manifest)

    def publish(self, workspace: Workspace) -> None:
        """Upload the changed files, unless another store owns the storage. The caller holds `INGEST_LOCK_NAME`."""
        if not self._has_storage:
            return
        names = dict(self._read_manifest().artifact_names)
        new_names = [name for name in self._list_local_names() if name not in names]
        with workspace.begin_read() as db:
            prefix = f"{ARTIFACT_DIRECTORY}/{key_values.get_value(db, 'identity')}-"
            published_manifest = _Manifest.model_validate(key_values.get_value(db, _MANIFEST_KEY) or {})
        if not new_names and names == published_manifest.artifact_names:
            return
        try:
            workspace.check_owner("storage_url")
        except ForeignStoreError:
            return
        for name in new_names:
            names[name] = f"{prefix}{uuid.uuid4().hex}{Path(name).suffix}"
            with self._artifacts.stage_artifact(names[name]) as link_path:
                link_path.hardlink_to(self.directory / name)
            self._artifacts.upload_artifact(names[name])
            (self._artifacts.home / names[name]).unlink()
        manifest = _Manifest(location=get_storage_location(workspace), version=uuid.uuid4().hex, artifact_names=names)
        with self._lock_manifest():
            with workspace.begin_write() as db:
                key_values.set_value(db, _MANIFEST_KEY, manifest.model_dump())
                key_values.set_value(db, _VERSION_KEY, [manifest.location, manifest.version])
            self._write_manifest(manifest)
        self._artifacts.remove_unreferenced([f"{prefix}*"], set(names.values()))

    def _has_released_files(self) -> bool:
        """Return whether the directory has the files of a release that kept no raw events. They have no other copy."""
        is_tracked = self._manifest_path.exists() or (self.directory / STATE_FILE_NAME).exists()
        return not is_tracked and any(self.directory.glob("events/*.parquet"))

    def _list_local_names(self) -> list[str]:
        names = []
        for directory, subdirectory_names, file_names in self.directory.walk():
            subdirectory_names[:] = [
                name for name in subdirectory_names if not name.startswith(".") and name not in LOCAL_DIRECTORY_NAMES
            ]
            names += [self.get_name(directory / name) for name in file_names if not name.startswith(".")]
        return names

    def _download_file(self, path: Path) -> None:
        if not self._has_storage:
            return
        with self._lock_manifest():
            artifact_name = self._read_manifest().artifact_names.get(self.get_name(path))
            if artifact_name and (not path.exists() or is_truncated(path)):
                path.parent.mkdir(parents=True, exist_ok=True)
                if downloaded_path := self._artifacts.fetch_artifact(artifact_name, missing_ok=True):
                    downloaded_path.replace(path)

    def _mark_unpublished(self, path: Path) -> None:
        name = self.get_name(path)
        if name in self._read_manifest().artifact_names:
            with self._lock_manifest():
                manifest = self._read_manifest().model_copy(deep=True)
                manifest.artifact_names.pop(name, None)
                self._write_manifest(manifest)

    def _lock_manifest(self) -> FileLock:
        return FileLock(self.directory / ".manifest.lock")

    def _read_manifest(self) -> _Manifest:
        change_token = get_change_token(self._manifest_path) if self._has_storage else ""
        if change_token != self._manifest_token:
            content = self._manifest_path.read_bytes() if change_token else b"{}"
            self._manifest = _Manifest.model_validate_json(content)
            self._manifest_token = change_token
        return self._manifest

    def _write_manifest(self, manifest: _Manifest) -> None:
        with write_atomically(self._manifest_path) as temporary_path:
            temporary_path.write_text(manifest.model_dump_json(), encoding="utf-8")
        self._manifest = manifest
        self._manifest_token = get_change_token(self._manifest_path)
