"""The interface through which ingestion reads a source, with its implementation for local files."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path, PurePosixPath

from sqlalchemy import Connection

from understanding.errors import UserError
from understanding.feed.column_mapping import ColumnMapping
from understanding.feed.file_formats import SYNDICATION_FORMATS
from understanding.feed.files import get_change_token
from understanding.feed.partitions import Partition, SourceTemplate
from understanding.feed.sidecars import get_sidecar_name, index_sidecars
from understanding.feed.urls import is_url
from understanding.settings import Settings
from understanding.store.file_records import FileLocation, FileRecord
from understanding.store.workspace import Workspace
from understanding.tables.reader import TABLE_FORMATS
from understanding.tables.row import Row
from understanding.tables.streams import get_file_format


class SourceConnector:
    """List and open the files of the source `name`, which is None for items without a source.

    This class reads the local files at `paths`. A subclass reads a remote source, through temporary local copies.
    With `partition`, `source` has the path or the query of that partition.
    """

    is_remote = False

    def __init__(
        self, settings: Settings, name: str | None, paths: Sequence[Path] = (), *, partition: Partition | None = None
    ) -> None:
        self.settings = settings
        self.name = name
        self.source = settings.get_source_settings(name)
        self.partition = partition
        self.template = SourceTemplate(settings, name) if name and self.source.is_partitioned else None
        if self.template and partition:
            self.source = self.template.render_source(partition)
            self.template.index_partition(partition)
        self.column_mapping = ColumnMapping(settings, name)
        self._paths = paths
        self._sidecar_index_by_directory: dict[Path, dict[str, str]] = {}

    def list_addresses(self) -> Sequence[FileLocation]:
        """Return the addresses of the source's tables, documents, videos and pictures."""
        return self._paths

    def poll_addresses(self, workspace: Workspace) -> Sequence[FileLocation]:
        """Return the addresses for a repeated scan. A source that is costly to list may leave some to a later one."""
        return self.list_addresses()

    def finish_poll(self, workspace: Workspace) -> None:
        """Store what the next `poll_addresses` needs, now that the files of this one have been ingested."""

    def find_partition_time(self, address: FileLocation) -> datetime | None:
        """Return the start of the partition that `address` is in, which is the default `updated_at` of its rows."""
        partition = self.template.find_partition(address) if self.template else None
        return partition.start if partition else None

    def find_deletion_time(self, address: FileLocation) -> datetime | None:
        """Return the default `updated_at` of a deletion in `address`, which follows every row of its partition."""
        partition = self.template.find_partition(address) if self.template else None
        return partition.last_time if partition else None

    def is_table(self, address: FileLocation) -> bool:
        """Return whether `address` has rows, as opposed to being one document, video or picture."""
        return get_file_format(PurePosixPath(address)) in (*TABLE_FORMATS, *SYNDICATION_FORMATS)

    def is_query(self, address: FileLocation) -> bool:
        """Return whether `address` stands for the result of a query, as opposed to a file."""
        return False

    def get_change_token(self, address: FileLocation) -> str:
        """Return "SIZE:MTIME_NS:…", which changes when the file does, or "" if `address` does not exist."""
        return get_change_token(address) if isinstance(address, Path) else ""

    @contextmanager
    def open_local_copy(self, address: FileLocation, max_bytes: int | None = None) -> Iterator[Path]:
        """Yield a local path with the content of `address`. A remote file larger than `max_bytes` is rejected."""
        yield Path(address)

    def resolve_media_address(self, cell_value: str, table_address: FileLocation) -> FileLocation:
        """Return the address of the media that `cell_value` names in the table at `table_address`. It need not exist.

        After symbolic links are resolved, a path must be under the table's directory or one of `media_roots`.
        """
        if is_url(cell_value):
            return cell_value
        roots = self.settings.media_roots
        if isinstance(table_address, Path):
            roots = [table_address.parent, *roots]
        if not roots:
            raise UserError(f"{cell_value!r} is not a URL; add its directory to the media_roots setting")
        try:
            path = (roots[0] / cell_value.replace("\\", "/")).resolve()
        except (OSError, RuntimeError, ValueError) as error:
            raise UserError(f"{cell_value!r} is not a usable path ({error})") from None
        if not any(path.is_relative_to(root.resolve()) for root in roots):
            raise UserError(
                f"{cell_value!r} is outside the feed's directory; add its directory to the media_roots setting"
            )
        return path

    def find_sidecar(self, video_address: FileLocation) -> FileLocation | None:
        """Return the address of the subtitle file beside `video_address`. Each directory is listed once."""
        if not isinstance(video_address, Path):
            return None
        directory = video_address.parent
        if directory not in self._sidecar_index_by_directory:
            file_names = []
            with suppress(OSError, ValueError):  # The video's own error is reported.
                file_names = [entry.name for entry in os.scandir(directory) if not entry.is_symlink()]
            self._sidecar_index_by_directory[directory] = index_sidecars(file_names)
        name = get_sidecar_name(self._sidecar_index_by_directory[directory], video_address.name)
        return directory / name if name else None

    def is_web_url(self, address: FileLocation) -> bool:
        """Return whether the media at `address` is downloaded over HTTP, instead of through `open_local_copy`."""
        return isinstance(address, str) and is_url(address)

    def get_item_id(self, local_id: str) -> str:
        """Return the store's id for the item that this source calls `local_id`."""
        return f"{self.name}:{local_id}" if self.name else local_id

    def format_row_error(self, row: Row, message: str) -> str:
        """Return the text to report for the error `message` of `row`."""
        return message

    def save_state(self, connection: Connection, record: FileRecord) -> None:
        """Store the connector's own progress, in the same transaction as the `record` of an ingested file."""
