"""Immutable files that every worker needs: model versions and search indexes.

An artifact's name is its path relative to the workspace, such as `models/DIGEST`. With `storage_url`, artifacts are
also uploaded there, and each machine downloads one into its workspace on first use.
"""

import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, Literal, overload

from content_models.atomic_write import write_atomically, write_remote_atomically
from understanding.errors import Outage
from understanding.settings import Settings
from understanding.store.remote import get_file_system, translate_storage_errors

ARCHIVE_SUFFIX = ".tar"


class ArtifactStore:
    """Writes, uploads, downloads and removes the artifacts of one workspace."""

    def __init__(self, settings: Settings, check_owner: Callable[[], None] | None = None) -> None:
        """`check_owner` is called before each write or deletion in the storage, and raises if another store owns it."""
        self.home = settings.state_directory
        self._storage_url = (settings.storage_url or "").rstrip("/")
        self._check_owner = check_owner

    @contextmanager
    def stage_artifact(self, name: str) -> Iterator[Path]:
        """Yield a temporary path for a file or a directory, which becomes the local artifact `name` on success."""
        try:
            with write_atomically(self.home / name) as temporary_path:
                yield temporary_path
        except OSError:
            if not (self.home / name).exists():  # Another process may have created the same artifact.
                raise

    def upload_artifact(self, name: str, *, overwrite: bool = False) -> None:
        """Upload the local artifact `name` if the storage lacks it, or with `overwrite`. A directory is one archive."""
        if not self._storage_url:
            return
        url = self._get_url(name)
        with tempfile.TemporaryDirectory() as temporary_directory, self._open_storage() as file_system:
            if not overwrite and file_system.exists(url):
                return
            if self._check_owner:
                self._check_owner()
            local_path = self.home / name
            if not local_path.is_file():
                local_path = Path(shutil.make_archive(f"{temporary_directory}/artifact", "tar", local_path))
            file_system.makedirs(url.rpartition("/")[0], exist_ok=True)
            with write_remote_atomically(file_system, url) as temporary_url:
                file_system.put_file(str(local_path), temporary_url)

    @overload
    def fetch_artifact(self, name: str, *, missing_ok: Literal[False] = False) -> Path: ...
    @overload
    def fetch_artifact(self, name: str, *, missing_ok: bool) -> Path | None: ...
    def fetch_artifact(self, name: str, *, missing_ok: bool = False) -> Path | None:
        """Return the local path of the artifact `name`, after downloading it if necessary.

        If the artifact does not exist, return None with `missing_ok`, and raise Outage without.
        """
        local_path = self.home / name
        if not local_path.exists() and self._storage_url:
            self._download_artifact(name)
        if local_path.exists():
            return local_path
        if missing_ok:
            return None
        raise Outage(
            f"{local_path} is missing. On several machines, set storage_url; for an index, run `understanding index`"
        )

    def remove_unreferenced(self, patterns: Iterable[str], referenced_names: Collection[str | None]) -> None:
        """Delete the local and remote artifacts that match a glob in `patterns` and are not in `referenced_names`."""
        if self._check_owner:
            self._check_owner()
        for pattern in patterns:
            for path in list(self.home.glob(pattern)):
                if str(path.relative_to(self.home)) in referenced_names:
                    continue
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink(missing_ok=True)
            if self._storage_url:
                with self._open_storage() as file_system:
                    for remote_path in file_system.glob(f"{self._storage_url}/{pattern.rstrip('*')}*"):
                        name = "/".join(remote_path.split("/")[-2:]).removesuffix(ARCHIVE_SUFFIX)
                        if name not in referenced_names:
                            file_system.rm_file(remote_path)

    def _download_artifact(self, name: str) -> None:
        url = self._get_url(name)
        with self._open_storage() as file_system:
            if not file_system.exists(url):
                return
            with self.stage_artifact(name) as temporary_path:
                download_path = temporary_path.with_name(PurePosixPath(url).name)
                file_system.get_file(url, str(download_path))
                if url.endswith(ARCHIVE_SUFFIX):
                    shutil.unpack_archive(download_path, temporary_path, filter="data")
                else:
                    download_path.rename(temporary_path)

    def _get_url(self, name: str) -> str:
        """Return the remote URL of an artifact. A name with no suffix is a directory, which is stored as an archive."""
        suffix = "" if PurePosixPath(name).suffix else ARCHIVE_SUFFIX
        return f"{self._storage_url}/{name}{suffix}"

    @contextmanager
    def _open_storage(self) -> Iterator[Any]:
        with translate_storage_errors(f"The storage {self._storage_url}"):
            yield get_file_system(self._storage_url)
