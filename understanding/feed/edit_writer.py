"""Apply a file's edits in batches, with a checkpoint from which an interrupted ingestion resumes."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Connection

from understanding.feed.connectors import SourceConnector
from understanding.feed.edit_builder import PreparedRow, describe_empty_row
from understanding.feed.row_history import format_link_key
from understanding.item import Edit
from understanding.pipeline.edits import apply_edits
from understanding.pipeline.plan import Plan
from understanding.store import items, key_values
from understanding.store.file_records import ITEM_LINK_PREFIX, FileLink, FileRecord, RowDigests, RowError
from understanding.store.sql import sanitize_text
from understanding.tables.row import Row

BATCH_ROWS = 1000
BATCH_BODY_CHARACTERS = 4_000_000
"""A batch is committed when it reaches either limit."""
MAX_CHECKPOINT_ERRORS = 10_000
"""A checkpoint lists the failed rows, so it stops advancing when a file has more errors than this."""
MAX_WARNINGS = 10_000
"""For one file."""
TAIL_ROWS = 200
"""How many of a table's last rows a truncated upload can have corrupted. One quoted cell can span many lines."""


class RowOutcome(NamedTuple):
    """The result of applying the edit of the row at `line`, such as "new" or "unchanged"."""

    line: int
    item_id: str
    outcome: str


@dataclass(frozen=True)
class Checkpoint:
    """How many rows of a file an interrupted ingestion has committed.

    They must not be applied again: a row that a later row overwrote would then be a new edit.
    """

    row_count: int = 0
    failed_positions: set[tuple[int, str | None]] = field(default_factory=set)
    """The line and the sheet of each failed row."""

    def is_committed(self, row_number: int, row: Row) -> bool:
        """Return whether `row`, the file's 1-based `row_number`, was applied before the interruption."""
        return row_number <= self.row_count and (row.line, row.sheet) not in self.failed_positions


class EditWriter:
    """Apply the prepared rows of one file in order, and collect their errors and links in its `record`.

    With `use_checkpoint`, each batch stores a checkpoint. Call `delete_checkpoint` when the record is saved.
    `earlier_tail_ids` are the `tail_item_ids` of the file's earlier version.
    """

    def __init__(
        self,
        plan: Plan,
        connector: SourceConnector,
        record: FileRecord,
        *,
        use_checkpoint: bool,
        earlier_tail_ids: Iterable[str] = (),
    ) -> None:
        self._plan = plan
        self._connector = connector
        self._record = record
        self._use_checkpoint = use_checkpoint
        self._digests: set[bytes] = set()
        self._superseded_digests: set[bytes] = set()
        self._earlier_tail_ids = set(earlier_tail_ids)
        self._tail_ids: deque[str] = deque(maxlen=TAIL_ROWS)
        self._new_ids: deque[str] = deque(maxlen=TAIL_ROWS)
        self.row_count = 0
        self.skipped_row_count = 0
        """The rows that the file's earlier version applied."""
        self.missing_tail_ids = set(self._earlier_tail_ids)
        """Those of `earlier_tail_ids` that no row has named."""

    def get_row_digests(self) -> RowDigests:
        """Return what to store about the rows that have been written."""
        created_ids = {*self._new_ids, *self._earlier_tail_ids}
        tail_item_ids = sorted(created_ids.intersection(self._tail_ids))
        return RowDigests(b"".join(self._digests), b"".join(self._superseded_digests), tail_item_ids)

    def write_rows(self, chunks: Iterable[Sequence[PreparedRow]]) -> Iterator[RowOutcome]:
        """Apply the rows of `chunks`, and yield the outcome of each applied edit after its batch is committed.

        A batch ends only between chunks. A commit purges the media of deleted items, which a prepared row could need.
        """
        checkpoint = self._load_checkpoint() if self._use_checkpoint else Checkpoint()
        batch: list[tuple[PreparedRow, Edit]] = []
        body_length = 0
        for chunk in chunks:
            for prepared_row in chunk:
                self._register_row(prepared_row)
                edit = prepared_row.edit
                if edit and not checkpoint.is_committed(self.row_count, prepared_row.row):
                    batch.append((prepared_row, edit))
                    body_length += len(edit.values.get("body", ""))
            is_full = len(batch) >= BATCH_ROWS or body_length >= BATCH_BODY_CHARACTERS
            # A commit before the previous checkpoint is reached would move it backwards.
            if is_full and self.row_count >= checkpoint.row_count:
                yield from self._commit_batch(batch)
                batch = []
                body_length = 0
        if batch:
            yield from self._commit_batch(batch)
        self._record.errors.sort(key=lambda error: (error.sheet or "", error.line or 0))

    def _register_row(self, prepared_row: PreparedRow) -> None:
        """Add the row's links, messages and digest to what is recorded about the file."""
        row = prepared_row.row
        self.row_count += 1
        for cell_name, link in prepared_row.links.items():
            self._record.links[format_link_key(row, cell_name)] = link
        if prepared_row.error is not None:
            self._add_error(row, prepared_row.error)
            return
        if prepared_row.warnings and len(self._record.warnings) < MAX_WARNINGS:
            self._record.warnings += [self._create_row_error(row, message) for message in prepared_row.warnings]
        if prepared_row.edit is None:
            self.skipped_row_count += 1
        if identity := prepared_row.identity:
            self._digests.add(identity.digest)
            if identity.preceding_digest in self._digests:
                self._superseded_digests.add(identity.preceding_digest)
        self._tail_ids.append(prepared_row.item_id)
        self.missing_tail_ids.discard(prepared_row.item_id)

    def _commit_batch(self, batch: list[tuple[PreparedRow, Edit]]) -> list[RowOutcome]:
        row_outcomes = []

        def record_outcomes(connection: Connection, outcomes: Sequence[str]) -> None:
            blocked_ids = [
                edit.id for (_, edit), outcome in zip(batch, outcomes, strict=True) if outcome == "taken down"
            ]
            tombstones = items.load_tombstones(connection, blocked_ids)
            for (prepared_row, edit), outcome in zip(batch, outcomes, strict=True):
                if outcome == "empty":
                    self._reject_empty_edit(prepared_row.row, edit)
                else:
                    row_outcomes.append(RowOutcome(prepared_row.row.line, edit.id, outcome))
                if outcome == "new":
                    self._new_ids.append(edit.id)
                # After `delete --undo`, the table's next version must bring the row again.
                is_blocked = edit.id in tombstones and tombstones[edit.id].deleted_by == "command"
                if prepared_row.identity and (outcome == "empty" or is_blocked):
                    self._digests.discard(prepared_row.identity.digest)
            if self._use_checkpoint and len(self._record.errors) <= MAX_CHECKPOINT_ERRORS:
                self._save_checkpoint(connection)

        apply_edits(self._plan, [edit for _, edit in batch], record_outcomes)
        return row_outcomes

    def _reject_empty_edit(self, row: Row, edit: Edit) -> None:
        """Fail `row`. A dated edit may have arrived before its item, so a link retries it once the item exists."""
        self._add_error(row, describe_empty_row(row))
        if edit.updated_at:
            self._record.links[format_link_key(row, "id")] = FileLink(ITEM_LINK_PREFIX + edit.id, "")

    def _add_error(self, row: Row, message: str) -> None:
        self._record.errors.append(self._create_row_error(row, message))

    def _create_row_error(self, row: Row, message: str) -> RowError:
        message = sanitize_text(self._connector.format_row_error(row, message))
        return RowError(self._record.path, row.line or None, message, row.sheet)

    def _load_checkpoint(self) -> Checkpoint:
        with self._plan.workspace.begin_read() as connection:
            state = key_values.get_value(connection, _format_checkpoint_key(self._record))
        if not state or state["digest"] != self._record.digest:
            return Checkpoint()
        return Checkpoint(state["rows"], {(line, sheet) for line, sheet in state["failed"]})

    def _save_checkpoint(self, connection: Connection) -> None:
        failed_positions = [(error.line, error.sheet) for error in self._record.errors]
        state = {"digest": self._record.digest, "rows": self.row_count, "failed": failed_positions}
        key_values.set_value(connection, _format_checkpoint_key(self._record), state)


def delete_checkpoint(connection: Connection, record: FileRecord) -> None:
    """Delete the checkpoint of the file of `record`, if it has one."""
    key_values.delete_value(connection, _format_checkpoint_key(record))


def _format_checkpoint_key(record: FileRecord) -> str:
    file_hash = hashlib.sha256(ascii((record.source, str(record.path))).encode()).hexdigest()[:24]
    return f"reading {file_hash}"
