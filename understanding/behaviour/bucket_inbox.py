"""Reads the event files under `STORAGE_URL/events`, which any worker can reach."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from understanding.feed.bucket_connector import BucketConnector
from understanding.feed.files import infer_source_name
from understanding.settings import SourceSettings
from understanding.store import file_records
from understanding.store.file_records import EVENTS_SOURCE_PREFIX, FileRecord
from understanding.store.workspace import Workspace

_CONNECTOR_NAME = "events"


class BucketInbox:
    """One listing of the bucket. A file has the source and the origin that it would have in the local `events/`."""

    def __init__(self, workspace: Workspace) -> None:
        """`workspace` must have a `storage_url`."""
        settings = workspace.settings
        self._workspace = workspace
        self._source = SourceSettings(path=f"{str(settings.storage_url).rstrip('/')}/{settings.event_inbox.name}")
        connector_settings = settings.model_copy(update={"sources": {_CONNECTOR_NAME: self._source}})
        self._connector = BucketConnector(connector_settings, _CONNECTOR_NAME)

    def list_changed_files(self) -> list[FileRecord]:
        """Return a new record for each file that has changed since it was loaded, oldest first."""
        records = list(self._iter_records())
        with self._workspace.begin_read() as db:
            stored_records = file_records.load_records(db, [record.path for record in records])
        stored_tokens = {key: record.change_token for key, record in stored_records.items()}
        records = [
            record for record in records if stored_tokens.get((record.path, record.source)) != record.change_token
        ]
        return sorted(records, key=lambda record: file_records.get_modification_time_ns(record.change_token))

    def get_inbox_path(self, url: str) -> Path:
        """Return the path that the file at `url` would have in the local `events/`."""
        return self._workspace.settings.event_inbox / url.removeprefix(f"{self._source.path}/")

    def open_local_copy(self, record: FileRecord) -> AbstractContextManager[Path]:
        return self._connector.open_local_copy(record.path)

    def _iter_records(self) -> Iterator[FileRecord]:
        for url in map(str, filter(self._connector.is_table, self._connector.list_addresses())):
            source = infer_source_name(self.get_inbox_path(url), self._workspace.settings.event_inbox)
            yield FileRecord(url, EVENTS_SOURCE_PREFIX + (source or ""), self._connector.get_change_token(url))
