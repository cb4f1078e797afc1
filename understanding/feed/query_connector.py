"""Read a source that is a SQL query. Its result is written to a temporary JSON Lines file and ingested as a table."""

import hashlib
import json
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from understanding.errors import Outage, UserError
from understanding.feed.connectors import SourceConnector
from understanding.feed.fields import get_field_name
from understanding.feed.late_commits import LateCommitScan
from understanding.feed.partitions import Partition
from understanding.store import key_values
from understanding.store.database import parse_database_url
from understanding.store.file_records import FileLocation, FileRecord
from understanding.store.sql import split_into_chunks
from understanding.store.workspace import Workspace
from understanding.tables.cells import normalize_header, parse_text
from understanding.tables.row import Row
from understanding.tables.times import parse_time

CURSOR_LAG_S = 600
"""The cursor stays this far behind the present, because a transaction can commit long after its `updated_at`.

A commit that is later still is found by `LateCommitScan`.
"""
MAX_RETRIED_ROWS = 1000
"""The most failed or late rows that the next query selects by id."""
FETCH_BATCH_ROWS = 1000

_PARSER_BY_TYPE_NAME: dict[str, Callable[[str], Any]] = {
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "Decimal": Decimal,
    "int": int,
    "float": float,
}


class QueryCursor(NamedTuple):
    """The `updated_at` from which an incremental query selects rows. It is stored as a JSON array."""

    type_name: str
    text: str
    unix_time: float

    def to_column_value(self) -> Any:
        """Return the value in the Python type that the database driver gave it."""
        parse = _PARSER_BY_TYPE_NAME.get(self.type_name)
        return parse(self.text) if parse else self.text


class QueryConnector(SourceConnector):
    """Read the result of the source's `query` as one table, whose address is "sql:NAME" or "sql:NAME/TIME".

    An incremental query stores its state under that address: `asked` (a hash of the query and the `columns` setting),
    `since` (the cursor) and `failed` (the ids of the rows to select again). With `reset_cursor`, that state is ignored.
    """

    is_remote = True

    def __init__(
        self,
        workspace: Workspace,
        name: str,
        *,
        reset_cursor: bool = False,
        row_limit: int | None = None,
        partition: Partition | None = None,
    ) -> None:
        super().__init__(workspace.settings, name, partition=partition)
        self._address = str(self.template.get_location(partition)) if self.template and partition else f"sql:{name}"
        self._row_limit = row_limit
        self._late_commit_scan = LateCommitScan(workspace, self, self._address)
        self._query_hash = hashlib.sha256(repr([self.source.query, self.source.columns]).encode()).hexdigest()[:12]
        self._fetched_ids: list[str] = []
        self._cursor: QueryCursor | None = None
        self._failed_ids: list[str] = []
        with workspace.begin_read() as connection:
            state = key_values.get_value(connection, self._address) or {}
        if self.source.incremental and not reset_cursor and state.get("asked") == self._query_hash:
            self._cursor = QueryCursor(*state["since"]) if state["since"] else None
            self._failed_ids = state["failed"]

    def list_addresses(self) -> Sequence[FileLocation]:
        return [self._address]

    def is_table(self, address: FileLocation) -> bool:
        return True

    def is_query(self, address: FileLocation) -> bool:
        return address == self._address

    def get_change_token(self, address: FileLocation) -> str:
        """Return a new token for the query on every call, because its result can change at any time."""
        return f"0:{time.time_ns()}:" if address == self._address else super().get_change_token(address)

    @contextmanager
    def open_local_copy(self, address: FileLocation, max_bytes: int | None = None) -> Iterator[Path]:
        if address != self._address:  # A media file under `media_roots`.
            yield Path(address)
            return
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "rows.jsonl")
            with path.open("w", encoding="utf-8") as output:
                output.writelines(json.dumps(row, default=parse_text) + "\n" for row in self._fetch_rows())
            yield path

    def format_row_error(self, row: Row, message: str) -> str:
        """Prefix `message` with the row's id, because a line number does not identify a row of a query."""
        with suppress(UserError):
            cells = self.column_mapping.map_cells(row.values).cells
            prefixes = [f"id {value}: " for header, value in cells.items() if get_field_name(header) == "id"]
            return "".join(prefixes) + message
        return message

    def save_state(self, connection: sa.Connection, record: FileRecord) -> None:
        """Store the new cursor and the ids to retry. If too many rows failed to list them, the cursor stays."""
        if not self.source.incremental or len(record.errors) > MAX_RETRIED_ROWS:
            return
        # A cover that could not be loaded is a warning, and its link has no digest.
        linked_lines = {int(key.split("!")[-2]) for key, link in record.links.items() if not link.digest}
        retried_rows = [*record.errors, *(warning for warning in record.warnings if warning.line in linked_lines)]
        failed_ids = [
            self._fetched_ids[row.line - 1]
            for row in retried_rows[:MAX_RETRIED_ROWS]
            if row.line and row.line <= len(self._fetched_ids)
        ]
        state = {"asked": self._query_hash, "since": self._cursor, "failed": failed_ids}
        for key, value in {self._address: state, **self._late_commit_scan.state_updates}.items():
            key_values.set_value(connection, key, value)

    def _create_engine(self) -> sa.Engine:
        if not self.source.database:
            raise UserError(f"Setting sources.{self.name}.database: a query needs the URL of its database")
        try:
            url = parse_database_url(self.source.database.get_secret_value())
            if url.drivername == "sqlite":  # Read-only mode stops SQLite from creating a missing file.
                file_uri = (self.settings.home / (url.database or "")).as_uri()
                url = url.set(database=file_uri, query={"mode": "ro", "uri": "true"})
            engine = sa.create_engine(url, poolclass=sa.NullPool)
        except (sa.exc.ArgumentError, ImportError, ValueError) as error:
            raise UserError(f"Setting sources.{self.name}.database: {error}") from None
        if engine.driver == "psycopg":
            from understanding.feed.postgres_loaders import register_lenient_loaders

            sa.event.listen(engine, "connect", lambda connection, _: register_lenient_loaders(connection))
        return engine

    def _fetch_rows(self) -> Iterator[dict[str, Any]]:
        engine = self._create_engine()
        # A colon would start a bind parameter, and the newline ends a trailing comment.
        user_query = sa.text((self.source.query or "").strip().rstrip(";").replace(":", r"\:") + "\n")
        wrapped_query = sa.select(sa.text("*")).select_from(user_query.columns().subquery("source_rows"))
        try:
            with engine.connect().execution_options(yield_per=FETCH_BATCH_ROWS) as connection:
                if self.source.incremental:
                    yield from self._fetch_changed_rows(connection, wrapped_query)
                else:
                    query = wrapped_query.limit(self._row_limit) if self._row_limit else user_query
                    yield from map(dict, connection.execute(query).mappings())
        except sa.exc.DBAPIError as error:
            raise Outage(f"Source {self.name}: the query failed: {str(error.orig).strip()}") from None

    def _fetch_changed_rows(self, connection: sa.Connection, query: sa.Select) -> Iterator[dict[str, Any]]:
        """Yield the late, failed and undated rows and those from the cursor on, and advance the cursor."""
        with connection.execute(query.limit(0)) as empty_result:
            headers = list(empty_result.keys())
        id_header = self._find_header(headers, "id")
        time_header = self._find_header(headers, "updated_at")
        id_column: sa.ColumnClause = sa.column(id_header)
        time_column: sa.ColumnClause = sa.column(time_header)
        if cursor := self._cursor:
            # NullType passes the value to the driver without conversion.
            since = sa.bindparam("since", cursor.to_column_value(), sa.types.NullType())
            conditions = [time_column >= since, time_column.is_(None)]
            id_text = sa.cast(id_column, sa.String)
            late_ids: set[str] = set()
            if self._late_commit_scan.is_due():
                key_query = query.with_only_columns(id_text, time_column).where(time_column < since)
                keys = ((raw_id, raw_time) for raw_id, raw_time in connection.execute(key_query))
                late_ids = self._late_commit_scan.find_late_ids(keys)
            for chunk in split_into_chunks(sorted(late_ids.difference(self._failed_ids)), MAX_RETRIED_ROWS):
                late_query = query.where(id_text.in_(chunk), time_column < since).order_by(time_column, id_column)
                for row in connection.execute(late_query).mappings():
                    self._fetched_ids.append(str(row[id_header]))
                    yield dict(row)
            if self._failed_ids:
                conditions.append(id_text.in_(self._failed_ids))
            query = query.where(sa.or_(*conditions))
        max_cursor_time = time.time() - CURSOR_LAG_S
        for row in connection.execute(query.order_by(time_column, id_column).limit(self._row_limit)).mappings():
            self._fetched_ids.append(str(row[id_header]))
            self._advance_cursor(row[time_header], max_cursor_time)
            yield dict(row)

    def _advance_cursor(self, updated_at: Any, max_cursor_time: float) -> None:
        with suppress(UserError):  # An invalid time is reported when the row is parsed.
            unix_time = parse_time(parse_text(updated_at), self.column_mapping.timezone).timestamp()
            cursor_time = self._cursor.unix_time if self._cursor else 0.0
            if cursor_time < unix_time <= max_cursor_time:
                self._cursor = QueryCursor(type(updated_at).__name__, str(updated_at), unix_time)

    def _find_header(self, headers: list[str], field_name: str) -> str:
        mapped_headers = [normalize_header(path) for path in self.column_mapping.paths_by_field.get(field_name, ())]
        for header in headers:
            if normalize_header(header) in mapped_headers:
                return header
            if not mapped_headers and get_field_name(header) == field_name:
                return header
        raise UserError(f"Source {self.name}: an incremental query needs a column for {field_name}; it has {headers}")
