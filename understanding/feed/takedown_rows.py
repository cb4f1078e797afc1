"""Apply only the `deleted` rows of feeds, for when invalid settings or label tables stop normal ingestion."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from understanding.errors import Outage, UserError
from understanding.feed.comment_rows import CommentParser
from understanding.feed.connectors import SourceConnector
from understanding.feed.file_versions import find_earlier_version
from understanding.feed.files import FileStabilityCheck
from understanding.feed.item_ids import resolve_item_id
from understanding.item import Edit
from understanding.pipeline.edits import apply_deletions
from understanding.store import file_records
from understanding.store.file_records import FileLocation, FileRecord
from understanding.store.media import compute_file_digest
from understanding.store.sql import split_into_chunks
from understanding.store.workspace import Workspace
from understanding.tables.row import Row


def read_deletions(
    workspace: Workspace, connector: SourceConnector, rows: Iterable[Row], default_time: datetime | None = None
) -> Iterator[Edit]:
    """Yield an edit for each valid row in `rows` that has an id and is marked as deleted."""
    comment_parser = CommentParser(connector.column_mapping)
    for row in rows:
        if row.error:
            continue
        with suppress(UserError):  # Normal ingestion reports the row later.
            if comment_parser.parse_comment(row.values):
                continue
            fields = connector.column_mapping.parse_fields(row.values)
            if fields.get("deleted") and fields.get("id"):
                item_id = resolve_item_id(workspace, connector, fields["id"])
                yield Edit(
                    item_id, {}, connector.name, updated_at=fields.get("updated_at") or default_time, deleted=True
                )


def apply_source_takedowns(workspace: Workspace, connector: SourceConnector, *, watch_mode: bool) -> int:
    """Apply the deletions in the tables of `connector` that were not ingested, and return the number of purged items.

    The tables get no record, so normal ingestion still applies all of their rows.
    In `watch_mode`, a file that is still being copied is skipped.
    """
    stability_check = FileStabilityCheck(connector.settings.settle_s)
    purged_count = 0
    for address in filter(connector.is_table, connector.list_addresses()):
        if _is_unchanged(workspace, connector, address):
            continue
        if watch_mode and not connector.is_remote and not stability_check.is_stable(Path(address)):
            continue
        with suppress(OSError, Outage, UserError), connector.open_local_copy(address) as local_path:
            record = FileRecord(
                address, connector.name, connector.get_change_token(address), compute_file_digest(local_path)
            )
            with workspace.begin_read() as connection:
                earlier_record = find_earlier_version(connection, record)
            deletion_time = connector.find_deletion_time(address)
            if earlier_record and earlier_record.digest == record.digest and not deletion_time:
                continue
            rows = connector.column_mapping.read_rows(local_path)
            deletions = read_deletions(workspace, connector, rows, deletion_time)
            for edits in split_into_chunks(deletions):
                purged_count += apply_deletions(workspace, edits)
    return purged_count


def _is_unchanged(workspace: Workspace, connector: SourceConnector, address: FileLocation) -> bool:
    if connector.source.query:
        return False
    with workspace.begin_read() as connection:
        record = file_records.load_records(connection, [address]).get((address, connector.name))
    return record is not None and record.change_token.startswith(connector.get_change_token(address))
