"""Read a source whose `feed_url` is an RSS, Atom or JSON Feed on the web."""

import codecs
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

from sqlalchemy import Connection

from understanding.errors import Outage, UserError
from understanding.feed.connectors import SourceConnector
from understanding.feed.urls import get_host
from understanding.store import key_values
from understanding.store.file_records import FileLocation, FileRecord
from understanding.store.media import compute_file_digest
from understanding.store.workspace import Workspace

MAX_FEED_BYTES = 64 * 2**20


class _FeedVersion(NamedTuple):
    change_token: str
    validators: str
    content: bytes | None = None
    """None if the server confirmed the stored version."""


class WebFeedConnector(SourceConnector):
    """Read the source's `feed_url` as one table, whose address is "feed:NAME". The URL is not stored.

    The feed is requested once, and conditionally unless `reset_cursor` is set.
    """

    is_remote = True

    def __init__(self, workspace: Workspace, name: str, *, reset_cursor: bool = False) -> None:
        super().__init__(workspace.settings, name)
        self._address = f"feed:{name}"
        self._url = self.source.feed_url.get_secret_value() if self.source.feed_url else ""
        self._stored_version = _FeedVersion("", "")
        if not reset_cursor:
            with workspace.begin_read() as connection:
                self._stored_version = _FeedVersion(*key_values.get_value(connection, self._address) or ("", ""))

    def list_addresses(self) -> Sequence[FileLocation]:
        return [self._address]

    def is_table(self, address: FileLocation) -> bool:
        return True

    def get_change_token(self, address: FileLocation) -> str:
        return self._version.change_token if address == self._address else ""

    @contextmanager
    def open_local_copy(self, address: FileLocation, max_bytes: int | None = None) -> Iterator[Path]:
        content = self._version.content or self._download_feed("").content or b""
        is_json = content.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "feed.json" if is_json else "feed.rss")
            path.write_bytes(content)
            yield path

    def resolve_media_address(self, cell_value: str, table_address: FileLocation) -> FileLocation:
        """Return `cell_value` as a URL. A remote feed cannot name a file on this machine."""
        try:
            return urljoin(self._url, cell_value)
        except ValueError:
            raise UserError("the address is not a valid URL") from None

    def is_web_url(self, address: FileLocation) -> bool:
        return not str(address).startswith("data:")

    def save_state(self, connection: Connection, record: FileRecord) -> None:
        key_values.set_value(connection, self._address, [self._version.change_token, self._version.validators])

    @cached_property
    def _version(self) -> _FeedVersion:
        return self._download_feed(self._stored_version.validators)

    def _download_feed(self, validators: str) -> _FeedVersion:
        from understanding.feed.downloads import MediaDownloader

        feed_host = get_host(self._url).lower().removesuffix(":443" if self._url.startswith("https") else ":80")
        source = self.source.model_copy(update={"media_hosts": [feed_host, *self.source.media_hosts]})
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "feed")
            try:
                next_validators = MediaDownloader(source).download_file(self._url, path, MAX_FEED_BYTES, validators)
            except UserError as error:
                raise Outage(f"Source {self.name}: {error}") from None
            if next_validators is None:
                return self._stored_version
            content = path.read_bytes()
            return _FeedVersion(f"{len(content)}:0:{compute_file_digest(path)}", next_validators, content)
