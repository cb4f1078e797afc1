"""Ingest rows that a program submits directly, through Python or HTTP."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from understanding.errors import UserError
from understanding.feed.connectors import SourceConnector
from understanding.feed.edit_builder import EditBuilder
from understanding.feed.edit_writer import EditWriter
from understanding.feed.fields import get_field_name, parse_fields
from understanding.feed.item_ids import resolve_item_id
from understanding.feed.media_loader import RETRY_SUFFIX
from understanding.pipeline.plan import Plan
from understanding.results import Receipt
from understanding.store.file_records import FileRecord
from understanding.store.workspace import Workspace
from understanding.tables.row import Row

API_ADDRESS = "api"
"""Stands for the file name of a submitted row."""


def number_rows(rows: Sequence[object]) -> list[Row]:
    """Return the submitted `rows`, numbered from 1. One that is not a mapping has an error."""
    return [
        Row(position, {str(header): value for header, value in values.items()})
        if isinstance(values, Mapping)
        else Row(position, error=f"a row must be an object with the item's fields, not {repr(values)[:40]}")
        for position, values in enumerate(rows, start=1)
    ]


def ingest_submitted_rows(plan: Plan, rows: Sequence[dict[str, Any]], source_name: str | None) -> list[Receipt]:
    """Apply `rows` as rows of `source_name`, and return one receipt for each. A failed row is never retried."""
    connector = SourceConnector(plan.workspace.settings, source_name)
    unsaved_record = FileRecord(API_ADDRESS, source_name, "")
    builder = EditBuilder(plan.workspace, connector, API_ADDRESS)
    writer = EditWriter(plan, connector, unsaved_record, use_checkpoint=False)
    numbered_rows = number_rows(rows)
    receipts_by_position = {
        position: Receipt(id=item_id, outcome=outcome)
        for position, item_id, outcome in writer.write_rows(builder.prepare_rows(numbered_rows))
    }
    for warning in unsaved_record.warnings:
        if receipt := receipts_by_position.get(warning.line or 0):
            receipt.warnings = [*receipt.warnings, warning.message.removesuffix(RETRY_SUFFIX)]
    for error in unsaved_record.errors:
        message = error.message.removesuffix(RETRY_SUFFIX)
        position = error.line or 0
        item_id = _find_item_id(plan.workspace, connector, numbered_rows[position - 1])
        receipts_by_position[position] = Receipt(id=item_id, outcome="failed", error=message)
    return [receipts_by_position[position] for position in sorted(receipts_by_position)]


def _find_item_id(workspace: Workspace, connector: SourceConnector, row: Row) -> str | None:
    """Return the store's id for a failed `row`, or None if its id cell is missing or invalid."""
    with suppress(UserError):
        cells = connector.column_mapping.map_cells(row.values).cells
        id_cells = {header: value for header, value in cells.items() if get_field_name(header) == "id"}
        if local_id := parse_fields(id_cells, connector.column_mapping.timezone).get("id"):
            return resolve_item_id(workspace, connector, local_id)
    return None
