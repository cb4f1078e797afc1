"""Ingest one file in one pass: connector, rows, fields, media, edits."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from understanding.errors import Outage, UserError
from understanding.feed import partial_uploads, replaced_videos
from understanding.feed.connectors import SourceConnector
from understanding.feed.edit_builder import EditBuilder, describe_error
from understanding.feed.edit_writer import EditWriter, delete_checkpoint
from understanding.feed.file_versions import find_earlier_version
from understanding.feed.partial_uploads import PARTIAL_MARKER
from understanding.feed.row_history import RowHistory
from understanding.feed.standalone_files import prepare_standalone_file
from understanding.pipeline.plan import Plan
from understanding.pipeline.runner import ProgressCallback
from understanding.pipeline.takedown import propagate_feed_purge, purge_items
from understanding.store import file_records
from understanding.store.file_records import (
    MAX_REPORTED_ERRORS,
    FileLink,
    FileLocation,
    FileRecord,
    RowDigests,
    RowError,
)
from understanding.store.items import Tombstone
from understanding.store.media import compute_file_digest
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

FAILED_MARKER = ":failed"
"""In the change token of a file that could not be read, so that every run tries it again.

It follows the token of the content last applied, and precedes that of the content that failed.
"""
EMPTY_FILE_TOKEN = "0:0:"


class FileResult(NamedTuple):
    """The number of a file's rows with each outcome, the errors of the others, and what was ignored."""

    counts: Counter[str]
    errors: list[RowError]
    warnings: Sequence[RowError] = ()


def ingest_file(
    plan: Plan,
    connector: SourceConnector,
    address: FileLocation,
    previous_record: FileRecord | None,
    *,
    force: bool = False,
    watch_mode: bool = False,
    on_progress: ProgressCallback | None = None,
) -> FileResult:
    """Apply the table, document, video or picture at `address`, and store its new record. Only an outage raises.

    A table brings only the rows that its earlier version did not apply, and changed media. With `force`, it brings all.
    In `watch_mode`, a last row that may be truncated is left for a later call.
    """
    ingestion = _FileIngestion(plan, connector, address, previous_record, on_progress)
    try:
        result = ingestion.apply_file(force=force, watch_mode=watch_mode)
    except Outage, InterruptedError:
        raise
    except Exception as error:
        if isinstance(error, UserError) and connector.is_query(address):  # The source's settings are invalid.
            raise
        message = describe_error(error)
        return _record_failure(plan.workspace, connector, address, previous_record, ingestion.file_token, message)
    for warning in result.warnings[:MAX_REPORTED_ERRORS]:
        log.warning("%s", warning)
    if len(result.warnings) > MAX_REPORTED_ERRORS:
        log.warning("%s has %d more warnings", address, len(result.warnings) - MAX_REPORTED_ERRORS)
    return result


class _FileIngestion:
    """The state of one call of `ingest_file`."""

    def __init__(
        self,
        plan: Plan,
        connector: SourceConnector,
        address: FileLocation,
        previous_record: FileRecord | None,
        on_progress: ProgressCallback | None,
    ) -> None:
        self._plan = plan
        self._workspace = plan.workspace
        self._connector = connector
        self._previous_record = previous_record
        self._on_progress = on_progress
        self.file_token = connector.get_change_token(address)
        self._record = FileRecord(address, connector.name, self.file_token)

    def apply_file(self, *, force: bool, watch_mode: bool) -> FileResult:
        """Apply the file and save its record."""
        address = self._record.path
        is_table = self._connector.is_table(address)
        if not is_table and (links := _find_links(self._workspace, address)):
            outcomes = replaced_videos.reload_failed_videos(self._plan, self._connector, self._record, links)
            self._save_record()
            return FileResult(Counter(outcomes), [])
        with self._connector.open_local_copy(address) as local_path:
            self._record.digest = compute_file_digest(local_path)
            if is_table:
                return self._apply_table(local_path, force=force, watch_mode=watch_mode)
            return self._apply_standalone_file(local_path)

    def _apply_table(self, local_path: Path, *, force: bool, watch_mode: bool) -> FileResult:
        record = self._record
        connector = self._connector
        earlier_record = self._previous_record
        # The same bytes in another partition are a delivery of their own, because their rows have another time.
        if not (earlier_record and earlier_record.digest) and not connector.find_partition_time(record.path):
            with self._workspace.begin_read() as connection:
                earlier_record = find_earlier_version(connection, record)
        is_identical = not force and earlier_record is not None and earlier_record.digest == record.digest
        if is_identical and earlier_record and earlier_record.path != record.path:
            log.info("%s is a copy of %s; `run --again` applies it regardless", record.path, earlier_record.path)
        history = RowHistory(self._workspace, None if force else earlier_record, is_identical=is_identical)

        rows = connector.column_mapping.read_rows(local_path)
        counts: Counter[str] = Counter()
        may_be_uploading = watch_mode and not connector.is_remote and not is_identical
        if may_be_uploading and partial_uploads.has_unsettled_last_line(local_path, connector.settings.settle_s):
            log.info("%s does not end with a line break, so its last row waits for the upload to finish", record.path)
            rows = partial_uploads.omit_last_row(rows)
            record.digest += PARTIAL_MARKER
            record.change_token += PARTIAL_MARKER
            counts["waiting"] = 1

        builder = EditBuilder(self._workspace, connector, record.path, self._previous_record, history)
        earlier_tail_ids = history.earlier_digests.tail_item_ids if history.earlier_digests else ()
        writer = EditWriter(self._plan, connector, record, use_checkpoint=True, earlier_tail_ids=earlier_tail_ids)
        counts.update(row.outcome for row in writer.write_rows(builder.prepare_rows(rows, self._on_progress)))
        is_repeated = earlier_record is not None and earlier_record.digest == record.digest
        if writer.skipped_row_count and not is_repeated:
            counts["unchanged"] += writer.skipped_row_count
        if not writer.row_count and not connector.is_query(record.path) and not counts["waiting"]:
            log.warning("%s holds no rows", record.path)
        # A query is read at every run, so it reports its columns only the first time.
        if builder.unused_headers and not is_repeated and not (earlier_record and connector.is_query(record.path)):
            message = (
                f"columns not used: {', '.join(builder.unused_headers)}; "
                "map them with `columns`, or list them in `publish_columns`"
            )
            record.warnings.insert(0, RowError(record.path, None, message))
        if writer.missing_tail_ids and self._is_continuation(local_path):
            partial_uploads.retract_truncated_items(self._workspace, writer.missing_tail_ids)
        self._save_record(writer.get_row_digests())
        return FileResult(counts, record.errors, record.warnings)

    def _apply_standalone_file(self, local_path: Path) -> FileResult:
        record = self._record
        earlier_record = self._previous_record
        if not (earlier_record and earlier_record.digest):
            with self._workspace.begin_read() as connection:
                identical_records = file_records.find_records_by_digest(connection, record.digest, record.source)
            earlier_record = identical_records[0] if identical_records else None
        writer = EditWriter(self._plan, self._connector, record, use_checkpoint=False)
        prepared_row = prepare_standalone_file(self._workspace, self._connector, local_path, record, earlier_record)
        counts = Counter(row.outcome for row in writer.write_rows([[prepared_row]]))
        if self._on_progress:
            self._on_progress(1)
        if earlier_record and earlier_record.item_id and record.item_id not in (None, earlier_record.item_id):
            if self._is_continuation(local_path):
                earlier_id = self._connector.get_item_id(earlier_record.item_id)
                partial_uploads.retract_truncated_items(self._workspace, [earlier_id])
            elif not record.errors:
                replaced_videos.retract_failed_video(self._workspace, self._connector, earlier_record)
        self._save_record(RowDigests())  # Only a record from an earlier release has none.
        return FileResult(counts, record.errors, record.warnings)

    def _is_continuation(self, local_path: Path) -> bool:
        return self._previous_record is not None and partial_uploads.is_continuation(local_path, self._previous_record)

    def _save_record(self, row_digests: RowDigests | None = None) -> None:
        record = self._record
        record.change_token = get_record_token(self._connector, record.change_token, record)
        with self._workspace.begin_write() as connection:
            file_records.save_record(connection, record)
            if row_digests:
                file_records.save_row_digests(connection, record, row_digests)
            delete_checkpoint(connection, record)
            self._connector.save_state(connection, record)
            # A video or picture that arrived before the file that names it became an item, which that file replaces.
            linked_addresses = [link.path for link in record.links.values()]
            replaced_ids = file_records.detach_standalone_items(connection, linked_addresses)
            tombstones = dict.fromkeys(replaced_ids, Tombstone(time.time(), "feed"))
            purge_items(connection, tombstones)
        propagate_feed_purge(self._workspace, tombstones)


def _record_failure(
    workspace: Workspace,
    connector: SourceConnector,
    address: FileLocation,
    previous_record: FileRecord | None,
    file_token: str,
    message: str,
) -> FileResult:
    """Store that the file at `address` failed as a whole. Its record keeps describing the content last applied."""
    error = RowError(address, None, message)
    record = previous_record or FileRecord(address, connector.name, "")
    row_errors = [row_error for row_error in record.errors if row_error.line]
    applied_token = record.change_token.partition(FAILED_MARKER)[0] or EMPTY_FILE_TOKEN
    change_token = applied_token + FAILED_MARKER + file_token
    with workspace.begin_write() as connection:
        file_records.save_record(connection, replace(record, change_token=change_token, errors=[error, *row_errors]))
    return FileResult(Counter(), [error])


def is_unchanged_since_failure(connector: SourceConnector, record: FileRecord) -> bool:
    """Return whether the file of `record` failed as a whole, and has not changed since, even in its permissions."""
    _, marker, failed_token = record.change_token.partition(FAILED_MARKER)
    return bool(marker) and failed_token == connector.get_change_token(record.path)


def create_read_error(address: FileLocation, error: OSError) -> RowError:
    """Return the error to report when the file at `address` cannot be opened."""
    return RowError(address, None, describe_error(error))


def get_record_token(connector: SourceConnector, file_token: str, record: FileRecord) -> str:
    """Return the change token that `record` stores for a file whose token is `file_token`.

    With errors or with media that was not loaded, it includes the version of the source's settings, so that changing
    them retries the file.
    """
    is_incomplete = record.errors or not all(link.digest for link in record.links.values())
    return file_token + connector.column_mapping.version if is_incomplete else file_token


def _find_links(workspace: Workspace, address: FileLocation) -> list[FileLink]:
    with workspace.begin_read() as connection:
        return file_records.find_links(connection, address)
