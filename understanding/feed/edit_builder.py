"""Turn one row into one edit: parse its fields, determine its item id, and load its media."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

from understanding.errors import Outage, UserError
from understanding.feed.column_mapping import describe_headers
from understanding.feed.comment_rows import CommentParser
from understanding.feed.connectors import SourceConnector
from understanding.feed.item_ids import IdDeriver, UnidentifiedRow, resolve_item_id
from understanding.feed.media_cells import get_cell_field, has_image_cell, needs_cover, pop_media_cells
from understanding.feed.media_loader import MediaLoader, MediaReference
from understanding.feed.row_history import RowHistory, RowIdentity
from understanding.feed.stored_media import LoadedMedia, find_stored_copy, find_stored_download, store_media
from understanding.feed.urls import compute_url_hash
from understanding.item import IMAGE_LIST_FIELDS, Edit, Item
from understanding.pipeline.edit_rules import is_blocked_by_tombstone
from understanding.pipeline.runner import ProgressCallback
from understanding.store import file_records, items
from understanding.store.file_records import FileLink, FileLocation, FileRecord, get_file_name
from understanding.store.sql import split_into_chunks
from understanding.store.workspace import Workspace
from understanding.tables.row import Row

log = logging.getLogger(__name__)

PARSE_CHUNK_ROWS = 256
"""How many rows are parsed together, so that one query serves all of those that have no id."""
DOWNLOAD_THREAD_COUNT = 8
DOWNLOAD_CHUNK_ROWS = 64
"""How many rows are prepared concurrently, if their media can be remote."""


class PreparedRow(NamedTuple):
    """A row with its edit or its error. It has neither if it was applied earlier and its media has not changed."""

    row: Row
    edit: Edit | None = None
    error: str | None = None
    links: Mapping[str, FileLink] = {}
    """By cell name. A failed row has them too, so that it is retried when its media changes."""
    warnings: Sequence[str] = ()
    """A message for each field that was ignored."""
    identity: RowIdentity | None = None
    item_id: str = ""


@dataclass(slots=True)
class _ParsedRow:
    row: Row
    edit: Edit
    """Without its media. Its id is empty until it has been derived."""
    media_cells: dict[str, str]
    warnings: list[str]
    has_derived_id: bool = False
    identity: RowIdentity | None = None
    is_applied: bool = False

    @property
    def is_identified_by_media(self) -> bool:
        """Whether the id depends on the content of a video or of pictures, and so is derived when that is loaded."""
        if not self.has_derived_id:
            return False
        return "video" in self.media_cells or (not self.edit.values.get("body") and has_image_cell(self.media_cells))


class EditBuilder:
    """Build the edits for the rows of the table at `address`. A row that fails affects no other.

    Media is copied to the media store, and no item is written. `previous_record` is the table's last record, and
    `history` has the rows that must not be applied again.
    """

    def __init__(
        self,
        workspace: Workspace,
        connector: SourceConnector,
        address: FileLocation,
        previous_record: FileRecord | None = None,
        history: RowHistory | None = None,
    ) -> None:
        self._workspace = workspace
        self._connector = connector
        self._file_name = get_file_name(address)
        self._partition_time = connector.find_partition_time(address)
        self._deletion_time = connector.find_deletion_time(address)
        self._media_loader = MediaLoader(connector, address, previous_record)
        self._history = history or RowHistory(workspace)
        previous_links = previous_record.links.values() if previous_record else ()
        self._previous_digests = {link.path: link.digest for link in previous_links}
        self._comment_parser = CommentParser(connector.column_mapping)
        self._id_deriver = IdDeriver(workspace, connector)
        self._retried_item_ids: set[str] = set()
        self._superseded_rows: dict[str, _ParsedRow] = {}
        self.unused_headers: dict[str, None] = {}
        """The headers, in order, that supplied no field of an item."""

    def prepare_rows(
        self, rows: Iterable[Row], on_progress: ProgressCallback | None = None
    ) -> Iterator[list[PreparedRow]]:
        """Yield the prepared `rows` in order, in chunks. No media is stored before its row's chunk is requested."""
        has_remote_media = self._connector.is_remote or bool(self._connector.source.media_hosts)
        with ThreadPoolExecutor(DOWNLOAD_THREAD_COUNT) as executor:
            for chunk in split_into_chunks(self._parse_rows(rows), DOWNLOAD_CHUNK_ROWS if has_remote_media else 1):
                prepared_rows = (executor.map if has_remote_media else map)(self._prepare_row, chunk)
                yield list(map(self._preserve_row_order, chunk, prepared_rows, strict=True))
                if on_progress:
                    on_progress(len(chunk))
        # The rows that superseded these have been removed from the table, so these now give their items' values.
        for parsed_row in self._superseded_rows.values():
            yield [self._prepare_row(replace(parsed_row, is_applied=False))._replace(warnings=())]

    def prepare_edit(self, row: Row, edit: Edit, warnings: list[str]) -> PreparedRow:
        """Return `edit`, whose media fields hold addresses, with that media. It is for a file that has no rows."""
        media_cells = pop_media_cells(edit.values, warnings)
        edit = replace(edit, updated_at=self._partition_time)
        return self._prepare_row(_ParsedRow(row, edit, media_cells, warnings))

    def _parse_rows(self, rows: Iterable[Row]) -> Iterator[_ParsedRow | PreparedRow]:
        """Yield each of `rows` parsed, or as a PreparedRow if it fails."""
        for chunk in split_into_chunks(rows, PARSE_CHUNK_ROWS):
            results = [self._try_parse_row(row) for row in chunk]
            parsed_rows = [result for result in results if isinstance(result, _ParsedRow)]
            self._derive_ids([row for row in parsed_rows if row.has_derived_id and not row.is_identified_by_media])
            for parsed_row in parsed_rows:
                parsed_row.identity = self._history.identify_row(parsed_row.edit, parsed_row.media_cells)
                parsed_row.is_applied = self._history.is_applied(parsed_row.row, parsed_row.edit, parsed_row.identity)
                if self._history.was_superseded(parsed_row.identity):
                    self._superseded_rows[parsed_row.edit.id] = parsed_row
                elif not parsed_row.edit.comment:
                    self._superseded_rows.pop(parsed_row.edit.id, None)
            yield from results

    def _try_parse_row(self, row: Row) -> _ParsedRow | PreparedRow:
        if row.error:
            return PreparedRow(row, error=row.error)
        try:
            return self._parse_row(row)
        except Outage:
            raise
        except Exception as error:
            return PreparedRow(row, error=describe_error(error))

    def _parse_row(self, row: Row) -> _ParsedRow:
        source_name = self._connector.name
        if parsed_comment := self._comment_parser.parse_comment(row.values):
            item_id = self._resolve_item_id(parsed_comment[0])
            return _ParsedRow(row, Edit(item_id, {}, source_name, comment=parsed_comment[1]), {}, [])
        warnings: list[str] = []
        fields = self._connector.column_mapping.parse_fields(row.values, warnings)
        if "extra" in fields:
            self.unused_headers |= dict.fromkeys(self._connector.column_mapping.list_unused_headers(row.values))
        local_id = fields.pop("id", None)
        deleted = fields.pop("deleted", False)
        updated_at = fields.pop("updated_at", None) or (self._deletion_time if deleted else self._partition_time)
        media_cells = pop_media_cells(fields, warnings)
        if not local_id and needs_cover(fields, media_cells):
            raise UserError(describe_empty_row(row))
        item_id = self._resolve_item_id(local_id) if local_id else ""
        edit = Edit(item_id, fields, source_name, self._file_name, updated_at, deleted)
        return _ParsedRow(row, edit, media_cells, warnings, has_derived_id=not local_id)

    def _resolve_item_id(self, local_id: str) -> str:
        return resolve_item_id(self._workspace, self._connector, local_id)

    def _derive_ids(self, parsed_rows: list[_ParsedRow], references: Sequence[MediaReference] = ()) -> None:
        """Set the ids of `parsed_rows`. `references` are the loaded media of a row that is identified by them."""
        links = _get_links(references)
        video_digest = links["video"].digest if "video" in links else ""
        images = [] if video_digest else [image for image in references if image.field_name in IMAGE_LIST_FIELDS]
        image_hashes = list(filter(None, map(self._compute_image_hash, images)))
        image_digests = [image.link.digest for image in images if image.link.digest]
        rows = [
            UnidentifiedRow(row.edit, video_digest, row.media_cells.get("cover", ""), image_hashes, image_digests)
            for row in parsed_rows
        ]
        for parsed_row, item_id in zip(parsed_rows, self._id_deriver.derive_ids(rows), strict=True):
            parsed_row.edit = replace(parsed_row.edit, id=item_id)

    def _compute_image_hash(self, image: MediaReference) -> str:
        """Return a hash of `image` that a failed download or a removed file does not change, or "" if it has none."""
        if self._connector.is_web_url(image.address):
            return compute_url_hash(str(image.address))
        return image.link.digest or self._previous_digests.get(image.link.path, "")

    def _preserve_row_order(self, parsed_row: _ParsedRow | PreparedRow, prepared_row: PreparedRow) -> PreparedRow:
        """Apply an undated row again if an earlier row for its item, which failed before, has now been applied."""
        if isinstance(parsed_row, PreparedRow) or parsed_row.edit.comment:
            return prepared_row
        if parsed_row.edit.updated_at != self._partition_time:  # The row has a time of its own.
            return prepared_row
        if parsed_row.is_applied and parsed_row.edit.id in self._retried_item_ids:
            return self._prepare_row(replace(parsed_row, is_applied=False))
        if self._history.has_earlier_version and not parsed_row.is_applied and prepared_row.edit:
            self._retried_item_ids.add(parsed_row.edit.id)
        return prepared_row

    def _prepare_row(self, parsed_row: _ParsedRow | PreparedRow) -> PreparedRow:
        """Return the edit for `parsed_row` with its media, or its error."""
        if isinstance(parsed_row, PreparedRow):
            return parsed_row
        warnings = [] if parsed_row.is_applied else list(parsed_row.warnings)
        references: list[MediaReference] = []
        edit = None if parsed_row.is_applied else parsed_row.edit
        if parsed_row.media_cells:
            try:
                edit = self._add_media(parsed_row, references, warnings)
            except Outage:
                raise
            except Exception as error:
                return PreparedRow(parsed_row.row, error=describe_error(error), links=_get_links(references))
        links = _get_links(references)
        return PreparedRow(parsed_row.row, edit, None, links, warnings, parsed_row.identity, parsed_row.edit.id)

    def _load_item_state(self, parsed_row: _ParsedRow) -> tuple[Item | None, bool]:
        """Return what loading the row's media depends on: the stored item, and whether the item ends up deleted."""
        edit = parsed_row.edit
        if not edit.id:
            return None, False
        stored_item = None
        with self._workspace.begin_read() as connection:
            tombstone = items.load_tombstones(connection, [edit.id]).get(edit.id)
            if self._connector.source.media_hosts or has_image_cell(parsed_row.media_cells):
                stored_item = items.load_items(connection, [edit.id]).get(edit.id)
        is_blocked = tombstone is not None and is_blocked_by_tombstone(edit, tombstone, datetime.now(UTC))
        return stored_item, edit.deleted or is_blocked

    def _add_media(self, parsed_row: _ParsedRow, references: list[MediaReference], warnings: list[str]) -> Edit | None:
        """Return the row's edit with its media, and fill `references`. An applied row brings only changed media."""
        values = parsed_row.edit.values
        stored_item, is_deleted = self._load_item_state(parsed_row)
        is_cover_needed = needs_cover(values, parsed_row.media_cells)
        # A deleted item's media is not fetched. It is still linked, so that it does not become a standalone item.
        references += self._media_loader.resolve_references(
            parsed_row.media_cells,
            [] if parsed_row.is_applied else warnings,
            skip_invalid=is_deleted,
            needs_cover=is_cover_needed,
        )
        if is_deleted:
            return None if parsed_row.is_applied else parsed_row.edit
        earlier_links = {
            name: self._history.get_earlier_link(parsed_row.row, name, link) for name, _, link in references
        }
        with ExitStack() as temporary_files:
            media = self._media_loader.load_media(
                references,
                temporary_files,
                earlier_links if parsed_row.is_applied else {},
                stored_item,
                warnings,
                revalidate_urls=not self._history.is_identical,
                needs_cover=is_cover_needed,
            )
            if not parsed_row.edit.id:
                self._derive_ids([parsed_row], references)
                stored_item, _ = self._load_item_state(parsed_row)
            if parsed_row.is_applied and not media:
                return None
            if not parsed_row.is_applied:
                edit = replace(parsed_row.edit, values=dict(values), fetched={})
            elif parsed_row.is_identified_by_media and ("video" in media or "video" not in parsed_row.media_cells):
                # Different media makes a new item, which needs the row's values and its unchanged media too.
                edit = parsed_row.edit
                media = self._media_loader.load_media(references, temporary_files, {}, None, [])
            else:
                has_subtitles = any(name == "subtitles" and link.digest for name, _, link in references)
                edit = replace(parsed_row.edit, values={}, fetched={}, keeps_subtitles=has_subtitles)
                if stored_item and stored_item.body != values.get("body"):  # A later row has replaced the body.
                    media = {name: content for name, content in media.items() if get_cell_field(name) != "body_images"}
            changed_fields = set(map(get_cell_field, media)) if parsed_row.is_applied else IMAGE_LIST_FIELDS
            media = self._add_stored_images(media, references, stored_item, changed_fields)
            store_media(self._workspace.media, edit, media)
        return edit

    def _add_stored_images(
        self,
        media: dict[str, LoadedMedia],
        references: list[MediaReference],
        stored_item: Item | None,
        field_names: Collection[str],
    ) -> dict[str, LoadedMedia]:
        """Return `media` in the order of `references`, with the stored copies of the other pictures of `field_names`.

        Those pictures are unchanged, or were removed or became unreachable after they had been stored.
        """
        ordered_media = {}
        for reference in references:
            is_required = reference.field_name in field_names and reference.field_name in IMAGE_LIST_FIELDS
            if reference.cell_name in media:
                ordered_media[reference.cell_name] = media[reference.cell_name]
            elif is_required and stored_item and (stored_copy := self._find_stored_image(reference, stored_item)):
                ordered_media[reference.cell_name] = stored_copy
        return ordered_media

    def _find_stored_image(self, image: MediaReference, stored_item: Item) -> LoadedMedia | None:
        """Return the picture of `stored_item` that any row loaded from the address of `image`."""
        _, address, link = image
        if stored_download := find_stored_download(stored_item, image.field_name, str(address)):
            return stored_download
        # A link omits the query of its URL, so the recorded links of a URL may be those of other pictures.
        if link.digest or self._connector.is_web_url(address):
            return find_stored_copy(stored_item, link.digest)
        with self._workspace.begin_read() as connection:
            recorded_links = file_records.find_links(connection, link.path)
        for recorded_link in recorded_links:
            if stored_copy := find_stored_copy(stored_item, recorded_link.digest):
                link.digest = stored_copy.digest
                return stored_copy
        return None


def describe_error(error: Exception) -> str:
    """Return the message to report for `error`. The traceback of an unexpected exception is logged."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError):
        return f"cannot read the file: {error.strerror or error}"
    log.debug("Unexpected exception", exc_info=error)
    return f"unexpected {type(error).__name__}: {error}"


def describe_empty_row(row: Row) -> str:
    """Return the error message for a `row` that would create an item without content."""
    if not row.line:  # The file is one document.
        return "the document has no text and no readable picture"
    return f"the item has no title, body, video or readable picture; {describe_headers(row.values)}"


def _get_links(references: Sequence[MediaReference]) -> dict[str, FileLink]:
    return {reference.cell_name: reference.link for reference in references}
