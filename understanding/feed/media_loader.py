"""Resolve, fetch and validate the media that rows name, and detect when it must be fetched again.

A file's record has a FileLink for each media cell. For a file or an object, the link has the connector's change token.
For a web URL, the token is empty after a download, and is "FIRST LAST", two Unix times, after failed attempts.
"""

import hashlib
import tempfile
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from understanding.errors import UserError
from understanding.feed.connectors import SourceConnector
from understanding.feed.file_formats import DOCUMENT_FORMATS, PICTURE_FORMATS, VIDEO_FORMATS
from understanding.feed.media import MAX_BYTES_BY_FIELD, MediaUnavailableError, convert_media, validate_media
from understanding.feed.media_cells import MENTIONED_IMAGES, get_cell_field
from understanding.feed.stored_media import LoadedMedia, find_stored_download
from understanding.feed.urls import decode_data_uri, get_host, is_url, redact_url
from understanding.item import IMAGE_LIST_FIELDS, Item
from understanding.store.file_records import FileLink, FileLocation, FileRecord, shorten_link_target
from understanding.store.media import compute_file_digest
from understanding.tables.streams import get_file_format

if TYPE_CHECKING:
    from understanding.feed.downloads import MediaDownloader

IMAGE_DOWNLOAD_THREAD_COUNT = 16
"""For all the rows of a table together."""
MAX_RETRY_INTERVAL_S = 3600
RETRY_PERIOD_S = 3 * 86400
"""Scheduled runs retry a failed download for this long after its first failure."""
RETRY_SUFFIX = "; it will be tried again"
UNREADABLE_TOKEN = "unreadable"
"""The change token of a link to an object that could not be read. No object has it, so every run tries again."""
_STANDALONE_FORMATS = {*DOCUMENT_FORMATS, *VIDEO_FORMATS}.difference(PICTURE_FORMATS)
"""A file in one of these stays an item of its own when it is named as a picture."""


class MediaReference(NamedTuple):
    """One of a row's media files, resolved but not yet fetched."""

    cell_name: str
    address: FileLocation
    """A URL includes its signature, so it must not be stored."""
    link: FileLink
    """What the file's record stores. Loading sets its digest, and a failed download sets its change token."""

    @property
    def field_name(self) -> str:
        return get_cell_field(self.cell_name)


class MediaLoader:
    """Load the media of the table at `table_address`, whose last ingestion left `previous_record`. Thread-safe."""

    def __init__(
        self, connector: SourceConnector, table_address: FileLocation, previous_record: FileRecord | None = None
    ) -> None:
        self._connector = connector
        self._table_address = table_address
        self._has_refused_link = False
        previous_links = previous_record.links.values() if previous_record else ()
        self._first_failure_time_by_url = {
            link.path: _parse_failure_times(link)[0]
            for link in previous_links
            if connector.is_web_url(link.path) and link.change_token
        }

    def resolve_references(
        self, media_cells: dict[str, str], warnings: list[str], *, skip_invalid: bool = False, needs_cover: bool = False
    ) -> list[MediaReference]:
        """Resolve `media_cells`, which are by cell name, and add the sidecar of a video that has no subtitles.

        An invalid address is passed to `report_media_error`, unless `skip_invalid`.
        """
        references = {}
        for cell_name, cell_value in media_cells.items():
            field_name = get_cell_field(cell_name)
            try:
                references[cell_name] = self._create_reference(cell_name, self._resolve_address(field_name, cell_value))
            except UserError as error:
                if not (skip_invalid or field_name == MENTIONED_IMAGES):
                    report_media_error(field_name, str(error), warnings, needs_cover=needs_cover)
        needs_sidecar = "video" in references and "subtitles" not in references
        if needs_sidecar and (sidecar := self._connector.find_sidecar(references["video"].address)):
            references["subtitles"] = self._create_reference("subtitles", sidecar)
        return list(references.values())

    def load_media(
        self,
        references: list[MediaReference],
        temporary_files: ExitStack,
        previous_links: Mapping[str, FileLink | None],
        stored_item: Item | None,
        warnings: list[str],
        *,
        revalidate_urls: bool = False,
        needs_cover: bool = False,
    ) -> dict[str, LoadedMedia]:
        """Load `references`, and return by cell name those whose content differs from `previous_links`.

        Local copies exist until `temporary_files` closes. `stored_item` has the validators for conditional downloads.
        A URL that was loaded before is requested again only with `revalidate_urls`.
        A file that cannot be loaded is passed to `report_media_error`.
        """
        due_references = []
        for reference in references:
            link = reference.link
            previous_link = previous_links.get(reference.cell_name)
            # An empty token is a web URL, or a file that the user removed after it had been stored.
            is_unchanged = previous_link is not None and link.change_token in ("", previous_link.change_token)
            must_revalidate = revalidate_urls and self._connector.is_web_url(reference.address)
            if previous_link and previous_link.digest and is_unchanged and not must_revalidate:
                link.digest = previous_link.digest
            elif reference.field_name != MENTIONED_IMAGES:
                due_references.append(reference)

        def try_open_media(reference: MediaReference) -> LoadedMedia | UserError:
            try:
                return temporary_files.enter_context(self._open_media(reference, stored_item))
            except UserError as error:
                return error

        is_concurrent = sum(isinstance(reference.address, str) for reference in due_references) > 1
        results = list((self._executor.map if is_concurrent else map)(try_open_media, due_references))
        changed_media = {}
        for (cell_name, _, link), result in zip(due_references, results, strict=True):
            if isinstance(result, UserError):
                if isinstance(result, MediaUnavailableError):
                    link.change_token = UNREADABLE_TOKEN
                report_media_error(get_cell_field(cell_name), str(result), warnings, needs_cover=needs_cover)
                continue
            link.digest = result.digest
            previous_link = previous_links.get(cell_name)
            if not previous_link or previous_link.digest != result.digest:
                changed_media[cell_name] = result
        return changed_media

    def check_reference(self, reference: MediaReference) -> None:
        """Raise UserError if `reference` is a missing file or a URL that is not allowed. Nothing is fetched."""
        if _is_data_uri(reference.address) or reference.field_name == MENTIONED_IMAGES:
            return
        if self._connector.is_web_url(reference.address):
            self._downloader.validate_url(str(reference.address))
        elif not reference.link.change_token:
            raise UserError(f"there is no file {reference.address}")

    @cached_property
    def _downloader(self) -> MediaDownloader:
        from understanding.feed.downloads import MediaDownloader

        return MediaDownloader(self._connector.source)

    @cached_property
    def _executor(self) -> ThreadPoolExecutor:
        """Its threads end when the loader is garbage-collected."""
        return ThreadPoolExecutor(IMAGE_DOWNLOAD_THREAD_COUNT)

    def _resolve_address(self, field_name: str, cell_value: str) -> FileLocation:
        if field_name not in (*IMAGE_LIST_FIELDS, MENTIONED_IMAGES):
            return self._connector.resolve_media_address(cell_value, self._table_address)
        if _is_data_uri(cell_value):
            return cell_value
        if not is_url(cell_value) and get_file_format(PurePosixPath(cell_value)) in _STANDALONE_FORMATS:
            raise UserError(f"{cell_value!r} is not a picture")
        address = self._connector.resolve_media_address(cell_value, self._table_address)
        if self._connector.is_web_url(address) and not self._connector.source.media_hosts:
            # One link is enough to have the file read again when the source's settings change.
            if self._has_refused_link:
                raise UserError(f"{get_host(cell_value)} is not among the source's media_hosts")
            self._has_refused_link = True
        return address

    def _create_reference(self, cell_name: str, address: FileLocation) -> MediaReference:
        if _is_data_uri(address):
            link = FileLink(f"data:{hashlib.sha256(str(address).encode()).hexdigest()}", "")
        elif self._connector.is_web_url(address):
            link = FileLink(shorten_link_target(redact_url(str(address))), "")
        else:
            link = FileLink(address, self._connector.get_change_token(address))
        return MediaReference(cell_name, address, link)

    @contextmanager
    def _open_media(self, reference: MediaReference, stored_item: Item | None) -> Iterator[LoadedMedia]:
        address = reference.address
        if not (_is_data_uri(address) or self._connector.is_web_url(address)):
            with self._connector.open_local_copy(address, self._get_max_bytes(reference.field_name)) as path:
                yield self._read_media(reference.field_name, path, address)
            return
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, reference.field_name)
            if _is_data_uri(address):
                path.write_bytes(decode_data_uri(str(address)))
                yield self._read_media(reference.field_name, path, "a data: URI")
            else:
                yield self._download_media(reference, path, stored_item)

    def _download_media(self, reference: MediaReference, output_path: Path, stored_item: Item | None) -> LoadedMedia:
        _, url, link = reference
        stored_media = find_stored_download(stored_item, reference.field_name, str(url))
        stored_validators = stored_media.validators if stored_media else ""
        max_bytes = self._get_max_bytes(reference.field_name)
        try:
            validators = self._downloader.download_file(str(url), output_path, max_bytes, stored_validators)
        except MediaUnavailableError as error:
            now = time.time()
            link.change_token = f"{self._first_failure_time_by_url.get(link.path, now)} {now}"
            raise UserError(f"{error}{RETRY_SUFFIX}") from None
        if stored_media and validators is None:
            return stored_media
        return self._read_media(reference.field_name, output_path, link.path)._replace(validators=validators or "")

    def _read_media(self, field_name: str, path: Path, display_name: object) -> LoadedMedia:
        validate_media(field_name, path, display_name)
        converted_content = convert_media(field_name, path, self._connector.source.encoding, display_name)
        return LoadedMedia(path if converted_content is None else converted_content, compute_file_digest(path))

    def _get_max_bytes(self, field_name: str) -> int:
        if field_name == "video":
            return self._connector.source.max_video_mb << 20
        return MAX_BYTES_BY_FIELD[field_name]


def report_media_error(field_name: str, cause: str, warnings: list[str], *, needs_cover: bool) -> None:
    """Append the message for media that failed with `cause` to `warnings`.

    For a video, and for a cover with `needs_cover`, raise UserError instead.
    """
    if field_name == "video" or (field_name == "cover" and needs_cover):
        raise UserError(f"{field_name}: {cause}") from None
    retry_suffix = RETRY_SUFFIX if cause.endswith(RETRY_SUFFIX) else ""
    label = "body" if field_name == "body_images" else field_name
    subject = "picture" if field_name in IMAGE_LIST_FIELDS else "field"
    message = f"{label}: {cause.removesuffix(RETRY_SUFFIX)}; the {subject} is ignored{retry_suffix}"
    if message not in warnings:
        warnings.append(message)


def needs_reload(connector: SourceConnector, link: FileLink, *, use_backoff: bool) -> bool:
    """Return whether `link` is a file that has changed, or a failed download that is due for a retry.

    With `use_backoff`, the retry interval is half of the time that the download has been failing.
    """
    if not connector.is_web_url(link.path):
        return connector.get_change_token(link.path) != link.change_token
    if not link.change_token:
        return False
    if not use_backoff:
        return True
    first_failure_time, last_failure_time = _parse_failure_times(link)
    failing_duration_s = last_failure_time - first_failure_time
    retry_interval_s = min(MAX_RETRY_INTERVAL_S, failing_duration_s / 2)
    return failing_duration_s < RETRY_PERIOD_S and time.time() - last_failure_time >= retry_interval_s


def _is_data_uri(address: FileLocation) -> bool:
    return isinstance(address, str) and address.startswith("data:")


def _parse_failure_times(link: FileLink) -> tuple[float, float]:
    first_failure_time, last_failure_time = link.change_token.split()
    return float(first_failure_time), float(last_failure_time)
