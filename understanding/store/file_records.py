"""The record of each ingested file: its change token, the media and items that it refers to, and its row errors."""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from sqlalchemy import Connection, func, select

from understanding.errors import UserError
from understanding.store.schema import file_links, file_rows, files, items, row_errors
from understanding.store.sql import insert_rows, sanitize_text, select_by_keys, split_into_chunks

MAX_REPORTED_ERRORS = 10
# The source names of event files and of triple files. A feed's source name cannot contain a colon.
EVENTS_SOURCE_PREFIX = ":events:"
TRIPLES_SOURCE = ":triples"
ITEM_LINK_PREFIX = "item:"
"""The prefix of a link's target when the row refers to an item that has not been ingested yet."""
ROW_DIGEST_SIZE = 8
MAX_LINK_TARGET_BYTES = 2000
"""PostgreSQL cannot index a value of over 2,704 bytes."""

type FileLocation = Path | str
"""A local path, or the URL of a remote file."""


class RowError(NamedTuple):
    """Why one row, or a whole file if `line` is None, could not be read."""

    path: FileLocation
    line: int | None
    message: str
    sheet: str | None = None

    def __str__(self) -> str:
        location = str(self.path)
        if self.sheet:
            location += f", sheet {self.sheet}"
        if self.line:
            location += f", line {self.line}"
        return f"{location}: {self.message}"


def raise_row_errors(errors: Sequence[RowError]) -> None:
    """Raise a UserError that lists `errors`, if there are any.

    Training calls this before it starts, because a model that was silently trained on fewer rows is hard to detect.
    """
    if not errors:
        return
    lines = [str(error) for error in errors[:MAX_REPORTED_ERRORS]]
    if len(errors) > MAX_REPORTED_ERRORS:
        lines.append(f"and {len(errors) - MAX_REPORTED_ERRORS:,} more rows")
    raise UserError("\n".join(lines))


@dataclass
class FileLink:
    """A media file or an item that a row refers to, with the state that it had when the row was read."""

    path: FileLocation
    change_token: str
    digest: str = ""


@dataclass
class FileRecord:
    """The state of one file, for one source, when it was last read."""

    path: FileLocation
    source: str | None
    change_token: str
    digest: str = ""
    item_id: str | None = None
    """For a standalone video or document, the id of its item, without the source prefix."""
    links: dict[str, FileLink] = field(default_factory=dict)
    """Keyed by the sheet, line and field of the reference."""
    errors: list[RowError] = field(default_factory=list)
    warnings: list[RowError] = field(default_factory=list)
    """The cells and columns that were ignored. They are not stored."""


class RowDigests(NamedTuple):
    """The rows that a table applied, as concatenated digests of ROW_DIGEST_SIZE bytes."""

    digests: bytes = b""
    superseded_digests: bytes = b""
    """Those of the rows that a later row for the same item followed."""
    tail_item_ids: Sequence[str] = ()
    """The items that the table's last rows created, which a truncated upload may have corrupted."""


def get_file_name(location: FileLocation) -> str:
    """Return the name of the file at `location`, as an item's `file` field stores it."""
    return sanitize_text(PurePosixPath(location).name)


def get_modification_time_ns(change_token: str) -> int:
    """Return the modification time in a file's `change_token`, or 0 if the token is empty."""
    return int(change_token.split(":")[1]) if change_token else 0


def shorten_link_target(uri: str) -> str:
    """Return `uri` in a form that any database can index. The end of a long one is replaced with a hash."""
    content = sanitize_text(uri).encode()
    if len(content) <= MAX_LINK_TARGET_BYTES:
        return content.decode()
    return content[: MAX_LINK_TARGET_BYTES // 2].decode(errors="ignore") + hashlib.sha256(content).hexdigest()


def to_uri(location: FileLocation) -> str:
    """Return `location` as the tables store it."""
    return location.as_uri() if isinstance(location, Path) else location


def from_uri(uri: str) -> FileLocation:
    """Return the location that `to_uri` gave `uri` for."""
    if uri.startswith("file://"):
        return Path(os.fsdecode(unquote_to_bytes(uri.removeprefix("file://"))))
    return uri


def load_records(db: Connection, paths: Iterable[FileLocation]) -> dict[tuple[FileLocation, str | None], FileRecord]:
    """Return the records of `paths`, keyed by (path, source)."""
    uris = set(map(to_uri, paths))
    records = {
        (row.path, row.source): FileRecord(from_uri(row.path), row.source or None, row.stamp, row.digest, row.item_id)
        for row in select_by_keys(db, select(files), files.c.path, uris)
    }
    for row in select_by_keys(db, select(file_links), file_links.c.path, uris):
        records[row.path, row.source].links[row.place] = FileLink(from_uri(row.target), row.stamp, row.digest)
    for row in select_by_keys(db, select(row_errors).order_by(row_errors.c.position), row_errors.c.path, uris):
        records[row.path, row.source].errors.append(RowError(from_uri(row.path), row.line, row.message, row.sheet))
    return {(record.path, record.source): record for record in records.values()}


def find_records_by_digest(db: Connection, digest: str, source: str | None) -> list[FileRecord]:
    """Return the records of the files of `source` whose content has `digest`."""
    uris = db.scalars(select(files.c.path).where(files.c.digest == digest, files.c.source == (source or "")))
    return [record for record in load_records(db, map(from_uri, uris)).values() if record.source == source]


def find_latest_modification_time_ns(db: Connection, source: str | None) -> int:
    """Return the modification time of the newest file that `source` has delivered."""
    query = select(files.c.stamp).where(files.c.source == (source or ""), ~files.c.path.startswith("sql:"))
    return max(map(get_modification_time_ns, db.scalars(query)), default=0)


def load_row_digests(db: Connection, record: FileRecord) -> RowDigests | None:
    """Return the rows that the table of `record` applied, or None if an earlier release recorded it."""
    row = db.execute(select(file_rows).filter_by(path=to_uri(record.path), source=record.source or "")).first()
    return RowDigests(row.digests, row.superseded_digests, json.loads(row.tail_item_ids)) if row else None


def find_files_with_row_digests(db: Connection, paths: Iterable[FileLocation], source: str | None) -> set[FileLocation]:
    """Return those of `paths` for which `load_row_digests` has a result."""
    query = select(file_rows.c.path).where(file_rows.c.source == (source or ""))
    return {from_uri(row.path) for row in select_by_keys(db, query, file_rows.c.path, set(map(to_uri, paths)))}


def save_row_digests(db: Connection, record: FileRecord, row_digests: RowDigests) -> None:
    """Store `row_digests` as the rows that the table of `record` applied."""
    key = {"path": to_uri(record.path), "source": record.source or ""}
    db.execute(file_rows.delete().filter_by(**key))
    tail_item_ids = json.dumps(row_digests.tail_item_ids)
    insert_rows(db, file_rows, [key | row_digests._asdict() | {"tail_item_ids": tail_item_ids}])


def list_records_with_errors(db: Connection) -> list[FileRecord]:
    """Return the records that have row errors which were not dismissed, in path order."""
    uris = db.scalars(select(row_errors.c.path).where(row_errors.c.dismissed_at.is_(None)).distinct())
    records = load_records(db, map(from_uri, uris))
    return sorted((record for record in records.values() if record.errors), key=lambda record: str(record.path))


def save_record(db: Connection, record: FileRecord) -> None:
    """Store `record` with its links and errors, replacing any record of the same path and source."""
    key = {"path": to_uri(record.path), "source": record.source or ""}
    for table in (files, file_links, row_errors):
        db.execute(table.delete().filter_by(**key))
    insert_rows(db, files, [{**key, "stamp": record.change_token, "digest": record.digest, "item_id": record.item_id}])
    link_rows = [
        {
            **key,
            "place": link_key,
            "target": shorten_link_target(to_uri(link.path)),
            "stamp": link.change_token,
            "digest": link.digest,
        }
        for link_key, link in record.links.items()
    ]
    insert_rows(db, file_links, link_rows)
    error_columns = key | {"found_at": time.time()}
    error_rows = [
        {
            **error_columns,
            "position": index,
            "sheet": error.sheet,
            "line": error.line,
            "message": sanitize_text(error.message),
        }
        for index, error in enumerate(record.errors)
    ]
    insert_rows(db, row_errors, error_rows)


def find_links(db: Connection, path: FileLocation) -> list[FileLink]:
    """Return the distinct states that the file at `path` had when a row that refers to it was read."""
    query = select(file_links.c.stamp, file_links.c.digest).filter_by(target=shorten_link_target(to_uri(path)))
    return [FileLink(path, change_token, digest) for change_token, digest in db.execute(query.distinct())]


def count_link_targets(db: Connection, digest: str) -> int:
    """Return the number of different files and URLs that rows have loaded the content with `digest` from."""
    return db.scalar(select(func.count(file_links.c.target.distinct())).where(file_links.c.digest == digest)) or 0


def replace_links(db: Connection, old_digest: str, new_link: FileLink) -> None:
    """Record that the rows which loaded the file of `new_link` with `old_digest` have now loaded its new content."""
    statement = file_links.update().filter_by(target=shorten_link_target(to_uri(new_link.path)), digest=old_digest)
    db.execute(statement.values(stamp=new_link.change_token, digest=new_link.digest))


def list_records_with_arrived_items(db: Connection, source: str | None) -> list[FileRecord]:
    """Return the records of `source` with a row that refers to an item which has been ingested since it was read."""
    # ";" follows ":" in ASCII, so this range is a prefix match that uses the index.
    is_item_link = file_links.c.target.between(ITEM_LINK_PREFIX, ITEM_LINK_PREFIX[:-1] + ";")
    linked_item_id = func.substr(file_links.c.target, len(ITEM_LINK_PREFIX) + 1)
    item_exists = select(items.c.item_id).where(items.c.item_id == linked_item_id).exists()
    uris = db.scalars(select(file_links.c.path).where(is_item_link, file_links.c.source == (source or ""), item_exists))
    return [record for record in load_records(db, map(from_uri, set(uris))).values() if record.source == source]


def detach_standalone_items(db: Connection, paths: Sequence[FileLocation]) -> list[str]:
    """Clear `item_id` in the records of `paths`, and return the full ids of the standalone items that they had."""
    item_ids = []
    for uris in split_into_chunks(map(to_uri, paths)):
        is_standalone = files.c.path.in_(uris) & files.c.item_id.is_not(None)
        for row in db.execute(select(files).where(is_standalone)):
            item_ids.append(f"{row.source}:{row.item_id}" if row.source else row.item_id)
        db.execute(files.update().where(is_standalone).values(item_id=None))
    return item_ids
