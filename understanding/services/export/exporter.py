"""Exports profiles from one consistent view of the store, and then writes the export's manifest."""

import hashlib
import json
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from io import BufferedRandom
from pathlib import Path
from typing import IO, TYPE_CHECKING

from sqlalchemy import Connection

from content_models.atomic_write import write_atomically
from understanding.errors import UserError
from understanding.profile import Profile, Record
from understanding.results import Change
from understanding.services.export.change_feed import resolve_cursor
from understanding.services.export.flat import flatten_profile
from understanding.services.export.formats import WRITERS
from understanding.services.export.layout import VECTOR_COLUMNS, VERSION_SUFFIX, ExportLayout, ExportRow
from understanding.services.gc_control import reduce_gc_frequency
from understanding.store import changes, history, profiles
from understanding.store.filters import Filter
from understanding.store.remote import get_file_system
from understanding.store.sql import split_into_chunks
from understanding.store.workspace import Workspace

if TYPE_CHECKING:
    import pyarrow as pa

log = logging.getLogger(__name__)

SCHEMA_VERSION = 1
"""Incremented when a column is removed or changes its type, but not when a column is added."""
MANIFEST_SUFFIX = ".manifest.json"
_CHUNK_SIZE = 500
_UPLOAD_BUFFER_BYTES = 8 * 2**20


@dataclass(frozen=True)
class ExportRequest:
    """The arguments of `Store.export`."""

    format: str | None
    item_filter: Filter
    layout: ExportLayout
    since: Path | datetime | str | None = None
    as_of: datetime | str | None = None


class Manifest(Record):
    """Describes a finished export. `profiles` and `deletions` are row counts."""

    schema_version: int = SCHEMA_VERSION
    format: str
    flat: bool = False
    file: str | None = None
    bytes: int | None = None
    sha256: str | None = None
    profiles: int = 0
    deletions: int = 0
    since: str | None = None
    cursor: str | None = None
    """The `since` of the next export. An export with `as_of` has none."""
    as_of: datetime | None = None
    filters: dict[str, str | list[str]]
    """The filters that applied, including defaults."""
    embeddings: dict[str, str] = {}
    """The version of each vector space."""
    created_at: datetime


@reduce_gc_frequency()
def export_profiles(workspace: Workspace, destination: Path | str | IO[bytes], request: ExportRequest) -> Manifest:
    """Write the export to `destination`, which is a path, a bucket's URL or a stream, and return its manifest.

    A regular file or an object is replaced atomically, and gets its manifest beside it.
    """
    location = str(destination) if isinstance(destination, Path | str) else ""
    manifest = _create_manifest(workspace, location, request)
    workspace.record_due_transitions()
    if not isinstance(destination, Path | str):
        _write_rows(workspace, destination, request, manifest)
    elif _is_pipe_or_device(location):
        with Path(location).open("wb") as output_file:
            _write_rows(workspace, output_file, request, manifest)
    else:
        _check_overwrite(workspace, location)
        manifest_location = location + MANIFEST_SUFFIX
        with _replace_file(location, obsolete_location=manifest_location) as data_file:
            _write_rows(workspace, data_file, request, manifest)
            manifest.file = Path(location).name
            manifest.bytes = data_file.tell()
            data_file.seek(0)
            manifest.sha256 = hashlib.file_digest(data_file, "sha256").hexdigest()
        with _replace_file(manifest_location) as manifest_file:
            manifest_file.write(manifest.model_dump_json(indent=2).encode() + b"\n")
    return manifest


def _create_manifest(workspace: Workspace, location: str, request: ExportRequest) -> Manifest:
    """Validate `request`, and return the manifest of an export with no rows yet."""
    format_name = request.format or Path(location).suffix.lower().lstrip(".") or "jsonl"
    if format_name not in WRITERS:
        raise UserError(f"Cannot tell the format from {location or format_name}; add --format {'|'.join(WRITERS)}")
    if request.since is not None and request.as_of:
        raise UserError("--since and --as-of exclude each other; pass one of them")
    if request.since is not None or request.as_of:
        request.item_filter.require_profile_fields("--since or --as-of")
    return Manifest(
        format=format_name,
        flat=request.layout.is_flat,
        since=None if request.since is None else _resolve_since(str(request.since)),
        as_of=_parse_as_of(request.as_of, workspace) if request.as_of else None,
        filters=request.item_filter.to_arguments(),
        created_at=datetime.now(UTC),
    )


def _is_pipe_or_device(location: str) -> bool:
    return "://" not in location and Path(location).exists() and not Path(location).is_file()


def _check_overwrite(workspace: Workspace, location: str) -> None:
    """Refuse to replace a file from a store that has never had an item, which is most likely the wrong store."""
    with workspace.begin_read() as db:
        if changes.get_last_sequence(db):
            return
    file_system = get_file_system(location)
    if file_system.exists(location) and file_system.size(location):
        raise UserError(
            f"The store {workspace.database.name} has never had an item, so {location} was left unchanged; "
            "check UNDERSTANDING_HOME and store_url, or remove that file"
        )


@contextmanager
def _replace_file(location: str, obsolete_location: str | None = None) -> Iterator[BufferedRandom]:
    """Yield a temporary file that replaces `location` when it is complete.

    `obsolete_location` is removed first, so that a reader never sees the new file beside the old manifest.
    """
    if "://" in location:
        file_system = get_file_system(location)
        with tempfile.TemporaryFile() as temporary_file:
            yield temporary_file
            temporary_file.seek(0)
            if obsolete_location and file_system.exists(obsolete_location):
                file_system.rm(obsolete_location)
            with file_system.open(location, "wb") as remote_file:
                shutil.copyfileobj(temporary_file, remote_file, _UPLOAD_BUFFER_BYTES)
        return
    with write_atomically(Path(location)) as temporary_path, temporary_path.open("w+b") as temporary_file:
        yield temporary_file
        temporary_file.flush()
        if obsolete_location:
            Path(obsolete_location).unlink(missing_ok=True)


def _resolve_since(since: str) -> str:
    """Return `since` if it is a cursor or a time, or the cursor in it if it names a manifest."""
    if not since.endswith(".json"):
        return since
    try:
        with get_file_system(since).open(since) as manifest_file:
            return json.load(manifest_file)["cursor"] or ""
    except OSError, ValueError, KeyError, TypeError:
        raise UserError(f"{since} is not the manifest of an export; with no --since, everything is exported") from None


def _parse_as_of(as_of: datetime | str, workspace: Workspace) -> datetime:
    from understanding.tables.times import parse_time

    return parse_time(as_of if isinstance(as_of, str) else as_of.isoformat(), workspace.settings.timezone)


def _write_rows(workspace: Workspace, output_file: IO[bytes], request: ExportRequest, manifest: Manifest) -> None:
    with _open_rows(workspace, request, manifest) as rows:
        WRITERS[manifest.format](rows, request.layout, output_file)


def stream_tables(workspace: Workspace, request: ExportRequest) -> Iterator[pa.Table]:
    """Yield the rows of the export as Arrow tables, of which there is at least one.

    The metadata of their schema has the export's `cursor`, unless it is as of a past time.
    """
    manifest = _create_manifest(workspace, "", request)
    workspace.record_due_transitions()
    with _open_rows(workspace, request, manifest) as rows:
        metadata = {"cursor": manifest.cursor} if manifest.cursor else {}
        for table in request.layout.convert_to_tables(rows):
            yield table.replace_schema_metadata(metadata)
    if not (manifest.profiles or manifest.deletions):
        yield request.layout.build_arrow_schema().with_metadata(metadata).empty_table()


@contextmanager
def _open_rows(workspace: Workspace, request: ExportRequest, manifest: Manifest) -> Iterator[Iterator[ExportRow]]:
    """Yield an iterator over the rows, and record their cursor, versions and counts in `manifest`."""
    with workspace.begin_read() as db:
        item_changes = _stream_item_changes(db, workspace, request.item_filter, manifest)
        if not manifest.as_of:
            manifest.cursor = changes.get_latest_cursor(db, workspace)
        if request.layout.has_embeddings:
            from understanding.store import vectors

            manifest.embeddings = vectors.get_serving_versions(db)
        yield _build_rows(db, item_changes, request.layout, manifest)


def _stream_item_changes(
    db: Connection, workspace: Workspace, item_filter: Filter, manifest: Manifest
) -> Iterator[Change]:
    """Return the items to export. A wrong cursor or time raises at once, before anything is written."""
    if manifest.since is not None:
        cursor = resolve_cursor(db, workspace, manifest.since)
        return changes.stream_changes(db, workspace, cursor, item_filter)
    if manifest.as_of:
        history.check_history_retention(db, manifest.as_of)
        item_profiles = profiles.stream_past_profiles(db, manifest.as_of.timestamp(), item_filter, workspace)
    else:
        item_profiles = profiles.stream_profiles(db, item_filter, workspace)
    return (Change(id=profile.id, profile=profile) for profile in item_profiles)


def _build_rows(
    db: Connection, item_changes: Iterator[Change], layout: ExportLayout, manifest: Manifest
) -> Iterator[ExportRow]:
    incremental_fields = {} if manifest.since is None else {"deleted": False}
    get_columns: Callable[[Profile], ExportRow] = flatten_profile if layout.is_flat else vars
    for chunk in split_into_chunks(item_changes, _CHUNK_SIZE):
        rows_by_id = {change.id: get_columns(change.profile) | incremental_fields for change in chunk if change.profile}
        if layout.has_embeddings:
            _add_vectors(db, rows_by_id, manifest)
        manifest.profiles += len(rows_by_id)
        manifest.deletions += len(chunk) - len(rows_by_id)
        for change in chunk:
            yield rows_by_id.get(change.id) or {"id": change.id, "deleted": True, "changed_at": change.changed_at}
    if manifest.as_of and not manifest.profiles:
        log.warning("No matching item had a finished profile at %s", manifest.as_of.isoformat())


def _add_vectors(db: Connection, rows_by_id: dict[str, ExportRow], manifest: Manifest) -> None:
    from understanding.store import vectors

    revisions_by_id = {item_id: row["revision"] for item_id, row in rows_by_id.items()}
    for space, column in VECTOR_COLUMNS.items():
        if manifest.as_of:
            pages = vectors.stream_past_vectors(db, space, revisions_by_id)
        else:
            pages = vectors.stream_vectors(db, space, list(rows_by_id))
        vectors_by_id = {item_id: vector for page in pages for item_id, vector in zip(*page, strict=True)}
        for item_id, row in rows_by_id.items():
            row[column] = vectors_by_id.get(item_id)
            row[column + VERSION_SUFFIX] = manifest.embeddings[space] if item_id in vectors_by_id else None
