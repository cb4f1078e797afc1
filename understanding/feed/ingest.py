"""Ingest sources: select the files that are new or have changed, and apply them in order."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from sqlalchemy import Connection

from understanding.errors import Outage, UserError
from understanding.feed.connectors import SourceConnector
from understanding.feed.file_formats import DOCUMENT_FORMATS, PICTURE_FORMATS, STILL_IMAGE_FORMATS, VIDEO_FORMATS
from understanding.feed.file_ingestion import FileResult, get_record_token, ingest_file, is_unchanged_since_failure
from understanding.feed.files import FileStabilityCheck
from understanding.feed.media_cells import pop_media_cells
from understanding.feed.media_loader import needs_reload
from understanding.pipeline.plan import Plan
from understanding.pipeline.runner import ProgressCallback
from understanding.store import file_records, history
from understanding.store.file_records import FileLocation, FileRecord, RowError
from understanding.store.workspace import Workspace
from understanding.tables.row import Row
from understanding.tables.streams import get_file_format

log = logging.getLogger(__name__)


@dataclass
class IngestReport:
    """What an ingestion did, and what failed."""

    counts: Counter[str] = field(default_factory=Counter)
    """Rows by outcome (new, edited, unchanged, deleted, taken down, comment), `expired` items, and `waiting` files."""
    errors: list[RowError] = field(default_factory=list)
    warnings: list[RowError] = field(default_factory=list)
    """The cells and columns that were ignored, in rows that were applied."""
    outages: list[str] = field(default_factory=list)
    """A message for each source that was unreachable. The other sources were read."""

    def __str__(self) -> str:
        counts = self.counts + Counter({"failed": len(self.errors)})
        return ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()) or "nothing new"

    def add_result(self, result: FileResult) -> None:
        """Add the counts and the errors of one file."""
        self.counts.update(result.counts)
        self.errors += result.errors
        self.warnings += result.warnings

    def raise_outages(self) -> None:
        """Raise Outage if any source was unreachable."""
        if self.outages:
            raise Outage("\n".join(self.outages))


def ingest_sources(
    plan: Plan,
    connectors: Sequence[SourceConnector],
    *,
    watch_mode: bool = False,
    force: bool = False,
    on_progress: ProgressCallback | None = None,
) -> IngestReport:
    """Apply each file of `connectors` that is new or has changed, or whose media has. `force` applies every file.

    `watch_mode` is for repeated scans: a file that is still being copied is skipped, failed downloads are retried with
    backoff, and unchanged files' errors are not reported again.
    """
    report = IngestReport()
    plan.sync_store()
    for connector in connectors:
        try:
            with plan.workspace.acquire_lock(f"ingest {connector.name or ''}"):
                _ingest_source(plan, connector, report, watch_mode=watch_mode, force=force, on_progress=on_progress)
        except Outage as error:
            if not connector.is_remote:
                raise
            report.outages.append(str(error))
    with plan.workspace.begin_write() as connection:
        history.delete_expired_history(connection, plan.workspace.settings.history_days)
    return report


def _ingest_source(
    plan: Plan,
    connector: SourceConnector,
    report: IngestReport,
    *,
    watch_mode: bool,
    force: bool,
    on_progress: ProgressCallback | None,
) -> None:
    addresses = connector.poll_addresses(plan.workspace) if watch_mode else connector.list_addresses()
    with plan.workspace.begin_read() as connection:
        records = file_records.load_records(connection, addresses)
        outdated_addresses = _find_files_without_picture_links(connection, connector, addresses, records)
    due_addresses = []
    for address in addresses:
        record = records.get((address, connector.name))
        if (
            force
            or not record
            or address in outdated_addresses
            or _has_changed(connector, record, use_backoff=watch_mode)
        ):
            due_addresses.append(address)
        elif not watch_mode:
            report.errors += record.errors

    stability_check = None
    if watch_mode and not connector.is_remote:
        stability_check = FileStabilityCheck(connector.settings.settle_s)
        time.sleep(max((stability_check.get_remaining_seconds(Path(path)) for path in due_addresses), default=0))

    waiting_table_directories: list[Path] = []
    for address in sorted(due_addresses, key=lambda address: _get_sort_key(connector, address)):
        if stability_check and _must_wait(connector, Path(address), stability_check, waiting_table_directories):
            log.info("%s waits until it, and the files that belong with it, have been copied", address)
            report.counts["waiting"] += 1
            if connector.is_table(address):
                waiting_table_directories.append(Path(address).parent)
            continue
        record = records.get((address, connector.name))
        result = ingest_file(
            plan, connector, address, record, force=force, watch_mode=watch_mode, on_progress=on_progress
        )
        report.add_result(result)

    if due_addresses and not connector.source.query:
        _retry_early_edits(plan, connector, report, on_progress)
    if watch_mode:
        connector.finish_poll(plan.workspace)


def find_due_addresses(workspace: Workspace, connector: SourceConnector) -> list[FileLocation]:
    """Return the files of `connector` that are new or have changed, or whose media has.

    A file that could not be read, and is unchanged, is omitted: it waits for a run that has another cause.
    """
    addresses = connector.list_addresses()
    with workspace.begin_read() as connection:
        records = file_records.load_records(connection, addresses)
    return [
        address
        for address in addresses
        if not (record := records.get((address, connector.name)))
        or (_has_changed(connector, record, use_backoff=True) and not is_unchanged_since_failure(connector, record))
    ]


def _find_files_without_picture_links(
    connection: Connection,
    connector: SourceConnector,
    addresses: Sequence[FileLocation],
    records: Mapping[tuple[FileLocation, str | None], FileRecord],
) -> set[FileLocation]:
    """Return the tables and documents that may show a new picture file, but were recorded without their pictures.

    An earlier release read them. Unless they are read again, their pictures become items.
    """
    new_pictures = (
        address
        for address in addresses
        if (address, connector.name) not in records and str(address).lower().endswith(STILL_IMAGE_FORMATS)
    )
    directories = {parent for picture in new_pictures for parent in PurePosixPath(picture).parents}
    if not directories:
        return set()
    candidates = {
        address
        for address, source in records
        if source == connector.name and PurePosixPath(address).parent in directories
        if connector.is_table(address) or get_file_format(PurePosixPath(address)) in DOCUMENT_FORMATS
    }
    return candidates - file_records.find_files_with_row_digests(connection, candidates, connector.name)


def _has_changed(connector: SourceConnector, record: FileRecord, *, use_backoff: bool) -> bool:
    if get_record_token(connector, connector.get_change_token(record.path), record) != record.change_token:
        return True
    if any(needs_reload(connector, link, use_backoff=use_backoff) for link in record.links.values()):
        return True
    return _has_new_sidecar(connector, record)


def _has_new_sidecar(connector: SourceConnector, record: FileRecord) -> bool:
    """Return whether a subtitle file has arrived beside a video that the file of `record` is, or refers to."""
    if record.item_id:
        is_video = get_file_format(PurePosixPath(record.path)) in VIDEO_FORMATS
        return is_video and not record.links and connector.find_sidecar(record.path) is not None
    return any(
        key.endswith("!video")
        and f"{key.removesuffix('video')}subtitles" not in record.links
        and connector.find_sidecar(link.path)
        for key, link in record.links.items()
    )


def _get_sort_key(connector: SourceConnector, address: FileLocation) -> tuple[bool, bool, int, FileLocation]:
    """Sort tables first and pictures last, so that files claim their media. Then oldest first: the last edit wins."""
    is_picture = get_file_format(PurePosixPath(address)) in PICTURE_FORMATS
    modified_at_ns = file_records.get_modification_time_ns(connector.get_change_token(address))
    return not connector.is_table(address), is_picture, modified_at_ns, address


def _must_wait(
    connector: SourceConnector, path: Path, stability_check: FileStabilityCheck, waiting_table_directories: list[Path]
) -> bool:
    """Return whether `path` or its media is still being copied, or a waiting table may name `path` as its media."""
    if not connector.is_table(path):
        return any(map(path.is_relative_to, waiting_table_directories)) or not stability_check.is_stable(path)
    if not stability_check.is_stable(path):
        return True
    with suppress(Exception):  # It is reported when the file is ingested.
        for row in connector.column_mapping.read_rows(path):
            if not all(map(stability_check.is_stable, _list_local_media(connector, path, row))):
                return True
    return False


def _list_local_media(connector: SourceConnector, table_path: Path, row: Row) -> Iterator[Path]:
    with suppress(UserError, OSError, ValueError):  # It is reported when the row is ingested.
        for cell_value in pop_media_cells(connector.column_mapping.parse_fields(row.values), []).values():
            address = connector.resolve_media_address(cell_value, table_path)
            if isinstance(address, Path):
                yield address


def _retry_early_edits(
    plan: Plan, connector: SourceConnector, report: IngestReport, on_progress: ProgressCallback | None
) -> None:
    """Retry each unchanged file with a dated edit that arrived before its item, now that the item exists."""
    with plan.workspace.begin_read() as connection:
        records = file_records.list_records_with_arrived_items(connection, connector.name)
    for record in records:
        change_token = connector.get_change_token(record.path)
        if change_token and record.change_token == get_record_token(connector, change_token, record):
            report.errors = [error for error in report.errors if error.path != record.path]
            report.add_result(ingest_file(plan, connector, record.path, record, on_progress=on_progress))
