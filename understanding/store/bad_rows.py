"""The bad rows of ingested files, by file: which Airflow run found them, and whether an operator has dismissed them."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from understanding.store.file_records import FileLocation, RowError, from_uri, to_uri
from understanding.store.schema import row_errors
from understanding.store.sql import split_into_chunks

_IS_OPEN = row_errors.c.dismissed_at.is_(None)


class BadFile(NamedTuple):
    """A file that has bad rows, or that could not be read at all."""

    uri: str
    source: str
    """As it is stored: empty for no source, and a reserved name for a file of events or triples."""
    row_count: int
    found_at: float | None
    """None if an earlier release read the file."""
    dag_id: str | None
    run_id: str | None
    first_errors: list[RowError]

    @property
    def path(self) -> FileLocation:
        return from_uri(self.uri)


def list_bad_files(db: Connection, file_limit: int, error_limit: int) -> list[BadFile]:
    """Return the `file_limit` most recently read files with bad rows, each with its first `error_limit` errors."""
    found_at = func.max(row_errors.c.found_at)
    key_columns = (row_errors.c.path, row_errors.c.source)
    query = select(*key_columns, func.count(), found_at, func.max(row_errors.c.dag_id), func.max(row_errors.c.run_id))
    query = query.where(_IS_OPEN).group_by(*key_columns).order_by(found_at.desc().nulls_last(), *key_columns)
    bad_files = []
    for file_row in db.execute(query.limit(file_limit)).all():
        error_query = select(row_errors).filter_by(path=file_row.path, source=file_row.source)
        error_rows = db.execute(error_query.order_by(row_errors.c.position).limit(error_limit))
        errors = [RowError(from_uri(row.path), row.line, row.message, row.sheet) for row in error_rows]
        bad_files.append(BadFile._make([*file_row, errors]))
    return bad_files


def count_bad_rows(db: Connection, **column_values: str) -> int:
    """Return the number of bad rows that were not dismissed and have `column_values`, such as a `run_id`."""
    return db.scalar(select(func.count()).select_from(row_errors).filter_by(**column_values).where(_IS_OPEN)) or 0


def assign_run(db: Connection, paths: Iterable[FileLocation], dag_id: str, run_id: str) -> None:
    """Record that an Airflow run found the bad rows of `paths`."""
    for uris in split_into_chunks(set(map(to_uri, paths))):
        db.execute(row_errors.update().where(row_errors.c.path.in_(uris)).values(dag_id=dag_id, run_id=run_id))


def dismiss_bad_rows(db: Connection, uri: str, source: str) -> int:
    """Stop listing the bad rows of a file until it is read again, and return their count."""
    statement = row_errors.update().filter_by(path=uri, source=source).where(_IS_OPEN)
    return db.execute(statement.values(dismissed_at=time.time())).rowcount
