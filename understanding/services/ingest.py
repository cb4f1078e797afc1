"""Ingests feeds from paths, from the inbox and sources, or as submitted rows, for every interface."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from understanding.errors import Outage, UserError
from understanding.feed import sources
from understanding.feed.connectors import SourceConnector
from understanding.feed.files import InputFile
from understanding.feed.ingest import IngestReport, ingest_sources
from understanding.feed.partition_ranges import TimeRange, list_due_partitions, list_range_partitions, save_progress
from understanding.feed.partitions import SourceTemplate
from understanding.feed.submission import ingest_submitted_rows, number_rows
from understanding.feed.takedown_rows import apply_source_takedowns, read_deletions
from understanding.pipeline.edits import apply_deletions, retry_failures
from understanding.pipeline.plan import Plan
from understanding.pipeline.runner import ProgressCallback
from understanding.pipeline.takedown import collect_outage
from understanding.results import Receipt
from understanding.services.takedowns import complete_takedowns, erase_residue, open_takedown_workspace
from understanding.settings import validate_source_name
from understanding.store import file_records
from understanding.store.file_records import FileRecord
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)


def ingest_paths(
    plan: Plan,
    paths: Sequence[Path],
    source: str | None = None,
    *,
    force: bool = False,
    progress: ProgressCallback | None = None,
) -> IngestReport:
    """Ingest files and directories as feeds of `source`. With `force`, unchanged files are applied again."""
    connectors = sources.create_path_connectors(plan.workspace.settings, paths, source)
    if not connectors:
        log.warning("Found no file in a known format in %s", ", ".join(map(str, paths)))
    return _complete_ingestion(plan, ingest_sources(plan, connectors, force=force, on_progress=progress))


def ingest_watched(plan: Plan, progress: ProgressCallback | None = None, *, scheduled: bool = False) -> IngestReport:
    """Ingest the inbox and the configured sources. With `scheduled`, skip the sources that have their own DAG."""
    started_at = datetime.now(UTC)
    connectors = _create_watched_connectors(plan.workspace, scheduled=scheduled)
    report = ingest_sources(plan, connectors, watch_mode=True, on_progress=progress)
    _save_partition_progress(plan.workspace, connectors, report, started_at)
    return _complete_ingestion(plan, report)


def ingest_source(
    plan: Plan,
    name: str,
    *,
    watching: bool = False,
    force: bool = False,
    progress: ProgressCallback | None = None,
    time_range: TimeRange | None = None,
    include_due: bool = False,
) -> IngestReport:
    """Ingest the source `name`. With `watching`, files that are still being copied wait for a later call.

    A source with a template is read for its due partitions. `time_range` selects others instead or, with
    `include_due`, in addition. A range alone is an error if it has no file.
    """
    workspace = plan.workspace
    started_at = datetime.now(UTC)
    is_range_only = time_range is not None and not include_due
    partitions = None
    if time_range:
        due_partitions = list_due_partitions(workspace, name) if include_due else []
        partitions = sorted({*list_range_partitions(workspace, name, time_range), *due_partitions})
    connectors = sources.create_source_connectors(
        workspace, [name], include_inbox=False, reset_cursor=force, partitions=partitions
    )
    if is_range_only:
        _report_empty_partitions(connectors)
    # Nothing reads a range again, so none of its files may be left for a later call.
    watch_mode = watching and not is_range_only
    report = ingest_sources(plan, connectors, watch_mode=watch_mode, force=force, on_progress=progress)
    if not is_range_only:
        _save_partition_progress(workspace, connectors, report, started_at)
    return _complete_ingestion(plan, report)


def build_time_range(since: str | None, until: str | None, source_name: str | None) -> TimeRange | None:
    """Return the `time_range` of `ingest_source` for a user's arguments, or None if they give no range."""
    if (until and not since) or (since and not source_name):
        raise UserError("A range of partitions needs `since` and a source, and takes no paths")
    return TimeRange(since=since, until=until) if since else None


def _report_empty_partitions(connectors: Sequence[SourceConnector]) -> None:
    """Log each partition that has no file, or raise UserError if none has any."""
    partition_connectors = [connector for connector in connectors if connector.partition]
    empty_paths = [connector.source.path for connector in partition_connectors if not connector.list_addresses()]
    if len(empty_paths) == len(partition_connectors):
        raise UserError(f"No partition of the range has a file; the first of {len(empty_paths):,} is {empty_paths[0]}")
    for path in empty_paths:
        log.warning("The partition %s has no file", path)


def _save_partition_progress(
    workspace: Workspace, connectors: Sequence[SourceConnector], report: IngestReport, started_at: datetime
) -> None:
    """After an outage nothing is saved, so the same partitions stay due."""
    first_starts: dict[str, datetime] = {}
    for connector in connectors:
        if connector.name and connector.partition and not report.outages:
            first_starts.setdefault(connector.name, connector.partition.start)
    for source_name, first_start in first_starts.items():
        save_progress(workspace, source_name, first_start, started_at)


def _create_watched_connectors(workspace: Workspace, *, scheduled: bool) -> list[SourceConnector]:
    source_names = [
        name for name, source in workspace.settings.sources.items() if not (scheduled and source.has_dedicated_dag)
    ]
    return sources.create_source_connectors(workspace, source_names, include_inbox=True)


def _complete_ingestion(plan: Plan, report: IngestReport) -> IngestReport:
    """Record expiries, finish purges and move source videos, and add their outcome to `report`."""
    expired_count, outages = complete_takedowns(plan.workspace)
    report.counts += Counter(expired=expired_count)
    report.outages += outages
    with collect_outage(report.outages):
        plan.workspace.protect_source_videos()
    return report


def submit_rows(plan: Plan, rows: Sequence[dict[str, Any]], source: str | None = None) -> list[Receipt]:
    """Ingest `rows`, which come in no file, and return a receipt for each."""
    source_name = validate_source_name(source) if source else None
    with plan.workspace.acquire_lock("submit"):
        receipts = ingest_submitted_rows(plan, rows, source_name)
    if any(receipt.outcome == "deleted" for receipt in receipts):
        erase_residue(plan.workspace)
    return receipts


def apply_feed_takedowns(
    home: Path | str | None, paths: Sequence[Path] = (), source: str | None = None, *, scheduled: bool = False
) -> None:
    """Apply only the `deleted` rows of `paths`, or else of `source`, or else of the inbox and the sources.

    Callers use it when invalid settings or tables stop ingestion, and then report that error. So it raises none.
    """
    with suppress(UserError, Outage):
        workspace = open_takedown_workspace(home)
        if paths:
            connectors = sources.create_path_connectors(workspace.settings, paths, source)
        elif source:
            connectors = sources.create_source_connectors(workspace, [source], include_inbox=False)
        else:
            connectors = _create_watched_connectors(workspace, scheduled=scheduled)
        purged_count = 0
        for connector in connectors:
            if not workspace.settings.is_source_invalid(connector.name):
                with suppress(UserError, Outage):
                    purged_count += apply_source_takedowns(workspace, connector, watch_mode=not paths)
        complete_takedowns(workspace)
        log.warning("Ingestion cannot start, so only `deleted` rows were applied: %d item(s) purged", purged_count)


def submit_takedowns(home: Path | str | None, rows: Sequence[dict[str, Any]], source: str | None) -> None:
    """Do for submitted `rows` what `apply_feed_takedowns` does for files."""
    with suppress(UserError, Outage):
        workspace = open_takedown_workspace(home)
        if not workspace.settings.is_source_invalid(source):
            connector = SourceConnector(workspace.settings, source and validate_source_name(source))
            apply_deletions(workspace, list(read_deletions(workspace, connector, number_rows(rows))))
            erase_residue(workspace)


def retry_failed_work(plan: Plan, ids: Sequence[str] = ()) -> IngestReport:
    """Queue the failed stages of the items in `ids` again.

    If `ids` is empty, do so for all items, read the bad rows again, and drop the errors of files that no longer exist.
    """
    retry_failures(plan, ids)
    workspace = plan.workspace
    with workspace.begin_read() as db:
        records = [] if ids else file_records.list_records_with_errors(db)
    remote_connectors = _create_remote_connectors(workspace, records)
    remote_addresses = {address for connector in remote_connectors for address in connector.list_addresses()}
    feed_files = []
    with workspace.begin_write() as db:
        for record in records:
            file_exists = record.path.exists() if isinstance(record.path, Path) else record.path in remote_addresses
            is_feed = not (record.source or "").startswith(":")  # event and graph files have reserved source names
            record.change_token = ""
            if not file_exists:
                record.errors = []
            elif is_feed and isinstance(record.path, Path):
                feed_files.append(InputFile(record.path, record.source))
            file_records.save_record(db, record)
    return ingest_sources(plan, [*sources.create_file_connectors(workspace.settings, feed_files), *remote_connectors])


def _create_remote_connectors(workspace: Workspace, records: Sequence[FileRecord]) -> list[SourceConnector]:
    """Return the connectors of the remote sources, and of their partitions, that `records` are from."""
    addresses_by_source = defaultdict(list)
    for record in records:
        if isinstance(record.path, str) and record.source and record.source in workspace.settings.sources:
            addresses_by_source[record.source].append(record.path)
    connectors = []
    for name, addresses in addresses_by_source.items():
        partitions = None
        if workspace.settings.sources[name].is_partitioned:
            partitions = sorted(
                set(filter(None, map(SourceTemplate(workspace.settings, name).find_partition, addresses)))
            )
        connectors += sources.create_source_connectors(workspace, [name], include_inbox=False, partitions=partitions)
    return [connector for connector in connectors if connector.is_remote]
