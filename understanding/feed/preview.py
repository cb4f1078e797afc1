"""Preview how a source's first rows would be ingested, without storing anything or fetching media."""

from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

from understanding.errors import UserError
from understanding.feed.comment_rows import CommentParser
from understanding.feed.connectors import SourceConnector
from understanding.feed.media_cells import needs_cover, pop_media_cells
from understanding.feed.media_loader import MediaLoader, report_media_error
from understanding.feed.urls import redact_url
from understanding.item import MEDIA_FIELDS
from understanding.store.file_records import FileLocation
from understanding.tables.row import Row


class RowPreview(NamedTuple):
    """The fields that `row` of the table at `address` would give, or the `error` that it would fail with."""

    address: FileLocation
    row: Row
    source: str | None
    fields: dict[str, Any]
    """With the full item id, and with media URLs redacted."""
    unused_headers: list[str]
    missing_paths: list[str]
    """The paths in the `columns` setting that the row does not have."""
    error: str | None
    warnings: list[str]
    """A message for each field that would be ignored."""


def preview_rows(connectors: Sequence[SourceConnector], row_count: int) -> list[RowPreview]:
    """Return the previews of the first `row_count` rows in the tables of `connectors`."""
    with closing(_generate_previews(connectors)) as previews:
        return list(islice(previews, row_count))


def _generate_previews(connectors: Sequence[SourceConnector]) -> Generator[RowPreview]:
    for connector in connectors:
        for address in sorted(filter(connector.is_table, connector.list_addresses())):
            with connector.open_local_copy(address) as local_path:
                for row in connector.column_mapping.read_rows(local_path):
                    yield _preview_row(connector, address, row)


def _preview_row(connector: SourceConnector, address: FileLocation, row: Row) -> RowPreview:
    column_mapping = connector.column_mapping
    fields: dict[str, Any] = {}
    warnings: list[str] = []
    unused_headers = []
    error_message = row.error
    if not error_message:
        try:
            if parsed_comment := CommentParser(column_mapping).parse_comment(row.values):
                fields = {"id": parsed_comment[0], "comments": [parsed_comment[1].text]}
            else:
                unused_headers = column_mapping.list_unused_headers(row.values)
                fields = column_mapping.parse_fields(row.values, warnings)
                _check_content(fields, MediaLoader(connector, address), warnings)
        except UserError as error:
            error_message = str(error)
    fields.pop("extra", None)
    for field_name in MEDIA_FIELDS:
        if addresses := fields.get(field_name):
            fields[field_name] = _redact(addresses) if isinstance(addresses, str) else list(map(_redact, addresses))
    if fields.get("id"):
        fields["id"] = connector.get_item_id(fields["id"])
    missing_paths = column_mapping.list_missing_paths(row.values)
    return RowPreview(address, row, connector.name, fields, unused_headers, missing_paths, error_message, warnings)


def _redact(address: str) -> str:
    return redact_url(address) if "://" in address else address


def _check_content(fields: dict[str, Any], media_loader: MediaLoader, warnings: list[str]) -> None:
    """Raise UserError unless `fields` are a takedown, or could create an item. An invalid picture is a warning."""
    if fields.get("deleted"):
        return
    media_cells = pop_media_cells(dict(fields), warnings)
    is_cover_needed = needs_cover(fields, media_cells)
    if is_cover_needed and "cover" not in media_cells:
        raise UserError("the row has no title, body, video or picture, so it can only edit an existing item")
    for reference in media_loader.resolve_references(media_cells, warnings, needs_cover=is_cover_needed):
        try:
            media_loader.check_reference(reference)
        except UserError as error:
            report_media_error(reference.field_name, str(error), warnings, needs_cover=is_cover_needed)
