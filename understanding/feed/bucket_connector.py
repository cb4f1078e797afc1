"""Read a source whose `path` is a bucket, or any other remote file system that fsspec supports."""

import errno
import posixpath
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from understanding.errors import UserError
from understanding.feed import bucket_polling
from understanding.feed.connectors import SourceConnector
from understanding.feed.files import select_input_files
from understanding.feed.media import MediaUnavailableError, check_size
from understanding.feed.sidecars import get_sidecar_name, index_sidecars
from understanding.feed.urls import is_url
from understanding.store import file_records, key_values
from understanding.store.file_records import FileLocation
from understanding.store.remote import get_file_system, get_modification_time, translate_storage_errors
from understanding.store.workspace import Workspace

MAX_LOCAL_NAME_LENGTH = 60
"""A local copy keeps this many characters from the end of its name, which fit the 255 bytes of a file name."""


class BucketConnector(SourceConnector):
    """Read the objects under the source's `path`, as listed once. A listed object is always completely uploaded.

    A poll of a large S3 source lists only some directories, and looks other objects up when a row refers to them.
    """

    is_remote = True
    _is_partly_listed = False

    def list_addresses(self) -> Sequence[FileLocation]:
        prefix = f"{self.source.path}/"
        url_by_path = {PurePosixPath(url.removeprefix(prefix)): url for url in self._metadata_by_url}
        return [url_by_path[path] for path in select_input_files(url_by_path)]

    def poll_addresses(self, workspace: Workspace) -> Sequence[FileLocation]:
        with workspace.begin_read() as connection:
            plan = key_values.get_value(connection, self._polling_key)
        if not plan or plan["root"] != self._root or plan["expires_at"] < time.time():
            return self.list_addresses()
        with self._use_file_system() as file_system:
            listing = bucket_polling.poll_directories(file_system, plan["directories"])
        if listing is None:
            return self.list_addresses()
        self._is_partly_listed = True
        self._metadata_by_url = self._index_by_url(listing)
        addresses = self.list_addresses()
        with workspace.begin_read() as connection:
            records = file_records.load_records(connection, addresses)
        # Checking the media of an unchanged table would take a request for each row.
        return [
            address
            for address in addresses
            if not (record := records.get((address, self.name)))
            or not record.change_token.startswith(self.get_change_token(address))
        ]

    def finish_poll(self, workspace: Workspace) -> None:
        if self._is_partly_listed or not str(self.source.path).startswith(("s3://", "s3a://")):
            return
        prefix_length = len(str(self.source.path))
        listing = {self._root + url[prefix_length:]: metadata for url, metadata in self._metadata_by_url.items()}
        if plan := bucket_polling.create_polling_plan(self._root, listing):
            with workspace.begin_write() as connection:
                key_values.set_value(connection, self._polling_key, plan)

    @property
    def _polling_key(self) -> str:
        return f"polling plan of {self.name}"

    def _find_metadata(self, address: FileLocation) -> dict[str, Any] | None:
        url = str(address)
        if self._is_partly_listed and url not in self._metadata_by_url and self._is_under_source_path(url):
            self._list_same_stem(url)
        return self._metadata_by_url.get(url)

    def _list_same_stem(self, url: str) -> list[str]:
        """Add the object at `url` and its sidecars to the listing, in one request. Return their URLs."""
        path = self._root + url.removeprefix(str(self.source.path))
        stem, suffix = posixpath.splitext(path)
        with self._use_file_system() as file_system:
            objects, _, _ = bucket_polling.list_page(file_system, stem + suffix[:1])
        metadata_by_url = self._index_by_url(objects)
        self._metadata_by_url |= metadata_by_url
        return list(metadata_by_url)

    def get_change_token(self, address: FileLocation) -> str:
        metadata = self._find_metadata(address)
        if not metadata:
            return ""
        modified_at_ns = round(get_modification_time(metadata) * 1e9)
        etag = metadata.get("ETag") or metadata.get("etag") or ""
        return f"{metadata['size']}:{modified_at_ns}:{etag}"

    @contextmanager
    def open_local_copy(self, address: FileLocation, max_bytes: int | None = None) -> Iterator[Path]:
        metadata = self._find_metadata(address)
        if not metadata:
            raise UserError(f"there is no file {address}")
        if max_bytes:
            check_size(metadata["size"], max_bytes, address)
        with tempfile.TemporaryDirectory() as directory:
            local_path = Path(directory, PurePosixPath(address).name[-MAX_LOCAL_NAME_LENGTH:])
            self._download_object(str(address), local_path)
            yield local_path

    def _download_object(self, url: str, output_path: Path) -> None:
        """Raise MediaUnavailableError if only the object at `url` fails, as one that is archived or forbidden does."""
        with self._use_file_system() as file_system:
            try:
                file_system.get_file(url, str(output_path))
            except Exception as error:  # Each backend has its own exception types.
                if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                    raise
                if not isinstance(error, PermissionError | FileNotFoundError):
                    file_system.ls(posixpath.dirname(url))  # Raises if the whole bucket is unavailable.
                raise MediaUnavailableError(f"cannot read {url}: {error}") from None

    def resolve_media_address(self, cell_value: str, table_address: FileLocation) -> FileLocation:
        scheme, _, table_path = str(table_address).partition("://")
        if is_url(cell_value) and not cell_value.startswith(f"{scheme}://"):
            return cell_value
        media_path = cell_value.partition("://")[2]
        if not media_path:
            media_path = posixpath.join(posixpath.dirname(table_path), cell_value.replace("\\", "/"))
        address = f"{scheme}://{posixpath.normpath(media_path)}"
        if not self._is_under_source_path(address):
            raise UserError(f"{cell_value!r} is outside {self.source.path}")
        return address

    def find_sidecar(self, video_address: FileLocation) -> FileLocation | None:
        directory, _, video_name = str(video_address).rpartition("/")
        if self._is_partly_listed and self._is_under_source_path(video_address):
            sidecar_index = index_sidecars(map(posixpath.basename, self._list_same_stem(str(video_address))))
        else:
            sidecar_index = self._sidecar_index_by_prefix.get(directory, {})
        name = get_sidecar_name(sidecar_index, video_name)
        return f"{directory}/{name}" if name else None

    @cached_property
    def _sidecar_index_by_prefix(self) -> dict[str, dict[str, str]]:
        names_by_prefix = defaultdict(list)
        for url in self._metadata_by_url:
            prefix, _, name = url.rpartition("/")
            names_by_prefix[prefix].append(name)
        return {prefix: index_sidecars(names) for prefix, names in names_by_prefix.items()}

    def is_web_url(self, address: FileLocation) -> bool:
        return not self._is_under_source_path(address)

    def _is_under_source_path(self, address: FileLocation) -> bool:
        return str(address).startswith(f"{self.source.path}/")

    @cached_property
    def _file_system(self) -> Any:
        try:
            return get_file_system(str(self.source.path), skip_instance_cache=True, **self.source.storage_options)
        except (ValueError, TypeError, ImportError) as error:
            raise UserError(f"Setting sources.{self.name}.path: {error}") from None

    @contextmanager
    def _use_file_system(self) -> Iterator[Any]:
        """Yield the file system, and raise its failures as an Outage."""
        with translate_storage_errors(f"Source {self.name}: {self.source.path}"):
            yield self._file_system

    @cached_property
    def _root(self) -> str:
        with self._use_file_system() as file_system:
            return file_system._strip_protocol(self.source.path)

    @cached_property
    def _metadata_by_url(self) -> dict[str, dict[str, Any]]:
        with self._use_file_system() as file_system:
            metadata_by_path = file_system.find(self._root, detail=True)
            if not metadata_by_path:
                # This raises for a missing bucket. Credentials that are limited to the prefix may not list the bucket.
                with suppress(PermissionError):
                    file_system.ls(self._root.partition("/")[0] or "/")
        return self._index_by_url(metadata_by_path)

    def _index_by_url(self, listing: bucket_polling.Listing) -> dict[str, dict[str, Any]]:
        return {f"{self.source.path}{path.removeprefix(self._root)}": metadata for path, metadata in listing.items()}
