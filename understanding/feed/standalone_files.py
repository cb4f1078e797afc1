"""Turn a document, or a video or picture that no other file names, into the edit for one item."""

import hashlib
from pathlib import Path, PurePosixPath
from typing import Any

from understanding.feed.connectors import SourceConnector
from understanding.feed.documents import read_document
from understanding.feed.edit_builder import EditBuilder, PreparedRow
from understanding.feed.fields import parse_fields
from understanding.feed.file_formats import DOCUMENT_FORMATS, VIDEO_FORMATS
from understanding.feed.item_ids import DERIVED_ID_LENGTH
from understanding.feed.media import validate_media
from understanding.feed.row_history import RowHistory
from understanding.item import Edit
from understanding.store.file_records import FileLocation, FileRecord, get_file_name
from understanding.store.sql import sanitize_text
from understanding.store.workspace import Workspace
from understanding.tables.row import Row
from understanding.tables.streams import READ_ERRORS, get_file_format

MAX_ID_STEM_LENGTH = 80
"""A document's id starts with at most this many characters of its file name."""
_WHOLE_FILE = Row(0)
"""Line 0 gives an error that has no line number."""


def prepare_standalone_file(
    workspace: Workspace,
    connector: SourceConnector,
    local_path: Path,
    record: FileRecord,
    previous_record: FileRecord | None,
) -> PreparedRow:
    """Return the edit for the file of `record`, whose content is at `local_path`, and set `record.item_id`.

    The id of a video or picture is its digest. A document keeps the id in `previous_record`, so that saving it again
    is an edit.
    """
    file_format = get_file_format(local_path)
    file_name = PurePosixPath(record.path).name
    fields: dict[str, Any] = {}
    warnings: list[str] = []
    local_id = record.digest[:DERIVED_ID_LENGTH]
    try:
        if file_format in DOCUMENT_FORMATS:
            fields = read_document(local_path, connector.source.encoding, connector.column_mapping.timezone, warnings)
            local_id = (previous_record and previous_record.item_id) or _derive_document_id(record.path)
        else:
            validate_media("video" if file_format in VIDEO_FORMATS else "images", local_path, file_name)
        record.item_id = parse_fields({"id": local_id}, connector.settings.timezone)["id"]
    except (OSError, *READ_ERRORS) as error:
        return PreparedRow(_WHOLE_FILE, error=str(error))
    edit = Edit(connector.get_item_id(record.item_id or ""), fields, connector.name, get_file_name(record.path))
    if file_format in VIDEO_FORMATS and (sidecar := connector.find_sidecar(record.path)):
        fields["subtitles"] = PurePosixPath(sidecar).name
    builder = EditBuilder(workspace, connector, record.path, previous_record, RowHistory(workspace, previous_record))
    prepared_row = builder.prepare_edit(_WHOLE_FILE, edit, warnings)
    if prepared_row.edit and file_format not in DOCUMENT_FORMATS:
        key = workspace.media.put_file(edit.id, local_path, record.digest)
        prepared_row.edit.values.update({"video": key} if file_format in VIDEO_FORMATS else {"images": [key]})
    return prepared_row


def _derive_document_id(address: FileLocation) -> str:
    path = PurePosixPath(address)
    stem = path.name.partition(".")[0][:MAX_ID_STEM_LENGTH]
    path_hash = hashlib.sha256(bytes(path)).hexdigest()[:8]
    return sanitize_text(f"{stem}-{path_hash}")
