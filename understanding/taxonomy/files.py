"""Read and version the tables in which a team defines its labels. They may be in any format that a feed may have."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from understanding.errors import InvalidSettingsError, UserError
from understanding.store.file_records import RowError
from understanding.tables.cells import normalize_header
from understanding.tables.reader import read_rows

DIGEST_LENGTH = 8


def compute_digest(*values: object) -> str:
    """Return a short digest of `repr(values)`, which includes the class and field names of a NamedTuple."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:DIGEST_LENGTH]


def compute_file_digest(path: Path) -> str:
    """Return a short digest of the content of `path`, a file that the settings name."""
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()[:DIGEST_LENGTH]
    except OSError as error:
        raise InvalidSettingsError(f"Cannot read {path}, which the settings name: {error.strerror}") from None


def read_schema_table(
    path: Path, headers_by_column: Mapping[str, str], handle_row: Callable[[dict[str, Any]], None]
) -> None:
    """Call `handle_row` with the cells of each row of `path`, by column name.

    `headers_by_column` gives the accepted headers of each column, separated by spaces. An unreadable row, or a
    UserError from `handle_row`, rejects the whole file with an error that names the line.
    """
    column_by_header = {
        normalize_header(header): column for column, headers in headers_by_column.items() for header in headers.split()
    }
    for row in read_rows(path, lambda header: normalize_header(header) in column_by_header):
        try:
            if row.error:
                raise UserError(row.error)
            cells = {}
            for header, value in row.values.items():
                if column := column_by_header.get(normalize_header(header)):
                    cells[column] = value
            handle_row(cells)
        except UserError as error:
            raise InvalidSettingsError(str(RowError(path, row.line, str(error), row.sheet))) from None
